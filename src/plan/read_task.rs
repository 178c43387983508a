//! Reads the keys of each task, and combines them with `[defaults]`. `read_plan` and `planner_reply` call it.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::check::{CheckChangePolicy, KnownFailures, TestOptions};
use super::definition::MAX_TASKS;
use super::for_each::{item_tasks, read_for_each};
use super::project_paths::{project_glob, project_path};
use super::task::{
    ChangesPolicy, ForEach, ItemSource, ProveSettings, Reviewer, Task, TaskAction, TaskGates,
    TaskLimits, TaskSpec,
};
use super::task_order::{DraftTask, sort_by_needs};
use super::template::{TemplateValues, mentions_item};
use crate::agents::AgentRegistry;
use crate::config::{ConfigFile, TomlField, TomlString, TomlTable, not_blank, read_text};
use crate::ids::{AgentName, TaskId, validate_task_id};

/// What is needed to read the keys of a task: the file, the known agents and the plan's variables.
pub(super) struct PlanContext<'a> {
    pub source: &'a ConfigFile,
    /// `None` if the agents file could not be read. Agent names are then not checked.
    pub agents: Option<&'a AgentRegistry>,
    pub vars: &'a BTreeMap<String, String>,
    /// False for a planner's reply, in which braces are ordinary text.
    pub is_template: bool,
}

/// The keys of one task, or of `[defaults]`, as they were written. `None` is a key that was left out.
#[derive(Default)]
pub(super) struct TaskKeys<'a> {
    title: Option<String>,
    /// `Some(None)` is an action that was given, but reported as bad.
    action: Option<Option<TaskAction>>,
    needs: Option<Vec<TomlString<'a>>>,
    pub agents: Option<Vec<AgentName>>,
    outputs: Option<Vec<String>>,
    verify: Option<Vec<String>>,
    /// `Some(None)` is the project's root.
    dir: Option<Option<String>>,
    tests: TestKeys,
    check_changes: Option<CheckChangePolicy>,
    changes: Option<ChangesPolicy>,
    writes: Option<Vec<String>>,
    protect: Vec<String>,
    allow_secrets: Option<Vec<String>>,
    read_first: Vec<String>,
    retries: Option<u32>,
    timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    /// `Some(None)` turns off a default.
    review: Option<Option<Reviewer>>,
    race: Option<bool>,
    prove: Option<ProveSettings>,
    for_each: Option<ForEach>,
    locks: Option<Vec<String>>,
    approve: Option<bool>,
    wait_for: Option<Vec<String>>,
    runs_as_user: Option<bool>,
}

/// `test_report` and `known_failures`, which `[merge]` has too.
#[derive(Default)]
pub(super) struct TestKeys {
    report: Option<Vec<String>>,
    known_failures: Option<KnownFailures>,
}

impl TestKeys {
    pub fn read(table: &mut TomlTable, glob: impl Fn(&str) -> Result<String, String>) -> Self {
        let choices = [("allow", KnownFailures::Allow), ("deny", KnownFailures::Deny)];
        Self {
            report: table.list("test_report", glob),
            known_failures: table.choice("known_failures", &choices),
        }
    }

    pub fn or(self, defaults: &Self) -> TestOptions {
        TestOptions {
            report: or_default(self.report, &defaults.report).unwrap_or_default(),
            known_failures: self.known_failures.or(defaults.known_failures).unwrap_or_default(),
        }
    }
}

impl From<TestOptions> for TestKeys {
    fn from(options: TestOptions) -> Self {
        Self { report: Some(options.report), known_failures: Some(options.known_failures) }
    }
}

/// Reads the tables under `tasks`, sorted so that each comes after those that it needs. `None` if there are none.
pub(super) fn read_tasks<'a>(
    top: &mut TomlTable<'a>,
    defaults: &TaskKeys<'a>,
    context: &PlanContext,
) -> Option<Vec<Arc<Task>>> {
    let field = top.get("tasks")?;
    let Some(table) = field.table() else { return Some(Vec::new()) };
    let count = table.fields().len();
    if count > MAX_TASKS {
        field.name().reject(format!("the plan has {count} tasks; the limit is 100,000"), None);
        return Some(Vec::new());
    }
    let draft = |field: TomlField<'a>| {
        let keys = field.table().map(|table| TaskKeys::read(table, context));
        // If the task is not a table, that has been reported, so it is not also reported as having nothing to do.
        let keys = keys.unwrap_or(TaskKeys { action: Some(None), ..TaskKeys::default() });
        draft_task(field.name(), keys, defaults, context)
    };
    (count > 0).then(|| sort_by_needs(table.fields().map(draft).collect()))
}

