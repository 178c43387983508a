//! The `Plan` type and the settings of its tables. `read_plan` builds it, the `plan_loaded` event stores it, and the
//! whole run reads it. These types are part of the stored format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::check::{Check, TestOptions};
use super::deliver::{DeliverCommand, DeliverSettings};
use super::spend_limit::SpendLimit;
use super::task::{Task, TaskAction};
use crate::agents::Permissions;
use crate::config::Access;
use crate::ids::AgentName;

pub const MAX_TASKS: usize = 100_000;

/// A validated plan, with its defaults applied and its prompt files read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub goal: Option<String>,
    /// Whether each `run` of the plan is a round of one standing run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recurring: bool,
    /// Every task comes after those that it needs.
    pub tasks: Vec<Arc<Task>>,
    /// The settings from `[defaults]` that a task gets when it is added during the run.
    pub defaults: Option<Arc<Task>>,
    pub merge: MergeSettings,
    pub workspace: WorkspaceSettings,
    pub budget: Budget,
    pub deliver: DeliverSettings,
    /// The plan's variables. They are kept for tasks with `for_each`, which are filled in once their items are known.
    pub vars: BTreeMap<String, String>,
    /// The agents that split a goal into tasks. If this is empty, the goal's own agents do it.
    pub planner: Vec<AgentName>,
    /// How many items of each group to run, from `--limit`.
    #[serde(rename = "sample")]
    pub item_limit: Option<usize>,
    /// Permission rules that tighten those of `agents.toml`.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

/// The plan's `[merge]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MergeSettings {
    pub verify: Option<Vec<String>>,
    pub r#final: Option<Vec<String>>,
    pub reruns: u32,
    pub timeout: Duration,
    #[serde(default)]
    pub tests: TestOptions,
}

/// The plan's `[workspace]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceSettings {
    pub copy: Vec<String>,
    pub setup: Vec<String>,
    pub setup_when: Vec<String>,
    pub submodules: bool,
    /// Whether `setup` runs anew in each worktree, and none is kept for a later run: `reuse = false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub never_reuses: bool,
    /// Whether tasks run in the project's own folder, without git or worktrees.
    pub shared: bool,
    /// The sandbox keys. Their paths may start with `~`, or be relative to the project's root.
    #[serde(default, skip_serializing_if = "Access::is_empty")]
    pub access: Access,
}

/// The plan's `[budget]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    #[serde(flatten)]
    pub spend: SpendLimit,
    pub time: Option<Duration>,
}

impl Plan {
    /// Whether `task` is a prompt whose result neither its own checks nor those of `[merge]` would test.
    pub fn has_no_checks_for(&self, task: &Task) -> bool {
        let merge_checks = self.merge.verify.iter().chain(&self.merge.r#final).flatten();
        matches!(task.spec.action, TaskAction::Prompt(_))
            && task.check_commands().chain(merge_checks).next().is_none()
    }

    /// Whether a task's item is needed after its task has been made.
    pub fn keeps_items(&self) -> bool {
        let DeliverSettings { branch, on_task, on_fail, on_wait, feedback, .. } = &self.deliver;
        let mut commands = on_task.iter().chain(on_fail).chain(on_wait).chain(feedback);
        self.recurring
            || branch.is_some()
            || commands.any(|command| matches!(command, DeliverCommand::ForItem { .. }))
    }

    /// The agents that may split the goal of `task`.
    pub fn planners_of<'a>(&'a self, task: &'a Task) -> &'a [AgentName] {
        if self.planner.is_empty() { &task.agents } else { &self.planner }
    }

    /// Takes the budgets of `newer`: its `[budget]`, and the `budget` of its defaults and of each task of the same id.
    pub fn take_budgets_from(&mut self, newer: &Self) {
        self.budget = newer.budget.clone();
        let by_id: BTreeMap<_, _> = newer.tasks.iter().map(|task| (&task.id, task)).collect();
        let tasks = self.tasks.iter_mut().filter_map(|task| Some((*by_id.get(&task.id)?, task)));
        for (newer, task) in tasks.chain(newer.defaults.as_ref().zip(self.defaults.as_mut())) {
            if task.limits.budget != newer.limits.budget {
                Arc::make_mut(task).limits.budget = newer.limits.budget;
            }
        }
    }
}

impl MergeSettings {
    /// Turns `commands`, which come from `verify` or `final`, into checks.
    pub fn checks<'a>(&self, commands: impl IntoIterator<Item = &'a String>) -> Vec<Check> {
        let check = |command: &String| Check {
            command: command.clone(),
            owner: None,
            is_unconfined: false,
            is_from_user: true,
            timeout: self.timeout,
            dir: None,
            tests: self.tests.clone(),
        };
        commands.into_iter().map(check).collect()
    }
}

impl Permissions {
    /// Adds the rules of the plan's own `[permissions]`.
    pub fn with_plan_rules(self, plan: &Plan) -> Self {
        self.with_rules(&plan.deny, &plan.ask)
    }
}
