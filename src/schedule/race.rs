//! Races: a copy of the task, called an entrant, runs for each agent, and the task takes over the work of the first
//! to pass. `graph` creates the entrants, and `next_command` and `apply` start and decide the race.

use petgraph::graph::NodeIndex;

use super::{Entry, Phase, Schedule};
use crate::event::{Duty, Event, Failure, FailureKind, TaskEvent, Usage};
use crate::ids::TaskId;
use crate::plan::{Parent, Task};
use crate::progress::Progress;

/// The entrants of a task, or none if it is no race. The waits, the locks and the review stay with the task itself.
pub(super) fn entrants(task: &Task) -> impl Iterator<Item = Task> {
    let is_race = task.race && task.agents.len() > 1 && !task.has_parts();
    task.agents.iter().filter(move |_| is_race).map(|agent| Task {
        // The id has a non-breaking space, which no id in a plan can have.
        id: TaskId::new(&format!("{}\u{a0}({agent})", task.id)),
        agents: vec![agent.clone()],
        parent: Some(Parent::Race(task.id.clone())),
        race: false,
        review: None,
        locks: Vec::new(),
        approve: false,
        wait_for: Vec::new(),
        ..task.clone()
    })
}

impl Entry {
    /// Whether the task's next job is run as a race. What follows a race, such as a repair, is for the winner alone.
    pub(super) fn should_race(&self) -> bool {
        !self.entrants.is_empty()
            && self.duty == Duty::Work
            && self.progress.work.is_none()
            && self.progress.owed.is_empty()
            && !self.progress.is_following_up
    }
}

impl Schedule {
    /// The entrants still at work whose race is over.
    pub fn losers(&self) -> impl Iterator<Item = &Entry> {
        self.queues
            .racing
            .iter()
            .map(|&node| &self.graph[node])
            .filter(|entry| self.has_lost(entry))
    }

    fn has_lost(&self, entrant: &Entry) -> bool {
        entrant
            .task
            .races_for()
            .is_some_and(|task| self.entry(task).is_none_or(|race| race.phase != Phase::Racing))
    }

    /// The next event that decides a race, or cancels an entrant that has lost.
    pub(super) fn next_race_event(&self) -> Option<Event> {
        self.queues.racing.iter().map(|&node| &self.graph[node]).find_map(|entry| {
            let event = match entry.phase {
                Phase::Racing => self.race_outcome(entry)?,
                // A loser that holds a seat is stopped by the dispatcher instead, so that its work is saved.
                phase if phase != Phase::Working && self.has_lost(entry) => {
                    TaskEvent::TaskCancelled
                }
                _ => return None,
            };
            Some(Event::task(&entry.task.id, event))
        })
    }

    fn race_outcome(&self, race: &Entry) -> Option<TaskEvent> {
        let entrants: Vec<_> =
            race.entrants.iter().filter_map(|entrant| self.entry(entrant)).collect();
        let in_phase = |phase| entrants.iter().find(|entrant| entrant.phase == phase);
        if let Some(winner) = in_phase(Phase::Checked) {
            return Some(TaskEvent::RaceWon { entrant: winner.task.id.clone() });
        }
        if entrants
            .iter()
            .any(|entrant| !entrant.phase.is_over() && entrant.phase != Phase::Blocked)
        {
            return None;
        }
        if let Some(blocked) = in_phase(Phase::Blocked) {
            return Some(TaskEvent::TaskBlocked {
                question: blocked.error.clone().unwrap_or_default(),
            });
        }
        let failures = entrants
            .iter()
            .filter_map(|entrant| Some((&entrant.task.agents[0], entrant.failure()?)));
        let messages: Vec<_> = failures
            .clone()
            .map(|(agent, failure)| format!("{agent}: {}", failure.message))
            .collect();
        let failure = Failure::new(
            FailureKind::Check,
            format!("no agent of the race passed. {}", messages.join("; ")),
        );
        let detail = failures.map(|(_, failure)| failure.detail.as_str()).next();
        Some(TaskEvent::TaskFailed { failure: failure.with_detail(detail.unwrap_or_default()) })
    }

    /// Makes every entrant ready. Returns the phase that the task itself moves to.
    pub(super) fn start_race(&mut self, node: NodeIndex) -> Phase {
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
        for (lane, &entrant) in (0..).zip(&entrants) {
            self.move_to(entrant, Phase::Pending);
            let mut progress = self.graph[node].progress.clone();
            (progress.attempts, progress.lane) = (attempts, Some((lane, entrants.len() as u32)));
            (progress.usage, progress.session) = (Usage::default(), None);
            self.graph[entrant].progress = progress;
            self.move_to(entrant, Phase::Ready);
        }
        Phase::Racing
    }

    /// Gives the task its winner's progress. Returns the phase that the task moves to.
    pub(super) fn adopt_winner(&mut self, node: NodeIndex, winner: NodeIndex) -> Phase {
        self.move_to(winner, Phase::Done);
        let won = Progress::clone(&self.graph[winner].progress);
        let race = &mut self.graph[node];
        let usage = race.progress.usage;
        race.progress = won;
        race.progress.usage = usage;
        if race.awaits_review() { Phase::Pending } else { Phase::Checked }
    }
}
