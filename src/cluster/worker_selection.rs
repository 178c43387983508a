//! Keeps what a run knows about each worker, and chooses the worker for a task. It does no I/O.
//! `membership` feeds it heartbeats, and `lease` asks it to choose.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::wire::{AgentOffer, MAX_MISSED_HEARTBEATS, WorkerStatus};
use crate::event::Failure;
use crate::ids::AgentName;
use crate::pool::Unavailability;

/// The workers that a run knows, by node name.
#[derive(Default)]
pub struct WorkerTable(pub BTreeMap<String, KnownWorker>);

pub struct KnownWorker {
    pub status: WorkerStatus,
    pub last_heartbeat_at: Instant,
    /// This run's leases by id, each with its agent and the time when the worker last said that it holds the lease.
    pub leases: HashMap<String, (AgentName, Instant)>,
    /// How many seats of each agent other runs hold.
    held_by_other_runs: HashMap<AgentName, usize>,
    /// After a bad lease, the worker gets no task until this time.
    pub backoff_until: Option<Instant>,
    /// What was wrong with the machine itself in its last lease.
    pub fault: Option<Failure>,
}

impl WorkerTable {
    /// Updates a worker from its heartbeat, and renews the leases that it lists. `run` is our own node name.
    pub fn record_heartbeat(
        &mut self,
        status: WorkerStatus,
        run: &str,
        now: Instant,
    ) -> &KnownWorker {
        let previous = self.0.remove(&status.node);
        let (mut leases, backoff_until, fault) =
            previous.map(|it| (it.leases, it.backoff_until, it.fault)).unwrap_or_default();
        let mut held_by_other_runs = HashMap::new();
        for held in &status.leases {
            match leases.get_mut(&held.lease) {
                Some((_, renewed_at)) => *renewed_at = now,
                None if held.run != run => {
                    *held_by_other_runs.entry(held.agent.clone()).or_default() += 1
                }
                None => {}
            }
        }
        self.0.entry(status.node.clone()).or_insert(KnownWorker {
            status,
            last_heartbeat_at: now,
            leases,
            held_by_other_runs,
            backoff_until,
            fault,
        })
    }

    /// Treats every worker and lease as renewed at `now`.
    pub fn renew_all(&mut self, now: Instant) {
        for worker in self.0.values_mut() {
            worker.last_heartbeat_at = now;
            worker.leases.values_mut().for_each(|(_, renewed_at)| *renewed_at = now);
        }
    }

    /// The worker with the largest share of its seats free.
    pub fn pick(&self, agent: &AgentName, now: Instant) -> Option<&KnownWorker> {
        let load = |worker: &&KnownWorker| {
            let share = worker.seats_in_use(None) * 1000 / worker.status.jobs.max(1);
            (!worker.has_free_seat(agent, now), share, worker.leases.len())
        };
        self.0.values().filter(|worker| worker.can_lease(agent, now)).min_by_key(load)
    }

    /// The worker of this name, if it would take the agent's task once a seat is free.
    pub fn named(&self, name: &str, agent: &AgentName, now: Instant) -> Option<&KnownWorker> {
        self.0
            .values()
            .find(|worker| worker.status.name == name && worker.accepts_tasks_for(agent, now))
    }

    /// For each worker that offers the agent, why it has no seat to give. A worker that is only busy counts as
    /// `Restarting`, since it will soon have one.
    pub fn unavailabilities(&self, agent: &AgentName) -> impl Iterator<Item = Unavailability> {
        self.0.values().filter_map(|worker| {
            let trouble = worker.offered_agent(agent)?.trouble.clone();
            Some(
                trouble
                    .or(worker.fault.clone().map(Unavailability::Limited))
                    .unwrap_or(Unavailability::Restarting),
            )
        })
    }
}

