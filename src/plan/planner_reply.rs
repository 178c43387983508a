//! Reads the tasks that a planner writes for a goal, validates them like a plan file, and holds them to the goal's
//! own limits. `attempt` calls it to read the reply, and `schedule` to add the tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::read_task::{PlanContext, TaskKeys, read_tasks};
use super::task::{ChangesPolicy, Task, TaskGates, TaskLimits, TaskParent, TaskSpec};
use crate::agents::AgentRegistry;
use crate::config::{ConfigFile, Diagnostics, TomlTable};
use crate::text;

/// The keys that a planner may not set. They would let it read the user's files into a prompt, raise a limit, loosen
/// a check, or plan without end.
const FORBIDDEN_KEYS: [&str; 12] = [
    "allow_secrets",
    "prompt_file",
    "goal",
    "for_each",
    "retries",
    "timeout",
    "idle_timeout",
    "dir",
    "test_report",
    "known_failures",
    "check_changes",
    "sandbox",
];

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
            .filter(|field| field.key == "tasks" && field.is_table())
            .filter_map(|field| field.table());
        let tasks = tables
            .flat_map(|tasks| tasks.fields())
            .filter(|task| task.is_table())
            .filter_map(|task| task.table());
        let forbidden: Vec<_> = tasks
            .flat_map(|task| task.fields())
            .filter(|field| FORBIDDEN_KEYS.contains(&field.key))
            .collect();
        for field in &forbidden {
            field.name().reject(format!("a planner cannot set `{}`", field.key), None);
        }
        if !forbidden.is_empty() {
            return Vec::new();
        }
        let context = PlanContext {
            source: &source,
            agents: Some(agents),
            vars: &BTreeMap::new(),
            is_template: false,
        };
        read_tasks(&mut top, &TaskKeys::default(), &context).unwrap_or_else(|| {
            source.report(0..0, "the plan is empty: it has no tasks", None);
            Vec::new()
        })
    });
    Diagnostics::check([&source]).map_err(|problems| text::printable(&problems.to_string()))?;
    Ok(tasks.into_iter().flatten().map(Arc::unwrap_or_clone).collect())
}

/// Applies the keys of `goal` to one of its planned tasks. The goal may have been edited since it was split.
pub fn inherit_from_goal(planned: &Task, goal: &Task) -> Task {
    let union = |goals: &[String], own: &[String]| {
        goals.iter().chain(own.iter().filter(|it| !goals.contains(it))).cloned().collect()
    };
    let has_agent = !planned.is_command();
    Task {
        agents: if planned.agents.is_empty() && has_agent {
            goal.agents.clone()
        } else {
            planned.agents.clone()
        },
        agent_written_checks: planned
            .check_commands()
            .filter(|it| !goal.verify_of_parts().contains(it))
            .cloned()
            .collect(),
        goal_writes: goal.spec.writes.clone(),
        race: has_agent && (goal.race || planned.race),
        parent: Some(TaskParent::Goal(goal.id.clone())),
        spec: TaskSpec {
            // A task that needs a sibling already waits for the goal's needs, through that sibling.
            needs: if planned.spec.needs.is_empty() {
                goal.spec.needs.clone()
            } else {
                planned.spec.needs.clone()
            },
            verify: union(goal.verify_of_parts(), &planned.spec.verify),
            changes: if goal.spec.changes == ChangesPolicy::Required {
                planned.spec.changes
            } else {
                goal.spec.changes
            },
            dir: goal.spec.dir.clone(),
            protect: union(&goal.spec.protect, &planned.spec.protect),
            read_first: union(
                if has_agent { &goal.spec.read_first } else { &[] },
                &planned.spec.read_first,
            ),
            prove: goal.spec.prove.clone().filter(|_| has_agent).or(planned.spec.prove.clone()),
            ..planned.spec.clone()
        },
        gates: TaskGates {
            tests: goal.gates.tests.clone(),
            check_changes: goal.gates.check_changes,
            allow_secrets: goal.gates.allow_secrets.clone(),
            locks: union(&goal.gates.locks, &planned.gates.locks),
            review: goal.gates.review.clone().or(planned.gates.review.clone()),
            ..planned.gates.clone()
        },
        limits: TaskLimits {
            retries: goal.limits.retries,
            timeout: goal.limits.timeout,
            idle_timeout: goal.limits.idle_timeout,
        },
        ..planned.clone()
    }
}
