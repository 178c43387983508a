//! Finds `agents.toml` and reads its keys. `plan` calls it when it loads a plan, and the commands that need no plan
//! call [`load_agents`].

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::agent::Agent;
use super::mcp::{McpServer, read_mcp_servers};
use super::permissions::Permissions;
use super::presets::{self, PRESETS, SCRIPTED};
use super::price::Price;
use super::registry::AgentRegistry;
use crate::config::{
    ConfigFile, Diagnostics, TomlField, TomlTable, expand_home, file_schema, list_schema,
    not_blank, read_access, table_schema, xdg_dir,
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
    user_agents_path().filter(|file| file.exists())
}

/// Where the user's own `agents.toml` belongs.
pub fn user_agents_path() -> Option<PathBuf> {
    Some(xdg_dir("XDG_CONFIG_HOME", ".config")?.join("orchestrate/agents.toml"))
}

/// Reads the agents of `source`, adds the built-in ones, and reports problems to `source`. `None` if it is not TOML.
pub fn read_agents(source: Option<&ConfigFile>) -> Option<AgentRegistry> {
    let mut all = Vec::new();
    let mut permissions = Permissions::default();
    let mut trusted_projects = Vec::new();
    let mut file = None;
    if let Some(source) = source {
        let entries = source.parse()?;
        (all, permissions, trusted_projects) =
            TomlTable::new(source, &entries).read(read_top_level);
        let name = source.path.file_name().unwrap_or_default();
        file = Some((source.folder().join(name), source.text.clone()));
    }
    let declared = all.len();
    for preset in &PRESETS {
        if !all.iter().any(|agent| agent.name.as_str() == preset.name) {
            all.push(Agent::from_preset(preset.name, preset));
        }
    }
    all.iter_mut().for_each(|agent| agent.restricted_prefixes = permissions.restricted_prefixes());
    Some(AgentRegistry {
        all: all.into_iter().map(Arc::new).collect(),
        declared,
        permissions,
        trusted_projects,
        file,
        worker_agents: None,
    })
}

/// The JSON Schema of `agents.toml`, for editors.
pub static AGENTS_SCHEMA: LazyLock<String> = LazyLock::new(|| {
    file_schema(
        "agents.toml",
        "How orchestrate starts agents, and what they may do.",
        read_top_level,
    )
});

fn read_top_level(top: &mut TomlTable) -> (Vec<Agent>, Permissions, Vec<PathBuf>) {
    let servers = read_mcp_servers(top);
    let agents = top.key("agents", "The agents, by name. The first does the tasks that name none.");
    let agents = agents.field(|| {
        let mut agent = table_schema(|table| read_agent_keys(table, "", &[], &[]));
        agent["description"] =
            "An agent. It needs a built-in name, a `preset` or a `command`.".into();
        json!({ "type": "object", "additionalProperties": agent })
    });
    let fields: Vec<_> =
        agents.and_then(|it| it.table()).iter().flat_map(TomlTable::fields).collect();
    let names: Vec<_> = fields.iter().map(|field| field.key).collect();
    let agents = fields.iter().filter_map(|field| read_agent(field, &names, &servers)).collect();
    let permissions = top.key(
        "permissions",
        "Rules for what agents ask to do. `deny` wins over `ask`, and `ask` over `allow`.",
    );
    let permissions = permissions.table(Permissions::read);
    let folder = top.source().folder();
    let trusted = top.key(
        "trusted_projects",
        "The roots of the projects whose orchestrate.toml may open the sandbox, and run commands as you.",
    );
    let trusted =
        trusted.list(|root| Ok(folder.join(expand_home(&not_blank("trusted_projects", root)?))));
    (agents, permissions, trusted.unwrap_or_default())
}

