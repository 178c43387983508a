//! Codex, through its ACP wrapper. `sandbox::agent::codex` writes the settings of its own sandbox.

use std::mem;

use serde_json::{Map, Value, json};

use super::preset::{EMPTY, NpmPackage, OwnSandbox, Preset, SpendReport};
use super::protocol::{McpMark, ProtocolQuirks};
use super::services::{AWS, EMPTY_SERVICE, ModelService, OPENAI, ServiceSelector};
use super::state_folders::{
    EMPTY_FOLDER, LoginFiles, NO_KEYS, NO_LOGIN, RefreshLock, SettingsKeys, StateFolder,
};
use crate::agents::mcp::McpTransport;
use crate::agents::settings_file::merge_json;
use crate::agents::start_settings::{StartInputs, StartSettings, is_full_model_id};

const CONFIG_VARIABLE: &str = "CODEX_CONFIG";
const KEY_VARIABLES: &[&str] = &["CODEX_API_KEY", "OPENAI_API_KEY"];

pub(super) const PRESET: Preset = Preset {
    name: "codex",
    command: "codex-acp",
    // In `read-only` no build can run, and an approved edit cannot create a folder.
    mode: Some("workspace-write"),
    npm_package: Some(NpmPackage {
        name: "@agentclientprotocol/codex-acp",
        version: "2.14.1",
        after_install: None,
    }),
    oldest_node: Some((22, 15)),
    login_hint: Some("log in with `codex login`, or set OPENAI_API_KEY"),
    key_variables: KEY_VARIABLES,
    service_lists: &[SERVICES],
    telemetry_hosts: &["ab.chatgpt.com"],
    state: STATE,
    settings_keys: SettingsKeys {
        variable: Some(CONFIG_VARIABLE),
        file: Some("config.toml"),
        provider: &["/model_provider"],
        urls: &["/model_providers/{}/base_url", "/openai_base_url", "/chatgpt_base_url"],
        credential_variables: &[
            "/model_providers/{}/env_key",
            "/model_providers/{}/env_http_headers",
        ],
        ..NO_KEYS
    },
    configure: Some(configure),
    own_sandbox: Some(OwnSandbox {
        modes: &["read-only", "workspace-write", "agent"],
        read_only: "read-only",
    }),
    protocol: ProtocolQuirks {
        mcp_mark: Some(McpMark {
            proof: "/_meta/is_mcp_tool_call",
            server: "/rawInput/server",
            tool: "/rawInput/tool",
        }),
        reports_each_request: true,
        repeats_request_reports: true,
        // It keeps waiting for MCP servers that have already exited.
        is_slow_to_exit: true,
        ..ProtocolQuirks::STANDARD
    },
    spend: SpendReport::TokensOnly,
    helper_programs: &["codex-code-mode-host"],
    protected_paths: &[".codex"],
    project_settings_dir: Some(".codex"),
    allow_rules_dir: Some("rules"),
    ..EMPTY
};

const SERVICES: &[ModelService] = &[
    OPENAI,
    ModelService { variables: &["CODEX_*"], ..EMPTY_SERVICE },
    ModelService { selected_by: ServiceSelector::Provider(&["amazon-bedrock"]), ..AWS },
];

/// Its `config.toml` and `rules` are rewritten: see `sandbox::agent::codex`.
#[rustfmt::skip]
const STATE: &[StateFolder] = &[StateFolder {
    default_path: ".codex",
    variable: "CODEX_HOME",
    settings: &[
        "AGENTS.md", "AGENTS.override.md", "agents", "prompts", "skills/*", "hooks.json", ".env", "installation_id",
        "models_cache.json",
    ],
    sessions: &["sessions/"],
    history: &["history.jsonl", "archived_sessions", "shell_snapshots", "memories", "log", "*.sqlite*"],
    login: LoginFiles { files: &["auth.json", ".credentials.json"], lock: RefreshLock::File("auth.json.lock"), ..NO_LOGIN },
    ..EMPTY_FOLDER
}];

fn configure(inputs: &StartInputs, start: &mut StartSettings) {
    let mut ours = provider_for_key(inputs).unwrap_or(json!({}));
    // A session can select only a model that Codex knows, or the one that its process started with.
    if let Some(model) = inputs.model.filter(|model| is_full_model_id(model)) {
        ours["model"] = model.into();
        if let Some(effort) = inputs.effort {
            ours["model_reasoning_effort"] = effort.into();
            start.has_effort = true;
        }
    }
    // Only for a server in its settings can Codex be made to ask about tools that call themselves read-only.
    for server in mem::take(&mut start.mcp_servers) {
        let mut entry = match server.transport {
            McpTransport::Command { program, args, .. } => {
                json!({"command": program.to_string_lossy(), "args": args})
            }
            McpTransport::Url { url, headers } => {
                let headers = headers.into_iter().map(|(name, value)| (name, value.into()));
                json!({"url": url, "http_headers": Map::from_iter(headers)})
            }
        };
        entry["default_tools_approval_mode"] = "prompt".into();
        ours["mcp_servers"][server.name] = entry;
    }
    if ours != json!({}) {
        let mut config = inputs.json_in_variable(CONFIG_VARIABLE);
        merge_json(&mut config, ours);
        start.set_variable(CONFIG_VARIABLE, config.to_string());
    }
}

/// A provider that reads the API key from its variable, for a user who has no other login. The built-in provider
/// takes a key only through `authenticate`, which would leave it in `auth.json`.
fn provider_for_key(inputs: &StartInputs) -> Option<Value> {
    let variable = KEY_VARIABLES.iter().find(|name| inputs.variable(name).is_some())?;
    let is_built_in = inputs.setting("/model_provider").is_none_or(|provider| provider == "openai");
    let has_login = inputs.users_folder.join("auth.json").exists() || inputs.auth.is_some();
    let url = inputs.setting("/openai_base_url").and_then(Value::as_str);
    let url = url.or(inputs.variable("OPENAI_BASE_URL"));
    (is_built_in && !has_login).then(|| {
        json!({
            "model_provider": "openai-key",
            "model_providers": {"openai-key": {
                "name": "OpenAI",
                "base_url": url.unwrap_or("https://api.openai.com/v1"),
                "env_key": variable,
                "wire_api": "responses",
            }},
        })
    })
}
