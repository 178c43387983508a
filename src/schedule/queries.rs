//! Read-only questions about a run's state. The `dispatcher`, `report` and `ops` call them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{FinalCheck, Schedule, TaskEntry, TaskPhase};
use crate::event::{HaltReason, RunOrigin, RunStatus, Usage};
use crate::ids::{AgentName, RequestId, TaskId};
use crate::plan::{Plan, Task, TaskParts};
use crate::progress::PassedLists;
use crate::text;

impl Schedule {
    /// The id that the next request will get. It is the sequence number of the event that opens the request.
    pub fn next_request_id(&self) -> RequestId {
        self.latest_seq + 1
    }

    pub fn origin(&self) -> Option<&RunOrigin> {
        self.origin.as_ref()
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn plan_file(&self) -> &Path {
        &self.plan_file
    }

    /// The flags that `run` needs to read the plan's file as it did before.
    pub fn run_options(&self) -> &[String] {
        &self.run_options
    }

    /// The command that continues the run with the plan as its file now reads.
    pub fn rerun_command(&self) -> Option<String> {
        let file = self.plan_file.to_string_lossy();
        let words = ["orchestrate", "run", &file, "--id", self.origin.as_ref()?.run.as_str()];
        let words = words.into_iter().chain(self.run_options.iter().map(String::as_str));
        Some(words.map(text::shell_quote).collect::<Vec<_>>().join(" "))
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &TaskEntry> + Clone {
        self.graph.raw_nodes().iter().map(|node| &node.weight)
    }

    /// All tasks, including those that the plan no longer has.
    pub fn entries_including_removed(&self) -> impl Iterator<Item = &TaskEntry> {
        self.entries().chain(self.removed.values())
    }

    /// The task itself, or its parts if it has been split.
    pub fn parts_or_self<'a>(&'a self, task: &'a TaskId) -> impl Iterator<Item = &'a TaskEntry> {
        let parts = self.entry(task).and_then(|entry| entry.parts.as_deref());
        parts.unwrap_or(std::slice::from_ref(task)).iter().filter_map(|part| self.entry(part))
    }

    /// A task that was in the graph once, and that the plan no longer has.
    pub fn removed_entry(&self, task: &TaskId) -> Option<&TaskEntry> {
        self.removed.get(task)
    }

    pub fn entry_or_removed(&self, task: &TaskId) -> Option<&TaskEntry> {
        self.entry(task).or_else(|| self.removed.get(task))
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

    /// What a group or goal was last split into.
    pub fn stored_parts(&self, task: &TaskId) -> Option<&TaskParts> {
        Some(&self.splits.get(task)?.1)
    }

    /// The tasks that were made from items of the run's queue.
    pub fn added_tasks(&self) -> &[Arc<Task>] {
        &self.added_tasks
    }

    pub fn started_by(&self) -> Option<&str> {
        self.started_by.as_deref()
    }

    /// How many tasks `--limit` leaves for a later run.
    pub fn left_out_count(&self) -> usize {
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
    pub fn has_only_absent_agents(&self, entry: &TaskEntry, absent: &BTreeSet<AgentName>) -> bool {
        let agents = self.agents_for(entry);
        entry.phase() == TaskPhase::Ready
            && !agents.is_empty()
            && agents.iter().all(|agent| absent.contains(agent))
    }

    /// Whether a task is failed, blocked, cancelled or dropped, and no entrant of its race is still stopping.
    pub fn may_retry(&self, entry: &TaskEntry) -> bool {
        use TaskPhase::{Blocked, Cancelled, Dropped, Failed};
        let mut entrants = entry.entrants.iter().filter_map(|entrant| self.entry(entrant));
        matches!(entry.phase(), Failed | Blocked | Cancelled | Dropped)
            && entry.task.parent_race().is_none()
            && !entrants.any(|entrant| entrant.phase() == TaskPhase::Working)
    }

    pub fn signal_body(&self, name: &str) -> Option<&str> {
        self.signals.get(name)?.as_deref()
    }

    /// Whether a task that has not ended needs this signal, and the run has not received it yet.
    pub fn awaits_signal(&self, name: &str) -> bool {
        let needs =
            |entry: &TaskEntry| self.signals_of(&entry.task).iter().any(|wanted| wanted == name);
        !self.has_signal(name)
            && self.entries().any(|entry| {
                !entry.task.gates.wait_for.is_empty() && !entry.phase().has_ended() && needs(entry)
            })
    }

    pub(super) fn signals_of(&self, task: &Task) -> Vec<String> {
        match task.for_each {
            Some(_) => crate::plan::group_signals(task, &self.plan.vars),
            None => task.gates.wait_for.clone(),
        }
    }

    /// The status for which `on_finish` has run, if nothing has landed since.
    pub fn on_finish_status(&self) -> Option<RunStatus> {
        self.delivered
    }

    pub fn entry(&self, task: &TaskId) -> Option<&TaskEntry> {
        Some(&self.graph[*self.nodes.get(task)?])
    }

    pub fn dependants(&self, task: &TaskId) -> impl Iterator<Item = &TaskEntry> {
        let nodes = self.nodes.get(task).into_iter();
        nodes.flat_map(|&node| self.graph.neighbors(node)).map(|node| &self.graph[node])
    }

    /// The tasks that hold a seat, followed by those that are ready for one.
    pub fn working_and_ready(&self) -> impl Iterator<Item = &TaskEntry> {
        self.queues.working.iter().map(|&node| &self.graph[node]).chain(self.ready())
    }

    /// The ready tasks that lack nothing but a seat.
    pub fn waiting_for_seat(&self) -> impl Iterator<Item = &TaskEntry> {
        let nodes = self.queues.ready.values().flatten().map(|&(_, node)| node);
        nodes.filter(|&node| self.needs_only_a_seat(node)).map(|node| &self.graph[node])
    }

    /// The tasks that will be ready for a seat as soon as those that are at work have landed.
    pub fn upcoming(&self) -> impl Iterator<Item = &TaskEntry> {
        let mut needs_at_work: BTreeMap<_, usize> = BTreeMap::new();
        for dependant in self.queues.working.iter().flat_map(|&node| self.graph.neighbors(node)) {
            *needs_at_work.entry(dependant).or_default() += 1;
        }
        needs_at_work.into_iter().filter_map(|(node, needs)| {
            let entry = &self.graph[node];
            let gates = &entry.task.gates;
            let waits = gates.approve || !gates.wait_for.is_empty() || entry.task.has_parts();
            (entry.phase() == TaskPhase::Pending && entry.unmet_needs == needs && !waits)
                .then_some(entry)
        })
    }

    /// The lists of checks that have passed on a branch.
    pub fn passed_lists(&self) -> &PassedLists {
        &self.passed_lists
    }

    pub fn ready(&self) -> impl Iterator<Item = &TaskEntry> {
        self.queues.ready.values().flatten().map(|&(_, node)| &self.graph[node])
    }

    pub fn final_check(&self) -> &FinalCheck {
        &self.final_check
    }

    pub fn halt(&self) -> Option<&HaltReason> {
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
        self.spending.total
    }

    /// The moment up to which [`Self::elapsed`] counts.
    pub fn elapsed_until(&self) -> Option<Timestamp> {
        self.latest_event_at
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
