//! Writes in a folder that a confined process can change at the same time. All of `home` writes through it.
//!
//! We are not confined, so a link that it left there must never lead our writes elsewhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

const OPEN_FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// An open folder whose methods never follow a link. Each `name` is that of one entry, and not a path.
pub struct FolderHandle(OwnedFd);

impl FolderHandle {
    /// No confined process may be able to replace `path` itself.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OPEN_FOLDER_FLAGS, Mode::empty())?))
    }

    /// Opens the folder at `relative`, and creates what is missing. A file or link that is in the way is removed.
    pub fn create_folders(&self, relative: &Path) -> io::Result<Self> {
        let mut folder = None;
        for component in relative.components() {
            let Component::Normal(name) = component else { return Err(Errno::INVAL.into()) };
            folder = Some(folder.as_ref().unwrap_or(self).create_child(name)?);
        }
        folder.map_or_else(|| self.0.try_clone().map(Self), Ok)
    }

    fn create_child(&self, name: &OsStr) -> io::Result<Self> {
        let open =
            || fs::openat(&self.0, name, OPEN_FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty());
        match open() {
            Ok(folder) => return Ok(Self(folder)),
            Err(Errno::NOENT) => {}
            Err(_) => self.remove(name),
        }
        ignore_already_exists(fs::mkdirat(&self.0, name, Mode::RWXU))?;
        Ok(Self(open()?))
    }

    /// Makes a link, unless an entry of that name exists.
    pub fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        ignore_already_exists(fs::symlinkat(target, &self.0, name))
    }

    /// Replaces a file or a link in one step, so that no reader sees a part of the contents.
    pub fn write(&self, name: &OsStr, mut contents: impl Read) -> io::Result<()> {
        let temp_name = format!(".draft-{:x}", fastrand::u64(..));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.0, &temp_name, flags, Mode::RUSR | Mode::WUSR)?);
        io::copy(&mut contents, &mut file)
            .and_then(|_| Ok(fs::renameat(&self.0, &temp_name, &self.0, name)?))
            .inspect_err(|_| self.remove(temp_name.as_ref()))
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(&self.0)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Opens the entry if it is a real folder.
    pub fn child(&self, name: &OsStr) -> Option<Self> {
        fs::openat(&self.0, name, OPEN_FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty())
            .ok()
            .map(Self)
    }

    pub fn has_link(&self, name: &OsStr, target: &Path) -> bool {
        let found = fs::readlinkat(&self.0, name, Vec::new());
        found.is_ok_and(|found| found.as_bytes() == target.as_os_str().as_bytes())
    }

    pub fn has_file(&self, name: &OsStr, contents: &str) -> bool {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = fs::openat(&self.0, name, flags, Mode::empty()).map(File::from) else {
            return false;
        };
        let mut found = String::new();
        file.metadata().is_ok_and(|it| it.is_file())
            && file.take(contents.len() as u64 + 1).read_to_string(&mut found).is_ok()
            && found == contents
    }

    /// Removes an entry of any kind, if there is one. A folder is moved into `trash` first, because it
    /// is deleted by its path, and no confined process may be able to replace `trash` itself.
    pub fn discard(&self, name: &OsStr, trash: &Path) -> io::Result<()> {
        if matches!(fs::unlinkat(&self.0, name, AtFlags::empty()), Ok(()) | Err(Errno::NOENT)) {
            return Ok(());
        }
        let moved = trash.join(format!(".discarded-{:x}", fastrand::u64(..)));
        fs::renameat(&self.0, name, fs::CWD, &moved)?;
        // What cannot be removed now is removed later, with the temp folder.
        let _ = std::fs::remove_dir_all(moved);
        Ok(())
    }

    /// Removes a file or a link, if there is one.
    pub fn remove(&self, name: &OsStr) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::empty());
    }
}

fn ignore_already_exists(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
