//! The scheduler: it holds the state of a run and decides what happens next. It does no I/O and reads no clock.
//!
//! The `dispatcher` passes each event to [`Schedule::apply`] and asks [`Schedule::next`] for commands. Each command
//! is recorded as an event before it runs, so replaying the events rebuilds the state. `report` and `ops` only read it.

mod answers;
mod apply;
mod broken_checks;
mod graph;
mod mail;
mod map_as_pairs;
mod next_command;
mod priority;
mod race;
mod task_entry;
#[cfg(test)]
mod tests;
mod timing;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use serde::{Deserialize, Serialize};

pub use answers::{Expected, OpenRequest, RequestKind, StaleAnswer};
pub use next_command::Command;
pub use task_entry::{Delivery, Entry, Phase};

use crate::event::{
    AgentName, Duty, Failure, Halt, Message, Oid, Origin, Parts, Plan, Queue, RequestId, RunStatus,
    Task, TaskEvent, TaskId, Usage, Wait, text,
};

/// The state of a run: its plan, the graph of its tasks, and how far each has come.
///
/// It is serialized only as a checkpoint, which is a cache: one that does not parse is ignored.
#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    origin: Option<Origin>,
    latest_seq: u64,
    plan: Arc<Plan>,
    plan_file: PathBuf,
    /// The options that `orchestrate run` was given along with the plan file.
    run_options: Vec<String>,
    checks: broken_checks::CheckIndex,
    /// An edge leads from a task to one that needs it. Node order is the plan's: needs come first.
    graph: DiGraph<Entry, ()>,
    nodes: HashMap<TaskId, NodeIndex>,
    /// What each group or goal was split into, and the spec that it had then.
    splits: HashMap<TaskId, (String, Arc<Parts>)>,
    /// Tasks that the plan no longer has. They may come back, with all that they have done.
    retired: HashMap<TaskId, Entry>,
    /// The tasks that were made from items of the run's queue.
    added: Vec<Arc<Task>>,
    queue: Queue,
    /// The latest notes and decisions in the run's chat.
    remarks: Vec<Arc<Message>>,
    started_by: Option<String>,
    /// How many tasks `--limit` leaves for a later run.
    left_out: usize,
    authors: BTreeSet<AgentName>,
    /// The agents that tasks have asked for, and that neither this machine nor any worker has.
    awaited_agents: BTreeSet<AgentName>,
    drained_agents: BTreeSet<AgentName>,
    /// The signals that have been received, each with its body if it had one.
    signals: HashMap<String, Option<String>>,
    /// For each group, how many items in a row have failed for the first time.
    failure_streaks: BTreeMap<TaskId, u32>,
    /// The status for which `on_finish` has run, if nothing has landed since.
    delivered: Option<RunStatus>,
    queues: Queues,
    final_check: FinalCheck,
    halt: Option<Halt>,
    ending: Option<(RunStatus, Option<String>)>,
    warnings: Vec<String>,
    usage: Usage,
    /// How long the run has had an owner, counted up to its latest event.
    elapsed: Duration,
    timing: timing::Timing,
    #[serde(skip)]
    expected: priority::Durations,
    /// The sequence number of the event with which the run got its present owner.
    owned_since: u64,
    latest_event_at: Option<Timestamp>,
}

/// Indexes of the tasks by phase, so that no decision has to scan the graph. [`Schedule::move_to`] keeps them current.
#[derive(Default, Serialize, Deserialize)]
struct Queues {
    /// One queue for each list of agents, longest remaining path first.
    #[serde(with = "map_as_pairs")]
    ready: BTreeMap<Vec<AgentName>, BTreeSet<(Reverse<u64>, NodeIndex)>>,
    working: BTreeSet<NodeIndex>,
    checked: BTreeSet<NodeIndex>,
    landing: BTreeSet<NodeIndex>,
    /// Tasks that are resolving a conflict. Nothing else lands in those files meanwhile, or a
    /// repair could be overtaken by other landings again and again.
    resolving: BTreeSet<NodeIndex>,
    waiting: BTreeSet<NodeIndex>,
    /// Races, and the entrants that have not ended.
    racing: BTreeSet<NodeIndex>,
    /// Each lock that is held, with the task that holds it.
    locks: BTreeSet<(String, NodeIndex)>,
    /// Tasks whose `on_task` hook is due or running.
    deliveries: BTreeSet<NodeIndex>,
    /// Tasks with mail whose senders must be told that it will not arrive.
    undeliverable: BTreeSet<NodeIndex>,
    /// Pending tasks whose next step needs no seat: they are skipped, kept as they landed, or wait.
    settled: BTreeSet<NodeIndex>,
}

