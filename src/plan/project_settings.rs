//! `orchestrate.toml`: the tables that every plan of a project starts from, and which of their keys need the user's
//! trust. `read_plan` reads the keys, with the same code as a plan's own.

use std::path::Path;

use anyhow::{Result, ensure};
use toml::de::DeTable;

use super::definition::Plan;
use super::project_paths::{names_path, project_glob};
use super::settings_trust::Trust;
use super::template::mentions_item;
use crate::agents::{AgentRegistry, SandboxMode};
use crate::config::{ConfigFile, TomlField, TomlTable};

/// The name of the file, which lies at the project's root.
pub const SETTINGS_FILE: &str = "orchestrate.toml";

pub(super) const SETTINGS_TABLES: [&str; 4] = ["defaults", "workspace", "merge", "deliver"];

/// The task keys that make no sense for all plans, or that must stand in the plan that they act on.
pub(super) const KEYS_OF_ONE_TASK: [&str; 9] =
    ["prompt", "prompt_file", "run", "goal", "needs", "for_each", "key", "allow_empty", "sandbox"];

/// Why a key needs trust.
#[derive(Clone, Copy)]
enum Risk {
    OpensSandbox,
    SharesCheckout,
    RunsAsUser,
    /// It is harmless unless it names a path that is protected by default.
    LiftsProtection,
    /// It is harmless as long as the whole plan is confined.
    ReliesOnSandbox,
}

const RISKY_KEYS: [(Risk, &str, &[&str]); 7] = [
    (Risk::LiftsProtection, "defaults", &["writes"]),
    (Risk::OpensSandbox, "workspace", &["pass_env", "readable", "writable", "hosts"]),
    (Risk::SharesCheckout, "workspace", &["copy", "mode"]),
    (Risk::RunsAsUser, "deliver", &["on_task", "on_finish", "on_fail", "on_wait", "feedback"]),
    (Risk::ReliesOnSandbox, "workspace", &["setup"]),
    (Risk::ReliesOnSandbox, "merge", &["verify", "final"]),
    (
        Risk::ReliesOnSandbox,
        "defaults",
        &["verify", "prove", "skip_if", "dir", "agent", "escalate", "review"],
    ),
];

/// The tables of the file. It has none if there is no file.
#[derive(Default)]
pub(super) struct ProjectSettings<'a> {
    tables: Vec<TomlField<'a>>,
    trust: Option<&'a Trust>,
}

pub(super) struct SettingsFile {
    pub source: ConfigFile,
    /// `None` if the agents file cannot be read.
    trust: Option<Trust>,
}

/// Reads the text of the settings of the project at `root`, if it has any.
pub(super) fn read_settings_file(
    root: &Path,
    agents: Option<&AgentRegistry>,
) -> Result<Option<SettingsFile>> {
    let file = root.join(SETTINGS_FILE);
    let Ok(metadata) = file.symlink_metadata() else { return Ok(None) };
    // A task could edit a link's target, which is not protected. And a diagnostic could quote a private file.
    ensure!(
        !metadata.is_symlink(),
        "{} is a symbolic link\nhint: replace it with a copy of its target",
        file.display()
    );
    ensure!(metadata.is_file(), "{} is not a regular file\nhint: remove it", file.display());
    let (source, root) = (ConfigFile::read(&file)?, fs_err::canonicalize(root)?);
    let trust = agents.map(|agents| Trust::of(&root, &source.text, agents));
    Ok(Some(SettingsFile { source, trust }))
}

impl<'a> ProjectSettings<'a> {
    /// Finds the tables, and reports what only a plan can have. Such a `[defaults]` is left out, so that it causes no
    /// further problems in the plan.
    pub fn new(file: &'a SettingsFile, entries: &'a DeTable<'a>) -> Self {
        let mut tables: Vec<_> = TomlTable::new(&file.source, entries).read(|top| {
            let field = |name| top.key(name, "").field(Default::default);
            SETTINGS_TABLES.into_iter().filter_map(field).collect()
        });
        let is_usable = |field: &TomlField| {
            field.table().is_some_and(|it| field.key != "defaults" || suits_every_plan(&it))
        };
        tables.retain(is_usable);
        Self { tables, trust: file.trust.as_ref() }
    }

