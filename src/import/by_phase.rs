//! `--by phase`: joins the tasks of each phase into one.

use std::collections::BTreeMap;

use super::problems::LineProblem;
use super::task_list::{ListedTask, Phase, TaskList, UniqueIds, WorkLeft};
use crate::text;

/// `order` has the positions of the list's tasks, each after its needs.
pub fn one_task_for_each_phase(
    list: TaskList,
    order: &[usize],
) -> Result<TaskList, Vec<LineProblem>> {
    let mut members: BTreeMap<usize, Vec<&ListedTask>> = BTreeMap::new();
    for task in order.iter().map(|&position| &list.tasks[position]) {
        members.entry(task.phase).or_default().push(task);
    }
    let position_of: BTreeMap<_, usize> = members.keys().copied().zip(0..).collect();
    let mut ids = UniqueIds::default();
    let mut tasks = Vec::new();
    for (position, (&phase, members)) in members.iter().enumerate() {
        let mut needs: Vec<_> = if list.phases_are_in_order {
            position.checked_sub(1).into_iter().collect()
        } else {
            let needs = members.iter().flat_map(|task| &task.needs);
            needs.map(|&need| position_of[&list.tasks[need].phase]).collect()
        };
        needs.retain(|&need| need != position);
        needs.sort();
        needs.dedup();
        let phase = &list.phases[phase];
        tasks.push(ListedTask {
            id: ids.take(&phase.id),
            needs,
            phase: position,
            ..joined(phase, members)
        });
    }
    let own_phase = |task: &ListedTask| Phase { id: task.id.clone(), text: task.text.clone() };
    let list = TaskList { phases: tasks.iter().map(own_phase).collect(), tasks, ..list };
    list.order("import the list without --by phase")?;
    Ok(list)
}

fn joined(phase: &Phase, members: &[&ListedTask]) -> ListedTask {
    // A top-level task is among the members of its own phase, whose text it has.
    let parts: Vec<_> = members.iter().filter(|task| task.text != phase.text).collect();
    let mut text = phase.text.clone();
    if !parts.is_empty() {
        text += "\n\nDo all of these, in this order:\n";
        text.extend(parts.iter().map(|task| bullet(task)));
    }
    let is_started =
        |task: &&ListedTask| matches!(task.work_left, WorkLeft::Some | WorkLeft::Review);
    ListedTask {
        line: members[0].line,
        text: text.trim().into(),
        work_left: match members {
            [only] if parts.is_empty() => only.work_left,
            _ if members.iter().all(|task| task.may_change_nothing()) => WorkLeft::MaybeNone,
            _ if members.iter().any(is_started) => WorkLeft::Some,
            _ => WorkLeft::All,
        },
        hold: members.iter().find_map(|task| task.hold.clone()),
        specs: members.iter().flat_map(|task| task.specs.clone()).collect(),
        ..ListedTask::default()
    }
}

fn bullet(task: &ListedTask) -> String {
    let mark = if task.is_optional { " (optional)" } else { "" };
    format!("\n- {}{mark}: {}", task.id, text::prefix_lines("  ", &task.text).trim_start())
}
