//! The steps of the jobs that work in rounds. A round is one or more turns and a judgement of their result. If that is
//! a finding, another round may follow.

use super::agent_turn::{self, TurnResult};
use super::outcome::AttemptError;
use super::reply;
use super::state::Attempt;
use crate::event::{AgentEffect, Failure, FailureKind, TaskEvent};
use crate::progress::AttemptStage;

/// Has an author or a planner take turns, from `stage` on, until one has ended and no mail needs another. Returns the
/// outage that the last reply may describe.
pub async fn take_turns(
    attempt: &mut Attempt<'_>,
    mut stage: AttemptStage,
    take_turn: impl AsyncFn(&mut Attempt<'_>, AttemptStage) -> Result<TurnResult, AttemptError>,
) -> Result<Option<FailureKind>, AttemptError> {
    let mut outage = None;
    loop {
        if stage == AttemptStage::Checks {
            if !attempt.context.mailbox.borrow().needs_turn() {
                break;
            }
            stage = AttemptStage::Mail;
        }
        // The agent is on another machine, and gets its next turn there.
        if attempt.seat.is_check_only {
            return Err(AttemptError::Interrupted(None));
        }
        (stage, outage) = match take_turn(attempt, stage).await? {
            TurnResult::Replied { suspected_outage } => (AttemptStage::Checks, suspected_outage),
            TurnResult::InterruptedByMail => (AttemptStage::Mail, None),
        };
    }
    match reply::blocked_question(&attempt.progress.turn.reply) {
        Some(question) => Err(AttemptError::Blocked(question)),
        None => Ok(outage),
    }
}

/// Adds the likely cause to a finding, or replaces the finding with the outage that the reply described.
///
/// Some agents give a quota or login error as their reply. It is believed only here, where the round has failed anyway.
pub fn explain_finding(
    attempt: &Attempt,
    error: AttemptError,
    suspected_outage: Option<FailureKind>,
) -> AttemptError {
    let reply = &attempt.progress.turn.reply;
    match (error, suspected_outage) {
        (AttemptError::Finding(_), Some(kind)) => agent_turn::outage(attempt, kind, reply),
        (AttemptError::Finding(failure), None) => {
            AttemptError::Finding(attempt.seat.explain(failure, reply))
        }
        (error, _) => error,
    }
}

/// Handles the error of a round that counts against the task's retries. `Ok` means that another round follows.
pub async fn retry_after(
    attempt: &mut Attempt<'_>,
    error: AttemptError,
) -> Result<(), AttemptError> {
    match error {
        AttemptError::UnexplainedCheckChanges(failure) => {
            attempt.emit(TaskEvent::ExplanationAsked { failure: attempt.redact(failure) }).await;
            Ok(())
        }
        AttemptError::Finding(failure) => {
            let must_restart = failure.kind.policy().agent == AgentEffect::Restart;
            let may_try_again = attempt.progress.tries.may_fix_finding(attempt.task);
            raise_finding(attempt, failure, may_try_again).await?;
            // The pool decides when the agent restarts, or that the next in the list takes over.
            if must_restart { Err(AttemptError::Interrupted(None)) } else { Ok(()) }
        }
        error => Err(error),
    }
}

/// Records a finding for the next round to fix. It is fatal if there may be none, or if the machine is at fault.
pub async fn raise_finding(
    attempt: &mut Attempt<'_>,
    failure: Failure,
    may_try_again: bool,
) -> Result<(), AttemptError> {
    let failure = attempt.redact(failure);
    if !may_try_again || attempt.seat.workspace.machine_fault(&failure).is_some() {
        return Err(AttemptError::Fatal(failure));
    }
    attempt.emit(TaskEvent::FindingRaised { failure }).await;
    Ok(())
}
