//! The rounds of a recurring run: what one passes on to the next, and which tasks belong to the present one.
//! The `dispatcher` starts a new record with [`Schedule::carried_events`], and `apply` and `graph` read that back.
//!
//! So a record holds one round and a summary of each task that still matters, however many rounds there have been.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::task_entry::{OnTaskState, RoundRole};
use super::task_phase::{PhaseState, TaskWait};
use super::{Schedule, TaskEntry, TaskPhase};
use crate::event::{
    CarriedState, CarriedTask, Event, FailureKind, HaltReason, RoundHistory, RunEvent, RunStatus,
    TaskEvent,
};
use crate::ids::TaskId;
use crate::plan::{Task, TaskParts, item_id, item_tasks};

/// How many later rounds try a task again whose failure was not that of its work.
const MAX_RETRY_ROUNDS: u32 = 3;
/// For how many rounds a task is carried after it has left the list.
const MAX_UNLISTED_ROUNDS: u32 = 100;
/// How many delivered items are remembered by their id alone, beside those that are still listed.
const MAX_CLOSED_ITEMS: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Round {
    /// How many rounds came before this one.
    earlier: u32,
    /// The items that are known only to have been delivered, with the one that was last listed at the end.
    closed: Vec<TaskId>,
    closed_set: HashSet<TaskId>,
    /// The items that have left the list, and are in the graph because they have a branch or unfinished work.
    unlisted: HashSet<TaskId>,
}

impl Schedule {
    /// The number of the present round. `None` unless the run is recurring.
    pub fn round(&self) -> Option<u32> {
        self.plan.recurring.then_some(self.round.earlier + 1)
    }

    /// Whether the present round has come to an end of its own, and was not killed or interrupted.
    pub fn has_round_ended(&self) -> bool {
        self.ending.is_some()
            && self.rebase.is_none()
            && !matches!(self.halt, Some(HaltReason::Signal { .. }))
    }

    /// Whether a task counts for the exit code and the report. Every task of a run that does not recur does.
    pub fn is_in_this_round(&self, entry: &TaskEntry) -> bool {
        !entry.is_only_carried()
            || !(entry.phase().has_ended() || entry.phase() == TaskPhase::Blocked)
    }

    /// The events that begin the next round's record, after its `run_started` and before its plan.
    pub fn carried_events(&self) -> Vec<Event> {
        let (mut carried, mut newly_closed) = (Vec::new(), Vec::new());
        let mut removed: Vec<_> = self.removed.values().collect();
        removed.sort_by_key(|entry| &entry.task.id);
        for entry in removed.into_iter().chain(self.entries()).filter(|it| it.is_worth_carrying()) {
            let id = &entry.task.id;
            let is_finished_request = entry.phase().has_ended() && self.is_from_queue(id);
            let is_listed = self.nodes.contains_key(id)
                && !self.round.unlisted.contains(id)
                && !is_finished_request;
            let unlisted = if is_listed { 0 } else { entry.round_history.unlisted + 1 };
            let is_item = entry.task.parent_group().is_some();
            let is_closed = entry.delivery.is_closed && entry.landed_at().is_some();
            if unlisted > MAX_UNLISTED_ROUNDS || (is_item && is_closed) {
                newly_closed.extend((is_item && entry.is_delivered()).then(|| id.clone()));
            } else {
                carried.push(RunEvent::TaskCarried(Arc::new(self.carry(entry, unlisted))));
            }
        }
        let older = self.round.closed.iter().filter(|id| self.entry_or_removed(id).is_none());
        let older: Vec<_> = older.cloned().collect();
        let kept = older[older.len().saturating_sub(MAX_CLOSED_ITEMS)..].iter().cloned();
        let closed = kept.chain(newly_closed).collect();
        let started = RunEvent::RoundStarted { number: self.round.earlier + 2, closed };
        [started].into_iter().chain(carried).chain(self.unused_signals()).map(Event::Run).collect()
    }

    fn is_from_queue(&self, task: &TaskId) -> bool {
        self.added_tasks.iter().any(|added| added.id == *task)
    }

    fn carry(&self, entry: &TaskEntry, unlisted: u32) -> CarriedTask {
        let task = &entry.task;
        let state = self.carried_state(entry);
        let is_retried = matches!(state, CarriedState::Retried { .. });
        let is_done = matches!(state, CarriedState::Done);
        let retried = if is_done { 0 } else { entry.round_history.retried + u32::from(is_retried) };
        CarriedTask {
            definition: task.clone(),
            item: entry.item.clone(),
            split: self.splits.get(&task.id).cloned(),
            is_from_queue: self.is_from_queue(&task.id),
            progress: serde_json::json!(entry.progress.for_next_round(is_done)),
            state,
            delivery: entry.delivery.clone(),
            is_on_task_due: entry.on_task != OnTaskState::NotDue,
            is_start_approved: entry.is_start_approved,
            history: RoundHistory { retried, unlisted },
        }
    }

