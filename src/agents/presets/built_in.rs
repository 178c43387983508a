//! The table of built-in agents: the command, mode, npm package and quirks of each. `agents` fills in an agent's
//! defaults from it.

use super::services::{self, ModelService};
use super::state_folders::{self, SettingsKeys, StateFolder};

/// How to start a built-in agent, and what we need to know to confine it.
#[derive(Debug, Default)]
pub struct Preset {
    pub name: &'static str,
    pub command: &'static str,
    pub args: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// A mode in which the agent asks us, rather than a model, for permission.
    pub mode: Option<&'static str>,
    pub npm_package: Option<&'static str>,
    pub login_hint: Option<&'static str>,
    /// An ACP authentication method that needs no person, and the variables that it can read.
    pub key_login: Option<(&'static str, &'static [&'static str])>,
    pub services: &'static [ModelService],
    /// The hosts of its telemetry and update checks. Connections to them are refused without asking or recording.
    pub telemetry_hosts: &'static [&'static str],
    pub state: &'static [StateFolder],
    pub settings_keys: SettingsKeys,
    /// A variable that names a script, which its shell runs before each command.
    pub shell_script_variable: Option<&'static str>,
    pub own_sandbox: Option<OwnSandbox>,
    /// A JSON object to add to `_meta` in `session/new`.
    pub session_meta: Option<&'static str>,
    /// A JSON pointer to the object in that `_meta` which takes the session's `title`.
    pub title_pointer: Option<&'static str>,
    /// Programs that the agent starts during a turn and keeps using afterwards, so they are not ended with the turn.
    pub helper_programs: &'static [&'static str],
    /// A folder of the project whose settings the agent obeys without asking, and outside its sandbox.
    pub project_settings_dir: Option<&'static str>,
    /// A folder in the agent's own state, with rules that let commands run without asking us.
    pub allow_rules_dir: Option<&'static str>,
    /// A file of project instructions that our settings stop the agent from loading by itself.
    pub guide_file: Option<&'static str>,
}

/// An agent's own sandbox for its commands. It cannot be nested in ours, and it is configured with Codex's settings.
#[derive(Clone, Copy, Debug)]
pub struct OwnSandbox {
    /// The modes that use it.
    pub modes: &'static [&'static str],
    /// The mode, among `modes`, in which commands cannot change the worktree.
    pub read_only: &'static str,
}

const EMPTY: Preset = Preset {
    name: "",
    command: "",
    args: &[],
    env: &[],
    mode: None,
    npm_package: None,
    login_hint: None,
    key_login: None,
    services: &[],
    telemetry_hosts: &[],
    state: &[],
    settings_keys: state_folders::NO_KEYS,
    shell_script_variable: None,
    own_sandbox: None,
    session_meta: None,
    title_pointer: None,
    helper_programs: &[],
    project_settings_dir: None,
    allow_rules_dir: None,
    guide_file: None,
};

/// The repository's settings are left out, because their hooks would run without asking. The user's settings stay,
/// because they may hold the login. `ask` overrules their allow rules, which would bypass our permission checks.
const CLAUDE_META: &str = r#"{"claudeCode": {"options": {
    "settingSources": ["user"],
    "settings": {"permissions": {"ask":
        ["Bash", "Read", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch", "mcp__*"]}}
}}}"#;

pub const SCRIPTED: &str = "scripted";

pub static PRESETS: [Preset; 6] = [
    Preset {
        name: "claude",
        command: "claude-agent-acp",
        env: &[
            ("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            // Its memory is stored among the sessions, where one task could leave instructions for the next.
            ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
        ],
        mode: Some("default"),
        npm_package: Some("@agentclientprotocol/claude-agent-acp@0.101.0"),
        login_hint: Some("log in with `claude /login`, or set ANTHROPIC_API_KEY"),
        services: services::CLAUDE,
        telemetry_hosts: &["statsig.anthropic.com", "downloads.claude.ai", "http-intake.logs.*"],
        state: state_folders::CLAUDE,
        settings_keys: state_folders::CLAUDE_KEYS,
        shell_script_variable: Some("CLAUDE_ENV_FILE"),
        session_meta: Some(CLAUDE_META),
        title_pointer: Some("/claudeCode/options"),
        guide_file: Some("CLAUDE.md"),
        ..EMPTY
    },
    Preset {
        name: "codex",
        command: "codex-acp",
        // In `read-only` no build can run, and an approved edit cannot create a folder.
        mode: Some("workspace-write"),
        npm_package: Some("@agentclientprotocol/codex-acp@2.13.0"),
        login_hint: Some("log in with `codex login`, or set OPENAI_API_KEY"),
        key_login: Some(("api-key", &["CODEX_API_KEY", "OPENAI_API_KEY"])),
        services: services::CODEX,
        telemetry_hosts: &["ab.chatgpt.com"],
        state: state_folders::CODEX,
        settings_keys: state_folders::CODEX_KEYS,
        project_settings_dir: Some(".codex"),
        allow_rules_dir: Some("rules"),
        helper_programs: &["codex-code-mode-host"],
        own_sandbox: Some(OwnSandbox {
            modes: &["read-only", "workspace-write", "agent"],
            read_only: "read-only",
        }),
        ..EMPTY
    },
    Preset {
        name: "gemini",
        command: "gemini",
        args: &["--acp"],
        npm_package: Some("@google/gemini-cli@0.72.0"),
        login_hint: Some("log in by running `gemini` once, or set GEMINI_API_KEY"),
        key_login: Some(("gemini-api-key", &["GEMINI_API_KEY"])),
        services: services::GEMINI,
        telemetry_hosts: &["play.googleapis.com"],
        state: state_folders::GEMINI,
        ..EMPTY
    },
    Preset {
        name: "opencode",
        command: "opencode",
        args: &["acp"],
        env: &[("OPENCODE_DISABLE_AUTOUPDATE", "true")],
        npm_package: Some("opencode-ai@1.19.5"),
        login_hint: Some("log in with `opencode auth login`"),
        services: services::OPENCODE,
        state: state_folders::OPENCODE,
        settings_keys: state_folders::OPENCODE_KEYS,
        ..EMPTY
    },
    Preset {
        name: "openclaw",
        command: "openclaw",
        args: &["acp"],
        npm_package: Some("openclaw@2026.9.6"),
        login_hint: Some("set it up with `openclaw onboard`"),
        services: services::OPENCLAW,
        state: state_folders::OPENCLAW,
        settings_keys: state_folders::OPENCLAW_KEYS,
        ..EMPTY
    },
    // The scripted agent's command is our own executable, which `Agent::from_preset` fills in.
    Preset { name: SCRIPTED, args: &["scripted"], ..EMPTY },
];

pub fn find(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name == name)
}

/// The empty preset, for an agent that is defined only by its `command`.
pub fn custom() -> &'static Preset {
    &EMPTY
}

impl Preset {
    pub fn is_custom(&self) -> bool {
        self.name.is_empty()
    }
}
