//! Computes a task's state from its events: its stage, its saved work, its findings, and the retries that it has used.
//! `schedule` and `attempt` each keep a copy.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mailbox::TaskMailbox;
use crate::event::{
    ChangedChecks, EndedTurn, Failure, FailureKind, Receipt, SavedWork, SeatPurpose, TaskEvent,
    Usage,
};
use crate::ids::{AgentName, Oid};
use crate::plan::{Check, Task};
use crate::text;

/// How many times the merge queue may return work to its author only because other tasks landed first.
const MAX_MERGE_REPAIRS: u32 = 5;
/// How many times a reviewing agent may send work back.
const MAX_REVIEW_OBJECTIONS: u32 = 3;

/// The state of one task's work, computed from its events by [`Self::apply`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskProgress {
    pub stage: AttemptStage,
    /// The number of the latest attempt. It keeps counting when the run is retried, so each attempt has its own ref.
    pub attempts: u32,
    pub agent: Option<AgentName>,
    pub session: Option<SessionRecord>,
    /// Set while the task is running on a worker.
    pub lease: Option<LeaseRecord>,
    /// The worker on which the task's author last ran, if that was not the run's own machine.
    pub worker: Option<String>,
    pub usage: Usage,
    /// The latest snapshot, which the next turn builds on.
    pub work: Option<SavedWork>,
    pub latest_ref: Option<String>,
    /// Set while a worktree may have edits that are not in a snapshot yet, so that recovery can save them. It holds
    /// the worktree and the commit that the edits start from.
    #[serde(rename = "unsaved")]
    pub unsaved_worktree: Option<(PathBuf, Oid)>,
    /// The finding that the author has yet to fix.
    pub finding: Option<Finding>,
    /// The files that conflict with what others landed.
    pub conflicts: Vec<String>,
    /// The merge commit that has those conflicts. It is kept until work that builds on it has passed its checks.
    pub conflicted_merge: Option<Oid>,
    /// Checks that this task broke, and must now pass in addition to its own.
    #[serde(rename = "owed")]
    pub broken_checks: Vec<Check>,
    /// Whether the task is fixing work that it has already landed, because a later check failed.
    #[serde(rename = "is_mending")]
    pub is_fixing_landed_work: bool,
    /// Whether the task has landed, and is doing more work because it was sent mail.
    pub is_following_up: bool,
    #[serde(rename = "post")]
    pub mailbox: TaskMailbox,
    /// The agent's reply in its latest turn.
    pub reply: String,
    /// The agent's earlier replies in this attempt, from before mail started another turn.
    pub earlier_replies: String,
    /// The parts of the receipt that the agent filed itself in this attempt.
    filed_receipt: Option<Arc<Receipt>>,
    pub receipt: Option<Arc<Receipt>>,
    /// The task's commits on the run's branch, oldest first.
    pub commits: Vec<Oid>,
    pub has_landed: bool,
    /// Whether `work` has passed its checks.
    pub is_checked: bool,
    /// Whether a reviewer has approved `work`.
    pub is_approved: bool,
    /// The questions that blocked the task, each with a person's answer once there is one.
    pub questions: Vec<(String, Option<String>)>,
    /// The paths of `read_first` that we saw the agent read.
    pub pointers_read: Vec<String>,
    /// The latest changes that the task made to its checks, whether or not they were accepted.
    pub changed_checks: Option<ChangedChecks>,
    /// Whether the latest turn ended normally, with no question for a person.
    has_finished_turn: bool,
    /// Whether the author has had its free turn to undo or explain changes to the checks.
    pub was_asked_to_explain: bool,
    /// Work that failed its checks and is about to be replaced by fresh attempts. An edit of the checks can restore it.
    rejected_work: Option<SavedWork>,
    /// Whether the finished work must be moved onto the tip before it is checked again.
    pub needs_new_base: bool,
    /// In a shared folder, the time from which changed files count as this task's work.
    pub watched_since: Option<jiff::Timestamp>,
    /// For an entrant of a race: its index, and the number of entrants. The entrants interleave their ref numbers.
    #[serde(rename = "lane")]
    pub race_position: Option<(u32, u32)>,
    /// How many times a review has sent the work back.
    objections: u32,
    retries_used: u32,
    repairs_used: u32,
}

/// Where a task is within its attempt, which decides what it does next when it has a seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptStage {
    /// The next prompt starts an attempt.
    #[default]
    NewAttempt,
    /// The next prompt asks for a merge repair.
    Repair,
    /// The next prompt only brings mail.
    Mail,
    /// A turn has begun and not ended.
    Turn,
    /// The turn has ended, and only the checks remain.
    Checks,
}

