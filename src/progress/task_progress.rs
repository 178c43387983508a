//! A task's progress, and every way in which it can change. `schedule` and `attempt` each keep a copy.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::mailbox::MailboxEntry;
use super::retries::RetryCounts;
use super::stage::{Acceptance, AttemptStage, LandingHistory, SkipState};
use super::state::{ProgressState, RacePosition};
use crate::event::{CommitCopy, Failure, SavedWork, TaskEvent, Usage};
use crate::ids::AgentName;

/// The state of one task's work. It dereferences to a [`ProgressState`], but never mutably, so that any module can
/// read the fields and only this one can write them.
///
/// [`Self::apply`] handles what an event means by itself. The other methods that change it are for events whose meaning
/// depends on the task's phase or on other tasks, and only the scheduler calls them, while it applies such an event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskProgress(ProgressState);

impl Deref for TaskProgress {
    type Target = ProgressState;

    fn deref(&self) -> &ProgressState {
        &self.0
    }
}

impl TaskProgress {
    /// Updates the state with the task's next event.
    pub fn apply(&mut self, event: &TaskEvent) {
        self.0.apply(event);
    }

    pub fn receive_mail(&mut self, entry: MailboxEntry) {
        self.0.mailbox.unread.push(entry);
    }

    /// Sends work that was checked or blocked back to its agent for its mail, in a turn of the kind `stage`.
    pub fn return_for_mail(&mut self, stage: AttemptStage) {
        (self.0.stage, self.0.checks.acceptance) = (stage, Acceptance::Unchecked);
    }

    /// Prepares for more work in the same session. If the task's work `is_landed`, it starts from the tip.
    pub fn follow_up(&mut self, is_landed: bool) {
        self.end_follow_up();
        if is_landed {
            self.0.landing = LandingHistory::FollowingUp;
            self.0.start_over();
        }
        self.0.reset_retries();
    }

    /// Gives the task fresh attempts with its own agents, in a new session, which starts with the full prompt.
    pub fn reopen(&mut self, from_tip: bool) {
        if from_tip {
            self.0.start_over();
        }
        self.0.reset_retries();
        self.0.session = None;
        self.0.skip = SkipState::Untried;
        self.0.escalations.clear();
        self.end_follow_up();
    }

    /// Gives up the work that was to follow what has landed. It stays at its ref.
    pub fn keep_only_landed(&mut self) {
        self.0.start_over();
        self.0.reset_retries();
        (self.0.landing, self.0.finding) = (LandingHistory::Landed, None);
        self.0.receipt = self.receipt_notes.landed.clone();
        self.0.checks.broken.clear();
    }

    /// Forgets the task's commits, whose copies a rebase then adds one by one. If the task `is_done`, it gets fresh
    /// attempts for what the rebase breaks.
    pub fn start_rebase(&mut self, is_done: bool) {
        self.0.commits.clear();
        if is_done {
            self.0.tries = RetryCounts::default();
        }
    }

    /// Adds the copy of one of its commits. If the task `is_done`, that is its latest work.
    pub fn add_copy(&mut self, copy: &CommitCopy, is_done: bool) {
        self.0.commits.push(copy.commit.clone());
        if is_done {
            self.0.work = Some(SavedWork::between(&copy.parent, &copy.commit));
        }
    }

    /// Takes back the commits that the task had `before` a rebase. If it `is_done`, it takes back all else too, apart
    /// from what has happened for good: its spending, its attempts and its mail.
    pub fn undo_rebase(&mut self, before: Self, is_done: bool) {
        let ProgressState { usage, attempts, ref mailbox, .. } = self.0;
        if is_done {
            self.0 = ProgressState { usage, attempts, mailbox: mailbox.clone(), ..before.0 };
        } else {
            self.0.commits = before.0.commits;
        }
    }

    /// Gives a failed repair in a rebase fresh turns. Its work stays, since nothing else holds the commit to replay.
    pub fn retry_repair(&mut self, failure: &Failure) {
        self.0.reset_retries();
        self.0.repair(failure);
    }

    /// A copy for the next round of a recurring run, which has spent nothing. If the task `is_done`, the copy lacks
    /// what only an unfinished attempt needs.
    pub fn for_next_round(&self, is_done: bool) -> Self {
        let mut state = ProgressState { usage: Usage::default(), lease: None, ..self.0.clone() };
        if is_done {
            (state.turn, state.receipt_notes.latest_work) = Default::default();
        }
        Self(state)
    }

    /// Notes that the task's next work mends what it has landed.
    pub fn mark_fixing(&mut self) {
        self.0.landing = LandingHistory::Fixing;
    }

    /// Numbers the task's next refs as those of a first entrant, so that none replaces a ref of its failed race.
    pub fn number_refs_after_race(&mut self, entrants: u32) {
        self.0.race_position = Some(RacePosition { index: 0, entrants });
    }

    /// Gives a blocked task fresh attempts, in the same session and with its work in place.
    pub fn reset_retries(&mut self) {
        self.0.reset_retries();
    }

    /// Lets a task that failed through no fault of its work go on from where it stopped.
    pub fn dismiss_finding(&mut self) {
        self.0.finding = None;
    }

    /// Sets the work aside, but remembers it, since an edit of the checks may bring it back.
    pub fn reject_work(&mut self) {
        self.0.rejected_work = self.finished_work().cloned().or(self.0.rejected_work.take());
        self.0.start_over();
    }

    /// Arranges for the finished work to be checked again before any new turn, after an edit that changed only the
    /// checks. Returns false if there is no finished work.
    pub fn recheck_finished_work(&mut self) -> bool {
        let state = &mut self.0;
        let Some(work) = state.finished_work().cloned().or(state.rejected_work.take()) else {
            return false;
        };
        state.reset_retries();
        (state.work, state.stage, state.finding) = (Some(work), AttemptStage::Checks, None);
        state.checks.needs_new_base = true;
        state.checks.broken.clear();
        true
    }

    /// Counts what an entrant of this task's race has spent.
    pub fn add_entrant_usage(&mut self, usage: Usage) {
        self.0.usage += usage;
    }

    /// Shows an entrant's latest work as the task's own, while its race is open.
    pub fn show_entrant_work(&mut self, attempts: u32, latest_ref: Option<String>) {
        (self.0.attempts, self.0.latest_ref) = (attempts.max(self.attempts), latest_ref);
    }

    /// Takes over the progress of the entrant that has won the task's race. The usage of all entrants stays.
    pub fn adopt_winner(&mut self, winner: Self) {
        self.0 = ProgressState { usage: self.usage, ..winner.0 };
    }

    /// The progress that an entrant of this task's race starts from. Its attempts are numbered on from `attempts`.
    pub fn for_entrant(&self, position: RacePosition, attempts: u32) -> Self {
        Self(ProgressState {
            attempts,
            race_position: Some(position),
            usage: Usage::default(),
            session: None,
            ..self.0.clone()
        })
    }

    /// The progress that a review starts from. It takes nothing from the author's but the saved work.
    pub fn for_reviewer(&self, reviewer: Option<AgentName>) -> Self {
        Self(ProgressState { work: self.work.clone(), agent: reviewer, ..ProgressState::default() })
    }

    /// A copy with no saved work, for a job that reads the task's work from the branch.
    pub fn without_work(&self) -> Self {
        Self(ProgressState { work: None, ..self.0.clone() })
    }

    fn end_follow_up(&mut self) {
        if self.landing == LandingHistory::FollowingUp {
            self.0.landing = LandingHistory::Landed;
        }
    }
}
