//! Reads the top-level keys of `plan.toml` and its tables `[vars]`, `[merge]`, `[workspace]`, `[budget]`,
//! `[planner]` and `[permissions]`. `load` calls it, and it leaves the keys of tasks to `read_task`, and
//! `[deliver]` to `deliver`. What the plan leaves out is taken from the project's `orchestrate.toml`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;
use strum::{IntoStaticStr, VariantArray};

use super::check::{CheckChangePolicy, KnownFailures, TestOptions};
use super::definition::{Budget, MergeSettings, Plan, WorkspaceSettings};
use super::deliver::read_deliver;
use super::key_forms::PlanContext;
use super::project_paths::project_glob;
use super::project_settings::{
    KEYS_OF_ONE_TASK, ProjectSettings, SETTINGS_FILE, SETTINGS_TABLES, SettingsFile,
};
use super::read_task::{WrittenTask, draft_task, read_tasks};
use super::spend_limit::SpendLimit;
use super::task::{Task, TaskAction};
use super::task_order::sort_by_needs;
use super::template::{TemplateValues, as_text};
use crate::agents::{AgentRegistry, PermissionRule, RuleList};
use crate::config::{
    Access, ConfigFile, KeyReader, TomlField, TomlTable, file_schema, list_schema, not_blank,
    read_access,
};
use crate::ids::AgentName;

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

/// `[workspace] mode`.
#[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum WorkspaceMode {
    Worktree,
    Shared,
}

/// Reads a plan, and reports its problems to `source`. `cli_vars` come from `--var`, and override the file's `[vars]`.
pub(super) fn read_plan(
    source: &ConfigFile,
    settings: Option<&SettingsFile>,
    agents: Option<&AgentRegistry>,
    cli_vars: &[(String, String)],
) -> Option<Plan> {
    let parsed = settings.and_then(|file| Some((file, file.source.parse()?)));
    let settings = parsed.as_ref().map(|(file, entries)| ProjectSettings::new(file, entries));
    let (settings, entries) = (settings.unwrap_or_default(), source.parse()?);
    let top = TomlTable::new(source, &entries);
    Some(top.read(|top| read_top_level(top, &settings, agents, cli_vars)))
}

/// The JSON Schema of `plan.toml`, for editors.
pub static PLAN_SCHEMA: LazyLock<String> = LazyLock::new(|| {
    file_schema("plan.toml", "The tasks of an orchestrate run.", |top| {
        read_top_level(top, &ProjectSettings::default(), None, &[])
    })
});

/// The JSON Schema of `orchestrate.toml`, which is a part of that of a plan.
pub fn settings_schema() -> String {
    let mut schema: serde_json::Value = PLAN_SCHEMA.parse().expect("it was written as JSON");
    schema["title"] = SETTINGS_FILE.into();
    schema["description"] = "The settings that every plan of a project starts from.".into();
    if let Some(tables) = schema["properties"].as_object_mut() {
        tables.retain(|name, _| SETTINGS_TABLES.contains(&name.as_str()));
    }
    if let Some(keys) = schema["properties"]["defaults"]["properties"].as_object_mut() {
        keys.retain(|name, _| !KEYS_OF_ONE_TASK.contains(&name.as_str()));
    }
    format!("{schema:#}")
}

