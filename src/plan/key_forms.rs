//! The forms that the value of a task key can have, such as a switch or a list of globs. Each says how the value is
//! read, and how its placeholders are filled in. A row of `task_keys` picks one.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantArray};

use super::per_agent::PerAgent;
use super::project_paths::{project_glob, project_path};
use super::spend_limit::SpendLimit;
use super::task::{ChangesPolicy, ForEach, ItemSource, ProveSettings, Reviewer};
use super::template::{Syntax, TemplateFiller, TemplateValues};
use crate::agents::AgentRegistry;
use crate::config::{
    Choice, KeyReader, TomlField, TomlString, TomlTable, list_schema, not_blank, table_schema,
};
use crate::ids::{AgentName, TaskId};

/// What is needed to read the keys of a task, apart from its table.
pub(super) struct PlanContext<'a> {
    /// `None` if the agents file could not be read. Agent names are then not checked.
    pub agents: Option<&'a AgentRegistry>,
    pub vars: &'a BTreeMap<String, String>,
    /// False for a planner's reply, in which braces are ordinary text.
    pub is_template: bool,
    /// The size of the values that have been filled in outside the tasks.
    pub filled_bytes: Cell<usize>,
}

/// How a value of the type `T` is written in a plan.
pub(super) struct KeyForm<T> {
    /// Its last argument is the key's built-in default, for the schema.
    pub read: fn(KeyReader, &PlanContext, T) -> Option<T>,
    pub fill: fn(&mut T, TemplateFiller) -> Result<(), String>,
}

pub(super) const FLAG: KeyForm<bool> = without_templates(|key, _, _| key.flag());

pub(super) const COUNT: KeyForm<u32> =
    without_templates(|key, _, default| key.showing_default(default).number(0));

pub(super) const DURATION: KeyForm<Duration> =
    without_templates(|key, _, default| key.showing_duration(default).duration());

pub(super) const fn choice<T: Choice>() -> KeyForm<T> {
    without_templates(|key, _, default| key.showing_default(Into::<&str>::into(default)).choice())
}

/// The schema names no default for it, because that depends on the task's action.
pub(super) const CHANGES: KeyForm<ChangesPolicy> = without_templates(|key, _, _| key.choice());

/// True for `"off"`.
pub(super) const SANDBOX: KeyForm<bool> = without_templates(|key, _, _| {
    #[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
    #[strum(serialize_all = "snake_case")]
    enum TaskSandbox {
        Auto,
        Off,
    }
    Some(key.showing_default("auto").choice::<TaskSandbox>()? == TaskSandbox::Off)
});

pub(super) const TEXT: KeyForm<Option<String>> = KeyForm {
    read: |key, context, _| read_text(key, context).map(Some),
    fill: |text, filler| filler.fill_optional(text, Syntax::Text),
};

pub(super) const COMMAND: KeyForm<Option<String>> =
    KeyForm { fill: |command, filler| filler.fill_optional(command, Syntax::Command), ..TEXT };

pub(super) const TEXTS: KeyForm<Vec<String>> = KeyForm {
    read: |key, context, _| read_texts(key, context),
    fill: |texts, filler| filler.fill_list(texts, Syntax::Text),
};

pub(super) const COMMANDS: KeyForm<Vec<String>> =
    KeyForm { fill: |commands, filler| filler.fill_list(commands, Syntax::Command), ..TEXTS };

pub(super) const PATHS: KeyForm<Vec<String>> = KeyForm {
    read: |key, context, _| key.list(|path| context.validate_vars(project_path(path)?)),
    fill: |paths, filler| filler.fill_list(paths, Syntax::Path),
};

pub(super) const DISTINCT_PATHS: KeyForm<Vec<String>> = KeyForm {
    read: |key, context, default| (PATHS.read)(key, context, default).map(distinct),
    ..PATHS
};

pub(super) const GLOBS: KeyForm<Vec<String>> = KeyForm {
    read: |key, context, _| read_globs(key, context),
    fill: |globs, filler| filler.fill_list(globs, Syntax::Glob),
};

pub(super) const DISTINCT_GLOBS: KeyForm<Vec<String>> =
    KeyForm { read: |key, context, _| read_globs(key, context).map(distinct), ..GLOBS };

/// For a key where an empty list differs from no list.
pub(super) const OPTIONAL_GLOBS: KeyForm<Option<Vec<String>>> = KeyForm {
    read: |key, context, _| read_globs(key, context).map(Some),
    fill: |globs, filler| globs.iter_mut().try_for_each(|it| filler.fill_list(it, Syntax::Glob)),
};

