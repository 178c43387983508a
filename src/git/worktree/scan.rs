//! Finds where a worktree may differ from our index, from the files' metadata alone. `reset` and `status` then ask git
//! about those paths only, or not at all.
//!
//! Each git command would look at every file again. A scan trusts a file by git's own rule, in nanoseconds where git
//! counts seconds: its metadata must be as the index has it, and older than the index.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io, thread};

use super::Worktree;
use super::turn_files::{FileTime, changed_at};
use crate::git::index_file::{self, IndexChild, IndexFolder};
use crate::git::paths::{PathSet, path_from};

/// Each thread gets about a thousand files or more. For fewer, starting it takes longer than it saves.
const INDEX_BYTES_PER_THREAD: u64 = 100 << 10;
const MAX_THREADS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Scan {
    /// The tracked files that may have changed, the tracked folders that have gone, and every submodule.
    pub touched: PathSet,
    /// All that is not tracked, ignored or not, with a folder in place of its files.
    pub untracked: PathSet,
}

impl Worktree {
    /// Returns `None` if only git can tell: we do not know the index, or cannot read it or a folder.
    pub(super) async fn scan(&self) -> Option<Scan> {
        let hash_length = self.indexed_tree.borrow().as_ref()?.byte_length();
        let (root, index) = (self.path.clone(), self.state_file("index"));
        let metadata = index.metadata().ok()?;
        let written = (metadata.mtime(), metadata.mtime_nsec());
        let scan = move |threads| {
            let index = fs::read(index).ok()?;
            let entries = index_file::parse(&index, hash_length)?;
            scan_all(&root, IndexFolder::top(&entries), written, threads).ok()
        };
        match usize::try_from(metadata.len() / INDEX_BYTES_PER_THREAD).ok()? {
            0 => scan(1),
            threads => {
                let cores = thread::available_parallelism().map_or(1, usize::from);
                let threads = threads.min(cores).min(MAX_THREADS);
                tokio::task::spawn_blocking(move || scan(threads)).await.ok()?
            }
        }
    }
}

fn scan_all(root: &Path, top: IndexFolder, written: FileTime, threads: usize) -> io::Result<Scan> {
    let (mut folders, mut next) = (vec![top], 0);
    while let Some(folder) = folders.get(next) {
        folders.extend(folder.children().filter_map(|(_, child)| match child {
            IndexChild::Folder(inner) => Some(inner),
            IndexChild::Entry(_) => None,
        }));
        next += 1;
    }
    let scan_share = |share: usize| {
        let mut scan = Scan::default();
        let mut own = folders.iter().skip(share).step_by(threads);
        own.try_for_each(|&folder| scan.add_folder(root, folder, written)).map(|()| scan)
    };
    let mut all = thread::scope(|scope| {
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || scan_share(share));
        let others = (1..threads).map(start).collect::<io::Result<Vec<_>>>()?;
        let mut all = scan_share(0)?;
        for other in others {
            let Scan { touched, untracked } = other.join().expect("a scan does not panic")?;
            all.touched.extend(touched.iter().cloned());
            all.untracked.extend(untracked.iter().cloned());
        }
        io::Result::Ok(all)
    })?;
    // What was found through a link that has replaced a folder is not in the worktree.
    let outside_touched = |paths: &PathSet| {
        let is_inside = |path: &Path| path.parent().is_some_and(|it| all.touched.covers(it));
        paths.iter().filter(|path| !is_inside(path)).cloned().collect()
    };
    (all.touched, all.untracked) = (outside_touched(&all.touched), outside_touched(&all.untracked));
    Ok(all)
}

impl Scan {
    /// Compares what lies directly in `folder` with an index that was `written` at that time.
    fn add_folder(
        &mut self,
        root: &Path,
        folder: IndexFolder,
        written: FileTime,
    ) -> io::Result<()> {
        use io::ErrorKind::{NotADirectory, NotFound};

        let path = path_from(folder.path);
        let listing = match fs::read_dir(root.join(&path)) {
            // The scan of the folder above reports that.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) && path != *"" => {
                return Ok(());
            }
            listing => listing?,
        };
        let mut unseen: HashMap<_, _> = folder.children().collect();
        for found in listing {
            let found = found?;
            let name = found.file_name();
            let is_untouched = match unseen.remove(name.as_bytes()) {
                Some(IndexChild::Folder(_)) => found.file_type()?.is_dir(),
                Some(IndexChild::Entry(entry)) => {
                    let file = found.metadata()?;
                    entry.describes(&file) && changed_at(&file) < written
                }
                None => {
                    self.untracked.extend((name != ".git").then(|| path.join(name)));
                    continue;
                }
            };
            self.touched.extend((!is_untouched).then(|| path.join(name)));
        }
        self.touched.extend(unseen.into_keys().map(|name| path.join(path_from(name))));
        Ok(())
    }
}
