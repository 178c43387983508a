//! What confines an agent, and what its settings add to the policies of its task's commands.

use std::fs;
use std::path::{Path, PathBuf};

use crate::agents::{Agent, Preset, SandboxMode};
use crate::config::Access;
use crate::sandbox::{Enforcement, Profile, Support, agent, can_make_namespaces};

#[derive(Clone, Debug)]
pub struct AgentSandbox {
    /// For the `setup` and checks of its tasks. The variables, files and hosts that it is given stay its own.
    pub commands: Profile,
    /// For the commands that it runs through ACP.
    pub terminals: Profile,
    /// In a folder with no settings of the project's own for this agent.
    pub usual_confiner: Confiner,
    preset: &'static Preset,
}

/// What confines an agent's own process, and the commands that it starts by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Confiner {
    Ours,
    /// Its own sandbox, to which we give our policy.
    OwnWithPolicy,
    /// Its own sandbox as the user has set it up, since they have turned ours off.
    OwnAlone,
    #[default]
    Nothing,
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
            access.unreadable.extend(agent::state_of(agent));
        }
        let Access { unreadable, writable, .. } = access.clone();
        let for_commands = Access { unreadable, writable, ..Access::default() };
        let commands = Profile { enforcement, access: for_commands };
        let usual_confiner = match agent.has_own_sandbox() {
            true if agent.sandbox == SandboxMode::Off => Confiner::OwnAlone,
            true if can_make_namespaces() => Confiner::OwnWithPolicy,
            _ if commands.confines() => Confiner::Ours,
            _ => Confiner::Nothing,
        };
        let terminals = Profile { enforcement, access };
        Self { commands, terminals, usual_confiner, preset: agent.preset }
    }

    /// Outside its own sandbox, an agent runs whatever the project's settings name. A check can write
    /// those, so where there are any, we confine the agent.
    pub fn confiner_in(&self, folder: &Path) -> Confiner {
        let can_replace =
            self.usual_confiner == Confiner::OwnWithPolicy && self.commands.confines();
        match can_replace && self.has_project_settings(folder) {
            true => Confiner::Ours,
            false => self.usual_confiner,
        }
    }

    /// Codex's sandbox leaves an empty folder behind when a command is killed.
    pub fn has_project_settings(&self, folder: &Path) -> bool {
        let settings = self.preset.project_settings.map(|name| folder.join(name));
        settings.is_some_and(|it| fs::read_dir(it).is_ok_and(|mut it| it.next().is_some()))
    }

    pub fn confines_agent(&self) -> bool {
        self.usual_confiner != Confiner::Nothing
    }

    /// What confines the agent in `folder`, in a few words.
    pub fn describe(&self, folder: &Path) -> &'static str {
        match self.confiner_in(folder) {
            Confiner::Ours if Support::here().connections => "reads, writes and hosts are confined",
            Confiner::Ours => "reads and writes are confined",
            Confiner::OwnWithPolicy if self.commands.confines() => {
                "confined by its own sandbox, and its checks by ours"
            }
            Confiner::OwnWithPolicy | Confiner::OwnAlone => "confined by its own sandbox",
            Confiner::Nothing => "not confined",
        }
    }
}

impl Confiner {
    pub fn is_own(self) -> bool {
        matches!(self, Self::OwnWithPolicy | Self::OwnAlone)
    }

    /// The mode to select in each session.
    pub fn mode(self, agent: &Agent) -> Option<&str> {
        match self {
            Self::Ours | Self::OwnWithPolicy if agent.is_in_sandboxed_mode() => {
                Some(agent::codex::MODE)
            }
            _ => agent.mode.as_deref(),
        }
    }

    /// The folders to name in each session, so that the agent's own sandbox opens them.
    pub fn session_folders(self, agent: &Agent) -> Vec<PathBuf> {
        let writable = agent.access.writable.iter().filter(|_| self == Self::OwnAlone);
        writable.filter(|folder| fs::create_dir_all(folder).is_ok()).cloned().collect()
    }
}
