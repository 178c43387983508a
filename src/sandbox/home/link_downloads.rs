//! Links what the user has already downloaded into the project's caches, where it is read-only.
//! `private_home` calls it when it makes the first home of a worktree.
//!
//! This only saves downloads, so a failure is logged and the process starts all the same.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::closed_paths::{ClosedPaths, is_hidden};
use super::settings_files::{open_regular, read_text};
use super::symlink_safe_folder::FolderHandle;
use super::tool_paths::{UserEnvironment, path_in_caches};

/// A cache, and how many levels down in it are the folders that never change once downloaded.
const INSTALLATIONS: &[(&str, u8)] = &[
    (".cache/ms-playwright", 1),
    (".cache/puppeteer", 2),
    (".cache/Cypress", 1),
    (".cache/node-gyp", 1),
    (".cache/node/corepack/v1", 2),
    (".local/share/uv/python", 1),
    (".m2/wrapper/dists", 3),
    (".gradle/wrapper/dists", 3),
    (".gradle/jdks", 1),
];

const MAX_LOCK_FILE_BYTES: u64 = 8 << 20;
/// How many of a project's top folders are searched for a lock file.
const MAX_FOLDERS: usize = 100;

pub struct DownloadLinker<'a> {
    pub user: UserEnvironment<'a>,
    pub closed: &'a ClosedPaths<'a>,
    pub caches: &'a Path,
    pub folder: &'a FolderHandle,
}

