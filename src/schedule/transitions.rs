//! Moves tasks between phases, and keeps the queues in step. It also decides when a pending task is ready, waits or is
//! skipped. `apply`, `graph`, `mail` and `race` call it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::NodeIndex;

use super::{Delivery, Entry, Phase, Schedule};
use crate::event::{Duty, TaskEvent, Wait};
use crate::ids::AgentName;

impl Schedule {
    /// Changes a task's phase, and updates the queues and the task's dependants. Outside a rebuild, nothing else does.
    pub(super) fn move_to(&mut self, node: NodeIndex, phase: Phase) {
        self.update_queues(node, false);
        let was_done = self.graph[node].phase == Phase::Done;
        let duty = self.duty_of(node);
        let entry = &mut self.graph[node];
        entry.phase = phase;
        entry.stopwatch.enter(phase, self.elapsed, self.timing.contended);
        entry.duty = if phase == Phase::Ready { duty } else { entry.duty };
        // A need that has been reopened may want the same locks.
        let awaits_need = phase == Phase::Pending && entry.unmet_needs > 0;
        entry.holds_locks &= !phase.is_over() && phase != Phase::Blocked && !awaits_need;
        self.update_queues(node, true);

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
            let has_unmet_needs = self.graph[dependant].unmet_needs > 0;
            if self.graph[dependant].phase == Phase::Pending && phase.is_dead_end() {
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
        queues.seatless.remove(&node);
    }

    pub(super) fn advance_if_pending(&mut self, node: NodeIndex) {
        if self.graph[node].phase != Phase::Pending {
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
            .landed_at
            .is_some_and(|at| self.needs_of(node).any(|need| need.changed_at > at))
        {
            self.graph[node].mark_outdated();
        }
        if self.event_without_seat(node).is_some() {
            self.queues.seatless.insert(node);
        } else {
            self.move_to(node, Phase::Ready);
        }
    }

    /// The event that moves a pending task on without a seat: it is skipped, kept as it landed, or made to wait.
    /// `None` if the task needs a seat.
    pub(super) fn event_without_seat(&self, node: NodeIndex) -> Option<TaskEvent> {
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
            _ if task.approve && !entry.is_start_approved => Wait::Approval,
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

    pub(super) fn has_unsuccessful_need(&self, node: NodeIndex) -> bool {
        self.needs_of(node).any(|need| need.phase.is_dead_end())
    }

    pub(super) fn needs_of(&self, node: NodeIndex) -> impl Iterator<Item = &Entry> {
        self.graph.neighbors_directed(node, Incoming).map(|need| &self.graph[need])
    }
}
