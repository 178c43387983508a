//! Where a run's time goes: how it divides, and which tasks decide how long it takes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Entry, FinalCheck, Phase, Schedule};
use crate::event::{Duty, Event, RunEvent, TaskEvent};

/// If one check outlasts more gaps between turns than this, the earliest stay counted as ours.
const MOST_GAPS: usize = 256;

/// Each moment of a run counts once, for the first of these that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Division {
    /// Some agent has a turn, or the command of a `run` task is running.
    pub agents: Duration,
    pub checks: Duration,
    /// Nothing can go on without a person, a signal, a quota or `on_task`.
    pub waiting: Duration,
    pub ours: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Timing {
    division: Division,
    /// The latest stretches that were counted as ours. A check is recorded only when it has ended,
    /// and then takes over those that it covered.
    gaps: VecDeque<Range<Duration>>,
    /// From then on, a ready task that is not started may be waiting for its agent's quota.
    has_met_outage: bool,
}

/// The times of one task. Its moments are readings of [`Schedule::elapsed`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stopwatch {
    ready_at: Option<Duration>,
    ended_at: Option<Duration>,
    queued: Duration,
    has_turn: bool,
}

/// A task on the critical path.
pub struct Step<'a> {
    pub entry: &'a Entry,
    /// From the end of the step before to its own.
    pub length: Duration,
    /// How much of that it was ready, and lacked a seat or a lock.
    pub queued: Duration,
}

impl Schedule {
    pub fn division(&self) -> Division {
        self.timing.division
    }

    /// The task that ended last, the need that it waited for longest, and so on back. First to last.
    pub fn critical_path(&self) -> Vec<Step<'_>> {
        let end = |entry: &Entry| match entry.phase {
            Phase::Pending | Phase::Ready | Phase::Skipped => None,
            _ => Some(entry.stopwatch.ended_at.unwrap_or(self.elapsed)),
        };
        let has_worked = |entry: &&Entry| {
            entry.is_visible() && (entry.seated_at.is_some() || !entry.busy.is_zero())
        };
        let mut latest = self.entries().filter(has_worked).max_by_key(|entry| end(entry));
        let mut path = Vec::new();
        while let Some(entry) = latest {
            latest = self.needs_of(self.nodes[&entry.task.id]).max_by_key(|need| end(need));
            let start = latest.and_then(end).unwrap_or_default();
            let length = end(entry).unwrap_or(self.elapsed).saturating_sub(start);
            let queued = entry.stopwatch.queued.min(length);
            path.extend(entry.is_visible().then_some(Step { entry, length, queued }));
        }
        path.reverse();
        path
    }

    /// Moves the clock on, over a time in which the state stood as it does now.
    pub(super) fn pass(&mut self, time: Duration) {
        let stretch = self.elapsed..self.elapsed + time;
        let queues = &self.queues;
        self.elapsed = stretch.end;
        let working = queues.working.iter().map(|&node| &self.graph[node]);
        let mut unhindered = working.filter(|entry| entry.open_request.is_none());
        // A reviewer's turns are not recorded, so all its time in the seat stands for them.
        if unhindered.clone().any(|entry| entry.stopwatch.has_turn || entry.duty == Duty::Review) {
            return self.timing.division.agents += time;
        }
        let is_busy = unhindered.next().is_some()
            || !queues.landing.is_empty()
            || matches!(self.final_check, FinalCheck::Running);
        let is_starved = self.timing.has_met_outage && self.ready().next().is_some();
        let others = [&queues.working, &queues.waiting, &queues.deliveries];
        if !is_busy && (is_starved || others.iter().any(|queue| !queue.is_empty())) {
            self.timing.division.waiting += time;
        } else {
            self.timing.count_as_ours(stretch);
        }
    }

    pub(super) fn time_event(&mut self, event: &Event) {
        let (task, event) = match event {
            Event::Run(RunEvent::BranchChecked { result, .. })
            | Event::Task { event: TaskEvent::CheckFinished(result), .. } => {
                let start = self.elapsed.saturating_sub(Duration::from_millis(result.millis));
                return self.timing.count_as_check_since(start);
            }
            Event::Run(RunEvent::RunResumed { .. }) => return self.timing.has_met_outage = false,
            Event::Run(_) => return,
            Event::Task { task, event } => (task, event),
        };
        let has_turn = match event {
            TaskEvent::TurnStarted { .. } => true,
            // A turn that fails has no `turn_ended`.
            TaskEvent::TurnEnded { .. }
            | TaskEvent::WorkSaved(_)
            | TaskEvent::FindingRaised { .. } => false,
            TaskEvent::TaskInterrupted { failure: Some(failure) } => {
                return self.timing.has_met_outage |= failure.is_outage();
            }
            _ => return,
        };
        if let Some(&node) = self.nodes.get(task) {
            self.graph[node].stopwatch.has_turn = has_turn;
        }
    }
}

impl Timing {
    fn count_as_ours(&mut self, stretch: Range<Duration>) {
        self.division.ours += stretch.end - stretch.start;
        match self.gaps.back_mut() {
            Some(latest) if latest.end == stretch.start => latest.end = stretch.end,
            _ if stretch.is_empty() => {}
            _ => self.gaps.push_back(stretch),
        }
        if self.gaps.len() > MOST_GAPS {
            self.gaps.pop_front();
        }
    }

    fn count_as_check_since(&mut self, start: Duration) {
        while let Some(gap) = self.gaps.back_mut().filter(|gap| gap.end > start) {
            let covered = gap.end - gap.start.max(start);
            self.division.ours -= covered;
            self.division.checks += covered;
            gap.end -= covered;
            if gap.start == gap.end {
                self.gaps.pop_back();
            }
        }
    }
}

impl Stopwatch {
    pub(super) fn enter(&mut self, phase: Phase, now: Duration) {
        self.queued += self.ready_at.map_or(Duration::ZERO, |since| now - since);
        self.ready_at = (phase == Phase::Ready).then_some(now);
        self.ended_at = (phase.is_over() || phase == Phase::Blocked).then_some(now);
        self.has_turn = false;
    }
}
