//! Reads Spec Kit's and Kiro's `tasks.md`. Agents write those files and people edit them, so one reader takes the
//! marks of both: ids such as `T012` or `2.1`, `[P]`, an optional task's `*`, and waves.

mod blocks;
mod dependency_remarks;
mod items;
mod phases;
mod steps;
mod task_line;

use std::collections::HashMap;

use super::problems::LineProblem;
use super::task_list::{
    ListedTask, NeedsCount, TaskList, UniqueIds, WorkLeft, first_line, refuse_if,
};
use blocks::Document;
use items::{Item, ItemRole};
use task_line::Mark;

/// The parser takes some 50 bytes for each piece of markup.
const MAX_BYTES: usize = 1 << 20;

pub fn read(source: &str) -> Result<TaskList, Vec<LineProblem>> {
    refuse_if(source.len() > MAX_BYTES, "it is larger than 1 MiB")?;
    // Text that was pasted from a page can have these where Markdown needs a space.
    let source = source.replace('\u{a0}', " ");
    let document = Document::parse(&source);
    let mut list = TaskList { phases_are_in_order: true, ..TaskList::default() };
    let (items, loose_lines) = items::find(&document, &mut list.warnings)?;
    let (phases, phase_of) = phases::find(&document, &items, &loose_lines);
    list.phases = phases;
    list.title = document.title();
    list.done_count = items.iter().filter(|item| item.mark == Mark::Done).count();

    let sequence = steps::sequence(&document, &items, &mut list.warnings);
    let open: Vec<_> = sequence.into_iter().filter(|it| items[it.item].is_task()).collect();
    let mut ids = UniqueIds::default();
    for placed in &open {
        let item = &items[placed.item];
        let phase = phase_of[placed.item];
        let parent = item.parent.map(|parent| &items[parent]);
        let parent = parent.filter(|parent| parent.text != list.phases[phase].text);
        let parent = parent.map(|it| {
            let title = crate::text::one_line(first_line(&it.text), 200);
            format!("\n\nThis is a subtask of {}: {title}", crate::text::head(&it.id, 100))
        });
        list.tasks.push(ListedTask {
            id: ids.take_for_task(&item.id, item.line(), &mut list.warnings),
            line: item.line(),
            text: item.text.clone() + &parent.unwrap_or_default(),
            phase,
            work_left: work_left(item),
            is_optional: item.is_optional,
            ..ListedTask::default()
        });
    }
    let mut needs_count = NeedsCount::default();
    steps::add_needs(&open, &mut list.tasks, &mut needs_count)?;

    let task_of: HashMap<_, _> = open.iter().map(|placed| placed.item).zip(0..).collect();
    let remarks = dependency_remarks::Finder::new(&items);
    for (task, placed) in list.tasks.iter_mut().zip(&open) {
        let named = remarks.named_by(&items[placed.item], &mut needs_count, &mut list.warnings)?;
        for other in named.into_iter().filter(|&other| other != placed.item) {
            match task_of.get(&other) {
                Some(&need) if open[need].step <= placed.step => task.needs.push(need),
                Some(_) => {
                    let id = &items[other].id;
                    let message = format!("it cannot wait for `{id}`, which the list puts later");
                    list.warnings.push(LineProblem::at(task.line, message));
                }
                None => {}
            }
        }
        task.needs.sort();
        task.needs.dedup();
    }
    Ok(list)
}

fn work_left(item: &Item) -> WorkLeft {
    match (item.role, item.mark) {
        (ItemRole::AfterSubtasks, _) => WorkLeft::AfterSubtasks,
        (_, Mark::InProgress) => WorkLeft::Some,
        _ => WorkLeft::All,
    }
}
