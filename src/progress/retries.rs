//! Counts the times that a task's work has been sent back, and holds the bounds on them. `task_progress` counts, and
//! `attempt`, `merge_queue` and `schedule` ask whether the task may go on.

use serde::{Deserialize, Serialize};

use crate::plan::Task;

/// How many times the merge queue may return work to its author only because other tasks landed first.
const MAX_MERGE_REPAIRS: u32 = 5;
/// How many times a reviewing agent may send work back.
const MAX_REVIEW_OBJECTIONS: u32 = 3;

/// The extra turns that a task has used since it last got fresh attempts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryCounts {
    pub(super) retries: u32,
    pub(super) repairs: u32,
    /// How many times a review has sent the work back.
    pub(super) objections: u32,
    /// Whether the author has had its free turn to undo or explain changes to the checks.
    pub was_asked_to_explain: bool,
}

impl RetryCounts {
    /// Whether the author gets another turn after a finding.
    pub fn may_fix_finding(&self, task: &Task) -> bool {
        if self.is_repairing() { self.may_repair() } else { self.may_retry(task) }
    }

    pub fn may_retry(&self, task: &Task) -> bool {
        // A planner always gets at least two retries, however few the goal allows its parts.
        self.retries < if task.is_goal() { task.limits.retries.max(2) } else { task.limits.retries }
    }

    /// Whether the author may mend what a check finds after a rebase. The base is to blame, so `retries` is no bound.
    pub fn may_fix_after_rebase(&self) -> bool {
        self.retries < MAX_MERGE_REPAIRS
    }

    pub fn may_fix_review_objection(&self) -> bool {
        self.objections < MAX_REVIEW_OBJECTIONS
    }

    pub fn may_repair(&self) -> bool {
        self.repairs < MAX_MERGE_REPAIRS
    }

    /// Whether the work passed its checks once, and is now being adapted to what other tasks landed.
    pub fn is_repairing(&self) -> bool {
        self.repairs > 0
    }

    /// Whether this repair must run while no other does. Repairs that run in parallel can break each other forever,
    /// so each task's third repair runs alone.
    pub fn must_repair_alone(&self) -> bool {
        self.repairs == 3
    }
}
