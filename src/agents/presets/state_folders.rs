//! Where each built-in agent keeps its settings, sessions and login.
//! `sandbox` builds a sandboxed agent's own folders from this.

/// A folder in which an agent keeps its state. A sandboxed agent is given a separate folder in its place.
#[derive(Debug)]
pub struct StateFolder {
    /// Its path in the home folder, unless `variable` moves it.
    pub default_path: &'static str,
    pub variable: &'static str,
    /// Its name, if `variable` names the folder above it.
    pub name: Option<&'static str>,
    /// The entries that the agent is given from the user's folder. `FOLDER/*` gives it that folder's
    /// entries, apart from hidden ones, in a folder of its own.
    pub settings: &'static [&'static str],
    /// A settings file that lies in the home folder, unless `variable` is set.
    pub settings_in_home: Option<&'static str>,
    /// The entries that hold what it needs to resume a session. A folder ends in `/`.
    pub sessions: &'static [&'static str],
    /// Other entries that record the user's own use of the agent. A sandboxed agent does not read them.
    pub history: &'static [&'static str],
    pub login: LoginFiles,
}

/// Where an agent stores its login.
#[derive(Debug)]
pub struct LoginFiles {
    /// JSON files, in which it saves each token that it has refreshed.
    pub files: &'static [&'static str],
    /// A variable that moves them to another folder. An agent with none must follow links to them.
    pub variable: Option<&'static str>,
    pub lock: RefreshLock,
}

/// The lock beside the login files, which keeps two processes from spending the same refresh token.
#[derive(Clone, Copy, Debug)]
pub enum RefreshLock {
    None,
    /// A folder that exists during a refresh.
    Folder(&'static str),
    /// A file that is locked during a refresh.
    File(&'static str),
}

/// Where an agent's settings say which service it uses. The places are JSON pointers, in which `{}`
/// stands for the provider.
#[derive(Debug, Default)]
pub struct SettingsKeys {
    /// A variable with JSON that overrules the file.
    pub variable: Option<&'static str>,
    /// The settings file, which is JSON or TOML, in the agent's first state folder.
    pub file: Option<&'static str>,
    /// An object with variables that the agent sets for itself.
    pub env: Option<&'static str>,
    /// The provider's name, or a model's name as `PROVIDER/MODEL`.
    pub provider: Option<&'static str>,
    pub urls: &'static [&'static str],
    /// The places that name the variables with the provider's credentials.
    pub credential_variables: &'static [&'static str],
}

const EMPTY_FOLDER: StateFolder = StateFolder {
    default_path: "",
    variable: "",
    name: None,
    settings: &[],
    settings_in_home: None,
    sessions: &[],
    history: &[],
    login: NO_LOGIN,
};

const NO_LOGIN: LoginFiles = LoginFiles { files: &[], variable: None, lock: RefreshLock::None };

pub(super) const NO_KEYS: SettingsKeys = SettingsKeys {
    variable: None,
    file: None,
    env: None,
    provider: None,
    urls: &[],
    credential_variables: &[],
};

#[rustfmt::skip]
pub(super) const CLAUDE: &[StateFolder] = &[StateFolder {
    default_path: ".claude",
    variable: "CLAUDE_CONFIG_DIR",
    settings: &[
        "settings.json", "remote-settings.json", "policy-limits.json", "CLAUDE.md", "rules", "agents", "commands",
        "skills", "hooks", "plugins", "output-styles",
    ],
    settings_in_home: Some(".claude.json"),
    sessions: &["projects/", "tasks/"],
    history: &[
        "history.jsonl", "file-history", "paste-cache", "image-cache", "shell-snapshots", "session-env", "sessions",
        "todos", "plans", "debug", "backups", "ide", "daemon", "jobs", "teams",
    ],
    login: LoginFiles {
        files: &[".credentials.json"],
        variable: Some("CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        lock: RefreshLock::Folder(".oauth_refresh.lock"),
    },
    ..EMPTY_FOLDER
}];

pub(super) const CLAUDE_KEYS: SettingsKeys =
    SettingsKeys { file: Some("settings.json"), env: Some("/env"), ..NO_KEYS };

/// Its `config.toml` and `rules` are rewritten: see `sandbox::agent::codex`.
#[rustfmt::skip]
pub(super) const CODEX: &[StateFolder] = &[StateFolder {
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

pub(super) const CODEX_KEYS: SettingsKeys = SettingsKeys {
    variable: Some("CODEX_CONFIG"),
    file: Some("config.toml"),
    provider: Some("/model_provider"),
    urls: &["/model_providers/{}/base_url", "/openai_base_url", "/chatgpt_base_url"],
    credential_variables: &["/model_providers/{}/env_key", "/model_providers/{}/env_http_headers"],
    ..NO_KEYS
};

#[rustfmt::skip]
pub(super) const GEMINI: &[StateFolder] = &[StateFolder {
    default_path: ".gemini",
    variable: "GEMINI_CLI_HOME",
    name: Some(".gemini"),
    settings: &[
        "settings.json", "GEMINI.md", "agents", "commands", "extensions", "policies", "skills", "trustedFolders.json",
        "google_accounts.json", "gemini-credentials.json", "installation_id", ".env",
    ],
    sessions: &["tmp/"],
    history: &["history"],
    login: LoginFiles { files: &["oauth_creds.json"], ..NO_LOGIN },
    ..EMPTY_FOLDER
}];

#[rustfmt::skip]
pub(super) const OPENCODE: &[StateFolder] = &[
    StateFolder {
        default_path: ".config/opencode",
        variable: "XDG_CONFIG_HOME",
        name: Some("opencode"),
        settings: &[
            "opencode.json", "opencode.jsonc", "config.json", "AGENTS.md", "agent", "agents", "command", "commands",
            "plugin", "plugins", "skill", "skills", "tool", "tools", "package.json", "node_modules",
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

pub(super) const OPENCODE_KEYS: SettingsKeys = SettingsKeys {
    variable: Some("OPENCODE_CONFIG_CONTENT"),
    file: Some("opencode.json"),
    provider: Some("/model"),
    urls: &["/provider/{}/options/baseURL"],
    credential_variables: &["/provider/{}/env"],
    ..NO_KEYS
};

/// The process that we start only talks to OpenClaw's gateway, which holds the sessions.
pub(super) const OPENCLAW: &[StateFolder] = &[StateFolder {
    default_path: ".openclaw",
    variable: "OPENCLAW_STATE_DIR",
    settings: &["openclaw.json", "identity", ".env"],
    history: &["agents", "credentials", "workspace*", "memory", "media", "logs", "browser"],
    ..EMPTY_FOLDER
}];

pub(super) const OPENCLAW_KEYS: SettingsKeys =
    SettingsKeys { file: Some("openclaw.json"), urls: &["/gateway/remote/url"], ..NO_KEYS };
