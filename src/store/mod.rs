//! Durable state, kept in the git directory: each run's events, lock and logs, and the project's ledger.
//! The `dispatcher` writes a run's events, `runner` takes its lock, and `ops` and `report` read them.

mod event_store;
mod folder_watch;
mod git_remote;
mod ledger;
mod run_lock;
mod search_index;
mod task_durations;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use event_store::Store;
pub use folder_watch::Watch;
pub use git_remote::Remote;
pub use ledger::{Early, Ledger, TokenRow, Webhook, daemon_dir};
pub use run_lock::{Owner, Ownership, Taken, await_unlock, short_temp_dir};
pub use search_index::Index;

use crate::event::{RunId, TaskId};

/// The folder of one run. Its methods give the paths of the files in it.
#[derive(Clone)]
pub struct RunDir {
    pub id: RunId,
    pub path: PathBuf,
}

impl RunDir {
    pub fn new(data_dir: &Path, id: &RunId) -> Self {
        Self { id: id.clone(), path: data_dir.join("runs").join(id.as_str()) }
    }

    pub fn all(data_dir: &Path) -> Vec<Self> {
        let entries = fs::read_dir(data_dir.join("runs")).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.map(|id| Self::new(data_dir, &id)).collect()
    }

    /// Creates the file that [`Self::notify_daemon`] writes, and returns the folder to watch for those writes.
    pub fn hang_bell(data_dir: &Path) -> io::Result<PathBuf> {
        create_private_dir(&data_dir.join("runs"))?;
        fs::write(data_dir.join("runs/.bell"), "").map(|()| data_dir.join("runs"))
    }

    /// Tells the project's daemon, if it has ever had one, that a run or some mail has changed.
    pub fn ring_bell(data_dir: &Path) {
        let bell = fs::File::options().write(true).open(data_dir.join("runs/.bell"));
        let _ = bell.and_then(|mut bell| bell.write_all(b"\n"));
    }

    /// The file that says which NATS server the run's workers use, if it has workers.
    pub fn nats_file(&self) -> PathBuf {
        self.path.join("nats.json")
    }

    pub fn data_dir(&self) -> &Path {
        self.path.ancestors().nth(2).unwrap_or(&self.path)
    }

    /// Creates the folder. Returns false if it existed already.
    pub fn claim(&self) -> io::Result<bool> {
        self.path.parent().map(create_private_dir).transpose()?;
        match fs::create_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true),
        }
    }

    /// Removes the folder of a run that was refused before its first event.
    pub fn discard_if_unstarted(&self) {
        if matches!(Store::read(self), Ok(None)) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }

    /// The log of what a task was told, did and replied, and of the output of its checks.
    pub fn task_log(&self, task: &TaskId) -> PathBuf {
        self.path.join("tasks").join(task.escaped()).join("log")
    }

    pub fn transcript(&self, task: &TaskId) -> PathBuf {
        self.task_log(task).with_file_name("transcript.jsonl")
    }

    /// The output of the merge checks and the final check.
    pub fn merge_log(&self) -> PathBuf {
        self.path.join("merge.log")
    }

    /// The output of `on_task` and `on_finish`.
    pub fn delivery_log(&self) -> PathBuf {
        self.path.join("deliver.log")
    }

    /// The file that names the git remote which `resume` goes on pushing to. That may be a URL with a token, so it is
    /// kept out of the events.
    pub fn remote_name(&self) -> PathBuf {
        self.path.join("remote")
    }

    /// A copy of the agents file, for a resume after the original has gone.
    pub fn agents_copy(&self) -> PathBuf {
        self.path.join("agents.toml")
    }
}

/// Creates a folder, and any missing parents, that only the user can enter.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file atomically, so that a reader sees the old contents or the new. The caller must hold a lock that
/// keeps out other writers.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(&draft)?.write_all(contents)?;
    fs::rename(draft, path)
}
