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

use super::discovery::{Roll, read};
use super::link::Node;
use super::wire::{self, Signal};
use super::worker_selection::{Member, Roster};
use crate::event::{AgentName, TaskId};
use crate::pool::Outlook;

/// While NATS itself is unreachable, a lease lasts this many times its usual timeout.
const OUTAGE: u32 = 15;

/// One run's view of the workers.
pub struct Cluster {
    pub(super) node: Rc<Node>,
    pub(super) roster: RefCell<Roster>,
    /// Changes when a seat may have come free, or a lease has run out.
    pub(super) changed: watch::Sender<()>,
    /// The tasks that wait for a seat on a worker where they have no session, by lease id.
    pub(super) queued: RefCell<HashMap<String, TaskId>>,
    /// The worker nodes to which this run has given work.
    pub(super) employed: RefCell<HashSet<String>>,
    /// The worker nodes whose heartbeats stopped without notice.
    lost: RefCell<HashSet<String>>,
    /// The last time that we had no connection to NATS, and so could receive no heartbeat.
    deaf_at: Cell<Instant>,
    /// The names of the workers with another protocol version. We warn about each once.
    strangers: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
    helpers: RefCell<JoinSet<()>>,
}

impl Cluster {
    /// Joins the cluster as `node`. That name must be the same for every process that owns this run.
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
                // Handle the heartbeats that have arrived before deciding that any worker is silent.
                biased;
                Some(heartbeat) = heartbeats.next() => self.hear(&heartbeat).await,
                () = sleep_until(due) => {
                    // A late timer means that this process was suspended, so the silence is not the workers' fault.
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

    /// The next time that a heartbeat is due, or that a worker's backoff ends.
    fn next_look(&self) -> Instant {
        let (roster, now) = (self.roster.borrow(), Instant::now());
        let due = |member: &Member| {
            let step = member
                .presence
                .heartbeat
                .clamp(Duration::from_millis(20), Duration::from_secs(3600));
            let oldest =
                member.leases.values().map(|(_, at)| *at).fold(member.heard_at, Instant::min);
            // Count whole heartbeat intervals from the oldest one, so that a stream of messages cannot delay the check.
            let missed = ((now - oldest).as_millis() / step.as_millis()).min(1 << 20) as u32;
            (oldest + step * (missed + 1)).min(member.shunned_until.unwrap_or(now + step))
        };
        roster.0.values().map(due).min().unwrap_or(now + Duration::from_secs(60))
    }

    /// Drops the leases and workers whose heartbeats are overdue, and ends the backoffs that have run out.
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

    /// Whether some worker would take a task for the agent, at once or into its queue.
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

    /// Ends this run's processes on the workers, and removes what it has on NATS.
    pub async fn leave(&self) {
        self.helpers.take().shutdown().await;
        let bus = &self.node.bus;
        let farewell = Signal::Farewell { run: self.node.name.clone() };
        let employed = self.employed.take();
        for node in &employed {
            bus.announce(&wire::to_worker(node), &farewell).await;
        }
        // A lost worker that comes back creates its mailbox again.
        for node in self.lost.take().intersection(&employed).chain([&self.node.name]) {
            bus.close_mailbox(node).await;
        }
    }
}
