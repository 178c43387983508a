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

    /// If it shows that we could not do a step, or start a program, for lack of a resource: the machine's fault that
    /// it is. What a program says once it runs does not count, since its own code may have used the resource up.
    pub fn as_lack_of_resources(&self) -> Option<Self> {
        let is_own_words = self.is_internal() || self.message.starts_with("cannot start ");
        let is_about_a_start = |line: &str| {
            line.starts_with("cannot start ") || FAILED_STARTS.iter().any(|it| line.contains(it))
        };
        let lines = [self.message.as_str()].into_iter().chain(self.detail.lines());
        let mut lines = lines.filter(|line| is_own_words || is_about_a_start(line));
        let cause = lines.find(|line| LACKS.iter().any(|lack| line.contains(lack)))?;
        let remedy = "raise the limit on open files, processes or memory, or lower --jobs";
        Some(Self::new(FailureKind::Machine, format!("{}; {remedy}", text::one_line(cause, 400))))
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

/// How the system, git and bash say that there are no file descriptors, memory or processes left.
const LACKS: [&str; 5] = [
    "Too many open files",
    "Cannot allocate memory",
    "Out of memory",
    "Resource temporarily unavailable",
    "Error 24",
];
/// How bash, the loader and our supervisor say that they could not start something.
const FAILED_STARTS: [&str; 3] =
    ["bash: fork: ", "while loading shared libraries", "failed to spawn thread"];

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
        let failure = Self::new(kind, message).with_detail(detail);
        failure.as_lack_of_resources().unwrap_or(failure)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lack_that_stops_us_or_a_start_is_the_machines_fault() {
        let own = Failure::from(anyhow::anyhow!("`git add` failed: Too many open files"));
        assert_eq!(own.kind, FailureKind::Machine);
        for (output, is_machines) in [
            ("bash: fork: retry: Resource temporarily unavailable", true),
            ("cannot start bash: Cannot allocate memory (os error 12)", true),
            ("test_leak FAILED: OSError: Too many open files", false),
        ] {
            let failure = Failure::new(FailureKind::Check, "`make` failed").with_detail(output);
            assert_eq!(failure.as_lack_of_resources().is_some(), is_machines, "{output}");
        }
    }
}
