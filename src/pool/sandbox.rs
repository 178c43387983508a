//! What an agent's settings add to the policies of its process and of its task's commands.

use std::fs;
use std::path::PathBuf;

use crate::config::{Agent, SandboxMode};
use crate::event::Access;
use crate::sandbox::agent::{self, Needs};
use crate::sandbox::{Enforcement, Profile, Project, Support};

#[derive(Clone, Debug)]
pub struct AgentSandbox {
    /// For the `setup` and checks of its tasks. The variables, files and hosts that it is given stay its own.
    pub commands: Profile,
    /// For the commands that it runs through ACP.
    pub terminals: Profile,
    /// The folders to open up in the agent's own sandbox, if it has one.
    pub own: Option<Vec<PathBuf>>,
}

impl AgentSandbox {
    pub fn of(agent: &Agent, project: &Project) -> Self {
        let Access { unreadable, writable, .. } = agent.access.clone();
        let enforcement = match agent.sandbox {
            SandboxMode::Off => Enforcement::VariablesOnly,
            SandboxMode::Auto | SandboxMode::Required => Enforcement::Full,
        };
        let own = agent.has_own_sandbox().then(|| {
            let folders = writable.iter().cloned().chain([project.caches()]);
            folders.filter(|folder| fs::create_dir_all(folder).is_ok()).collect()
        });
        let access = Access { unreadable, writable, ..Access::default() };
        Self {
            commands: Profile { enforcement, access },
            terminals: Profile { enforcement, access: agent.access.clone() },
            own,
        }
    }

    /// For the agent's own process. This makes its state ready, so it comes just before a start.
    pub fn process(&self, agent: &Agent, project: &Project) -> std::io::Result<(Profile, Needs)> {
        let needs = agent::needs(agent, &project.state_of(&agent.name))?;
        let mut profile = self.terminals.clone();
        profile.access.extend(&needs.access);
        if !self.is_confined_by_us() {
            profile.enforcement = Enforcement::VariablesOnly;
        }
        Ok((profile, needs))
    }

    /// Whether we confine the agent's own process.
    pub fn is_confined_by_us(&self) -> bool {
        self.own.is_none() && self.commands.confines()
    }

    pub fn confines_agent(&self) -> bool {
        self.is_confined_by_us() || self.own.is_some()
    }

    /// What confines the agent, in a few words.
    pub fn describe(&self) -> &'static str {
        match (&self.own, self.commands.confines()) {
            (None, true) if Support::here().connections => "reads, writes and hosts are confined",
            (None, true) => "reads and writes are confined",
            (Some(_), true) => "confined by its own sandbox, and its checks by ours",
            (Some(_), false) => "confined by its own sandbox",
            (None, false) => "not confined",
        }
    }
}
