//! Chooses which sandbox confines an agent, and what its settings add to the policies of its tasks' commands.
//! `pool` keeps one [`AgentSandbox`] for each agent.

use std::fs;
use std::path::{Path, PathBuf};

use crate::agents::{Agent, McpServer, Preset, SandboxMode};
use crate::config::Access;
use crate::sandbox::{Enforcement, KernelSupport, SandboxProfile, agent, can_make_namespaces};

#[derive(Clone, Debug)]
pub struct AgentSandbox {
    /// The profile for the `setup` and checks of its tasks. They do not get the agent's variables, reads and hosts.
    pub command_profile: SandboxProfile,
    /// The profile for the commands that it runs through ACP.
    pub terminal_profile: SandboxProfile,
    /// What confines the agent in a folder that has no project settings for it, such as `.codex`.
    pub default_confinement: AgentConfinement,
    preset: &'static Preset,
}

/// What confines an agent's own process, and the commands that it starts by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentConfinement {
    OurSandbox,
    /// Its own sandbox, to which we give our policy.
    AgentSandboxWithPolicy,
    /// Its own sandbox as the user has set it up, since they have turned ours off.
    AgentSandboxOnly,
    #[default]
    Unconfined,
}

impl AgentSandbox {
    pub fn of(agent: &Agent) -> Self {
        let enforcement = match agent.sandbox {
            SandboxMode::Off => Enforcement::VariablesOnly,
            SandboxMode::Auto | SandboxMode::Required => Enforcement::Full,
        };
        let mut access = agent.access.clone();
        // Its `env` can move its login to a folder that is not closed already.
        let moves = |variable: &str| agent.env.iter().any(|(name, _)| name == variable);
        if agent.preset.state.iter().any(|folder| moves(folder.variable) || moves("HOME")) {
            access.unreadable.extend(agent::users_state_folders(agent));
        }
        let Access { unreadable, writable, .. } = access.clone();
        let for_commands = Access { unreadable, writable, ..Access::default() };
        let commands = SandboxProfile { enforcement, access: for_commands };
        let default_confinement = match agent.has_own_sandbox() {
            true if agent.sandbox == SandboxMode::Off => AgentConfinement::AgentSandboxOnly,
            // It would start such a server outside its own sandbox.
            true if agent.mcp.iter().any(McpServer::is_command) && commands.confines() => {
                AgentConfinement::OurSandbox
            }
            true if can_make_namespaces() => AgentConfinement::AgentSandboxWithPolicy,
            _ if commands.confines() => AgentConfinement::OurSandbox,
            _ => AgentConfinement::Unconfined,
        };
        let terminals = SandboxProfile { enforcement, access };
        Self {
            command_profile: commands,
            terminal_profile: terminals,
            default_confinement,
            preset: agent.preset,
        }
    }

    /// What confines the agent in `folder`. An agent runs what the project's settings name outside its own sandbox, and
    /// a check can write those settings. So where there are any, our sandbox confines the agent.
    pub fn confinement_in(&self, folder: &Path) -> AgentConfinement {
        let can_replace = self.default_confinement == AgentConfinement::AgentSandboxWithPolicy
            && self.command_profile.confines();
        match can_replace && self.has_project_settings(folder) {
            true => AgentConfinement::OurSandbox,
            false => self.default_confinement,
        }
    }

    /// Whether `folder` has settings for this agent. An empty settings folder does not count, since Codex's sandbox
    /// leaves one behind when a command is killed.
    pub fn has_project_settings(&self, folder: &Path) -> bool {
        let settings = self.preset.project_settings_dir.map(|name| folder.join(name));
        settings.is_some_and(|it| fs::read_dir(it).is_ok_and(|mut it| it.next().is_some()))
    }

    pub fn confines_agent(&self) -> bool {
        self.default_confinement != AgentConfinement::Unconfined
    }

    /// What confines the agent in `folder`, in a few words.
    pub fn describe(&self, folder: &Path) -> &'static str {
        match self.confinement_in(folder) {
            AgentConfinement::OurSandbox if KernelSupport::detect().limits_connections => {
                "runs in the sandbox, so its reads, writes and hosts are confined"
            }
            AgentConfinement::OurSandbox => {
                "runs in the sandbox, so its reads and writes are confined"
            }
            AgentConfinement::AgentSandboxWithPolicy if self.command_profile.confines() => {
                "confined by its own sandbox, and its checks by ours"
            }
            AgentConfinement::AgentSandboxWithPolicy | AgentConfinement::AgentSandboxOnly => {
                "confined by its own sandbox"
            }
            AgentConfinement::Unconfined => "not confined",
        }
    }
}

impl AgentConfinement {
    pub fn uses_agent_sandbox(self) -> bool {
        matches!(self, Self::AgentSandboxWithPolicy | Self::AgentSandboxOnly)
    }

    /// The mode to select in each session.
    pub fn mode(self, agent: &Agent) -> Option<&str> {
        match self {
            Self::OurSandbox | Self::AgentSandboxWithPolicy if agent.is_in_sandboxed_mode() => {
                Some(agent::codex::MODE)
            }
            _ => agent.mode.as_deref(),
        }
    }

    /// The folders to name in each session, so that the agent's own sandbox opens them.
    pub fn session_folders(self, agent: &Agent) -> Vec<PathBuf> {
        let writable = agent.access.writable.iter().filter(|_| self == Self::AgentSandboxOnly);
        writable.filter(|folder| fs::create_dir_all(folder).is_ok()).cloned().collect()
    }
}
