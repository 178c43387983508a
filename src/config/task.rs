//! The keys of a task, and how they combine with `[defaults]`.

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use super::paths::{project_glob, project_path};
use super::source::read_text;
use super::table::{Table, Text, not_blank};
use super::{Agents, Source};
use crate::event::{Action, AgentName, Changes, Task, TaskId};

/// Mail goes to tasks and to these, by name.
const RESERVED_IDS: [&str; 2] = ["orchestrator", "user"];

#[derive(Default)]
pub(super) struct TaskKeys<'a> {
    title: Option<String>,
    /// `Some(None)` is an action that was given, but reported as bad.
    action: Option<Option<Action>>,
    needs: Option<Vec<Text<'a>>>,
    agents: Option<Vec<AgentName>>,
    outputs: Option<Vec<String>>,
    verify: Option<Vec<String>>,
    changes: Option<Changes>,
    writes: Option<Vec<String>>,
    protect: Vec<String>,
    read_first: Vec<String>,
    retries: Option<u32>,
    timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
}

/// A task whose `needs` are yet to be checked.
pub(super) struct Draft<'a> {
    pub task: Task,
    pub id: Text<'a>,
    pub needs: Vec<Text<'a>>,
}

impl<'a> TaskKeys<'a> {
    pub fn read(mut table: Table<'a>, source: &Source, agents: Option<&Agents>) -> Self {
        let changes = [
            ("required", Changes::Required),
            ("optional", Changes::Optional),
            ("none", Changes::None),
        ];
        let action = read_action(&mut table, source);
        let keys = Self {
            title: table
                .text("title")
                .and_then(|title| title.parse(|text| not_blank("title", text))),
            agents: read_agents(&mut table, agents, matches!(action, Some(Some(Action::Run(_))))),
            action,
            needs: table.texts("needs"),
            outputs: table.list("outputs", project_path),
            verify: table.commands("verify"),
            changes: table.choice("changes", &changes),
            writes: table.list("writes", project_glob),
            protect: table.list("protect", project_glob).unwrap_or_default(),
            read_first: table.list("read_first", project_path).unwrap_or_default(),
            retries: table.number("retries", 0),
            timeout: table.duration("timeout"),
            idle_timeout: table.duration("idle_timeout"),
        };
        table.finish();
        keys
    }

    /// Makes the default agent the last resort.
    pub fn fall_back_to(&mut self, agents: Option<&Agents>) {
        self.agents.get_or_insert_with(|| agents.map(Agents::default_agent).into_iter().collect());
    }
}

fn read_action(table: &mut Table, source: &Source) -> Option<Option<Action>> {
    let mut given =
        ["prompt", "prompt_file", "run"].map(|key| table.get(key)).into_iter().flatten();
    let field = given.next()?;
    for second in given {
        let message = format!("a task cannot have both `{}` and `{}`", field.key, second.key);
        second.name().reject(message, Some("split it into two tasks".into()));
    }
    let parse = |value: &str| match field.key {
        "run" => not_blank("run", value).map(Action::Run),
        "prompt" => not_blank("prompt", value).map(Action::Prompt),
        _ => {
            let path = source.folder().join(value);
            if path.exists() && !path.is_file() {
                return Err(format!("`{value}` is not a regular file"));
            }
            let cannot_read =
                |error| format!("cannot read `{value}`, relative to the plan: {error}");
            not_blank(value, &read_text(&path).map_err(cannot_read)?).map(Action::Prompt)
        }
    };
    Some(field.text().and_then(|text| text.parse(parse)))
}

fn read_agents(
    table: &mut Table,
    agents: Option<&Agents>,
    is_command: bool,
) -> Option<Vec<AgentName>> {
    let field = table.get("agent")?;
    let (names, agents) = (field.texts()?, agents?);
    if is_command {
        field.name().reject("a `run` task has no agent", Some("remove this key".into()));
    } else if names.is_empty() {
        field.name().reject("`agent` is empty", None);
    }
    let resolve = |name: &Text| {
        let found = agents.resolve(name.value);
        if found.is_empty() {
            name.reject_unknown("agent", agents.names());
        }
        found
    };
    Some(distinct(names.iter().flat_map(resolve)))
}

impl<'a> Draft<'a> {
    /// `keys` is absent when the task is not a table, which has been reported.
    pub fn new(id: Text<'a>, keys: Option<TaskKeys<'a>>, defaults: &TaskKeys<'a>) -> Self {
        id.parse(check_id);
        let keys = keys.unwrap_or(TaskKeys { action: Some(None), ..TaskKeys::default() });
        let action = or(keys.action, &defaults.action).unwrap_or_else(|| {
            let hint = "give it `prompt`, `prompt_file` or `run`";
            id.reject(format!("task `{}` has nothing to do", id.value), Some(hint.into()));
            None
        });
        let action = action.unwrap_or(Action::Prompt(String::new()));
        let (agents, usual_changes) = match action {
            Action::Run(_) => (Vec::new(), Changes::Optional),
            Action::Prompt(_) => {
                (or(keys.agents, &defaults.agents).unwrap_or_default(), Changes::Required)
            }
        };
        // A default need is not a need of the task that it names.
        let default_needs = defaults.needs.iter().flatten().filter(|need| need.value != id.value);
        let needs = keys.needs.unwrap_or_else(|| default_needs.cloned().collect());
        let task = Task {
            id: TaskId::new(id.value),
            title: or(keys.title, &defaults.title),
            action,
            needs: distinct(needs.iter().map(|need| TaskId::new(need.value))),
            agents,
            outputs: or(keys.outputs, &defaults.outputs).unwrap_or_default(),
            verify: or(keys.verify, &defaults.verify).unwrap_or_default(),
            changes: keys.changes.or(defaults.changes).unwrap_or(usual_changes),
            writes: or(keys.writes, &defaults.writes),
            protect: distinct(defaults.protect.iter().cloned().chain(keys.protect)),
            read_first: distinct(defaults.read_first.iter().cloned().chain(keys.read_first)),
            retries: keys.retries.or(defaults.retries).unwrap_or(2),
            timeout: keys.timeout.or(defaults.timeout).unwrap_or(Duration::from_secs(3600)),
            idle_timeout: (keys.idle_timeout.or(defaults.idle_timeout))
                .unwrap_or(Duration::from_secs(600)),
        };
        Self { task, id, needs }
    }
}

fn check_id(id: &str) -> Result<(), String> {
    if id.is_empty() || id.trim() != id || id.contains(char::is_control) {
        Err("a task id is one line of printable text, with no space at either end".into())
    } else if RESERVED_IDS.contains(&id) {
        Err(format!("`{id}` is reserved, as a member of every run's mail; rename this task"))
    } else {
        Ok(())
    }
}

fn or<T: Clone>(own: Option<T>, default: &Option<T>) -> Option<T> {
    own.or_else(|| default.clone())
}

fn distinct<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
