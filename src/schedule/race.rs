//! Races: a copy of the task, called an entrant, runs for each agent, and the task takes over the work of the first
//! to pass. `graph` creates the entrants, and `next_command` and `apply` start and decide the race.

use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{Schedule, TaskEntry, TaskPhase};
use crate::event::{Event, Failure, SeatPurpose, TaskEvent};
use crate::ids::AgentName;
use crate::plan::Task;
use crate::progress::{LandingHistory, RacePosition};

/// The entrants of a task, or none if it is no race. The waits, the locks and the review stay with the task itself.
pub(super) fn entrants(task: &Task) -> impl Iterator<Item = Task> {
    let is_race = task.race && task.agents.len() > 1 && !task.has_parts();
    task.agents.iter().filter(move |_| is_race).map(|agent| task.race_entrant(agent))
}

impl TaskEntry {
    /// Whether the task's next job is run as a race. What follows a race, such as a repair, is for the winner alone.
    pub(super) fn should_race(&self) -> bool {
        !self.entrants.is_empty()
            && self.duty == SeatPurpose::Work
            && self.escalated_to().is_none()
            && self.progress.work.is_none()
            && self.progress.checks.broken.is_empty()
            && self.progress.landing != LandingHistory::FollowingUp
    }
}

impl Schedule {
    /// The entrants still at work whose race is over.
    pub fn losers(&self) -> impl Iterator<Item = &TaskEntry> {
        self.queues
            .racing
            .iter()
            .map(|&node| &self.graph[node])
            .filter(|entry| self.has_lost(entry))
    }

    fn has_lost(&self, entrant: &TaskEntry) -> bool {
        entrant.task.parent_race().is_some_and(|task| {
            self.entry(task).is_none_or(|race| race.phase() != TaskPhase::Racing)
        })
    }

    /// The next event that decides a race, or cancels an entrant that has lost.
    pub(super) fn next_race_event(&self) -> Option<Event> {
        self.queues.racing.iter().map(|&node| &self.graph[node]).find_map(|entry| {
            let event = match entry.phase() {
                TaskPhase::Racing => self.race_outcome(entry)?,
                // A loser that holds a seat is stopped by the dispatcher instead, so that its work is saved.
                phase if phase != TaskPhase::Working && self.has_lost(entry) => {
                    TaskEvent::TaskCancelled
                }
                _ => return None,
            };
            Some(Event::task(&entry.task.id, event))
        })
    }

    fn race_outcome(&self, race: &TaskEntry) -> Option<TaskEvent> {
        let entrants: Vec<_> =
            race.entrants.iter().filter_map(|entrant| self.entry(entrant)).collect();
        let in_phase = |phase| entrants.iter().find(|entrant| entrant.phase() == phase);
        if let Some(winner) = in_phase(TaskPhase::Checked) {
            return Some(TaskEvent::RaceWon { entrant: winner.task.id.clone() });
        }
        if entrants
            .iter()
            .any(|entrant| !entrant.phase().has_ended() && entrant.phase() != TaskPhase::Blocked)
        {
            return None;
        }
        if let Some(blocked) = in_phase(TaskPhase::Blocked) {
            return Some(TaskEvent::TaskBlocked { question: blocked.error().unwrap_or_default() });
        }
        let failures: Vec<_> = entrants
            .iter()
            .filter_map(|entrant| Some((&entrant.task.agents[0], entrant.failure()?)))
            .collect();
        Some(match race_failure(&failures) {
            Some(failure) => {
                self.escalation(race, &failure).unwrap_or(TaskEvent::TaskFailed { failure })
            }
            None => TaskEvent::TaskCancelled,
        })
    }

    /// Makes every entrant ready. Returns the phase that the task itself moves to.
    pub(super) fn start_race(&mut self, node: NodeIndex) -> PhaseState {
        self.graph[node].holds_locks = true;
        let entrants: Vec<_> =
            self.graph[node].entrants.iter().map(|entrant| self.nodes[entrant]).collect();
        // Attempts are numbered on from the highest so far, so that no ref of an earlier race is overwritten.
        let attempts = entrants
            .iter()
            .chain([&node])
            .map(|&node| self.graph[node].progress.attempts)
            .max()
            .unwrap_or(0);
        for (index, &entrant) in (0..).zip(&entrants) {
            self.move_to(entrant, PhaseState::Pending);
            let position = RacePosition { index, entrants: entrants.len() as u32 };
            self.graph[entrant].progress =
                self.graph[node].progress.for_entrant(position, attempts);
            self.move_to(entrant, PhaseState::Ready);
        }
        PhaseState::Racing
    }

    /// Gives the task its winner's progress. Returns the phase that the task moves to.
    pub(super) fn adopt_winner(&mut self, node: NodeIndex, winner: NodeIndex) -> PhaseState {
        self.move_to(winner, PhaseState::Done);
        let won = self.graph[winner].progress.clone();
        let race = &mut self.graph[node];
        race.progress.adopt_winner(won);
        if race.awaits_review() { PhaseState::Pending } else { PhaseState::Checked }
    }
}

/// Combines the failures of a race's entrants. `None` if none failed, because all were cancelled.
///
/// The kind and the detail come from one entrant: the first whose work was rejected, since it got furthest, or else
/// the first of all.
fn race_failure(failures: &[(&AgentName, &Failure)]) -> Option<Failure> {
    let (_, main) = failures.iter().min_by_key(|(_, failure)| !failure.kind.is_work_rejected())?;
    let messages: Vec<_> =
        failures.iter().map(|(agent, failure)| format!("{agent}: {}", failure.message)).collect();
    let message = format!("no agent of the race passed. {}", messages.join("; "));
    Some(Failure::new(main.kind, message).with_detail(&main.detail))
}
