//! Turns the outcome of a group or goal into events. `jobs` calls this to check that new parts fit into the run, and
//! to send a goal's failed `verify` back to its last part.

use std::sync::Arc;

use crate::event::{Event, Failure, FailureKind, TaskEvent};
use crate::ids::TaskId;
use crate::plan::{Check, MAX_TASKS, Task, TaskParent, TaskParts, item_tasks};
use crate::schedule::Schedule;

/// The events for a task that has been split. The task fails if its parts' ids are taken, or there are too many.
pub(super) fn split_events(
    schedule: &Schedule,
    task: &TaskId,
    spec: String,
    parts: &TaskParts,
) -> Vec<Event> {
    let is_taken = |id: &TaskId| schedule.entry(id).is_some() || schedule.is_left_out(id);
    let fail = |message: String| {
        vec![Event::task(
            task,
            TaskEvent::TaskFailed { failure: Failure::new(FailureKind::Config, message) },
        )]
    };
    let (mut parts, mut warning) = (parts.clone(), None);
    let count = match &mut parts {
        TaskParts::Items(items) => {
            let group = &schedule.entry(task).expect("the task has just been split").task;
            let tasks = item_tasks(group, items, &schedule.plan().vars).unwrap_or_default();
            if let Some(duplicate) = tasks.iter().find(|item| is_taken(&item.id)) {
                return fail(format!(
                    "an item would become the task `{}`, which exists already",
                    duplicate.id
                ));
            }
            warning = items.is_empty().then(|| {
                Event::warning(format!("`for_each` of `{task}` gives no items: the list is empty"))
            });
            items.len()
        }
        TaskParts::Planned { tasks, .. } => {
            // An id of another goal's earlier plan would inherit that task's landing.
            let belongs_to_other_goal = |id: &TaskId| {
                schedule
                    .removed_entry(id)
                    .is_some_and(|old| old.task.parent != Some(TaskParent::Goal(task.clone())))
            };
            if tasks.iter().any(|part| is_taken(&part.id) || belongs_to_other_goal(&part.id)) {
                tasks.iter_mut().for_each(|part| prefix_with_goal(task, part));
            }
            if let Some(duplicate) = tasks.iter().find(|part| is_taken(&part.id)) {
                return fail(format!(
                    "the planner wrote the task `{}`, which exists already",
                    duplicate.id
                ));
            }
            tasks.len()
        }
    };
    if schedule.entries().count() + count > MAX_TASKS + 1 {
        return fail(format!(
            "its {count} parts would take the run past the limit of 100,000 tasks"
        ));
    }
    warning
        .into_iter()
        .chain([Event::task(task, TaskEvent::TaskSplit { spec, parts: Arc::new(parts) })])
        .collect()
}

fn prefix_with_goal(goal: &TaskId, part: &mut Task) {
    for id in part.spec.needs.iter_mut().chain([&mut part.id]) {
        *id = TaskId::new(&format!("{goal}/{id}"));
    }
}

/// The events for a task that has failed. If it is a goal whose `verify` is red, its last part must fix that instead.
/// A task with no retry left is escalated, if it can be.
pub(super) fn failure_events(schedule: &Schedule, task: &TaskId, failure: Failure) -> Vec<Event> {
    let blame_last_part = || {
        let goal = schedule
            .entry(task)
            .filter(|goal| goal.parts.is_some() && failure.kind == FailureKind::Check)?;
        // Each command runs in a subshell, so that its `cd` or `exit` does not affect the next.
        let command = match &goal.task.spec.verify[..] {
            [only] => only.clone(),
            all => {
                all.iter().map(|command| format!("( {command}\n)")).collect::<Vec<_>>().join("\n")
            }
        };
        let check = Check { command, ..goal.task.checks().next()? };
        let last = schedule.parts_or_self(task).filter(|part| !part.task.is_command()).last()?;
        let blame = TaskEvent::TaskBlamed { failure: failure.clone(), check, has_landed: true };
        let event = match last.progress.tries.may_retry(&last.task) {
            true => blame,
            false => schedule.escalation(last, &failure)?,
        };
        Some(Event::task(&last.task.id, event))
    };
    match blame_last_part() {
        Some(blame) => vec![blame, Event::task(task, TaskEvent::TaskInterrupted { failure: None })],
        None => {
            vec![schedule.escalate_if_due(Event::task(task, TaskEvent::TaskFailed { failure }))]
        }
    }
}
