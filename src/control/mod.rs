//! Every operation that a person can ask for, written once.
//!
//! An operation on a live run goes through its socket. With no live owner, it takes the run's lock
//! and acts in this process.

mod autostart;
mod check;
mod clean;
mod consult;
mod daemon;
mod desk;
mod detach;
mod diff;
pub mod doctor;
mod door;
mod draft;
mod feed;
mod follow;
mod host;
mod init;
mod janitor;
mod launch;
mod logs;
mod muster;
mod notices;
mod operation;
pub mod ops;
mod orders;
mod preflight;
mod refusal;
mod room;
mod runs;
mod sandbox;
mod signals;
mod socket;
mod start;
pub mod tokens;
mod tracking;
mod worker;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

pub use autostart::Manager;
pub use daemon::Address;
pub use desk::{Access, Caller, Desk, Role};
pub use door::Door;
pub use draft::{Request, write_new};
pub use host::{Host, Hosting};
pub use janitor::{TIDY, tidy};
pub use launch::{Ended, Limits};
pub use operation::Operation;
pub use refusal::Refusal;
pub use room::Scope;
pub use sandbox::SandboxOptions;
pub use start::{ResumeOptions, RunOptions};
pub use tracking::{Fate, Stage};
pub use worker::{WorkerOptions, check_worker_name};

use crate::git::Repo;

/// A git checkout or a plain folder, and its runs.
#[derive(Clone)]
pub struct Project {
    root: PathBuf,
    /// The path from the root to the folder that the project was opened in, unless that is the root.
    subfolder: Option<String>,
    /// Where runs are stored: in the git directory, if there is one.
    data_dir: PathBuf,
    /// Or why there is none.
    repo: Result<Repo, String>,
}

impl Project {
    pub async fn open(here: &Path) -> Result<Self> {
        let repo = Repo::discover(here).await.map_err(|error| format!("{error:#}"));
        let root =
            repo.as_ref().map_or_else(|_| here.canonicalize(), |repo| Ok(repo.root().into()))?;
        let data_dir =
            repo.as_ref().map_or_else(|_| root.join(".orchestrate/store"), Repo::data_dir);
        let here = here.canonicalize()?;
        let subfolder = here.strip_prefix(&root).ok().and_then(Path::to_str);
        let subfolder = subfolder.filter(|path| !path.is_empty()).map(str::to_owned);
        Ok(Self { root, subfolder, data_dir, repo })
    }

    pub fn subfolder(&self) -> Option<&str> {
        self.subfolder.as_deref()
    }

    fn require_repo(&self) -> Result<&Repo> {
        self.repo.as_ref().map_err(|why| anyhow!("{why}"))
    }
}
