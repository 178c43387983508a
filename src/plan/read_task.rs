//! Reads the table of each task, and combines it with `[defaults]`. `read_plan` and `planner_reply` call it. It reads
//! the task's action itself, and takes the other keys from `task_keys`.

use std::sync::Arc;

use serde_json::json;

use super::definition::MAX_TASKS;
use super::expanded_size::ExpandedSize;
use super::for_each::item_tasks;
use super::key_forms::PlanContext;
use super::task::{ItemSource, Task, TaskAction};
use super::task_key::{InheritFrom, TaskCopy};
use super::task_keys::TASK_KEYS;
use super::task_order::{DraftTask, sort_by_needs};
use super::template::TemplateFiller;
use crate::config::{
    ConfigFile, TomlField, TomlString, TomlTable, not_blank, read_text, table_schema,
};
use crate::ids::{AgentName, ORCHESTRATOR, TaskId, USER, validate_task_id};

/// The keys that say what a task does, with their descriptions. A task has exactly one of them.
pub(super) const ACTION_KEYS: [(&str, &str); 4] = [
    ("prompt", "Work for an agent."),
    ("prompt_file", "A file with the prompt, relative to the plan."),
    ("run", "A shell command, with no agent."),
    ("goal", "Work for a planner to split into tasks."),
];

/// The keys that a `run` task cannot have, apart from `agent` and `race`.
const KEYS_FOR_AGENTS: [&str; 4] = ["idle_timeout", "model", "effort", "escalate"];

/// The table of one task, or `[defaults]`, as it was written.
pub(super) struct WrittenTask<'a> {
    /// `Some(None)` is an action that was given, but reported as bad.
    action: Option<Option<TaskAction>>,
    /// The values of the keys. A key that was left out has its built-in default.
    values: Task,
    /// The keys that were given a valid value.
    given: Vec<&'static str>,
    /// The `needs` with their places in the file. They are checked once all tasks are known.
    needs: Vec<TomlString<'a>>,
}

/// Reads the tables under `tasks`, sorted so that each comes after those that it needs. `None` if there are none.
pub(super) fn read_tasks<'a>(
    top: &mut TomlTable<'a>,
    defaults: &WrittenTask<'a>,
    context: &PlanContext,
) -> Option<Vec<Arc<Task>>> {
    let field = top.key("tasks", "The tasks, by id.").field(|| {
        let mut task = WrittenTask::schema(context);
        task["description"] = "A task. It needs exactly one of `prompt`, `prompt_file`, `run` \
                               and `goal`, here or in [defaults]."
            .into();
        let ids = json!({ "not": { "enum": [ORCHESTRATOR, USER] } });
        json!({ "type": "object", "propertyNames": ids, "additionalProperties": task })
    })?;
    let Some(table) = field.table() else { return Some(Vec::new()) };
    let count = table.fields().len();
    if count > MAX_TASKS {
        field.name().reject(format!("the plan has {count} tasks; the limit is 100,000"), None);
        return Some(Vec::new());
    }
    let draft = |field: TomlField<'a>| {
        let own = field.table().map(|table| table.read(|it| WrittenTask::read(it, context)));
        // If the task is not a table, that has been reported, so it is not also reported as having nothing to do.
        let own = own.unwrap_or_else(|| WrittenTask::with_action(Some(None)));
        draft_task(field.name(), own, defaults, context)
    };
    let mut size = ExpandedSize::default();
    let within_limit = |draft: DraftTask<'a>| {
        size.add(&draft.task).map_err(|message| draft.id.reject(message, None)).ok()?;
        Some(draft)
    };
    let drafts = table.fields().map(draft).map(within_limit).collect::<Option<Vec<_>>>();
    (count > 0).then(|| drafts.map(sort_by_needs).unwrap_or_default())
}

impl<'a> WrittenTask<'a> {
    /// A table with no keys, apart from that of `action`.
    pub fn with_action(action: Option<Option<TaskAction>>) -> Self {
        let values = Task::new(TaskId::new(""), TaskAction::Prompt("".into()));
        Self { action, values, given: Vec::new(), needs: Vec::new() }
    }

