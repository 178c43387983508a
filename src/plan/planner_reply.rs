//! Reads the tasks that a planner writes for a goal, validates them like a plan file, and refuses the keys that are
//! not open to a planner. `attempt` calls it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::key_forms::PlanContext;
use super::read_task::{ACTION_KEYS, WrittenTask, read_tasks};
use super::task::Task;
use super::task_keys::TASK_KEYS;
use crate::agents::AgentRegistry;
use crate::config::{ConfigFile, Diagnostics, TomlTable};
use crate::text;

/// The others would let a planner read the user's files into a prompt, or plan without end.
const PLANNER_ACTIONS: [&str; 2] = ["prompt", "run"];

/// Reads the tasks in a planner's `toml`. The error describes every problem with it.
pub fn read_planner_reply(toml: &str, agents: &AgentRegistry) -> Result<Vec<Task>, String> {
    let source = ConfigFile::new("your reply".as_ref(), toml.to_owned());
    let tasks = source.parse().map(|entries| {
        let mut top = TomlTable::new(&source, &entries);
        for field in top.fields().filter(|field| field.key != "tasks") {
            field
                .name()
                .reject(format!("a planner can write only [tasks.*], not `{}`", field.key), None);
        }
        let tables = top
            .fields()
            .filter(|field| field.key == "tasks" && field.value().is_table())
            .filter_map(|field| field.table());
        let tasks = tables
            .flat_map(|tasks| tasks.fields())
            .filter(|task| task.value().is_table())
            .filter_map(|task| task.table());
        let forbidden: Vec<_> = tasks
            .flat_map(|task| task.fields())
            .filter(|field| is_closed_to_planners(field.key))
            .collect();
        for field in &forbidden {
            field.name().reject(format!("a planner cannot set `{}`", field.key), None);
        }
        if !forbidden.is_empty() {
            return Vec::new();
        }
        let context = PlanContext {
            agents: Some(agents),
            vars: &BTreeMap::new(),
            is_template: false,
            filled_bytes: 0.into(),
        };
        read_tasks(&mut top, &WrittenTask::with_action(None), &context).unwrap_or_else(|| {
            source.report(0..0, "the plan is empty: it has no tasks", None);
            Vec::new()
        })
    });
    Diagnostics::check([&source]).map_err(|problems| text::printable(&problems.to_string()))?;
    Ok(tasks.into_iter().flatten().map(Arc::unwrap_or_clone).collect())
}

/// Whether `name` is a task key that has not been opened to planners. An unknown key is reported as that instead.
fn is_closed_to_planners(name: &str) -> bool {
    let is_action = ACTION_KEYS.iter().any(|(action, _)| *action == name);
    is_action && !PLANNER_ACTIONS.contains(&name)
        || TASK_KEYS.iter().any(|key| key.name() == name && !key.planner_may_set())
}
