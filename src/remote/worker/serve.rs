//! A worker's main loop: accepts links, sends heartbeats, expires the leases that no run renews, and cleans up on exit.
//! `orchestrate worker` runs it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::incoming_link;
use super::run_resources::Workshop;
use super::settings::WorkerSettings;
use super::state::{Holding, Worker};
use super::unstored_events::Remains;
use crate::config::Agent;
use crate::process::sleep_until_some;
use crate::remote::wire::{self, Greeting, Held, Offering, PROTOCOL, Presence, Signal};

/// The shortest time between two heartbeats, however often the worker's state changes.
const SHORTEST_GAP: Duration = Duration::from_millis(50);

impl Worker {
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
