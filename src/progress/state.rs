//! All that is known about one task's work, in read-only form. `task_progress` computes it, and the rest of the crate
//! reads it through a `TaskProgress`.
//!
//! A recurring run stores it from one round to the next, so a new field needs a default. A plan can have 100,000
//! tasks, so a large field that few of them use is boxed.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mailbox::TaskMailbox;
use super::retries::RetryCounts;
use super::stage::{Acceptance, AttemptStage, Finding, LandingHistory, SkipState};
use crate::event::{
    ChangedChecks, Escalation, Failure, FailureKind, Receipt, SavedWork, SeatPurpose, Usage,
};
use crate::ids::{AgentName, Oid};
use crate::plan::Check;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgressState {
    pub stage: AttemptStage,
    /// The number of the latest attempt. It keeps counting when the run is retried, so each attempt has its own ref.
    pub attempts: u32,
    pub agent: Option<AgentName>,
    pub session: Option<SessionRecord>,
    /// Set while the task is running on a worker.
    pub lease: Option<Box<LeaseRecord>>,
    /// The worker on which the task's author last ran, if that was not the run's own machine.
    pub worker: Option<String>,
    pub usage: Usage,
    /// The latest snapshot, which the next turn builds on.
    pub work: Option<SavedWork>,
    pub latest_ref: Option<String>,
    /// Set while a worktree may have edits that are not in a snapshot yet, so that recovery can save them.
    pub unsaved_worktree: Option<UnsavedWorktree>,
    /// In a shared folder, the time from which changed files count as this task's work.
    pub watched_since: Option<jiff::Timestamp>,
    /// Work that failed its checks and is about to be replaced by fresh attempts. An edit of the checks can restore it.
    pub(super) rejected_work: Option<SavedWork>,
    pub turn: LatestTurn,
    pub checks: CheckProgress,
    /// What the author has yet to fix.
    pub finding: Option<Box<Finding>>,
    pub conflicts: PendingConflicts,
    pub tries: RetryCounts,
    /// The escalations since the task last started with its own agents, oldest first.
    pub escalations: Vec<Escalation>,
    pub receipt_notes: ReceiptNotes,
    /// The receipt of all the task's work, landed or not.
    pub receipt: Option<Arc<Receipt>>,
    /// The latest objections of reviewers to the present work, oldest first.
    pub objections: Vec<Failure>,
    pub skip: SkipState,
    pub landing: LandingHistory,
    /// The task's commits on the run's branch, oldest first.
    pub commits: Vec<Oid>,
    pub mailbox: TaskMailbox,
    /// The questions that blocked the task, each with a person's answer once there is one.
    pub questions: Vec<(String, Option<String>)>,
    pub race_position: Option<RacePosition>,
}

/// The agent session that a task last used, so that a later turn can restore it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRecord {
    pub agent: AgentName,
    pub id: String,
    /// The worker that holds the session. `None` for the run's own machine.
    pub worker: Option<String>,
    /// How much of the session's cumulative cost has been counted so far.
    pub cost_usd: f64,
}

/// The lease under which a task is running on a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub id: String,
    pub worker: String,
    pub base: Oid,
    pub duty: SeatPurpose,
    /// How many of the worker's events have been stored.
    pub events_stored: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnsavedWorktree {
    pub path: PathBuf,
    /// The commit that its edits start from.
    pub base: Oid,
}

/// What the agent or the command said in the latest turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LatestTurn {
    pub reply: String,
    /// The agent's earlier replies in this attempt, from before mail started another turn.
    pub(super) earlier_replies: String,
    /// Whether the turn ended normally, with no question for a person.
    pub(super) is_finished: bool,
}

/// How the work stands with its checks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckProgress {
    pub acceptance: Acceptance,
    /// Whether the finished work must be moved onto the tip before it is checked again.
    pub needs_new_base: bool,
    /// Checks that this task broke, and must now pass in addition to its own.
    pub broken: Vec<Check>,
    /// The latest changes that the task made to its checks, whether or not they were accepted.
    pub changed: Option<Box<ChangedChecks>>,
}

/// How the work conflicts with what others have landed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingConflicts {
    pub files: Vec<String>,
    /// The merge commit that has those conflicts. It is kept until work that builds on it has passed its checks.
    pub merge: Option<Oid>,
}

/// What has been gathered for the receipt during the turns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReceiptNotes {
    /// The parts of the receipt that the agent filed itself in this attempt.
    pub(super) filed: Option<Arc<Receipt>>,
    /// The paths of `read_first` that we saw the agent read.
    pub pointers_read: Vec<String>,
    /// What the agent said in the earlier attempts and repairs that the present work builds on.
    pub(super) earlier_turns: Option<Arc<Receipt>>,
    /// The receipt of the latest checked work alone, which becomes one commit.
    pub latest_work: Option<Arc<Receipt>>,
    /// The receipt of all that has landed.
    pub(super) landed: Option<Arc<Receipt>>,
}

/// An entrant's place in its race. The entrants interleave their ref numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RacePosition {
    pub index: u32,
    pub entrants: u32,
}

impl ProgressState {
    pub fn has_landed(&self) -> bool {
        self.landing != LandingHistory::NeverLanded
    }

    /// Whether the task has changed a file, or has yet to show that it has not.
    pub fn may_have_changes(&self) -> bool {
        self.receipt.as_ref().is_none_or(|receipt| !receipt.files.is_empty())
    }

    /// Whether `work` has passed its checks.
    pub fn is_checked(&self) -> bool {
        self.checks.acceptance != Acceptance::Unchecked
    }

    /// All the agent's replies in this attempt, so that a short answer to mail does not replace its summary.
    pub fn replies(&self) -> String {
        match self.turn.earlier_replies.as_str() {
            "" => self.turn.reply.clone(),
            earlier => format!("{earlier}\nSummary:\n{}", self.turn.reply),
        }
    }

    /// The number in the ref of the current attempt.
    pub fn ref_number(&self) -> u32 {
        self.race_position.map_or(self.attempts, |RacePosition { index, entrants }| {
            self.attempts.saturating_sub(1) * entrants + index + 1
        })
    }

    /// The session to restore, if it belongs to the agent and the machine that have the task now.
    pub fn restorable_session(&self) -> Option<&str> {
        let session = self.session.as_ref()?;
        let is_here = session.worker.as_ref() == self.lease.as_ref().map(|lease| &lease.worker);
        (Some(&session.agent) == self.agent.as_ref() && is_here).then_some(&session.id)
    }

    /// The work of a turn that has ended, unless a reviewer has objected to it.
    pub(super) fn finished_work(&self) -> Option<&SavedWork> {
        let is_objected_to =
            self.finding.as_ref().is_some_and(|it| it.failure().kind == FailureKind::Review);
        self.work
            .as_ref()
            .filter(|_| self.turn.is_finished && self.unsaved_worktree.is_none() && !is_objected_to)
    }
}
