//! The scheduler's state for one task. The rest of `schedule` changes it, and `dispatcher`, `report` and `ops` read it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stopwatch::Stopwatch;
use super::{OpenRequest, TaskPhase};
use crate::event::{Failure, FailureSource, SeatPurpose, WaitReason};
use crate::ids::{AgentName, RequestId, TaskId};
use crate::plan::{CheckChangePolicy, Task};
use crate::progress::TaskProgress;

/// A task, with its phase and all that the scheduler tracks about it.
#[derive(Serialize, Deserialize)]
pub struct TaskEntry {
    pub task: Arc<Task>,
    pub phase: TaskPhase,
    pub progress: TaskProgress,
    /// Why the task is failed, blocked or skipped.
    pub error: Option<String>,
    /// How long the task has held a seat in all, not counting the seat that it holds now.
    pub seat_time: Duration,
    /// The run's elapsed time at which the task took the seat that it holds now.
    pub(super) seated_at: Option<Duration>,
    pub(super) stopwatch: Stopwatch,
    pub(super) unmet_needs: usize,
    /// The expected length of the longest path from this task to the end.
    pub(super) remaining_path: u64,
    /// When the task landed, if it landed with the definition that it has now.
    pub(super) landed_at: Option<LogicalTime>,
    /// When the task last changed what its dependants build on.
    pub(super) changed_at: LogicalTime,
    /// The tasks that this group or goal was split into. `None` until it is split.
    pub parts: Option<Vec<TaskId>>,
    /// The copies of this task that compete in its race, one for each agent.
    pub(super) entrants: Vec<TaskId>,
    /// The kind of job that the task needs a seat for, or holds one for.
    pub duty: SeatPurpose,
    /// The agent of the task's latest seat. That may be its reviewer rather than its author.
    pub seated_agent: Option<AgentName>,
    pub waits_for: Option<WaitReason>,
    /// The permission requests that a person is being asked about. It has no serde default, so
    /// that a checkpoint from before requests had ids is not used, and the record is replayed.
    pub(super) open_permissions: Vec<OpenRequest>,
    /// The id of the approval, review or question that the task waits on, or is about to wait on again.
    pub question_id: Option<RequestId>,
    pub on_task: OnTaskState,
    pub(super) is_start_approved: bool,
    pub(super) holds_locks: bool,
    /// Whether the task had landed, and only its checks must run again.
    pub(super) needs_recheck: bool,
    pub(super) has_ever_failed: bool,
}

/// Orders landings. The first number is an event's sequence number. Landings that are adopted from the branch all
/// count as made when the run got its owner, and the second number orders those among themselves.
pub(super) type LogicalTime = (u64, usize);

/// The state of a task's `on_task` hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnTaskState {
    NotDue,
    Due,
    Running,
    Failed,
}

impl TaskEntry {
    pub(super) fn new(task: Arc<Task>) -> Self {
        Self {
            // An entrant stands by until its race starts.
            phase: if task.parent_race().is_some() {
                TaskPhase::Cancelled
            } else {
                TaskPhase::Pending
            },
            task,
            parts: None,
            entrants: Vec::new(),
            duty: SeatPurpose::Work,
            seated_agent: None,
            waits_for: None,
            open_permissions: Vec::new(),
            question_id: None,
            on_task: OnTaskState::NotDue,
            is_start_approved: false,
            holds_locks: false,
            needs_recheck: false,
            has_ever_failed: false,
            progress: TaskProgress::default(),
            error: None,
            seat_time: Duration::ZERO,
            seated_at: None,
            stopwatch: Stopwatch::default(),
            unmet_needs: 0,
            remaining_path: 0,
            landed_at: None,
            changed_at: (0, 0),
        }
    }

    pub fn phase(&self) -> TaskPhase {
        self.phase
    }

    pub fn seated_agent(&self) -> Option<&AgentName> {
        self.seated_agent.as_ref()
    }

    pub fn failure(&self) -> Option<&Failure> {
        let finding = self.progress.finding.as_ref().filter(|_| self.phase == TaskPhase::Failed);
        finding.map(|finding| finding.failure())
    }

    /// Whether some of the task's work is on no branch.
    pub fn has_unlanded_work(&self) -> bool {
        let has_work =
            self.progress.latest_ref.is_some() || self.progress.unsaved_worktree.is_some();
        has_work && self.phase != TaskPhase::Done && self.landed_at.is_none() && !self.needs_recheck
    }

    pub(super) fn awaits_review(&self) -> bool {
        (self.task.gates.review.is_some() || self.asks_to_change_checks())
            && self.progress.is_checked
            && !self.progress.is_approved
    }

    /// Whether the task's checked work changes the checks, so that a reviewer must agree to it.
    pub fn asks_to_change_checks(&self) -> bool {
        // A race's winner is reviewed as the task itself.
        self.task.gates.check_changes == CheckChangePolicy::Ask
            && self.task.parent_race().is_none()
            && self.progress.receipt.as_ref().is_some_and(|it| it.changed_checks.is_some())
    }

    /// Handles an edit of the task's definition. Returns whether the task must be scheduled again.
    pub(super) fn apply_edit(&mut self, task: &Task) -> bool {
        let is_new_spec = self.task.spec.hash() != task.spec.hash();
        let is_landed = self.landed_at.is_some() || self.needs_recheck;
        let only_checks = self.task.differs_only_in_checks(task) && !task.has_parts();
        if only_checks && !is_landed && self.progress.recheck_finished_work() {
            return true;
        }
        if is_new_spec {
            self.mark_outdated();
            // A new `prove` needs the work separate from its base, and the branch's tip has them merged.
            self.needs_recheck |=
                only_checks && is_landed && self.task.spec.prove == task.spec.prove;
        }
        is_new_spec
    }

    /// Whether reports show this as a task. A group is shown as its items, and a race as one task.
    pub fn is_visible(&self) -> bool {
        let is_listed = self.task.for_each.is_some()
            && self.parts.as_ref().is_some_and(|parts| !parts.is_empty());
        !is_listed && self.task.parent_race().is_none()
    }

    /// Reopens the task because it, or what it builds on, has changed. A group's landed item is only checked again,
    /// so that tuning the prompt for a few items does not pay for all of them again.
    pub(super) fn mark_outdated(&mut self) {
        let is_landed_item =
            self.task.parent_group().is_some() && (self.landed_at.is_some() || self.needs_recheck);
        self.reopen();
        self.needs_recheck = is_landed_item;
    }

    /// Gives a failed or blocked task fresh attempts. A cancelled one continues from where it stopped.
    pub(super) fn prepare_retry(&mut self) {
        let is_blameless = match self.failure().map(|failure| failure.kind.policy().source) {
            Some(FailureSource::Work) => false,
            Some(FailureSource::OwnStep | FailureSource::Settings) => true,
            // If the work awaits a review, it was the reviewer that failed.
            _ => self.awaits_review(),
        };
        match self.phase {
            TaskPhase::Blocked => self.progress.reset_retries(),
            // The work was not at fault, so the task continues from where it stopped.
            TaskPhase::Failed if is_blameless => self.progress.finding = None,
            TaskPhase::Failed => {
                self.progress.reject_work();
                self.reopen();
            }
            _ => {}
        }
    }

    /// Gives the task fresh attempts in a new session, which starts with the full prompt.
    pub(super) fn reopen(&mut self) {
        self.needs_recheck = false;
        if self.landed_at.take().is_some() {
            self.progress.start_over();
        }
        self.progress.reset_retries();
        (self.progress.session, self.progress.is_following_up) = (None, false);
    }
}
