//! Ranks the ready tasks for `next_command`. The task with the longest expected path to the end of the run goes
//! first, unless it would probably conflict with work that has yet to land.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use petgraph::graph::NodeIndex;

use super::{Schedule, TaskEntry, TaskPhase};
use crate::config::globs_may_overlap;
use crate::event::SeatPurpose;
use crate::ids::TaskId;

/// Bounds how many ready tasks, and how many tasks in progress, are compared for each start.
pub(super) const MAX_COMPARED_TASKS: usize = 32;

/// How long each task held a seat, the last time that it was done.
pub type TaskDurations = HashMap<TaskId, Duration>;

impl Schedule {
    /// Sets how long each task is expected to take. That affects only which task starts first, and each start is
    /// recorded, so a replay does not need it.
    pub fn set_expected_durations(&mut self, durations: TaskDurations) {
        self.expected_durations = durations;
        let is_ready = |node: &NodeIndex| self.graph[*node].phase() == TaskPhase::Ready;
        let ready: Vec<_> = self.graph.node_indices().filter(is_ready).collect();
        ready.iter().for_each(|&node| self.update_queues(node, false));
        self.compute_remaining_paths();
        ready.iter().for_each(|&node| self.update_queues(node, true));
    }

    /// The durations that the next run of this plan should expect.
    pub fn durations(&self) -> TaskDurations {
        let duration = |entry: &TaskEntry| {
            let measured = Some(entry.past_seat_time())
                .filter(|it| entry.phase() == TaskPhase::Done && !it.is_zero());
            let id = &entry.task.id;
            Some((id.clone(), measured.or(self.expected_durations.get(id).copied())?))
        };
        self.entries().filter(|entry| entry.is_visible()).filter_map(duration).collect()
    }

    /// Computes each task's `remaining_path`. A task with no known duration is assumed to take the average.
    pub(super) fn compute_remaining_paths(&mut self) {
        let millis = |duration: &Duration| duration.as_millis().clamp(1, u32::MAX.into()) as u64;
        let total: u64 = self.expected_durations.values().map(millis).sum();
        let average = total.checked_div(self.expected_durations.len() as u64).unwrap_or(1);
        for node in self.graph.node_indices().rev() {
            let task = &self.graph[node].task;
            let race = task.parent_race().map(|task| self.graph[self.nodes[task]].remaining_path);
            let own = self.expected_durations.get(&task.id).map_or(average, millis);
            let after = self.graph.neighbors(node).map(|next| self.graph[next].remaining_path);
            self.graph[node].remaining_path = race.unwrap_or(own + after.max().unwrap_or(0));
        }
    }

    /// Whether work that is about to land will make a task ready that goes before all that are ready now.
    pub fn is_first_task_about_to_be_ready(&self) -> bool {
        let Some(first_ready) = self.queues.ready.values().filter_map(BTreeSet::first).min() else {
            return false;
        };
        let next_batch = self.next_batch().map(|entry| self.nodes[&entry.task.id]);
        let landing = self.queues.landing.iter().copied().chain(next_batch);
        landing.flat_map(|node| self.graph.neighbors(node)).any(|node| {
            let entry = &self.graph[node];
            entry.unmet_needs == 1 && (Reverse(entry.remaining_path), node) < *first_ready
        })
    }

    /// Whether a task's `writes` overlap those of another whose work has yet to land.
    /// A task with no `writes` does not say where it works, so it overlaps with none.
    pub(super) fn overlaps_unlanded_work(&self, node: NodeIndex) -> bool {
        let entry = &self.graph[node];
        let Some(own) = entry.task.spec.writes.as_ref().filter(|_| entry.duty == SeatPurpose::Work)
        else {
            return false;
        };
        let queues = &self.queues;
        let in_progress = queues.working.iter().chain(&queues.landing).chain(&queues.checked);
        let others = in_progress.take(MAX_COMPARED_TASKS).map(|&other| &self.graph[other].task);
        others
            .filter(|other| other.public_id() != entry.task.public_id())
            .flat_map(|other| other.spec.writes.iter().flatten())
            .any(|theirs| own.iter().any(|own| globs_may_overlap(own, theirs)))
    }
}
