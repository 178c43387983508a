//! The record of a run: its events, and the ids and values that they carry.
//!
//! These types are the stored format and the output of `run --json`.

mod ids;
mod outcome;
mod plan;
mod progress;
mod reporter;
mod secrets;
pub mod text;

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use ids::{AgentName, Oid, RunId, TaskId, digest};
pub use outcome::{CheckResult, Failure, FailureKind, Receipt, Usage, Work};
pub use plan::{Action, Budget, Changes, Check, Merge, Plan, Task, Workspace};
pub use progress::{Progress, Stage};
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
    /// The plan as it now reads. It replaces any earlier one.
    PlanLoaded {
        plan: Arc<Plan>,
        plan_file: PathBuf,
        agents_file: Option<PathBuf>,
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
        commit: Oid,
        #[serde(flatten)]
        result: CheckResult,
    },
    FinalCheckStarted,
    FinalCheckAbandoned,
    FinalCheckFinished {
        commit: Oid,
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
    },
    AttemptStarted {
        attempt: u32,
    },
    /// From here to the next `work_saved`, `worktree` may hold the only copy of some work.
    TurnStarted {
        session: Option<String>,
        worktree: PathBuf,
        base: Oid,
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
    /// The task's landed work broke `check`, which it must now pass too.
    TaskBlamed {
        failure: Failure,
        check: Check,
    },
    /// The task gave up its seat, through no fault of its own.
    TaskInterrupted {
        failure: Option<Failure>,
    },
    /// `commit` is absent when the task changed nothing.
    TaskLanded {
        commit: Option<Oid>,
        spec: String,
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

/// Where a run came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub run: RunId,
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
