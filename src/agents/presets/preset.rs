//! What we know of a built-in agent: how to install, start and confine it. `agents` fills in an agent's defaults
//! from it.

use std::fmt;
use std::time::Duration;

use super::protocol::ProtocolQuirks;
use super::services::ModelService;
use super::state_folders::{NO_KEYS, SettingsKeys, StateFolder};
use crate::agents::start_settings::Configure;

#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    pub command: &'static str,
    pub args: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// A mode in which the agent asks us, rather than a model, for permission.
    pub mode: Option<&'static str>,
    pub start_timeout: Duration,
    pub npm_package: Option<NpmPackage>,
    /// The major and minor version of the oldest Node that it supports, if it runs on Node.
    pub oldest_node: Option<(u32, u32)>,
    pub needed_programs: &'static [NeededProgram],
    pub login_hint: Option<&'static str>,
    /// The variables that may hold its API key.
    pub key_variables: &'static [&'static str],
    /// The ACP authentication method that reads one of those.
    pub key_login: Option<&'static str>,
    pub service_lists: &'static [&'static [ModelService]],
    /// The hosts of its telemetry and update checks. Connections to them are refused without asking or recording.
    pub telemetry_hosts: &'static [&'static str],
    pub state: &'static [StateFolder],
    /// Whether it gets state folders of its own even with no sandbox, because our settings for it go there.
    pub needs_own_state: bool,
    /// A folder for lock files that no setting can move. The user's id completes its path.
    pub lock_folder: Option<&'static str>,
    pub settings_keys: SettingsKeys,
    /// Adds what depends on the user's settings, the project and the task to the start of a process.
    pub configure: Option<Configure>,
    /// A variable that names a script, which its shell runs before each command.
    pub shell_script_variable: Option<&'static str>,
    /// A variable that takes a password for the API that it opens on loopback.
    pub password_variable: Option<&'static str>,
    /// A variable that names the session which a new process will restore, for an agent that must first move it to the
    /// worktree. A process that is already running cannot do that.
    pub restored_session_variable: Option<&'static str>,
    pub own_sandbox: Option<OwnSandbox>,
    pub protocol: ProtocolQuirks,
    pub spend: SpendReport,
    /// Whether its process ends with its task, because it keeps something of each session for as long as it lives.
    pub serves_one_task: bool,
    /// Programs or scripts that it starts during a turn and keeps using afterwards, so they are not ended with the turn.
    pub helper_programs: &'static [&'static str],
    /// The project's files and folders with its settings. A task may change them only if its `writes` name them.
    pub protected_paths: &'static [&'static str],
    /// A folder of the project whose settings the agent obeys without asking, and outside its sandbox.
    pub project_settings_dir: Option<&'static str>,
    /// A folder in the agent's own state, with rules that let commands run without asking us.
    pub allow_rules_dir: Option<&'static str>,
}

/// The release of an agent that we test, and that `agents install` gets.
#[derive(Clone, Copy, Debug)]
pub struct NpmPackage {
    pub name: &'static str,
    pub version: &'static str,
    /// A command that completes the installation, since npm may skip the package's own scripts.
    pub after_install: Option<&'static str>,
}

/// A program that some of an agent's tools run.
#[derive(Debug)]
pub struct NeededProgram {
    pub name: &'static str,
    pub hint: &'static str,
}

/// An agent's own sandbox for its commands. It cannot be nested in ours, and it is configured with Codex's settings.
#[derive(Clone, Copy, Debug)]
pub struct OwnSandbox {
    /// The modes that use it.
    pub modes: &'static [&'static str],
    /// The mode, among `modes`, in which commands cannot change the worktree.
    pub read_only: &'static str,
}

/// What an agent reports of what it spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpendReport {
    /// Only a turn will show it.
    Unknown,
    CostAndTokens,
    TokensOnly,
}

pub(super) const EMPTY: Preset = Preset {
    name: "",
    command: "",
    args: &[],
    env: &[],
    mode: None,
    // A healthy start has been seen to take 46 seconds.
    start_timeout: Duration::from_secs(90),
    npm_package: None,
    oldest_node: None,
    needed_programs: &[],
    login_hint: None,
    key_variables: &[],
    key_login: None,
    service_lists: &[],
    telemetry_hosts: &[],
    state: &[],
    needs_own_state: false,
    lock_folder: None,
    settings_keys: NO_KEYS,
    configure: None,
    shell_script_variable: None,
    password_variable: None,
    restored_session_variable: None,
    own_sandbox: None,
    protocol: ProtocolQuirks::STANDARD,
    spend: SpendReport::Unknown,
    serves_one_task: false,
    helper_programs: &[],
    protected_paths: &[],
    project_settings_dir: None,
    allow_rules_dir: None,
};

impl Preset {
    pub fn is_custom(&self) -> bool {
        self.name.is_empty()
    }

    pub fn services(&self) -> impl Iterator<Item = &'static ModelService> + use<> {
        self.service_lists.iter().copied().flatten()
    }
}

impl fmt::Display for NpmPackage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}@{}", self.name, self.version)
    }
}
