//! What one round of a recurring run passes on to the next about a task. `schedule` makes it and reads it back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::delivery::Delivery;
use super::failure::Failure;
use super::task::WaitReason;
use crate::ids::RequestId;
use crate::plan::{Task, TaskParts};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CarriedTask {
    /// The task as it was defined, so that a change of its text can be noticed.
    pub definition: Arc<Task>,
    pub item: Option<Arc<Value>>,
    /// For a goal: its `Task::parts_hash`, and its parts.
    pub split: Option<(String, Arc<TaskParts>)>,
    pub is_from_queue: bool,
    pub state: CarriedState,
    /// Its `TaskProgress`, whose module is above this one.
    pub progress: Value,
    pub delivery: Delivery,
    pub is_on_task_due: bool,
    pub is_start_approved: bool,
    pub history: RoundHistory,
}

/// How a task begins the new round.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CarriedState {
    Unfinished,
    Waiting {
        reason: WaitReason,
        request: RequestId,
    },
    Checked,
    Done,
    /// It has landed, and its checks must run again.
    NeedsRecheck,
    Failed {
        failure: Failure,
    },
    /// It has failed, and gets fresh attempts.
    Retried {
        failure: Failure,
    },
    Blocked {
        question: String,
        request: RequestId,
    },
    Cancelled,
    Dropped,
}

/// The counts that bound how long a task is tried and remembered.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RoundHistory {
    /// How many rounds have tried it again after a failure that was not its work's.
    pub retried: u32,
    /// For how many rounds in a row it has been in no list.
    pub unlisted: u32,
}
