//! Measures how long one task is queued, waits and holds a seat. `task_entry` updates it at each change of phase,
//! and `timing` reads it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::task_phase::TaskPhase;

/// The run's two clocks at one moment.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    pub elapsed: Duration,
    /// See `RunTiming::contended`.
    pub contended: Duration,
}

/// The times of one task. Its points in time are readings of [`Schedule::elapsed`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stopwatch {
    /// Unlike the others, this is a reading of `RunTiming::contended`.
    ready_at: Option<Duration>,
    waiting_since: Option<Duration>,
    seated_at: Option<Duration>,
    pub(super) split_at: Option<Duration>,
    pub(super) ended_at: Option<Duration>,
    queued: Duration,
    waited: Duration,
    /// How long the task has held a seat in all, not counting the seat that it holds now.
    pub(super) seat_time: Duration,
    pub(super) has_turn: bool,
}

impl Stopwatch {
    pub(super) fn enter(&mut self, phase: TaskPhase, clock: ClockReading) {
        let ClockReading { elapsed: now, contended } = clock;
        self.seat_time = self.time_in_seat(now);
        self.seated_at = matches!(phase, TaskPhase::Working | TaskPhase::Racing).then_some(now);
        self.queued += self.ready_at.map_or(Duration::ZERO, |since| contended - since);
        self.ready_at = (phase == TaskPhase::Ready).then_some(contended);
        self.waited = self.delays(now).1;
        self.waiting_since = (phase == TaskPhase::Waiting).then_some(now);
        self.ended_at = (phase.has_ended() || phase == TaskPhase::Blocked).then_some(now);
        self.has_turn = false;
    }

    pub(super) fn time_in_seat(&self, now: Duration) -> Duration {
        self.seat_time + self.seated_at.map_or(Duration::ZERO, |since| now - since)
    }

    pub(super) fn has_had_seat(&self) -> bool {
        self.seated_at.is_some() || !self.seat_time.is_zero()
    }

    /// How long the task has been queued for a seat, and how long it has waited for a person or a signal.
    pub(super) fn delays(&self, now: Duration) -> (Duration, Duration) {
        (self.queued, self.waited + self.waiting_since.map_or(Duration::ZERO, |since| now - since))
    }
}