impl PlanContext<'_> {
    pub fn values(&self) -> TemplateValues<'_> {
        TemplateValues { vars: self.vars, item: None }
    }

    /// Returns `value` unchanged, or fails if it uses an unknown variable.
    fn validate_vars(&self, value: String) -> Result<String, String> {
        if self.is_template { self.values().check(&value).map(|()| value) } else { Ok(value) }
    }

    /// Reads a list of agent and pod names, and expands each pod into its agents.
    pub fn agents(&self, field: &TomlField) -> Option<Vec<AgentName>> {
        let (names, agents) = (field.texts()?, self.agents?);
        if names.is_empty() {
            field.name().reject(format!("`{}` is empty", field.key), None);
        }
        let resolve = |written: &TomlString| {
            let name = written.parse(|name| self.values().text(name))?;
            let found = agents.resolve(&name);
            if found.is_empty() {
                written.with_value(&name).reject_unknown("agent", agents.names());
            }
            Some(found)
        };
        Some(distinct(names.iter().filter_map(resolve).flatten()))
    }
}

impl<'a> TaskKeys<'a> {
    pub fn for_action(action: TaskAction) -> Self {
        Self { action: Some(Some(action)), ..Self::default() }
    }

    /// Called on `[defaults]`: the template for tasks that are added during the run. It has the keys that
    /// apply to any prompt, and leaves out the values that mention an item.
    pub fn for_added_tasks(&self, values: TemplateValues) -> Result<Task, String> {
        let without_items =
            |list: &[String]| list.iter().filter(|it| !mentions_item(it)).cloned().collect();
        let built_in = Task::new(TaskId::new(""), TaskAction::Prompt(String::new()));
        let task = Task {
            title: self.title.clone().filter(|title| !mentions_item(title)),
            race: self.race.unwrap_or(false),
            spec: TaskSpec {
                needs: distinct(self.needs.iter().flatten().map(|need| TaskId::new(need.value))),
                outputs: without_items(self.outputs.as_deref().unwrap_or_default()),
                verify: without_items(self.verify.as_deref().unwrap_or_default()),
                dir: self.dir.clone().flatten().filter(|dir| !mentions_item(dir)),
                changes: self.changes.unwrap_or(built_in.spec.changes),
                writes: self.writes.as_deref().map(without_items),
                protect: without_items(&self.protect),
                read_first: without_items(&self.read_first),
                prove: self.prove.clone().filter(|prove| {
                    !prove.tests.iter().chain([&prove.run]).any(|it| mentions_item(it))
                }),
                ..built_in.spec
            },
            gates: TaskGates {
                tests: TestOptions {
                    report: without_items(self.tests.report.as_deref().unwrap_or_default()),
                    known_failures: self.tests.known_failures.unwrap_or_default(),
                },
                check_changes: self.check_changes.unwrap_or_default(),
                allow_secrets: without_items(self.allow_secrets.as_deref().unwrap_or_default()),
                review: self.review.clone().flatten(),
                locks: without_items(self.locks.as_deref().unwrap_or_default()),
                approve: self.approve.unwrap_or(false),
                wait_for: without_items(self.wait_for.as_deref().unwrap_or_default()),
            },
            limits: TaskLimits {
                retries: self.retries.unwrap_or(built_in.limits.retries),
                timeout: self.timeout.unwrap_or(built_in.limits.timeout),
                idle_timeout: self.idle_timeout.unwrap_or(built_in.limits.idle_timeout),
            },
            ..built_in
        };
        values.fill(&task)
    }

