//! The state of a worker: its leases, its caches and what it keeps for each run. The rest of `worker` acts on it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::repo_cache::RepoCache;
use super::run_resources::RunResources;
use super::settings::WorkerSettings;
use super::unstored_events::UnstoredEvents;
use crate::cluster::Nats;
use crate::cluster::bus::Bus;
use crate::cluster::link::NatsNode;
use crate::cluster::wire::MAX_MISSED_HEARTBEATS;
use crate::ids::AgentName;
use crate::pool::{SharedPool, Unavailability};

const MAX_KEPT_LEASES: usize = 256;

pub struct Worker {
    pub(super) settings: WorkerSettings,
    pub(super) node: Rc<NatsNode>,
    pub(super) shared_pool: Rc<RefCell<SharedPool>>,
    pub(super) leases: RefCell<HashMap<String, ActiveLease>>,
    /// What is left of the latest leases that ended with events which their run has not stored.
    pub(super) unstored_events: RefCell<VecDeque<UnstoredEvents>>,
    /// What the worker keeps for each run, by the run's node name.
    pub(super) runs: RefCell<HashMap<String, Rc<RunResources>>>,
    pub(super) caches: tokio::sync::Mutex<HashMap<String, Rc<RepoCache>>>,
    pub(super) is_draining: Cell<bool>,
    /// Notified when the object store may hold leftovers.
    pub(super) cleanup_needed: Notify,
    /// Signals that a lease or a seat has changed.
    pub(super) changed: watch::Sender<()>,
    /// Each background task that must finish before the worker exits holds a receiver of this channel.
    pub(super) busy: watch::Sender<()>,
}

/// The state of a lease that this worker holds.
pub(super) struct ActiveLease {
    pub(super) run: String,
    pub(super) agent: AgentName,
    pub(super) renewed_at: Instant,
    /// Once this is true, the attempt stops and no longer waits for its run.
    pub(super) is_lost: watch::Sender<bool>,
    /// The attempt has ended, and only its last messages remain to be sent.
    pub(super) is_over: bool,
}

impl ActiveLease {
    pub(super) fn give_up(&self) {
        self.is_lost.send_replace(true);
    }
}

impl Worker {
    pub async fn connect(nats: &Nats, settings: WorkerSettings) -> Result<Rc<Self>> {
        let node =
            NatsNode::open(Bus::connect(nats).await?, settings.node.clone(), settings.temp.clone())
                .await?;
        Ok(Rc::new(Self {
            shared_pool: SharedPool::new(settings.jobs, settings.check_jobs),
            settings,
            node,
            leases: RefCell::default(),
            unstored_events: RefCell::default(),
            runs: RefCell::default(),
            caches: Default::default(),
            is_draining: Cell::new(false),
            cleanup_needed: Notify::new(),
            changed: watch::Sender::new(()),
            busy: watch::Sender::new(()),
        }))
    }

    /// Makes the worker finish its tasks, take no more, and then exit.
    pub fn drain(&self) {
        if !self.is_draining.replace(true) {
            (self.settings.print_status)(
                "Draining: the tasks in hand finish, and no more are taken.",
            );
        }
        self.changed.send_replace(());
    }

    /// Like [`Self::drain`], but the tasks only save their work and are handed back to their runs.
    pub fn stop(&self) {
        self.is_draining.set(true);
        self.leases.borrow().values().for_each(|active| active.give_up());
        self.changed.send_replace(());
    }

    /// How long a lease lasts with no renewal from its run.
    pub(super) fn lease_timeout(&self) -> Duration {
        self.settings.heartbeat * MAX_MISSED_HEARTBEATS
    }

    pub(super) fn unavailability_of(&self, agent: &AgentName) -> Option<Unavailability> {
        let now = self.shared_pool.borrow().occupancy(agent);
        now.unavailability.filter(|unavailability| {
            now.rests_until.is_some()
                || matches!(
                    unavailability,
                    Unavailability::LoggedOut(_) | Unavailability::Broken(_)
                )
        })
    }

    /// Keeps a lease's unstored events for a recall, and forgets those of the oldest leases.
    pub(super) fn keep_unstored(&self, events: UnstoredEvents) {
        let mut unstored_events = self.unstored_events.borrow_mut();
        unstored_events.truncate(MAX_KEPT_LEASES);
        unstored_events.push_front(events);
    }
}
