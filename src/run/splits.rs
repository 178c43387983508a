//! Turns the outcome of a group or goal into events. `jobs` calls this to check that new parts fit into the run, and
//! to send a goal's failed `verify` back to its last part.

use std::sync::Arc;

use anyhow::Result;

use super::{Order, Run, adopt_landings};
use crate::config::{MOST_TASKS, item_tasks};
use crate::event::{Check, Event, Failure, FailureKind, Parent, Parts, Task, TaskEvent, TaskId};
use crate::schedule::{Phase, Schedule};
use crate::store::{Early, Ledger};

impl Run<'_> {
    /// Handles tasks that are new in the graph: adopts their landings from the branch, adds their agents to the pool,
    /// reopens those named by `--redo`, and delivers the webhooks that came early for them.
    pub(super) fn welcome_tasks(&mut self) -> Result<()> {
        adopt_landings(self.journal, &self.settings.history)?;
        let schedule = self.journal.schedule();
        let wanted = schedule.added().iter().flat_map(|task| task.all_agents());
        for agent in wanted.filter_map(|name| self.settings.agents.get(name)) {
            self.pool.enlist(agent);
        }
        let mut events = Vec::new();
        self.settings.redo.retain(|task| {
            let is_known = schedule
                .entry(task)
                .is_some_and(|entry| entry.parts.is_some() || !entry.task.has_parts());
            let landed = schedule.doers(task).filter(|entry| {
                is_known && entry.progress.has_landed && entry.phase != Phase::Working
            });
            events.extend(landed.map(|entry| {
                Event::task(&entry.task.id, TaskEvent::TaskReopened { failure: None })
            }));
            !is_known
        });
        self.record(events)?;
        self.take_early_webhooks()
    }

    fn take_early_webhooks(&mut self) -> Result<()> {
        let Some(ledger) = Ledger::existing(self.journal.dir().data_dir())? else { return Ok(()) };
        for Early { number, name, body, by, is_addressed } in
            ledger.early_for(&self.journal.dir().id)?
        {
            let schedule = self.journal.schedule();
            if schedule.awaits_signal(&name) {
                let order = Order::Signal { name, body };
                self.record(order.signature(by).into_iter().chain(order.events(schedule)?))?;
            } else if !(is_addressed && schedule.has_signal(&name)) {
                continue;
            }
            ledger.forget_early(number)?;
        }
        Ok(())
    }
}

/// The events for a task that has been split. The task fails if its parts' ids are taken, or there are too many.
pub(super) fn fit(schedule: &Schedule, task: &TaskId, spec: String, parts: &Parts) -> Vec<Event> {
    let is_taken = |id: &TaskId| schedule.entry(id).is_some() || schedule.is_left_out(id);
    let fail = |message: String| {
        vec![Event::task(
            task,
            TaskEvent::TaskFailed { failure: Failure::new(FailureKind::Config, message) },
        )]
    };
    let (mut parts, mut warning) = (parts.clone(), None);
    let count = match &mut parts {
        Parts::Items(items) => {
            let group = &schedule.entry(task).expect("the task has just been split").task;
            let tasks = item_tasks(group, items, &schedule.plan().vars).unwrap_or_default();
            if let Some(twin) = tasks.iter().find(|item| is_taken(&item.id)) {
                return fail(format!(
                    "an item would become the task `{}`, which exists already",
                    twin.id
                ));
            }
            warning = items.is_empty().then(|| {
                Event::warning(format!("`for_each` of `{task}` gives no items: the list is empty"))
            });
            items.len()
        }
        Parts::Planned { tasks, .. } => {
            // An id of another goal's earlier plan would inherit that task's landing.
            let is_anothers = |id: &TaskId| {
                schedule
                    .retired(id)
                    .is_some_and(|old| old.task.parent != Some(Parent::Goal(task.clone())))
            };
            if tasks.iter().any(|part| is_taken(&part.id) || is_anothers(&part.id)) {
                tasks.iter_mut().for_each(|part| put_under(task, part));
            }
            if let Some(twin) = tasks.iter().find(|part| is_taken(&part.id)) {
                return fail(format!(
                    "the planner wrote the task `{}`, which exists already",
                    twin.id
                ));
            }
            tasks.len()
        }
    };
    if schedule.entries().count() + count > MOST_TASKS + 1 {
        return fail(format!(
            "its {count} parts would take the run past the limit of 100,000 tasks"
        ));
    }
    warning
        .into_iter()
        .chain([Event::task(task, TaskEvent::TaskSplit { spec, parts: Arc::new(parts) })])
        .collect()
}

fn put_under(goal: &TaskId, part: &mut Task) {
    for id in part.needs.iter_mut().chain([&mut part.id]) {
        *id = TaskId::new(&format!("{goal}/{id}"));
    }
}

/// The events for a task that has failed. If it is a goal whose `verify` is red, its last part must fix that instead.
pub(super) fn fail(schedule: &Schedule, task: &TaskId, failure: Failure) -> Vec<Event> {
    let mending = || {
        let goal = schedule
            .entry(task)
            .filter(|goal| goal.parts.is_some() && failure.kind == FailureKind::Check)?;
        // Each command runs in a subshell, so that its `cd` or `exit` does not affect the next.
        let command = match &goal.task.verify[..] {
            [only] => only.clone(),
            all => {
                all.iter().map(|command| format!("( {command}\n)")).collect::<Vec<_>>().join("\n")
            }
        };
        let check = Check { command, ..goal.task.checks().next()? };
        let last = schedule.doers(task).filter(|part| !part.task.is_command()).last()?;
        let blame = TaskEvent::TaskBlamed { failure: failure.clone(), check, has_landed: true };
        last.progress.may_retry(&last.task).then(|| Event::task(&last.task.id, blame))
    };
    match mending() {
        Some(blame) => vec![blame, Event::task(task, TaskEvent::TaskInterrupted { failure: None })],
        None => vec![Event::task(task, TaskEvent::TaskFailed { failure })],
    }
}