    pub fn read(mut table: TomlTable<'a>, context: &PlanContext) -> Self {
        let changes = [
            ("required", ChangesPolicy::Required),
            ("optional", ChangesPolicy::Optional),
            ("none", ChangesPolicy::None),
        ];
        let check_changes = [
            ("ask", CheckChangePolicy::Ask),
            ("allow", CheckChangePolicy::Allow),
            ("deny", CheckChangePolicy::Deny),
        ];
        let path = |path: &str| context.validate_vars(project_path(path)?);
        let glob = |glob: &str| context.validate_vars(project_glob(glob)?);
        let text =
            |key: &'static str| move |text: &str| context.validate_vars(not_blank(key, text)?);
        let folder = |dir: &str| match dir {
            "." | "./" => Ok(None),
            dir => path(&not_blank("dir", dir)?).map(Some),
        };
        let action = read_action(&mut table, context);
        let agent = table.get("agent");
        if let (Some(Some(TaskAction::Run(_))), Some(agent)) = (&action, &agent) {
            agent.name().reject("a `run` task has no agent", Some("remove this key".into()));
        }
        let prove = |field: TomlField| {
            let mut table = field.table()?;
            let tests = table.list("tests", glob);
            let run = table.text("run").and_then(|run| run.parse(text("run")));
            table.finish();
            let prove = tests.zip(run).map(|(tests, run)| ProveSettings { tests, run });
            prove.or_else(|| field.expected("{ tests = GLOBS, run = COMMAND }"))
        };
        let review = |field: TomlField| match field.json() {
            off if off == false => Some(None),
            user if user == "user" => Some(Some(Reviewer::User)),
            _ => Some(Some(Reviewer::Agents(context.agents(&field)?))),
        };
        let keys = Self {
            title: table.text("title").and_then(|title| title.parse(text("title"))),
            action,
            agents: agent.and_then(|field| context.agents(&field)),
            needs: table.texts("needs"),
            outputs: table.list("outputs", path),
            verify: table.list("verify", text("verify")),
            dir: table.text("dir").and_then(|dir| dir.parse(folder)),
            tests: TestKeys::read(&mut table, glob),
            check_changes: table.choice("check_changes", &check_changes),
            changes: table.choice("changes", &changes),
            writes: table.list("writes", glob),
            protect: table.list("protect", glob).unwrap_or_default(),
            allow_secrets: table.list("allow_secrets", glob),
            read_first: table.list("read_first", path).unwrap_or_default(),
            retries: table.number("retries", 0),
            timeout: table.duration("timeout"),
            idle_timeout: table.duration("idle_timeout"),
            review: table.get("review").and_then(review),
            race: table.flag("race"),
            prove: table.get("prove").and_then(prove),
            for_each: read_for_each(&mut table, context.values()),
            locks: table.list("locks", text("locks")),
            approve: table.flag("approve"),
            wait_for: table.list("wait_for", text("wait_for")),
            runs_as_user: table.choice("sandbox", &[("auto", false), ("off", true)]),
        };
        table.finish();
        keys
    }
}

fn read_action(table: &mut TomlTable, context: &PlanContext) -> Option<Option<TaskAction>> {
    let mut given =
        ["prompt", "prompt_file", "run", "goal"].map(|key| table.get(key)).into_iter().flatten();
    let field = given.next()?;
    for second in given {
        let message = format!("a task cannot have both `{}` and `{}`", field.key, second.key);
        second.name().reject(message, Some("split it into two tasks".into()));
    }
    let parse = |value: &str| {
        let text = context.validate_vars(not_blank(field.key, value)?)?;
        match field.key {
            "run" => Ok(TaskAction::Run(text)),
            "prompt" => Ok(TaskAction::Prompt(text)),
            "goal" => Ok(TaskAction::Goal { goal: text, verify: Vec::new() }),
            _ => {
                let path = context.source.folder().join(context.values().text(value)?);
                if path.exists() && !path.is_file() {
                    return Err(format!("`{value}` is not a regular file"));
                }
                let cannot_read =
                    |error| format!("cannot read `{value}`, relative to the plan: {error}");
                context
                    .validate_vars(not_blank(value, &read_text(&path).map_err(cannot_read)?)?)
                    .map(TaskAction::Prompt)
            }
        }
    };
    Some(field.text().and_then(|text| text.parse(parse)))
}

