//! The `agents`, `agent_drain` and `agent_restart` operations: the state of the daemon's agents, and taking one out of
//! service and back.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::{AgentInRuns, HostCommand, PoolStatus};
use crate::ids::AgentName;
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::pool::SharedPool;
use crate::project::{Project, load_schedule};
use crate::schedule::{TaskEntry, TaskPhase};
use crate::store::RunOwner;

/// How the daemon's agents stand, over all its runs
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListAgents {}

impl Operation for ListAgents {
    const NAME: &str = "agents";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = PoolStatus;

    async fn perform(self, context: &OpContext) -> OpResult<PoolStatus> {
        let pool =
            context.require_daemon()?.call(|reply| HostCommand::ListAgents { reply }).await?;
        Ok(PoolStatus { in_runs: agents_in_runs(&context.project), ..pool })
    }
}

/// The daemon's pool knows only the runs that the daemon owns, so this reads the records of all.
fn agents_in_runs(project: &Project) -> BTreeMap<AgentName, AgentInRuns> {
    let mut agents = BTreeMap::<_, AgentInRuns>::new();
    for (_, dir) in project.started_runs() {
        let is_outside = RunOwner::of(&dir).is_some_and(|owner| owner.pid != std::process::id());
        let Ok(schedule) = load_schedule(&dir) else { continue };
        for (agent, totals) in schedule.agent_totals() {
            agents.entry(agent.clone()).or_default().usage += totals.usage;
        }
        let seated = schedule.entries().filter(|it| is_outside && it.phase() == TaskPhase::Working);
        for agent in seated.filter_map(TaskEntry::seated_agent) {
            agents.entry(agent.clone()).or_default().busy_outside += 1;
        }
    }
    agents
}

/// Let an agent finish its tasks, and give it no more until it is restarted
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DrainAgent {
    pub name: String,
}

impl Operation for DrainAgent {
    const NAME: &str = "agent_drain";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = PoolStatus;

    async fn perform(self, context: &OpContext) -> OpResult<PoolStatus> {
        change_agent(context, self.name, SharedPool::drain).await
    }
}

/// End an agent's drain or rest, and replace each of its processes as soon as it is free
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RestartAgent {
    pub name: String,
}

impl Operation for RestartAgent {
    const NAME: &str = "agent_restart";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = PoolStatus;

    async fn perform(self, context: &OpContext) -> OpResult<PoolStatus> {
        change_agent(context, self.name, SharedPool::restart).await
    }
}

async fn change_agent(
    context: &OpContext,
    name: String,
    change: fn(&mut SharedPool, &AgentName),
) -> OpResult<PoolStatus> {
    let daemon = context.require_daemon()?;
    let pool = daemon.call(|reply| HostCommand::ChangeAgent { name, change, reply }).await?;
    Ok(PoolStatus { in_runs: agents_in_runs(&context.project), ..pool })
}
