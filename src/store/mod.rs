//! A run's durable state, kept in the git directory.

mod events;
mod owner;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use events::Store;
pub use owner::{Owner, Ownership};

use crate::event::{RunId, TaskId};
use crate::git::Repo;

/// The folder of one run, and the names of what is in it.
#[derive(Clone)]
pub struct RunDir {
    pub id: RunId,
    pub path: PathBuf,
}

impl RunDir {
    pub fn new(repo: &Repo, id: &RunId) -> Self {
        Self { id: id.clone(), path: repo.data_dir().join("runs").join(id.as_str()) }
    }

    pub fn all(repo: &Repo) -> Vec<Self> {
        let entries = fs::read_dir(repo.data_dir().join("runs")).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.map(|id| Self::new(repo, &id)).collect()
    }

    /// Creates the folder, and says whether this call was the one that did.
    pub fn claim(&self) -> io::Result<bool> {
        self.path.parent().map(create_private_dir).transpose()?;
        match fs::create_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true),
        }
    }

    /// What a task was told, did and replied, and the output of its checks.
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

    /// A copy of the agents file, for a resume after the original has gone.
    pub fn agents_copy(&self) -> PathBuf {
        self.path.join("agents.toml")
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A reader sees the old contents or the new, never a part. Only the run's owner calls this.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut options = fs::OpenOptions::new();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(&draft)?.write_all(contents)?;
    fs::rename(draft, path)
}
