//! Computes a task's state from its events. `task_progress` calls it.

use std::sync::Arc;

use super::retries::RetryCounts;
use super::stage::{Acceptance, AttemptStage, Finding, LandingHistory, SkipState};
use super::state::{LeaseRecord, PendingConflicts, ProgressState, SessionRecord, UnsavedWorktree};
use crate::event::{
    EndedTurn, Escalation, Failure, FailureKind, Receipt, SavedWork, SeatPurpose, TaskEvent,
};
use crate::text;

/// How many objections a later review is shown.
const MAX_OBJECTIONS_KEPT: usize = 3;

impl ProgressState {
    /// Updates the state with the task's next event.
    pub(super) fn apply(&mut self, event: &TaskEvent) {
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
                let lease = LeaseRecord { id, worker, base, duty: *duty, events_stored: 0 };
                self.lease = Some(lease.into());
            }
            TaskEvent::LeaseEnded => {
                self.lease = None;
                // If the turn's files never arrived from the worker, the turn must be taken again.
                if self.unsaved_worktree.take().is_some() && self.stage == AttemptStage::Checks {
                    self.repeat_turn();
                }
            }
            TaskEvent::LateUsageReported { usage, .. } => self.usage += *usage,
            TaskEvent::WatchStarted { since } => self.watched_since = Some(*since),
            TaskEvent::PointerRead { path } => self.receipt_notes.pointers_read.push(path.clone()),
            TaskEvent::TaskBlocked { question } => {
                self.turn.is_finished = false;
                self.questions.push((question.clone(), None));
            }
            TaskEvent::TaskAnswered { answer } => {
                self.stage = AttemptStage::NewAttempt;
                if let Some((_, open)) = self.questions.last_mut() {
                    *open = Some(answer.clone());
                }
            }
            TaskEvent::ReviewFinished { reviewer, objection: None } => {
                self.checks.acceptance = Acceptance::Approved;
                self.note_approval(reviewer);
            }
            TaskEvent::ReviewFinished { objection: Some(objection), .. } => {
                self.objections
                    .drain(..self.objections.len().saturating_sub(MAX_OBJECTIONS_KEPT - 1));
                self.objections.push(objection.clone());
                self.tries.objections += 1;
                self.tries.repairs = 0;
                self.request_fix(objection, AttemptStage::NewAttempt);
            }
            TaskEvent::TaskReopened { failure } => {
                self.finding = failure.clone().map(|failure| Finding::Rejected(failure).into())
            }
            TaskEvent::AttemptStarted { attempt } => {
                self.attempts = *attempt;
                self.keep_replies();
                self.stage = AttemptStage::Turn;
            }
            TaskEvent::TurnStarted { session, worktree, base } => {
                if matches!(self.stage, AttemptStage::Mail | AttemptStage::Checks) {
                    let all = self.replies();
                    self.turn.earlier_replies = text::truncate_middle(&all, 16 << 10);
                } else if self.stage == AttemptStage::Repair {
                    self.keep_replies();
                }
                self.skip = SkipState::NotSkipped;
                self.turn.reply.clear();
                self.turn.is_finished = false;
                self.stage = AttemptStage::Turn;
                // Checks and approvals are for the work as it was.
                self.checks.acceptance = Acceptance::Unchecked;
                self.unsaved_worktree =
                    base.clone().map(|base| UnsavedWorktree { path: worktree.clone(), base });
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
            TaskEvent::UsageReported { usage, session_cost_usd, .. } => {
                self.usage += *usage;
                if let Some((session, total)) = self.session.as_mut().zip(*session_cost_usd) {
                    session.cost_usd = total;
                }
            }
            TaskEvent::TurnEnded { reply } => {
                self.stage = AttemptStage::Checks;
                self.turn.is_finished = true;
                self.turn.reply.clone_from(reply);
            }
            TaskEvent::MailDelivered { ids, via } => self.mailbox.mark_delivered(ids, via),
            TaskEvent::MailReturned { .. } => self.mailbox.mark_returned(),
            TaskEvent::ReceiptFiled { receipt } => self.receipt_notes.filed = Some(receipt.clone()),
            TaskEvent::WorkSaved(work) => self.save(work),
            TaskEvent::WorkLost { saved_too } => {
                self.turn.is_finished = false;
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
                    self.conflicts.files.clone_from(conflicts);
                    self.conflicts.merge = Some(work.commit.clone());
                }
            }
            TaskEvent::FindingRaised { failure } if self.tries.is_repairing() => {
                self.repair(failure)
            }
            TaskEvent::FindingRaised { failure } => self.retry(failure),
            TaskEvent::CheckFaulted(_) => self.checks.needs_new_base = true,
            TaskEvent::ChecksChanged(changed) => self.checks.changed = Some(changed.clone().into()),
            TaskEvent::ExplanationAsked { failure } => {
                self.tries.was_asked_to_explain = true;
                let stage = if self.tries.is_repairing() {
                    AttemptStage::Repair
                } else {
                    AttemptStage::NewAttempt
                };
                self.request_fix(failure, stage);
                self.finding = Some(Finding::UnexplainedCheckChanges(failure.clone()).into());
            }
            TaskEvent::TaskChecked { receipt } => {
                if !self.has_landed() {
                    self.checks.changed.clone_from(&receipt.changed_checks);
                }
                self.checks.needs_new_base = false;
                self.set_checked_receipt(receipt);
                self.checks.acceptance = self.checks.acceptance.max(Acceptance::Checked);
                self.finding = None;
                self.conflicts.merge = None;
            }
            TaskEvent::TaskReturned { failure, conflicts } => {
                self.conflicts.files.clone_from(conflicts);
                self.repair(failure);
            }
            TaskEvent::SkipChecked { passed: false, .. } => self.skip = SkipState::NotSkipped,
            TaskEvent::SkipChecked { command, base, .. } => {
                self.skip = SkipState::Skipped;
                self.work = base.as_ref().map(|base| SavedWork::between(base, base));
                (self.checks.acceptance, self.finding) = (Acceptance::Approved, None);
                let skipped_by = Some(command.clone());
                self.set_work_receipt(Arc::new(Receipt { skipped_by, ..Receipt::default() }));
            }
            TaskEvent::ReplayReturned { work, failure, conflicts } => {
                self.start_over();
                self.reset_retries();
                (self.landing, self.turn.is_finished) = (LandingHistory::Rebasing, false);
                self.work = Some(work.clone());
                self.conflicts.files.clone_from(conflicts);
                self.repair(failure);
            }
            TaskEvent::BranchClosed { .. } => self.commits.clear(),
            TaskEvent::TaskBlamed { failure, check, has_landed } => {
                if !self.checks.broken.contains(check) {
                    self.checks.broken.push(check.clone());
                }
                if *has_landed {
                    self.landing = LandingHistory::Fixing;
                    self.start_over();
                }
                self.tries.repairs = 0;
                self.retry(failure);
            }
            // The turn seemed to end normally, but an outage or a full disk kept it from working.
            TaskEvent::TaskInterrupted { failure: Some(failure) }
                if failure.kind.policy().ended_turn == EndedTurn::Repeated
                    && self.stage == AttemptStage::Checks
                    && !self.is_checked() =>
            {
                self.repeat_turn();
            }
            TaskEvent::TaskLanded { commit, .. } => {
                self.commits.extend(commit.clone());
                self.landing = LandingHistory::Landed;
                self.receipt_notes.landed = self.receipt.clone();
                self.receipt_notes.earlier_turns = None;
                self.objections.clear();
                self.watched_since = None;
                self.finding = None;
                self.unsaved_worktree = None;
                self.checks.broken.clear();
                self.conflicts.files.clear();
            }
            TaskEvent::TaskUnlanded { commit } => self.commits.retain(|kept| kept != commit),
            TaskEvent::TaskRewritten { commits } => self.commits.clone_from(commits),
            TaskEvent::TaskEscalated(escalation) => self.escalate(escalation),
            // With a higher budget the task goes on, and its author must then fix what it had yet to fix.
            TaskEvent::TaskFailed { failure } if failure.kind == FailureKind::Budget => {}
            TaskEvent::TaskFailed { failure } => {
                self.finding = Some(Finding::Rejected(failure.clone()).into())
            }
            _ => {}
        }
    }

    /// Resets the counts of retries, repairs and objections, so that the task has a full set of attempts again.
    pub(super) fn reset_retries(&mut self) {
        self.stage = AttemptStage::NewAttempt;
        self.checks.acceptance = Acceptance::Unchecked;
        self.tries = RetryCounts::default();
    }

    /// Sets aside the work so far, which stays at its ref: the next attempt starts from the tip.
    pub(super) fn start_over(&mut self) {
        (self.work, self.watched_since) = (None, None);
        self.receipt_notes.earlier_turns = None;
        self.objections.clear();
        self.checks.acceptance = Acceptance::Unchecked;
        self.conflicts = PendingConflicts::default();
        self.tries.repairs = 0;
    }

    /// Prepares for another agent, which gets fresh attempts in a new session and starts from the tip.
    fn escalate(&mut self, escalation: &Escalation) {
        self.escalations.push(escalation.clone());
        // Only this work holds the commit that is being rebased, so the next agent goes on from it.
        if self.landing == LandingHistory::Rebasing {
            self.session = None;
            self.reset_retries();
            return self.repair(&escalation.failure);
        }
        self.start_over();
        self.reset_retries();
        (self.session, self.finding) = (None, None);
        self.receipt_notes.pointers_read.clear();
        if !self.has_landed() {
            (self.receipt, self.receipt_notes.latest_work, self.checks.changed) =
                (None, None, None);
        }
    }

    /// Arranges for a turn that had ended to be taken again.
    fn repeat_turn(&mut self) {
        (self.stage, self.turn.is_finished) = (AttemptStage::Turn, false);
    }

    fn save(&mut self, work: &SavedWork) {
        self.latest_ref = Some(work.r#ref.clone());
        self.work = Some(work.clone());
        self.unsaved_worktree = None;
    }

    fn retry(&mut self, failure: &Failure) {
        self.tries.retries += 1;
        self.request_fix(failure, AttemptStage::NewAttempt);
    }

    pub(super) fn repair(&mut self, failure: &Failure) {
        self.tries.repairs += 1;
        self.request_fix(failure, AttemptStage::Repair);
    }

    fn request_fix(&mut self, failure: &Failure, stage: AttemptStage) {
        self.stage = stage;
        self.checks.acceptance = Acceptance::Unchecked;
        self.checks.needs_new_base = false;
        self.finding = Some(Finding::Rejected(failure.clone()).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_turn_voids_the_checks_and_the_approval_of_earlier_work() {
        for acceptance in [Acceptance::Checked, Acceptance::Approved] {
            let mut state = ProgressState::default();
            state.checks.acceptance = acceptance;
            state.apply(&TaskEvent::TurnStarted {
                session: None,
                worktree: "seat".into(),
                base: None,
            });
            assert!(!state.is_checked());
        }
    }
}
