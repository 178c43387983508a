//! A project and its stored runs: finding, reading, following and cleaning them, and the files that configure them.
//! Nothing here starts a run. Every front end opens a [`Project`] first.

mod clean;
mod config_files;
mod diff;
mod flag_values;
mod follow;
mod logs;
mod prompt_plan;
mod resume_check;
mod review_round;
mod runs;
mod starter_plan;
mod transcripts;
mod upstream;
mod worktree_cleanup;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

pub use clean::{CleanOptions, remove_abandoned_caches};
pub use config_files::{StoredWorkers, stored_workers};
pub use flag_values::{parse_duration_flag, parse_variable_flag};
pub use follow::{Follower, fetch_activity};
pub use logs::RunLog;
pub use prompt_plan::{CheckSource, PromptRequest, plan_name_for, toml_string, toml_string_list};
pub use resume_check::{PlanFileState, ResumeCheck};
pub use review_round::last_review_round;
pub use runs::{
    find_task_entry, first_record, load_schedule, load_status, open_store, schedule_and_status,
};
pub use starter_plan::{STARTER_PLAN, is_starter_plan};
pub use transcripts::{MAX_PENDING_REMARKS, RECENT_BYTES, latest_remarks, read_remarks};
pub use worktree_cleanup::{CLEANUP_COMMAND, WorktreeCleaner, cleanup_main};

use crate::git::Repo;
use crate::plan::Plan;
use crate::store::RunDir;
use crate::workspace::reason_if_moved;

const MOVE_POLL_INTERVAL: std::time::Duration = std::time::Duration::from_secs(2);

/// The folder of the workers' own files, under `XDG_STATE_HOME`.
pub const WORKERS_DIR: &str = "orchestrate/workers";

/// A git checkout or a plain folder, and its runs.
#[derive(Clone)]
pub struct Project {
    pub root: PathBuf,
    /// The path from the root to the folder that the project was opened in, unless that is the root.
    subfolder: Option<String>,
    /// Where runs are stored: in the git directory, if there is one.
    pub data_dir: PathBuf,
    /// The git repository, or the reason why none was found.
    pub repo: Result<Repo, String>,
}

impl Project {
    pub async fn open(folder: &Path) -> Result<Self> {
        let repo = Repo::discover(folder).await.map_err(|error| format!("{error:#}"));
        let root =
            repo.as_ref().map_or_else(|_| folder.canonicalize(), |repo| Ok(repo.root().into()))?;
        let data_dir =
            repo.as_ref().map_or_else(|_| root.join(".orchestrate/store"), Repo::data_dir);
        let folder = fs_err::canonicalize(folder)?;
        let subfolder = folder.strip_prefix(&root).ok().and_then(Path::to_str);
        let subfolder = subfolder.filter(|path| !path.is_empty()).map(str::to_owned);
        Ok(Self { root, subfolder, data_dir, repo })
    }

    pub fn subfolder(&self) -> Option<&str> {
        self.subfolder.as_deref()
    }

    pub fn require_repo(&self) -> Result<&Repo> {
        self.repo.as_ref().map_err(|reason| anyhow!("{reason}"))
    }

    /// The repository that a plan works in, or `None` if it works in a shared folder.
    pub fn repo_for(&self, plan: &Plan) -> Result<Option<&Repo>> {
        if plan.workspace.shared { Ok(None) } else { self.require_repo().map(Some) }
    }

    /// Waits until the project's folder is no longer there, and says so. It polls, since no watch on a folder
    /// reports that one above it has moved.
    pub async fn await_move(&self) -> String {
        loop {
            if let Some(reason) = reason_if_moved(&self.root) {
                return reason;
            }
            tokio::time::sleep(MOVE_POLL_INTERVAL).await;
        }
    }

    /// The folder of the plans that were written for a prompt or a goal.
    pub fn drafts_dir(&self) -> PathBuf {
        RunDir::drafts_dir(&self.data_dir)
    }

    /// Whether this is a worker's copy of a repository, which has no record of the run.
    pub fn is_worker_copy(&self) -> bool {
        self.data_dir.ancestors().any(|folder| folder.ends_with(WORKERS_DIR))
    }
}
