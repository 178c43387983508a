//! Checks that the tasks' `needs` exist and form no cycle, and sorts the tasks by them. The plan's readers call it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use super::task::Task;
use crate::config::TomlString;
use crate::text;

/// A task whose `needs` are yet to be checked.
pub(super) struct DraftTask<'a> {
    /// It is in an `Arc` from the start, so that sorting a large plan moves only pointers.
    pub task: Arc<Task>,
    pub id: TomlString<'a>,
    pub needs: Vec<TomlString<'a>>,
}

/// Sorts the tasks so that each comes after those that it needs, and otherwise keeps the file's order. It reports
/// unknown needs and cycles.
pub(super) fn sort_by_needs(drafts: Vec<DraftTask>) -> Vec<Arc<Task>> {
    let positions: HashMap<&str, usize> =
        drafts.iter().enumerate().map(|(position, draft)| (draft.id.value, position)).collect();
    let mut dependants = vec![Vec::new(); drafts.len()];
    let mut unmet = vec![0_usize; drafts.len()];
    for (position, draft) in drafts.iter().enumerate() {
        for need in &draft.needs {
            let Some(&needed) = positions.get(need.value) else {
                need.reject_unknown("task", drafts.iter().map(|draft| draft.id.value));
                continue;
            };
            dependants[needed].push(position);
            unmet[position] += 1;
        }
    }
    if cfg!(target_os = "macos") {
        reject_case_duplicates(&drafts);
    }

    let mut ready: BinaryHeap<_> =
        (0..drafts.len()).filter(|&at| unmet[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(drafts.len());
    while let Some(Reverse(position)) = ready.pop() {
        order.push(position);
        for &dependant in &dependants[position] {
            unmet[dependant] -= 1;
            if unmet[dependant] == 0 {
                ready.push(Reverse(dependant));
            }
        }
    }
    reject_cycles(&drafts, &positions, &unmet);

    order.into_iter().map(|position| drafts[position].task.clone()).collect()
}

/// A task that could not be ordered needs another such task, so following those needs ends in a cycle.
fn reject_cycles(drafts: &[DraftTask], positions: &HashMap<&str, usize>, unmet: &[usize]) {
    let stuck_need = |position: usize| {
        let known = drafts[position]
            .needs
            .iter()
            .filter_map(|need| Some((need, *positions.get(need.value)?)));
        known.into_iter().find(|&(_, needed)| unmet[needed] > 0)
    };
    let mut visited = vec![false; drafts.len()];
    for start in (0..drafts.len()).filter(|&position| unmet[position] > 0) {
        let (mut path, mut position) = (Vec::new(), start);
        while !std::mem::replace(&mut visited[position], true)
            && let Some((need, needed)) = stuck_need(position)
        {
            path.push((position, need));
            position = needed;
        }
        if let Some(entry) = path.iter().position(|&(step, _)| step == position) {
            let ids = path[entry..].iter().map(|(_, need)| need.value);
            let cycle: Vec<_> = [drafts[position].id.value].into_iter().chain(ids).collect();
            let message = format!("tasks need each other in a cycle: {}", cycle.join(" -> "));
            path[entry].1.reject(
                text::truncate_middle(&message, 800),
                Some("remove one of these needs".into()),
            );
        }
    }
}

/// Rejects ids that differ only in case. Where file names ignore case, such tasks would share an inbox and their refs.
fn reject_case_duplicates(drafts: &[DraftTask]) {
    let mut seen = HashMap::new();
    for id in drafts.iter().map(|draft| &draft.id) {
        if let Some(other) = seen.insert(id.value.to_lowercase(), id.value) {
            id.reject(format!("`{}` and `{other}` differ only in case", id.value), None);
        }
    }
}
