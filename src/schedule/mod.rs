//! The scheduler: events go in, commands come out. No I/O and no clock.
//!
//! [`Schedule::apply`] folds an event into the state, and [`Schedule::next`] reads off what to do.
//! Each command is recorded as an event before it runs, so replaying the record rebuilds the state.

mod decide;
mod entry;
mod fold;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

pub use decide::Command;
pub use entry::{Entry, Phase};

use crate::event::{AgentName, Failure, Halt, Oid, Origin, Plan, RunStatus, TaskId, Usage};

#[derive(Default)]
pub struct Schedule {
    origin: Option<Origin>,
    plan: Arc<Plan>,
    /// An edge leads from a task to one that needs it. Node order is the plan's: needs come first.
    graph: DiGraph<Entry, ()>,
    nodes: HashMap<TaskId, NodeIndex>,
    queues: Queues,
    final_check: FinalCheck,
    halt: Option<Halt>,
    ending: Option<(RunStatus, Option<String>)>,
    warnings: Vec<String>,
    usage: Usage,
    /// The time that the run has had an owner, up to its latest event.
    elapsed: Duration,
    latest_event_at: Option<Timestamp>,
}

/// Indexes over the tasks' phases, kept by [`Schedule::move_to`] alone.
#[derive(Default)]
struct Queues {
    /// One queue for each list of agents, longest remaining path first.
    ready: BTreeMap<Vec<AgentName>, BTreeSet<(Reverse<u32>, NodeIndex)>>,
    working: BTreeSet<NodeIndex>,
    checked: BTreeSet<NodeIndex>,
    landing: BTreeSet<NodeIndex>,
    /// Tasks that are resolving a conflict. Nothing else lands in those files meanwhile, or a
    /// repair could lose the race again and again.
    resolving: BTreeSet<NodeIndex>,
    /// Pending tasks whose outcome needs no work: they are skipped, or kept as they landed.
    settled: BTreeSet<NodeIndex>,
}

#[derive(Clone, Debug, Default)]
pub enum FinalCheck {
    #[default]
    Due,
    Running,
    Finished {
        commit: Oid,
        checks: usize,
        failure: Option<Failure>,
    },
}

impl Schedule {
    /// The one place where a task changes phase.
    fn move_to(&mut self, node: NodeIndex, phase: Phase) {
        self.index(node, false);
        let was_done = self.graph[node].phase == Phase::Done;
        self.graph[node].phase = phase;
        self.index(node, true);

        let is_done = phase == Phase::Done;
        if was_done == is_done && !phase.is_dead_end() {
            return;
        }
        for dependant in self.graph.neighbors_directed(node, Outgoing).collect::<Vec<_>>() {
            let entry = &mut self.graph[dependant];
            entry.unmet_needs = entry.unmet_needs + usize::from(was_done) - usize::from(is_done);
            match entry.phase {
                Phase::Ready if !is_done => self.move_to(dependant, Phase::Pending),
                Phase::Pending if phase.is_dead_end() => {
                    self.queues.settled.insert(dependant);
                }
                Phase::Pending => self.wake(dependant),
                _ => {}
            }
        }
    }

    /// Adds a task to the queues of its phase, or takes it out of them.
    fn index(&mut self, node: NodeIndex, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
            _ = if present { set.insert(item) } else { set.remove(&item) };
        }
        let (entry, queues) = (&self.graph[node], &mut self.queues);
        match entry.phase {
            Phase::Ready => {
                let queue = queues.ready.entry(entry.task.agents.clone()).or_default();
                set(queue, (Reverse(entry.remaining_path), node), present);
            }
            Phase::Working => set(&mut queues.working, node, present),
            Phase::Checked => set(&mut queues.checked, node, present),
            Phase::Landing => set(&mut queues.landing, node, present),
            _ => {}
        }
        let resolving = entry.phase.is_active() && !entry.progress.conflicts.is_empty();
        set(&mut queues.resolving, node, present && resolving);
        queues.settled.remove(&node);
    }

    /// Moves a pending task on, if all that it needs has landed.
    fn wake(&mut self, node: NodeIndex) {
        if self.graph[node].unmet_needs > 0 {
            return;
        }
        if let Some(landed_at) = self.graph[node].landed_at {
            if self.needs_of(node).all(|need| need.changed_at < landed_at) {
                self.queues.settled.insert(node);
                return;
            }
            self.graph[node].reopen();
        }
        self.move_to(node, Phase::Ready);
    }

    fn needs_of(&self, node: NodeIndex) -> impl Iterator<Item = &Entry> {
        self.graph.neighbors_directed(node, Incoming).map(|need| &self.graph[need])
    }
}

/// Views of the state.
impl Schedule {
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.graph.raw_nodes().iter().map(|node| &node.weight)
    }

    pub fn entry(&self, task: &TaskId) -> Option<&Entry> {
        Some(&self.graph[*self.nodes.get(task)?])
    }

    pub fn dependants(&self, task: &TaskId) -> impl Iterator<Item = &Entry> {
        let nodes = self.nodes.get(task).into_iter();
        nodes.flat_map(|&node| self.graph.neighbors(node)).map(|node| &self.graph[node])
    }

    /// The tasks that are at work, then those about to be.
    pub fn in_hand(&self) -> impl Iterator<Item = &Entry> {
        self.queues.working.iter().map(|&node| &self.graph[node]).chain(self.ready())
    }

    pub fn ready(&self) -> impl Iterator<Item = &Entry> {
        self.queues.ready.values().flatten().map(|&(_, node)| &self.graph[node])
    }

    pub fn final_check(&self) -> &FinalCheck {
        &self.final_check
    }

    pub fn halt(&self) -> Option<&Halt> {
        self.halt.as_ref()
    }

    /// How the run's last owner ended it, and why. `None` if that owner has not.
    pub fn ending(&self) -> Option<&(RunStatus, Option<String>)> {
        self.ending.as_ref()
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
