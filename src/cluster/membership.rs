//! A run's connection to the workers: it follows their heartbeats, renews leases, and expires those of silent workers.
//!
//! `runner` joins the cluster when a run starts, and `dispatcher` asks it for seats.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::discovery::{WorkerDiscovery, parse_heartbeat};
use super::link::NatsNode;
use super::wire::{self, WorkerSignal};
use super::worker_selection::{KnownWorker, WorkerTable};
use crate::ids::{AgentName, TaskId};
use crate::pool::Unavailability;

/// While NATS itself is unreachable, a lease lasts this many times its usual timeout.
const OUTAGE_TIMEOUT_FACTOR: u32 = 15;

/// One run's view of the workers.
pub struct Cluster {
    pub(super) node: Rc<NatsNode>,
    pub(super) known_workers: RefCell<WorkerTable>,
    /// Changes when a seat may have come free, or a lease has run out.
    pub(super) changed: watch::Sender<()>,
    /// The tasks that wait for a seat on a worker where they have no session, by lease id.
    pub(super) queued: RefCell<HashMap<String, TaskId>>,
    /// The worker nodes to which this run has given work.
    pub(super) used_nodes: RefCell<HashSet<String>>,
    /// The worker nodes whose heartbeats stopped without notice.
    lost_nodes: RefCell<HashSet<String>>,
    /// The last time that we had no connection to NATS, and so could receive no heartbeat.
    disconnected_at: Cell<Instant>,
    /// The names of the workers with another protocol version. We warn about each once.
    warned_about: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
    background_tasks: RefCell<JoinSet<()>>,
}

impl Cluster {
    /// Joins the cluster as `node`. That name must be the same for every process that owns this run.
    pub async fn join(discovery: WorkerDiscovery, node: String, temp: PathBuf) -> Result<Rc<Self>> {
        let WorkerDiscovery { bus, heartbeats, workers, incompatible: strangers } = discovery;
        let cluster = Rc::new(Self {
            node: NatsNode::open(bus, node, temp).await?,
            known_workers: RefCell::default(),
            changed: watch::Sender::new(()),
            queued: RefCell::default(),
            used_nodes: RefCell::default(),
            lost_nodes: RefCell::default(),
            disconnected_at: Instant::now().into(),
            warnings: RefCell::new(strangers.values().cloned().collect()),
            warned_about: RefCell::new(strangers.into_keys().collect()),
            background_tasks: RefCell::default(),
        });
        for status in workers.into_values() {
            cluster.known_workers.borrow_mut().record_heartbeat(
                status,
                &cluster.node.name,
                Instant::now(),
            );
        }
        let node = cluster.node.clone();
        let bus = cluster.node.bus.clone();
        let mut background_tasks = cluster.background_tasks.borrow_mut();
        background_tasks.spawn_local(async move { node.serve(|_, _| {}).await });
        background_tasks.spawn_local(async move { drop(bus.remove_abandoned_mailboxes().await) });
        background_tasks.spawn_local(cluster.clone().watch_heartbeats(heartbeats));
        drop(background_tasks);
        Ok(cluster)
    }

    async fn watch_heartbeats(self: Rc<Self>, mut heartbeats: LocalBoxStream<'static, Bytes>) {
        let mut changed = self.changed.subscribe();
        let mut was_connected = true;
        loop {
            let due = self.next_expiry_check();
            tokio::select! {
                // Handle the heartbeats that have arrived before deciding that any worker is silent.
                biased;
                Some(heartbeat) = heartbeats.next() => self.handle_heartbeat(&heartbeat).await,
                () = sleep_until(due) => {
                    // A late timer means that this process was suspended, so the silence is not the workers' fault.
                    if due.elapsed() > Duration::from_secs(1) {
                        self.known_workers.borrow_mut().renew_all(Instant::now());
                    }
                    let is_connected = self.node.bus.is_connected();
                    if std::mem::replace(&mut was_connected, is_connected) && !is_connected {
                        let warning = "the connection to NATS was lost; trying again";
                        self.warnings.borrow_mut().push(warning.into());
                        self.changed.send_replace(());
                    }
                    self.expire_overdue(is_connected);
                }
                _ = changed.changed() => {}
            }
        }
    }

