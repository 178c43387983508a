//! The scheduler's state for one task. The rest of `schedule` changes it, and `dispatcher`, `report` and `ops` read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::open_request::OpenRequest;
use super::stopwatch::{ClockReading, Stopwatch};
use super::task_phase::{PhaseState, TaskPhase, TaskWait};
use crate::event::{
    Delivery, Failure, FailureKind, FailureSource, RoundHistory, SeatPurpose, WaitReason,
};
use crate::ids::{AgentName, TaskId};
use crate::plan::{ChangesPolicy, CheckChangePolicy, Task};
use crate::progress::{Acceptance, LandingHistory, SkipState, TaskProgress};

/// A task, with its phase and all that the scheduler tracks about it. Other modules only ever get a shared reference.
#[derive(Serialize, Deserialize)]
pub struct TaskEntry {
    pub task: Arc<Task>,
    /// The item that the task was made from, if the plan needs that later.
    pub item: Option<Arc<serde_json::Value>>,
    /// Only [`Self::enter`] changes the phase.
    state: PhaseState,
    pub progress: TaskProgress,
    pub(super) stopwatch: Stopwatch,
    pub(super) unmet_needs: usize,
    /// The expected length of the longest path from this task to the end.
    pub(super) remaining_path: u64,
    landed: LandedWork,
    /// When the task last changed what its dependants build on.
    pub(super) changed_at: LogicalTime,
    /// The tasks that this group or goal was split into. `None` until it is split.
    pub parts: Option<Vec<TaskId>>,
    /// The copies of this task that compete in its race, one for each agent.
    pub(super) entrants: Vec<TaskId>,
    /// The kind of job that the task needs a seat for, or holds one for.
    pub duty: SeatPurpose,
    /// The agent of the task's latest seat. That may be its reviewer rather than its author.
    pub(super) seated_agent: Option<AgentName>,
    pub(super) authors: TaskAuthors,
    /// The task's latest wait, until another event moves it on. A run that is resumed asks again what it asked before,
    /// under the same id, so that an answer to that still holds.
    pub(super) latest_wait: Option<TaskWait>,
    pub(super) on_task: OnTaskState,
    pub delivery: Delivery,
    pub(super) round_role: RoundRole,
    pub(super) round_history: RoundHistory,
    pub(super) is_start_approved: bool,
    pub(super) holds_locks: bool,
    pub(super) has_ever_failed: bool,
}

/// The agents that have taken a turn on a task's work.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TaskAuthors {
    /// For each, whether an attempt of its own has failed. Those of a race are kept with the task itself.
    pub has_failed: BTreeMap<AgentName, bool>,
    /// The one whose work the task has now.
    pub latest: Option<AgentName>,
}

/// Whether what the task has landed still stands.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum LandedWork {
    /// The task has not landed, or must be done again.
    Absent,
    /// It landed at this time, with the definition that it has now.
    Current(LogicalTime),
    /// It stands if the task's checks still pass.
    NeedsRecheck,
}

