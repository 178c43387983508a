//! The state that all runs of one process share: the limits on seats, each agent's health, and the idle processes.
//! `host` and a worker each make one, and every run's `Pool` is a member of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::agent_pool::{Condition, Station};
use super::fair_share::{Kind, Share};
use super::health::Outlook;
use super::seat::Seat;
use crate::config::Agent;
use crate::event::{AgentName, digest};

pub struct Commons {
    /// The most seats in use at once, over all runs and agents.
    pub jobs: usize,
    pub(super) members: BTreeMap<u64, Member>,
    /// The seats that are not in use, oldest first.
    pub(super) idle: Vec<Idle>,
    /// Keyed by the agent's name and a digest of its definition, since another plan's `claude` may have another login.
    conditions: HashMap<(AgentName, String), Rc<Condition>>,
    draining: HashSet<AgentName>,
    restarted_at: HashMap<AgentName, Instant>,
    /// The source of both member numbers and grant numbers.
    counter: u64,
}

/// One run's entry in the shared pool.
#[derive(Default)]
pub(super) struct Member {
    pub share: Share,
    /// The kinds of seat that the run was refused when it last looked for work.
    pub wants: HashMap<Kind, Option<Rc<Station>>>,
    /// Notified when the run should ask for a seat again.
    pub turn: Rc<Notify>,
}

pub(super) struct Idle {
    pub member: u64,
    pub seat: Seat,
    pub since: Instant,
}

/// The use and health of one agent's seats, over all runs.
pub struct Occupancy {
    pub busy: usize,
    pub idle: usize,
    pub is_draining: bool,
    pub outlook: Option<Outlook>,
    pub rests_until: Option<Instant>,
}

impl Commons {
    pub fn new(jobs: usize) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            jobs,
            members: BTreeMap::new(),
            idle: Vec::new(),
            conditions: HashMap::new(),
            draining: HashSet::new(),
            restarted_at: HashMap::new(),
            counter: 0,
        }))
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Returns the agent's shared state. An agent that was given up on gets another chance with each run, since the
    /// user may have logged in again.
    pub(super) fn condition_of(&mut self, agent: &Agent) -> Rc<Condition> {
        let definition =
            format!("{:?}", (&agent.command, &agent.args, &agent.env, &agent.model, &agent.mode));
        let condition =
            self.conditions.entry((agent.name.clone(), digest(definition.as_bytes()))).or_default();
        condition.health.borrow_mut().forgive();
        condition.clone()
    }

    pub fn forgive_all(&self) {
        self.conditions.values().for_each(|condition| condition.health.borrow_mut().forgive());
    }

    pub fn busy(&self) -> usize {
        self.members.values().map(|member| member.share.total()).sum()
    }

    fn busy_of(&self, kind: &Kind) -> usize {
        self.members.values().map(|member| member.share.of(kind)).sum()
    }

    /// Whether the limits allow any run another seat of this agent, or with `None` a seat with no agent.
    pub(super) fn is_free(&self, station: Option<&Station>) -> bool {
        let has_room = |station: &Station| {
            let name = &station.agent.name;
            station.agent.seats.is_none_or(|seats| self.busy_of(&Some(name.clone())) < seats)
                && !self.draining.contains(name)
                && station.health().admits(Instant::now())
        };
        self.busy() < self.jobs && station.is_none_or(has_room)
    }

    /// Among the runs that wait for a seat which is now free, the one to serve first.
    pub(super) fn first_in_line(&self, besides: Option<u64>) -> Option<(u64, &Member)> {
        let can_go =
            |member: &Member| member.wants.values().any(|station| self.is_free(station.as_deref()));
        let waiting = self
            .members
            .iter()
            .filter(|(number, member)| Some(**number) != besides && can_go(member));
        waiting
            .map(|(number, member)| (*number, member))
            .min_by_key(|(number, member)| (member.share.rank(), *number))
    }

    /// Ends other runs' idle processes, oldest first, as far as they and the busy seats together exceed the limits.
    pub(super) fn reclaim_for(&mut self, member: u64, agent: &Agent) {
        let kind = Some(agent.name.clone());
        let limits = [(None, self.jobs.saturating_sub(self.busy()))].into_iter();
        let own =
            agent.seats.map(|seats| (Some(&agent.name), seats.saturating_sub(self.busy_of(&kind))));
        for (name, room) in limits.chain(own) {
            let counts = |idle: &&mut Idle| {
                idle.member != member
                    && idle.seat.client.is_some()
                    && name.is_none_or(|name| idle.seat.agent_name() == Some(name))
            };
            self.idle
                .iter_mut()
                .rev()
                .filter(counts)
                .skip(room)
                .for_each(|idle| idle.seat.client = None);
        }
    }

    /// Whether the agent has been drained, or restarted since the seat was granted.
    pub(super) fn has_retired(&self, seat: &Seat) -> bool {
        seat.agent_name().is_some_and(|name| {
            self.draining.contains(name)
                || self.restarted_at.get(name).is_some_and(|at| *at >= seat.granted_at)
        })
    }

    /// Lets the agent's tasks finish, and gives it no more.
    pub fn drain(&mut self, agent: &AgentName) {
        self.draining.insert(agent.clone());
        self.stop_idle(agent);
        self.wake_all();
    }

    pub(super) fn is_drained(&self, agent: &AgentName) -> bool {
        self.draining.contains(agent)
    }

    /// Resets the agent's health and ends a drain. Each of its processes is replaced as soon as it is free.
    pub fn restart(&mut self, agent: &AgentName) {
        self.draining.remove(agent);
        self.restarted_at.insert(agent.clone(), Instant::now());
        self.stop_idle(agent);
        self.conditions_of(agent).for_each(|condition| drop(condition.health.take()));
        self.wake_all();
    }

    pub(super) fn wake_all(&self) {
        self.members.values().for_each(|member| member.turn.notify_one());
    }

    pub fn occupancy(&self, agent: &AgentName) -> Occupancy {
        let healths = || self.conditions_of(agent).map(|condition| condition.health.borrow());
        let is_warm =
            |idle: &&Idle| idle.seat.agent_name() == Some(agent) && idle.seat.client.is_some();
        Occupancy {
            busy: self.busy_of(&Some(agent.clone())),
            idle: self.idle.iter().filter(is_warm).count(),
            is_draining: self.draining.contains(agent),
            outlook: healths().find_map(|health| health.outlook()),
            rests_until: healths().filter_map(|health| health.rests_until(Instant::now())).max(),
        }
    }

    fn conditions_of(&self, agent: &AgentName) -> impl Iterator<Item = &Rc<Condition>> {
        self.conditions
            .iter()
            .filter(move |((name, _), _)| name == agent)
            .map(|(_, condition)| condition)
    }

    fn stop_idle(&mut self, agent: &AgentName) {
        let own = self.idle.iter_mut().filter(|idle| idle.seat.agent_name() == Some(agent));
        own.for_each(|idle| idle.seat.client = None);
    }
}
