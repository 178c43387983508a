//! The `workers` and `worker_drain` operations: the state of the connected workers, and taking one out of service.

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::{WorkerDiscovery, WorkerStatus};
use crate::ids::AgentName;
use crate::ipc::{InputContext, OpAccess, OpErrorKind, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::pool::Unavailability;
use crate::store::RunDir;
use crate::text;

/// The workers that answer at the daemon's NATS server
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListWorkers {}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WorkerList {
    pub workers: Vec<WorkerState>,
    /// A warning for each worker that cannot be used.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WorkerState {
    pub name: String,
    pub state: &'static str,
    pub version: String,
    pub jobs: usize,
    pub busy: usize,
    /// The tasks that wait for one of its seats.
    pub queued: usize,
    pub agents: Vec<OfferedAgent>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct OfferedAgent {
    pub name: AgentName,
    pub pods: Vec<String>,
    pub seats: Option<usize>,
    pub health: &'static str,
}

impl Operation for ListWorkers {
    const NAME: &str = "workers";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = WorkerList;

    async fn perform(self, context: &OpContext) -> OpResult<WorkerList> {
        match &context.require_daemon()?.nats {
            Some(nats) => {
                Ok(WorkerList::of(&WorkerDiscovery::discover(nats).await.invalid_input()?))
            }
            None => Ok(WorkerList::default()),
        }
    }
}

/// Let a worker finish its tasks and exit
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DrainWorker {
    pub name: String,
}

impl Operation for DrainWorker {
    const NAME: &str = "worker_drain";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = WorkerList;

    async fn perform(self, context: &OpContext) -> OpResult<WorkerList> {
        let nats = context.require_daemon()?.nats.as_ref();
        let nats = nats.context("the daemon has no workers\nhint: start it with --nats URL")?;
        let mut discovery = WorkerDiscovery::discover(nats).await.invalid_input()?;
        self.drain_in(&mut discovery).await?;
        RunDir::notify_daemon(&context.project.data_dir);
        Ok(WorkerList::of(&discovery))
    }
}

impl DrainWorker {
    pub async fn drain_in(&self, discovery: &mut WorkerDiscovery) -> OpResult<()> {
        if discovery.drain(&self.name).await.invalid_input()? {
            return Ok(());
        }
        let hint =
            match text::format_list(discovery.workers.values().map(|worker| &worker.name), 20) {
                names if names.is_empty() => "none is connected".into(),
                names => format!("the workers are {names}"),
            };
        let name = text::one_line(&self.name, 120);
        Err(OpErrorKind::NotFound
            .with_message(format!("there is no worker `{name}`\nhint: {hint}")))
    }
}

impl WorkerList {
    pub fn of(discovery: &WorkerDiscovery) -> Self {
        let mut workers: Vec<_> = discovery.workers.values().map(WorkerState::of).collect();
        workers.sort_by(|left, right| left.name.cmp(&right.name));
        Self { workers, warnings: discovery.incompatible.values().cloned().collect() }
    }
}

impl WorkerState {
    pub fn of(worker: &WorkerStatus) -> Self {
        let agents = worker.agents.iter().map(|agent| OfferedAgent {
            name: agent.name.clone(),
            pods: agent.pods.clone(),
            seats: agent.seats,
            health: agent.trouble.as_ref().map_or("ready", Unavailability::name),
        });
        Self {
            name: worker.name.clone(),
            state: if worker.is_draining { "draining" } else { "ready" },
            version: worker.version.clone(),
            jobs: worker.jobs,
            busy: worker.leases.len().min(worker.jobs),
            queued: worker.leases.len().saturating_sub(worker.jobs),
            agents: agents.collect(),
        }
    }
}
