//! `for_each`: reads its keys, parses the items that a command prints, and makes the task for each item.
//! `read_task` calls it for the keys, `attempt` to list the items, and `schedule` to make their tasks.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::definition::MAX_TASKS;
use super::project_paths::project_glob;
use super::task::{ForEach, ItemSource, Task, TaskGates, TaskParent};
use super::template::{TemplateValues, as_text, mentions_item};
use crate::config::{TomlTable, not_blank};
use crate::ids::TaskId;
use crate::text;

/// Reads a task's `for_each`. `key` and `allow_empty` may be written beside it or inside its table.
pub(super) fn read_for_each(task: &mut TomlTable, values: TemplateValues) -> Option<ForEach> {
    let mut key = task.string("key");
    let mut allow_empty = task.flag("allow_empty");
    let Some(field) = task.get("for_each") else {
        for stray in task.fields().filter(|field| ["key", "allow_empty"].contains(&field.key)) {
            stray.name().reject(format!("`{}` belongs with `for_each`", stray.key), None);
        }
        return None;
    };
    let source = match field.json() {
        Value::Array(items) => Some(ItemSource::List(items)),
        item @ Value::String(_) => Some(ItemSource::List(vec![item])),
        Value::Object(_) => {
            let mut table = field.table()?;
            let glob = table.list("glob", project_glob).map(ItemSource::Glob);
            let command = table
                .text("command")
                .and_then(|text| text.parse(|text| not_blank("command", text)));
            key = table.string("key").or(key);
            allow_empty = table.flag("allow_empty").or(allow_empty);
            table.finish();
            glob.xor(command.map(ItemSource::Command))
        }
        _ => None,
    };
    let source =
        source.or_else(|| field.expected("a list, { glob = \"…\" } or { command = \"…\" }"))?;
    let source = field.name().parse(|_| values.fill_source(source.clone()))?;
    Some(ForEach { source, key, allow_empty: allow_empty.unwrap_or(false) })
}

/// Parses a command's output into items: a JSON array, or else one item on each line.
pub fn parse_items(output: &str) -> Result<Vec<Value>, String> {
    let output = output.trim_start_matches('\u{feff}');
    let after_bracket = output.trim_start().strip_prefix('[').map(str::trim_start);
    match after_bracket.map(|rest| (rest, serde_json::from_str(output))) {
        Some((_, Ok(items))) => Ok(items),
        // An item may start with a bracket, as `[id].tsx` does, but `[{` or `["` can only be broken JSON.
        Some((rest, Err(error))) if rest.starts_with(['{', '"']) => {
            Err(format!("its output is not a valid JSON array: {error}"))
        }
        _ => Ok(output
            .lines()
            .map(|line| line.trim_end_matches('\r'))
            .filter(|line| !line.trim().is_empty())
            .map(Value::from)
            .collect()),
    }
}

/// Makes one task, named `<id>[<item>]`, for each item of `group`.
pub fn item_tasks(
    group: &Task,
    items: &[Value],
    vars: &BTreeMap<String, String>,
) -> Result<Vec<Task>, String> {
    let for_each = group.for_each.as_ref().expect("only a task with `for_each` has items");
    if items.len() > MAX_TASKS {
        return Err(format!("`for_each` gives {} items; the limit is 100,000", items.len()));
    } else if items.is_empty() && !for_each.allow_empty {
        return Err("`for_each` gives no items: the list is empty; \
                    if that is fine, set `allow_empty = true`"
            .into());
    }
    // The items need no approval, because the group as a whole was approved.
    let template = Task {
        for_each: None,
        agent_written_checks: agent_written_checks(group, &for_each.source),
        parent: Some(TaskParent::Group(group.id.clone())),
        gates: TaskGates { approve: false, ..group.gates.clone() },
        ..group.clone()
    };
    let mut names = HashSet::new();
    let task = |item: &Value| {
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
        } else if !names.insert(name.clone()) {
            return Err(format!(
                "duplicate item: `for_each` gives `{}` twice",
                text::one_line(&name, 200)
            ));
        }
        let id = TaskId::new(&format!("{}[{name}]", group.id));
        Ok(Task { id, ..TemplateValues { vars, item: Some(item) }.fill(&template)? })
    };
    items.iter().map(task).collect()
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
    shared.flat_map(|name| TemplateValues { vars, item: None }.text(name)).collect()
}

/// The folder in which a group lists its items. A `dir` that mentions an item applies only to the items' tasks.
pub fn group_listing_dir(group: &Task, vars: &BTreeMap<String, String>) -> Option<String> {
    TemplateValues { vars, item: None }
        .path(group.spec.dir.as_deref().filter(|dir| !mentions_item(dir))?)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generators_output_gives_the_same_items_however_it_is_saved() {
        for output in [
            "a b\n[c]",
            "\u{feff}a b\r\n\r\n[c]\r\n",
            " \na b\n[c]",
            "\u{feff} [\"a b\", \"[c]\"]\r\n",
        ] {
            assert_eq!(parse_items(output).unwrap(), ["a b", "[c]"], "{output:?}");
        }
        assert_eq!(parse_items("[id].tsx\n").unwrap(), ["[id].tsx"]);
        assert!(parse_items("[{\"number\": 1},").is_err());
    }
}
