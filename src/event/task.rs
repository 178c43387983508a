//! The events that concern one task. The dispatcher stores them, and `progress`, `schedule` and `report` read them.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check::{ChangedChecks, CheckFault, CheckResult};
use super::delivery::TaskHook;
use super::escalation::Escalation;
use super::failure::Failure;
use super::message::DeliveryMethod;
use super::receipt::Receipt;
use super::saved_work::SavedWork;
use super::usage::{CostGap, Usage};
use crate::ids::{AgentName, Oid, RequestId, TaskId};
use crate::plan::{Check, TaskParts};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TaskEvent {
    /// The task has a seat. A `run` task has no agent.
    TaskStarted {
        agent: Option<AgentName>,
        duty: SeatPurpose,
    },
    /// The task's seat is on a worker, which starts from the commit `base`.
    TaskLeased {
        worker: String,
        lease: String,
        base: Oid,
        duty: SeatPurpose,
    },
    /// The lease is over, so anything more that the worker sends is ignored.
    LeaseEnded,
    /// What a worker had spent when it lost its lease.
    LateUsageReported {
        /// Absent in the records of 0.1.0.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<AgentName>,
        #[serde(flatten)]
        usage: Usage,
    },
    /// A group or goal was split into parts. `spec` is the task's `Task::parts_hash`.
    TaskSplit {
        spec: String,
        parts: Arc<TaskParts>,
    },
    TaskWaiting {
        r#for: WaitReason,
    },
    /// A person approved the start of the task.
    TaskApproved,
    /// A person's answer to the question that blocked the task.
    TaskAnswered {
        answer: String,
    },
    /// The task must be done again: a person said so, or it failed a check that it once passed.
    TaskReopened {
        failure: Option<Failure>,
    },
    /// A task that had ended continues, to handle the mail that it has been sent.
    TaskWoken,
    MailDelivered {
        ids: Vec<String>,
        #[serde(flatten)]
        via: DeliveryMethod,
    },
    /// The task takes no more turns, and the senders of these messages are told that they were not delivered.
    MailReturned {
        ids: Vec<String>,
        reason: String,
    },
    /// The agent filed its own parts of the receipt, so they are not read from its reply.
    ReceiptFiled {
        receipt: Arc<Receipt>,
    },
    /// A review has ended. If it has an `objection`, the work goes back to its author.
    ReviewFinished {
        reviewer: String,
        objection: Option<Failure>,
    },
    RaceStarted,
    RaceWon {
        entrant: TaskId,
    },
    DeliveryStarted,
    /// `on_task` has run.
    DeliveryFinished {
        failure: Option<Failure>,
    },
    HookStarted {
        hook: TaskHook,
    },
    HookFinished {
        hook: TaskHook,
        failure: Option<Failure>,
    },
    /// The `feedback` command has printed new comments, which follow as mail.
    FeedbackReceived {
        ids: Vec<String>,
    },
    /// The remote has the task's own branch at `commit`.
    BranchPushed {
        commit: Oid,
    },
    /// The task's own branch has been merged into the base, or else deleted.
    BranchClosed {
        is_merged: bool,
    },
    /// The command of `skip_if` has run on `base`. If it has passed, the task needs no turn.
    SkipChecked {
        command: String,
        passed: bool,
        base: Option<Oid>,
    },
    /// In a shared folder, what changes from now on counts as the task's work.
    WatchStarted {
        since: Timestamp,
    },
    /// We saw the agent read one of the paths in the task's `read_first`.
    PointerRead {
        path: String,
    },
    /// A person is being asked for a permission.
    PermissionAsked {
        /// Absent in the records of 0.1.0, where any `permission_decided` closes the request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<RequestId>,
        kind: String,
        subject: String,
    },
    /// The request has been answered, has timed out or has been cancelled.
    PermissionClosed {
        request: RequestId,
    },
    AttemptStarted {
        attempt: u32,
    },
    /// From here to the next `work_saved`, `worktree` may hold the only copy of some work.
    TurnStarted {
        session: Option<String>,
        worktree: PathBuf,
        base: Option<Oid>,
    },
    PermissionDecided {
        kind: String,
        subject: String,
        allowed: bool,
        reason: String,
    },
    /// What was spent since the task's last report.
    UsageReported {
        #[serde(flatten)]
        usage: Usage,
        session_cost_usd: Option<f64>,
        /// Whether the turn is still going.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_mid_turn: bool,
    },
    /// The cost of the seated agent's turns cannot be known. `model` is the task's own choice, if it made one.
    CostUnknown {
        model: Option<String>,
        reported: CostGap,
        /// The problem and its remedy, for the user.
        message: String,
    },
    /// The turn ended normally, so it is never paid for again.
    TurnEnded {
        reply: String,
    },
    WorkSaved(SavedWork),
    /// The unsaved files are gone, and with `saved_too` the last snapshot as well.
    WorkLost {
        saved_too: bool,
    },
    /// Earlier work was merged onto a newer tip. The files in `conflicts` have conflict markers.
    WorkMerged {
        #[serde(flatten)]
        work: SavedWork,
        conflicts: Vec<String>,
    },
    CheckFinished(CheckResult),
    /// A check failed, and the plan may be at fault. The task gives up its seat, and spends no retry.
    CheckFaulted(CheckFault),
    /// The work changed the checks, and does not pass the original ones.
    ChecksChanged(ChangedChecks),
    /// The author gets a turn, at the cost of no retry, to undo or explain its changes to the checks.
    ExplanationAsked {
        failure: Failure,
    },
    /// The author gets another turn to fix a finding.
    FindingRaised {
        failure: Failure,
    },
    /// The work passed its own checks and waits in the merge queue.
    TaskChecked {
        receipt: Arc<Receipt>,
    },
    /// The merge queue sent the work back, because of what others landed first.
    TaskReturned {
        failure: Failure,
        conflicts: Vec<String>,
    },
    /// The next commit of the rebase, given as `work`, does not fit the new base, and goes back to its author.
    ReplayReturned {
        work: SavedWork,
        failure: Failure,
        conflicts: Vec<String>,
    },
    /// The task's work broke `check`, which it must now pass too.
    TaskBlamed {
        failure: Failure,
        check: Check,
        has_landed: bool,
    },
    /// The task has no attempt left, and the next agent of its `escalate` starts afresh.
    TaskEscalated(Escalation),
    /// The task gave up its seat, through no fault of its own.
    TaskInterrupted {
        failure: Option<Failure>,
    },
    /// `commit` is absent when the task changed nothing.
    TaskLanded {
        commit: Option<Oid>,
        spec: String,
        /// For a landing that was reconstructed from the branch: its place in the branch's history.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        position: Option<usize>,
    },
    /// The task landed before, and nothing that it needs has changed since.
    TaskKept,
    /// The branch no longer holds the task's commit.
    TaskUnlanded {
        commit: Oid,
    },
    /// A person has rebased, amended or squashed the task's commits, which are now these.
    TaskRewritten {
        commits: Vec<Oid>,
    },
    TaskFailed {
        failure: Failure,
    },
    TaskBlocked {
        question: String,
    },
    TaskSkipped {
        need: TaskId,
    },
    TaskCancelled,
    /// A person has given the task up, and the run can succeed without it.
    TaskDropped,
    /// A person gives a failed, blocked or cancelled task fresh attempts.
    TaskRetried,
}

