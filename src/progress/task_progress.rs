//! A task's progress, and every way in which it can change. `schedule` and `attempt` each keep a copy.

use std::ops::Deref;
use std::sync::Arc;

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
///
/// Copies share their state until one changes, since the final check takes a copy of every task's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskProgress(Arc<ProgressState>);

impl Deref for TaskProgress {
    type Target = ProgressState;

    fn deref(&self) -> &ProgressState {
        &self.0
    }
}

impl TaskProgress {
    /// Updates the state with the task's next event.
    pub fn apply(&mut self, event: &TaskEvent) {
        self.state_mut().apply(event);
    }

    pub fn receive_mail(&mut self, entry: MailboxEntry) {
        self.state_mut().mailbox.unread.push(entry);
    }

    /// Sends work that was checked or blocked back to its agent for its mail, in a turn of the kind `stage`.
    pub fn return_for_mail(&mut self, stage: AttemptStage) {
        let state = self.state_mut();
        (state.stage, state.checks.acceptance) = (stage, Acceptance::Unchecked);
    }

    /// Prepares for more work in the same session. If the task's work `is_landed`, it starts from the tip.
    pub fn follow_up(&mut self, is_landed: bool) {
        self.end_follow_up();
        let state = self.state_mut();
        if is_landed {
            state.landing = LandingHistory::FollowingUp;
            state.start_over();
        }
        state.reset_retries();
    }

    /// Gives the task fresh attempts with its own agents, in a new session, which starts with the full prompt.
    pub fn reopen(&mut self, from_tip: bool) {
        let state = self.state_mut();
        if from_tip {
            state.start_over();
        }
        state.reset_retries();
        state.session = None;
        state.skip = SkipState::Untried;
        state.escalations.clear();
        self.end_follow_up();
    }

    /// Gives up the work that was to follow what has landed. It stays at its ref.
    pub fn keep_only_landed(&mut self) {
        let state = self.state_mut();
        state.start_over();
        state.reset_retries();
        (state.landing, state.finding) = (LandingHistory::Landed, None);
        state.receipt = state.receipt_notes.landed.clone();
        state.checks.broken.clear();
    }

    /// Forgets the task's commits, whose copies a rebase then adds one by one. If the task `is_done`, it gets fresh
    /// attempts for what the rebase breaks.
    pub fn start_rebase(&mut self, is_done: bool) {
        let state = self.state_mut();
        state.commits.clear();
        if is_done {
            state.tries = RetryCounts::default();
        }
    }

    /// Adds the copy of one of its commits. If the task `is_done`, that is its latest work.
    pub fn add_copy(&mut self, copy: &CommitCopy, is_done: bool) {
        let state = self.state_mut();
        state.commits.push(copy.commit.clone());
        if is_done {
            state.work = Some(SavedWork::between(&copy.parent, &copy.commit));
        }
    }

    /// Takes back the commits that the task had `before` a rebase. If it `is_done`, it takes back all else too, apart
    /// from what has happened for good: its spending, its attempts and its mail.
    pub fn undo_rebase(&mut self, before: Self, is_done: bool) {
        let state = self.state_mut();
        let ProgressState { usage, attempts, ref mailbox, .. } = *state;
        if is_done {
            *state =
                ProgressState { usage, attempts, mailbox: mailbox.clone(), ..before.to_state() };
        } else {
            state.commits.clone_from(&before.commits);
        }
    }

    /// Gives a failed repair in a rebase fresh turns. Its work stays, since nothing else holds the commit to replay.
    pub fn retry_repair(&mut self, failure: &Failure) {
        let state = self.state_mut();
        state.reset_retries();
        state.repair(failure);
    }

    /// A copy for the next round of a recurring run, which has spent nothing. If the task `is_done`, the copy lacks
    /// what only an unfinished attempt needs.
    pub fn for_next_round(&self, is_done: bool) -> Self {
        let mut state = ProgressState { usage: Usage::default(), lease: None, ..self.to_state() };
        if is_done {
            (state.turn, state.receipt_notes.latest_work) = Default::default();
        }
        Self::of(state)
    }

    /// Notes that the task's next work mends what it has landed.
    pub fn mark_fixing(&mut self) {
        self.state_mut().landing = LandingHistory::Fixing;
    }

    /// Numbers the task's next refs as those of a first entrant, so that none replaces a ref of its failed race.
    pub fn number_refs_after_race(&mut self, entrants: u32) {
        self.state_mut().race_position = Some(RacePosition { index: 0, entrants });
    }

    /// Gives a blocked task fresh attempts, in the same session and with its work in place.
    pub fn reset_retries(&mut self) {
        self.state_mut().reset_retries();
    }

    /// Lets a task that failed through no fault of its work go on from where it stopped.
    pub fn dismiss_finding(&mut self) {
        self.state_mut().finding = None;
    }

    /// Sets the work aside, but remembers it, since an edit of the checks may bring it back.
    pub fn reject_work(&mut self) {
        let state = self.state_mut();
        state.rejected_work = state.finished_work().cloned().or(state.rejected_work.take());
        state.start_over();
    }

    /// Arranges for the finished work to be checked again before any new turn, after an edit that changed only the
    /// checks. Returns false if there is no finished work.
    pub fn recheck_finished_work(&mut self) -> bool {
        let state = self.state_mut();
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
        self.state_mut().usage += usage;
    }

    /// Shows an entrant's latest work as the task's own, while its race is open.
    pub fn show_entrant_work(&mut self, attempts: u32, latest_ref: Option<String>) {
        let state = self.state_mut();
        (state.attempts, state.latest_ref) = (attempts.max(state.attempts), latest_ref);
    }

    /// Takes over the progress of the entrant that has won the task's race. The usage of all entrants stays.
    pub fn adopt_winner(&mut self, winner: Self) {
        let state = self.state_mut();
        *state = ProgressState { usage: state.usage, ..winner.to_state() };
    }

    /// The progress that an entrant of this task's race starts from. Its attempts are numbered on from `attempts`.
    pub fn for_entrant(&self, position: RacePosition, attempts: u32) -> Self {
        Self::of(ProgressState {
            attempts,
            race_position: Some(position),
            usage: Usage::default(),
            session: None,
            ..self.to_state()
        })
    }

    /// The progress that a review starts from. It takes nothing from the author's but the saved work.
    pub fn for_reviewer(&self, reviewer: Option<AgentName>) -> Self {
        Self::of(ProgressState {
            work: self.work.clone(),
            agent: reviewer,
            ..ProgressState::default()
        })
    }

    /// A copy with no saved work, for a job that reads the task's work from the branch.
    pub fn without_work(&self) -> Self {
        Self::of(ProgressState { work: None, ..self.to_state() })
    }

    fn of(state: ProgressState) -> Self {
        Self(Arc::new(state))
    }

    fn to_state(&self) -> ProgressState {
        ProgressState::clone(self)
    }

    fn state_mut(&mut self) -> &mut ProgressState {
        Arc::make_mut(&mut self.0)
    }

    fn end_follow_up(&mut self) {
        let state = self.state_mut();
        if state.landing == LandingHistory::FollowingUp {
            state.landing = LandingHistory::Landed;
        }
    }
}
