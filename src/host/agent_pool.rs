//! The seats that the daemon's runs share, and each agent's health and spending over all of them. `hosted_runs` keeps
//! it, and answers the agent operations from it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use crate::agents::{Agent, agent_secrets};
use crate::daemon::{AgentState, PoolStatus, RunLimits};
use crate::event::Usage;
use crate::ids::AgentName;
use crate::ipc::OpErrorKind;
use crate::pool::{SharedPool, Unavailability};
use crate::project::Project;
use crate::text;

pub struct DaemonPool {
    project: Project,
    agents_file: Option<PathBuf>,
    pub shared_pool: Rc<RefCell<SharedPool>>,
    /// Each agent as a run last defined it.
    pub agents: RefCell<BTreeMap<AgentName, Arc<Agent>>>,
    /// What each agent has spent since the daemon started.
    pub spent: RefCell<HashMap<AgentName, Usage>>,
}

impl DaemonPool {
    pub fn new(project: Project, agents_file: Option<PathBuf>, limits: &RunLimits) -> Self {
        Self {
            project,
            agents_file,
            shared_pool: SharedPool::new(limits.jobs(), limits.check_jobs),
            agents: Default::default(),
            spent: Default::default(),
        }
    }

    /// The agents of the project's agents file, and any other that a run has used.
    fn known_agents(&self) -> BTreeMap<AgentName, Arc<Agent>> {
        let defined = self.project.load_agents(self.agents_file.as_deref()).ok();
        let defined = defined
            .iter()
            .flat_map(|agents| agents.in_use())
            .map(|agent| (agent.name.clone(), agent.clone()));
        defined.chain(self.agents.borrow().clone()).collect()
    }

    pub fn change_agent(
        &self,
        name: &str,
        change: fn(&mut SharedPool, &AgentName),
    ) -> Result<PoolStatus> {
        let known = self.known_agents();
        let agent = AgentName::new(name);
        if !known.contains_key(&agent) {
            self.project.load_agents(self.agents_file.as_deref())?;
            let name = text::one_line(name, 100);
            let names = text::format_list(known.keys(), 20);
            return Err(OpErrorKind::NotFound
                .with_message(format!("there is no agent `{name}`\nhint: the agents are {names}"))
                .into());
        }
        change(&mut self.shared_pool.borrow_mut(), &agent);
        crate::store::RunDir::notify_daemon(&self.project.data_dir);
        Ok(self.status())
    }

    pub fn status(&self) -> PoolStatus {
        let shared_pool = self.shared_pool.borrow();
        let known = self.known_agents();
        let secrets = agent_secrets(known.values());
        let state = |agent: Arc<Agent>| {
            let now = shared_pool.occupancy(&agent.name);
            let is_resting = now.rests_until.is_some();
            let (health, trouble) = match (&now.unavailability, agent.executable()) {
                (_, Err(problem)) => ("missing", Some(problem)),
                (None | Some(Unavailability::Restarting), _) => ("ready", None),
                (Some(Unavailability::Limited(_)), _) if !is_resting => ("ready", None),
                (Some(unavailability), _) => (
                    unavailability.name(),
                    unavailability.failure().map(|failure| failure.message.clone()),
                ),
            };
            AgentState {
                name: agent.name.clone(),
                seats: agent.seats,
                busy: now.busy,
                idle: now.idle,
                health: if now.is_draining { "draining" } else { health }.into(),
                trouble: trouble.map(|trouble| secrets.redact(&trouble).into()),
                rests_until: now.rests_until.and_then(|end| {
                    Timestamp::now()
                        .checked_add(end.duration_since(tokio::time::Instant::now()))
                        .ok()
                }),
                usage: self.spent.borrow().get(&agent.name).copied().unwrap_or_default(),
            }
        };
        let agents: Vec<_> = known.into_values().map(state).collect();
        let is_here = |name| agents.iter().any(|it| it.name == name && it.health != "missing");
        let spent = self.spent.borrow().clone().into_iter();
        let elsewhere = spent.filter(|(name, _)| !is_here(name.clone())).collect();
        let problem = self.project.load_agents(self.agents_file.as_deref()).err();
        let problem = problem.map(|error| secrets.redact(&error.plain_text()).into());
        PoolStatus {
            jobs: shared_pool.jobs,
            busy: shared_pool.busy(),
            agents,
            problem,
            elsewhere,
            in_runs: BTreeMap::new(),
        }
    }
}
