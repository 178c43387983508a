//! What a rebase is to do, and the commits that it makes. `dispatcher` plans it, `merge_queue` carries it out, and
//! `schedule` follows it.

use serde::{Deserialize, Serialize};

use crate::ids::{Oid, TaskId};

#[derive(Debug, Serialize, Deserialize)]
pub struct RebasePlan {
    pub onto: Oid,
    /// The branch that the run counts as started from afterwards.
    pub source_branch: Option<String>,
    pub branches: Vec<RebasedBranch>,
    /// The commits to replay, branch by branch and oldest first. Those that `onto` has already are left out.
    pub steps: Vec<ReplayStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebasedBranch {
    /// `None` for the run's branch.
    pub owner: Option<TaskId>,
    pub name: String,
    pub old_tip: Oid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayStep {
    pub commit: Oid,
    /// The task whose own branch has the commit. `None` for the run's branch.
    pub owner: Option<TaskId>,
    /// The task that landed the commit. `None` for a person's commit.
    pub task: Option<TaskId>,
}

/// The commit that takes the place of one that was replayed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitCopy {
    pub parent: Oid,
    pub commit: Oid,
}