impl KnownWorker {
    /// How long the worker may send no heartbeat before it counts as lost.
    pub fn lease_timeout(&self) -> Duration {
        // A worker that has left sends nothing more, so we only wait for messages that are already in transit.
        let max_timeout = Duration::from_secs(if self.status.has_left { 10 } else { 4 * 3600 });
        self.status.heartbeat.saturating_mul(MAX_MISSED_HEARTBEATS + 1).min(max_timeout)
    }

    /// The worker's agent of that name, or else its first agent in a pod of that name. `None` if it takes no tasks.
    pub fn offered_agent(&self, agent: &AgentName) -> Option<&AgentOffer> {
        let WorkerStatus { agents, is_draining, has_left, .. } = &self.status;
        let in_pod = || agents.iter().find(|it| it.pods.iter().any(|pod| pod == agent.as_str()));
        let named = agents.iter().find(|offered| offered.name == *agent);
        named.or_else(in_pod).filter(|_| !is_draining && !has_left)
    }

    fn accepts_tasks_for(&self, agent: &AgentName, now: Instant) -> bool {
        self.offered_agent(agent).is_some_and(|offered| offered.trouble.is_none())
            && self.backoff_until.is_none_or(|until| until <= now)
    }

    fn seats_in_use(&self, agent: Option<&AgentName>) -> usize {
        let counts = |name: &AgentName| agent.is_none_or(|agent| agent == name);
        let held_by_other_runs: usize = self
            .held_by_other_runs
            .iter()
            .filter(|(name, _)| counts(name))
            .map(|(_, count)| count)
            .sum();
        held_by_other_runs + self.leases.values().filter(|(name, _)| counts(name)).count()
    }

    pub fn has_free_seat(&self, agent: &AgentName, now: Instant) -> bool {
        let has_seat = |AgentOffer { name, seats, .. }: &AgentOffer| {
            seats.is_none_or(|seats| self.seats_in_use(Some(name)) < seats)
        };
        self.accepts_tasks_for(agent, now)
            && self.seats_in_use(None) < self.status.jobs
            && self.offered_agent(agent).is_some_and(has_seat)
    }

    /// A run with no lease on this worker may queue for one seat, so that another run cannot keep all of them.
    fn can_lease(&self, agent: &AgentName, now: Instant) -> bool {
        self.has_free_seat(agent, now)
            || (self.leases.is_empty() && self.accepts_tasks_for(agent, now))
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::{HeldLease, PROTOCOL};
    use super::*;

    fn status(node: &str, jobs: usize, held_by_others: usize) -> WorkerStatus {
        let agent = AgentName::new("a");
        let held = |number: usize| HeldLease {
            lease: number.to_string(),
            run: "other".into(),
            agent: agent.clone(),
        };
        WorkerStatus {
            protocol: PROTOCOL,
            name: node.into(),
            node: node.into(),
            version: String::new(),
            heartbeat: Duration::from_secs(10),
            jobs,
            leases: (0..held_by_others).map(held).collect(),
            agents: vec![AgentOffer { name: agent, pods: Vec::new(), seats: None, trouble: None }],
            is_draining: false,
            has_left: false,
        }
    }

    #[test]
    fn seats_are_filled_evenly_and_a_full_worker_gives_one_place_in_its_queue() {
        let mut known_workers = WorkerTable::default();
        let now = Instant::now();
        let agent = AgentName::new("a");
        for status in [
            status("big", 4, 0),
            status("full", 2, 2),
            status("small", 2, 0),
            WorkerStatus { is_draining: true, ..status("going", 9, 0) },
        ] {
            known_workers.record_heartbeat(status, "ours", now);
        }
        let mut picked = Vec::new();
        while let Some(node) =
            known_workers.pick(&agent, now).map(|worker| worker.status.node.clone())
        {
            known_workers
                .0
                .get_mut(&node)
                .unwrap()
                .leases
                .insert(format!("ours-{}", picked.len()), (agent.clone(), now));
            picked.push(node);
        }
        assert_eq!(picked, ["big", "small", "big", "small", "big", "big", "full"]);
        assert!(known_workers.pick(&AgentName::new("b"), now).is_none());
    }
}