fn read_top_level<'a>(
    top: &mut TomlTable<'a>,
    settings: &ProjectSettings<'a>,
    agents: Option<&AgentRegistry>,
    cli_vars: &[(String, String)],
) -> Plan {
    let source = top.source();
    let file_vars = top
        .key("vars", "Values for {{vars.NAME}}. --var overrules them.")
        .field(|| json!({ "type": "object" }));
    let file_vars =
        file_vars.and_then(|field| field.table()).into_iter().flat_map(|it| it.fields());
    let file_vars = file_vars.map(|field| (field.key.to_owned(), as_text(&field.json())));
    let vars: BTreeMap<_, _> = file_vars.chain(cli_vars.iter().cloned()).collect();
    let context = PlanContext { agents, vars: &vars, is_template: true, filled_bytes: 0.into() };
    let values = context.values();

    let name = top.key("name", "Names the runs. By default, the file's stem.").text();
    let name = name.and_then(|name| name.parse(|name| values.text(&not_blank("name", name)?)));
    let goal = top
        .key("goal", "Context for every task. With no tasks, a planner writes them.")
        .text()
        .filter(|goal| !goal.value.trim().is_empty());
    let recurring = top
        .key("recurring", "Each `run` continues one standing run, with today's items and base.")
        .flag()
        .unwrap_or(false);
    let defaults_field = top
        .key("defaults", "Task keys that hold for every task.")
        .field(|| WrittenTask::schema(&context));
    let project_defaults = read_defaults(settings.field("defaults"), None, &context);
    let defaults = read_defaults(defaults_field.as_ref(), Some(&project_defaults), &context);
    let mut tasks = read_tasks(top, &defaults, &context).unwrap_or_else(|| {
        let Some(goal) = &goal else {
            let hint = r#"add [tasks.first] with prompt = "…", or a `goal` for a planner to split"#;
            source.report(0..0, "the plan has no tasks", Some(hint.into()));
            return Vec::new();
        };
        let action = TaskAction::Goal { goal: goal.value.into(), verify: Vec::new() };
        let own = WrittenTask::with_action(Some(Some(action)));
        sort_by_needs(vec![draft_task(goal.with_value(GOAL_TASK), own, &defaults, &context)])
    });
    // A round with nothing to do is no failure.
    for task in tasks.iter_mut().filter(|task| recurring && task.for_each.is_some()) {
        Arc::make_mut(task).for_each.iter_mut().for_each(|for_each| for_each.allow_empty = true);
    }
    let defaults = defaults.for_queued_tasks(&context).inspect_err(|message| {
        let place = defaults_field.as_ref().or(settings.field("defaults"));
        // A task that takes the bad default has reported it already.
        if let Some(field) = place.filter(|_| !source.has_reported(message)) {
            field.name().reject(message, None);
        }
    });
    let default_tests = defaults.as_ref().map(|it| it.gates.tests.clone()).unwrap_or_default();

    let (deny, ask) = top
        .key("permissions", "Rules added to those of agents.toml. A plan can only tighten them.")
        .table(read_permissions);
    let file_stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
    let plan = Plan {
        name: name.unwrap_or(file_stem.into_owned()),
        goal: goal.and_then(|goal| goal.parse(|goal| values.text(goal))),
        recurring,
        defaults: defaults.ok().map(Arc::new),
        merge: top
            .key("merge", "The checks of the run's branch.")
            .table_over(settings.table("merge"), |table| read_merge(table, values, &default_tests)),
        workspace: top
            .key("workspace", "Where tasks work.")
            .table_over(settings.table("workspace"), |table| read_workspace(table, values)),
        budget: top
            .key("budget", "Limits that pause the run. They count across resumes.")
            .table(read_budget),
        deliver: top
            .key("deliver", "What becomes of landed work.")
            .table_over(settings.table("deliver"), |table| read_deliver(table, values, &tasks)),
        tasks,
        planner: top
            .key("planner", "Who splits goals.")
            .table(|table| read_planner(table, &context)),
        vars: vars.clone(),
        item_limit: None,
        deny,
        ask,
    };
    check_shared_mode(top, settings, &plan);
    check_delivery(top, settings, &plan);
    if let Some(agents) = agents {
        settings.check_trust(top, &plan, agents);
    }
    plan
}

/// Reads the `[defaults]` of the project, or those of a plan over those of the `project`.
fn read_defaults<'a>(
    field: Option<&TomlField<'a>>,
    project: Option<&WrittenTask<'a>>,
    context: &PlanContext,
) -> WrittenTask<'a> {
    let mut defaults = match field.and_then(TomlField::table) {
        Some(table) => table.read(|table| WrittenTask::read(table, context)),
        None => WrittenTask::with_action(None),
    };
    let is_cleared = |key: &str| {
        field.and_then(|field| field.table()?.find(key)).is_some_and(|it| it.is_empty_list())
    };
    match (project, context.agents) {
        (Some(project), _) => defaults.inherit_from(project, is_cleared),
        (None, Some(agents)) => defaults.fall_back_on(agents.default_agent()),
        (None, None) => {}
    }
    if let Some(field) = field {
        defaults.bind_choices(&field.name());
    }
    defaults
}

/// Reports the keys that cannot work in a shared folder, if the plan has one.
fn check_shared_mode<'a>(top: &TomlTable<'a>, settings: &ProjectSettings<'a>, plan: &Plan) {
    let mode = plan.workspace.shared.then(|| settings.in_effect(top, "workspace", "mode"));
    let Some(mode) = mode.flatten().and_then(|field| field.text()) else { return };
    let hint = settings.field("workspace").map(|_| {
        format!("if the key comes from {SETTINGS_FILE}, overrule it in the plan, as in setup = []")
    });
    for key in keys_that_need_git(plan) {
        let message = format!("{key} needs git and worktrees, which a shared folder does without");
        mode.reject(message, hint.clone());
    }
}

/// Reports what is wrong between `[deliver]` and the rest of the plan.
fn check_delivery<'a>(top: &TomlTable<'a>, settings: &ProjectSettings<'a>, plan: &Plan) {
    if let Some(field) = top.find("recurring").filter(|_| plan.recurring && !plan.deliver.per_task)
    {
        let hint = "add branches = \"per-task\" under [deliver]".into();
        field.name().reject("a recurring plan needs a branch for each task", Some(hint));
    }
    let branch =
        plan.deliver.branch.as_ref().and_then(|_| settings.in_effect(top, "deliver", "branch"));
    if let Some(template) = branch.and_then(|field| field.text()) {
        template.parse(|_| plan.check_branch_names());
    }
}

fn commands(key: KeyReader, values: TemplateValues) -> Option<Vec<String>> {
    let name = key.name;
    key.list(|command| values.command(&not_blank(name, command)?))
}

