//! Failures and their kinds, and how an internal error is classified as one. Jobs report them, and `schedule` decides
//! by the kind whether to retry, pause or fail.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// Why a task, a check or one of our own steps failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// What failed, in one line.
    pub message: String,
    /// The evidence: a check's output, or the end of an agent's stderr.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Login,
    Quota,
    Overload,
    Crash,
    Timeout,
    Refusal,
    /// The work failed the audit, `outputs` or `verify`, or the command of a `run` task failed.
    Check,
    Merge,
    /// A reviewing agent or a person rejected the work.
    Review,
    /// The agent cannot work as configured, for example with the model that was asked for.
    Config,
    /// Any other error that the agent reported.
    Agent,
    /// Git, the disk or the workspace's setup failed.
    System,
    /// The disk is full. No task is at fault, so the run pauses and can be resumed.
    FullDisk,
    /// A signal killed a git process that we started. The run pauses, as for a full disk.
    Killed,
    /// NATS has no room left. The run pauses, but unlike with a full disk, the turn before the failure still counts.
    FullNats,
}

impl FailureKind {
    /// Whether the work itself was rejected, by a check, the merge queue or a review.
    pub fn is_work_rejected(self) -> bool {
        matches!(self, Self::Check | Self::Merge | Self::Review)
    }
}

impl Failure {
    const MAX_DETAIL_BYTES: usize = 8 << 10;

    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: text::one_line(message.as_ref(), 600), detail: String::new() }
    }

    pub fn with_detail(mut self, detail: &str) -> Self {
        self.detail =
            text::truncate_middle(&text::printable(detail.trim_end()), Self::MAX_DETAIL_BYTES);
        self
    }

    /// Whether the machine is at fault and no task is, so that the run should pause.
    pub fn is_machine_fault(&self) -> bool {
        matches!(self.kind, FailureKind::FullDisk | FailureKind::Killed | FailureKind::FullNats)
    }

    /// Whether it says nothing about the work, because our own step went wrong.
    pub fn is_internal(&self) -> bool {
        self.kind == FailureKind::System || self.is_machine_fault()
    }

    /// Whether the fault lies with the agent's account or service, not with the task.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind, FailureKind::Login | FailureKind::Quota | FailureKind::Overload)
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
#[derive(Debug)]
pub struct KilledBySignal(pub String);

impl fmt::Display for KilledBySignal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for KilledBySignal {}
