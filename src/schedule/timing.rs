//! Measures where a run's time goes, and finds its critical path. `apply` moves the clock from the events'
//! timestamps, and `report` shows the results.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stopwatch::ClockReading;
use super::{FinalCheck, Schedule, TaskEntry, TaskPhase};
use crate::event::{Event, RunEvent, SeatPurpose, TaskEvent};
use crate::plan::TaskParent;
use jiff::Timestamp;

/// If one check spans more gaps between turns than this, the earliest gaps stay counted as overhead.
const MAX_GAPS: usize = 256;

/// How a run's time divides. Each moment counts once, for the first of these fields that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeTotals {
    /// Some agent has a turn, or the command of a `run` task or a `for_each` is running.
    pub agents: Duration,
    pub checks: Duration,
    /// A worktree is getting the files of `copy` and `setup`.
    pub setup: Duration,
    /// Nothing can go on without a person, a signal, a seat, a quota or `[deliver]`.
    pub waiting: Duration,
    /// The rest, which is the time that orchestrate itself takes.
    pub overhead: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RunTiming {
    breakdown: TimeTotals,
    /// The latest intervals that were counted as overhead. A check or a `setup` is recorded only when it has ended,
    /// and the intervals that it covered are then counted as its time instead.
    gaps: VecDeque<Range<Duration>>,
    /// Once an agent has had an outage, a ready task that is not started may be waiting for its agent's quota.
    has_had_outage: bool,
    is_waiting_for_shared_pool: bool,
    /// The total time in which something other than our own overhead could have held up a ready task.
    contended: Duration,
}

/// A task on the critical path.
pub struct CriticalTask<'a> {
    pub entry: &'a TaskEntry,
    /// The time from the end of the previous step to the end of this one.
    pub length: Duration,
    /// How much of that time the task was ready, and lacked a seat or a lock.
    pub queued: Duration,
    /// How much of that time the task waited for a person or a signal.
    pub waited: Duration,
}

/// A task's end, or with `is_split` the end of a goal's planning.
#[derive(Clone, Copy)]
struct Milestone<'a> {
    entry: &'a TaskEntry,
    at: Option<Duration>,
    is_split: bool,
}

impl Schedule {
    pub fn time_breakdown(&self) -> TimeTotals {
        self.timing.breakdown
    }

    /// Whether the run has no task in a seat, because it is waiting for the pool that it shares with other runs.
    pub fn is_waiting_for_shared_pool(&self) -> bool {
        self.timing.is_waiting_for_shared_pool
    }

    pub fn time_in_seat(&self, entry: &TaskEntry) -> Duration {
        entry.stopwatch.time_in_seat(self.elapsed)
    }

    pub(super) fn clock(&self) -> ClockReading {
        ClockReading { elapsed: self.elapsed, contended: self.timing.contended }
    }

