//! Formats a plan for the `check` command: its tasks in order, and which can run together. It also
//! words the warning about tasks that nothing checks, which `runner` gives when a run starts.

use std::collections::HashMap;

use super::style::{BOLD, DIM, paint};
use super::table::table;
use crate::plan::{ItemSource, Plan, Task};
use crate::text;

pub fn plan_outline(plan: &Plan) -> String {
    let mut steps: Vec<Vec<&Task>> = Vec::new();
    let mut step_of = HashMap::new();
    for task in &plan.tasks {
        let step = task.spec.needs.iter().map(|need| step_of[need] + 1).max().unwrap_or(0);
        step_of.insert(&task.id, step);
        steps.resize_with(steps.len().max(step + 1), Vec::new);
        steps[step].push(task);
    }
    let mut rows =
        vec![["step", "task", "by", "needs", "checked by"].map(|title| paint(DIM, title)).to_vec()];
    for (number, tasks) in steps.iter().enumerate() {
        rows.extend(tasks.iter().enumerate().map(|(position, task)| {
            let checks: Vec<_> = task.check_commands().cloned().collect();
            let checks = match &checks[..] {
                [] if task.is_goal() => "its parts' checks".into(),
                _ if plan.has_no_checks_for(task) => "nothing".into(),
                [] if task.is_command() => "its exit status".into(),
                [] => "[merge]".into(),
                commands => commands.join("; "),
            };
            vec![
                if position == 0 { (number + 1).to_string() } else { String::new() },
                text::one_line(task.id.as_str(), 50) + &expansion_note(task),
                if task.is_command() {
                    "(command)".into()
                } else {
                    text::one_line(&text::format_list(&task.agents, 4), 40)
                },
                text::one_line(&text::format_list(&task.spec.needs, 4), 40),
                text::one_line(&checks, 50),
            ]
        }));
    }
    let size = format!(
        "{} in {}",
        text::count_noun(plan.tasks.len(), "task"),
        text::count_noun(steps.len(), "step")
    );
    format!(
        "{}: {size}. The tasks of a step can run together.\n\n{}",
        paint(BOLD, &plan.name),
        table(&rows, usize::MAX)
    )
}

pub fn unchecked_warning(plan: &Plan) -> Option<String> {
    let ids: Vec<_> = plan
        .tasks
        .iter()
        .filter(|task| plan.has_no_checks_for(task))
        .map(|task| &task.id)
        .collect();
    (!ids.is_empty()).then(|| {
        format!(
            "the work of {} is unchecked, because no `verify` command tests it; \
             set one in the plan or in orchestrate.toml",
            text::format_list(ids.iter().map(|id| format!("`{id}`")), 10)
        )
    })
}

/// Says what a `for_each` or a goal will expand into, as a suffix for the task's id.
fn expansion_note(task: &Task) -> String {
    match task.for_each.as_ref().map(|for_each| &for_each.source) {
        Some(ItemSource::List(items)) => format!(" ({})", text::count_noun(items.len(), "item")),
        Some(_) => " (for each item)".into(),
        None if task.is_goal() => " (to be planned)".into(),
        None => String::new(),
    }
}
