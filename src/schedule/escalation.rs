//! Decides whether a task that has no attempt left fails, or goes to the next agent of its `escalate`. It also says
//! which `model` and `effort` of the task hold for the agent that has it. The `dispatcher` and `race` call it.

use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{Schedule, TaskEntry, TaskPhase};
use crate::agents::ModelChoice;
use crate::event::{Escalation, Event, Failure, FailureKind, SeatPurpose, TaskEvent};
use crate::ids::AgentName;

impl Schedule {
    /// Replaces a job's `task_failed` with an escalation, if one is due. Any other event stays as it is.
    pub fn escalate_if_due(&self, event: Event) -> Event {
        match event {
            Event::Task { task, event: TaskEvent::TaskFailed { failure } } => {
                let escalation = self.entry(&task).and_then(|it| self.escalation(it, &failure));
                Event::Task { task, event: escalation.unwrap_or(TaskEvent::TaskFailed { failure }) }
            }
            event => event,
        }
    }

    /// The event that passes a task on after `failure`, or that fails it because its budget does not allow that.
    /// `None` if no agent is left, or if another agent could do no better.
    pub fn escalation(&self, entry: &TaskEntry, failure: &Failure) -> Option<TaskEvent> {
        let TaskEntry { task, progress, .. } = entry;
        let next = task.escalate.get(progress.escalations.len())?;
        if !entry.has_own_agent() || !entry.is_authors_fault(failure) {
            return None;
        }
        if let Some(spent) = self.spent_task_budget(entry) {
            return Some(TaskEvent::TaskFailed {
                failure: spent.with_detail(&failure.to_string()),
            });
        }
        let from = match entry.phase() {
            TaskPhase::Racing => task.agents.clone(),
            _ => Vec::from_iter(progress.agent.clone()),
        };
        Some(TaskEvent::TaskEscalated(Escalation {
            from,
            to: next.clone(),
            failure: failure.clone(),
            r#ref: progress.latest_ref.clone(),
        }))
    }

    /// Applies what an escalation means beyond the task's progress. Returns the phase that the task moves to.
    pub(super) fn apply_escalation(&mut self, node: NodeIndex) -> PhaseState {
        let entry = &mut self.graph[node];
        if entry.phase() == TaskPhase::Racing {
            entry.progress.number_refs_after_race(entry.entrants.len() as u32);
        }
        if entry.forget_landing() {
            entry.progress.mark_fixing();
        }
        PhaseState::Pending
    }

    /// The task's own `model` and `effort`, if they are for `agent` in a seat for `duty`. They are for those that the
    /// task's `agent` names: not for a reviewer, an agent of `[planner]` or one that the task has escalated to.
    pub fn task_choice<'a>(
        &self,
        entry: &'a TaskEntry,
        agent: &AgentName,
        duty: SeatPurpose,
    ) -> ModelChoice<'a> {
        let is_own_agent = match duty {
            SeatPurpose::Work | SeatPurpose::Consult => true,
            SeatPurpose::Plan => self.plan.planner.is_empty(),
            SeatPurpose::Review
            | SeatPurpose::List
            | SeatPurpose::Recheck
            | SeatPurpose::SkipCheck => false,
        };
        if !is_own_agent || entry.escalated_to().is_some() {
            return ModelChoice::default();
        }
        ModelChoice { model: entry.task.model.get(agent), effort: entry.task.effort.get(agent) }
    }
}

impl TaskEntry {
    /// The agents that have taken the task over, if any have.
    pub(super) fn escalated_to(&self) -> Option<&[AgentName]> {
        self.task.escalated_to(self.progress.escalations.len())
    }

    /// Whether `failure`, in the task's present phase, shows that its author did not manage it.
    pub(super) fn is_authors_fault(&self, failure: &Failure) -> bool {
        let is_in_review = self.phase() == TaskPhase::Working && self.duty == SeatPurpose::Review;
        // In a review, anything but an objection is a failure of the reviewer.
        failure.kind.is_failed_attempt() && (!is_in_review || failure.kind == FailureKind::Review)
    }
}