    /// The chain of tasks that decided how long the run took, first to last. It is found backwards: the task that
    /// ended last, then its need that ended last, and so on.
    pub fn critical_path(&self) -> Vec<CriticalTask<'_>> {
        let has_worked = |entry: &&TaskEntry| entry.is_visible() && entry.stopwatch.has_had_seat();
        let ends = self.entries().filter(has_worked).map(|entry| self.end_of(entry));
        let mut latest = ends.max_by_key(|milestone| milestone.at);
        let mut path = Vec::new();
        while let Some(milestone) = latest {
            let Milestone { entry, at, is_split } = milestone;
            latest = self.milestone_before(milestone);
            let start = latest.and_then(|before| before.at).unwrap_or_default();
            let length = at.unwrap_or(self.elapsed).saturating_sub(start);
            // A goal that has been split has only its own checks left to do.
            let is_final_checks = entry.task.is_goal() && entry.parts.is_some() && !is_split;
            if entry.is_visible() && (!is_final_checks || entry.task.checks().next().is_some()) {
                let (queued, waited) = match is_final_checks {
                    true => Default::default(),
                    false => entry.stopwatch.delays(self.elapsed),
                };
                path.push(CriticalTask {
                    entry,
                    length,
                    queued: queued.min(length),
                    waited: waited.min(length),
                });
            }
        }
        path.reverse();
        path
    }

    fn end_of<'a>(&self, entry: &'a TaskEntry) -> Milestone<'a> {
        let at = match entry.phase() {
            TaskPhase::Pending | TaskPhase::Ready | TaskPhase::Skipped => None,
            _ => Some(entry.stopwatch.ended_at.unwrap_or(self.elapsed)),
        };
        Milestone { entry, at, is_split: false }
    }

    /// The latest milestone that `after` had to wait for. A goal's parts come after its planning, and its planning
    /// comes after its own needs.
    fn milestone_before<'a>(&'a self, after: Milestone<'a>) -> Option<Milestone<'a>> {
        let task = &after.entry.task;
        let needs: Vec<_> = match after.is_split {
            true => task.spec.needs.iter().filter_map(|need| self.entry(need)).collect(),
            false => self.needs_of(self.nodes[&task.id]).collect(),
        };
        let goal = match &task.parent {
            Some(TaskParent::Goal(goal)) => self.entry(goal),
            _ => None,
        };
        let planning =
            goal.map(|entry| Milestone { entry, at: entry.stopwatch.split_at, is_split: true });
        let ends = needs.into_iter().map(|need| self.end_of(need));
        planning.into_iter().chain(ends).max_by_key(|milestone| milestone.at)
    }

    /// Counts the time since the last event as if the state had not changed. Readers of a live run call this.
    pub fn advance_clock_to(&mut self, now: Timestamp) {
        if let Some(latest) = self.latest_event_at.filter(|_| self.ending.is_none()) {
            self.advance_clock(now.duration_since(latest).try_into().unwrap_or_default());
            self.latest_event_at = Some(now);
        }
    }

    /// Moves the clock on by `time`, and attributes that time according to the present state.
    pub(super) fn advance_clock(&mut self, time: Duration) {
        let interval = self.elapsed..self.elapsed + time;
        let queues = &self.queues;
        self.elapsed = interval.end;
        let lacks_agent = (self.timing.has_had_outage
            || self.timing.is_waiting_for_shared_pool
            || !self.awaited_agents.is_empty())
            && self.ready().next().is_some();
        let is_held = lacks_agent || !(queues.working.is_empty() && queues.waiting.is_empty());
        if is_held || !queues.landing.is_empty() {
            self.timing.contended += time;
        }
        let working = queues.working.iter().map(|&node| &self.graph[node]);
        let mut unblocked = working.filter(|entry| entry.open_permissions().is_empty());
        // Reviews and listings record no turns, so all their time in the seat counts as a turn.
        let has_turn = |entry: &TaskEntry| {
            entry.stopwatch.has_turn
                || matches!(
                    entry.duty,
                    SeatPurpose::Review | SeatPurpose::List | SeatPurpose::SkipCheck
                )
        };
        if unblocked.clone().any(has_turn) {
            return self.timing.breakdown.agents += time;
        }
        let is_busy = unblocked.next().is_some()
            || !queues.landing.is_empty()
            || matches!(self.final_check, FinalCheck::Running);
        let is_finishing = matches!(self.final_check, FinalCheck::Finished { .. })
            && !self.plan.deliver.on_finish.is_empty();
        let is_delivering = !queues.deliveries.is_empty() || self.hooks.is_running();
        if !is_busy && (is_held || is_finishing || is_delivering) {
            self.timing.breakdown.waiting += time;
        } else {
            self.timing.count_as_overhead(interval);
        }
    }

    pub(super) fn update_timing(&mut self, event: &Event) {
        let (task, event) = match event {
            Event::Run(RunEvent::BranchChecked { result, .. })
            | Event::Task { event: TaskEvent::CheckFinished(result), .. } => {
                let time = self.timing.take_from_overhead(self.elapsed, result.millis);
                return self.timing.breakdown.checks += time;
            }
            Event::Run(RunEvent::SetupFinished { millis }) => {
                let time = self.timing.take_from_overhead(self.elapsed, *millis);
                return self.timing.breakdown.setup += time;
            }
            Event::Run(RunEvent::RunResumed { .. }) => {
                return (self.timing.has_had_outage, self.timing.is_waiting_for_shared_pool) =
                    (false, false);
            }
            Event::Run(RunEvent::SeatsAwaited { is_idle, .. }) => {
                return self.timing.is_waiting_for_shared_pool = *is_idle;
            }
            Event::Run(_) => return,
            Event::Task { task, event } => (task, event),
        };
        let has_turn = match event {
            TaskEvent::TaskStarted { .. } => return self.timing.is_waiting_for_shared_pool = false,
            TaskEvent::TurnStarted { .. } => true,
            // A turn that fails has no `turn_ended`.
            TaskEvent::TurnEnded { .. }
            | TaskEvent::WorkSaved(_)
            | TaskEvent::FindingRaised { .. } => false,
            TaskEvent::TaskInterrupted { failure: Some(failure) } => {
                return self.timing.has_had_outage |= failure.is_outage();
            }
            _ => return,
        };
        if let Some(&node) = self.nodes.get(task) {
            self.graph[node].stopwatch.has_turn = has_turn;
        }
    }
}

impl RunTiming {
    fn count_as_overhead(&mut self, interval: Range<Duration>) {
        self.breakdown.overhead += interval.end - interval.start;
        match self.gaps.back_mut() {
            Some(latest) if latest.end == interval.start => latest.end = interval.end,
            _ if interval.is_empty() => {}
            _ => self.gaps.push_back(interval),
        }
        if self.gaps.len() > MAX_GAPS {
            self.gaps.pop_front();
        }
    }

    /// Takes the overhead out of the `millis` before `now`, and returns how much that was.
    fn take_from_overhead(&mut self, now: Duration, millis: u64) -> Duration {
        let (start, mut taken) =
            (now.saturating_sub(Duration::from_millis(millis)), Duration::ZERO);
        while let Some(gap) = self.gaps.back_mut().filter(|gap| gap.end > start) {
            let covered = gap.end - gap.start.max(start);
            self.breakdown.overhead -= covered;
            taken += covered;
            gap.end -= covered;
            if gap.start == gap.end {
                self.gaps.pop_back();
            }
        }
        taken
    }
}