/// What a task has taken a seat for. Events and the API give it the name `duty`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum SeatPurpose {
    #[default]
    /// To do the task's own work.
    Work,
    /// To list the items of `for_each`.
    List,
    /// To split a goal into tasks.
    Plan,
    /// To have an agent review the task's work.
    Review,
    /// To run its checks on the tip, with no agent.
    Recheck,
    /// To run its `skip_if`, with no agent.
    SkipCheck,
    /// To answer a question about its work, outside the run.
    Consult,
}

/// What a task is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    Approval,
    Review,
    Signal(String),
}

impl TaskEvent {
    /// Whether a running attempt reports this kind of event. Nothing else records one while the attempt lasts.
    pub fn is_reported_by_attempt(&self) -> bool {
        matches!(
            self,
            Self::AttemptStarted { .. }
                | Self::TurnStarted { .. }
                | Self::MailDelivered { via: DeliveryMethod::Prompt { .. }, .. }
                | Self::PermissionDecided { .. }
                | Self::PointerRead { .. }
                | Self::UsageReported { .. }
                | Self::CostUnknown { .. }
                | Self::TurnEnded { .. }
                | Self::WorkSaved(_)
                | Self::WorkMerged { .. }
                | Self::CheckFinished(_)
                | Self::FindingRaised { .. }
        )
    }

    pub fn saved_work(&self) -> Option<&SavedWork> {
        if let Self::WorkSaved(work) | Self::WorkMerged { work, .. } = self {
            Some(work)
        } else {
            None
        }
    }
}
