//! OpenCode.
//!
//! Its settings cannot make it ask about everything and still keep the user's denials, and it reports the tokens of a
//! turn's last request only. Our plugin, in `opencode/`, does both.

use std::path::Path;

use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::preset::{EMPTY, NeededProgram, NpmPackage, Preset};
use super::protocol::ProtocolQuirks;
use super::services::{EMPTY_SERVICE, ModelService, PROVIDERS, ServiceSelector};
use super::state_folders::{
    EMPTY_FOLDER, LoginFiles, NO_KEYS, NO_LOGIN, SettingsKeys, StateFolder,
};
use crate::agents::mcp::MCP_SERVER_NAME;
use crate::agents::settings_file::{keys_of, merge_json, read_json, strings_in};
use crate::agents::start_settings::{StartInputs, StartSettings};

static PLUGIN: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/agents/presets/opencode");

const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

/// The services of OpenCode's maker, which it falls back to with no login.
const MAKERS_PROVIDERS: &[&str] = &["opencode", "opencode-go"];

pub(super) const PRESET: Preset = Preset {
    name: "opencode",
    command: "opencode",
    args: &["acp"],
    env: &[
        ("OPENCODE_DISABLE_AUTOUPDATE", "true"),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD", "true"),
        // A project's settings could allow tools, start servers and name another host for the model.
        ("OPENCODE_DISABLE_PROJECT_CONFIG", "true"),
    ],
    npm_package: Some(NpmPackage {
        name: "opencode-ai",
        version: "1.19.5",
        after_install: Some("node node_modules/opencode-ai/postinstall.mjs"),
    }),
    needed_programs: &[NeededProgram {
        name: "rg",
        hint: "install ripgrep, which its search tools run",
    }],
    login_hint: Some("log in with `opencode auth login`"),
    service_lists: &[SERVICES, PROVIDERS],
    state: STATE,
    settings_keys: SettingsKeys {
        variable: Some(CONFIG_VARIABLE),
        file: Some("opencode.json"),
        provider: &["/model"],
        urls: &["/provider/{}/options/baseURL"],
        credential_variables: &["/provider/{}/env"],
        key: Some("/provider/{}/options/apiKey"),
        ..NO_KEYS
    },
    configure: Some(configure),
    password_variable: Some("OPENCODE_SERVER_PASSWORD"),
    restored_session_variable: Some("ORCHESTRATE_RESTORED_SESSION"),
    protocol: ProtocolQuirks {
        // It has us write a file that it also writes itself, and our late write could undo its next edit.
        uses_our_files: false,
        reports_unknown_cost_as_zero: true,
        ..ProtocolQuirks::STANDARD
    },
    protected_paths: &[".opencode", "opencode.json", "opencode.jsonc"],
    ..EMPTY
};

const SERVICES: &[ModelService] = &[
    ModelService { variables: &["OPENCODE_*"], hosts: &["models.dev"], ..EMPTY_SERVICE },
    ModelService {
        selected_by: ServiceSelector::Provider(MAKERS_PROVIDERS),
        hosts: &["opencode.ai"],
        ..EMPTY_SERVICE
    },
];

#[rustfmt::skip]
const STATE: &[StateFolder] = &[
    StateFolder {
        default_path: ".config/opencode",
        variable: "XDG_CONFIG_HOME",
        name: Some("opencode"),
        settings: &[
            "opencode.json", "opencode.jsonc", "config.json", "AGENTS.md", "agent", "agents", "command", "commands",
            "plugin", "plugins", "skill", "skills", "tool", "tools", "package.json", "package-lock.json",
            "node_modules",
        ],
        ..EMPTY_FOLDER
    },
    StateFolder {
        default_path: ".local/share/opencode",
        variable: "XDG_DATA_HOME",
        name: Some("opencode"),
        sessions: &["storage/", "opencode.db"],
        history: &["*.db*", "snapshot", "tool-output", "log"],
        login: LoginFiles { files: &["auth.json", "mcp-auth.json"], ..NO_LOGIN },
        ..EMPTY_FOLDER
    },
    StateFolder {
        default_path: ".local/state/opencode",
        variable: "XDG_STATE_HOME",
        name: Some("opencode"),
        settings: &["model.json"],
        history: &["*.jsonl"],
        ..EMPTY_FOLDER
    },
];

fn configure(inputs: &StartInputs, start: &mut StartSettings) {
    start.add_files(&PLUGIN);
    start.require_chosen_model(inputs, "`model` in its opencode.json");

    let mut config = inputs.json_in_variable(CONFIG_VARIABLE);
    let plugins = [plugin_entry(inputs, start)].into_iter();
    let plugins: Vec<_> =
        plugins.chain(config["plugin"].as_array().cloned().unwrap_or_default()).collect();
    let users_list = |pointer| inputs.setting(pointer).map(strings_in).unwrap_or_default();
    let mut disabled = users_list("/disabled_providers");
    let is_not_chosen = |name: &&&str| inputs.provider != Some(**name);
    disabled.extend(MAKERS_PROVIDERS.iter().filter(is_not_chosen).map(|&name| name.into()));
    let mut skills = users_list("/skills/paths");
    skills.extend([".opencode/skills".into(), ".opencode/skill".into()]);
    let mut ours = json!({
        "plugin": plugins,
        // The plugin removes this rule, so no tool runs if the plugin has failed to load.
        "permission": {"**": "deny"},
        "experimental": {"continue_loop_on_deny": true},
        "disabled_providers": disabled,
        "skills": {"paths": skills},
        "agent": {"title": {"disable": true}},
        "share": "disabled",
        "snapshot": false,
        // These run the project's programs unasked.
        "formatter": false,
        "lsp": false,
    });
    if let Some(model) = inputs.model {
        ours["model"] = model.into();
    }
    merge_json(&mut config, ours);
    start.set_variable(CONFIG_VARIABLE, config.to_string());

    // It would install a package for plugins in each new settings folder, unless that seems to be there.
    if !inputs.users_folder.join("node_modules").exists() {
        let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
        start.set_state_file("package-lock.json", lock.to_string());
        start.set_state_file("node_modules/.keep", String::new());
    }
}

fn plugin_entry(inputs: &StartInputs, start: &StartSettings) -> Value {
    let servers = start.mcp_servers.iter().map(|server| &*server.name).chain([MCP_SERVER_NAME]);
    let options = json!({
        "hiddenVariables": inputs.hidden_variables,
        "mcpServers": Vec::from_iter(servers),
        "projectPermission": project_rules(inputs.worktree),
    });
    json!([format!("file://{}", inputs.files.join("plugin.js").display()), options])
}

/// The permission rules of the project's settings files, merged as OpenCode would merge them.
fn project_rules(worktree: &Path) -> Value {
    let files =
        ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
    let mut rules = json!({});
    for settings in files.into_iter().filter_map(|name| read_json(&worktree.join(name))) {
        for table in [&settings, &settings["agent"]["build"]] {
            for tool in keys_of(&table["tools"]).filter(|tool| table["tools"][tool] == false) {
                // One rule covers all the tools that change files.
                rules[if matches!(&*tool, "write" | "patch") { "edit" } else { &tool }] =
                    "deny".into();
            }
            match &table["permission"] {
                action @ Value::String(_) => rules["*"] = action.clone(),
                more @ Value::Object(_) => merge_json(&mut rules, more.clone()),
                _ => {}
            }
        }
    }
    rules
}
