//! The state that all runs of one process share: the limits on seats, each agent's health, and the idle processes.
//! `host` and a worker each make one, and every run's `Pool` is a member of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::rc::Rc;

use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::agent_pool::{AgentPool, SharedAgentState};
use super::fair_share::{RunShare, SeatKind};
use super::health::Unavailability;
use super::seat::Seat;
use crate::agents::Agent;
use crate::ids::{AgentName, short_hash};
use crate::workspace::CheckLimit;

pub struct SharedPool {
    /// The most seats in use at once, over all runs and agents.
    pub jobs: usize,
    /// The limit on checks, for the runs that set none of their own.
    pub check_limit: CheckLimit,
    pub(super) members: BTreeMap<u64, PoolMember>,
    /// The seats that are not in use, oldest first.
    pub(super) idle: Vec<IdleSeat>,
    pub(super) loans: Vec<Loan>,
    /// Keyed by the agent's name and a digest of its definition, since another plan's `claude` may have another login.
    agent_states: HashMap<(AgentName, String), Rc<SharedAgentState>>,
    draining: HashSet<AgentName>,
    restarted_at: HashMap<AgentName, Instant>,
    /// The source of both member numbers and grant numbers.
    counter: u64,
}

/// One run's entry in the shared pool.
#[derive(Default)]
pub(super) struct PoolMember {
    /// The most places that the run may hold at once, over all agents.
    pub jobs: usize,
    pub share: RunShare,
    /// The kinds of seat that the run was refused when it last looked for work.
    pub wants: HashMap<SeatKind, Option<Rc<AgentPool>>>,
    /// Notified when the run should ask for a seat again.
    pub wakeup: Rc<Notify>,
}

/// A place that its task does not hold at present.
pub(super) struct Loan {
    pub member: u64,
    pub grant: u64,
    /// Set once the task needs a place again. Dropping it tells the task that it has one.
    pub reclaimed: Option<oneshot::Sender<()>>,
}

pub(super) struct IdleSeat {
    pub member: u64,
    pub seat: Seat,
    pub since: Instant,
}

/// The use and health of one agent's seats, over all runs.
pub struct Occupancy {
    pub busy: usize,
    pub idle: usize,
    pub is_draining: bool,
    pub unavailability: Option<Unavailability>,
    pub rests_until: Option<Instant>,
}

