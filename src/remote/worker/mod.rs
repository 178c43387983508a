//! `orchestrate worker`: lends this machine's agents to runs elsewhere. It makes only outbound connections.

mod incoming_link;
mod leased_attempt;
mod repo_cache;
mod run_resources;
mod unstored_events;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

use repo_cache::Cache;
use run_resources::Workshop;
pub use run_resources::{Call, Doorman};
use unstored_events::Remains;

use super::Nats;
use super::bus::Bus;
use super::link::Node;
use super::wire::{self, Greeting, Held, MISSED_BEATS, Offering, PROTOCOL, Presence, Signal};
use crate::config::{Agent, Agents};
use crate::event::AgentName;
use crate::pool::{Commons, Outlook};
use crate::process::sleep_until_some;

/// The shortest time between two heartbeats, however often the worker's state changes.
const SHORTEST_GAP: Duration = Duration::from_millis(50);

pub struct WorkerSettings {
    pub name: String,
    /// The node name on NATS. It is the same each time that this worker starts.
    pub node: String,
    pub agents: Arc<Agents>,
    pub offered: Vec<Arc<Agent>>,
    pub jobs: usize,
    pub heartbeat: Duration,
    /// The folder for the worker's copies of repositories, and for its worktrees.
    pub home: PathBuf,
    pub temp: PathBuf,
    pub doorman: Doorman,
    /// Prints a status line for the person who watches the worker.
    pub tell: Box<dyn Fn(&str)>,
}

pub struct Worker {
    settings: WorkerSettings,
    node: Rc<Node>,
    commons: Rc<RefCell<Commons>>,
    leases: RefCell<HashMap<String, Holding>>,
    /// What is left of the latest leases that ended with events which their run has not stored.
    remains: RefCell<VecDeque<Remains>>,
    /// What the worker keeps for each run, by the run's node name.
    workshops: RefCell<HashMap<String, Rc<Workshop>>>,
    caches: tokio::sync::Mutex<HashMap<String, Rc<Cache>>>,
    is_draining: Cell<bool>,
    /// Notified when the object store may hold leftovers.
    is_untidy: Notify,
    /// Signals that a lease or a seat has changed.
    changed: watch::Sender<()>,
    /// Each background task that must finish before the worker exits holds a receiver of this channel.
    busy: watch::Sender<()>,
}

/// The state of a lease that this worker holds.
struct Holding {
    run: String,
    agent: AgentName,
    renewed_at: Instant,
    /// Once this is true, the attempt stops and no longer waits for its run.
    is_lost: watch::Sender<bool>,
    /// The attempt has ended, and only its last messages remain to be sent.
    is_over: bool,
}

impl Holding {
    fn give_up(&self) {
        self.is_lost.send_replace(true);
    }
}

impl Worker {
    pub async fn connect(nats: &Nats, settings: WorkerSettings) -> Result<Rc<Self>> {
        let node =
            Node::open(Bus::connect(nats).await?, settings.node.clone(), settings.temp.clone())
                .await?;
        Ok(Rc::new(Self {
            commons: Commons::new(settings.jobs),
            settings,
            node,
            leases: RefCell::default(),
            remains: RefCell::default(),
            workshops: RefCell::default(),
            caches: Default::default(),
            is_draining: Cell::new(false),
            is_untidy: Notify::new(),
            changed: watch::Sender::new(()),
            busy: watch::Sender::new(()),
        }))
    }

    /// Makes the worker finish its tasks, take no more, and then exit.
    pub fn drain(&self) {
        if !self.is_draining.replace(true) {
            (self.settings.tell)("Draining: the tasks in hand finish, and no more are taken.");
        }
        self.changed.send_replace(());
    }

    /// Like [`Self::drain`], but the tasks only save their work and are handed back to their runs.
    pub fn stop(&self) {
        self.is_draining.set(true);
        self.leases.borrow().values().for_each(|holding| holding.give_up());
        self.changed.send_replace(());
    }

    /// Serves runs until the worker has been drained.
    pub async fn serve(self: Rc<Self>) -> Result<()> {
        let bus = self.node.bus.clone();
        let welcome = |link: &str, peer: &str| {
            let worker = self.clone();
            let link = self.node.link(link, peer);
            let busy = self.busy.subscribe();
            tokio::task::spawn_local(async move {
                incoming_link::answer(&worker, link).await;
                drop(busy);
                worker.changed.send_replace(());
            });
        };
        tokio::select! {
            never = self.node.serve(welcome) => never,
            drained = self.keep_in_touch() => drained?,
            never = self.keep_tidy() => never,
        }
        for whereabouts in self.remains.borrow().iter().filter_map(Remains::whereabouts) {
            (self.settings.tell)(&whereabouts);
        }
        for workshop in self.workshops.take().into_values() {
            workshop.close().await;
        }
        bus.announce(wire::PRESENCE, &Presence { has_left: true, ..self.presence() }).await;
        bus.close_mailbox(&self.node.name).await;
        bus.flush().await;
        Ok(())
    }

    async fn keep_tidy(&self) -> ! {
        let _ = self.node.bus.sweep().await;
        loop {
            self.is_untidy.notified().await;
            let _ = self.node.tidy().await;
        }
    }

