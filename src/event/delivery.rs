//! What is known of a task's delivery, and the hooks of `[deliver]` that tell or ask someone about a task. `schedule`
//! keeps the first, and `dispatcher` runs the second.

use serde::{Deserialize, Serialize};

use crate::ids::Oid;

/// What has become of a task's landed work outside the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The name that `[deliver] branch` gives the task's own branch. It stays once work is about to land there.
    pub branch: Option<String>,
    /// The run's base when its own branch was made, or last rebased. A recurring run moves on from it.
    pub base: Option<Oid>,
    /// The commit that its own branch was last pushed at, with `--remote`.
    pub pushed: Option<Oid>,
    /// Whether `on_task` has ever succeeded for it.
    pub has_run_on_task: bool,
    /// Whether its own branch has been merged or deleted. Nothing is done about such a branch any more.
    pub is_closed: bool,
    /// The ids of the comments that its author has been given, and in how many rounds.
    pub feedback_ids: Vec<String>,
    pub feedback_rounds: u32,
}

/// A key of `[deliver]` that is run for a task, other than `on_task`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskHook {
    OnFail,
    OnWait,
    Feedback,
}
