//! `for_each`: parses the items that a command prints, and makes the task for each item. `attempt` calls it to list
//! the items, and `schedule` to make their tasks.

use std::collections::{BTreeMap, HashSet};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::definition::MAX_TASKS;
use super::expanded_size::ExpandedSize;
use super::item_needs::order_items;
use super::prompt_text::GroupPrompt;
use super::task::{ItemSource, Task, TaskAction, TaskParent};
use super::task_key::TaskCopy;
use super::template::{TemplateValues, as_text, mentions_item};
use crate::ids::TaskId;
use crate::json_limits::{MAX_BULK_VALUES, check_storable, has_more_values_than};
use crate::text;

/// Parses a command's output into items: a JSON array, or else one item on each line.
pub fn parse_items(output: &str) -> Result<Vec<Value>, String> {
    let after_bracket = output.trim_start().strip_prefix('[').map(str::trim_start);
    if after_bracket.is_some() && has_more_values_than(output, MAX_BULK_VALUES) {
        return Err("its output has more than a million values, which is the limit".into());
    }
    match after_bracket.map(|rest| (rest, serde_json::from_str(output))) {
        Some((_, Ok(items))) => Ok(items),
        // An item may start with a bracket, as `[id].tsx` does, but `[{` or `["` can only be broken JSON.
        Some((rest, Err(error))) if rest.starts_with(['{', '"']) => {
            Err(format!("its output is not a valid JSON array: {error}"))
        }
        // Skipping over JSON has no limit on its depth or on its numbers, as reading it has.
        Some((_, Err(error))) if serde_json::from_str::<IgnoredAny>(output).is_ok() => {
            Err(format!("its output is a JSON array that cannot be read: {error}"))
        }
        _ => Ok(output
            .lines()
            .map(|line| line.trim_end_matches('\r'))
            .filter(|line| !line.trim().is_empty())
            .take(MAX_TASKS + 1)
            .map(Value::from)
            .collect()),
    }
}

/// Where a list of items comes from.
#[derive(Clone, Copy, PartialEq)]
enum ItemOrigin {
    Input,
    /// A run has accepted them, perhaps under an earlier release's limits on size and depth.
    Record,
}

/// Makes one task, named `<id>[<item>]`, for each item of `group`. Each comes after the items that it needs.
pub fn item_tasks(
    group: &Task,
    items: &[Value],
    vars: &BTreeMap<String, String>,
) -> Result<Vec<Task>, String> {
    expand(group, items, vars, ItemOrigin::Input)
}

/// Like [`item_tasks`], for items that a run has stored.
pub fn stored_item_tasks(
    group: &Task,
    items: &[Value],
    vars: &BTreeMap<String, String>,
) -> Result<Vec<Task>, String> {
    expand(group, items, vars, ItemOrigin::Record)
}

