//! The record of a run: its events, and the ids and values that they carry.
//!
//! These types are the stored format and the output of `run --json`.

mod ids;
mod message;
mod outcome;
mod plan;
mod post;
mod progress;
mod queue;
mod reporter;
mod secrets;
pub mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use ids::{AgentName, Oid, RunId, TaskId, digest};
pub use message::{
    CHANNELS, CHAT, LONGEST_MESSAGE, MESSAGE_TYPES, Message, ORCHESTRATOR, QUEUE, STREAM, USER,
};
pub use outcome::{CheckResult, Failure, FailureKind, Killed, Receipt, Usage, Work};
pub use plan::{
    Action, Budget, Changes, Check, Deliver, ForEach, ItemSource, Merge, Parent, Parts, Plan,
    Prove, Reviewer, Task, Workspace,
};
pub use post::{Carrier, Letter, Post, Voice};
pub use progress::{LeaseRecord, Progress, Stage};
pub use queue::{Item, ItemState, Queue};
pub use reporter::{Answer, Question, Report, Reporter, Stop, StopSignal};
pub use secrets::Secrets;

/// An event with its place in the run's stream.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Event {
    Run(RunEvent),
    Task {
        task: TaskId,
        #[serde(flatten)]
        event: TaskEvent,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RunEvent {
    RunStarted(Origin),
    /// A new owner takes over. With `retry`, failed and blocked tasks get fresh attempts.
    RunResumed {
        retry: bool,
    },
    /// The stored items of every group are dropped, to be worked out again.
    ItemsRefreshed,
    /// Follows the landings that were taken from the branch.
    BranchAdopted,
    SignalReceived {
        name: String,
        /// What a webhook carried.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<String>,
    },
    /// `on_finish` has succeeded, for a run that ended with `status`.
    RunDelivered {
        status: RunStatus,
    },
    /// The plan as it now reads. It replaces any earlier one.
    PlanLoaded {
        plan: Arc<Plan>,
        plan_file: PathBuf,
        agents_file: Option<PathBuf>,
    },
    /// A message from a member or from outside. Those that only repeat an event are not recorded.
    MailPosted {
        inbox: String,
        message: Arc<Message>,
        voice: Voice,
    },
    /// An item of the queue has become a task.
    TaskAdded {
        added: Arc<Task>,
    },
    /// Who, by the name of their token, started the run or gave the order that follows.
    OrderGiven {
        by: String,
        order: String,
        about: Option<TaskId>,
    },
    /// The agents that tasks need, and that neither this machine nor any worker has. It replaces the last.
    AgentsAwaited {
        agents: BTreeSet<AgentName>,
    },
    Note {
        text: String,
    },
    /// Like a note, but repeated in the final report.
    Warning {
        text: String,
    },
    LandingStarted {
        tasks: Vec<TaskId>,
    },
    /// A check of a merged commit, or of the tip.
    BranchChecked {
        commit: Option<Oid>,
        #[serde(flatten)]
        result: CheckResult,
    },
    /// Only marks the time, for a run with a time budget.
    Heartbeat,
    FinalCheckStarted,
    FinalCheckAbandoned,
    FinalCheckFinished {
        commit: Option<Oid>,
        checks: usize,
        failure: Option<Failure>,
    },
    RunStopping {
        halt: Halt,
    },
    RunFinished {
        status: RunStatus,
        reason: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TaskEvent {
    /// The task has a seat. A `run` task has no agent.
    TaskStarted {
        agent: Option<AgentName>,
        duty: Duty,
    },
    /// Its seat is on a worker, which starts from the commit `base`.
    TaskLeased {
        worker: String,
        lease: String,
        base: Oid,
        duty: Duty,
    },
    /// Nothing more that the worker sends counts.
    LeaseEnded,
    /// What a worker had spent when it lost its lease.
    LateUsageReported {
        #[serde(flatten)]
        usage: Usage,
    },
    /// `spec` is the task's [`Task::parts_spec`].
    TaskSplit {
        spec: String,
        parts: Arc<Parts>,
    },
    TaskWaiting {
        r#for: Wait,
    },
    /// A person's yes to starting the task.
    TaskApproved,
    /// A person's answer to the question that blocked the task.
    TaskAnswered {
        answer: String,
    },
    /// The task must be done again: a person said so, or it failed a check that it once passed.
    TaskReopened {
        failure: Option<Failure>,
    },
    /// A task that has ended goes on, with the mail that it has been sent.
    TaskWoken,
    MailDelivered {
        ids: Vec<String>,
        #[serde(flatten)]
        carrier: Carrier,
    },
    /// The task takes no more turns, and the senders of these are told so.
    MailReturned {
        ids: Vec<String>,
        reason: String,
    },
    /// The agent's own parts of its receipt, which then are not read from its reply.
    ReceiptFiled {
        receipt: Arc<Receipt>,
    },
    /// With `objection`, the work goes back to its author.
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
    /// In a shared folder, what changes from now on counts as the task's work.
    WatchStarted {
        since: Timestamp,
    },
    /// We saw the agent read one of the task's `read_first`.
    PointerRead {
        path: String,
    },
    /// A person is being asked.
    PermissionAsked {
        kind: String,
        subject: String,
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
    },
    /// The turn ended normally, so it is never paid for again.
    TurnEnded {
        reply: String,
    },
    WorkSaved(Work),
    /// The unsaved files are gone, and with `saved_too` the last snapshot as well.
    WorkLost {
        saved_too: bool,
    },
    /// Earlier work was carried onto a newer tip, with markers in the `conflicts`.
    WorkMerged {
        #[serde(flatten)]
        work: Work,
        conflicts: Vec<String>,
    },
    CheckFinished(CheckResult),
    /// A finding that the author gets another turn to mend.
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
    /// The task's work broke `check`, which it must now pass too.
    TaskBlamed {
        failure: Failure,
        check: Check,
        has_landed: bool,
    },
    /// The task gave up its seat, through no fault of its own.
    TaskInterrupted {
        failure: Option<Failure>,
    },
    /// `commit` is absent when the task changed nothing.
    TaskLanded {
        commit: Option<Oid>,
        spec: String,
        /// For a landing that only the branch knew of: its place in the branch's history.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        position: Option<usize>,
    },
    /// The task landed before, and nothing that it needs has changed since.
    TaskKept,
    /// The branch no longer holds the task's commit.
    TaskUnlanded {
        commit: Oid,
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
}

/// What a task has taken a seat for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    #[default]
    Work,
    /// To work out the items of `for_each`.
    List,
    Plan,
    Review,
    /// To run its checks on the tip, with no agent.
    Recheck,
    /// To answer a question about its work, outside the run.
    Consult,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Approval,
    Review,
    Signal(String),
}

/// Where a run came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub run: RunId,
    /// Absent in a shared folder.
    #[serde(flatten)]
    pub git: Option<GitOrigin>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitOrigin {
    pub branch: String,
    pub base: Oid,
    /// The branch that the run set out from, if any, and the commit that it named then.
    pub source_branch: Option<String>,
    pub source_commit: Oid,
}

/// Why a run stops early.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Halt {
    Pause { reason: String },
    Cancel,
    Signal { number: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Done,
    Failed,
    Paused,
    Cancelled,
}

impl Event {
    pub fn task(task: &TaskId, event: TaskEvent) -> Self {
        Self::Task { task: task.clone(), event }
    }

    pub fn note(text: impl Into<String>) -> Self {
        RunEvent::Note { text: text.into() }.into()
    }

    pub fn warning(text: impl Into<String>) -> Self {
        RunEvent::Warning { text: text.into() }.into()
    }
}

impl TaskEvent {
    /// Whether an attempt reports it on its way. Nothing else records one of these while the attempt lasts.
    pub fn comes_from_a_seat(&self) -> bool {
        matches!(
            self,
            Self::AttemptStarted { .. }
                | Self::TurnStarted { .. }
                | Self::MailDelivered { carrier: Carrier::Prompt { .. }, .. }
                | Self::PermissionDecided { .. }
                | Self::PointerRead { .. }
                | Self::UsageReported { .. }
                | Self::TurnEnded { .. }
                | Self::WorkSaved(_)
                | Self::WorkMerged { .. }
                | Self::CheckFinished(_)
                | Self::FindingRaised { .. }
        )
    }

    pub fn work(&self) -> Option<&Work> {
        if let Self::WorkSaved(work) | Self::WorkMerged { work, .. } = self {
            Some(work)
        } else {
            None
        }
    }
}

impl From<RunEvent> for Event {
    fn from(event: RunEvent) -> Self {
        Self::Run(event)
    }
}

impl Halt {
    /// What a person asked for replaces a pause that the run chose.
    pub fn overrules(&self, current: &Self) -> bool {
        matches!(current, Self::Pause { .. }) && !matches!(self, Self::Pause { .. })
    }
}

impl RunStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::Cancelled => "cancelled",
        }
    }
}
