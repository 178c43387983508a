//! A run's view of the workers: who is there, and whose leases have run out.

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

use super::Lease;
use super::link::Node;
use super::roll::{Roll, read};
use super::roster::{Member, Roster};
use super::wire::{self, Signal};
use crate::event::{AgentName, TaskId};
use crate::pool::Outlook;

/// How many times a lease's usual patience it outlasts an outage of NATS itself.
const OUTAGE: u32 = 15;

pub struct Cluster {
    pub(super) node: Rc<Node>,
    pub(super) roster: RefCell<Roster>,
    /// Changes when a seat may have come free, or a lease has run out.
    pub(super) changed: watch::Sender<()>,
    /// By lease: the tasks that wait for a seat on their worker, and have no session there.
    pub(super) queued: RefCell<HashMap<String, TaskId>>,
    /// The nodes that we have given work, and those of them that fell silent.
    employed: RefCell<HashSet<String>>,
    lost: RefCell<HashSet<String>>,
    /// When we last had no connection, so that no worker could be heard.
    deaf_at: Cell<Instant>,
    strangers: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
    helpers: RefCell<JoinSet<()>>,
}

impl Cluster {
    /// `node` is the same for each owner of a run.
    pub async fn join(roll: Roll, node: String, temp: PathBuf) -> Result<Rc<Self>> {
        let Roll { bus, heartbeats, workers, strangers } = roll;
        let cluster = Rc::new(Self {
            node: Node::open(bus, node, temp).await?,
            roster: RefCell::default(),
            changed: watch::Sender::new(()),
            queued: RefCell::default(),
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
        let node = cluster.node.clone();
        let bus = cluster.node.bus.clone();
        let mut helpers = cluster.helpers.borrow_mut();
        helpers.spawn_local(async move { node.serve(|_, _| {}).await });
        helpers.spawn_local(async move { drop(bus.sweep().await) });
        helpers.spawn_local(cluster.clone().listen(heartbeats));
        drop(helpers);
        Ok(cluster)
    }

    async fn listen(self: Rc<Self>, mut heartbeats: LocalBoxStream<'static, Bytes>) {
        let mut changed = self.changed.subscribe();
        let mut was_connected = true;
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
                    if std::mem::replace(&mut was_connected, is_connected) && !is_connected {
                        let warning = "the connection to NATS was lost; trying again";
                        self.warnings.borrow_mut().push(warning.into());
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
                let node = presence.node.clone();
                let run = self.node.name.clone();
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
        let mut roster = self.roster.borrow_mut();
        let now = Instant::now();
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

    /// Whether some worker at which none of our tasks is queued has a seat free.
    pub fn has_free_seat(&self, agent: &AgentName) -> bool {
        let (roster, queued) = (self.roster.borrow(), self.queued.borrow());
        let mut open =
            roster.0.values().filter(|it| !it.leases.keys().any(|id| queued.contains_key(id)));
        open.any(|member| member.has_free_seat(agent, Instant::now()))
    }

    pub fn queued(&self) -> Vec<TaskId> {
        self.queued.borrow().values().cloned().collect()
    }

    pub fn outlooks(&self, agent: &AgentName) -> Vec<Outlook> {
        self.roster.borrow().outlooks(agent).collect()
    }

    /// At the worker that is named, busy or not, or else at whichever has most room.
    pub fn lease(self: &Rc<Self>, agent: &AgentName, worker: Option<&str>) -> Option<Lease> {
        let mut roster = self.roster.borrow_mut();
        let now = Instant::now();
        let chosen = worker
            .map_or_else(|| roster.pick(agent, now), |name| roster.named(name, agent, now))?;
        let node = chosen.presence.node.clone();
        let worker = chosen.presence.name.clone();
        let offered = chosen.offering(agent)?.name.clone();
        let id = format!("{node}-{:012x}", fastrand::u64(..1 << 48));
        roster.0.get_mut(&node)?.leases.insert(id.clone(), (offered.clone(), now));
        self.employed.borrow_mut().insert(node.clone());
        Some(Lease { cluster: self.clone(), id, node, worker, agent: agent.clone(), offered })
    }

    /// Ends this run's processes on the workers, and removes what it has on NATS.
    pub async fn leave(&self) {
        self.helpers.take().shutdown().await;
        let bus = &self.node.bus;
        let farewell = Signal::Farewell { run: self.node.name.clone() };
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