fn expand(
    group: &Task,
    items: &[Value],
    vars: &BTreeMap<String, String>,
    origin: ItemOrigin,
) -> Result<Vec<Task>, String> {
    let has_limits = origin == ItemOrigin::Input;
    let for_each = group.for_each.as_ref().expect("only a task with `for_each` has items");
    if items.len() > MAX_TASKS {
        return Err("`for_each` gives more than 100,000 items, which is the limit".into());
    } else if items.is_empty() && !for_each.allow_empty {
        return Err("`for_each` gives no items: the list is empty; \
                    if that is fine, set `allow_empty = true`"
            .into());
    }
    let mut template = Task {
        agent_written_checks: agent_written_checks(group, &for_each.source),
        parent: Some(TaskParent::Group(group.id.clone())),
        ..group.copy_for(TaskCopy::GroupItem)
    };
    let prompt = match &mut template.spec.action {
        TaskAction::Prompt(prompt) => {
            Some(GroupPrompt::new(&std::mem::replace(prompt, "".into()).text(), vars))
        }
        _ => None,
    };
    let mut seen = HashSet::new();
    let name_of = |item: &Value| {
        if has_limits {
            check_storable(item).map_err(|problem| format!("an item {problem}"))?;
        }
        let missing = |key| {
            format!(
                "the item {} has no field `{key}`, which `key` names",
                text::one_line(&item.to_string(), 200)
            )
        };
        let name = as_text(
            for_each
                .key
                .as_ref()
                .map_or(Ok(item), |key| item.get(key).ok_or_else(|| missing(key)))?,
        );
        if name.contains('\0') {
            return Err(
                "an item holds a NUL character; print one item to a line, or a JSON array".into()
            );
        } else if !seen.insert(name.clone()) {
            return Err(format!(
                "duplicate item: `for_each` gives `{}` twice",
                text::one_line(&name, 200)
            ));
        }
        Ok(name)
    };
    let names = items.iter().map(name_of).collect::<Result<Vec<_>, String>>()?;
    if has_limits {
        ExpandedSize::check(group.id.as_str().len() * names.len())?;
    }
    let ids: Vec<_> =
        names.iter().map(|name| TaskId::new(&format!("{}[{name}]", group.id))).collect();
    let mut size = ExpandedSize::default();
    let task = |(position, needs): (usize, Vec<usize>)| {
        let mut task = Task { id: ids[position].clone(), ..template.clone() };
        task.spec.needs.extend(needs.into_iter().map(|need| ids[need].clone()));
        let item = &items[position];
        let mut task = task.filled(TemplateValues::new(vars, Some(item)))?;
        if has_limits {
            size.add(&task)?;
        }
        if let Some(prompt) = &prompt {
            task.spec.action = TaskAction::Prompt(prompt.for_item(item)?);
        }
        Ok(task)
    };
    order_items(items, &names, for_each.key.is_some())?.into_iter().map(task).collect()
}

/// The id of the task that `group` makes for `item`. `None` if the item lacks the field that `key` names.
pub fn item_id(group: &Task, item: &Value) -> Option<TaskId> {
    let key = group.for_each.as_ref()?.key.as_ref();
    let name = as_text(key.map_or(Some(item), |key| item.get(key))?);
    Some(TaskId::new(&format!("{}[{name}]", group.id)))
}

/// The check commands that an agent could influence. If the items are listed after other tasks have landed, those
/// tasks may have chosen them, and so every command that contains an item counts.
fn agent_written_checks(group: &Task, source: &ItemSource) -> Vec<String> {
    let follows_work = !group.spec.needs.is_empty() && !matches!(source, ItemSource::List(_));
    group.check_commands().filter(|it| follows_work && mentions_item(it)).cloned().collect()
}

/// The signals that a group waits for before it lists its items: those of `wait_for` that mention no item.
pub fn group_signals(group: &Task, vars: &BTreeMap<String, String>) -> Vec<String> {
    let shared = group.gates.wait_for.iter().filter(|name| !mentions_item(name));
    shared.flat_map(|name| TemplateValues::new(vars, None).text(name)).collect()
}

/// The folder in which a group lists its items. A `dir` that mentions an item applies only to the items' tasks.
pub fn group_listing_dir(group: &Task, vars: &BTreeMap<String, String>) -> Option<String> {
    TemplateValues::new(vars, None)
        .path(group.spec.dir.as_deref().filter(|dir| !mentions_item(dir))?)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generators_output_gives_the_same_items_however_it_is_saved() {
        for output in ["a b\n[c]", "a b\r\n\r\n[c]\r\n", " \na b\n[c]", " [\"a b\", \"[c]\"]\r\n"] {
            assert_eq!(parse_items(output).unwrap(), ["a b", "[c]"], "{output:?}");
        }
        assert_eq!(parse_items("[id].tsx\n").unwrap(), ["[id].tsx"]);
        assert_eq!(parse_items("[[...slug]].tsx\n").unwrap(), ["[[...slug]].tsx"]);
    }

    #[test]
    fn json_that_cannot_be_read_is_not_taken_for_a_line() {
        for output in [r#"[{"number": 1},"#, "[1, 1e999]", &("[".repeat(200) + &"]".repeat(200))] {
            assert!(parse_items(output).is_err(), "{output}");
        }
    }
}