/// The state of the final check, which runs on the branch's tip once nothing else is left to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum FinalCheck {
    #[default]
    Due,
    Running,
    /// One of its commands cannot run.
    Broken {
        failure: Failure,
    },
    Finished {
        commit: Option<Oid>,
        checks: usize,
        failure: Option<Failure>,
    },
}

impl Schedule {
    /// The id that the next request will get. It is the sequence number of the event that opens the request.
    pub fn next_request_id(&self) -> RequestId {
        self.latest_seq + 1
    }

    /// Changes a task's phase, and updates the queues and the task's dependants. Outside a rebuild, nothing else does.
    fn move_to(&mut self, node: NodeIndex, phase: Phase) {
        self.index(node, false);
        let was_done = self.graph[node].phase == Phase::Done;
        let duty = self.duty_of(node);
        let entry = &mut self.graph[node];
        entry.phase = phase;
        entry.stopwatch.enter(phase, self.elapsed, self.timing.contended);
        entry.duty = if phase == Phase::Ready { duty } else { entry.duty };
        // A need that has been reopened may want the same locks.
        let awaits_need = phase == Phase::Pending && entry.unmet_needs > 0;
        entry.holds_locks &= !phase.is_over() && phase != Phase::Blocked && !awaits_need;
        self.index(node, true);

        let is_done = phase == Phase::Done;
        if was_done == is_done && !phase.is_dead_end() {
            return;
        }
        for dependant in self.graph.neighbors_directed(node, Outgoing).collect::<Vec<_>>() {
            let entry = &mut self.graph[dependant];
            entry.unmet_needs = entry.unmet_needs + usize::from(was_done) - usize::from(is_done);
            if was_done && matches!(entry.phase, Phase::Ready | Phase::Waiting | Phase::Pending) {
                self.move_to(dependant, Phase::Pending);
            }
            let waits_on = self.graph[dependant].unmet_needs > 0;
            if self.graph[dependant].phase == Phase::Pending && phase.is_dead_end() {
                self.queues.settled.insert(dependant);
            } else if was_done || !waits_on {
                self.wake_if_pending(dependant);
            }
        }
    }

