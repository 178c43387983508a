//! Loads a project's plan and agents files, and the agents and workers that a stored run was last given. `cli`,
//! `runner` and `ops` call it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Project;
use super::runs::open_store;
use crate::agents::{AgentRegistry, WorkerAgents};
use crate::cluster::Nats;
use crate::config::ConfigFile;
use crate::event::RunEvent;
use crate::ipc::{InputContext, OpResult};
use crate::plan::LoadedPlan;
use crate::store::RunDir;
use crate::{agents, plan};

/// What a run stores about its workers, so that `resume` finds the same ones.
#[derive(Serialize, Deserialize)]
pub struct StoredWorkers {
    pub version: u32,
    pub nats: Nats,
    /// The agents that the workers offered when the run last started.
    pub offered: WorkerAgents,
    /// The agents that the workers offered when the run's plan was last read.
    pub offered_to_plan: Option<WorkerAgents>,
}

impl Project {
    /// Reads and validates a plan and its agents file.
    pub fn load_config(
        &self,
        plan_file: &Path,
        agents_file: Option<&Path>,
        vars: &[(String, String)],
    ) -> OpResult<LoadedPlan> {
        plan::load_plan(plan_file, agents_file, vars, &self.root, None).invalid_input()
    }

    /// Loads the agents from `file`, or else those that a plan in the project's root would have.
    pub fn load_agents(&self, file: Option<&Path>) -> OpResult<AgentRegistry> {
        let file = file
            .map(Path::to_owned)
            .or_else(|| agents::find_agents_file(&self.root.join("plan.toml"), &self.root));
        let source = file.as_deref().map(ConfigFile::read).transpose().invalid_input()?;
        agents::load_agents(source.as_ref()).invalid_input()
    }

    /// The agents that a run was last given.
    pub fn agents_of_run(&self, dir: &RunDir) -> Result<AgentRegistry> {
        match open_store(dir)?.latest("plan_loaded")? {
            Some(RunEvent::PlanLoaded { plan_file, agents_file, .. }) => {
                let mut agents = self.stored_agents(dir, &plan_file, agents_file, None)?;
                if let Some(stored) = stored_workers(dir) {
                    agents.allow_worker_agents(stored.offered);
                }
                Ok(agents)
            }
            _ => bail!("run {} has no plan stored", dir.id),
        }
    }

    /// Loads a run's agents from `given`, or else from the file that it last used. If that file is gone, the run's own
    /// copy of it is read.
    pub fn stored_agents(
        &self,
        dir: &RunDir,
        plan_file: &Path,
        stored: Option<PathBuf>,
        given: Option<&Path>,
    ) -> Result<AgentRegistry> {
        let mut file = given.map(Path::to_owned).or(stored);
        let copy = dir.agents_copy();
        let is_gone = given.is_none() && file.as_ref().is_some_and(|file| !file.exists());
        if is_gone && !copy.exists() {
            // The run has come from another machine.
            file = agents::find_agents_file(plan_file, &self.root);
        }
        let source = match &file {
            Some(file) if is_gone && copy.exists() => {
                Some(ConfigFile::new(file, ConfigFile::read(&copy)?.text))
            }
            file => file.as_deref().map(ConfigFile::read).transpose().invalid_input()?,
        };
        Ok(agents::load_agents(source.as_ref()).invalid_input()?)
    }
}

pub fn stored_workers(dir: &RunDir) -> Option<StoredWorkers> {
    serde_json::from_slice(&std::fs::read(dir.nats_file()).ok()?).ok()
}