    fn carried_state(&self, entry: &TaskEntry) -> CarriedState {
        let is_run_cancelled = matches!(self.ending, Some((RunStatus::Cancelled, _)));
        match entry.state().clone() {
            PhaseState::Failed(failure)
                if may_pass_later(failure.kind)
                    && entry.round_history.retried < MAX_RETRY_ROUNDS =>
            {
                CarriedState::Retried { failure }
            }
            PhaseState::Failed(failure) => CarriedState::Failed { failure },
            PhaseState::Blocked { question, request } => {
                CarriedState::Blocked { question, request }
            }
            PhaseState::Dropped => CarriedState::Dropped,
            PhaseState::Cancelled if !is_run_cancelled => CarriedState::Cancelled,
            PhaseState::Checked | PhaseState::Landing => CarriedState::Checked,
            _ if entry.landed_at().is_some() => CarriedState::Done,
            _ if entry.needs_recheck() => CarriedState::NeedsRecheck,
            _ => entry.latest_wait.clone().map_or(CarriedState::Unfinished, |wait| {
                CarriedState::Waiting { reason: wait.reason, request: wait.request }
            }),
        }
    }

    /// The signals that have come for a task that has not ended.
    fn unused_signals(&self) -> Vec<RunEvent> {
        let unfinished = self.entries().filter(|entry| !entry.phase().has_ended());
        let mut names: Vec<_> = unfinished.flat_map(|it| self.signals_of(&it.task)).collect();
        names.sort();
        names.dedup();
        let signal = |name: String| {
            Some(RunEvent::SignalReceived { body: self.signals.get(&name)?.clone(), name })
        };
        names.into_iter().filter_map(signal).collect()
    }

    pub(super) fn start_round(&mut self, number: u32, closed: &[TaskId]) {
        self.round = Round {
            earlier: number.saturating_sub(1),
            closed: closed.to_vec(),
            closed_set: closed.iter().cloned().collect(),
            unlisted: HashSet::new(),
        };
    }

    /// Takes a task over from the last round. It joins the graph when the plan, or its group's list, has it.
    pub(super) fn add_carried(&mut self, carried: &CarriedTask) {
        let (task, clock) = (&carried.definition, self.clock());
        let mut entry = TaskEntry::new(task.clone());
        match serde::Deserialize::deserialize(&carried.progress) {
            Ok(progress) => entry.progress = progress,
            Err(error) => self.warn(format!("cannot read the progress of `{}`: {error}", task.id)),
        }
        (entry.item, entry.delivery) = (carried.item.clone(), carried.delivery.clone());
        (entry.round_role, entry.round_history) = (RoundRole::Carried, carried.history);
        entry.is_start_approved = carried.is_start_approved;
        entry.on_task = if carried.is_on_task_due { OnTaskState::Due } else { OnTaskState::NotDue };
        let state = match carried.state.clone() {
            CarriedState::Unfinished => PhaseState::Pending,
            CarriedState::Waiting { reason, request } => {
                entry.latest_wait = Some(TaskWait { reason, request });
                PhaseState::Pending
            }
            CarriedState::Checked => PhaseState::Checked,
            CarriedState::Done => {
                entry.mark_landed((0, 0));
                PhaseState::Done
            }
            CarriedState::NeedsRecheck => {
                entry.mark_for_recheck();
                PhaseState::Pending
            }
            CarriedState::Failed { failure } => PhaseState::Failed(failure),
            CarriedState::Retried { failure } => {
                entry.enter(PhaseState::Failed(failure), clock);
                entry.prepare_retry();
                PhaseState::Pending
            }
            CarriedState::Blocked { question, request } => {
                PhaseState::Blocked { question, request }
            }
            CarriedState::Cancelled => PhaseState::Cancelled,
            CarriedState::Dropped => PhaseState::Dropped,
        };
        entry.enter(state, clock);
        self.splits.extend(carried.split.clone().map(|split| (task.id.clone(), split)));
        self.added_tasks.extend(carried.is_from_queue.then(|| task.clone()));
        self.removed.insert(task.id.clone(), entry);
    }

