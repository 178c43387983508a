//! Puts the items of a Markdown task list into steps. The items of a step can run together, after the step before.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::blocks::{BlockKind, Document};
use super::items::{Item, ItemRole};
use crate::import::json_text::{JsonText, parse};
use crate::import::problems::LineProblem;
use crate::import::task_list::{ListedTask, NeedsCount};

pub struct PlacedItem {
    /// A position among the items.
    pub item: usize,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    /// It counts from 1, and is 0 before the first wave, or in a list with none.
    wave: usize,
    /// 0 for the wave itself. The items that are in no wave follow in later steps.
    after_wave: usize,
}

/// The JSON that Kiro writes under "Task Dependency Graph".
#[derive(Deserialize)]
struct DependencyGraph {
    waves: Vec<Wave>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `tasks`")]
struct Wave {
    tasks: Vec<JsonText>,
}

/// All items with their steps. They are in the document's order, except for parents that follow their subtasks.
pub fn sequence(
    document: &Document,
    items: &[Item],
    warnings: &mut Vec<LineProblem>,
) -> Vec<PlacedItem> {
    let mut last_within = Vec::from_iter(0..items.len());
    for (position, item) in items.iter().enumerate().rev() {
        if let Some(parent) = item.parent {
            last_within[parent] = last_within[parent].max(last_within[position]);
        }
    }
    let mut order = Vec::from_iter(0..items.len());
    order.sort_by_key(|&position| match items[position].role {
        ItemRole::AfterSubtasks => (last_within[position], Reverse(position)),
        _ => (position, Reverse(position)),
    });

    let waves = read_waves(document, warnings);
    let headings: Vec<_> = document.headings().map(|(_, heading)| heading.lines.start).collect();
    let is_item = |line: &usize| items.binary_search_by_key(line, |it| it.lines.start).is_ok();
    let headings: Vec<_> = headings.into_iter().filter(|line| !is_item(line)).collect();
    let mut latest = Step { wave: 0, after_wave: 0 };
    let mut parallel_group = None;
    let mut placed = Vec::new();
    for position in order {
        let item = &items[position];
        let follows_parent =
            item.parent.is_some_and(|it| items[it].role == ItemRole::BeforeSubtasks);
        let wave = waves.get(&item.id).filter(|_| item.role == ItemRole::Leaf && !follows_parent);
        let section = headings.partition_point(|&line| line < item.lines.start);
        let group = (item.is_parallel && wave.is_none()).then_some((section, item.parent));
        if std::mem::replace(&mut parallel_group, group) != group || group.is_none() {
            latest.after_wave += 1;
        }
        latest.wave = latest.wave.max(wave.copied().unwrap_or(0));
        let step = wave.map_or(latest, |&wave| Step { wave, after_wave: 0 });
        placed.push(PlacedItem { item: position, step });
    }
    placed
}

/// The number of the wave of each id.
fn read_waves(document: &Document, warnings: &mut Vec<LineProblem>) -> HashMap<String, usize> {
    let mut waves = HashMap::new();
    for block in document.blocks.iter().filter(|block| block.kind == BlockKind::Code) {
        let inside = document.lines.get(block.lines.start + 1..block.lines.end - 1);
        let json = inside.unwrap_or_default().join("\n");
        if !json.trim_start().starts_with('{') || !json.contains("\"waves\"") {
            continue;
        }
        match parse::<DependencyGraph>(&json, block.lines.start + 2, "waves of tasks") {
            Ok(graph) => {
                for (wave, number) in graph.waves.into_iter().zip(1..) {
                    waves.extend(wave.tasks.into_iter().map(|id| (id.0, number)));
                }
            }
            Err(problem) => warnings.push(problem),
        }
    }
    waves
}

/// Makes each task need those of the step before its own. `placed` has an entry for each task. No task needs an
/// optional one, so that it can fail or be deleted.
pub fn add_needs(
    placed: &[PlacedItem],
    tasks: &mut [ListedTask],
    needs_count: &mut NeedsCount,
) -> Result<(), Vec<LineProblem>> {
    let mut steps: BTreeMap<Step, Vec<usize>> = BTreeMap::new();
    placed.iter().zip(0..).for_each(|(it, task)| steps.entry(it.step).or_default().push(task));
    let mut before = Vec::new();
    for mut step in steps.into_values() {
        needs_count.add(before.len() * step.len())?;
        step.iter().for_each(|&task| tasks[task].needs.clone_from(&before));
        step.retain(|&task| !tasks[task].is_optional);
        if !step.is_empty() {
            before = step;
        }
    }
    Ok(())
}