/// `None` is the project's root.
pub(super) const FOLDER: KeyForm<Option<String>> = KeyForm {
    read: |key, context, _| {
        let name = key.name;
        key.text()?.parse(|dir| match dir {
            "." | "./" => Ok(None),
            dir => context.validate_vars(project_path(&not_blank(name, dir)?)?).map(Some),
        })
    },
    fill: |dir, filler| filler.fill_optional(dir, Syntax::Path),
};

pub(super) const TASK_IDS: KeyForm<Vec<TaskId>> =
    without_templates(|key, _, _| key.list(|id| Ok(TaskId::new(id))).map(distinct));

pub(super) const AGENTS: KeyForm<Vec<AgentName>> =
    without_templates(|key, context, _| context.agents(&key.field(list_schema)?));

/// Each name is one step. `false` gives no step, which turns off a default.
pub(super) const AGENT_STEPS: KeyForm<Vec<Vec<AgentName>>> =
    without_templates(|key, context, _| {
        let field = key.field(|| json!({ "anyOf": [list_schema(), { "const": false }] }))?;
        if field.json() == false { Some(Vec::new()) } else { context.agents_by_name(&field) }
    });

/// A string, or a table with a string for each of some agents or pods.
pub(super) const PER_AGENT: KeyForm<PerAgent> = KeyForm {
    read: |key, context, _| read_per_agent(key, context),
    fill: |values, filler| values.change_values(|value| filler.fill_optional(value, Syntax::Text)),
};

pub(super) const SPEND_LIMIT: KeyForm<SpendLimit> = without_templates(|key, _, _| {
    let field = key.field(|| table_schema(SpendLimit::read))?;
    if !field.value().is_table() {
        return field.expected("a table, such as { usd = 2, tokens = 500_000 }");
    }
    Some(field.table()?.read(SpendLimit::read))
});

/// `false` gives `None`, which turns off a default.
pub(super) const REVIEWER: KeyForm<Option<Reviewer>> = without_templates(|key, context, _| {
    let field = key.field(|| json!({ "anyOf": [list_schema(), { "const": false }] }))?;
    match field.json() {
        off if off == false => Some(None),
        user if user == "user" => Some(Some(Reviewer::User)),
        _ => Some(Some(Reviewer::Agents(context.agents(&field)?))),
    }
});

pub(super) const PROVE: KeyForm<Option<ProveSettings>> = KeyForm {
    read: |key, context, _| read_prove(key, context).map(Some),
    fill: |prove, filler| {
        prove.take_if(|it| it.tests.iter().chain([&it.run]).any(|text| filler.leaves_out(text)));
        let Some(ProveSettings { tests, run }) = prove else { return Ok(()) };
        filler.fill_list(tests, Syntax::Glob)?;
        *run = filler.values.command(run)?;
        Ok(())
    },
};

/// Its variables are filled in as it is read, and it cannot mention an item.
pub(super) const FOR_EACH: KeyForm<Option<ForEach>> =
    without_templates(|key, context, _| read_for_each(key, context.values()).map(Some));

const fn without_templates<T>(read: fn(KeyReader, &PlanContext, T) -> Option<T>) -> KeyForm<T> {
    KeyForm { read, fill: |_, _| Ok(()) }
}

impl PlanContext<'_> {
    pub fn values(&self) -> TemplateValues<'_> {
        TemplateValues::new(self.vars, None).counting_in(&self.filled_bytes)
    }

    /// Returns `value` unchanged, or fails if it uses an unknown variable.
    pub fn validate_vars(&self, value: String) -> Result<String, String> {
        if self.is_template { self.values().check(&value).map(|()| value) } else { Ok(value) }
    }

    /// Reads a list of agent and pod names, and expands each pod into its agents.
    pub fn agents(&self, field: &TomlField) -> Option<Vec<AgentName>> {
        Some(distinct(self.agents_by_name(field)?.concat()))
    }

    /// Reads a list of agent and pod names, and gives the agents of each name.
    fn agents_by_name(&self, field: &TomlField) -> Option<Vec<Vec<AgentName>>> {
        let (names, _) = (field.texts()?, self.agents?);
        if names.is_empty() {
            field.name().reject(format!("`{}` is empty", field.key), None);
        }
        Some(names.iter().filter_map(|name| self.resolve(name)).collect())
    }

    fn resolve(&self, written: &TomlString) -> Option<Vec<AgentName>> {
        let (agents, name) = (self.agents?, written.parse(|name| self.values().text(name))?);
        let found = agents.resolve(&name);
        if found.is_empty() {
            written.with_value(&name).reject_unknown("agent", agents.names());
        }
        Some(found)
    }
}

