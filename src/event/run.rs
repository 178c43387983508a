//! The events that concern a run as a whole. The dispatcher stores them, and `schedule` and `report` read them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::carried_task::CarriedTask;
use super::check::CheckResult;
use super::failure::Failure;
use super::message::{Message, MessageAuthority};
use super::rebase::{CommitCopy, RebasePlan};
use crate::ids::{AgentName, Oid, RunId, TaskId, without_remote};
use crate::plan::{Plan, Task};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RunEvent {
    /// The first event of the record. Each round of a recurring run starts the record anew.
    RunStarted(RunOrigin),
    /// A round of a recurring run begins. `closed` are the items that were delivered, and of which nothing more is kept.
    RoundStarted {
        number: u32,
        closed: Vec<TaskId>,
    },
    /// What earlier rounds have left of a task.
    TaskCarried(Arc<CarriedTask>),
    /// The run has another base: that of today's round, or the one onto which a person has rebased its branch.
    BaseMoved(GitOrigin),
    /// Comes before the first event of a process that has found the run without an owner and without an ending, so
    /// that the time in between is not counted.
    OwnerChanged,
    /// A new process has taken over the run. With `retry`, failed and blocked tasks get fresh attempts.
    RunResumed {
        retry: bool,
    },
    /// The stored items of every group are dropped, so that they are listed again.
    ItemsRefreshed,
    /// Follows the events that were reconstructed from the commits of an existing branch.
    BranchAdopted,
    SignalReceived {
        name: String,
        /// The body of the webhook that sent the signal.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<String>,
    },
    /// `on_finish` has succeeded, for a run that ended with `status`.
    RunDelivered {
        status: RunStatus,
    },
    /// The plan was read from its file. It replaces any earlier plan.
    PlanLoaded {
        plan: Arc<Plan>,
        plan_file: PathBuf,
        agents_file: Option<PathBuf>,
        /// The options that `run` needs to read the file in the same way again. Absent after `resume`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        options: Option<Vec<String>>,
    },
    /// A member or an outside tool sent a message. Messages that are derived from an event are not recorded.
    MailPosted {
        inbox: String,
        message: Arc<Message>,
        voice: MessageAuthority,
    },
    /// An item of the queue has become a task.
    TaskAdded {
        added: Arc<Task>,
    },
    /// Names the token that started the run, or that sent the control request whose events follow.
    OrderGiven {
        by: String,
        order: String,
        about: Option<TaskId>,
    },
    /// The agents that tasks need, and that neither this machine nor any worker has. It replaces the previous list.
    AgentsAwaited {
        agents: BTreeSet<AgentName>,
    },
    /// The run is waiting for seats in a shared pool. It replaces the previous such event.
    SeatsAwaited {
        /// The agents that ready tasks need, and that an admin has drained.
        drained: BTreeSet<AgentName>,
        /// Whether none of the run's tasks has a seat, because none is free. This holds until a task starts.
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
    /// A whole list of checks has passed. The digest stands for the list, the files and the kind of worktree.
    ChecksPassed {
        digest: String,
    },
    /// A worktree has been given the files of `copy` and `setup`, or has failed to get them.
    SetupFinished {
        millis: u64,
    },
    /// Until the rebase ends, work lands on staging branches, and only repairs get a turn.
    RebaseStarted(Arc<RebasePlan>),
    /// The next steps of the rebase are on their staging branch. A step that changed nothing there has no copy.
    CommitsReplayed {
        copies: Vec<Option<CommitCopy>>,
    },
    /// The rebase cannot go on, for a reason that no task can mend.
    RebaseFailed {
        failure: Failure,
    },
    /// The branches have moved to the tips of their staging branches.
    RebaseFinished,
    /// The run is as it was before the rebase, apart from what that has cost.
    RebaseAbandoned,
    /// Only marks the time, for a run with a time budget.
    Heartbeat,
    FinalCheckStarted,
    FinalCheckAbandoned,
    /// A command of the final check cannot run, which is the plan's fault.
    FinalCheckFaulted {
        failure: Failure,
    },
    FinalCheckFinished {
        commit: Option<Oid>,
        checks: usize,
        failure: Option<Failure>,
    },
    RunStopping {
        halt: HaltReason,
    },
    RunFinished {
        status: RunStatus,
        reason: Option<String>,
    },
}

/// The run's id, and the commit and branch that it started from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunOrigin {
    pub run: RunId,
    /// `None` for a run in a shared folder, which does not use git.
    #[serde(flatten)]
    pub git: Option<GitOrigin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitOrigin {
    pub branch: String,
    pub base: Oid,
    /// The branch that the run started from, if any. A remote-tracking branch is given as its full ref.
    /// `source_commit` is the commit that it pointed to then.
    pub source_branch: Option<String>,
    pub source_commit: Oid,
}

/// Why a run stops early.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HaltReason {
    Pause { reason: String },
    Cancel,
    Signal { number: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunStatus {
    Running,
    Done,
    Failed,
    Paused,
    Cancelled,
}

impl GitOrigin {
    /// The name of the source branch on its remote, which a pull request should target. Empty if there is none.
    pub fn target_branch(&self) -> &str {
        without_remote(self.source_branch.as_deref().unwrap_or_default())
    }
}

impl HaltReason {
    /// Whether this reason replaces `current`. A cancel or a signal replaces a pause.
    pub fn overrides(&self, current: &Self) -> bool {
        matches!(current, Self::Pause { .. }) && !matches!(self, Self::Pause { .. })
    }
}

impl RunStatus {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
