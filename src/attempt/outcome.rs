//! The ways in which a job can end, and the event that records each. Every job returns an [`AttemptResult`].

use std::sync::Arc;

use super::state::Attempt;
use crate::event::{CheckFault, Failure, Receipt, TaskEvent};
use crate::ids::Oid;
use crate::plan::{Task, TaskParts};
use crate::process::StepError;

pub type AttemptResult = Result<AttemptOutcome, AttemptError>;

/// What a job has achieved.
pub enum AttemptOutcome {
    /// The work has passed its checks.
    Checked(Arc<Receipt>),
    /// A goal was planned, or the items of a group were listed.
    Split(TaskParts),
    Reviewed {
        reviewer: String,
        objection: Option<Failure>,
    },
    /// The task's checks pass on the tip, so it has nothing to do.
    StillPasses,
    SkipChecked {
        command: String,
        passed: bool,
        base: Option<Oid>,
    },
    /// The task had landed, and its checks fail on the tip.
    NoLongerPasses(Failure),
    /// The agent's reply to the user's question.
    Answered(String),
}

/// Why a job, or one round of it, did not succeed.
pub enum AttemptError {
    /// The work was rejected, and the author may fix it.
    Finding(Failure),
    /// The author must undo or explain its changes to the checks, which costs no retry.
    UnexplainedCheckChanges(Failure),
    /// A check is red, and that may be the plan's fault.
    BrokenCheck(CheckFault),
    /// No further attempt would help.
    Fatal(Failure),
    /// The task gives up its seat, because it was stopped or its agent cannot go on.
    Interrupted(Option<Failure>),
    /// The agent replied `BLOCKED:`, with this question for the person.
    Blocked(String),
}

impl AttemptOutcome {
    pub fn into_event(self, task: &Task) -> TaskEvent {
        match self {
            Self::Checked(receipt) => TaskEvent::TaskChecked { receipt },
            Self::Split(parts) => {
                TaskEvent::TaskSplit { spec: task.parts_hash(), parts: Arc::new(parts) }
            }
            Self::Reviewed { reviewer, objection } => {
                TaskEvent::ReviewFinished { reviewer, objection }
            }
            Self::StillPasses => {
                TaskEvent::TaskLanded { commit: None, spec: task.spec.hash(), position: None }
            }
            Self::SkipChecked { command, passed, base } => {
                TaskEvent::SkipChecked { command, passed, base }
            }
            Self::NoLongerPasses(failure) => TaskEvent::TaskReopened { failure: Some(failure) },
            Self::Answered(reply) => TaskEvent::TurnEnded { reply },
        }
    }
}

impl AttemptError {
    /// The failure with which the task's log ends, if there is one.
    pub fn failure_to_log(&self) -> Option<&Failure> {
        match self {
            Self::Finding(failure) | Self::Fatal(failure) => Some(failure),
            Self::Interrupted(failure) => failure.as_ref(),
            Self::UnexplainedCheckChanges(_) | Self::BrokenCheck(_) | Self::Blocked(_) => None,
        }
    }

    /// The attempt's last event. A failure that the machine explains, as a full disk does, only interrupts the task.
    pub fn into_event(self, attempt: &Attempt) -> TaskEvent {
        let machine_fault = |failure: &Failure| {
            let failure = attempt.seat.workspace.machine_fault(failure)?;
            Some(TaskEvent::TaskInterrupted { failure: Some(failure) })
        };
        match self {
            Self::BrokenCheck(fault) => machine_fault(&fault.failure).unwrap_or_else(|| {
                TaskEvent::CheckFaulted(CheckFault {
                    failure: attempt.redact(fault.failure),
                    ..fault
                })
            }),
            Self::Finding(failure)
            | Self::UnexplainedCheckChanges(failure)
            | Self::Fatal(failure) => machine_fault(&failure)
                .unwrap_or_else(|| TaskEvent::TaskFailed { failure: attempt.redact(failure) }),
            Self::Interrupted(failure) => {
                let failure = failure.map(|it| it.as_lack_of_resources().unwrap_or(it));
                TaskEvent::TaskInterrupted { failure: failure.map(|it| attempt.redact(it)) }
            }
            Self::Blocked(question) => TaskEvent::TaskBlocked { question },
        }
    }
}

impl From<anyhow::Error> for AttemptError {
    fn from(error: anyhow::Error) -> Self {
        StepError::from(error).into()
    }
}

impl From<StepError> for AttemptError {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Stopped => Self::Interrupted(None),
            StepError::Failed(failure) if failure.is_internal() => Self::Fatal(failure),
            StepError::Failed(failure) => Self::Finding(failure),
        }
    }
}
