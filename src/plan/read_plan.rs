//! Reads the top-level keys of `plan.toml` and its tables `[vars]`, `[merge]`, `[workspace]`, `[budget]`, `[deliver]`,
//! `[planner]` and `[permissions]`. `load` calls it, and it leaves the keys of tasks to `read_task`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::check::{CheckChangePolicy, KnownFailures};
use super::definition::{Budget, DeliverSettings, MergeSettings, Plan, WorkspaceSettings};
use super::project_paths::project_glob;
use super::read_task::{PlanContext, TaskKeys, TestKeys, draft_task, read_tasks};
use super::task::{Task, TaskAction};
use super::template::{TemplateValues, as_text};
use crate::agents::{AgentRegistry, PermissionRule};
use crate::config::{ConfigFile, TomlTable, not_blank, read_access};

/// The id of the single task in a plan that has only a goal.
const GOAL_TASK: &str = "plan";

/// The default of `[workspace] setup_when`.
const LOCKFILES: [&str; 13] = [
    "Cargo.lock",
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "go.sum",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "requirements*.txt",
    "Gemfile.lock",
    "composer.lock",
    "mix.lock",
];

/// Reads a plan, and reports its problems to `source`. `cli_vars` come from `--var`, and override the file's `[vars]`.
pub(super) fn read_plan(
    source: &ConfigFile,
    agents: Option<&AgentRegistry>,
    cli_vars: &[(String, String)],
) -> Option<Plan> {
    let entries = source.parse()?;
    let mut top = TomlTable::new(source, &entries);
    let file_vars = top.table("vars").into_iter().flat_map(|table| table.fields());
    let file_vars = file_vars.map(|field| (field.key.to_owned(), as_text(&field.json())));
    let vars: BTreeMap<_, _> = file_vars.chain(cli_vars.iter().cloned()).collect();
    let context = PlanContext { source, agents, vars: &vars, is_template: true };
    let values = context.values();

    let name =
        top.text("name").and_then(|name| name.parse(|name| values.text(&not_blank("name", name)?)));
    let goal = top.text("goal").filter(|goal| !goal.value.trim().is_empty());
    let mut defaults =
        top.table("defaults").map(|table| TaskKeys::read(table, &context)).unwrap_or_default();
    defaults
        .agents
        .get_or_insert_with(|| agents.map(AgentRegistry::default_agent).into_iter().collect());
    let tasks = read_tasks(&mut top, &defaults, &context).unwrap_or_else(|| {
        let Some(goal) = &goal else {
            let hint = r#"add [tasks.first] with prompt = "…", or a `goal` for a planner to split"#;
            source.report(0..0, "the plan has no tasks", Some(hint.into()));
            return Vec::new();
        };
        let action = TaskAction::Goal { goal: goal.value.into(), verify: Vec::new() };
        let keys = TaskKeys::for_action(action);
        vec![draft_task(goal.with_value(GOAL_TASK), keys, &defaults, &context).task]
    });

    let (deny, ask) = section(&mut top, "permissions", read_permissions);
    let file_stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
    let defaults = defaults.for_added_tasks(values).map_err(|message| {
        // A task that takes the bad default has reported it already.
        let table = top.fields().find(|field| field.key == "defaults");
        if let Some(table) = table.filter(|_| !source.has_reported(&message)) {
            table.name().reject(message, None);
        }
    });
    let defaults = defaults.ok();
    let default_tests =
        defaults.as_ref().map(|it| it.gates.tests.clone()).unwrap_or_default().into();
    let plan = Plan {
        name: name.unwrap_or(file_stem.into_owned()),
        goal: goal.and_then(|goal| goal.parse(|goal| values.text(goal))),
        tasks,
        defaults: defaults.map(Arc::new),
        merge: section(&mut top, "merge", |table| read_merge(table, values, &default_tests)),
        workspace: section(&mut top, "workspace", |table| read_workspace(table, values)),
        budget: section(&mut top, "budget", read_budget),
        deliver: section(&mut top, "deliver", |table| read_deliver(table, values)),
        planner: section(&mut top, "planner", |table| context.agents(&table.get("agent")?))
            .unwrap_or_default(),
        vars: vars.clone(),
        item_limit: None,
        deny,
        ask,
    };
    let workspace = top.fields().find(|field| field.key == "workspace" && plan.workspace.shared);
    if let Some(mode) = workspace.and_then(|field| field.table()?.text("mode")) {
        for key in keys_that_need_git(&plan) {
            mode.reject(
                format!("{key} needs git and worktrees, which a shared folder does without"),
                None,
            );
        }
    }
    top.finish();
    Some(plan)
}