fn read_agent(
    field: &TomlField,
    agent_names: &[&str],
    servers: &[(&str, Option<McpServer>)],
) -> Option<Agent> {
    let name = field.key;
    if name.trim().is_empty() || name.contains(char::is_control) {
        field.name().reject("an agent's name must be printable text", None);
    }
    let mut table = field.table()?;
    let has_text = |key| table.find(key).is_some_and(|field| field.value().is_str());
    if !has_text("command") && !has_text("preset") && presets::find(name).is_none() {
        field.name().reject(
            format!("agent `{name}` needs a `command` or a `preset`"),
            Some(r#"for example, preset = "claude""#.into()),
        );
    }
    let agent = read_agent_keys(&mut table, name, agent_names, servers);
    table.report_unknown_keys();
    Some(agent)
}

fn read_agent_keys(
    table: &mut TomlTable,
    name: &str,
    agent_names: &[&str],
    servers: &[(&str, Option<McpServer>)],
) -> Agent {
    let preset_names = || PRESETS.iter().map(|preset| preset.name);
    let named_preset = table
        .key("preset", "The built-in agent to start from.")
        .field(|| json!({ "enum": Vec::from_iter(preset_names()) }))
        .and_then(|field| field.text());
    let preset = presets::find(named_preset.as_ref().map_or(name, |named| named.value));
    if let (Some(named), None) = (&named_preset, preset) {
        named.reject_unknown("preset", preset_names());
    }
    let mut agent = Agent::from_preset(name, preset.unwrap_or(presets::custom()));
    let source = table.source();
    let beside_file = |path: &str| source.folder().join(expand_home(path));

    let command = table.key("command", "One executable. A path starts at this file's folder.");
    agent.command = command.program().unwrap_or(agent.command);
    let args = table.key("args", "Its arguments, in place of the preset's.");
    agent.args = args.list(|arg| Ok(arg.to_owned())).unwrap_or(agent.args);
    let script = table.key("script", "The script of the `scripted` preset, relative to this file.");
    match script.text() {
        Some(script) if agent.preset.name == SCRIPTED => {
            let file = beside_file(script.value);
            agent.args.push(file.to_string_lossy().into_owned());
            agent.script = Some(file);
        }
        Some(script) => script.reject("only the `scripted` preset takes a `script`", None),
        None => {}
    }
    let env = table.key("env", "Variables for the agent. ${NAME} comes from your environment.");
    for (name, template) in
        env.pairs("variable", |name| !name.is_empty() && !name.contains(['=', '\0']))
    {
        let value = agent.expand_variables(&name, &template);
        agent.env.push((name, value));
    }
    let mcp = table.key("mcp", "The servers of `[mcp]` whose tools it gets.").field(list_schema);
    for wanted in mcp.and_then(|field| field.texts()).unwrap_or_default() {
        match servers.iter().find(|(name, _)| *name == wanted.value) {
            None => wanted.reject_unknown("MCP server", servers.iter().map(|(name, _)| *name)),
            Some((name, Some(server))) if agent.mcp.iter().all(|it| it.name != *name) => {
                let server =
                    server.clone().expanded(|name, text| agent.expand_variables(name, text));
                agent.mcp.push(server);
            }
            Some(_) => {}
        }
    }
    let pod = |pod: &str| match agent_names.contains(&pod) || presets::find(pod).is_some() {
        true => Err(format!("`{pod}` is the name of an agent, so it cannot name a pod")),
        false => not_blank("pods", pod),
    };
    Agent {
        model: table
            .key(
                "model",
                "The model to select in each session: an alias that it offers, or a full id.",
            )
            .string(),
        effort: table.key("effort", "The reasoning level to select in each session.").string(),
        price: Price::read(table),
        mode: table.key("mode", "The ACP mode to select in each session.").string().or(agent.mode),
        auth: table.key("auth", "The ACP method to use when the agent asks for a login.").string(),
        instructions: table.key("instructions", "Text added to each brief.").string(),
        seats: table
            .key("seats", "The most tasks at once. By default, only --jobs limits it.")
            .number(1),
        pods: table
            .key("pods", "Groups that it belongs to, which a plan can name.")
            .list(pod)
            .unwrap_or_default(),
        idle_exit: table
            .key("idle_exit", "How long an unused process stays.")
            .duration_or(agent.idle_exit),
        start_timeout: table
            .key("start_timeout", "The limit for each step of its start.")
            .duration_or(agent.start_timeout),
        sandbox: table
            .key(
                "sandbox",
                "Confine it where possible, do not use it unconfined, or leave it unconfined.",
            )
            .choice_or(agent.sandbox),
        access: read_access(table, "it", "this file", |text| Ok(text.into()), beside_file),
        ..agent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_agents_key_is_refused_with_its_cause_and_line() {
        for (line, cause) in [
            ("agents.mine.args = []", "`command` or a `preset`"),
            ("agents.mine.preset = 'codx'", "did you mean `codex`"),
            ("agents.claude.seats = 0", "1 or more"),
            ("agents.claude.pods = 'codex'", "cannot name a pod"),
            ("agents.claude.env.PORT = 80", "string"),
            ("agents.claude.sandbox = true", "\"required\""),
            ("agents.claude.mcp = 'dosc'\nmcp.docs.command = 'x'", "did you mean `docs`"),
            ("mcp.docs.args = 'x'", "either a `command` or a `url`"),
            (
                "mcp.docs = { command = 'x', url = 'https://a.test' }",
                "either a `command` or a `url`",
            ),
            ("mcp.docs.url = 'a.test'", "must start with https://"),
            ("mcp.docs = { command = 'x', env = { 'A;b' = 'c' } }", "not a valid name"),
            ("mcp.orchestrate.command = 'x'", "our own server"),
            ("mcp.orchestrate__x.command = 'x'", "only letters"),
            ("permissions.deny = 'exec:git push*'", "execute"),
            ("permissions.otherwise = 'never'", "\"deny\""),
        ] {
            let source = ConfigFile::new("agents.toml".as_ref(), format!("# Agents\n{line}"));
            let styled = load_agents(Some(&source)).unwrap_err().to_string();
            let problems = anstream::adapter::strip_str(&styled).to_string();
            assert!(problems.contains(cause) && problems.contains("agents.toml:2:"), "{problems}");
        }
    }
}
