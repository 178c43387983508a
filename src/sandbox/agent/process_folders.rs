//! Makes the folders that an agent's process uses in place of the user's. `requirements` calls it for each process.
//!
//! ```text
//! STATE/sessions/     shared by the project's processes of this agent
//! STATE/N/VARIABLE/   one process's own: copies of the user's settings, and links to the sessions
//! STATE/N.files/      what we give that process to read, but not to change
//! STATE/N.lock        held while that process lives
//! ```
//!
//! A folder is made anew for each process, so nothing that one puts in its settings reaches another.
//! The numbers are reused, and the links to the sessions stay, because Codex remembers a session's
//! file by the path that it first had.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;

use crate::agents::{FileContent, StateFolder};
use crate::sandbox::agent_state_paths::{UserStateFolder, folder_entries, state_folder_at};

/// One process's folders. Dropping it removes them, apart from the links to the sessions.
#[derive(Debug)]
pub struct AgentProcessFolders {
    pub root: PathBuf,
    pub files: PathBuf,
    pub sessions: PathBuf,
    folders: &'static [StateFolder],
    _lock: File,
}

impl AgentProcessFolders {
    /// Creates the folders under the first number that no live process holds.
    pub fn claim(state: &Path, folders: &'static [StateFolder]) -> io::Result<Self> {
        let sessions = state.join("sessions");
        crate::folders::create_private_dir(&sessions)?;
        for number in 0.. {
            let lock = fs_err::File::create(state.join(format!("{number}.lock")))?.into_file();
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => continue,
                Err(TryLockError::Error(error)) => return Err(error),
            }
            let root = state.join(number.to_string());
            let files = root.with_extension("files");
            // An agent can leave files that we cannot remove. In that case the next number is tried.
            let is_cleared = |folder: &Path| fs::remove_dir_all(folder).is_ok() || !folder.exists();
            if is_cleared(&root) && is_cleared(&files) {
                fs_err::create_dir(&files)?;
                let claimed = Self { root, files, sessions, folders, _lock: lock };
                return claimed.link_sessions().map(|()| claimed);
            }
        }
        unreachable!("a machine runs out of processes before it runs out of numbers")
    }

    /// The value to give the variable that moves this kind of folder.
    pub fn location(&self, kind: &StateFolder) -> PathBuf {
        self.root.join(kind.variable.to_ascii_lowercase())
    }

    pub fn folder(&self, kind: &StateFolder) -> PathBuf {
        state_folder_at(kind, self.location(kind))
    }

    /// Copies the user's settings files into the process's folder, and links the settings folders.
    pub fn copy_settings(&self, users_folder: &UserStateFolder) -> io::Result<()> {
        let (kind, own) = (users_folder.kind, self.folder(users_folder.kind));
        let mut settings =
            Vec::from_iter(users_folder.settings_file.iter().map(|it| (it.clone(), own.clone())));
        for name in kind.settings {
            let Some(folder) = name.strip_suffix("/*") else {
                settings.push((users_folder.path.join(name), own.clone()));
                continue;
            };
            fs_err::create_dir(own.join(folder))?;
            let is_visible =
                |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
            let visible = folder_entries(&users_folder.path.join(folder)).filter(is_visible);
            settings.extend(visible.map(|entry| (entry.path(), own.join(folder))));
        }
        for (source, folder) in settings {
            let target = folder.join(source.file_name().unwrap_or_default());
            // Files are copied, because Landlock would refuse a linked file once the user had replaced it.
            if source.is_file() {
                fs_err::copy(&source, target)?;
            } else if source.is_dir() {
                symlink(&source, target)?;
            }
        }
        Ok(())
    }

    pub fn write_files(&self, files: &[(PathBuf, FileContent)]) -> io::Result<()> {
        files.iter().try_for_each(|(name, content)| replace_file(&self.files.join(name), content))
    }

    /// Writes a file in the process's folder of this `kind`, in place of the copy of the user's.
    pub fn write_setting(
        &self,
        kind: &StateFolder,
        name: &Path,
        content: &FileContent,
    ) -> io::Result<()> {
        replace_file(&self.folder(kind).join(name), content)
    }

    /// Links the entries of `source` beside the agent's folder, unless `is_open` refuses them.
    pub fn link_siblings(
        &self,
        kind: &StateFolder,
        source: &Path,
        is_open: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        let Some(own_name) = kind.name else { return Ok(()) };
        let mut siblings =
            folder_entries(source).filter(|it| it.file_name() != own_name && is_open(&it.path()));
        siblings.try_for_each(|it| symlink(it.path(), self.location(kind).join(it.file_name())))
    }

    /// Links the login files that exist in `folder`. A login that the agent creates itself is removed with the process.
    pub fn link_login(&self, kind: &StateFolder, folder: &Path) -> io::Result<()> {
        let mut names = kind.login.files.iter().filter(|name| folder.join(name).is_file());
        names.try_for_each(|name| symlink(folder.join(name), self.folder(kind).join(name)))
    }

    fn link_sessions(&self) -> io::Result<()> {
        for kind in self.folders {
            let own = self.folder(kind);
            fs_err::create_dir_all(&own)?;
            for entry in kind.sessions {
                let name = entry.trim_end_matches('/');
                if entry.ends_with('/') {
                    // It is usually there already.
                    let _ = fs::create_dir(self.sessions.join(name));
                }
                symlink(self.sessions.join(name), own.join(name))?;
            }
        }
        Ok(())
    }
}

/// Makes the folder whose path is `prefix` and the user's id. Anyone could have put a link there first, which would
/// open its target to the agent.
pub fn own_lock_folder(prefix: &str) -> io::Result<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let folder = PathBuf::from(format!("{prefix}{user}"));
    crate::folders::create_private_dir(&folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user {
        return Err(io::Error::other(format!(
            "{} is not a folder of yours; remove it",
            folder.display()
        )));
    }
    Ok(folder)
}

fn replace_file(path: &Path, content: &FileContent) -> io::Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    // The copy of a user's file may be read-only.
    let _ = fs::remove_file(path);
    match content {
        FileContent::Text(text) => fs_err::write(path, text),
        FileContent::Script(text) => {
            fs_err::write(path, text)?;
            fs_err::set_permissions(path, fs::Permissions::from_mode(0o700))
        }
        FileContent::Link(target) => symlink(target, path),
    }
}

impl Drop for AgentProcessFolders {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.files);
        let _ = fs::remove_dir_all(&self.root).and_then(|()| self.link_sessions());
    }
}
