//! A worker's main loop: accepts links, sends heartbeats, expires the leases that no run renews, and cleans up on exit.
//! `orchestrate worker` runs it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::incoming_link;
use super::run_resources::RunResources;
use super::settings::WorkerSettings;
use super::state::{ActiveLease, Worker};
use super::unstored_events::UnstoredEvents;
use crate::agents::Agent;
use crate::cluster::wire;
use crate::cluster::wire::{
    AgentOffer, HeldLease, PROTOCOL, ProtocolHeader, WorkerSignal, WorkerStatus,
};
use crate::process::sleep_until_optional;

/// The shortest time between two heartbeats, however often the worker's state changes.
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

impl Worker {
    /// Serves runs until the worker has been drained.
    pub async fn serve(self: Rc<Self>) -> Result<()> {
        let bus = self.node.bus.clone();
        let on_new_link = |link: &str, peer: &str| {
            let worker = self.clone();
            let link = self.node.link(link, peer);
            let busy = self.busy.subscribe();
            tokio::task::spawn_local(async move {
                incoming_link::handle_link(&worker, link).await;
                drop(busy);
                worker.changed.send_replace(());
            });
        };
        tokio::select! {
            never = self.node.serve(on_new_link) => never,
            drained = self.heartbeat_loop() => drained?,
            never = self.cleanup_loop() => never,
        }
        for notice in
            self.unstored_events.borrow().iter().filter_map(UnstoredEvents::undelivered_work_notice)
        {
            (self.settings.print_status)(&notice);
        }
        for resources in self.runs.take().into_values() {
            resources.close().await;
        }
        bus.broadcast(wire::HEARTBEAT_TOPIC, &WorkerStatus { has_left: true, ..self.status() })
            .await;
        bus.close_mailbox(&self.node.name).await;
        bus.flush().await;
        Ok(())
    }

    async fn cleanup_loop(&self) -> ! {
        let _ = self.node.bus.remove_abandoned_mailboxes().await;
        loop {
            self.cleanup_needed.notified().await;
            let _ = self.node.purge_closed_links().await;
        }
    }

    async fn heartbeat_loop(&self) -> Result<()> {
        let bus = &self.node.bus;
        let mut changed = self.changed.subscribe();
        let mut roll_calls = bus.subscribe(wire::ROLL_CALL_TOPIC).await?;
        let mut signals = bus.subscribe(&wire::worker_topic(&self.node.name)).await?;
        let mut next_heartbeat_at = Instant::now();
        let mut last_heartbeat_at = Instant::now();
        let mut was_connected = true;
        while !self.is_draining.get() || self.busy.receiver_count() > 0 {
            let earliest = last_heartbeat_at + MIN_HEARTBEAT_INTERVAL;
            let pool_deadline =
                self.runs.borrow().values().filter_map(|resources| resources.next_deadline()).min();
            tokio::select! {
                // Handle the renewals that have arrived before deciding that any lease is lost.
                biased;
                Some(signal) = signals.next() => {
                    if let Ok(signal) = serde_json::from_slice(&signal) {
                        self.handle_signal(signal);
                    }
                }
                Some(call) = roll_calls.next() => {
                    self.handle_roll_call(&call);
                    next_heartbeat_at = next_heartbeat_at.min(earliest);
                }
                () = sleep_until(next_heartbeat_at) => {
                    if bus.is_connected() != was_connected {
                        was_connected = !was_connected;
                        self.changed.send_replace(());
                        (self.settings.print_status)(match was_connected {
                            true => "Connected to NATS again.",
                            false => "The connection to NATS is lost; trying again.",
                        });
                    }
                    self.expire();
                    bus.broadcast(wire::HEARTBEAT_TOPIC, &self.status()).await;
                    last_heartbeat_at = Instant::now();
                    next_heartbeat_at = last_heartbeat_at + self.settings.heartbeat;
                }
                _ = changed.changed() => next_heartbeat_at = next_heartbeat_at.min(earliest),
                () = sleep_until_optional(pool_deadline) => {
                    self.runs.borrow().values().for_each(|resources| resources.stop_idle_processes());
                    self.changed.send_replace(());
                }
            }
        }
        Ok(())
    }

    /// If a run is about to start, retries the agents that were given up on: the user may have logged in since.
    fn handle_roll_call(&self, call: &[u8]) {
        match serde_json::from_slice(call) {
            Ok(ProtocolHeader { protocol: PROTOCOL, is_for_a_run: true, .. }) => {
                self.shared_pool.borrow().reset_disabled_agents()
            }
            Ok(ProtocolHeader { protocol: PROTOCOL, .. }) => {}
            Ok(ProtocolHeader { protocol, .. }) => (self.settings.print_status)(&format!(
                "A run speaks protocol {protocol} and this worker speaks {PROTOCOL}, \
                 so it cannot help; install the same version on both."
            )),
            Err(_) => {}
        }
    }

    fn handle_signal(&self, signal: WorkerSignal) {
        match signal {
            WorkerSignal::Drain => self.drain(),
            WorkerSignal::Renew { run, leases } => {
                let mut held = self.leases.borrow_mut();
                let now = Instant::now();
                for lease in &leases {
                    held.get_mut(lease).into_iter().for_each(|active| active.renewed_at = now);
                }
                self.runs.borrow().get(&run).inspect(|resources| resources.renewed_at.set(now));
            }
            WorkerSignal::RunEnded { run } => {
                self.leases
                    .borrow()
                    .values()
                    .filter(|active| active.run == run)
                    .for_each(|active| active.give_up());
                self.runs.borrow().get(&run).inspect(|resources| resources.has_run_ended.set(true));
                self.changed.send_replace(());
            }
        }
    }

    /// Stops the attempts that no run has renewed, and clears up after the runs that have gone.
    fn expire(&self) {
        let leases = self.leases.borrow();
        for active in
            leases.values().filter(|active| active.renewed_at.elapsed() >= self.lease_timeout())
        {
            active.give_up();
        }
        let is_over = |run: &String, resources: &mut Rc<RunResources>| {
            let is_in_use = leases.values().any(|active| active.run == *run && !active.is_over);
            !is_in_use
                && (resources.has_run_ended.get()
                    || resources.renewed_at.get().elapsed() >= self.lease_timeout())
        };
        for (_, resources) in self.runs.borrow_mut().extract_if(is_over) {
            let busy = self.busy.subscribe();
            let changed = self.changed.clone();
            tokio::task::spawn_local(async move {
                let _ = timeout(Duration::from_secs(120), resources.close()).await;
                drop(busy);
                changed.send_replace(());
            });
        }
    }

    fn status(&self) -> WorkerStatus {
        let WorkerSettings { name, node, offered, jobs, heartbeat, agents, .. } = &self.settings;
        let to_offer = |agent: &Arc<Agent>| AgentOffer {
            name: agent.name.clone(),
            pods: agent.pods.clone(),
            seats: agent.seats,
            trouble: self
                .unavailability_of(&agent.name)
                .map(|unavailability| unavailability.redacted(&agents.secrets())),
        };
        let held = |(lease, active): (&String, &ActiveLease)| HeldLease {
            lease: lease.clone(),
            run: active.run.clone(),
            agent: active.agent.clone(),
        };
        WorkerStatus {
            protocol: PROTOCOL,
            name: name.clone(),
            node: node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            heartbeat: *heartbeat,
            jobs: *jobs,
            agents: offered.iter().map(to_offer).collect(),
            leases: self.leases.borrow().iter().map(held).collect(),
            is_draining: self.is_draining.get(),
            has_left: false,
        }
    }
}