impl SharedPool {
    pub fn new(jobs: usize, check_jobs: Option<NonZeroUsize>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            jobs,
            check_limit: CheckLimit::new(check_jobs),
            members: BTreeMap::new(),
            idle: Vec::new(),
            loans: Vec::new(),
            agent_states: HashMap::new(),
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
    pub(super) fn state_of(&mut self, agent: &Agent) -> Rc<SharedAgentState> {
        let definition =
            format!("{:?}", (&agent.command, &agent.args, &agent.env, &agent.model, &agent.mode));
        let shared = self
            .agent_states
            .entry((agent.name.clone(), short_hash(definition.as_bytes())))
            .or_default();
        shared.health.borrow_mut().reset_if_disabled();
        shared.clone()
    }

    pub fn reset_disabled_agents(&self) {
        self.agent_states
            .values()
            .for_each(|shared| shared.health.borrow_mut().reset_if_disabled());
    }

    pub fn busy(&self) -> usize {
        self.members.values().map(|member| member.share.places()).sum()
    }

    fn busy_of(&self, kind: &SeatKind) -> usize {
        self.members.values().map(|member| member.share.of(kind)).sum()
    }

    /// Whether the limits allow any run another seat of this agent, or with `None` a seat with no agent.
    pub(super) fn is_free(&self, agent_pool: Option<&AgentPool>) -> bool {
        let agent_has_capacity = |agent_pool: &AgentPool| {
            let name = &agent_pool.agent.name;
            agent_pool.agent.seats.is_none_or(|seats| self.busy_of(&Some(name.clone())) < seats)
                && !self.draining.contains(name)
                && agent_pool.health().admits(Instant::now())
        };
        self.busy() < self.jobs && agent_pool.is_none_or(agent_has_capacity)
    }

    /// Gives the free places to the tasks that have reclaimed theirs. Call it whenever a place comes free.
    pub(super) fn return_places(&mut self) {
        while let Some(loan) = self.loans.iter().find(|loan| self.can_return(loan)) {
            self.end_loan(loan.grant);
        }
    }

    fn can_return(&self, loan: &Loan) -> bool {
        loan.reclaimed.is_some()
            && self.busy() < self.jobs
            && self.members.get(&loan.member).is_some_and(|it| it.share.places() < it.jobs)
    }

    /// Counts the place of `grant` as held again, if it is lent.
    pub(super) fn end_loan(&mut self, grant: u64) {
        for loan in self.loans.extract_if(.., |loan| loan.grant == grant) {
            self.members.entry(loan.member).and_modify(|member| member.share.lent -= 1);
        }
    }

    /// Among the runs that wait for a seat which is now free, the one to serve first.
    pub(super) fn next_to_serve(&self, except: Option<u64>) -> Option<(u64, &PoolMember)> {
        let can_be_served = |member: &PoolMember| {
            member.wants.values().any(|agent_pool| self.is_free(agent_pool.as_deref()))
        };
        let waiting = self
            .members
            .iter()
            .filter(|(number, member)| Some(**number) != except && can_be_served(member));
        waiting
            .map(|(number, member)| (*number, member))
            .min_by_key(|(number, member)| (member.share.rank(), *number))
    }

    /// Ends other runs' idle processes, oldest first, as far as they and the busy seats together exceed the limits.
    pub(super) fn evict_idle_for(&mut self, member: u64, agent: &Agent) {
        let kind = Some(agent.name.clone());
        let limits = [(None, self.jobs.saturating_sub(self.busy()))].into_iter();
        let own =
            agent.seats.map(|seats| (Some(&agent.name), seats.saturating_sub(self.busy_of(&kind))));
        for (name, spare) in limits.chain(own) {
            let counts = |idle: &&mut IdleSeat| {
                idle.member != member
                    && idle.seat.client.is_some()
                    && name.is_none_or(|name| idle.seat.agent_name() == Some(name))
            };
            self.idle
                .iter_mut()
                .rev()
                .filter(counts)
                .skip(spare)
                .for_each(|idle| idle.seat.client = None);
        }
    }

    /// Whether the agent has been drained, or restarted since the seat was granted.
    pub(super) fn is_stale(&self, seat: &Seat) -> bool {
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
        self.states_named(agent).for_each(|shared| drop(shared.health.take()));
        self.wake_all();
    }

    pub(super) fn wake_all(&self) {
        self.members.values().for_each(|member| member.wakeup.notify_one());
    }

    pub fn occupancy(&self, agent: &AgentName) -> Occupancy {
        let healths = || self.states_named(agent).map(|shared| shared.health.borrow());
        let is_warm =
            |idle: &&IdleSeat| idle.seat.agent_name() == Some(agent) && idle.seat.client.is_some();
        Occupancy {
            busy: self.busy_of(&Some(agent.clone())),
            idle: self.idle.iter().filter(is_warm).count(),
            is_draining: self.draining.contains(agent),
            unavailability: healths().find_map(|health| health.unavailability()),
            rests_until: healths().filter_map(|health| health.rests_until(Instant::now())).max(),
        }
    }

    fn states_named(&self, agent: &AgentName) -> impl Iterator<Item = &Rc<SharedAgentState>> {
        self.agent_states
            .iter()
            .filter(move |((name, _), _)| name == agent)
            .map(|(_, shared)| shared)
    }

    fn stop_idle(&mut self, agent: &AgentName) {
        let own = self.idle.iter_mut().filter(|idle| idle.seat.agent_name() == Some(agent));
        own.for_each(|idle| idle.seat.client = None);
    }
}
