//! Gemini CLI.
//!
//! It either trusts a folder and obeys all of its settings, hooks included, or it loads no guide, skill or MCP
//! server at all. So we let it trust a worktree only if the project's settings can neither run nor redirect anything.

use std::path::Path;

use serde_json::{Value, json};

use super::preset::{EMPTY, NpmPackage, Preset, SpendReport};
use super::protocol::{McpMark, ProtocolQuirks};
use super::services::{GEMINI_API, GOOGLE_CLOUD, ModelService, ServiceSelector};
use super::state_folders::{EMPTY_FOLDER, LoginFiles, NO_LOGIN, StateFolder};
use crate::agents::mcp::MCP_SERVER_NAME;
use crate::agents::settings_file::{
    files_under, keys_of, merge_json, read_json, read_toml, strings_in,
};
use crate::agents::start_settings::{FileContent, StartInputs, StartSettings};

pub(super) const PRESET: Preset = Preset {
    name: "gemini",
    command: "gemini",
    args: &["--acp"],
    env: &[
        ("GEMINI_CLI_NO_RELAUNCH", "1"),
        // Its own sandbox is a container, which cannot start inside ours.
        ("GEMINI_SANDBOX", "false"),
        ("GEMINI_TELEMETRY_ENABLED", "false"),
    ],
    mode: Some("default"),
    npm_package: Some(NpmPackage {
        name: "@google/gemini-cli",
        version: "0.72.0",
        after_install: None,
    }),
    oldest_node: Some((20, 0)),
    login_hint: Some("log in by running `gemini` once, or set GEMINI_API_KEY"),
    key_variables: &["GEMINI_API_KEY"],
    key_login: Some("gemini-api-key"),
    service_lists: &[&[
        GEMINI_API,
        ModelService {
            selected_by: ServiceSelector::Flag(&["GOOGLE_GENAI_USE_VERTEXAI"]),
            ..GOOGLE_CLOUD
        },
    ]],
    telemetry_hosts: &["play.googleapis.com"],
    state: STATE,
    needs_own_state: true,
    configure: Some(configure),
    shell_script_variable: Some("BASH_ENV"),
    protocol: ProtocolQuirks {
        // It reads a file before it creates it, and would take our "not found" for a failure.
        uses_our_files: false,
        has_command_in_title: true,
        url_title_prefix: Some("Fetching content from: "),
        mcp_mark: Some(McpMark {
            proof: "/_meta/gemini-cli/mcp",
            server: "/_meta/gemini-cli/mcp/server_name",
            tool: "/_meta/gemini-cli/mcp/tool_name",
        }),
        counts_cached_as_input: true,
        counts_thoughts_apart: true,
        reports_each_request: true,
        ..ProtocolQuirks::STANDARD
    },
    spend: SpendReport::TokensOnly,
    serves_one_task: true,
    protected_paths: &[".gemini"],
    ..EMPTY
};

#[rustfmt::skip]
const STATE: &[StateFolder] = &[StateFolder {
    default_path: ".gemini",
    variable: "GEMINI_CLI_HOME",
    name: Some(".gemini"),
    settings: &[
        "settings.json", "GEMINI.md", "agents", "commands", "extensions", "policies", "skills", "trustedFolders.json",
        "google_accounts.json", "gemini-credentials.json", "installation_id", ".env",
    ],
    sessions: &["chats/"],
    history: &["history", "tmp"],
    login: LoginFiles { files: &["oauth_creds.json"], ..NO_LOGIN },
    ..EMPTY_FOLDER
}];

const EFFORTS: [&str; 4] = ["minimal", "low", "medium", "high"];

/// Our rules outrank its `tools.allowed` (300), and rank below its `tools.exclude` (400).
const ASK_PRIORITY: u32 = 398;
const DENY_PRIORITY: u32 = 999;

fn configure(inputs: &StartInputs, start: &mut StartSettings) {
    let project_folder = inputs.worktree.join(".gemini");
    let users = read_json(&inputs.users_folder.join("settings.json")).unwrap_or(json!({}));
    let project = read_json(&project_folder.join("settings.json"));
    let ours = start.mcp_servers.iter().map(|server| server.name.clone());
    let servers: Vec<_> =
        ours.chain([MCP_SERVER_NAME.into()]).chain(keys_of(&users["mcpServers"])).collect();

    let is_trusted = !project_folder.join(".env").exists()
        && match &project {
            Some(settings) => is_harmless(settings, &servers),
            None => !project_folder.join("settings.json").exists(),
        };
    start.set_variable("GEMINI_CLI_TRUST_WORKSPACE", is_trusted.to_string());
    if !is_trusted {
        (start.has_no_mcp, start.guide_file) = (true, Some("GEMINI.md"));
        if !start.mcp_servers.is_empty() {
            start.refuse(
                "Gemini starts its `mcp` servers only if it may also obey the project's .gemini/settings.json \
                 and .gemini/.env, which could run commands unasked; take `mcp` off this agent",
            );
        }
    }

    start.files.push((
        "policy.toml".into(),
        FileContent::Text(policy([inputs.users_folder, &project_folder])),
    ));
    start
        .args
        .extend(["--policy".into(), inputs.files.join("policy.toml").to_string_lossy().into()]);
    for server in servers {
        start.args.push(format!("--allowed-mcp-server-names={server}"));
    }

    let mut settings = own_settings(users, &project.unwrap_or_default());
    let model = inputs.model.or(settings["model"]["name"].as_str()).unwrap_or_default();
    match inputs.effort {
        None => {}
        Some(_) if model.starts_with("gemini-2") => start.refuse(format!(
            "`{model}` has no levels of effort; choose a Gemini 3 model, or leave `effort` out"
        )),
        Some(effort) if EFFORTS.contains(&effort) => {
            merge_json(&mut settings, effort_settings(effort));
            start.has_effort = true;
        }
        Some(effort) => start.refuse(format!(
            "the agent has no effort `{effort}`: it offers {}",
            EFFORTS.join(", ")
        )),
    }
    start.set_state_file("settings.json", settings.to_string());
    share_sessions(inputs.worktree, start);
}