/// Something that the author has yet to fix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Rejected(Failure),
    /// The author must undo or explain its changes to the checks.
    UnexplainedCheckChanges(Failure),
}

impl Finding {
    pub fn failure(&self) -> &Failure {
        let (Self::Rejected(failure) | Self::UnexplainedCheckChanges(failure)) = self;
        failure
    }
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
    #[serde(rename = "heard")]
    pub events_stored: usize,
}

impl TaskProgress {
    /// Updates the state with the task's next event.
    pub fn apply(&mut self, event: &TaskEvent) {
        if let Some(lease) = self.lease.as_mut().filter(|_| event.is_reported_by_attempt()) {
            lease.events_stored += 1;
        }
        match event {
            TaskEvent::TaskStarted { agent, duty: SeatPurpose::Work | SeatPurpose::Plan } => {
                self.rejected_work = None;
                (self.agent, self.lease, self.worker) = (agent.clone(), None, None);
            }
            TaskEvent::TaskStarted { .. } => self.lease = None,
            TaskEvent::TaskLeased { worker, lease, base, duty } => {
                let id = lease.clone();
                let worker = worker.clone();
                let base = base.clone();
                if *duty != SeatPurpose::Review {
                    self.worker = Some(worker.clone());
                }
                self.lease = Some(LeaseRecord { id, worker, base, duty: *duty, events_stored: 0 });
            }
            TaskEvent::LeaseEnded => {
                self.lease = None;
                // If the turn's files never arrived from the worker, the turn must be taken again.
                if self.unsaved_worktree.take().is_some() && self.stage == AttemptStage::Checks {
                    self.has_finished_turn = false;
                    self.stage = AttemptStage::Turn;
                }
            }
            TaskEvent::LateUsageReported { usage } => self.usage += *usage,
            TaskEvent::WatchStarted { since } => self.watched_since = Some(*since),
            TaskEvent::PointerRead { path } => self.pointers_read.push(path.clone()),
            TaskEvent::TaskBlocked { question } => {
                self.has_finished_turn = false;
                self.questions.push((question.clone(), None));
            }
            TaskEvent::TaskAnswered { answer } => {
                self.stage = AttemptStage::NewAttempt;
                if let Some((_, open)) = self.questions.last_mut() {
                    *open = Some(answer.clone());
                }
            }
            TaskEvent::ReviewFinished { reviewer, objection: None } => {
                self.is_approved = true;
                if let Some(receipt) = &mut self.receipt {
                    Arc::make_mut(receipt).approved_by = Some(reviewer.clone());
                }
            }
            TaskEvent::ReviewFinished { objection: Some(objection), .. } => {
                self.objections += 1;
                self.repairs_used = 0;
                self.request_fix(objection, AttemptStage::NewAttempt);
            }
            TaskEvent::TaskReopened { failure } => {
                self.finding = failure.clone().map(Finding::Rejected)
            }
            TaskEvent::AttemptStarted { attempt } => {
                self.attempts = *attempt;
                (self.earlier_replies, self.filed_receipt) = (String::new(), None);
                self.stage = AttemptStage::Turn;
            }
            TaskEvent::TurnStarted { session, worktree, base } => {
                if matches!(self.stage, AttemptStage::Mail | AttemptStage::Checks) {
                    let all = self.replies();
                    self.earlier_replies = text::truncate_middle(&all, 16 << 10);
                }
                self.reply.clear();
                self.has_finished_turn = false;
                self.stage = AttemptStage::Turn;
                self.is_approved = false;
                self.unsaved_worktree = base.clone().map(|base| (worktree.clone(), base));
                if self.restorable_session() != session.as_deref() {
                    let session = self.agent.clone().zip(session.clone());
                    let worker = self.lease.as_ref().map(|lease| lease.worker.clone());
                    self.session = session.map(|(agent, id)| SessionRecord {
                        agent,
                        id,
                        worker,
                        cost_usd: 0.0,
                    });
                }
            }
            TaskEvent::UsageReported { usage, session_cost_usd } => {
                self.usage += *usage;
                if let Some((session, total)) = self.session.as_mut().zip(*session_cost_usd) {
                    session.cost_usd = total;
                }
            }
            TaskEvent::TurnEnded { reply } => {
                self.stage = AttemptStage::Checks;
                self.has_finished_turn = true;
                self.reply.clone_from(reply);
            }
            TaskEvent::MailDelivered { ids, via: carrier } => {
                self.mailbox.mark_delivered(ids, carrier)
            }
            TaskEvent::MailReturned { .. } => self.mailbox.mark_returned(),
            TaskEvent::ReceiptFiled { receipt } => self.filed_receipt = Some(receipt.clone()),
            TaskEvent::WorkSaved(work) => self.save(work),
            TaskEvent::WorkLost { saved_too } => {
                self.has_finished_turn = false;
                self.unsaved_worktree = None;
                if *saved_too {
                    self.start_over();
                }
                if self.stage == AttemptStage::Checks {
                    self.stage = AttemptStage::Turn;
                }
            }
            TaskEvent::WorkMerged { work, conflicts } => {
                self.save(work);
                if !conflicts.is_empty() {
                    self.conflicts.clone_from(conflicts);
                    self.conflicted_merge = Some(work.commit.clone());
                }
            }
            TaskEvent::FindingRaised { failure } if self.is_repairing() => self.repair(failure),
            TaskEvent::FindingRaised { failure } => self.retry(failure),
            TaskEvent::CheckFaulted(_) => self.needs_new_base = true,
            TaskEvent::ChecksChanged(changed) => self.changed_checks = Some(changed.clone()),
            TaskEvent::ExplanationAsked { failure } => {
                self.was_asked_to_explain = true;
                let stage = if self.is_repairing() {
                    AttemptStage::Repair
                } else {
                    AttemptStage::NewAttempt
                };
                self.request_fix(failure, stage);
                self.finding = Some(Finding::UnexplainedCheckChanges(failure.clone()));
            }
            TaskEvent::TaskChecked { receipt } => {
                if !self.has_landed {
                    self.changed_checks.clone_from(&receipt.changed_checks);
                }
                self.needs_new_base = false;
                let approved_by = self
                    .receipt
                    .as_ref()
                    .filter(|_| self.is_approved)
                    .and_then(|it| it.approved_by.clone());
                let Receipt { summary, open_questions, claims, .. } =
                    Receipt::clone(self.filed_receipt.as_ref().unwrap_or(receipt));
                let checked = Receipt::clone(receipt);
                self.receipt = Some(Arc::new(Receipt {
                    summary,
                    open_questions,
                    claims,
                    approved_by,
                    ..checked
                }));
                self.is_checked = true;
                self.finding = None;
                self.conflicted_merge = None;
            }
            TaskEvent::TaskReturned { failure, conflicts } => {
                self.conflicts.clone_from(conflicts);
                self.repair(failure);
            }
            TaskEvent::TaskBlamed { failure, check, has_landed } => {
                if !self.broken_checks.contains(check) {
                    self.broken_checks.push(check.clone());
                }
                self.is_fixing_landed_work |= has_landed;
                if *has_landed {
                    self.start_over();
                }
                self.repairs_used = 0;
                self.retry(failure);
            }
            // The turn seemed to end normally, but an outage or a full disk kept it from working.
            TaskEvent::TaskInterrupted { failure: Some(failure) }
                if failure.kind.policy().ended_turn == EndedTurn::Repeated
                    && self.stage == AttemptStage::Checks
                    && !self.is_checked =>
            {
                self.has_finished_turn = false;
                self.stage = AttemptStage::Turn;
            }
            TaskEvent::TaskLanded { commit, .. } => {
                self.commits.extend(commit.clone());
                self.has_landed = true;
                self.watched_since = None;
                self.finding = None;
                self.unsaved_worktree = None;
                self.broken_checks.clear();
                (self.is_fixing_landed_work, self.is_following_up) = (false, false);
                self.conflicts.clear();
            }
            TaskEvent::TaskUnlanded { commit } => self.commits.retain(|kept| kept != commit),
            TaskEvent::TaskRewritten { commits } => self.commits.clone_from(commits),
            TaskEvent::TaskFailed { failure } => {
                self.finding = Some(Finding::Rejected(failure.clone()))
            }
            _ => {}
        }
    }