/// Reads a table that may be left out, which is the same as leaving it empty.
fn section<T>(top: &mut TomlTable, key: &'static str, read: impl FnOnce(&mut TomlTable) -> T) -> T {
    let empty = toml::de::DeTable::new();
    let mut table = top.table(key).unwrap_or_else(|| top.sibling(&empty));
    let section = read(&mut table);
    table.finish();
    section
}

fn commands(
    table: &mut TomlTable,
    key: &'static str,
    values: TemplateValues,
) -> Option<Vec<String>> {
    table.list(key, |command| values.command(&not_blank(key, command)?))
}

fn keys_that_need_git(plan: &Plan) -> Vec<String> {
    let WorkspaceSettings { copy, setup, submodules, .. } = &plan.workspace;
    let of_plan = [
        (!copy.is_empty(), "[workspace] `copy`"),
        (!setup.is_empty(), "[workspace] `setup`"),
        (*submodules, "[workspace] `submodules`"),
        (plan.merge.verify.is_some(), "[merge] `verify`"),
        (plan.merge.tests.known_failures == KnownFailures::Allow, "[merge] `known_failures`"),
        (plan.deliver.per_task, "[deliver] `branches`"),
    ];
    let of_tasks = plan
        .tasks
        .iter()
        .filter_map(|task| Some(format!("{} in task `{}`", key_that_needs_git(task)?, task.id)));
    of_plan
        .iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, key)| (*key).to_owned())
        .chain(of_tasks)
        .collect()
}

/// The first key of `task` that cannot work in a shared folder, because it needs a disposable copy of the work.
pub fn key_that_needs_git(task: &Task) -> Option<&'static str> {
    let keys = [
        (task.race, "`race`"),
        (task.spec.prove.is_some(), "`prove`"),
        (task.gates.tests.known_failures == KnownFailures::Allow, "`known_failures`"),
        (task.gates.check_changes == CheckChangePolicy::Deny, "`check_changes`"),
        (!task.reviewers().is_empty(), "`review` by an agent"),
    ];
    keys.into_iter().find_map(|(is_set, key)| is_set.then_some(key))
}

fn read_merge(table: &mut TomlTable, values: TemplateValues, defaults: &TestKeys) -> MergeSettings {
    MergeSettings {
        verify: commands(table, "verify", values).filter(|commands| !commands.is_empty()),
        r#final: commands(table, "final", values),
        reruns: table.number("reruns", 0).unwrap_or(0),
        timeout: table.duration("timeout").unwrap_or(Duration::from_secs(3600)),
        tests: TestKeys::read(table, |glob| values.glob(&project_glob(glob)?)).or(defaults),
    }
}

fn read_workspace(table: &mut TomlTable, values: TemplateValues) -> WorkspaceSettings {
    let lockfiles = || LOCKFILES.iter().map(|name| format!("**/{name}")).collect();
    let glob = |glob: &str| values.glob(&project_glob(glob)?);
    WorkspaceSettings {
        shared: table.choice("mode", &[("worktree", false), ("shared", true)]).unwrap_or(false),
        copy: table.list("copy", glob).unwrap_or_default(),
        setup: commands(table, "setup", values).unwrap_or_default(),
        setup_when: table.list("setup_when", glob).unwrap_or_else(lockfiles),
        submodules: table.flag("submodules").unwrap_or(false),
        access: read_access(table, |text| values.text(text), |path| path.into()),
    }
}

fn read_deliver(table: &mut TomlTable, values: TemplateValues) -> DeliverSettings {
    DeliverSettings {
        per_task: table.choice("branches", &[("one", false), ("per-task", true)]).unwrap_or(false),
        on_task: commands(table, "on_task", values).unwrap_or_default(),
        on_finish: commands(table, "on_finish", values).unwrap_or_default(),
    }
}

fn read_budget(table: &mut TomlTable) -> Budget {
    Budget {
        usd: table.amount("usd"),
        tokens: table.number("tokens", 1),
        time: table.duration("time"),
    }
}

fn read_permissions(table: &mut TomlTable) -> (Vec<String>, Vec<String>) {
    for key in ["allow", "otherwise"] {
        if let Some(field) = table.get_forbidden(key) {
            let message = format!("a plan can only tighten permissions, so it cannot set `{key}`");
            field.name().reject(message, Some("move it to [permissions] in agents.toml".into()));
        }
    }
    let mut rules = |key| table.list(key, |rule| Ok(PermissionRule::parse(rule)?.to_string()));
    (rules("deny").unwrap_or_default(), rules("ask").unwrap_or_default())
}