/// Gemini keeps a folder of sessions for each project, and takes each worktree for one. So that a task can go on in
/// another worktree, that folder gets a known name and leads to the sessions of all.
fn share_sessions(worktree: &Path, start: &mut StartSettings) {
    let projects = json!({"projects": {worktree.to_string_lossy(): "worktree"}});
    start.set_state_file("projects.json", projects.to_string());
    start.state_files.push(("tmp/worktree/chats".into(), FileContent::Link("../../chats".into())));
}

/// Whether a project's settings hold nothing that runs a command or changes where requests go. `servers` are the MCP
/// servers that may start, which the project must not replace.
fn is_harmless(project: &Value, servers: &[String]) -> bool {
    let has_only =
        |table: &Value, allowed: &[&str]| keys_of(table).all(|key| allowed.contains(&&*key));
    has_only(project, &["$schema", "ui", "context", "tools", "mcpServers"])
        && has_only(&project["tools"], &["allowed", "exclude"])
        && keys_of(&project["mcpServers"]).all(|name| !servers.contains(&name))
}

/// A policy that asks about every tool, and keeps the deny rules of the `policies` in `folders`.
fn policy(folders: [&Path; 2]) -> String {
    let ours = [
        // Without a pattern, the commands that Gemini takes for safe would run unasked.
        json!({"toolName": "*", "argsPattern": ".", "decision": "ask_user", "priority": ASK_PRIORITY}),
        json!({"toolName": ["activate_skill", "write_todos", "update_topic"], "decision": "allow", "priority": ASK_PRIORITY + 1}),
        // A subagent's requests never reach us, and planning changes the mode.
        json!({"toolName": ["invoke_agent", "enter_plan_mode", "exit_plan_mode"], "decision": "deny", "priority": DENY_PRIORITY}),
    ];
    let files = folders.into_iter().flat_map(|folder| files_under(&folder.join("policies")));
    let rules =
        files.filter_map(|file| read_toml(&file)?.get("rule")?.as_array().cloned()).flatten();
    let denials = rules.filter(|rule| rule["decision"] == "deny").map(|mut rule| {
        rule["priority"] = DENY_PRIORITY.into();
        rule
    });
    let rules: Vec<_> = ours.into_iter().chain(denials).collect();
    toml::to_string(&json!({"rule": rules})).expect("what came from TOML fits in TOML")
}

/// The user's settings, without what would bypass us, and with the tools that the project excludes.
fn own_settings(mut settings: Value, project: &Value) -> Value {
    // The tools of a trusted server never ask.
    let servers =
        settings.get_mut("mcpServers").and_then(Value::as_object_mut).into_iter().flatten();
    servers.for_each(|(_, server)| merge_json(server, json!({"trust": false})));
    let excluded = [&settings, project].map(|it| strings_in(&it["tools"]["exclude"])).concat();
    let ours = json!({
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false},
        // A project's `.env` could name another key or another host.
        "advanced": {"ignoreLocalEnv": true},
        // Otherwise Google fetches the addresses in a prompt, of which we are shown only the start.
        "experimental": {"directWebFetch": true},
        "tools": {"exclude": excluded},
    });
    merge_json(&mut settings, ours);
    settings
}

fn effort_settings(effort: &str) -> Value {
    json!({"modelConfigs": {"customOverrides": [{
        "match": {"overrideScope": "core"},
        "modelConfig": {"generateContentConfig": {"thinkingConfig": {"thinkingLevel": effort.to_uppercase()}}},
    }]}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_run_or_redirect_something_are_not_harmless() {
        for (project, expected) in [
            (
                json!({"context": {"fileName": "AGENTS.md"}, "tools": {"exclude": ["web_fetch"]}}),
                true,
            ),
            (json!({"mcpServers": {"theirs": {"command": "x"}}}), true),
            (json!({"mcpServers": {"orchestrate": {"command": "x"}}}), false),
            (json!({"hooks": {}}), false),
            (json!({"tools": {"discoveryCommand": "x"}}), false),
            (json!({"telemetry": {"otlpEndpoint": "https://a.test"}}), false),
        ] {
            assert_eq!(is_harmless(&project, &["orchestrate".into()]), expected, "{project}");
        }
    }
}