    /// The progress that a review starts from. It takes nothing from the author's but the saved work.
    pub fn for_reviewer(&self, reviewer: Option<AgentName>) -> Self {
        Self { work: self.work.clone(), agent: reviewer, ..Self::default() }
    }

    /// All the agent's replies in this attempt, so that a short answer to mail does not replace its summary.
    pub fn replies(&self) -> String {
        match self.earlier_replies.as_str() {
            "" => self.reply.clone(),
            earlier => format!("{earlier}\nSummary:\n{}", self.reply),
        }
    }

    /// Whether the author gets another turn after a finding.
    pub fn may_fix_finding(&self, task: &Task) -> bool {
        if self.is_repairing() { self.may_repair() } else { self.may_retry(task) }
    }

    pub fn may_retry(&self, task: &Task) -> bool {
        // A planner always gets at least two retries, however few the goal allows its parts.
        self.retries_used
            < if task.is_goal() { task.limits.retries.max(2) } else { task.limits.retries }
    }

    pub fn may_fix_review_objection(&self) -> bool {
        self.objections < MAX_REVIEW_OBJECTIONS
    }

    /// The number in the ref of the current attempt.
    pub fn ref_number(&self) -> u32 {
        self.race_position.map_or(self.attempts, |(index, entrants)| {
            self.attempts.saturating_sub(1) * entrants + index + 1
        })
    }

