//! Finds the tracked files that a `setup` reads, and decides whether a change to the tracked files could change its
//! result. So `npm ci` is reused after an edit of the source, and `npm run build` is not.
//!
//! The access times of the files are set to zero before the `setup`, and those that have moved were read. A file that
//! pnpm has linked, or whose mode was changed, shows in its time of change.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};
use serde::{Deserialize, Serialize};

use crate::git::{PathChange, PathSet};

/// No tool changes what it does because it finds a new file with one of these extensions beside its settings.
const DOCUMENT_EXTENSIONS: [&str; 3] = ["md", "rst", "txt"];

#[derive(Clone, Serialize, Deserialize)]
pub enum SetupInputs {
    /// The file system records no reads, so every file counts.
    Everything,
    Observed {
        read: BTreeSet<PathBuf>,
        folders: BTreeMap<PathBuf, FolderUse>,
    },
}

/// What `setup` did with a folder of tracked files.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FolderUse {
    Listed,
    /// It read a file there, so it may have looked for others, such as an `.npmrc`.
    ReadFrom,
    Unused,
}

/// The tracked files and folders of a worktree, while their reads are being recorded.
pub struct ReadObserver {
    root: PathBuf,
    /// Each file with its time of change.
    files: Vec<(PathBuf, Option<(i64, i64)>)>,
    folders: BTreeSet<PathBuf>,
    records_reads: bool,
}

impl ReadObserver {
    pub fn start(root: &Path, files: PathSet) -> Self {
        let parents = files.iter().flat_map(|file| file.ancestors().skip(1));
        let folders: BTreeSet<PathBuf> = parents.chain([Path::new("")]).map(Into::into).collect();
        let records_reads = records_reads(root).unwrap_or(false)
            && files.iter().chain(&folders).all(|path| clear_access_time(&root.join(path)).is_ok());
        let files = files.iter().map(|file| (file.clone(), changed_at(&root.join(file)))).collect();
        Self { root: root.into(), files, folders, records_reads }
    }

    pub fn finish(self) -> SetupInputs {
        if !self.records_reads {
            return SetupInputs::Everything;
        }
        let was_read = |path: &Path| was_accessed(&self.root.join(path));
        let used = self.files.iter().filter(|(file, changed_before)| {
            let path = self.root.join(file);
            was_read(file) || changed_at(&path) != *changed_before || has_other_links(&path)
        });
        let read: BTreeSet<_> = used.map(|(file, _)| file.clone()).collect();
        let read_from: BTreeSet<_> = read.iter().filter_map(|file| file.parent()).collect();
        let use_of = |folder: &Path| match (was_read(folder), read_from.contains(folder)) {
            (true, _) => FolderUse::Listed,
            (false, true) => FolderUse::ReadFrom,
            (false, false) => FolderUse::Unused,
        };
        let folders = self.folders.iter().map(|it| (it.clone(), use_of(it))).collect();
        SetupInputs::Observed { read, folders }
    }
}

impl SetupInputs {
    /// The files that are known to have been read.
    pub fn read_files(&self) -> impl Iterator<Item = &PathBuf> {
        let read = match self {
            Self::Everything => None,
            Self::Observed { read, .. } => Some(read),
        };
        read.into_iter().flatten()
    }

    pub fn are_affected_by(&self, path: &Path, change: PathChange) -> bool {
        let Self::Observed { read, folders } = self else { return true };
        let mut folders_above = path.ancestors().skip(1).filter_map(|it| folders.get(it));
        match change {
            PathChange::Modified => read.contains(path),
            // The `setup` may have made sure that the file exists. And a folder goes with its last file, which changes
            // the listing of the folder above.
            PathChange::Deleted => {
                !is_document(path)
                    || read.contains(path)
                    || folders_above.any(|it| *it == FolderUse::Listed)
            }
            PathChange::Added => match folders_above.next() {
                Some(FolderUse::Unused) => false,
                Some(FolderUse::ReadFrom) => !is_document(path),
                Some(FolderUse::Listed) | None => true,
            },
        }
    }
}

pub fn is_document(path: &Path) -> bool {
    path.extension().is_some_and(|it| DOCUMENT_EXTENSIONS.iter().any(|known| it == *known))
}

/// Whether copying a file and listing a folder move their access times. A mount with `noatime` moves neither, and a
/// file system that copies by sharing blocks may not move the first.
fn records_reads(root: &Path) -> io::Result<bool> {
    let folder = tempfile::tempdir_in(root)?;
    let file = folder.path().join("file");
    fs::write(&file, "text")?;
    clear_access_time(&file)?;
    clear_access_time(folder.path())?;
    fs::copy(&file, folder.path().join("copy"))?;
    fs::read_dir(folder.path())?.for_each(drop);
    Ok(was_accessed(&file) && was_accessed(folder.path()))
}

fn changed_at(path: &Path) -> Option<(i64, i64)> {
    path.symlink_metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()))
}

/// The clock of a file system is coarse, so a link that is made at once may leave the time of change as it was.
fn has_other_links(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1)
}

fn clear_access_time(path: &Path) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: 0 },
        last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// A path that has gone counts too.
fn was_accessed(path: &Path) -> bool {
    path.symlink_metadata().map_or(true, |it| it.atime() != 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use PathChange::{Added, Deleted, Modified};

    #[test]
    fn only_a_change_that_the_setup_could_see_affects_it() {
        let folders = [
            ("", FolderUse::ReadFrom),
            ("src", FolderUse::Unused),
            ("schemas", FolderUse::Listed),
            ("schemas/old", FolderUse::Unused),
        ];
        let inputs = SetupInputs::Observed {
            read: ["package.json".into()].into(),
            folders: folders.map(|(path, usage)| (path.into(), usage)).into(),
        };
        for (path, change, is_affected) in [
            ("package.json", Modified, true),
            ("package.json", Deleted, true),
            ("index.js", Modified, false),
            (".npmrc", Added, true),
            ("patches/a.patch", Added, true),
            ("NOTES.md", Added, false),
            ("src/new/a.js", Added, false),
            ("src/a.js", Deleted, true),
            ("src/a.md", Deleted, false),
            ("schemas/a.md", Added, true),
            ("schemas/old/b.json", Added, false),
            ("schemas/old/a.json", Deleted, true),
        ] {
            assert_eq!(inputs.are_affected_by(path.as_ref(), change), is_affected, "{path}");
            assert!(SetupInputs::Everything.are_affected_by(path.as_ref(), change));
        }
    }
}