    pub fn read(table: &mut TomlTable<'a>, context: &PlanContext) -> Self {
        let mut task = Self::with_action(read_action(table, context));
        if let (Some(Some(TaskAction::Run(_))), Some(agent)) = (&task.action, table.find("agent")) {
            agent.name().reject("a `run` task has no agent", Some("remove this key".into()));
        }
        for key in TASK_KEYS {
            if key.read(table, context, &mut task.values) {
                task.given.push(key.name());
            }
        }
        let needs = table.find("needs").filter(|_| task.has("needs"));
        task.needs = needs.and_then(|field| field.texts()).unwrap_or_default();
        task
    }

    pub fn schema(context: &PlanContext) -> serde_json::Value {
        table_schema(|table| drop(WrittenTask::read(table, context)))
    }

    /// Called on a plan's `[defaults]`: inherits from those of the project, as a task does from the plan's.
    /// It takes nothing for a key that `is_cleared`, even if the key's lists add up.
    pub fn inherit_from(&mut self, project: &Self, is_cleared: impl Fn(&str) -> bool) {
        for key in TASK_KEYS.iter().filter(|key| project.has(key.name()) && !is_cleared(key.name()))
        {
            let is_left_out = !self.has(key.name());
            key.inherit(&mut self.values, &project.values, InheritFrom::Defaults { is_left_out });
            self.given.extend(is_left_out.then(|| key.name()));
        }
    }

    /// Called on `[defaults]`: makes `agent` do the tasks that name none, unless `[defaults]` names some.
    pub fn fall_back_on(&mut self, agent: AgentName) {
        if !self.has("agent") {
            self.values.agents = vec![agent];
            self.given.push("agent");
        }
    }

    /// Called on `[defaults]`: ties a plain `model` or `effort` to the default agent, so that a task with another agent
    /// does not inherit it. Problems are reported at `place`.
    pub fn bind_choices(&mut self, place: &TomlString) {
        bind_choices(&mut self.values, place);
    }

    /// Called on `[defaults]`: what a task from the queue starts as. Values that mention an item are left out.
    pub fn for_queued_tasks(&self, context: &PlanContext) -> Result<Task, String> {
        let filler = TemplateFiller { values: context.values(), leaves_out_items: true };
        let mut task = self.values.copy_for(TaskCopy::QueuedTask);
        TASK_KEYS.iter().try_for_each(|key| key.fill(&mut task, filler))?;
        Ok(task)
    }

    fn has(&self, key: &str) -> bool {
        self.given.contains(&key)
    }
}

fn read_action(table: &mut TomlTable, context: &PlanContext) -> Option<Option<TaskAction>> {
    let fields = ACTION_KEYS.map(|(name, description)| {
        table.key(name, description).field(|| json!({ "type": "string" }))
    });
    let mut given = fields.into_iter().flatten();
    let field = given.next()?;
    for second in given {
        let message = format!("a task cannot have both `{}` and `{}`", field.key, second.key);
        second.name().reject(message, Some("split it into two tasks".into()));
    }
    let parse = |value: &str| {
        let text = context.validate_vars(not_blank(field.key, value)?)?;
        match field.key {
            "run" => Ok(TaskAction::Run(text)),
            "prompt" => Ok(TaskAction::Prompt(text.into())),
            "goal" => Ok(TaskAction::Goal { goal: text, verify: Vec::new() }),
            _ => read_prompt_file(value, table.source(), context)
                .map(|text| TaskAction::Prompt(text.into())),
        }
    };
    Some(field.text().and_then(|text| text.parse(parse)))
}

fn read_prompt_file(
    name: &str,
    plan: &ConfigFile,
    context: &PlanContext,
) -> Result<String, String> {
    let path = plan.folder().join(context.values().text(name)?);
    if path.exists() && !path.is_file() {
        return Err(format!("`{name}` is not a regular file"));
    }
    let cannot_read = |error| format!("cannot read `{name}`, relative to the plan: {error}");
    context.validate_vars(not_blank(name, &read_text(&path).map_err(cannot_read)?)?)
}