    /// Adds a task to the queues of its phase, or takes it out of them.
    fn index(&mut self, node: NodeIndex, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
            _ = if present { set.insert(item) } else { set.remove(&item) };
        }
        let agents = self.agents_for(&self.graph[node]).to_vec();
        let (entry, queues) = (&self.graph[node], &mut self.queues);
        match entry.phase {
            Phase::Ready => {
                let queue = queues.ready.entry(agents).or_default();
                set(queue, (Reverse(entry.remaining_path), node), present);
            }
            Phase::Working => set(&mut queues.working, node, present),
            Phase::Waiting => set(&mut queues.waiting, node, present),
            Phase::Checked => set(&mut queues.checked, node, present),
            Phase::Landing => set(&mut queues.landing, node, present),
            _ => {}
        }
        let resolving = entry.phase.is_active()
            && (!entry.progress.conflicts.is_empty() || entry.progress.repairs_alone());
        set(&mut queues.resolving, node, present && resolving);
        let is_racing = entry.phase == Phase::Racing
            || (entry.task.races_for().is_some() && !entry.phase.is_over());
        set(&mut queues.racing, node, present && is_racing);
        set(
            &mut queues.deliveries,
            node,
            present && matches!(entry.delivery, Delivery::Due | Delivery::Running),
        );
        set(&mut queues.undeliverable, node, present && entry.must_return_mail());
        for lock in &entry.task.locks {
            set(&mut queues.locks, (lock.clone(), node), present && entry.holds_locks);
        }
        queues.settled.remove(&node);
    }

    fn wake_if_pending(&mut self, node: NodeIndex) {
        if self.graph[node].phase != Phase::Pending {
            return;
        }
        if self.is_doomed(node) {
            self.queues.settled.insert(node);
        } else {
            self.wake(node);
        }
    }

    /// Moves a pending task on, if all that it needs has landed.
    fn wake(&mut self, node: NodeIndex) {
        if self.graph[node].unmet_needs > 0 {
            return;
        }
        if self.graph[node]
            .landed_at
            .is_some_and(|at| self.needs_of(node).any(|need| need.changed_at > at))
        {
            self.graph[node].outdate();
        }
        if self.settlement(node).is_some() {
            self.queues.settled.insert(node);
        } else {
            self.move_to(node, Phase::Ready);
        }
    }

    /// The event that moves a pending task on without a seat: it is skipped, kept as it landed, or made to wait.
    /// `None` if the task needs a seat.
    fn settlement(&self, node: NodeIndex) -> Option<TaskEvent> {
        let entry = &self.graph[node];
        let (task, is_split) = (&entry.task, entry.parts.is_some());
        if let Some(need) = self.needs_of(node).find(|need| need.phase.is_dead_end()) {
            return Some(TaskEvent::TaskSkipped { need: need.task.id.clone() });
        }
        let has_own_checks = task.is_goal() && !(task.verify.is_empty() && task.outputs.is_empty());
        if entry.landed_at.is_some() || (is_split && !has_own_checks) {
            return Some(TaskEvent::TaskKept);
        }
        let signals = self.signals_of(task);
        let wait = match self.duty_of(node) {
            Duty::Recheck => return None,
            Duty::Review => task.reviewers().is_empty().then_some(Wait::Review)?,
            _ if task.approve && !entry.may_start => Wait::Approval,
            _ => Wait::Signal(signals.into_iter().find(|name| !self.has_signal(name))?),
        };
        Some(TaskEvent::TaskWaiting { r#for: wait })
    }

    /// The kind of job that a task needs a seat for next.
    fn duty_of(&self, node: NodeIndex) -> Duty {
        let entry = &self.graph[node];
        if entry.needs_recheck || entry.parts.is_some() {
            Duty::Recheck
        } else if entry.task.for_each.is_some() {
            Duty::List
        } else if entry.task.is_goal() {
            Duty::Plan
        } else if entry.awaits_review() {
            Duty::Review
        } else {
            Duty::Work
        }
    }

    /// The agents that can do a task's next job, in order of preference. Empty if the job needs no agent.
    pub fn agents_for<'a>(&'a self, entry: &'a Entry) -> &'a [AgentName] {
        match entry.duty {
            Duty::Work | Duty::Consult => &entry.task.agents,
            Duty::Plan => self.plan.planners_of(&entry.task),
            Duty::Review => entry.task.reviewers(),
            Duty::List | Duty::Recheck => &[],
        }
    }

    fn is_doomed(&self, node: NodeIndex) -> bool {
        self.needs_of(node).any(|need| need.phase.is_dead_end())
    }

    fn needs_of(&self, node: NodeIndex) -> impl Iterator<Item = &Entry> {
        self.graph.neighbors_directed(node, Incoming).map(|need| &self.graph[need])
    }
}

impl Schedule {
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The command that continues the run with the plan as its file now reads.
    pub fn rerun_command(&self) -> Option<String> {
        let file = self.plan_file.to_string_lossy();
        let words = ["orchestrate", "run", &file, "--id", self.origin.as_ref()?.run.as_str()];
        let words = words.into_iter().chain(self.run_options.iter().map(String::as_str));
        Some(words.map(text::shell_word).collect::<Vec<_>>().join(" "))
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> + Clone {
        self.graph.raw_nodes().iter().map(|node| &node.weight)
    }

    /// All tasks, including those that the plan no longer has.
    pub fn every_entry(&self) -> impl Iterator<Item = &Entry> {
        self.entries().chain(self.retired.values())
    }

    /// The task itself, or its parts if it has been split.
    pub fn doers<'a>(&'a self, task: &'a TaskId) -> impl Iterator<Item = &'a Entry> {
        let parts = self.entry(task).and_then(|entry| entry.parts.as_deref());
        parts.unwrap_or(std::slice::from_ref(task)).iter().filter_map(|part| self.entry(part))
    }

    /// A task that was in the graph once, and that the plan no longer has.
    pub fn retired(&self, task: &TaskId) -> Option<&Entry> {
        self.retired.get(task)
    }

    /// Whether the plan has this task, and `--limit` keeps it out of the graph.
    pub fn is_left_out(&self, task: &TaskId) -> bool {
        self.left_out > 0
            && !self.nodes.contains_key(task)
            && self.plan.tasks.iter().any(|written| written.id == *task)
    }

    /// The agents that may write some of the run's work.
    pub fn authors(&self) -> &BTreeSet<AgentName> {
        &self.authors
    }

    /// The branch that a task lands on. `None` in a shared folder.
    pub fn branch_of(&self, task: &TaskId) -> Option<String> {
        let Origin { run, git } = self.origin.as_ref()?;
        git.as_ref().map(|git| {
            if self.plan.deliver.per_task { run.task_branch(task) } else { git.branch.clone() }
        })
    }

    /// What a group or goal was last split into.
    pub fn split(&self, task: &TaskId) -> Option<&Parts> {
        Some(&self.splits.get(task)?.1)
    }

    /// The tasks that were made from items of the run's queue.
    pub fn added(&self) -> &[Arc<Task>] {
        &self.added
    }

    pub fn started_by(&self) -> Option<&str> {
        self.started_by.as_deref()
    }

    /// How many tasks `--limit` leaves for a later run.
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    pub fn has_signal(&self, name: &str) -> bool {
        self.signals.contains_key(name)
    }

    /// The agents that tasks have asked for, and that neither this machine nor any worker has.
    pub fn awaited_agents(&self) -> &BTreeSet<AgentName> {
        &self.awaited_agents
    }

    pub fn drained_agents(&self) -> &BTreeSet<AgentName> {
        &self.drained_agents
    }

    /// Whether a task is ready, and every agent that could take it is among `absent`.
    pub fn is_stranded(&self, entry: &Entry, absent: &BTreeSet<AgentName>) -> bool {
        let agents = self.agents_for(entry);
        entry.phase == Phase::Ready
            && !agents.is_empty()
            && agents.iter().all(|agent| absent.contains(agent))
    }

    /// Whether a task is failed, blocked or cancelled, and no entrant of its race is still stopping.
    pub fn may_retry(&self, entry: &Entry) -> bool {
        let mut entrants = entry.entrants.iter().filter_map(|entrant| self.entry(entrant));
        matches!(entry.phase, Phase::Failed | Phase::Blocked | Phase::Cancelled)
            && entry.task.races_for().is_none()
            && !entrants.any(|entrant| entrant.phase == Phase::Working)
    }

    pub fn signal_body(&self, name: &str) -> Option<&str> {
        self.signals.get(name)?.as_deref()
    }

    /// Whether a task that has not ended needs this signal, and the run has not received it yet.
    pub fn awaits_signal(&self, name: &str) -> bool {
        let needs =
            |entry: &Entry| self.signals_of(&entry.task).iter().any(|wanted| wanted == name);
        !self.has_signal(name)
            && self.entries().any(|entry| {
                !entry.task.wait_for.is_empty() && !entry.phase.is_over() && needs(entry)
            })
    }

    fn signals_of(&self, task: &Task) -> Vec<String> {
        match task.for_each {
            Some(_) => crate::config::group_waits(task, &self.plan.vars),
            None => task.wait_for.clone(),
        }
    }

    /// The status for which `on_finish` has run, if nothing has landed since.
    pub fn delivered(&self) -> Option<RunStatus> {
        self.delivered
    }

    pub fn entry(&self, task: &TaskId) -> Option<&Entry> {
        Some(&self.graph[*self.nodes.get(task)?])
    }

    pub fn dependants(&self, task: &TaskId) -> impl Iterator<Item = &Entry> {
        let nodes = self.nodes.get(task).into_iter();
        nodes.flat_map(|&node| self.graph.neighbors(node)).map(|node| &self.graph[node])
    }

    /// The tasks that hold a seat, followed by those that are ready for one.
    pub fn in_hand(&self) -> impl Iterator<Item = &Entry> {
        self.queues.working.iter().map(|&node| &self.graph[node]).chain(self.ready())
    }

    /// The ready tasks that lack nothing but a seat.
    pub fn starved(&self) -> impl Iterator<Item = &Entry> {
        let nodes = self.queues.ready.values().flatten().map(|&(_, node)| node);
        nodes.filter(|&node| self.is_unhindered(node)).map(|node| &self.graph[node])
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

    /// The moment up to which [`Self::elapsed`] counts.
    pub fn counted_until(&self) -> Option<Timestamp> {
        self.latest_event_at
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