    async fn handle_heartbeat(&self, heartbeat: &[u8]) {
        match parse_heartbeat(heartbeat) {
            Some(Ok(status)) => {
                let node = status.node.clone();
                let run = self.node.name.clone();
                let leases = self
                    .known_workers
                    .borrow_mut()
                    .record_heartbeat(status, &run, Instant::now())
                    .leases
                    .keys()
                    .cloned()
                    .collect();
                self.lost_nodes.borrow_mut().remove(&node);
                if self.used_nodes.borrow().contains(&node) {
                    self.node
                        .bus
                        .broadcast(&wire::worker_topic(&node), &WorkerSignal::Renew { run, leases })
                        .await;
                }
            }
            Some(Err((name, problem))) if self.warned_about.borrow_mut().insert(name.clone()) => {
                self.warnings.borrow_mut().push(problem)
            }
            _ => return,
        }
        self.changed.send_replace(());
    }

    /// The next time that a heartbeat is due, or that a worker's backoff ends.
    fn next_expiry_check(&self) -> Instant {
        let (known_workers, now) = (self.known_workers.borrow(), Instant::now());
        let due = |worker: &KnownWorker| {
            let interval =
                worker.status.heartbeat.clamp(Duration::from_millis(20), Duration::from_secs(3600));
            let oldest = worker
                .leases
                .values()
                .map(|(_, at)| *at)
                .fold(worker.last_heartbeat_at, Instant::min);
            // Count whole heartbeat intervals from the oldest one, so that a stream of messages cannot delay the check.
            let missed = ((now - oldest).as_millis() / interval.as_millis()).min(1 << 20) as u32;
            (oldest + interval * (missed + 1)).min(worker.backoff_until.unwrap_or(now + interval))
        };
        known_workers.0.values().map(due).min().unwrap_or(now + Duration::from_secs(60))
    }

    /// Drops the leases and workers whose heartbeats are overdue, and ends the backoffs that have run out.
    fn expire_overdue(&self, is_connected: bool) {
        let mut known_workers = self.known_workers.borrow_mut();
        let now = Instant::now();
        if !is_connected {
            self.disconnected_at.set(now);
        }
        let mut has_changed = false;
        known_workers.0.retain(|node, worker| {
            let timeout = worker.lease_timeout();
            let is_overdue = |at: Instant| {
                now >= (at.max(self.disconnected_at.get()) + timeout)
                    .min(at + timeout * OUTAGE_TIMEOUT_FACTOR)
            };
            let held = worker.leases.len();
            worker.leases.retain(|_, (_, renewed_at)| !is_overdue(*renewed_at));
            let is_gone = is_overdue(worker.last_heartbeat_at);
            has_changed |= is_gone
                || worker.leases.len() < held
                || worker.backoff_until.take_if(|until| *until <= now).is_some();
            self.lost_nodes
                .borrow_mut()
                .extend((is_gone && !worker.status.has_left).then(|| node.clone()));
            !is_gone
        });
        if has_changed {
            self.changed.send_replace(());
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// Whether some worker would take a task for the agent, at once or into its queue.
    pub fn has_seat(&self, agent: &AgentName) -> bool {
        self.known_workers.borrow().pick(agent, Instant::now()).is_some()
    }

    /// Whether some worker at which none of our tasks is queued has a seat free.
    pub fn has_free_seat(&self, agent: &AgentName) -> bool {
        let (known_workers, queued) = (self.known_workers.borrow(), self.queued.borrow());
        let mut open = known_workers
            .0
            .values()
            .filter(|it| !it.leases.keys().any(|id| queued.contains_key(id)));
        open.any(|worker| worker.has_free_seat(agent, Instant::now()))
    }

    pub fn queued(&self) -> Vec<TaskId> {
        self.queued.borrow().values().cloned().collect()
    }

    pub fn unavailabilities(&self, agent: &AgentName) -> Vec<Unavailability> {
        self.known_workers.borrow().unavailabilities(agent).collect()
    }

    /// Ends this run's processes on the workers, and removes what it has on NATS.
    pub async fn leave(&self) {
        self.background_tasks.take().shutdown().await;
        let bus = &self.node.bus;
        let run_ended = WorkerSignal::RunEnded { run: self.node.name.clone() };
        let used_nodes = self.used_nodes.take();
        for node in &used_nodes {
            bus.broadcast(&wire::worker_topic(node), &run_ended).await;
        }
        // A lost worker that comes back creates its mailbox again.
        for node in self.lost_nodes.take().intersection(&used_nodes).chain([&self.node.name]) {
            bus.close_mailbox(node).await;
        }
    }
}
