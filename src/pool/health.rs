//! Tracks whether an agent can take more work: rests with exponential backoff, and a circuit breaker. It does no I/O.
//! Seats and attempts report what happens, and the pool asks before it grants a seat.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::event::{AgentEffect, Failure, FailureKind};
use crate::ids::TaskId;
use crate::secrets::Secrets;

const MAX_FAILED_STARTS: u32 = 3;
/// Counted in tasks, so that one task which crashes its agent cannot take the agent from the others.
const MAX_CRASHED_TASKS: usize = 6;

#[derive(Default)]
pub struct AgentHealth {
    /// The latest failure. It is cleared when the agent shows that it works.
    last_failure: Option<Failure>,
    /// Whether the circuit breaker has tripped, so that the agent is not tried again.
    is_disabled: bool,
    rest_until: Option<Instant>,
    rest_count: u32,
    /// Set while one seat tries the agent after a failure. The other seats wait for the result.
    probing: bool,
    failed_starts: u32,
    crashed_tasks: HashSet<TaskId>,
}

/// Why an agent cannot take a task now.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unavailability {
    /// It will be tried again shortly.
    Restarting,
    /// Its service is limiting it, or is overloaded.
    Limited(Failure),
    LoggedOut(Failure),
    /// It keeps dying, or cannot work as configured.
    Broken(Failure),
}

impl Unavailability {
    /// Orders the variants. The lowest is the most likely to recover.
    pub fn severity(&self) -> u8 {
        match self {
            Self::Restarting => 0,
            Self::Limited(_) => 1,
            Self::LoggedOut(_) => 2,
            Self::Broken(_) => 3,
        }
    }

    /// The value of `health` in JSON output.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Restarting | Self::Limited(_) => "resting",
            Self::LoggedOut(_) => "logged_out",
            Self::Broken(_) => "broken",
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Restarting => None,
            Self::Limited(failure) | Self::LoggedOut(failure) | Self::Broken(failure) => {
                Some(failure)
            }
        }
    }

    pub fn redacted(mut self, secrets: &Secrets) -> Self {
        if let Self::Limited(failure) | Self::LoggedOut(failure) | Self::Broken(failure) = &mut self
        {
            failure.message = secrets.redact(&failure.message).into();
            failure.detail = crate::text::tail(&secrets.redact(&failure.detail), 500).into();
        }
        self
    }
}

impl AgentHealth {
    pub fn admits(&self, now: Instant) -> bool {
        self.is_available(now) && !self.probing
    }

    pub fn is_available(&self, now: Instant) -> bool {
        !self.is_disabled && self.rests_until(now).is_none()
    }

    /// Resets an agent that was given up on. An agent that only rests keeps resting.
    pub fn reset_if_disabled(&mut self) {
        if self.is_disabled {
            *self = Self::default();
        }
    }

    pub fn admit(&mut self) {
        self.probing = self.last_failure.is_some();
    }

    pub fn end_probe(&mut self) {
        self.probing = false;
    }

    pub fn rest_no_later_than(&mut self, latest: Instant) {
        self.rest_until = self.rest_until.map(|until| until.min(latest));
    }

    pub fn rests_until(&self, now: Instant) -> Option<Instant> {
        self.rest_until.filter(|&until| until > now && !self.is_disabled)
    }

    pub fn unavailability(&self) -> Option<Unavailability> {
        let failure = self.last_failure.clone()?;
        Some(match failure.kind {
            FailureKind::Login => Unavailability::LoggedOut(failure),
            _ if self.is_disabled => Unavailability::Broken(failure),
            _ if failure.is_outage() => Unavailability::Limited(failure),
            _ => Unavailability::Restarting,
        })
    }

    pub fn session_opened(&mut self) {
        self.failed_starts = 0;
        if self.last_failure.as_ref().is_some_and(|last_failure| !last_failure.is_outage()) {
            self.model_answered();
        }
    }

    /// Ends a probe, so that other seats may start. The backoff count stays, as a limit may strike again in this turn.
    pub fn model_answered(&mut self) {
        if self.probing && !self.is_disabled {
            (self.last_failure, self.probing) = (None, false);
        }
    }

    pub fn turn_finished(&mut self, now: Instant) {
        // A turn that began before a limit or a logout proves nothing about now.
        let is_logged_out = matches!(self.unavailability(), Some(Unavailability::LoggedOut(_)));
        if self.rests_until(now).is_none() && !is_logged_out {
            *self = Self::default();
        }
    }

    pub fn start_failed(&mut self, failure: &Failure, now: Instant, jitter: f64) {
        // Seats that fail together count once.
        if !failure.is_outage() && self.rests_until(now).is_none() {
            self.failed_starts += 1;
        }
        self.record_failure(failure, now, jitter);
    }

    pub fn turn_failed(&mut self, task: &TaskId, failure: &Failure, now: Instant, jitter: f64) {
        if failure.kind.policy().agent == AgentEffect::Restart {
            self.crashed_tasks.insert(task.clone());
        }
        self.record_failure(failure, now, jitter);
    }

    /// Starts a rest or trips the circuit breaker. `jitter` is in `0..1`.
    fn record_failure(&mut self, failure: &Failure, now: Instant, jitter: f64) {
        if self.is_disabled {
            return;
        }
        self.last_failure = Some(failure.clone());
        self.is_disabled = failure.kind.policy().agent == AgentEffect::Disable
            || self.failed_starts >= MAX_FAILED_STARTS
            || self.crashed_tasks.len() >= MAX_CRASHED_TASKS;
        if self.rests_until(now).is_none() {
            let (first, max) = if failure.is_outage() { (5.0, 300.0) } else { (0.2, 2.0) };
            let seconds = f64::min(first * 2_f64.powi(self.rest_count.min(16) as i32), max);
            self.rest_until = Some(now + Duration::from_secs_f64(seconds * (1.0 + jitter / 4.0)));
            self.rest_count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_double_and_one_seat_probes() {
        let (mut health, mut now) = (AgentHealth::default(), Instant::now());
        let task = TaskId::new("a");
        let limit = Failure::new(FailureKind::Quota, "429");
        for seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
            health.turn_failed(&task, &limit, now, 0.0);
            health.turn_failed(&task, &limit, now, 0.0);
            health.end_probe();
            assert_eq!(health.rests_until(now), Some(now + Duration::from_secs(seconds)));
            now += Duration::from_secs(seconds);
            assert!(health.admits(now));
            health.admit();
            assert!(!health.admits(now));
        }
        health.turn_finished(now);
        health.admit();
        assert!(health.admits(now));
    }

    #[test]
    fn one_task_cannot_trip_the_breaker_but_six_do() {
        let (mut health, now) = (AgentHealth::default(), Instant::now());
        let crash = Failure::new(FailureKind::Crash, "died");
        for task in ["a", "a", "a", "a", "a", "a", "b", "c", "d", "f"] {
            health.turn_failed(&TaskId::new(task), &crash, now, 0.0);
        }
        assert!(matches!(health.unavailability(), Some(Unavailability::Restarting)));
        health.turn_failed(&TaskId::new("e"), &crash, now, 0.0);
        assert!(matches!(health.unavailability(), Some(Unavailability::Broken(_))));
    }
}
