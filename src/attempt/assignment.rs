//! The inputs of an attempt: what it is to do, and what it may use on its machine. `dispatcher` builds them, and
//! `cluster` sends the assignment to a worker.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::agents::{AgentRegistry, Permissions};
use crate::checks::Baselines;
use crate::event::{CostGap, Message, Receipt, SeatPurpose};
use crate::ids::{Oid, RunId, TaskId};
use crate::job_channel::{Reporter, StopSignal};
use crate::plan::{
    ChangesPolicy, Check, CheckKey, SpendLimit, Task, WorkspaceSettings, WriteScope,
};
use crate::pool::Place;
use crate::process::Log;
use crate::progress::{SharedCheckState, TaskMailbox, TaskProgress};
use crate::sandbox::SandboxProfile;

/// The input of an attempt. It is serialized when the attempt runs on a worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: Arc<Task>,
    pub duty: SeatPurpose,
    /// The branch that the work is for. Empty in a shared folder.
    pub branch: String,
    /// The branches that the work starts from. Empty in a shared folder.
    pub starts_from: Vec<String>,
    /// For a worker, which has no branches: the commit that `starts_from` resolves to.
    pub base: Option<Oid>,
    /// The commit that the run started from.
    #[serde(default)]
    pub untouched_base: Option<Oid>,
    /// Folders that are protected unless the task's `writes` names them.
    pub guarded: Vec<String>,
    pub goal: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub workspace: WorkspaceSettings,
    pub reruns: u32,
    pub is_recurring: bool,
    pub check_states: Vec<(CheckKey, SharedCheckState)>,
    /// The checks of `[merge]` and of other tasks, which its work must not weaken either.
    pub guarded_checks: Vec<Check>,
    /// The task's own `model`, if it is for the agent of this seat.
    pub model: Option<String>,
    /// Likewise, its `effort`.
    pub effort: Option<String>,
    pub run_budget: SpendLimit,
    /// What that agent's earlier turns in this run have reported instead of a cost.
    pub cost_gap: Option<CostGap>,
    pub progress: TaskProgress,
    pub handoffs: Vec<Handoff>,
    /// The signals that the task waited for, each with its name and its body.
    pub signals: Vec<(String, String)>,
    /// The latest chat messages.
    pub chat: Vec<Arc<Message>>,
    /// The user's question, when the task's agent is being consulted.
    pub question: Option<String>,
    /// Some of the tasks that run beside this one.
    pub neighbours: Vec<Arc<Task>>,
    /// In a shared folder: every task that could be changing it at the same time.
    pub sharers: Vec<Arc<Task>>,
}

impl Assignment {
    /// The files that the task's own work may change. In a shared folder nothing can be undone, so a task that is to
    /// change nothing may write nowhere.
    pub(super) fn work_scope(&self) -> WriteScope {
        if self.workspace.shared && self.task.spec.changes == ChangesPolicy::None {
            WriteScope::read_only()
        } else {
            WriteScope::for_task(&self.task, &self.guarded)
        }
    }

    /// The task's own budget. A question to its agent is outside the run, and so has none.
    pub(super) fn task_budget(&self) -> SpendLimit {
        if self.duty == SeatPurpose::Consult {
            SpendLimit::default()
        } else {
            self.task.limits.budget
        }
    }

    pub(super) fn has_tokens_budget(&self) -> bool {
        self.run_budget.tokens.or(self.task_budget().tokens).is_some()
    }

    pub(super) fn has_usd_budget(&self) -> bool {
        self.run_budget.usd.or(self.task_budget().usd).is_some()
    }

    /// The commits that another machine needs in order to run this assignment.
    pub fn required_commits(&self) -> Vec<Oid> {
        let progress = &self.progress;
        let work = progress.work.iter().flat_map(|work| [&work.base, &work.commit]);
        let mut all: Vec<_> = self
            .base
            .iter()
            .chain(work)
            .chain(&progress.conflicts.merge)
            .chain(progress.commits.last())
            .cloned()
            .collect();
        all.sort();
        all.dedup();
        all
    }
}

/// The results of one task that this task needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handoff {
    pub from: TaskId,
    pub artifacts: Vec<String>,
    pub receipt: Option<Arc<Receipt>>,
}

/// The services and settings that an attempt uses on the machine where it runs.
pub struct AttemptContext {
    pub agents: Arc<AgentRegistry>,
    pub permissions: Arc<Permissions>,
    /// The sandbox profile for commands in a seat with no agent. `None` in a plan with no agent.
    pub profile: Option<SandboxProfile>,
    pub baselines: Rc<Baselines>,
    pub reporter: Reporter,
    pub stop: StopSignal,
    /// The task's mail, as of the latest event that has been stored.
    pub mailbox: tokio::sync::watch::Receiver<TaskMailbox>,
    /// Set if the task may lend its place during its checks.
    pub place: Option<Place>,
    pub log: Log,
    pub transcript: Log,
}
