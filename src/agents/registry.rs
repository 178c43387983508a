//! The set of agents that a run may use, looked up by name or pod. `plan` resolves a task's `agent` with it, and
//! `pool` takes its agents from it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::agent::{Agent, agent_secrets};
use super::permissions::Permissions;
use super::presets::{self, SCRIPTED};
use crate::ids::AgentName;
use crate::secrets::Secrets;

/// All the agents that a run may use, and the permission rules for them.
#[derive(Clone, Debug)]
pub struct AgentRegistry {
    /// The agents of the file, in its order, followed by the remaining built-in ones.
    pub(super) all: Vec<Arc<Agent>>,
    /// How many of `all` come from the file.
    pub(super) declared: usize,
    pub permissions: Permissions,
    /// The roots of the projects whose `orchestrate.toml` may open the sandbox, and run commands as the user.
    pub trusted_projects: Vec<PathBuf>,
    /// The file that was read, and its text.
    pub file: Option<(PathBuf, String)>,
    /// Set if the run uses workers: the agents that they have offered so far. Any other name is accepted too, because
    /// a worker that offers it may still join.
    pub(super) worker_agents: Option<WorkerAgents>,
}

/// The agents that workers offer, each with its pods.
pub type WorkerAgents = Vec<(AgentName, Vec<String>)>;

impl AgentRegistry {
    pub fn get(&self, name: &AgentName) -> Option<&Arc<Agent>> {
        self.all.iter().find(|agent| agent.name == *name)
    }

    /// The agents of the file, followed by the built-in ones.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.all.iter()
    }

    /// The agents that the user means to use: those in the file, and the installed built-in ones that call a model.
    pub fn in_use(&self) -> impl Iterator<Item = &Arc<Agent>> {
        let (declared, built_in) = self.all.split_at(self.declared);
        declared.iter().chain(
            built_in
                .iter()
                .filter(|agent| agent.preset.name != SCRIPTED && agent.executable().is_ok()),
        )
    }

    pub fn secrets(&self) -> Secrets {
        agent_secrets(&self.all)
    }

    /// The agent of that name, or the members of that pod.
    pub fn resolve(&self, name: &str) -> Vec<AgentName> {
        let named = |agent: &&Arc<Agent>| {
            agent.name.as_str() == name || agent.pods.iter().any(|pod| pod == name)
        };
        let mut found: Vec<_> =
            self.all.iter().filter(named).map(|agent| agent.name.clone()).collect();
        for (agent, _) in self
            .worker_agents
            .iter()
            .flatten()
            .filter(|(_, pods)| pods.iter().any(|pod| pod == name))
        {
            found.extend((!found.contains(agent)).then(|| agent.clone()));
        }
        let may_join_later =
            found.is_empty() && self.allows_worker_agents() && !name.trim().is_empty();
        found.into_iter().chain(may_join_later.then(|| AgentName::new(name))).collect()
    }

    pub fn pods_of(&self, name: &AgentName) -> BTreeSet<String> {
        let offered = self
            .worker_agents
            .iter()
            .flatten()
            .filter(|(agent, _)| agent == name)
            .flat_map(|(_, pods)| pods);
        self.get(name).into_iter().flat_map(|agent| &agent.pods).chain(offered).cloned().collect()
    }

    pub fn allow_worker_agents(&mut self, offered: WorkerAgents) {
        self.worker_agents = Some(offered);
    }

    pub fn allows_worker_agents(&self) -> bool {
        self.worker_agents.is_some()
    }

    /// Whether an agent or pod of this name is defined here, or was offered.
    pub fn has_name(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    /// An agent that only supplies the sandbox settings for checking, on this machine, the work that `name` did on a
    /// worker. It is never started.
    pub fn placeholder_for(&self, name: &AgentName) -> Arc<Agent> {
        let blank = Agent::from_preset(name.as_str(), presets::custom());
        Arc::new(match self.get(name) {
            Some(own) => Agent { sandbox: own.sandbox, access: own.access.clone(), ..blank },
            None => blank,
        })
    }

    /// The names of all agents and pods, each once, including those that workers offer.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        let pods = self.all.iter().flat_map(|agent| &agent.pods).map(String::as_str);
        let worker_agents = self
            .worker_agents
            .iter()
            .flatten()
            .flat_map(|(name, pods)| pods.iter().map(String::as_str).chain([name.as_str()]));
        let all = self.all.iter().map(|agent| agent.name.as_str()).chain(pods).chain(worker_agents);
        let mut seen = HashSet::new();
        all.filter(move |name| seen.insert(*name))
    }

    /// The agent for a task that names none. With none installed it is the first built-in one,
    /// so that the error says how to install that.
    pub fn default_agent(&self) -> AgentName {
        let offered = self.worker_agents.iter().flatten().map(|(name, _)| name);
        self.in_use()
            .map(|agent| &agent.name)
            .chain(offered)
            .next()
            .unwrap_or(&self.all[0].name)
            .clone()
    }
}
