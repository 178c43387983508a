//! Grants seats to one run and takes them back, keeping their processes and worktrees warm from task to task.
//! `dispatcher` has one [`Pool`] for its run, and a worker has one for each run that it serves.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::agent_pool::AgentPool;
use super::health::Unavailability;
use super::lending::Place;
use super::seat::Seat;
use super::shared_pool::{IdleSeat, PoolMember, SharedPool};
use crate::agents::{Agent, AgentRegistry};
use crate::ids::AgentName;
use crate::sandbox::SandboxProfile;
use crate::workspace::{AgentSandbox, Reuse, WorkspaceFactory};

/// One run's access to the seats. It grants them within the run's own limit and the limits of the [`SharedPool`].
pub struct Pool {
    workspace_factory: WorkspaceFactory,
    agent_pools: HashMap<AgentName, Rc<AgentPool>>,
    /// Entries for the agents that only other machines have.
    remote_agent_pools: RefCell<HashMap<AgentName, Rc<AgentPool>>>,
    shared_pool: Rc<RefCell<SharedPool>>,
    /// This run's key among the members of the shared pool.
    number: u64,
    wakeup: Rc<Notify>,
}

/// Makes the local seats that check an agent's work from another machine. They are confined as that agent's checks
/// would be here.
pub struct CheckSeatFactory(Rc<AgentPool>, WorkspaceFactory);

impl CheckSeatFactory {
    pub fn agent(&self) -> &AgentName {
        &self.0.agent.name
    }

    pub fn seat(&self) -> Seat {
        let mut seat = Seat::new(Some(self.0.clone()), self.1.new_workspace(Reuse::TasksWork));
        seat.is_check_only = true;
        seat
    }
}

impl Pool {
    /// Makes a pool for a run that shares its seats with no other.
    pub fn new(
        factory: WorkspaceFactory,
        agents: impl Iterator<Item = Arc<Agent>>,
        jobs: usize,
    ) -> Self {
        Self::with_shared_pool(SharedPool::new(jobs, None), factory, agents, jobs)
    }

    pub fn with_shared_pool(
        shared_pool: Rc<RefCell<SharedPool>>,
        factory: WorkspaceFactory,
        agents: impl Iterator<Item = Arc<Agent>>,
        jobs: usize,
    ) -> Self {
        let number = shared_pool.borrow_mut().next_number();
        let member = PoolMember { jobs, ..PoolMember::default() };
        let wakeup = member.wakeup.clone();
        shared_pool.borrow_mut().members.insert(number, member);
        let mut pool = Self {
            workspace_factory: factory,
            agent_pools: HashMap::new(),
            remote_agent_pools: RefCell::default(),
            shared_pool,
            number,
            wakeup,
        };
        agents.for_each(|agent| pool.add_agent_pool(agent));
        pool
    }

    fn add_agent_pool(&mut self, agent: Arc<Agent>) {
        self.workspace_factory.warm.as_ref().inspect(|warm| warm.note_agent());
        let sandbox = AgentSandbox::of(&agent);
        let shared = self.shared_pool.borrow_mut().state_of(&agent);
        self.agent_pools.insert(agent.name.clone(), Rc::new(AgentPool { agent, sandbox, shared }));
    }

