//! `plan.toml`: everything but the keys of a task.

use std::sync::Arc;
use std::time::Duration;

use super::paths::project_glob;
use super::table::Table;
use super::task::{Draft, TaskKeys};
use super::{Agents, Rule, Source, graph};
use crate::event::{Budget, Merge, Plan, Workspace};

const MOST_TASKS: usize = 100_000;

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

/// `agents` is absent when that file could not be read; its names are then taken on trust.
pub(super) fn read(source: &Source, agents: Option<&Agents>) -> Option<Plan> {
    let entries = source.parse()?;
    let mut top = Table::new(source, &entries);
    let name = top.string("name");
    let goal = top.string("goal");
    let defaults = top.table("defaults").map(|table| TaskKeys::read(table, source, agents));
    let mut defaults = defaults.unwrap_or_default();
    defaults.fall_back_to(agents);

    let mut drafts: Vec<Draft> = Vec::new();
    let tasks = top.get("tasks");
    match tasks.as_ref().map(|field| (field, field.table())) {
        Some((field, Some(table))) if table.fields().len() > MOST_TASKS => {
            let message =
                format!("the plan has {} tasks; the limit is 100,000", table.fields().len());
            field.name().reject(message, None);
        }
        Some((_, Some(table))) if table.fields().len() > 0 => {
            drafts.extend(table.fields().map(|field| {
                let keys = field.table().map(|table| TaskKeys::read(table, source, agents));
                Draft::new(field.name(), keys, &defaults)
            }));
        }
        Some((_, None)) => {}
        _ => {
            let hint = r#"add one: [tasks.first] and, under it, prompt = "…""#;
            source.report(0..0, "the plan has no tasks", Some(hint.into()));
        }
    }

    let (deny, ask) = section(&mut top, "permissions", read_permissions);
    let file_stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
    let plan = Plan {
        name: name.unwrap_or(file_stem.into_owned()),
        goal,
        tasks: graph::order(drafts).into_iter().map(Arc::new).collect(),
        merge: section(&mut top, "merge", read_merge),
        workspace: section(&mut top, "workspace", read_workspace),
        budget: section(&mut top, "budget", read_budget),
        deny,
        ask,
    };
    top.finish();
    Some(plan)
}

/// Reads a table that may be left out, which is the same as leaving it empty.
fn section<T>(top: &mut Table, key: &'static str, read: fn(&mut Table) -> T) -> T {
    let empty = toml::de::DeTable::new();
    let mut table = top.table(key).unwrap_or_else(|| top.sibling(&empty));
    let section = read(&mut table);
    table.finish();
    section
}

fn read_merge(table: &mut Table) -> Merge {
    Merge {
        verify: table.commands("verify").filter(|commands| !commands.is_empty()),
        r#final: table.commands("final"),
        reruns: table.number("reruns", 0).unwrap_or(0),
        timeout: table.duration("timeout").unwrap_or(Duration::from_secs(3600)),
    }
}

fn read_workspace(table: &mut Table) -> Workspace {
    table.choice("mode", &[("worktree", ())]);
    let lockfiles = || LOCKFILES.iter().map(|name| format!("**/{name}")).collect();
    Workspace {
        copy: table.list("copy", project_glob).unwrap_or_default(),
        setup: table.commands("setup").unwrap_or_default(),
        setup_when: table.list("setup_when", project_glob).unwrap_or_else(lockfiles),
        submodules: table.flag("submodules").unwrap_or(false),
    }
}

fn read_budget(table: &mut Table) -> Budget {
    Budget {
        usd: table.amount("usd"),
        tokens: table.number("tokens", 1),
        time: table.duration("time"),
    }
}

fn read_permissions(table: &mut Table) -> (Vec<String>, Vec<String>) {
    for key in ["allow", "otherwise"] {
        if let Some(field) = table.get(key) {
            let message = format!("a plan can only tighten permissions, so it cannot set `{key}`");
            field.name().reject(message, Some("move it to [permissions] in agents.toml".into()));
        }
    }
    let mut rules = |key| table.list(key, |rule| Ok(Rule::parse(rule)?.to_string()));
    (rules("deny").unwrap_or_default(), rules("ask").unwrap_or_default())
}