fn read_per_agent(key: KeyReader, context: &PlanContext) -> Option<PerAgent> {
    let name = key.name;
    let field = key.field(
        || json!({ "type": ["string", "object"], "additionalProperties": { "type": "string" } }),
    )?;
    let value_of = |field: &TomlField| {
        field.text()?.parse(|text| context.validate_vars(not_blank(name, text)?))
    };
    if !field.value().is_table() {
        return value_of(&field).map(PerAgent::plain);
    }
    let mut entries: Vec<_> = (field.table()?.fields())
        .filter_map(|entry| Some((context.resolve(&entry.name())?, value_of(&entry)?)))
        .collect();
    // The entry of an agent comes after that of its pod, and so replaces it.
    entries.sort_by_key(|(agents, _)| std::cmp::Reverse(agents.len()));
    let for_each_agent = |(agents, value): (Vec<AgentName>, String)| {
        agents.into_iter().map(move |agent| (agent, value.clone()))
    };
    Some(PerAgent::named(entries.into_iter().flat_map(for_each_agent).collect()))
}

fn read_text(key: KeyReader, context: &PlanContext) -> Option<String> {
    let name = key.name;
    key.text()?.parse(|text| context.validate_vars(not_blank(name, text)?))
}

fn read_texts(key: KeyReader, context: &PlanContext) -> Option<Vec<String>> {
    let name = key.name;
    key.list(|text| context.validate_vars(not_blank(name, text)?))
}

fn read_globs(key: KeyReader, context: &PlanContext) -> Option<Vec<String>> {
    key.list(|glob| context.validate_vars(project_glob(glob)?))
}

fn read_prove(key: KeyReader, context: &PlanContext) -> Option<ProveSettings> {
    let read = |table: &mut TomlTable| {
        let tests = read_globs(table.key("tests", "Globs of the test files."), context);
        let about_run = "Must fail with only the tests changed, and pass with the whole change.";
        let run = read_text(table.key("run", about_run), context);
        Some(ProveSettings { tests: tests?, run: run? })
    };
    let field = key.field(|| {
        let mut schema = table_schema(read);
        schema["required"] = json!(["tests", "run"]);
        schema
    })?;
    field.table()?.read(read).or_else(|| field.expected("{ tests = GLOBS, run = COMMAND }"))
}

/// Reads `for_each`. Its options, `key` and `allow_empty`, may be written beside it or inside its table.
fn read_for_each(for_each: KeyReader, values: TemplateValues) -> Option<ForEach> {
    let read_options = |table: &mut TomlTable| {
        let key = table.key("key", "The field that names an item that is an object.").string();
        (key, table.key("allow_empty", "Whether a list with no items is fine.").flag())
    };
    let read_table = |table: &mut TomlTable| {
        let glob = table.key("glob", "The items are the files that match.").list(project_glob);
        let about_command = "The items are what this prints: a JSON array, or one to a line.";
        let command = table.key("command", about_command).text();
        let command = command.and_then(|text| text.parse(|text| not_blank("command", text)));
        (glob.map(ItemSource::Glob).xor(command.map(ItemSource::Command)), read_options(table))
    };
    let (mut key, mut allow_empty) = read_options(for_each.table);
    if for_each.table.find(for_each.name).is_none() {
        for stray in ["key", "allow_empty"].into_iter().filter_map(|it| for_each.table.find(it)) {
            stray.name().reject(format!("`{}` belongs with `for_each`", stray.key), None);
        }
    }
    let field = for_each.field(|| {
        let mut schema = table_schema(read_table);
        schema["type"] = json!(["string", "array", "object"]);
        schema
    })?;
    let source = match field.json() {
        Value::Array(items) => Some(ItemSource::List(items)),
        item @ Value::String(_) => Some(ItemSource::List(vec![item])),
        Value::Object(_) => {
            let (source, (inner_key, inner_allow_empty)) = field.table()?.read(read_table);
            (key, allow_empty) = (inner_key.or(key), inner_allow_empty.or(allow_empty));
            source
        }
        _ => None,
    };
    let source =
        source.or_else(|| field.expected("a list, { glob = \"…\" } or { command = \"…\" }"))?;
    let source = field.name().parse(|_| source.clone().filled(values))?;
    Some(ForEach { source, key, allow_empty: allow_empty.unwrap_or(false) })
}

fn distinct<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items
}