    fn member(&self) -> RefMut<'_, PoolMember> {
        RefMut::map(self.shared_pool.borrow_mut(), |shared_pool| {
            shared_pool.members.get_mut(&self.number).expect("a pool is a member while it lives")
        })
    }

    /// Adds an agent that the run did not start with, if it is installed.
    pub fn add_agent(&mut self, agent: &Arc<Agent>) {
        if !self.agent_pools.contains_key(&agent.name) && agent.executable().is_ok() {
            self.add_agent_pool(agent.clone());
        }
    }

    pub fn workspace_factory(&self) -> &WorkspaceFactory {
        &self.workspace_factory
    }

    /// The most places that this run can ever hold at once.
    fn jobs(&self) -> usize {
        let own = self.member().jobs;
        own.min(self.shared_pool.borrow().jobs)
    }

    pub fn is_serial(&self) -> bool {
        self.jobs() == 1
    }

    pub fn agent_pools(&self) -> impl Iterator<Item = &AgentPool> {
        self.agent_pools.values().map(Rc::as_ref)
    }

    pub fn agent_pool(&self, agent: &AgentName) -> Option<&AgentPool> {
        self.agent_pools.get(agent).map(Rc::as_ref)
    }

    /// The sandbox profile for checks of merged work, which may do whatever any of its authors' checks could.
    /// Returns `None` if there are no authors.
    pub fn merged_check_profile<'a>(
        &self,
        authors: impl Iterator<Item = &'a AgentName>,
        agents: &AgentRegistry,
    ) -> Option<SandboxProfile> {
        let each = authors.map(|author| {
            self.check_seat_factory(author, agents).0.sandbox.command_profile.clone()
        });
        each.reduce(|all, profile| all.union(&profile))
    }

    pub fn check_seat_factory(&self, name: &AgentName, agents: &AgentRegistry) -> CheckSeatFactory {
        self.workspace_factory.warm.as_ref().inspect(|warm| warm.note_agent());
        let make = || {
            let agent = agents.placeholder_for(name);
            Rc::new(AgentPool { sandbox: AgentSandbox::of(&agent), agent, shared: Rc::default() })
        };
        let agent_pool = self.agent_pools.get(name).cloned();
        let agent_pool = agent_pool.unwrap_or_else(|| {
            self.remote_agent_pools.borrow_mut().entry(name.clone()).or_insert_with(make).clone()
        });
        CheckSeatFactory(agent_pool, self.workspace_factory.clone())
    }

    /// The project's paths with settings for one of the agents, by which a task could steer the agents of later ones.
    pub fn guarded_folders(&self) -> Vec<String> {
        let paths =
            self.agent_pools().flat_map(|agent_pool| agent_pool.agent.preset.protected_paths);
        paths.map(|&path| path.to_owned()).collect()
    }

    /// Whether this run may take a seat now. `None` asks for a seat with no agent. After a refusal,
    /// [`Self::wait_for_wakeup`] returns when it is worth asking again.
    pub fn has_seat(&self, agent: Option<&AgentName>) -> bool {
        let agent_pool = agent.and_then(|name| self.agent_pools.get(name));
        let held = self.member().share.places();
        if held >= self.jobs() || agent_pool.is_some() != agent.is_some() {
            return false;
        }
        let own_rank = (self.member().share.rank(), self.number);
        let is_next = {
            let shared_pool = self.shared_pool.borrow();
            shared_pool.is_free(agent_pool.map(Rc::as_ref))
                && shared_pool
                    .next_to_serve(Some(self.number))
                    .is_none_or(|(number, other)| own_rank < (other.share.rank(), number))
        };
        if !is_next {
            self.member().wants.insert(agent.cloned(), agent_pool.cloned());
        }
        is_next
    }

    /// Forgets the seats that the run was refused. Call it before asking for the seats that the run wants now.
    pub fn clear_wanted_seats(&self) {
        self.member().wants.clear();
    }

    /// Wakes the next run that waits for a seat. Call it after taking all the seats that this run can use.
    pub fn wake_next_run(&self) {
        self.shared_pool.borrow().next_to_serve(None).inspect(|(_, next)| next.wakeup.notify_one());
    }

    pub async fn wait_for_wakeup(&self) {
        self.wakeup.notified().await;
    }

    /// Whether the run waits for a seat whose agent is healthy, but which another run holds or which is drained.
    pub fn is_waiting_for_seat(&self) -> bool {
        self.member().wants.values().any(|agent_pool| {
            agent_pool
                .as_ref()
                .is_none_or(|agent_pool| agent_pool.health().is_available(Instant::now()))
        })
    }

    /// The drained agents among those that the run waits for.
    pub fn drained(&self) -> BTreeSet<AgentName> {
        let wanted: Vec<_> = self.member().wants.keys().flatten().cloned().collect();
        wanted.into_iter().filter(|agent| self.shared_pool.borrow().is_drained(agent)).collect()
    }

    /// Takes a seat. Call it only after [`Self::has_seat`] has returned true.
    pub fn grant(&mut self, agent: Option<&AgentName>) -> Seat {
        let grant = self.shared_pool.borrow_mut().next_number();
        self.member().share.take(agent.cloned(), grant);
        let mut shared_pool = self.shared_pool.borrow_mut();
        let agent_pool = agent.map(|name| self.agent_pools[name].clone());
        if let Some(agent_pool) = &agent_pool {
            agent_pool.health().admit();
            shared_pool.evict_idle_for(self.number, &agent_pool.agent);
        }
        // Reuse the seat that was used last, as its process and caches are the warmest.
        let warm = shared_pool
            .idle
            .iter()
            .rposition(|idle| idle.member == self.number && idle.seat.agent_name() == agent);
        let mut seat = warm.map_or_else(
            || Seat::new(agent_pool, self.workspace_factory.new_workspace(Reuse::TasksWork)),
            |position| shared_pool.idle.remove(position).seat,
        );
        (seat.grant, seat.granted_at) = (grant, Instant::now());
        seat
    }

    /// The place of a seat that has just been granted, if its task may lend it.
    pub fn lendable_place(&self, seat: &Seat) -> Option<Place> {
        // In a shared folder, one more agent at work would change the files under the checks.
        (!self.is_serial() && self.workspace_factory.repo().is_some()).then(|| Place {
            shared_pool: Rc::downgrade(&self.shared_pool),
            member: self.number,
            grant: seat.grant,
        })
    }

    /// Takes a seat back. With `holds_work`, its worktree has the only copy of some work, so the seat is not reused.
    pub fn release(&mut self, mut seat: Seat, holds_work: bool) {
        seat.made_progress = false;
        self.shared_pool.borrow_mut().end_loan(seat.grant);
        self.member().share.release(seat.agent_name().cloned());
        let mut shared_pool = self.shared_pool.borrow_mut();
        shared_pool.return_places();
        if let Some(agent_pool) = seat.agent_pool() {
            agent_pool.health().end_probe();
            // No seat comes free, but the runs that wait for one must learn that the agent rests or is logged out.
            if !agent_pool.health().is_available(Instant::now()) {
                shared_pool.wake_all();
            }
        }
        if shared_pool.is_stale(&seat) {
            seat.client = None;
        }
        if !holds_work {
            shared_pool.idle.push(IdleSeat { member: self.number, seat, since: Instant::now() });
        }
    }

    /// A new seat to prepare for `agent`, if the run has fewer than `upcoming` tasks will need and may use.
    pub fn spare_seat(&self, agent: &AgentName, upcoming: usize) -> Option<Seat> {
        let (agent_pool, jobs) = (self.agent_pools.get(agent)?, self.jobs());
        let (held, held_by_agent) = {
            let share = &self.member().share;
            (share.total(), share.of(&Some(agent.clone())))
        };
        let shared_pool = self.shared_pool.borrow();
        let idle = shared_pool.idle.iter().filter(|idle| idle.member == self.number);
        let of_agent =
            held_by_agent + idle.clone().filter(|it| it.seat.agent_name() == Some(agent)).count();
        let is_needed = held + idle.count() < jobs
            && of_agent < upcoming.min(agent_pool.agent.seats.unwrap_or(usize::MAX));
        let workspace = || self.workspace_factory.new_workspace(Reuse::TasksWork);
        is_needed.then(|| Seat::new(Some(agent_pool.clone()), workspace()))
    }

    /// Adds a seat from [`Self::spare_seat`]. It is granted after those whose agent is already running.
    pub fn add_spare_seat(&mut self, seat: Seat) {
        let idle = IdleSeat { member: self.number, seat, since: Instant::now() };
        self.shared_pool.borrow_mut().idle.insert(0, idle);
    }

    /// Why an agent has no seat to give, when none of its seats is in use.
    pub fn unavailability(&self, agent: &AgentName) -> Option<Unavailability> {
        self.agent_pool(agent)?.health().unavailability()
    }

    pub fn shorten_rests(&self, latest: Instant) {
        self.agent_pools().for_each(|agent_pool| agent_pool.health().rest_no_later_than(latest));
    }

    /// When a rest ends or an idle process is due to exit.
    pub fn next_deadline(&self) -> Option<Instant> {
        let (now, shared_pool) = (Instant::now(), self.shared_pool.borrow());
        let rests =
            self.agent_pools.values().filter_map(|agent_pool| agent_pool.health().rests_until(now));
        let own = shared_pool.idle.iter().filter(|idle| idle.member == self.number);
        rests.chain(own.filter_map(|idle| idle.seat.idle_deadline(idle.since))).min()
    }

    /// Ends the processes that have been idle too long. Their worktrees stay.
    pub fn stop_idle_processes(&mut self) {
        for IdleSeat { seat, since, .. } in &mut self.shared_pool.borrow_mut().idle {
            if seat.idle_deadline(*since).is_some_and(|deadline| deadline <= Instant::now()) {
                seat.client = None;
            }
        }
    }

    /// Ends every idle process of this run, waits for them, and releases their workspaces.
    pub async fn close(&mut self) {
        async fn close(IdleSeat { mut seat, .. }: IdleSeat) {
            seat.stop_agent().await;
            // The owner of the worktrees removes any that is left, and reports an error then.
            let _ = seat.workspace.release().await;
        }

        self.clear_wanted_seats();
        self.wake_next_run();
        futures_util::future::join_all(self.take_idle().into_iter().map(close)).await;
    }

    fn take_idle(&self) -> Vec<IdleSeat> {
        self.shared_pool
            .borrow_mut()
            .idle
            .extract_if(.., |idle| idle.member == self.number)
            .collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.take_idle();
        // A run that fails does not release its seats, so a probe in one of them would never end.
        for agent_pool in self
            .agent_pools()
            .filter(|agent_pool| self.member().share.of(&Some(agent_pool.agent.name.clone())) > 0)
        {
            agent_pool.health().end_probe();
        }
        let mut shared_pool = self.shared_pool.borrow_mut();
        shared_pool.members.remove(&self.number);
        shared_pool.loans.retain(|loan| loan.member != self.number);
        shared_pool.return_places();
        shared_pool.wake_all();
    }
}
