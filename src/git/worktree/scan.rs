//! Finds where a worktree may differ from our index, from the files' metadata alone. `reset`, `status` and
//! `modified_by_check` then ask git about those paths only, or not at all.
//!
//! Each git command would look at every file again. A scan trusts a file by git's own rule, in nanoseconds where git
//! counts seconds: its metadata must be as the index has it, and older than the index.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io, thread};

use anyhow::Result;

use super::Worktree;
use super::turn_files::{FileTime, changed_at};
use crate::git::index_file::{self, IndexChild, IndexEntry, IndexFolder};
use crate::git::paths::{PathSet, argument_batches, path_from};

/// Each thread gets about a thousand files or more. For fewer, starting it takes longer than it saves.
const INDEX_BYTES_PER_THREAD: u64 = 100 << 10;
const MAX_THREADS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Scan {
    /// The tracked files that may have changed, the tracked folders that have gone, and every submodule.
    pub touched: PathSet,
    /// All that is not tracked, ignored or not, with a folder in place of its files.
    pub untracked: PathSet,
    /// The tracked folders that a link has replaced. Some git commands follow it, and find the files unchanged.
    pub linked_folders: PathSet,
    /// The entries of the touched files that git would take for untouched, each as the value of a `--cacheinfo`.
    hidden_entries: Vec<OsString>,
}

/// What a tracked file's metadata says about it.
#[derive(PartialEq)]
enum FileState {
    Untouched,
    Touched,
    /// It is touched, but within the second that git has noted.
    HiddenFromGit,
}

impl Worktree {
    /// Scans the files, and corrects our index where git would miss that a file is touched. `hash_length` is that of the
    /// repository's ids, in bytes. Returns `None` if only git can tell, since we cannot read the index or a folder.
    pub(super) async fn scan(&self, hash_length: usize) -> Result<Option<Scan>> {
        let scan = self.compare_with_index(hash_length).await;
        if let Some(scan) = scan.as_ref().filter(|scan| !scan.hidden_entries.is_empty()) {
            // This drops the entries' metadata. The refresh then compares their contents, and notes it anew if they are the same.
            for batch in argument_batches(&scan.hidden_entries) {
                let options = batch.iter().flat_map(|entry| [OsStr::new("--cacheinfo"), entry]);
                self.case_sensitive_git(["update-index"]).args(options).bytes().await?;
            }
            self.refresh_index().await?;
        }
        Ok(scan)
    }

    async fn compare_with_index(&self, hash_length: usize) -> Option<Scan> {
        let (root, index) = (self.path.clone(), self.state_file("index"));
        let metadata = index.metadata().ok()?;
        let written = (metadata.mtime(), metadata.mtime_nsec());
        let scan = move |threads| {
            let contents = fs::read(&index).ok()?;
            let entries = index_file::parse(&contents, hash_length)?;
            let folders = IndexFolder::top(&entries).with_descendants();
            let scan = Scan::of_folders(&root, &folders, written, threads).ok()?;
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

impl FileState {
    /// Compares `file` with its `entry` in an index that was `written` at that time.
    fn of(file: &fs::Metadata, entry: &IndexEntry, written: FileTime) -> Self {
        if file.is_dir() || !entry.has_coarse_stat_of(file) {
            Self::Touched
        } else if entry.has_nanoseconds_of(file) && changed_at(file) < written {
            if entry.has_mode_of(file) { Self::Untouched } else { Self::Touched }
        } else if file.mtime() < written.0 {
            Self::HiddenFromGit
        } else {
            // Git compares the contents of a file that is no older than the index.
            Self::Touched
        }
    }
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
                all.linked_folders.extend(other.linked_folders.iter().cloned());
                all.hidden_entries.extend(other.hidden_entries);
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
            // The scan of a folder further up reports these.
            Err(error) if !is_top && matches!(error.kind(), NotFound | NotADirectory) => {
                return Ok(());
            }
            Err(_) if path.ancestors().any(|it| root.join(it).is_symlink()) => return Ok(()),
            listing => listing?,
        };
        let mut unseen: HashMap<_, _> = folder.children().collect();
        for found in listing {
            let found = found?;
            let name = found.file_name();
            let is_untouched = match unseen.remove(name.as_bytes()) {
                Some(IndexChild::Folder(_)) => {
                    let kind = found.file_type()?;
                    self.linked_folders.extend(kind.is_symlink().then(|| path.join(&name)));
                    kind.is_dir()
                }
                Some(IndexChild::Entry(entry)) => {
                    let state = FileState::of(&found.metadata()?, entry, written);
                    if state == FileState::HiddenFromGit {
                        self.note_hidden(entry);
                    }
                    state == FileState::Untouched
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

    fn note_hidden(&mut self, entry: &IndexEntry) {
        let mut value = OsString::from(format!("{:o},{},", entry.mode(), hex::encode(entry.hash)));
        value.push(OsStr::from_bytes(entry.path));
        self.hidden_entries.push(value);
    }

    /// Drops what was found through a link that has replaced a tracked folder, since it is not in the worktree.
    fn without_paths_behind_links(self) -> Self {
        let is_behind = |path: &Path| path.parent().is_some_and(|it| self.touched.covers(it));
        let kept = |paths: &PathSet| paths.iter().filter(|it| !is_behind(it)).cloned().collect();
        Self {
            touched: kept(&self.touched),
            untracked: kept(&self.untracked),
            linked_folders: kept(&self.linked_folders),
            ..self
        }
    }
}
