//! Says what a run's outcome does not cover: the tasks that were dropped, those of earlier rounds, and a rebase that has
//! not finished. The terminal's report and the Markdown one both show these lines.

use super::status::StatusReport;
use super::task_status::{TaskState, TaskStatus};
use crate::text;

const MAX_TASKS_NAMED: usize = 10;

pub(super) fn left_aside(status: &StatusReport) -> Vec<String> {
    let rebase = status.rebase.as_ref().map(|rebase| {
        let failure = rebase.failure.as_ref().map(|it| format!(" It stopped, as {}.", it.message));
        format!(
            "The rebase onto {} has not finished, so no branch has moved.{}",
            rebase.onto.short(),
            failure.unwrap_or_default()
        )
    });
    let dropped = named(&status.tasks, TaskState::Dropped).map(|dropped| {
        let skipped = named(&status.tasks, TaskState::Skipped).filter(|_| status.reason.is_none());
        let skipped = skipped.map(|tasks| format!(" Skipped for that reason: {tasks}."));
        format!("Dropped, and not done: {dropped}.{}", skipped.unwrap_or_default())
    });
    rebase.into_iter().chain(dropped).chain(earlier_rounds(status)).collect()
}

fn earlier_rounds(status: &StatusReport) -> Vec<String> {
    let earlier = &status.earlier_tasks;
    let done = earlier.iter().filter(|task| task.status == TaskState::Done).count();
    let done =
        (done > 0).then(|| format!("Done in earlier rounds: {}.", text::count_noun(done, "task")));
    let failed = named(earlier, TaskState::Failed).map(|tasks| {
        format!(
            "Failed in an earlier round, and tried again only with --redo or, \
             unless delivered, with a new text: {tasks}."
        )
    });
    let blocked =
        earlier.iter().filter(|task| task.status == TaskState::Blocked).take(MAX_TASKS_NAMED);
    let blocked = blocked.map(|task| {
        let question = text::one_line(task.error.as_deref().unwrap_or_default(), 200);
        let step = task.next_step.as_deref().unwrap_or_default();
        format!("Blocked since an earlier round: {} asks \"{question}\"; to go on: {step}", task.id)
    });
    done.into_iter().chain(failed).chain(blocked).collect()
}

fn named(tasks: &[TaskStatus], state: TaskState) -> Option<String> {
    let ids = tasks
        .iter()
        .filter(|task| task.status == state)
        .map(|task| text::one_line(task.id.as_str(), 100));
    Some(text::format_list(ids, MAX_TASKS_NAMED)).filter(|list| !list.is_empty())
}