    pub fn field(&self, table: &str) -> Option<&TomlField<'a>> {
        self.tables.iter().find(|field| field.key == table)
    }

    pub fn table(&self, name: &str) -> Option<TomlTable<'a>> {
        self.field(name)?.table()
    }

    /// The key of the table that holds for the plan whose top level is `top`.
    pub fn in_effect(&self, top: &TomlTable<'a>, table: &str, key: &str) -> Option<TomlField<'a>> {
        key_of_plan(top, table, key).or_else(|| self.table(table)?.find(key))
    }

    /// Reports each key that the plan takes from the file and that reaches outside the sandbox, unless the user trusts
    /// the file. It comes with a clone and is read without being named, so the user may never have seen it.
    pub fn check_trust(&self, top: &TomlTable, plan: &Plan, agents: &AgentRegistry) {
        let Some(Trust::Missing { how_to_give }) = self.trust else { return };
        let is_confined = is_confined(plan, agents);
        for (risk, table, keys) in RISKY_KEYS {
            let effect = match risk {
                Risk::OpensSandbox => "opens the sandbox",
                Risk::SharesCheckout => "gives tasks your untracked files",
                Risk::RunsAsUser => "runs a command as you",
                Risk::LiftsProtection => "lets tasks change the settings of later runs",
                Risk::ReliesOnSandbox if is_confined => continue,
                Risk::ReliesOnSandbox => "decides what this plan runs outside the sandbox",
            };
            let taken = keys.iter().filter(|key| key_of_plan(top, table, key).is_none());
            for field in taken.filter_map(|key| self.table(table)?.find(key)) {
                let is_risky = match field.key {
                    "mode" => plan.workspace.shared,
                    "writes" => lifts_protection(&field, agents),
                    _ => true,
                };
                if is_risky {
                    let message = format!("`{}` {effect}, so it needs your trust", field.key);
                    let hint = format!(
                        "remove this line, or read this file and, if you trust it, {how_to_give}"
                    );
                    field.name().reject(message, Some(hint));
                }
            }
        }
    }
}

/// Whether `writes` names this file or an agent's settings, or could once its templates are filled in.
fn lifts_protection(writes: &TomlField, agents: &AgentRegistry) -> bool {
    let of_agents = agents.iter().flat_map(|agent| agent.preset.protected_paths).copied();
    let protected: Vec<_> = of_agents.chain([SETTINGS_FILE]).collect();
    let value = writes.json();
    let entries = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let mut globs = entries.iter().filter_map(|entry| project_glob(entry.as_str()?).ok());
    globs.any(|glob| glob.contains("{{") || protected.iter().any(|path| names_path(&glob, path)))
}

fn key_of_plan<'a>(top: &TomlTable<'a>, table: &str, key: &str) -> Option<TomlField<'a>> {
    top.find(table)?.table()?.find(key)
}

/// Reports the keys of `defaults` that cannot hold for every plan, and returns whether there are none.
fn suits_every_plan(defaults: &TomlTable) -> bool {
    let mut suits = true;
    for field in defaults.fields() {
        let message = if KEYS_OF_ONE_TASK.contains(&field.key) {
            format!("`{}` cannot hold for every plan", field.key)
        } else if mentions_item(&field.json().to_string()) {
            format!("`{}` uses {{{{item}}}}, which not every plan has", field.key)
        } else {
            continue;
        };
        field.name().reject(message, Some("move it to the plan that needs it".into()));
        suits = false;
    }
    suits
}

/// Whether all the agents, checks and `setup` of the plan run in the sandbox. In a plan with no agent, none does.
fn is_confined(plan: &Plan, agents: &AgentRegistry) -> bool {
    let is_off = |name| agents.get(name).is_some_and(|agent| agent.sandbox == SandboxMode::Off);
    let mut used = plan.tasks.iter().flat_map(|task| task.all_agents()).chain(&plan.planner);
    plan.tasks.iter().any(|task| !task.is_command())
        && !plan.tasks.iter().any(|task| task.is_unconfined())
        && !used.any(is_off)
}
