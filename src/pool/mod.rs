//! Seats: who may have one, and keeping them warm from task to task.

mod health;
mod port;
mod sandbox;
mod seat;
mod workplace;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;

use health::Health;
pub use health::Outlook;
pub use sandbox::{Sandbox, home_files};
pub use seat::Seat;
pub use workplace::{Ground, SOCKET_VARIABLE, Site, Workplace};

use crate::config::Agent;
use crate::event::AgentName;

pub struct Pool {
    site: Site,
    /// The most seats in use at once, over all agents.
    jobs: usize,
    stations: HashMap<AgentName, Rc<Station>>,
    in_use: HashMap<Option<AgentName>, usize>,
    idle: Vec<(Seat, Instant)>,
}

/// What all the seats of one agent share.
pub struct Station {
    pub agent: Arc<Agent>,
    pub sandbox: Sandbox,
    health: RefCell<Health>,
    /// Held while a process starts: agents that start together collide on their caches and logins.
    starting: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn new(site: Site, agents: impl Iterator<Item = Arc<Agent>>, jobs: usize) -> Self {
        let station = |agent: Arc<Agent>| {
            let sandbox = Sandbox::of(&agent, site.repo());
            let station = Station {
                agent,
                sandbox,
                health: RefCell::default(),
                starting: Default::default(),
            };
            (station.agent.name.clone(), Rc::new(station))
        };
        Self {
            stations: agents.map(station).collect(),
            site,
            jobs,
            in_use: HashMap::new(),
            idle: Vec::new(),
        }
    }

    /// For an agent that the run did not start with.
    pub fn enlist(&mut self, agent: &Arc<Agent>) {
        if !self.stations.contains_key(&agent.name) && agent.executable().is_ok() {
            self.stations
                .extend(Self::new(self.site.clone(), [agent.clone()].into_iter(), 0).stations);
        }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn stations(&self) -> impl Iterator<Item = &Station> {
        self.stations.values().map(Rc::as_ref)
    }

    pub fn station(&self, agent: &AgentName) -> Option<&Station> {
        self.stations.get(agent).map(Rc::as_ref)
    }

    /// Where a check of the merged work may write: wherever one of its authors' checks could.
    /// `None` if anywhere, or if no agent takes part.
    pub fn writable_for_all<'a>(
        &self,
        agents: impl Iterator<Item = &'a AgentName>,
    ) -> Option<Vec<PathBuf>> {
        let each = agents
            .filter_map(|agent| self.station(agent))
            .map(|station| station.sandbox.commands.clone());
        Some(each.collect::<Option<Vec<_>>>()?.concat()).filter(|all| !all.is_empty())
    }

    /// `None` asks for a seat with no agent in it.
    pub fn has_seat(&self, agent: Option<&AgentName>) -> bool {
        let has_room = |station: &Station| {
            let in_use = self.in_use.get(&agent.cloned()).copied().unwrap_or(0);
            station.agent.seats.is_none_or(|seats| in_use < seats)
                && station.health.borrow().admits(Instant::now())
        };
        self.in_use.values().sum::<usize>() < self.jobs
            && agent.is_none_or(|name| self.station(name).is_some_and(has_room))
    }

    /// Comes after a yes from [`Self::has_seat`].
    pub fn grant(&mut self, agent: Option<&AgentName>) -> Seat {
        *self.in_use.entry(agent.cloned()).or_default() += 1;
        let station = agent.map(|name| self.stations[name].clone());
        if let Some(station) = &station {
            station.health.borrow_mut().admit();
        }
        // The one used last is the warmest.
        match self.idle.iter().rposition(|(seat, _)| seat.agent_name() == agent) {
            Some(position) => self.idle.remove(position).0,
            None => Seat::new(station, self.site.workplace()),
        }
    }

    /// Takes a seat back. With `holds_work`, its worktree has the only copy of something and is left alone.
    pub fn release(&mut self, mut seat: Seat, holds_work: bool) {
        seat.made_progress = false;
        *self.in_use.entry(seat.agent_name().cloned()).or_default() -= 1;
        if let Some(station) = seat.station() {
            station.health.borrow_mut().end_probe();
        }
        if !holds_work {
            self.idle.push((seat, Instant::now()));
        }
    }

    /// Why an agent has no seat to give, when none of its seats is in use.
    pub fn outlook(&self, agent: &AgentName) -> Option<Outlook> {
        self.station(agent)?.health.borrow().outlook()
    }

    pub fn shorten_rests(&self, latest: Instant) {
        self.stations().for_each(|station| station.health.borrow_mut().rest_no_later_than(latest));
    }

    /// When a rest ends or an idle process is due to exit.
    pub fn next_deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        let rests =
            self.stations.values().filter_map(|station| station.health.borrow().rests_until(now));
        rests.chain(self.idle.iter().filter_map(|(seat, since)| seat.idle_deadline(*since))).min()
    }

    /// Ends the processes that have been idle too long. Their worktrees stay.
    pub fn retire_idle(&mut self) {
        for (seat, since) in &mut self.idle {
            if seat.idle_deadline(*since).is_some_and(|deadline| deadline <= Instant::now()) {
                seat.client = None;
            }
        }
    }

    /// Ends every idle process, and waits for them.
    pub async fn close(&mut self) {
        futures_util::future::join_all(self.idle.iter_mut().map(|(seat, _)| seat.stop_agent()))
            .await;
        self.idle.clear();
    }
}
