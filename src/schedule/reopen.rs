//! Puts tasks back in play: at a resume, and when a task that they need starts again. `apply` calls it.

use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{FinalCheck, OnTaskState, Schedule, TaskPhase};
use crate::event::RunStatus;

impl Schedule {
    /// Resets what did not outlive the last owner, such as seats. With `retry`, unsuccessful tasks start again.
    pub(super) fn resume(&mut self, retry: bool) {
        let was_cancelled = matches!(self.ending.take(), Some((RunStatus::Cancelled, _)));
        self.halt = None;
        self.final_check = FinalCheck::Due;
        self.warnings.clear();
        self.failure_streaks.clear();
        self.spending.resume();
        self.hooks.resume();
        self.rebase.iter_mut().for_each(|rebase| rebase.failure = None);
        self.check_index.resume(retry);
        let clock = self.clock();
        for entry in self.graph.node_weights_mut().chain(self.removed.values_mut()) {
            if entry.on_task != OnTaskState::NotDue {
                entry.on_task = OnTaskState::Due;
            }
            // A race that ended is run again as a whole, or not at all. `--retry` is for the present round.
            let retry = retry && !entry.is_only_carried();
            let is_listed_anew = self.plan.recurring && entry.task.for_each.is_some();
            let retry = (retry || is_listed_anew) && entry.task.parent_race().is_none();
            let state = match entry.phase() {
                TaskPhase::Landing => PhaseState::Checked,
                TaskPhase::Working | TaskPhase::Waiting | TaskPhase::Skipped => PhaseState::Pending,
                TaskPhase::Cancelled
                    if retry || (was_cancelled && entry.task.parent_race().is_none()) =>
                {
                    PhaseState::Pending
                }
                TaskPhase::Blocked | TaskPhase::Failed if retry => {
                    entry.prepare_retry();
                    PhaseState::Pending
                }
                _ => continue,
            };
            entry.enter(state, clock);
        }
        self.rebuild();
        self.graph.node_indices().for_each(|node| self.reopen_for_mail(node));
    }

    /// Marks a run that has ended as paused, because it has work to do again.
    pub(super) fn reopen_run(&mut self) {
        if let Some(ending) = &mut self.ending {
            *ending = (RunStatus::Paused, Some("a task has been given more to do".into()));
        }
    }

    /// Makes every skipped task pending, so that it is reconsidered. The graph must be rebuilt afterwards.
    pub(super) fn unskip_all(&mut self) {
        let clock = self.clock();
        for entry in self.graph.node_weights_mut().filter(|it| it.phase() == TaskPhase::Skipped) {
            entry.enter(PhaseState::Pending, clock);
        }
    }

    /// Makes the tasks that were skipped because of this one wait for it again.
    pub(super) fn unskip_dependants(&mut self, node: NodeIndex) {
        let mut unvisited = vec![node];
        while let Some(node) = unvisited.pop() {
            for dependant in self.graph.neighbors(node).collect::<Vec<_>>() {
                self.queues.seatless.remove(&dependant);
                if self.graph[dependant].phase() == TaskPhase::Skipped
                    && !self.has_unsuccessful_need(dependant)
                {
                    self.move_to(dependant, PhaseState::Pending);
                    unvisited.push(dependant);
                }
                self.advance_if_pending(dependant);
            }
        }
    }

    /// Makes the tasks that built on this one pending, so that they are reconsidered once it has landed again.
    pub(super) fn reset_dependants(&mut self, node: NodeIndex) {
        let mut unvisited = vec![node];
        while let Some(node) = unvisited.pop() {
            let built_on = |next: &NodeIndex| {
                matches!(self.graph[*next].phase(), TaskPhase::Done | TaskPhase::Checked)
            };
            for dependant in self.graph.neighbors(node).filter(built_on).collect::<Vec<_>>() {
                self.move_to(dependant, PhaseState::Pending);
                unvisited.push(dependant);
            }
        }
    }
}