    /// A new entry for `task`, which is done from the start if it is an item that was delivered long ago.
    pub(super) fn new_entry(&self, task: Arc<Task>) -> TaskEntry {
        let mut entry = TaskEntry::new(task);
        if self.round.closed_set.contains(&entry.task.id) {
            entry.progress.apply(&TaskEvent::TaskLanded {
                commit: None,
                spec: String::new(),
                position: None,
            });
            entry.close_branch();
            entry.round_role = RoundRole::Carried;
            entry.mark_landed((0, 0));
            entry.enter(PhaseState::Done, self.clock());
        }
        entry
    }

    /// Whether an earlier round has started `task`, so that it does not count toward `--limit`. Call it while the graph is
    /// being built.
    pub(super) fn is_from_earlier_round(&self, task: &TaskId) -> bool {
        self.round.closed_set.contains(task)
            || self.removed.get(task).is_some_and(|entry| entry.round_role != RoundRole::New)
    }

    /// The parts of `group`, with the items that have left its list but are still needed: those with an open branch, for
    /// its feedback, and those whose work is under way.
    pub(super) fn with_unlisted_items(
        &mut self,
        group: &Task,
        parts: &Arc<TaskParts>,
    ) -> Arc<TaskParts> {
        let (TaskParts::Items(listed), true) = (&**parts, self.plan.recurring) else {
            return parts.clone();
        };
        let ids: HashSet<_> = listed.iter().filter_map(|item| item_id(group, item)).collect();
        let mut kept = Vec::new();
        for entry in self.removed.values().filter(|entry| !ids.contains(&entry.task.id)) {
            let is_needed = !entry.progress.commits.is_empty() || entry.has_work_under_way();
            let Some(item) = entry.item.as_deref().filter(|_| is_needed) else { continue };
            let mut item = item.clone();
            // What it needed may have left the list too.
            if let Value::Object(fields) = &mut item {
                fields.shift_remove("needs");
            }
            let still_fits = item_id(group, &item).as_ref() == Some(&entry.task.id)
                && item_tasks(group, std::slice::from_ref(&item), &self.plan.vars).is_ok();
            kept.extend(still_fits.then(|| (entry.task.id.clone(), item)));
        }
        kept.sort_by(|(first, _), (second, _)| first.cmp(second));
        self.round.unlisted.retain(|task| !ids.contains(task));
        self.round.unlisted.extend(kept.iter().map(|(task, _)| task.clone()));
        let kept = kept.into_iter().map(|(_, item)| item);
        Arc::new(TaskParts::Items(listed.iter().cloned().chain(kept).collect()))
    }
}

impl TaskEntry {
    pub(super) fn is_only_carried(&self) -> bool {
        self.round_role == RoundRole::Carried
    }

    /// Makes a task of an earlier round count for this one.
    pub(super) fn join_round(&mut self) {
        if self.round_role == RoundRole::Carried {
            self.round_role = RoundRole::Continued;
        }
    }

    /// Makes a task count for this round if `event` shows that something is being done with it.
    pub(super) fn update_round_role(&mut self, event: &TaskEvent) {
        if matches!(
            event,
            TaskEvent::TaskStarted { .. }
                | TaskEvent::RaceStarted
                | TaskEvent::TaskWaiting { .. }
                | TaskEvent::TaskLanded { .. }
                | TaskEvent::TaskFailed { .. }
                | TaskEvent::DeliveryStarted
        ) {
            self.join_round();
        }
    }

    /// Whether the next round would treat the task otherwise than a new one. A group is always listed anew.
    fn is_worth_carrying(&self) -> bool {
        let is_untouched =
            matches!(self.phase(), TaskPhase::Pending | TaskPhase::Ready | TaskPhase::Skipped)
                && self.progress.attempts == 0
                && !self.progress.has_landed()
                && self.progress.mailbox.unread.is_empty()
                && !self.is_start_approved
                && self.parts.is_none();
        !is_untouched && self.task.for_each.is_none() && self.task.parent_race().is_none()
    }

    fn has_work_under_way(&self) -> bool {
        let has_work = self.progress.work.is_some() || self.progress.unsaved_worktree.is_some();
        let has_stopped = self.phase().has_ended() || self.phase() == TaskPhase::Blocked;
        has_work && !has_stopped && self.landed_at().is_none()
    }
}

/// Whether the same task may succeed in a later round. Work that was judged, refused or too costly would only be paid
/// for again.
fn may_pass_later(kind: FailureKind) -> bool {
    !kind.is_work_rejected() && !matches!(kind, FailureKind::Refusal | FailureKind::Budget)
}
