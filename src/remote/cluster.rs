//! A run's view of the workers: who is there, and whose leases have run out.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::bus::Bus;
use super::link::{Node, is_name};
use super::roster::{Member, Roster};
use super::wire::{self, Greeting, PROTOCOL, Presence, Signal};
use super::{Lease, Nats};
use crate::event::{AgentName, text};
use crate::pool::Outlook;

/// How long workers have to answer a roll call. One that is later still joins.
const ROLL_CALL: Duration = Duration::from_millis(400);
/// How many times a lease's usual patience it outlasts an outage of NATS itself.
const OUTAGE: u32 = 15;

/// The workers that have answered, and those that will yet be heard.
pub struct Roll {
    bus: Bus,
    heartbeats: LocalBoxStream<'static, Bytes>,
    /// By node.
    pub workers: BTreeMap<String, Presence>,
    /// For each worker of another protocol, by its name: why it is of no use.
    pub strangers: BTreeMap<String, String>,
}

pub struct Cluster {
    pub(super) node: Rc<Node>,
    pub(super) roster: RefCell<Roster>,
    /// Changes when a seat may have come free, or a lease has run out.
    pub(super) changed: watch::Sender<()>,
    /// The nodes that we have given work, and those of them that fell silent.
    employed: RefCell<HashSet<String>>,
    lost: RefCell<HashSet<String>>,
    /// When we last had no connection, so that no worker could be heard.
    deaf_at: Cell<Instant>,
    strangers: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
    helpers: RefCell<JoinSet<()>>,
}

/// `Err` has the name of a worker of another protocol, and says so.
fn read(heartbeat: &[u8]) -> Option<Result<Presence, (String, String)>> {
    let Greeting { protocol, name, .. } = serde_json::from_slice(heartbeat).ok()?;
    let name = text::line(&name, 120);
    if protocol != PROTOCOL {
        let problem = format!(
            "worker {name} speaks protocol {protocol} and this orchestrate speaks {PROTOCOL}, so it is not used; install the same version on both"
        );
        return Some(Err((name, problem)));
    }
    serde_json::from_slice(heartbeat)
        .ok()
        .filter(|it: &Presence| is_name(&it.node))
        .map(|it| Ok(Presence { name, ..it }))
}

impl Roll {
    pub async fn call(nats: &Nats) -> Result<Self> {
        Self::take(nats, false).await
    }

    /// This one also gives the agents that a worker has given up on another chance.
    pub async fn call_for_a_run(nats: &Nats) -> Result<Self> {
        Self::take(nats, true).await
    }

    async fn take(nats: &Nats, is_for_a_run: bool) -> Result<Self> {
        let bus = Bus::connect(nats).await?;
        let mut roll = Self {
            heartbeats: bus.listen(wire::PRESENCE).await?,
            bus,
            workers: BTreeMap::new(),
            strangers: BTreeMap::new(),
        };
        roll.bus
            .announce(
                wire::ROLL_CALL,
                &Greeting { protocol: PROTOCOL, name: String::new(), is_for_a_run },
            )
            .await;
        roll.until(ROLL_CALL, |_| false).await;
        Ok(roll)
    }