/// Makes the task `id` from its own keys and the defaults, and reports keys that do not go together.
pub(super) fn draft_task<'a>(
    id: TomlString<'a>,
    keys: TaskKeys<'a>,
    defaults: &TaskKeys<'a>,
    context: &PlanContext,
) -> DraftTask<'a> {
    id.parse(validate_task_id);
    let action = or_default(keys.action, &defaults.action).unwrap_or_else(|| {
        let hint = "give it `prompt`, `prompt_file`, `run` or `goal`";
        id.reject(format!("task `{}` has nothing to do", id.value), Some(hint.into()));
        None
    });
    let built_in = Task::new(
        TaskId::new(id.value),
        match action.unwrap_or(TaskAction::Prompt(String::new())) {
            TaskAction::Goal { goal, .. } => {
                TaskAction::Goal { goal, verify: defaults.verify.clone().unwrap_or_default() }
            }
            action => action,
        },
    );
    // A task does not need itself, even if `needs` in `[defaults]` names it.
    let default_needs = defaults.needs.iter().flatten().filter(|need| need.value != id.value);
    let needs = keys.needs.unwrap_or_else(|| default_needs.cloned().collect());
    let has_agent = !built_in.is_command();
    for (key, _) in
        [("race", keys.race == Some(true)), ("idle_timeout", keys.idle_timeout.is_some())]
            .iter()
            .filter(|(_, is_set)| *is_set && !has_agent)
    {
        id.reject(format!("a `run` task has no agent, so `{key}` does not apply"), None);
    }
    if has_agent && keys.runs_as_user == Some(true) {
        let hint = "for an agent, set `sandbox` in agents.toml".into();
        id.reject("only a `run` task can have sandbox = \"off\"", Some(hint));
    }
    let task = Task {
        title: or_default(keys.title, &defaults.title),
        agents: or_default(keys.agents, &defaults.agents).filter(|_| has_agent).unwrap_or_default(),
        race: has_agent && keys.race.or(defaults.race).unwrap_or(false),
        for_each: or_default(keys.for_each, &defaults.for_each),
        runs_as_user: !has_agent && keys.runs_as_user.or(defaults.runs_as_user).unwrap_or(false),
        spec: TaskSpec {
            needs: distinct(needs.iter().map(|need| TaskId::new(need.value))),
            outputs: or_default(keys.outputs, &defaults.outputs).unwrap_or_default(),
            verify: or_default(keys.verify, &defaults.verify).unwrap_or_default(),
            dir: or_default(keys.dir, &defaults.dir).flatten(),
            changes: keys.changes.or(defaults.changes).unwrap_or(built_in.spec.changes),
            writes: or_default(keys.writes, &defaults.writes),
            protect: distinct(defaults.protect.iter().cloned().chain(keys.protect)),
            read_first: distinct(
                defaults.read_first.iter().filter(|_| has_agent).cloned().chain(keys.read_first),
            ),
            prove: or_default(keys.prove, &defaults.prove),
            ..built_in.spec
        },
        gates: TaskGates {
            tests: keys.tests.or(&defaults.tests),
            check_changes: keys.check_changes.or(defaults.check_changes).unwrap_or_default(),
            allow_secrets: or_default(keys.allow_secrets, &defaults.allow_secrets)
                .unwrap_or_default(),
            review: or_default(keys.review, &defaults.review).flatten(),
            locks: or_default(keys.locks, &defaults.locks).unwrap_or_default(),
            approve: keys.approve.or(defaults.approve).unwrap_or(false),
            wait_for: or_default(keys.wait_for, &defaults.wait_for).unwrap_or_default(),
        },
        limits: TaskLimits {
            retries: keys.retries.or(defaults.retries).unwrap_or(built_in.limits.retries),
            timeout: keys.timeout.or(defaults.timeout).unwrap_or(built_in.limits.timeout),
            idle_timeout: keys
                .idle_timeout
                .or(defaults.idle_timeout)
                .unwrap_or(built_in.limits.idle_timeout),
        },
        ..built_in
    };
    let filled = context.is_template.then(|| id.parse(|_| fill(&task, context))).flatten();
    DraftTask { task: Arc::new(filled.unwrap_or(task)), id, needs }
}

/// Fills in a task's variables. A group stays a template, but if its items are a list, they are validated now.
fn fill(task: &Task, context: &PlanContext) -> Result<Task, String> {
    let Some(for_each) = &task.for_each else { return context.values().fill(task) };
    if task.is_goal() {
        return Err("a task cannot have both `goal` and `for_each`".into());
    }
    if let ItemSource::List(list) = &for_each.source {
        item_tasks(task, list, context.vars)?;
    }
    Ok(task.clone())
}

fn or_default<T: Clone>(own: Option<T>, default: &Option<T>) -> Option<T> {
    own.or_else(|| default.clone())
}

fn distinct<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
