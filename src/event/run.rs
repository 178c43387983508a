//! What happens to a run as a whole.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AgentName, CheckResult, Failure, Message, Oid, Plan, RunId, Task, TaskId, Voice};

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
        /// The options that `run` needs to read the file in the same way again. Absent after `resume`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        options: Option<Vec<String>>,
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
    /// In a pool that is shared. It replaces the last.
    SeatsAwaited {
        /// The agents that ready tasks need, and that an admin has drained.
        drained: BTreeSet<AgentName>,
        /// Whether the run has no task in a seat, for want of one. That holds until a task starts.
        is_idle: bool,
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
    /// One of its commands cannot run, which is the plan's fault.
    FinalCheckFaulted {
        failure: Failure,
    },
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
