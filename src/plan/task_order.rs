//! Checks that the tasks' `needs` exist and form no cycle, and sorts the tasks by them. The plan's readers call it.

use std::collections::HashMap;
use std::sync::Arc;

use super::needs_order::{NeedsOrder, format_cycle};
use super::task::Task;
use crate::config::TomlString;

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
    let position_of = |need: &TomlString| {
        let found = positions.get(need.value).copied();
        if found.is_none() {
            need.reject_unknown("task", drafts.iter().map(|draft| draft.id.value));
        }
        found
    };
    let needs: Vec<Vec<_>> =
        drafts.iter().map(|draft| draft.needs.iter().filter_map(position_of).collect()).collect();
    if cfg!(target_os = "macos") {
        reject_case_duplicates(&drafts);
    }
    let NeedsOrder { order, cycles } = NeedsOrder::of(&needs);
    for cycle in cycles {
        let id = |position: usize| drafts[position].id.value;
        let message = format!("tasks need each other in a cycle: {}", format_cycle(&cycle, id));
        let mut written = drafts[cycle[0]].needs.iter();
        if let Some(need) = written.find(|need| need.value == id(cycle[1])) {
            need.reject(message, Some("remove one of these needs".into()));
        }
    }
    order.into_iter().map(|position| drafts[position].task.clone()).collect()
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
