//! Keeps what a run knows about each worker, and chooses the worker for a task. It does no I/O.
//! `membership` feeds it heartbeats, and `lease` asks it to choose.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::wire::{MISSED_BEATS, Offering, Presence};
use crate::event::{AgentName, Failure};
use crate::pool::Outlook;

/// The workers that a run knows, by node name.
#[derive(Default)]
pub struct Roster(pub BTreeMap<String, Member>);

pub struct Member {
    pub presence: Presence,
    pub heard_at: Instant,
    /// This run's leases by id, each with its agent and the time when the worker last said that it holds the lease.
    pub leases: HashMap<String, (AgentName, Instant)>,
    /// How many seats of each agent other runs hold.
    others: HashMap<AgentName, usize>,
    /// After a bad lease, the worker gets no task until this time.
    pub shunned_until: Option<Instant>,
    /// What was wrong with the machine itself in its last lease.
    pub fault: Option<Failure>,
}

impl Roster {
    /// Updates a worker from its heartbeat, and renews the leases that it lists. `run` is our own node name.
    pub fn hear(&mut self, presence: Presence, run: &str, now: Instant) -> &Member {
        let earlier = self.0.remove(&presence.node);
        let (mut leases, shunned_until, fault) =
            earlier.map(|it| (it.leases, it.shunned_until, it.fault)).unwrap_or_default();
        let mut others = HashMap::new();
        for held in &presence.leases {
            match leases.get_mut(&held.lease) {
                Some((_, renewed_at)) => *renewed_at = now,
                None if held.run != run => *others.entry(held.agent.clone()).or_default() += 1,
                None => {}
            }
        }
        self.0.entry(presence.node.clone()).or_insert(Member {
            presence,
            heard_at: now,
            leases,
            others,
            shunned_until,
            fault,
        })
    }

    /// Treats every worker and lease as renewed at `now`.
    pub fn excuse_silence(&mut self, now: Instant) {
        for member in self.0.values_mut() {
            member.heard_at = now;
            member.leases.values_mut().for_each(|(_, renewed_at)| *renewed_at = now);
        }
    }

    /// The worker with the largest share of its seats free.
    pub fn pick(&self, agent: &AgentName, now: Instant) -> Option<&Member> {
        let load = |member: &&Member| {
            let share = member.in_use(None) * 1000 / member.presence.jobs.max(1);
            (!member.has_free_seat(agent, now), share, member.leases.len())
        };
        self.0.values().filter(|member| member.has_room(agent, now)).min_by_key(load)
    }

    /// The worker of this name, if it would take the agent's task once a seat is free.
    pub fn named(&self, name: &str, agent: &AgentName, now: Instant) -> Option<&Member> {
        self.0.values().find(|member| member.presence.name == name && member.is_fit(agent, now))
    }

    /// For each worker that offers the agent, why it has no seat to give. A worker that is only busy counts as
    /// `Restarting`, since it will soon have one.
    pub fn outlooks(&self, agent: &AgentName) -> impl Iterator<Item = Outlook> {
        self.0.values().filter_map(|member| {
            let trouble = member.offering(agent)?.trouble.clone();
            Some(
                trouble
                    .or(member.fault.clone().map(Outlook::Limited))
                    .unwrap_or(Outlook::Restarting),
            )
        })
    }
}

impl Member {
    /// How long the worker may send no heartbeat before it counts as lost.
    pub fn patience(&self) -> Duration {
        // A worker that has left sends nothing more, so we only wait for messages that are already in transit.
        let longest = Duration::from_secs(if self.presence.has_left { 10 } else { 4 * 3600 });
        self.presence.heartbeat.saturating_mul(MISSED_BEATS + 1).min(longest)
    }

    /// The worker's agent of that name, or else its first agent in a pod of that name. `None` if it takes no tasks.
    pub fn offering(&self, agent: &AgentName) -> Option<&Offering> {
        let Presence { agents, is_draining, has_left, .. } = &self.presence;
        let in_pod = || agents.iter().find(|it| it.pods.iter().any(|pod| pod == agent.as_str()));
        let named = agents.iter().find(|offering| offering.name == *agent);
        named.or_else(in_pod).filter(|_| !is_draining && !has_left)
    }

    fn is_fit(&self, agent: &AgentName, now: Instant) -> bool {
        self.offering(agent).is_some_and(|offering| offering.trouble.is_none())
            && self.shunned_until.is_none_or(|until| until <= now)
    }

    fn in_use(&self, agent: Option<&AgentName>) -> usize {
        let counts = |name: &AgentName| agent.is_none_or(|agent| agent == name);
        let others: usize =
            self.others.iter().filter(|(name, _)| counts(name)).map(|(_, count)| count).sum();
        others + self.leases.values().filter(|(name, _)| counts(name)).count()
    }

    pub fn has_free_seat(&self, agent: &AgentName, now: Instant) -> bool {
        let has_seat = |Offering { name, seats, .. }: &Offering| {
            seats.is_none_or(|seats| self.in_use(Some(name)) < seats)
        };
        self.is_fit(agent, now)
            && self.in_use(None) < self.presence.jobs
            && self.offering(agent).is_some_and(has_seat)
    }

    /// A run with no lease on this worker may queue for one seat, so that another run cannot keep all of them.
    fn has_room(&self, agent: &AgentName, now: Instant) -> bool {
        self.has_free_seat(agent, now) || (self.leases.is_empty() && self.is_fit(agent, now))
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::{Held, PROTOCOL};
    use super::*;

    fn presence(node: &str, jobs: usize, held_by_others: usize) -> Presence {
        let agent = AgentName::new("a");
        let held = |number: usize| Held {
            lease: number.to_string(),
            run: "other".into(),
            agent: agent.clone(),
        };
        Presence {
            protocol: PROTOCOL,
            name: node.into(),
            node: node.into(),
            version: String::new(),
            heartbeat: Duration::from_secs(10),
            jobs,
            leases: (0..held_by_others).map(held).collect(),
            agents: vec![Offering { name: agent, pods: Vec::new(), seats: None, trouble: None }],
            is_draining: false,
            has_left: false,
        }
    }

    #[test]
    fn seats_are_filled_evenly_and_a_full_worker_gives_one_place_in_its_queue() {
        let mut roster = Roster::default();
        let now = Instant::now();
        let agent = AgentName::new("a");
        for presence in [
            presence("big", 4, 0),
            presence("full", 2, 2),
            presence("small", 2, 0),
            Presence { is_draining: true, ..presence("going", 9, 0) },
        ] {
            roster.hear(presence, "ours", now);
        }
        let mut picked = Vec::new();
        while let Some(node) = roster.pick(&agent, now).map(|member| member.presence.node.clone()) {
            roster
                .0
                .get_mut(&node)
                .unwrap()
                .leases
                .insert(format!("ours-{}", picked.len()), (agent.clone(), now));
            picked.push(node);
        }
        assert_eq!(picked, ["big", "small", "big", "small", "big", "big", "full"]);
        assert!(roster.pick(&AgentName::new("b"), now).is_none());
    }
}
