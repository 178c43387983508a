//! The list of the files that a `setup` has made, by which they are told from all that was added or changed later.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git::{PathSet, force_remove, is_cargo_target};

/// A `setup` that makes more is run in each worktree, which bounds the memory for the list.
const MAX_ENTRIES: usize = 500_000;

/// The untracked entries of a worktree by their relative paths. A folder comes before what is in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SetupFiles(pub(super) BTreeMap<PathBuf, Entry>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Folder { mode: u32 },
    Link { target: PathBuf },
    File(FileStamp),
}

/// Tells one state of a file from any other, with no need to read it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    mode: u32,
    modified: (i64, i64),
    /// The time of the last change, which no program can set back. It is `None` for a file that pnpm or uv has linked
    /// from its store, because each further link moves it.
    changed: Option<(i64, i64)>,
}

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            mode: metadata.mode(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.nlink() == 1).then(|| (metadata.ctime(), metadata.ctime_nsec())),
        }
    }

    pub fn matches(&self, metadata: &Metadata) -> bool {
        let changed = self.changed.map(|_| (metadata.ctime(), metadata.ctime_nsec()));
        *self == Self { changed, ..Self::of(metadata) }
    }
}

impl Entry {
    fn matches(&self, path: &Path, metadata: &Metadata) -> bool {
        match self {
            Self::Folder { mode } => *mode == metadata.mode(),
            Self::Link { target } => fs::read_link(path).is_ok_and(|it| it == *target),
            Self::File(stamp) => stamp.matches(metadata),
        }
    }
}

/// What [`SetupFiles::remove_all_else`] has left in a worktree.
pub struct Remains {
    /// Whether every file of the list is there, unchanged.
    pub is_complete: bool,
    /// The folders that Cargo has built in.
    pub targets: Vec<PathBuf>,
}

/// Whether to keep what Cargo has built.
#[derive(Clone, Copy, PartialEq)]
pub enum BuildOutput {
    Keep,
    Remove,
}

impl SetupFiles {
    /// Lists the `untracked` entries of the worktree `root`, and all that is in them. Returns `None` if they cannot be
    /// reused: a repository or a socket is among them, or Cargo's output, which every build changes.
    pub fn list(root: &Path, untracked: &PathSet) -> io::Result<Option<Self>> {
        let (mut files, mut pending) = (Self::default(), Vec::from_iter(untracked.iter().cloned()));
        while let Some(relative) = pending.pop() {
            let path = root.join(&relative);
            let metadata = fs_err::symlink_metadata(&path)?;
            if relative.ends_with(".git") || files.0.len() == MAX_ENTRIES {
                return Ok(None);
            }
            let entry = if metadata.is_file() {
                Entry::File(FileStamp::of(&metadata))
            } else if metadata.is_symlink() {
                Entry::Link { target: fs_err::read_link(&path)? }
            } else if metadata.is_dir() && !is_cargo_target(&path) {
                push_children(&path, &relative, &mut pending)?;
                Entry::Folder { mode: metadata.mode() }
            } else {
                return Ok(None);
            };
            files.0.insert(relative, entry);
        }
        Ok(Some(files))
    }

    /// The entries that were not there `before`. Returns `None` if an earlier one has changed, or if no file is new.
    /// Such a `setup` does its work somewhere else.
    pub fn added_since(mut self, before: &Self) -> Option<Self> {
        for (path, entry) in &before.0 {
            let is_same = match entry {
                Entry::Folder { .. } => self.0.get(path) == Some(entry),
                _ => self.0.remove(path).as_ref() == Some(entry),
            };
            is_same.then_some(())?;
        }
        let has_files = self.files().next().is_some();
        has_files.then_some(self)
    }

    /// The paths of the files and links.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(|(_, it)| !matches!(it, Entry::Folder { .. })).map(|(path, _)| path)
    }

    /// Removes from the `untracked` entries of the worktree `root` all that is not in this list, or has changed.
    pub fn remove_all_else(
        &self,
        root: &Path,
        untracked: &PathSet,
        build_output: BuildOutput,
    ) -> io::Result<Remains> {
        let (mut found, mut targets) = (0, Vec::new());
        let mut pending = Vec::from_iter(untracked.iter().cloned());
        while let Some(relative) = pending.pop() {
            let path = root.join(&relative);
            let metadata = fs_err::symlink_metadata(&path)?;
            match self.0.get(&relative) {
                Some(entry) if entry.matches(&path, &metadata) => {
                    found += 1;
                    if metadata.is_dir() {
                        push_children(&path, &relative, &mut pending)?;
                    }
                }
                None if build_output == BuildOutput::Keep
                    && metadata.is_dir()
                    && is_cargo_target(&path) =>
                {
                    targets.push(path);
                }
                _ => force_remove(&path)?,
            }
        }
        Ok(Remains { is_complete: found == self.0.len(), targets })
    }
}

fn push_children(folder: &Path, relative: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
    for child in fs_err::read_dir(folder)? {
        pending.push(relative.join(child?.file_name()));
    }
    Ok(())
}
