//! The layout of a run's folder in the git directory. Every module that needs one of a run's files gets its path here.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::create_private_dir;
use crate::ids::{RunId, TaskId};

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

    /// The folder of the plans that were written for a prompt or a goal.
    pub fn drafts_dir(data_dir: &Path) -> PathBuf {
        data_dir.join("plans")
    }

    /// Creates the file that [`Self::notify_daemon`] writes, and returns the folder to watch for those writes.
    pub fn create_notify_file(data_dir: &Path) -> io::Result<PathBuf> {
        create_private_dir(&data_dir.join("runs"))?;
        fs_err::write(data_dir.join("runs/.bell"), "").map(|()| data_dir.join("runs"))
    }

    /// Tells the project's daemon, if it has ever had one, that a run or some mail has changed.
    pub fn notify_daemon(data_dir: &Path) {
        let file = fs::File::options().write(true).open(data_dir.join("runs/.bell"));
        let _ = file.and_then(|mut file| file.write_all(b"\n"));
    }

    /// The file that says which NATS server the run's workers use, if it has workers.
    pub fn nats_file(&self) -> PathBuf {
        self.path.join("nats.json")
    }

    pub fn data_dir(&self) -> &Path {
        self.path.ancestors().nth(2).unwrap_or(&self.path)
    }

    /// Creates the folder. Returns false if it existed already.
    pub fn create_new(&self) -> io::Result<bool> {
        self.path.parent().map(create_private_dir).transpose()?;
        match fs_err::create_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true),
        }
    }

    /// The log of what a task was told, did and replied, and of the output of its checks.
    pub fn task_log(&self, task: &TaskId) -> PathBuf {
        self.task_logs().join(task.escaped()).join("log")
    }

    /// The folder that has a folder of logs for each task.
    pub fn task_logs(&self) -> PathBuf {
        self.path.join("tasks")
    }

    pub fn transcript(&self, task: &TaskId) -> PathBuf {
        self.task_log(task).with_file_name("transcript.jsonl")
    }

    /// The output of the merge checks and the final check.
    pub fn merge_log(&self) -> PathBuf {
        self.path.join("merge.log")
    }

    /// The output of the commands of `[deliver]`.
    pub fn delivery_log(&self) -> PathBuf {
        self.path.join("deliver.log")
    }

    /// The file that names the git remote which `resume` goes on pushing to. That may be a URL with a token, so it is
    /// kept out of the events.
    pub fn remote_name_file(&self) -> PathBuf {
        self.path.join("remote")
    }

    /// A copy of the agents file, for a resume after the original has gone.
    pub fn agents_copy(&self) -> PathBuf {
        self.path.join("agents.toml")
    }
}