/// Makes the task `id` from its own keys and the defaults, and reports keys that do not go together.
pub(super) fn draft_task<'a>(
    id: TomlString<'a>,
    own: WrittenTask<'a>,
    defaults: &WrittenTask<'a>,
    context: &PlanContext,
) -> DraftTask<'a> {
    id.parse(validate_task_id);
    let WrittenTask { action, values: mut task, given, mut needs } = own;
    let action = action.or_else(|| defaults.action.clone()).unwrap_or_else(|| {
        let hint = "give it `prompt`, `prompt_file`, `run` or `goal`";
        id.reject(format!("task `{}` has nothing to do", id.value), Some(hint.into()));
        None
    });
    task.id = TaskId::new(id.value);
    task.spec.action = action.unwrap_or(task.spec.action);
    if let TaskAction::Goal { verify, .. } = &mut task.spec.action {
        verify.clone_from(&defaults.values.spec.verify);
    }
    if !given.contains(&"changes") {
        task.spec.changes = task.spec.action.default_changes();
    }
    reject_keys_of_other_actions(&id, &mut task, &given);

    let agents = if given.contains(&"agent") { &task.agents } else { &defaults.values.agents };
    reject_choices_for_other_agents(&id, &task, agents);

    for key in TASK_KEYS.iter().filter(|key| defaults.has(key.name())) {
        let from = InheritFrom::Defaults { is_left_out: !given.contains(&key.name()) };
        key.inherit(&mut task, &defaults.values, from);
    }
    bind_choices(&mut task, &id);
    if !given.contains(&"needs") {
        // A task does not need itself, even if `needs` in `[defaults]` names it.
        task.spec.needs.retain(|need| need.as_str() != id.value);
        needs = defaults.needs.iter().filter(|need| need.value != id.value).cloned().collect();
    }
    let filled = context.is_template.then(|| id.parse(|_| fill(&task, context))).flatten();
    DraftTask { task: Arc::new(filled.unwrap_or(task)), id, needs }
}

/// Reports the keys that only a `run` task can have, or only another task. It resets them, so that they cause no
/// further problems.
fn reject_keys_of_other_actions(id: &TomlString, task: &mut Task, given: &[&str]) {
    if task.is_command() {
        let race = std::mem::take(&mut task.race).then_some("race");
        for key in race.iter().chain(given.iter().filter(|key| KEYS_FOR_AGENTS.contains(key))) {
            id.reject(format!("a `run` task has no agent, so `{key}` does not apply"), None);
        }
        task.agents.clear();
        (task.model, task.effort, task.escalate) = Default::default();
    } else if std::mem::take(&mut task.runs_as_user) {
        let hint = "for an agent, set `sandbox` in agents.toml".into();
        id.reject("only a `run` task can have sandbox = \"off\"", Some(hint));
    }
}

/// Reports a `model` or `effort` for an agent that is not among the task's `agents`, since it would have no effect.
/// A goal may name any agent, as its planner may.
fn reject_choices_for_other_agents(id: &TomlString, task: &Task, agents: &[AgentName]) {
    for (key, values) in [("model", &task.model), ("effort", &task.effort)] {
        for other in values.agents().filter(|name| !agents.contains(name) && !task.is_goal()) {
            let hint = format!(
                "a reviewer or an agent of `escalate` has the `{key}` of its table in agents.toml"
            );
            id.reject(
                format!("`{key}` names `{other}`, which is not in the task's `agent`"),
                Some(hint),
            );
        }
    }
}

fn bind_choices(task: &mut Task, place: &TomlString) {
    for (key, values) in [("model", &mut task.model), ("effort", &mut task.effort)] {
        if let Err((message, hint)) = values.bind(key, &task.agents) {
            place.reject(message, Some(hint));
        }
    }
}

/// Fills in a task's variables. A group stays a template, but if its items are a list, they are validated now.
fn fill(task: &Task, context: &PlanContext) -> Result<Task, String> {
    let Some(for_each) = &task.for_each else { return task.clone().filled(context.values()) };
    if task.is_goal() {
        return Err("a task cannot have both `goal` and `for_each`".into());
    }
    if let ItemSource::List(list) = &for_each.source {
        item_tasks(task, list, context.vars)?;
    }
    Ok(task.clone())
}
