//! Keeps track of which agents wrote each task's work and how that went, and adds it up for each agent. `apply` feeds
//! it, and `report` shows the totals.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;

use super::task_entry::TaskAuthors;
use super::{Schedule, TaskPhase};
use crate::event::{Escalation, SeatPurpose, TaskEvent, Usage};
use crate::ids::AgentName;

/// What one agent has done in a run.
#[derive(Default)]
pub struct AgentTotals {
    /// The tasks on which it took a turn as an author.
    pub tasks: usize,
    /// Those on which it has failed an attempt, or that landed with its work.
    pub judged: usize,
    pub landed: usize,
    /// Those that landed with its work, and on which it failed no attempt.
    pub passed_first_time: usize,
    /// All that it spent, planning and reviews included.
    pub usage: Usage,
}

impl Schedule {
    pub fn agent_totals(&self) -> BTreeMap<&AgentName, AgentTotals> {
        let with_usage = |(agent, &usage)| (agent, AgentTotals { usage, ..AgentTotals::default() });
        let mut all: BTreeMap<_, _> = self.spending.by_agent.iter().map(with_usage).collect();
        for entry in self.entries_including_removed() {
            for (agent, &has_failed) in &entry.authors.has_failed {
                let has_landed = entry.phase() == TaskPhase::Done
                    && entry.authors.latest.as_ref() == Some(agent);
                let totals = all.entry(agent).or_default();
                totals.tasks += 1;
                totals.judged += usize::from(has_landed || has_failed);
                totals.landed += usize::from(has_landed);
                totals.passed_first_time += usize::from(has_landed && !has_failed);
            }
        }
        all
    }

    /// Notes what `event` says about the task's agents. Call it before the event changes the task.
    pub(super) fn update_authors(&mut self, node: NodeIndex, event: &TaskEvent) {
        let entry = &self.graph[node];
        let has_failed = match event {
            TaskEvent::TurnStarted { .. } | TaskEvent::ReviewFinished { objection: None, .. } => {
                return self.note_turn(node, event);
            }
            TaskEvent::RaceWon { entrant } => {
                let winner = self.entry(entrant).and_then(|it| it.authors.latest.clone());
                return self.graph[node].authors.latest = winner;
            }
            // A repair is needed because of what others landed.
            TaskEvent::FindingRaised { .. } => !entry.progress.tries.is_repairing(),
            TaskEvent::TaskBlamed { .. } | TaskEvent::ReviewFinished { .. } => true,
            TaskEvent::TaskFailed { failure }
            | TaskEvent::TaskEscalated(Escalation { failure, .. }) => {
                entry.is_authors_fault(failure)
            }
            _ => false,
        };
        if has_failed && let Some(author) = entry.authors.latest.clone() {
            self.authors_of_public_task(node).has_failed.insert(author, true);
        }
    }

    fn note_turn(&mut self, node: NodeIndex, event: &TaskEvent) {
        let entry = &mut self.graph[node];
        let Some(agent) = entry.seated_agent.clone() else { return };
        self.spending.by_agent.entry(agent.clone()).or_default();
        if entry.duty == SeatPurpose::Work && matches!(event, TaskEvent::TurnStarted { .. }) {
            entry.authors.latest = Some(agent.clone());
            self.authors_of_public_task(node).has_failed.entry(agent).or_default();
        }
    }

    fn authors_of_public_task(&mut self, node: NodeIndex) -> &mut TaskAuthors {
        let public = self.nodes.get(self.graph[node].task.public_id()).copied();
        &mut self.graph[public.unwrap_or(node)].authors
    }
}