/// How a task has come to be in the present round.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RoundRole {
    #[default]
    New,
    /// An earlier round left it, and this one has done nothing with it.
    Carried,
    /// An earlier round left it, and this one has taken it up.
    Continued,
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
            state: if task.parent_race().is_some() {
                PhaseState::Cancelled
            } else {
                PhaseState::Pending
            },
            task,
            progress: TaskProgress::default(),
            stopwatch: Stopwatch::default(),
            unmet_needs: 0,
            remaining_path: 0,
            landed: LandedWork::Absent,
            changed_at: (0, 0),
            parts: None,
            entrants: Vec::new(),
            duty: SeatPurpose::Work,
            seated_agent: None,
            authors: TaskAuthors::default(),
            latest_wait: None,
            on_task: OnTaskState::NotDue,
            item: None,
            delivery: Delivery::default(),
            round_role: RoundRole::New,
            round_history: RoundHistory::default(),
            is_start_approved: false,
            holds_locks: false,
            has_ever_failed: false,
        }
    }

    /// Changes the phase. The queues must follow, so call `Schedule::move_to` unless they are about to be rebuilt.
    pub(super) fn enter(&mut self, state: PhaseState, clock: ClockReading) {
        self.state = state;
        self.stopwatch.enter(self.phase(), clock);
    }

    pub fn phase(&self) -> TaskPhase {
        (&self.state).into()
    }

    pub(super) fn state(&self) -> &PhaseState {
        &self.state
    }

    pub fn seated_agent(&self) -> Option<&AgentName> {
        self.seated_agent.as_ref()
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let PhaseState::Failed(failure) = &self.state { Some(failure) } else { None }
    }

    /// Why the task is failed, blocked or skipped.
    pub fn error(&self) -> Option<String> {
        match &self.state {
            PhaseState::Failed(failure) => Some(failure.to_string()),
            PhaseState::Blocked { question, .. } => Some(question.clone()),
            PhaseState::Skipped { need } => Some(format!("it needs `{need}`, which did not land")),
            _ => None,
        }
    }

    /// What the task is waiting for, if it is waiting.
    pub fn wait(&self) -> Option<&TaskWait> {
        if let PhaseState::Waiting(wait) = &self.state { Some(wait) } else { None }
    }

    pub fn is_waiting_for(&self, reason: &WaitReason) -> bool {
        self.wait().is_some_and(|wait| wait.reason == *reason)
    }

    pub(super) fn open_permissions(&self) -> &[OpenRequest] {
        if let PhaseState::Working { permissions } = &self.state { permissions } else { &[] }
    }

    /// Changes the open permission requests. A task has some only while it holds a seat.
    pub(super) fn update_permissions(&mut self, update: impl FnOnce(&mut Vec<OpenRequest>)) {
        if let PhaseState::Working { permissions } = &mut self.state {
            update(permissions);
        }
    }

    /// How long the task has held a seat in all, not counting the seat that it holds now.
    pub fn past_seat_time(&self) -> Duration {
        self.stopwatch.seat_time
    }

    /// When the task landed, if it landed with the definition that it has now.
    pub(super) fn landed_at(&self) -> Option<LogicalTime> {
        if let LandedWork::Current(at) = self.landed { Some(at) } else { None }
    }

    /// Whether the task had landed, and only its checks must run again.
    pub(super) fn needs_recheck(&self) -> bool {
        self.landed == LandedWork::NeedsRecheck
    }

    pub(super) fn mark_landed(&mut self, at: LogicalTime) {
        self.landed = LandedWork::Current(at);
    }

    pub(super) fn mark_for_recheck(&mut self) {
        self.landed = LandedWork::NeedsRecheck;
    }

    /// Forgets that the task has landed as it is now. Returns whether it had.
    pub(super) fn forget_landing(&mut self) -> bool {
        let had_landed = self.landed_at().is_some();
        if had_landed {
            self.landed = LandedWork::Absent;
        }
        had_landed
    }

    /// Whether some of the task's work is on no branch.
    pub fn has_unlanded_work(&self) -> bool {
        let has_work =
            self.progress.latest_ref.is_some() || self.progress.unsaved_worktree.is_some();
        has_work && self.phase() != TaskPhase::Done && self.landed == LandedWork::Absent
    }

    pub(super) fn awaits_review(&self) -> bool {
        (self.task.gates.review.is_some() || self.asks_to_change_checks())
            && self.progress.checks.acceptance == Acceptance::Checked
            && !self.has_nothing_to_review()
    }

    /// Whether an author that was free to change nothing has done so. With `changes = "none"` or `run`, the reply is
    /// the result, and is reviewed.
    fn has_nothing_to_review(&self) -> bool {
        let latest_work = self.progress.receipt_notes.latest_work.as_ref();
        latest_work.is_some_and(|receipt| receipt.files.is_empty())
            && self.task.spec.changes != ChangesPolicy::None
            && !self.task.is_command()
    }

    /// Whether the task's `skip_if` must run before anything else. Work that has begun is never skipped.
    pub(super) fn should_check_skip(&self) -> bool {
        let progress = &self.progress;
        self.task.gates.skip_if.is_some()
            && progress.skip == SkipState::Untried
            && progress.work.is_none()
            && progress.commits.is_empty()
            && progress.checks.broken.is_empty()
            && !progress.landing.is_addition()
    }

    /// Whether the task's checked work changes the checks, so that a reviewer must agree to it.
    pub fn asks_to_change_checks(&self) -> bool {
        // A race's winner is reviewed as the task itself.
        self.task.gates.check_changes == CheckChangePolicy::Ask
            && self.task.parent_race().is_none()
            && (self.progress.receipt_notes.latest_work.as_ref())
                .is_some_and(|it| it.changed_checks.is_some())
    }

    /// Handles an edit of the task's definition. Returns whether the task must be scheduled again.
    pub(super) fn apply_edit(&mut self, task: &Task) -> bool {
        let is_new_spec = self.task.spec.hash() != task.spec.hash();
        let is_landed = self.landed != LandedWork::Absent;
        let is_new_skip = is_new_spec || self.task.gates.skip_if != task.gates.skip_if;
        if is_new_skip && self.progress.skip == SkipState::Skipped {
            self.reopen(true);
            return true;
        }
        let only_checks = self.task.differs_only_in_checks(task) && !task.has_parts();
        if only_checks && !is_landed && self.progress.recheck_finished_work() {
            return true;
        }
        if is_new_spec {
            self.mark_outdated();
            // A new `prove` needs the work separate from its base, and the branch's tip has them merged.
            if only_checks && is_landed && self.task.spec.prove == task.spec.prove {
                self.landed = LandedWork::NeedsRecheck;
            }
        }
        is_new_spec
    }

    /// Like [`Self::apply_edit`], for an item of a recurring run. One that was delivered is never done again. One that
    /// failed, or had nothing to change, starts afresh with its new text.
    pub(super) fn apply_edit_between_rounds(&mut self, task: &Task) -> bool {
        if self.is_delivered() || self.phase() == TaskPhase::Dropped || !self.apply_edit(task) {
            return false;
        }
        self.round_history.retried = 0;
        if self.phase().has_ended() && self.task.spec.action != task.spec.action {
            self.reopen(true);
        }
        true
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
            self.task.parent_group().is_some() && self.landed != LandedWork::Absent;
        self.reopen(false);
        if is_landed_item {
            self.landed = LandedWork::NeedsRecheck;
        }
    }

    /// Gives a failed or blocked task fresh attempts. One that was cancelled, or that reached its budget,
    /// continues from where it stopped.
    pub(super) fn prepare_retry(&mut self) {
        let is_blameless = match self.failure().map(|failure| failure.kind.policy().source) {
            Some(FailureSource::Work) => false,
            Some(FailureSource::OwnStep | FailureSource::Settings) => true,
            // If the work awaits a review, it was the reviewer that failed.
            _ => self.awaits_review(),
        };
        if let Some(failure) = self.failure().cloned().filter(|_| !is_blameless)
            && self.progress.landing == LandingHistory::Rebasing
        {
            return self.progress.retry_repair(&failure);
        }
        match self.phase() {
            TaskPhase::Blocked => self.progress.reset_retries(),
            TaskPhase::Failed
                if self.failure().is_some_and(|it| it.kind == FailureKind::Budget) => {}
            // The work was not at fault, so the task continues from where it stopped.
            TaskPhase::Failed if is_blameless => self.progress.dismiss_finding(),
            TaskPhase::Failed | TaskPhase::Dropped => {
                self.progress.reject_work();
                self.reopen(false);
            }
            _ => {}
        }
    }

    /// Gives the task fresh attempts in a new session. It starts from the tip if it had landed, or with `from_tip`.
    pub(super) fn reopen(&mut self, from_tip: bool) {
        self.progress.reopen(from_tip || self.landed_at().is_some());
        self.landed = LandedWork::Absent;
    }

    /// Gives up any work that was to follow what the task has landed.
    pub(super) fn keep_only_landed(&mut self, at: LogicalTime) {
        self.progress.keep_only_landed();
        self.mark_landed(at);
    }

    /// Prepares for more work in the same session, on top of all that has landed. Dependants are not redone.
    pub(super) fn follow_up(&mut self) {
        let is_landed = self.forget_landing();
        self.progress.follow_up(is_landed);
    }
}
