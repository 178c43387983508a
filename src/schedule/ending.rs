//! Chooses the status and the reason with which a run ends when it has nothing left to do. `next_command` calls it.

use super::{FinalCheck, OnTaskState, Schedule, TaskEntry, TaskPhase};
use crate::event::{RunEvent, RunStatus};
use crate::ids::TaskId;
use crate::text;

/// A group pauses when this many of its items in a row fail for the first time.
pub(super) const MAX_FAILURE_STREAK: u32 = 10;

impl Schedule {
    pub(super) fn finish_run(&self) -> RunEvent {
        let pauses: Vec<_> =
            self.own_pause_reasons().into_iter().chain(self.waits_of_tasks()).collect();
        let is_held = |entry: &TaskEntry| {
            matches!(entry.phase(), TaskPhase::Ready | TaskPhase::Checked)
                && self.is_held_by_rebase(entry)
        };
        if !pauses.is_empty() {
            finish_with(RunStatus::Paused, pauses.join("\n"))
        } else if self.rebase.is_none() && self.tasks_of_round().any(is_held) {
            finish_with(RunStatus::Paused, "the run has tasks left".into())
        } else if let Some(reason) = self.failure_reason() {
            finish_with(RunStatus::Failed, reason)
        } else if self.rebase.is_some() {
            finish_with(RunStatus::Paused, "the rebase has not finished".into())
        } else {
            // What is not done needs a task that was dropped, or that an earlier round left unfinished.
            let is_excused = || {
                let mut unlanded = self.entries().filter(|it| it.phase() != TaskPhase::Done);
                unlanded.any(|it| it.phase() == TaskPhase::Dropped || !self.is_in_this_round(it))
            };
            assert!(
                self.tasks_of_round().all(|entry| entry.phase() == TaskPhase::Done) || is_excused(),
                "a task was left behind"
            );
            RunEvent::RunFinished { status: RunStatus::Done, reason: None }
        }
    }

    /// Whether a pause with `reason` is only for tasks that wait or are blocked, each of which has been announced.
    pub fn is_pause_for_tasks(&self, reason: &str) -> bool {
        reason == self.waits_of_tasks().join("\n")
    }

    /// The reasons to pause that concern the run, and no one task.
    fn own_pause_reasons(&self) -> Vec<String> {
        let holds_items =
            |group: &&TaskId| self.ready().any(|entry| entry.task.parent_group() == Some(group));
        let groups = self.paused_groups().filter(holds_items).map(|group| {
            format!(
                "{MAX_FAILURE_STREAK} items of `{group}` failed in a row, \
                 so the rest were not started; check its prompt and `verify`"
            )
        });
        self.broken_checks().into_iter().chain(groups).collect()
    }

    fn waits_of_tasks(&self) -> Vec<String> {
        let blocked = self.count_in_phase(TaskPhase::Blocked, "blocked on a question");
        blocked.into_iter().chain(self.count_in_phase(TaskPhase::Waiting, "waiting")).collect()
    }

    fn failure_reason(&self) -> Option<String> {
        let reasons = [
            (
                matches!(self.final_check, FinalCheck::Finished { failure: Some(_), .. }),
                "the final check failed",
            ),
            (self.tasks_of_round().any(|it| it.on_task == OnTaskState::Failed), "`on_task` failed"),
            (self.hooks.has_feedback_failed, "`feedback` failed"),
        ];
        let of_rebase = self.rebase.as_ref().and_then(|rebase| rebase.failure.as_ref());
        (of_rebase.map(|failure| format!("the rebase failed: {}", failure.message)))
            .or_else(|| self.count_in_phase(TaskPhase::Failed, "failed"))
            .or_else(|| self.count_in_phase(TaskPhase::Cancelled, "cancelled"))
            .or_else(|| {
                reasons.into_iter().find_map(|(holds, reason)| holds.then(|| reason.into()))
            })
    }

    fn count_in_phase(&self, phase: TaskPhase, verb: &str) -> Option<String> {
        let count = self.tasks_of_round().filter(|entry| entry.phase() == phase).count();
        (count > 0).then(|| format!("{} {verb}", text::count_noun(count, "task")))
    }

    fn tasks_of_round(&self) -> impl Iterator<Item = &TaskEntry> {
        self.entries().filter(|it| it.task.parent_race().is_none() && self.is_in_this_round(it))
    }
}

pub(super) fn finish_with(status: RunStatus, reason: String) -> RunEvent {
    RunEvent::RunFinished { status, reason: Some(reason) }
}