    pub fn may_repair(&self) -> bool {
        self.repairs_used < MAX_MERGE_REPAIRS
    }

    /// Whether the work passed its checks once, and is now being adapted to what other tasks landed.
    pub fn is_repairing(&self) -> bool {
        self.repairs_used > 0
    }

    /// Whether this repair must run while no other does. Repairs that run in parallel can break each other forever,
    /// so each task's third repair runs alone.
    pub fn must_repair_alone(&self) -> bool {
        self.repairs_used == 3
    }

    /// The session to restore, if it belongs to the agent and the machine that have the task now.
    pub fn restorable_session(&self) -> Option<&str> {
        let session = self.session.as_ref()?;
        let is_here = session.worker.as_ref() == self.lease.as_ref().map(|lease| &lease.worker);
        (Some(&session.agent) == self.agent.as_ref() && is_here).then_some(&session.id)
    }

    /// Resets the counts of retries, repairs and objections, so that the task has a full set of attempts again.
    pub fn reset_retries(&mut self) {
        self.stage = AttemptStage::NewAttempt;
        self.is_checked = false;
        self.was_asked_to_explain = false;
        self.objections = 0;
        self.retries_used = 0;
        self.repairs_used = 0;
    }

    /// Like [`Self::start_over`], but remembers the work, since an edit of the checks may bring it back.
    pub fn reject_work(&mut self) {
        self.rejected_work = self.finished_work().cloned().or(self.rejected_work.take());
        self.start_over();
    }

    /// Arranges for the finished work to be checked again before any new turn, after an edit that changed only the
    /// checks. Returns false if there is no finished work.
    pub fn recheck_finished_work(&mut self) -> bool {
        let Some(work) = self.finished_work().cloned().or(self.rejected_work.take()) else {
            return false;
        };
        self.reset_retries();
        (self.work, self.stage, self.finding) = (Some(work), AttemptStage::Checks, None);
        (self.is_approved, self.needs_new_base) = (false, true);
        self.broken_checks.clear();
        true
    }

    /// The work of a turn that has ended, unless a reviewer has objected to it.
    fn finished_work(&self) -> Option<&SavedWork> {
        let is_objected_to =
            self.finding.as_ref().is_some_and(|it| it.failure().kind == FailureKind::Review);
        self.work.as_ref().filter(|_| {
            self.has_finished_turn && self.unsaved_worktree.is_none() && !is_objected_to
        })
    }

    /// Sets aside the work so far, which stays at its ref: the next attempt starts from the tip.
    pub fn start_over(&mut self) {
        (self.work, self.watched_since) = (None, None);
        self.is_checked = false;
        self.conflicts.clear();
        self.conflicted_merge = None;
        self.repairs_used = 0;
    }

    fn save(&mut self, work: &SavedWork) {
        self.latest_ref = Some(work.r#ref.clone());
        self.work = Some(work.clone());
        self.unsaved_worktree = None;
    }

    fn retry(&mut self, failure: &Failure) {
        self.retries_used += 1;
        self.request_fix(failure, AttemptStage::NewAttempt);
    }

    fn repair(&mut self, failure: &Failure) {
        self.repairs_used += 1;
        self.request_fix(failure, AttemptStage::Repair);
    }

    fn request_fix(&mut self, failure: &Failure, stage: AttemptStage) {
        self.stage = stage;
        self.is_checked = false;
        self.needs_new_base = false;
        self.finding = Some(Finding::Rejected(failure.clone()));
    }
}
