//! Finds the workers that are online, by broadcasting a roll call and collecting their heartbeats.
//! A run does this when it starts, and so do the commands that list and drain workers.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use tokio::time::{Instant, timeout_at};

use super::Nats;
use super::bus::Bus;
use super::link::is_valid_name;
use super::wire::{self, PROTOCOL, ProtocolHeader, WorkerSignal, WorkerStatus};
use crate::ids::AgentName;
use crate::text;

/// How long workers have to answer a roll call. A worker that answers later can still join the run.
const ROLL_CALL_TIMEOUT: Duration = Duration::from_millis(400);

/// The workers that have answered a roll call, and the subscription on which later heartbeats arrive.
pub struct WorkerDiscovery {
    pub(super) bus: Bus,
    pub(super) heartbeats: LocalBoxStream<'static, Bytes>,
    /// The latest heartbeat of each worker, by node name.
    pub workers: BTreeMap<String, WorkerStatus>,
    /// A warning for each worker that has another protocol version, by worker name.
    pub incompatible: BTreeMap<String, String>,
}

impl WorkerDiscovery {
    pub async fn discover(nats: &Nats) -> Result<Self> {
        Self::roll_call(nats, false).await
    }

    /// Like [`Self::discover`], but also makes the workers retry the agents that they have given up on.
    pub async fn discover_for_run(nats: &Nats) -> Result<Self> {
        Self::roll_call(nats, true).await
    }

    async fn roll_call(nats: &Nats, is_for_a_run: bool) -> Result<Self> {
        let bus = Bus::connect(nats).await?;
        let mut discovery = Self {
            heartbeats: bus.subscribe(wire::HEARTBEAT_TOPIC).await?,
            bus,
            workers: BTreeMap::new(),
            incompatible: BTreeMap::new(),
        };
        discovery
            .bus
            .broadcast(
                wire::ROLL_CALL_TOPIC,
                &ProtocolHeader { protocol: PROTOCOL, name: String::new(), is_for_a_run },
            )
            .await;
        discovery.wait_until(ROLL_CALL_TIMEOUT, |_| false).await;
        Ok(discovery)
    }

    /// Listens until `condition` holds, and says whether it did within `limit`.
    pub async fn wait_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + limit;
        while !condition(self) {
            let Ok(Some(heartbeat)) = timeout_at(deadline, self.heartbeats.next()).await else {
                return false;
            };
            match parse_heartbeat(&heartbeat) {
                Some(Ok(status)) if status.has_left => drop(self.workers.remove(&status.node)),
                Some(Ok(status)) => drop(self.workers.insert(status.node.clone(), status)),
                other => self.incompatible.extend(other.and_then(Result::err)),
            }
        }
        true
    }

    /// Each agent that a worker offers, with its pods.
    pub fn agents(&self) -> Vec<(AgentName, Vec<String>)> {
        self.workers
            .values()
            .flat_map(|worker| &worker.agents)
            .map(|agent| (agent.name.clone(), agent.pods.clone()))
            .collect()
    }

    /// Tells a worker to take no more tasks, and waits for it to confirm. Returns false if no worker has that name.
    pub async fn drain(&mut self, name: &str) -> Result<bool> {
        let is_named = |worker: &&WorkerStatus| worker.name == name;
        let is_online = |discovery: &Self| discovery.workers.values().any(|it| is_named(&it));
        if !self.wait_until(Duration::from_secs(2), is_online).await {
            return Ok(false);
        }
        for worker in self.workers.values().filter(is_named) {
            self.bus.broadcast(&wire::worker_topic(&worker.node), &WorkerSignal::Drain).await;
        }
        let has_confirmed =
            |discovery: &Self| discovery.workers.values().filter(is_named).all(|it| it.is_draining);
        ensure!(
            self.wait_until(Duration::from_secs(10), has_confirmed).await,
            "worker {name} does not answer"
        );
        Ok(true)
    }
}

/// Parses a heartbeat. For a worker with another protocol version, `Err` holds its name and a warning.
pub(super) fn parse_heartbeat(heartbeat: &[u8]) -> Option<Result<WorkerStatus, (String, String)>> {
    let ProtocolHeader { protocol, name, .. } = serde_json::from_slice(heartbeat).ok()?;
    let name = text::one_line(&name, 120);
    if protocol != PROTOCOL {
        let problem = format!(
            "worker {name} speaks protocol {protocol} and this orchestrate speaks {PROTOCOL}, \
             so it is not used; install the same version on both"
        );
        return Some(Err((name, problem)));
    }
    serde_json::from_slice(heartbeat)
        .ok()
        .filter(|it: &WorkerStatus| is_valid_name(&it.node))
        .map(|it| Ok(WorkerStatus { name, ..it }))
}