    async fn keep_in_touch(&self) -> Result<()> {
        let bus = &self.node.bus;
        let mut changed = self.changed.subscribe();
        let mut roll_calls = bus.listen(wire::ROLL_CALL).await?;
        let mut signals = bus.listen(&wire::to_worker(&self.node.name)).await?;
        let mut beat_at = Instant::now();
        let mut last_beat = Instant::now();
        let mut was_connected = true;
        while !self.is_draining.get() || self.busy.receiver_count() > 0 {
            let soon = last_beat + SHORTEST_GAP;
            let pools = self
                .workshops
                .borrow()
                .values()
                .filter_map(|workshop| workshop.next_deadline())
                .min();
            tokio::select! {
                // Handle the renewals that have arrived before deciding that any lease is lost.
                biased;
                Some(signal) = signals.next() => {
                    if let Ok(signal) = serde_json::from_slice(&signal) {
                        self.obey(signal);
                    }
                }
                Some(call) = roll_calls.next() => {
                    self.hear_roll_call(&call);
                    beat_at = beat_at.min(soon);
                }
                () = sleep_until(beat_at) => {
                    if bus.is_connected() != was_connected {
                        was_connected = !was_connected;
                        self.changed.send_replace(());
                        (self.settings.tell)(match was_connected {
                            true => "Connected to NATS again.",
                            false => "The connection to NATS is lost; trying again.",
                        });
                    }
                    self.expire();
                    bus.announce(wire::PRESENCE, &self.presence()).await;
                    last_beat = Instant::now();
                    beat_at = last_beat + self.settings.heartbeat;
                }
                _ = changed.changed() => beat_at = beat_at.min(soon),
                () = sleep_until_some(pools) => {
                    self.workshops.borrow().values().for_each(|workshop| workshop.retire_idle());
                    self.changed.send_replace(());
                }
            }
        }
        Ok(())
    }

    /// If a run is about to start, retries the agents that were given up on: the user may have logged in since.
    fn hear_roll_call(&self, call: &[u8]) {
        match serde_json::from_slice(call) {
            Ok(Greeting { protocol: PROTOCOL, is_for_a_run: true, .. }) => {
                self.commons.borrow().forgive_all()
            }
            Ok(Greeting { protocol: PROTOCOL, .. }) => {}
            Ok(Greeting { protocol, .. }) => (self.settings.tell)(&format!(
                "A run speaks protocol {protocol} and this worker speaks {PROTOCOL}, \
                 so it cannot help; install the same version on both."
            )),
            Err(_) => {}
        }
    }

    fn obey(&self, signal: Signal) {
        match signal {
            Signal::Drain => self.drain(),
            Signal::Renew { run, leases } => {
                let mut held = self.leases.borrow_mut();
                let now = Instant::now();
                for lease in &leases {
                    held.get_mut(lease).into_iter().for_each(|holding| holding.renewed_at = now);
                }
                self.workshops.borrow().get(&run).inspect(|workshop| workshop.heard_at.set(now));
            }
            Signal::Farewell { run } => {
                self.leases
                    .borrow()
                    .values()
                    .filter(|holding| holding.run == run)
                    .for_each(|holding| holding.give_up());
                self.workshops
                    .borrow()
                    .get(&run)
                    .inspect(|workshop| workshop.is_dismissed.set(true));
                self.changed.send_replace(());
            }
        }
    }

    /// How long a lease lasts with no renewal from its run.
    fn patience(&self) -> Duration {
        self.settings.heartbeat * MISSED_BEATS
    }

    /// Stops the attempts that no run has renewed, and clears up after the runs that have gone.
    fn expire(&self) {
        let leases = self.leases.borrow();
        for holding in
            leases.values().filter(|holding| holding.renewed_at.elapsed() >= self.patience())
        {
            holding.give_up();
        }
        let is_over = |run: &String, workshop: &mut Rc<Workshop>| {
            let is_in_use = leases.values().any(|holding| holding.run == *run && !holding.is_over);
            !is_in_use
                && (workshop.is_dismissed.get()
                    || workshop.heard_at.get().elapsed() >= self.patience())
        };
        for (_, workshop) in self.workshops.borrow_mut().extract_if(is_over) {
            let busy = self.busy.subscribe();
            let changed = self.changed.clone();
            tokio::task::spawn_local(async move {
                let _ = timeout(Duration::from_secs(120), workshop.close()).await;
                drop(busy);
                changed.send_replace(());
            });
        }
    }

    fn trouble_of(&self, agent: &AgentName) -> Option<Outlook> {
        let now = self.commons.borrow().occupancy(agent);
        now.outlook.filter(|outlook| {
            now.rests_until.is_some()
                || matches!(outlook, Outlook::LoggedOut(_) | Outlook::Broken(_))
        })
    }

    fn presence(&self) -> Presence {
        let WorkerSettings { name, node, offered, jobs, heartbeat, agents, .. } = &self.settings;
        let offering = |agent: &Arc<Agent>| Offering {
            name: agent.name.clone(),
            pods: agent.pods.clone(),
            seats: agent.seats,
            trouble: self
                .trouble_of(&agent.name)
                .map(|outlook| outlook.redacted(&agents.secrets())),
        };
        let held = |(lease, holding): (&String, &Holding)| Held {
            lease: lease.clone(),
            run: holding.run.clone(),
            agent: holding.agent.clone(),
        };
        Presence {
            protocol: PROTOCOL,
            name: name.clone(),
            node: node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            heartbeat: *heartbeat,
            jobs: *jobs,
            agents: offered.iter().map(offering).collect(),
            leases: self.leases.borrow().iter().map(held).collect(),
            is_draining: self.is_draining.get(),
            has_left: false,
        }
    }
}
