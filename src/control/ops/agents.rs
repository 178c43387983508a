//! The daemon's pool: how each agent stands, and taking one out of service.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Agent, secrets_of};
use crate::control::host::Hosting;
use crate::control::{Access, Desk, Operation, Refusal};
use crate::event::{AgentName, Usage, text};
use crate::pool::{Commons, Outlook};

/// How the daemon's agents stand, over all its runs
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListAgents {}

#[derive(Serialize, Deserialize)]
pub struct Crew {
    pub jobs: usize,
    pub busy: usize,
    pub agents: Vec<AgentState>,
    /// Why the agents file cannot be used.
    pub problem: Option<String>,
    /// What has been spent by the agents that only workers have.
    pub elsewhere: BTreeMap<AgentName, Usage>,
}

#[derive(Serialize, Deserialize)]
pub struct AgentState {
    pub name: AgentName,
    pub seats: Option<usize>,
    pub busy: usize,
    /// Processes that wait for their run's next task.
    pub idle: usize,
    pub health: String,
    pub trouble: Option<String>,
    pub rests_until: Option<Timestamp>,
    /// Since the daemon started.
    #[serde(flatten)]
    pub usage: Usage,
}

impl Operation for ListAgents {
    const NAME: &str = "agents";
    const ACCESS: Access = Access::Look;
    type Output = Crew;

    async fn perform(self, desk: &Desk) -> Result<Crew> {
        desk.daemon()?.call(|hosting| async move { Ok(hosting.crew()) }).await
    }
}

/// Let an agent finish its tasks, and give it no more until it is restarted
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DrainAgent {
    pub name: String,
}

impl Operation for DrainAgent {
    const NAME: &str = "agent_drain";
    const ACCESS: Access = Access::Admin;
    type Output = Crew;

    async fn perform(self, desk: &Desk) -> Result<Crew> {
        desk.daemon()?
            .call(|hosting| async move { hosting.change(&self.name, Commons::drain) })
            .await
    }
}

/// End an agent's drain or rest, and replace each of its processes as soon as it is free
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RestartAgent {
    pub name: String,
}

impl Operation for RestartAgent {
    const NAME: &str = "agent_restart";
    const ACCESS: Access = Access::Admin;
    type Output = Crew;

    async fn perform(self, desk: &Desk) -> Result<Crew> {
        desk.daemon()?
            .call(|hosting| async move { hosting.change(&self.name, Commons::restart) })
            .await
    }
}

impl Hosting {
    /// Those of the project's agents file, and any other that a run has used.
    fn known_agents(&self) -> BTreeMap<AgentName, Arc<Agent>> {
        let defined = self.project.agents(self.host.agents_file.as_deref()).ok();
        let defined = defined
            .iter()
            .flat_map(|agents| agents.in_use())
            .map(|agent| (agent.name.clone(), agent.clone()));
        defined.chain(self.agents.borrow().clone()).collect()
    }

    fn change(&self, name: &str, change: fn(&mut Commons, &AgentName)) -> Result<Crew> {
        let known = self.known_agents();
        let agent = AgentName::new(name);
        if !known.contains_key(&agent) {
            self.project.agents(self.host.agents_file.as_deref())?;
            let name = text::line(name, 100);
            let names = text::list(known.keys(), 20);
            return Err(Refusal::NotFound
                .because(format!("there is no agent `{name}`\nhint: the agents are {names}")));
        }
        change(&mut self.commons.borrow_mut(), &agent);
        crate::store::RunDir::ring_bell(&self.project.data_dir);
        Ok(self.crew())
    }

    fn crew(&self) -> Crew {
        let commons = self.commons.borrow();
        let known = self.known_agents();
        let secrets = secrets_of(known.values());
        let state = |agent: Arc<Agent>| {
            let now = commons.occupancy(&agent.name);
            let is_resting = now.rests_until.is_some();
            let (health, trouble) = match (&now.outlook, agent.executable()) {
                (_, Err(problem)) => ("missing", Some(problem)),
                (None | Some(Outlook::Restarting), _) => ("ready", None),
                (Some(Outlook::Limited(_)), _) if !is_resting => ("ready", None),
                (Some(outlook), _) => {
                    (outlook.name(), outlook.failure().map(|failure| failure.message.clone()))
                }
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
        let problem = self.project.agents(self.host.agents_file.as_deref()).err();
        let problem = problem.map(|error| secrets.redact(&Refusal::explain(&error)).into());
        Crew { jobs: commons.jobs, busy: commons.busy(), agents, problem, elsewhere }
    }
}
