//! A failure, and how an internal error is classified as one. Jobs report failures, and the policy of their kind says
//! whether to retry, pause or fail.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::failure_kind::{FailureKind, FailureSource};
use crate::text;

/// Why a task, a check or one of our own steps failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Failure {
    pub kind: FailureKind,
    /// What failed, in one line.
    pub message: String,
    /// The evidence: a check's output, or the end of an agent's stderr.
    pub detail: String,
    /// The first of the tests that failed, if the check named them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failing_tests: Vec<String>,
}

impl Failure {
    pub const MAX_DETAIL_BYTES: usize = 8 << 10;
    const MAX_FAILING_TESTS: usize = 30;

    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        let message = text::one_line(message.as_ref(), 600);
        Self { kind, message, detail: String::new(), failing_tests: Vec::new() }
    }

    pub fn with_failing_tests(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().take(Self::MAX_FAILING_TESTS);
        Self { failing_tests: names.map(|it| text::one_line(it.as_ref(), 200)).collect(), ..self }
    }

    pub fn with_detail(mut self, detail: &str) -> Self {
        self.detail =
            text::truncate_middle(&text::printable(detail.trim_end()), Self::MAX_DETAIL_BYTES);
        self
    }

    /// Whether the machine is at fault and no task is.
    pub fn is_machine_fault(&self) -> bool {
        self.kind.policy().source == FailureSource::Machine
    }

    /// Whether it says nothing about the work, because our own step went wrong.
    pub fn is_internal(&self) -> bool {
        matches!(self.kind.policy().source, FailureSource::OwnStep | FailureSource::Machine)
    }

    /// Whether the fault lies with the agent's account or service, not with the task.
    pub fn is_outage(&self) -> bool {
        self.kind.policy().source == FailureSource::Service
    }
}

/// An error whose message contains this text is classified as [`FailureKind::FullNats`].
pub const NATS_FULL_MESSAGE: &str = "NATS has no room";

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let all = format!("{error:#}");
        let (message, detail) = all.split_once('\n').unwrap_or((&all, ""));
        let is_full = ["No space left on device", "Disk quota exceeded", "Out of diskspace"]
            .iter()
            .any(|phrase| all.contains(phrase));
        let kind = match error.downcast_ref::<KilledBySignal>() {
            Some(_) => FailureKind::Killed,
            None if all.contains(NATS_FULL_MESSAGE) => FailureKind::FullNats,
            None if is_full => FailureKind::FullDisk,
            None => FailureKind::System,
        };
        Self::new(kind, message).with_detail(detail)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.message)?;
        if !self.detail.is_empty() {
            write!(out, "\n{}", self.detail)?;
        }
        Ok(())
    }
}

/// The error for a program that we started and that a signal killed. It becomes [`FailureKind::Killed`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KilledBySignal(pub String);
