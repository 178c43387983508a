//! What a row of the table in `task_keys` says about a key, and the operations that follow from a row: reading the key,
//! filling in its placeholders and inheriting it. `read_task` and `derived_tasks` run them over the whole table.

use super::key_forms::{KeyForm, PlanContext};
use super::task::Task;
use super::template::TemplateFiller;
use crate::config::TomlTable;

/// Every decision about one key of a task, whose value is a `T`. None has a default, so a new key must make them all.
pub(super) struct KeyRules<T: 'static> {
    /// Its name in `plan.toml`.
    pub name: &'static str,
    /// What editors show for it.
    pub description: &'static str,
    /// How it is read, and how its placeholders are filled in.
    pub form: KeyForm<T>,
    /// Keep this false if the key could raise a limit, loosen a check, or read the user's files.
    pub planner_may_set: bool,
    pub from_defaults: Inherit<T>,
    /// For a task that a planner wrote.
    pub from_goal: Inherit<T>,
    /// For a task that another task added through the queue. This applies after `[defaults]`.
    pub from_requester: Inherit<T>,
    /// The copies of a task in which the key goes back to its built-in default.
    pub left_out_of: &'static [TaskCopy],
}

/// How a task's own value combines with the one that it could inherit.
pub(super) enum Inherit<T: 'static> {
    Never,
    Always,
    /// It inherits the value if it has none of its own.
    IfLeftOut,
    /// It inherits the value unless that is the built-in default.
    IfSet,
    /// The function takes its own value and the inherited one, in that order.
    Merge(fn(&T, &T) -> T),
    /// The rule holds for a task that has an agent. A `run` task inherits nothing.
    ForAgent(&'static Self),
    /// The rule holds only for a `run` task.
    ForCommand(&'static Self),
}

/// What a task inherits from.
#[derive(Clone, Copy)]
pub(super) enum InheritFrom {
    /// `is_left_out` is whether the task's own table lacks the key.
    Defaults {
        is_left_out: bool,
    },
    Goal,
    Requester,
}

/// A task that starts as a copy of another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskCopy {
    /// A copy of `[defaults]`, for an item of the queue.
    QueuedTask,
    /// A copy of a task with `for_each`, for one item.
    GroupItem,
    /// A copy of a task with `race`, for one agent.
    RaceEntrant,
}

/// A key's rules, and the field of `Task` that holds its value.
pub(super) struct KeyRow<T: 'static> {
    pub rules: KeyRules<T>,
    pub built_in: fn() -> T,
    pub field: fn(&Task) -> &T,
    pub field_mut: fn(&mut Task) -> &mut T,
}

/// A [`KeyRow`] of any type, so that one table can hold them all.
pub(super) trait TaskKey: Sync {
    fn name(&self) -> &'static str;
    fn planner_may_set(&self) -> bool;
    /// Reads the key into `task`. Returns whether `table` has a valid value for it.
    fn read(&self, table: &mut TomlTable, context: &PlanContext, task: &mut Task) -> bool;
    fn fill(&self, task: &mut Task, filler: TemplateFiller) -> Result<(), String>;
    fn inherit(&self, task: &mut Task, parent: &Task, from: InheritFrom);
    fn reset_if_left_out_of(&self, task: &mut Task, copy: TaskCopy);
}

impl<T: Clone + PartialEq> TaskKey for KeyRow<T> {
    fn name(&self) -> &'static str {
        self.rules.name
    }

    fn planner_may_set(&self) -> bool {
        self.rules.planner_may_set
    }

    fn read(&self, table: &mut TomlTable, context: &PlanContext, task: &mut Task) -> bool {
        let key = table.key(self.rules.name, self.rules.description);
        let value = (self.rules.form.read)(key, context, (self.built_in)());
        value.map(|value| *(self.field_mut)(task) = value).is_some()
    }

    fn fill(&self, task: &mut Task, filler: TemplateFiller) -> Result<(), String> {
        (self.rules.form.fill)((self.field_mut)(task), filler)
    }

    fn inherit(&self, task: &mut Task, parent: &Task, from: InheritFrom) {
        let (own, inherited, built_in) =
            ((self.field)(task), (self.field)(parent), (self.built_in)());
        let (mut rule, is_left_out) = match from {
            InheritFrom::Defaults { is_left_out } => (&self.rules.from_defaults, is_left_out),
            InheritFrom::Goal => (&self.rules.from_goal, *own == built_in),
            InheritFrom::Requester => (&self.rules.from_requester, *own == built_in),
        };
        let value = loop {
            match rule {
                Inherit::ForAgent(inner) if !task.is_command() => rule = inner,
                Inherit::ForCommand(inner) if task.is_command() => rule = inner,
                Inherit::Always => break inherited.clone(),
                Inherit::IfLeftOut if is_left_out => break inherited.clone(),
                Inherit::IfSet if *inherited != built_in => break inherited.clone(),
                Inherit::Merge(merge) => break merge(own, inherited),
                _ => return,
            }
        };
        *(self.field_mut)(task) = value;
    }

    fn reset_if_left_out_of(&self, task: &mut Task, copy: TaskCopy) {
        if self.rules.left_out_of.contains(&copy) {
            *(self.field_mut)(task) = (self.built_in)();
        }
    }
}
