//! Finds where a worktree may differ from our index, from the files' metadata alone. `reset`, `status` and
//! `modified_by_check` then ask git about those paths only, or not at all.
//!
//! Each git command would look at every file again. A scan trusts a file by git's own rule, in nanoseconds where git
//! counts seconds: its metadata must be as the index has it, and older than the index.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;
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
    /// The oldest time of modification among the touched files that git would take for untouched.
    hidden_since: Option<SystemTime>,
}

impl Worktree {
    /// Returns `None` if only git can tell: we do not know the index, or cannot read it or a folder.
    /// After a scan, git too notices every file that is touched.
    pub(super) async fn scan(&self) -> Option<Scan> {
        let hash_length = self.indexed_tree.borrow().as_ref()?.byte_length();
        let (root, index) = (self.path.clone(), self.state_file("index"));
        let metadata = index.metadata().ok()?;
        let written = (metadata.mtime(), metadata.mtime_nsec());
        let scan = move |threads| {
            let contents = fs::read(&index).ok()?;
            let entries = index_file::parse(&contents, hash_length)?;
            let folders = IndexFolder::top(&entries).with_descendants();
            let scan = Scan::of_folders(&root, &folders, written, threads).ok()?;
            if let Some(time) = scan.hidden_since {
                make_git_reread_files_since(time, &index).ok()?;
            }
            Some(scan.without_paths_behind_links())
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

/// Sets the time of `index` back, since git compares the contents of every file that is no older than its index.
fn make_git_reread_files_since(time: SystemTime, index: &Path) -> io::Result<()> {
    fs::File::open(index)?.set_modified(time)
}

impl Scan {
    fn of_folders(
        root: &Path,
        folders: &[IndexFolder],
        written: FileTime,
        threads: usize,
    ) -> io::Result<Self> {
        let scan_share = |share: usize| {
            let mut scan = Self::default();
            let mut own = folders.iter().skip(share).step_by(threads);
            own.try_for_each(|&folder| scan.add_folder(root, folder, written)).map(|()| scan)
        };
        thread::scope(|scope| {
            let start =
                |share| thread::Builder::new().spawn_scoped(scope, move || scan_share(share));
            let others = (1..threads).map(start).collect::<io::Result<Vec<_>>>()?;
            let mut all = scan_share(0)?;
            for other in others {
                let other = other.join().expect("a scan does not panic")?;
                all.touched.extend(other.touched.iter().cloned());
                all.untracked.extend(other.untracked.iter().cloned());
                all.note_hidden(other.hidden_since);
            }
            Ok(all)
        })
    }

    /// Compares what lies directly in `folder` with an index that was `written` at that time.
    fn add_folder(
        &mut self,
        root: &Path,
        folder: IndexFolder,
        written: FileTime,
    ) -> io::Result<()> {
        use io::ErrorKind::{NotADirectory, NotFound};

        let (path, is_top) = (path_from(folder.path), folder.path.is_empty());
        let listing = match fs::read_dir(root.join(&path)) {
            // The scan of the folder above reports that.
            Err(error) if !is_top && matches!(error.kind(), NotFound | NotADirectory) => {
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
                    let is_untouched = entry.describes(&file) && changed_at(&file) < written;
                    if !is_untouched && entry.has_same_second(&file) && file.mtime() < written.0 {
                        self.note_hidden(file.modified().ok());
                    }
                    is_untouched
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

    fn note_hidden(&mut self, modified: Option<SystemTime>) {
        self.hidden_since = self.hidden_since.into_iter().chain(modified).min();
    }

    /// Drops what was found through a link that has replaced a tracked folder, since it is not in the worktree.
    fn without_paths_behind_links(self) -> Self {
        let is_behind = |path: &Path| path.parent().is_some_and(|it| self.touched.covers(it));
        let kept = |paths: &PathSet| paths.iter().filter(|it| !is_behind(it)).cloned().collect();
        Self { touched: kept(&self.touched), untracked: kept(&self.untracked), ..self }
    }
}
