//! Measures how long one task is queued and waits. `transitions` updates it, and `timing` reads it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TaskPhase;

/// The times of one task. Its points in time are readings of [`Schedule::elapsed`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stopwatch {
    /// Unlike the others, this is a reading of `RunTiming::contended`.
    ready_at: Option<Duration>,
    waiting_since: Option<Duration>,
    pub(super) split_at: Option<Duration>,
    pub(super) ended_at: Option<Duration>,
    queued: Duration,
    waited: Duration,
    pub(super) has_turn: bool,
}

impl Stopwatch {
    pub(super) fn enter(&mut self, phase: TaskPhase, now: Duration, contended: Duration) {
        self.queued += self.ready_at.map_or(Duration::ZERO, |since| contended - since);
        self.ready_at = (phase == TaskPhase::Ready).then_some(contended);
        self.waited = self.delays(now).1;
        self.waiting_since = (phase == TaskPhase::Waiting).then_some(now);
        self.ended_at = (phase.has_ended() || phase == TaskPhase::Blocked).then_some(now);
        self.has_turn = false;
    }

    /// How long the task has been queued for a seat, and how long it has waited for a person or a signal.
    pub(super) fn delays(&self, now: Duration) -> (Duration, Duration) {
        (self.queued, self.waited + self.waiting_since.map_or(Duration::ZERO, |since| now - since))
    }
}
