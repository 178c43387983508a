//! Moves tasks between phases, and keeps the queues in step. It also decides when a pending task is ready, waits or is
//! skipped. `apply`, `graph`, `mail` and `race` call it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{OnTaskState, Schedule, TaskEntry, TaskPhase};
use crate::event::{SeatPurpose, TaskEvent, WaitReason};
use crate::ids::AgentName;

impl Schedule {
    /// Changes a task's phase, and updates the queues and the task's dependants.
    pub(super) fn move_to(&mut self, node: NodeIndex, state: PhaseState) {
        let (phase, clock) = (TaskPhase::from(&state), self.clock());
        self.update_queues(node, false);
        let was_done = self.graph[node].phase() == TaskPhase::Done;
        let duty = self.duty_of(node);
        let entry = &mut self.graph[node];
        entry.enter(state, clock);
        entry.duty = if phase == TaskPhase::Ready { duty } else { entry.duty };
        // A need that has been reopened may want the same locks.
        let awaits_need = phase == TaskPhase::Pending && entry.unmet_needs > 0;
        entry.holds_locks &= !phase.has_ended() && phase != TaskPhase::Blocked && !awaits_need;
        self.update_queues(node, true);

        let is_done = phase == TaskPhase::Done;
        if was_done == is_done && !phase.has_ended_unlanded() {
            return;
        }
        for dependant in self.graph.neighbors_directed(node, Outgoing).collect::<Vec<_>>() {
            let entry = &mut self.graph[dependant];
            entry.unmet_needs = entry.unmet_needs + usize::from(was_done) - usize::from(is_done);
            if was_done
                && matches!(
                    entry.phase(),
                    TaskPhase::Ready | TaskPhase::Waiting | TaskPhase::Pending
                )
            {
                self.move_to(dependant, PhaseState::Pending);
            }
            let has_unmet_needs = self.graph[dependant].unmet_needs > 0;
            if self.graph[dependant].phase() == TaskPhase::Pending && phase.has_ended_unlanded() {
                self.queues.seatless.insert(dependant);
            } else if was_done || !has_unmet_needs {
                self.advance_if_pending(dependant);
            }
        }
    }