impl DownloadLinker<'_> {
    /// Links the installed tools, the crates and the Go modules. The caches of the last two are large, so only what
    /// the lock files of `projects` name is linked.
    pub fn link(&self, projects: &[&Path]) {
        let installations = INSTALLATIONS.iter().map(|&(path_in_home, depth)| {
            match self.users_cache(path_in_home) {
                Some(source) => self.link_level(&source, &path_in_caches(path_in_home), depth),
                None => Ok(()),
            }
        });
        for result in
            installations.chain([self.link_crates(projects), self.link_go_modules(projects)])
        {
            if let Err(error) = result {
                tracing::warn!("cannot link a download into {}: {error}", self.caches.display());
            }
        }
    }

    /// The path of the user's own cache for `path_in_home`, if it exists and is not closed.
    fn users_cache(&self, path_in_home: &str) -> Option<PathBuf> {
        self.user
            .locate(path_in_home.as_ref())
            .filter(|path| path.is_dir() && !self.closed.contains(path))
    }

    fn link_level(&self, source: &Path, relative: &Path, depth: u8) -> io::Result<()> {
        let folder = self.folder.create_folders(relative)?;
        // Remove the links whose targets the user has deleted, since they would block a new download.
        let entries = fs::read_dir(self.caches.join(relative))?.flatten();
        entries
            .filter(|entry| !entry.path().exists())
            .for_each(|it| folder.remove(&it.file_name()));

        for (name, target) in self.closed.open_entries(source) {
            match depth {
                _ if is_hidden(&name) => {}
                1 => folder.link(&name, &target)?,
                _ if target.is_dir() => {
                    self.link_level(&target, &relative.join(name), depth - 1)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn link_crates(&self, projects: &[&Path]) -> io::Result<()> {
        let Some(source) = self.users_cache(".cargo/registry") else { return Ok(()) };
        let cache_path = path_in_caches(".cargo/registry");
        let locks = lock_file_lines(projects, "Cargo.lock");
        let quoted =
            |line: &'_ str, key| Some(line.strip_prefix(key)?.trim_matches('"').to_owned());
        let packages: Vec<_> = (locks.windows(2))
            .filter_map(|pair| quoted(&pair[0], "name = ").zip(quoted(&pair[1], "version = ")))
            .filter(|(name, version)| is_safe_path_part(name) && is_safe_path_part(version))
            .collect();
        if packages.is_empty() {
            return Ok(());
        }
        for (registry, _) in self.closed.open_entries(&source.join("index")) {
            // Cargo rewrites the files of its index in place, so those are copied.
            let copy = |file: PathBuf, is_stale: bool| {
                let file = Path::new("index").join(&registry).join(file);
                let is_wanted = is_stale || !self.caches.join(&cache_path).join(&file).exists();
                match is_wanted.then(|| open_regular(&source.join(&file))).flatten() {
                    Some(contents) => self
                        .with_parent_folder(&cache_path.join(file), |it, name| {
                            it.write(name, contents)
                        }),
                    None => Ok(()),
                }
            };
            copy("config.json".into(), false)?;
            for (name, version) in &packages {
                let archive =
                    Path::new("cache").join(&registry).join(format!("{name}-{version}.crate"));
                let is_new = self.link_file(&source.join(&archive), &cache_path.join(archive))?;
                copy(Path::new(".cache").join(index_path(name)), is_new)?;
            }
        }
        Ok(())
    }

    fn link_go_modules(&self, projects: &[&Path]) -> io::Result<()> {
        let path_in_home = "go/pkg/mod/cache/download";
        let Some(source) = self.users_cache(path_in_home) else { return Ok(()) };
        for line in lock_file_lines(projects, "go.sum") {
            let line = escape_capitals(&line);
            let mut words = line.split(' ');
            let Some((module, version)) = words.next().zip(words.next()) else { continue };
            let (version, kinds) = match version.strip_suffix("/go.mod") {
                Some(version) => (version, &["mod"][..]),
                None => (version, &["zip", "ziphash", "info"][..]),
            };
            if module.split('/').all(is_safe_path_part) && is_safe_path_part(version) {
                for kind in kinds {
                    let file = format!("{module}/@v/{version}.{kind}");
                    self.link_file(&source.join(&file), &path_in_caches(path_in_home).join(file))?;
                }
            }
        }
        Ok(())
    }

    /// Links `relative` in the caches to `target`, and says whether the link is new.
    fn link_file(&self, target: &Path, relative: &Path) -> io::Result<bool> {
        let path = self.caches.join(relative);
        if path.exists() {
            return Ok(false);
        }
        if path.is_symlink() {
            self.with_parent_folder(relative, |folder, name| {
                folder.remove(name);
                Ok(())
            })?;
        }
        let is_downloaded = target.is_file();
        if is_downloaded {
            self.with_parent_folder(relative, |folder, name| folder.link(name, target))?;
        }
        Ok(is_downloaded)
    }

    fn with_parent_folder(
        &self,
        relative: &Path,
        action: impl FnOnce(&FolderHandle, &std::ffi::OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) =
            relative.parent().zip(relative.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        action(&self.folder.create_folders(parent)?, name)
    }
}

/// The lines of the lock files at the top of each project and one level down.
fn lock_file_lines(projects: &[&Path], name: &str) -> Vec<String> {
    let folders = projects.iter().flat_map(|project| {
        let entries = fs::read_dir(project).into_iter().flatten().flatten();
        let inside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        [project.to_path_buf()].into_iter().chain(inside.take(MAX_FOLDERS).map(|it| it.path()))
    });
    let (mut locks, mut bytes_left) = (Vec::new(), MAX_LOCK_FILE_BYTES);
    for folder in folders {
        if let Some(text) =
            read_text(&folder.join(name), bytes_left).filter(|it| !locks.contains(it))
        {
            bytes_left = bytes_left.saturating_sub(text.len() as u64);
            locks.push(text);
        }
    }
    locks.iter().flat_map(|text| text.lines()).map(str::to_owned).collect()
}

/// Whether `name` is safe as one part of a path. An agent can write a lock file, and a name in it must not lead out
/// of the user's cache.
fn is_safe_path_part(name: &str) -> bool {
    name.is_ascii() && !name.is_empty() && !name.contains(['/', '\0']) && !name.contains("..")
}

/// The path at which Cargo's index keeps the versions of a crate.
fn index_path(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    match name.len() {
        length @ 0..=2 => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", &name[..1]),
        _ => format!("{}/{}/{name}", &name[..2], &name[2..4]),
    }
}

/// Go writes `A` as `!a` in the paths of its cache.
fn escape_capitals(text: &str) -> String {
    let escape =
        |c: char| c.is_ascii_uppercase().then_some('!').into_iter().chain([c.to_ascii_lowercase()]);
    text.chars().flat_map(escape).collect()
}
