//! The state of a worker: its leases, its caches and what it keeps for each run. The rest of `worker` acts on it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::repo_cache::Cache;
use super::run_resources::Workshop;
use super::settings::WorkerSettings;
use super::unstored_events::Remains;
use crate::event::AgentName;
use crate::pool::{Commons, Outlook};
use crate::remote::Nats;
use crate::remote::bus::Bus;
use crate::remote::link::Node;
use crate::remote::wire::MISSED_BEATS;

const MOST_REMAINS: usize = 256;

pub struct Worker {
    pub(super) settings: WorkerSettings,
    pub(super) node: Rc<Node>,
    pub(super) commons: Rc<RefCell<Commons>>,
    pub(super) leases: RefCell<HashMap<String, Holding>>,
    /// What is left of the latest leases that ended with events which their run has not stored.
    pub(super) remains: RefCell<VecDeque<Remains>>,
    /// What the worker keeps for each run, by the run's node name.
    pub(super) workshops: RefCell<HashMap<String, Rc<Workshop>>>,
    pub(super) caches: tokio::sync::Mutex<HashMap<String, Rc<Cache>>>,
    pub(super) is_draining: Cell<bool>,
    /// Notified when the object store may hold leftovers.
    pub(super) is_untidy: Notify,
    /// Signals that a lease or a seat has changed.
    pub(super) changed: watch::Sender<()>,
    /// Each background task that must finish before the worker exits holds a receiver of this channel.
    pub(super) busy: watch::Sender<()>,
}

/// The state of a lease that this worker holds.
pub(super) struct Holding {
    pub(super) run: String,
    pub(super) agent: AgentName,
    pub(super) renewed_at: Instant,
    /// Once this is true, the attempt stops and no longer waits for its run.
    pub(super) is_lost: watch::Sender<bool>,
    /// The attempt has ended, and only its last messages remain to be sent.
    pub(super) is_over: bool,
}

impl Holding {
    pub(super) fn give_up(&self) {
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

    /// How long a lease lasts with no renewal from its run.
    pub(super) fn patience(&self) -> Duration {
        self.settings.heartbeat * MISSED_BEATS
    }

    pub(super) fn trouble_of(&self, agent: &AgentName) -> Option<Outlook> {
        let now = self.commons.borrow().occupancy(agent);
        now.outlook.filter(|outlook| {
            now.rests_until.is_some()
                || matches!(outlook, Outlook::LoggedOut(_) | Outlook::Broken(_))
        })
    }

    /// Keeps a lease's unstored events for a recall, and forgets those of the oldest leases.
    pub(super) fn keep_unstored(&self, events: Remains) {
        let mut remains = self.remains.borrow_mut();
        remains.truncate(MOST_REMAINS);
        remains.push_front(events);
    }
}