    /// Adds a task to the queues of its phase, or takes it out of them.
    pub(super) fn update_queues(&mut self, node: NodeIndex, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
            _ = if present { set.insert(item) } else { set.remove(&item) };
        }
        let agents = self.agents_for(&self.graph[node]).to_vec();
        let (entry, queues) = (&self.graph[node], &mut self.queues);
        match entry.phase() {
            TaskPhase::Ready if present => {
                queues
                    .ready
                    .entry(agents)
                    .or_default()
                    .insert((Reverse(entry.remaining_path), node));
            }
            // Its agents may have changed since it was queued, as when an escalated task is reopened.
            TaskPhase::Ready => queues.ready.values_mut().for_each(|queue| {
                queue.remove(&(Reverse(entry.remaining_path), node));
            }),
            TaskPhase::Working => set(&mut queues.working, node, present),
            TaskPhase::Waiting => set(&mut queues.waiting, node, present),
            TaskPhase::Checked => set(&mut queues.checked, node, present),
            TaskPhase::Landing => set(&mut queues.landing, node, present),
            _ => {}
        }
        let resolving = entry.phase().is_active()
            && (!entry.progress.conflicts.files.is_empty()
                || entry.progress.tries.must_repair_alone());
        set(&mut queues.resolving, node, present && resolving);
        let is_racing = entry.phase() == TaskPhase::Racing
            || (entry.task.parent_race().is_some() && !entry.phase().has_ended());
        set(&mut queues.racing, node, present && is_racing);
        set(
            &mut queues.deliveries,
            node,
            present && matches!(entry.on_task, OnTaskState::Due | OnTaskState::Running),
        );
        set(&mut queues.undeliverable, node, present && entry.must_return_mail());
        for lock in &entry.task.gates.locks {
            set(&mut queues.locks, (lock.clone(), node), present && entry.holds_locks);
        }
        queues.seatless.remove(&node);
    }

    pub(super) fn advance_if_pending(&mut self, node: NodeIndex) {
        if self.graph[node].phase() != TaskPhase::Pending {
            return;
        }
        if self.has_unsuccessful_need(node) {
            self.queues.seatless.insert(node);
        } else {
            self.advance_if_needs_met(node);
        }
    }

    /// Moves a pending task on, if all that it needs has landed.
    pub(super) fn advance_if_needs_met(&mut self, node: NodeIndex) {
        if self.graph[node].unmet_needs > 0 {
            return;
        }
        if self.graph[node]
            .landed_at()
            .is_some_and(|at| self.needs_of(node).any(|need| need.changed_at > at))
        {
            self.graph[node].mark_outdated();
        }
        if self.event_without_seat(node).is_some() {
            self.queues.seatless.insert(node);
        } else {
            self.move_to(node, PhaseState::Ready);
        }
    }

    /// The event that moves a pending task on without a seat: it is skipped, kept as it landed, or made to wait.
    /// `None` if the task needs a seat.
    pub(super) fn event_without_seat(&self, node: NodeIndex) -> Option<TaskEvent> {
        let entry = &self.graph[node];
        let (task, is_split) = (&entry.task, entry.parts.is_some());
        if let Some(need) = self.needs_of(node).find(|need| need.phase().has_ended_unlanded()) {
            return Some(TaskEvent::TaskSkipped { need: need.task.id.clone() });
        }
        let has_own_checks =
            task.is_goal() && !(task.spec.verify.is_empty() && task.spec.outputs.is_empty());
        if entry.landed_at().is_some() || (is_split && !has_own_checks) {
            return Some(TaskEvent::TaskKept);
        }
        let signals = self.signals_of(task);
        let wait = match self.duty_of(node) {
            SeatPurpose::Recheck => return None,
            SeatPurpose::Review => task.reviewers().is_empty().then_some(WaitReason::Review)?,
            _ if task.gates.approve && !entry.is_start_approved => WaitReason::Approval,
            _ => WaitReason::Signal(signals.into_iter().find(|name| !self.has_signal(name))?),
        };
        Some(TaskEvent::TaskWaiting { r#for: wait })
    }

    /// The kind of job that a task needs a seat for next.
    fn duty_of(&self, node: NodeIndex) -> SeatPurpose {
        let entry = &self.graph[node];
        if entry.needs_recheck() || entry.parts.is_some() {
            SeatPurpose::Recheck
        } else if entry.task.for_each.is_some() {
            SeatPurpose::List
        } else if entry.should_check_skip() {
            SeatPurpose::SkipCheck
        } else if entry.task.is_goal() {
            SeatPurpose::Plan
        } else if entry.awaits_review() {
            SeatPurpose::Review
        } else {
            SeatPurpose::Work
        }
    }

    /// The agents that can do a task's next job, in order of preference. Empty if the job needs no agent.
    pub fn agents_for<'a>(&'a self, entry: &'a TaskEntry) -> &'a [AgentName] {
        match entry.duty {
            SeatPurpose::Work | SeatPurpose::Consult => {
                entry.escalated_to().unwrap_or(&entry.task.agents)
            }
            SeatPurpose::Plan => entry.escalated_to().unwrap_or(self.plan.planners_of(&entry.task)),
            SeatPurpose::Review => entry.task.reviewers(),
            SeatPurpose::List | SeatPurpose::Recheck | SeatPurpose::SkipCheck => &[],
        }
    }

    pub(super) fn has_unsuccessful_need(&self, node: NodeIndex) -> bool {
        self.needs_of(node).any(|need| need.phase().has_ended_unlanded())
    }

    pub(super) fn needs_of(&self, node: NodeIndex) -> impl Iterator<Item = &TaskEntry> {
        self.graph.neighbors_directed(node, Incoming).map(|need| &self.graph[need])
    }
}