fn globs(key: KeyReader, values: TemplateValues) -> Option<Vec<String>> {
    key.list(|glob| values.glob(&project_glob(glob)?))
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
        (plan.deliver.feedback.is_some(), "[deliver] `feedback`"),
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
        (task.commit_message.is_some(), "`commit_message`"),
        (task.spec.prove.is_some(), "`prove`"),
        (task.gates.tests.known_failures == KnownFailures::Allow, "`known_failures`"),
        (task.gates.check_changes == CheckChangePolicy::Deny, "`check_changes`"),
        (!task.reviewers().is_empty(), "`review` by an agent"),
    ];
    keys.into_iter().find_map(|(is_set, key)| is_set.then_some(key))
}

fn read_merge(
    table: &mut TomlTable,
    values: TemplateValues,
    defaults: &TestOptions,
) -> MergeSettings {
    let verify = table.key(
        "verify",
        "Must pass on each commit that the branch moves to, beside the `verify` of the \
                 tasks that are landing.",
    );
    let verify = commands(verify, values).filter(|commands| !commands.is_empty());
    let r#final = table.key(
        "final",
        "Must pass on the tip at the end, in a clean worktree. By default each task's \
                 `verify`. [merge] `verify` must pass too.",
    );
    let r#final = commands(r#final, values);
    let reruns = table.key("reruns", "How often a failed check is run again.").number_or(0, 0);
    let timeout = table
        .key("timeout", "The limit for each command of [merge] and [deliver].")
        .duration_or(Duration::from_secs(3600));
    let report = table.key(
        "test_report",
        "Globs of the JUnit XML files that these commands write. By default, those of \
                 [defaults].",
    );
    let report = globs(report, values).unwrap_or_else(|| defaults.report.clone());
    let known_failures = table.key(
        "known_failures",
        "Whether a test that also fails on the base may fail in these commands. By \
                 default, as in [defaults].",
    );
    let known_failures = known_failures.choice().unwrap_or(defaults.known_failures);
    MergeSettings {
        verify,
        r#final,
        reruns,
        timeout,
        tests: TestOptions { report, known_failures },
    }
}

fn read_workspace(table: &mut TomlTable, values: TemplateValues) -> WorkspaceSettings {
    let lockfiles = || LOCKFILES.iter().map(|name| format!("**/{name}")).collect();
    let mode = table
        .key("mode", "A git worktree for each seat, or the project's own folder for all.")
        .choice_or(WorkspaceMode::Worktree);
    let copy = table.key("copy", "Globs of untracked files to copy in from the checkout.");
    let copy = globs(copy, values).unwrap_or_default();
    let setup = table.key("setup", "Commands that prepare each worktree.");
    let setup = commands(setup, values).unwrap_or_default();
    let setup_when = table.key(
        "setup_when",
        "Globs of tracked files whose change repeats the setup. By default, the usual \
                 lockfiles.",
    );
    let setup_when = globs(setup_when, values).unwrap_or_else(lockfiles);
    let submodules =
        table.key("submodules", "Whether to check out submodules.").flag().unwrap_or(false);
    let reuse = "Whether worktrees are kept for later runs, and share the result of one `setup`.";
    let never_reuses = !table.key("reuse", reuse).flag().unwrap_or(true);
    let (who, base) = ("whatever runs in a worktree", "the project's root");
    let access_in = |table: &mut TomlTable| {
        read_access(table, who, base, |text| values.text(text), |path| path.into())
    };
    let mut access = access_in(table);
    // A plan that closes one more path does not mean to open those that the project closes.
    let unreadable = table.base().map(|project| access_in(project).unreadable).unwrap_or_default();
    if !access.unreadable.is_empty() {
        access.extend(&Access { unreadable, ..Access::default() });
    }
    let shared = mode == WorkspaceMode::Shared;
    WorkspaceSettings { copy, setup, setup_when, submodules, never_reuses, shared, access }
}

fn read_budget(table: &mut TomlTable) -> Budget {
    Budget {
        spend: SpendLimit::read(table),
        time: table.key("time", "Running time, such as \"2h\".").duration(),
    }
}

fn read_planner(table: &mut TomlTable, context: &PlanContext) -> Vec<AgentName> {
    let agent =
        table.key("agent", "Agents or pods. By default, those of the goal.").field(list_schema);
    agent.and_then(|field| context.agents(&field)).unwrap_or_default()
}

fn read_permissions(table: &mut TomlTable) -> (Vec<String>, Vec<String>) {
    for key in ["allow", "otherwise"] {
        if let Some(field) = table.get_forbidden(key) {
            let message = format!("a plan can only tighten permissions, so it cannot set `{key}`");
            field.name().reject(message, Some("move it to [permissions] in agents.toml".into()));
        }
    }
    let mut rules =
        |list: RuleList| list.read(table).iter().map(PermissionRule::to_string).collect();
    (rules(RuleList::Deny), rules(RuleList::Ask))
}