    /// Listens until `condition` holds, and says whether it did within `limit`.
    pub async fn until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + limit;
        while !condition(self) {
            let Ok(Some(heartbeat)) = timeout_at(deadline, self.heartbeats.next()).await else {
                return false;
            };
            match read(&heartbeat) {
                Some(Ok(presence)) if presence.has_left => {
                    drop(self.workers.remove(&presence.node))
                }
                Some(Ok(presence)) => drop(self.workers.insert(presence.node.clone(), presence)),
                stranger => self.strangers.extend(stranger.and_then(Result::err)),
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

    /// Returns once the worker has said that it takes no more. `false` if none has that name.
    pub async fn drain(&mut self, name: &str) -> Result<bool> {
        let is_named = |worker: &&Presence| worker.name == name;
        let is_there = |roll: &Self| roll.workers.values().any(|it| is_named(&it));
        if !self.until(Duration::from_secs(2), is_there).await {
            return Ok(false);
        }
        for worker in self.workers.values().filter(is_named) {
            self.bus.announce(&wire::to_worker(&worker.node), &Signal::Drain).await;
        }
        let has_heard =
            |roll: &Self| roll.workers.values().filter(is_named).all(|it| it.is_draining);
        ensure!(
            self.until(Duration::from_secs(10), has_heard).await,
            "worker {name} does not answer"
        );
        Ok(true)
    }
}

impl Cluster {
    /// `node` is the same for each owner of a run.
    pub async fn join(roll: Roll, node: String, temp: PathBuf) -> Result<Rc<Self>> {
        let Roll { bus, heartbeats, workers, strangers } = roll;
        let cluster = Rc::new(Self {
            node: Node::open(bus, node, temp).await?,
            roster: RefCell::default(),
            changed: watch::Sender::new(()),
            employed: RefCell::default(),
            lost: RefCell::default(),
            deaf_at: Instant::now().into(),
            warnings: RefCell::new(strangers.values().cloned().collect()),
            strangers: RefCell::new(strangers.into_keys().collect()),
            helpers: RefCell::default(),
        });
        for presence in workers.into_values() {
            cluster.roster.borrow_mut().hear(presence, &cluster.node.name, Instant::now());
        }
        let (node, bus) = (cluster.node.clone(), cluster.node.bus.clone());
        let mut helpers = cluster.helpers.borrow_mut();
        helpers.spawn_local(async move { node.serve(|_, _| {}).await });
        helpers.spawn_local(async move { drop(bus.sweep().await) });
        helpers.spawn_local(cluster.clone().listen(heartbeats));
        drop(helpers);
        Ok(cluster)
    }

    async fn listen(self: Rc<Self>, mut heartbeats: LocalBoxStream<'static, Bytes>) {
        let (mut changed, mut was_connected) = (self.changed.subscribe(), true);
        loop {
            let due = self.next_look();
            tokio::select! {
                // What has arrived is heard before anyone is judged silent.
                biased;
                Some(heartbeat) = heartbeats.next() => self.hear(&heartbeat).await,
                () = sleep_until(due) => {
                    // A process that was suspended has heard nobody, however much was said.
                    if due.elapsed() > Duration::from_secs(1) {
                        self.roster.borrow_mut().excuse_silence(Instant::now());
                    }
                    let is_connected = self.node.bus.is_connected();
                    if is_connected != std::mem::replace(&mut was_connected, is_connected) && !is_connected {
                        self.warnings.borrow_mut().push("the connection to NATS was lost; trying again".into());
                        self.changed.send_replace(());
                    }
                    self.look(is_connected);
                }
                _ = changed.changed() => {}
            }
        }
    }

    async fn hear(&self, heartbeat: &[u8]) {
        match read(heartbeat) {
            Some(Ok(presence)) => {
                let (node, run) = (presence.node.clone(), self.node.name.clone());
                let leases = self
                    .roster
                    .borrow_mut()
                    .hear(presence, &run, Instant::now())
                    .leases
                    .keys()
                    .cloned()
                    .collect();
                self.lost.borrow_mut().remove(&node);
                if self.employed.borrow().contains(&node) {
                    self.node
                        .bus
                        .announce(&wire::to_worker(&node), &Signal::Renew { run, leases })
                        .await;
                }
            }
            Some(Err((name, problem))) if self.strangers.borrow_mut().insert(name.clone()) => {
                self.warnings.borrow_mut().push(problem)
            }
            _ => return,
        }
        self.changed.send_replace(());
    }

    /// When a worker is next due to have been heard, or to be tried again.
    fn next_look(&self) -> Instant {
        let (roster, now) = (self.roster.borrow(), Instant::now());
        let due = |member: &Member| {
            let step = member
                .presence
                .heartbeat
                .clamp(Duration::from_millis(20), Duration::from_secs(3600));
            let oldest =
                member.leases.values().map(|(_, at)| *at).fold(member.heard_at, Instant::min);
            // On a grid of heartbeats, so that no stream of messages puts it off.
            let missed = ((now - oldest).as_millis() / step.as_millis()).min(1 << 20) as u32;
            (oldest + step * (missed + 1)).min(member.shunned_until.unwrap_or(now + step))
        };
        roster.0.values().map(due).min().unwrap_or(now + Duration::from_secs(60))
    }

    fn look(&self, is_connected: bool) {
        let (mut roster, now) = (self.roster.borrow_mut(), Instant::now());
        if !is_connected {
            self.deaf_at.set(now);
        }
        let mut has_changed = false;
        roster.0.retain(|node, member| {
            let patience = member.patience();
            let is_overdue = |at: Instant| {
                now >= (at.max(self.deaf_at.get()) + patience).min(at + patience * OUTAGE)
            };
            let held = member.leases.len();
            member.leases.retain(|_, (_, renewed_at)| !is_overdue(*renewed_at));
            let is_gone = is_overdue(member.heard_at);
            has_changed |= is_gone
                || member.leases.len() < held
                || member.shunned_until.take_if(|until| *until <= now).is_some();
            self.lost
                .borrow_mut()
                .extend((is_gone && !member.presence.has_left).then(|| node.clone()));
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

    pub fn has_seat(&self, agent: &AgentName) -> bool {
        self.roster.borrow().pick(agent, Instant::now()).is_some()
    }

    pub fn outlooks(&self, agent: &AgentName) -> Vec<Outlook> {
        self.roster.borrow().outlooks(agent).collect()
    }

    /// At the worker that is named, busy or not, or else at whichever has most room.
    pub fn lease(self: &Rc<Self>, agent: &AgentName, worker: Option<&str>) -> Option<Lease> {
        let (mut roster, now) = (self.roster.borrow_mut(), Instant::now());
        let chosen = worker
            .map_or_else(|| roster.pick(agent, now), |name| roster.named(name, agent, now))?;
        let (node, worker) = (chosen.presence.node.clone(), chosen.presence.name.clone());
        let id = format!("{node}-{:012x}", fastrand::u64(..1 << 48));
        roster.0.get_mut(&node)?.leases.insert(id.clone(), (agent.clone(), now));
        self.employed.borrow_mut().insert(node.clone());
        Some(Lease { cluster: self.clone(), id, node, worker, agent: agent.clone() })
    }

    /// Ends this run's processes on the workers, and removes what it has on NATS.
    pub async fn leave(&self) {
        self.helpers.take().shutdown().await;
        let (bus, farewell) = (&self.node.bus, Signal::Farewell { run: self.node.name.clone() });
        let employed = self.employed.take();
        for node in &employed {
            bus.announce(&wire::to_worker(node), &farewell).await;
        }
        // One that comes back makes its mailbox anew.
        for node in self.lost.take().intersection(&employed).chain([&self.node.name]) {
            bus.close_mailbox(node).await;
        }
    }
}
