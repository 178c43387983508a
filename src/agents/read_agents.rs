//! Finds `agents.toml` and reads its keys. `plan` calls it when it loads a plan, and the commands that need no plan
//! call [`load_agents`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agent::{Agent, SandboxMode};
use super::permissions::Permissions;
use super::presets::{self, PRESETS, SCRIPTED};
use super::registry::AgentRegistry;
use crate::config::{
    ConfigFile, Diagnostics, TomlField, TomlTable, expand_home, not_blank, read_access, xdg_dir,
};

/// Reads an agents file without a plan. With no file, only the built-in agents exist.
pub fn load_agents(source: Option<&ConfigFile>) -> anyhow::Result<AgentRegistry> {
    let agents = read_agents(source);
    Diagnostics::check(source)?;
    Ok(agents.expect("a file that cannot be read has a diagnostic"))
}

/// Looks for `agents.toml` beside the plan, then in the project root, then in the user's config folder.
pub fn find_agents_file(plan_file: &Path, root: &Path) -> Option<PathBuf> {
    let mut files = plan_file.parent().into_iter().chain([root]).map(|dir| dir.join("agents.toml"));
    files.find(|file| file.exists()).or_else(user_agents_file)
}

/// The `agents.toml` in the user's config folder, if there is one.
pub fn user_agents_file() -> Option<PathBuf> {
    Some(xdg_dir("XDG_CONFIG_HOME", ".config")?.join("orchestrate/agents.toml"))
        .filter(|file| file.exists())
}

/// Reads the agents of `source`, adds the built-in ones, and reports problems to `source`. `None` if it is not TOML.
pub fn read_agents(source: Option<&ConfigFile>) -> Option<AgentRegistry> {
    let mut all = Vec::new();
    let mut permissions = Permissions::default();
    let mut file = None;
    if let Some(source) = source {
        let entries = source.parse()?;
        let mut top = TomlTable::new(source, &entries);
        if let Some(agents) = top.table("agents") {
            let names: Vec<_> = agents.fields().map(|field| field.key).collect();
            all.extend(agents.fields().filter_map(|field| read_agent(&field, &names, source)));
        }
        permissions = top.table("permissions").map(Permissions::read).unwrap_or_default();
        top.finish();
        let name = source.path.file_name().unwrap_or_default();
        file = Some((source.folder().join(name), source.text.clone()));
    }
    let declared = all.len();
    for preset in &PRESETS {
        if !all.iter().any(|agent| agent.name.as_str() == preset.name) {
            all.push(Agent::from_preset(preset.name, preset));
        }
    }
    Some(AgentRegistry {
        all: all.into_iter().map(Arc::new).collect(),
        declared,
        permissions,
        file,
        worker_agents: None,
    })
}

fn read_agent(field: &TomlField, agent_names: &[&str], source: &ConfigFile) -> Option<Agent> {
    let name = field.key;
    if name.trim().is_empty() || name.contains(char::is_control) {
        field.name().reject("an agent's name must be printable text", None);
    }
    let mut table = field.table()?;
    let named_preset = table.text("preset");
    let preset = presets::find(named_preset.as_ref().map_or(name, |named| named.value));
    if let (Some(named), None) = (&named_preset, preset) {
        named.reject_unknown("preset", PRESETS.iter().map(|preset| preset.name));
    }
    let mut agent = Agent::from_preset(name, preset.unwrap_or(presets::custom()));
    let beside_file = |path: &str| source.folder().join(expand_home(path));

    match table.text("command") {
        Some(command) if command.value.contains('/') => agent.command = beside_file(command.value),
        Some(command) => agent.command = command.parse(|text| not_blank("command", text))?.into(),
        None if preset.is_none() && named_preset.is_none() => field.name().reject(
            format!("agent `{name}` needs a `command` or a `preset`"),
            Some(r#"for example, preset = "claude""#.into()),
        ),
        None => {}
    }
    agent.args = table.list("args", |arg| Ok(arg.to_owned())).unwrap_or(agent.args);
    match table.text("script") {
        Some(script) if agent.preset.name == SCRIPTED => {
            agent.args.push(beside_file(script.value).to_string_lossy().into_owned());
        }
        Some(script) => script.reject("only the `scripted` preset takes a `script`", None),
        None => {}
    }
    for variable in table.table("env").iter().flat_map(TomlTable::fields) {
        if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
            variable.name().reject("this is not a valid name for a variable", None);
        } else if let Some(value) = variable.text() {
            agent.set_variable(variable.key, value.value);
        }
    }
    let pod = |pod: &str| match agent_names.contains(&pod) || presets::find(pod).is_some() {
        true => Err(format!("`{pod}` is the name of an agent, so it cannot name a pod")),
        false => not_blank("pods", pod),
    };
    let sandbox_modes = [
        ("auto", SandboxMode::Auto),
        ("required", SandboxMode::Required),
        ("off", SandboxMode::Off),
    ];
    let agent = Agent {
        model: table.string("model"),
        mode: table.string("mode").or(agent.mode),
        auth: table.string("auth"),
        instructions: table.string("instructions"),
        seats: table.number("seats", 1),
        pods: table.list("pods", pod).unwrap_or_default(),
        idle_exit: table.duration("idle_exit").unwrap_or(agent.idle_exit),
        start_timeout: table.duration("start_timeout").unwrap_or(agent.start_timeout),
        sandbox: table.choice("sandbox", &sandbox_modes).unwrap_or(agent.sandbox),
        access: read_access(&mut table, |text| Ok(text.into()), beside_file),
        ..agent
    };
    table.finish();
    Some(agent)
}
