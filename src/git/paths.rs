//! Sets of paths in a worktree, and helpers that read paths from git's output and pass them as its arguments.
//! The rest of `git` and `workspace` use them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::nul_separated;

/// Well below any system's limit on a command line.
const MAX_ARGUMENT_BYTES: usize = 100 << 10;

/// A set of relative paths. A folder in the set can stand for everything in it: see [`PathSet::covers`].
#[derive(Clone, Debug, Default)]
pub struct PathSet(BTreeSet<PathBuf>);

impl PathSet {
    /// Parses git's `-z` output.
    pub fn parse(listing: &[u8]) -> Self {
        nul_separated(listing).map(path_from).collect()
    }

    /// Reads a file that [`Self::to_bytes`] wrote. A file that does not exist is an empty set.
    pub fn read(file: &Path) -> io::Result<Self> {
        match fs_err::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            listing => Ok(Self::parse(&listing?)),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.iter()
            .flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0]))
            .copied()
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(path)
    }

    /// Whether `path` is a member, or lies in one.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.contains(part))
    }

    /// Whether `folder` is a member, or holds one.
    pub fn has_any_in(&self, folder: &Path) -> bool {
        self.0.range(folder.to_owned()..).next().is_some_and(|next| next.starts_with(folder))
    }
}

impl FromIterator<PathBuf> for PathSet {
    fn from_iter<T: IntoIterator<Item = PathBuf>>(paths: T) -> Self {
        Self(paths.into_iter().collect())
    }
}

impl Extend<PathBuf> for PathSet {
    fn extend<T: IntoIterator<Item = PathBuf>>(&mut self, paths: T) {
        self.0.extend(paths);
    }
}

/// Converts a path from git's output, dropping the slash that git puts after a folder.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes.strip_suffix(b"/").unwrap_or(bytes)).into()
}

/// The folders above a relative path from the outermost down, and then the path itself.
pub fn ancestors_top_down(path: &Path) -> impl Iterator<Item = &Path> {
    let parts: Vec<_> = path.ancestors().filter(|part| !part.as_os_str().is_empty()).collect();
    parts.into_iter().rev()
}

/// Splits `arguments` so that each part fits on one command line.
pub fn argument_batches<T: AsRef<OsStr>>(mut arguments: &[T]) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !arguments.is_empty() {
        let mut bytes = 0;
        let fitting = arguments.iter().take_while(|argument| {
            bytes += argument.as_ref().len() + 1 + size_of::<usize>();
            bytes <= MAX_ARGUMENT_BYTES
        });
        let (batch, rest) = arguments.split_at(fitting.count().max(1));
        batches.push(batch);
        arguments = rest;
    }
    batches
}

/// Converts globs to pathspecs that also match everything inside a matching folder.
pub fn pathspecs(globs: &[String]) -> impl Iterator<Item = String> {
    globs.iter().flat_map(|glob| [format!(":(glob){glob}"), format!(":(glob){glob}/**")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_matched_by_whole_names() {
        let set = PathSet::parse(b"a/b/\0a-b\0c\0");
        assert!(set.covers(Path::new("a/b/c")) && !set.covers(Path::new("a/bc")));
        assert!(set.has_any_in(Path::new("a")) && !set.has_any_in(Path::new("a/b/c")));
        assert!(!set.has_any_in(Path::new("a-")));
    }

    #[test]
    fn batches_hold_every_path_once() {
        let paths: Vec<PathBuf> = (0..5000).map(|number| format!("{number:0100}").into()).collect();
        let batches = argument_batches(&paths);
        assert!(batches.len() > 1);
        assert_eq!(batches.concat(), paths);
    }
}
