//! Applies the task's `check_changes` policy to work that changes its own checks: the author must explain the change,
//! and the policy says whether the work may go on. `stages` calls it, and `checks::changed_checks` finds the changes.

use super::run_checks::with_own_confinement;
use crate::attempt::outcome::AttemptError;
use crate::attempt::reply;
use crate::attempt::state::Attempt;
use crate::checks::CheckVerdict;
use crate::event::{ChangedChecks, Failure, FailureKind, TaskEvent};
use crate::ids::Oid;
use crate::plan::CheckChangePolicy;

/// Returns the changes to the checks, if there are any. Fails if they lack an explanation or are forbidden.
pub async fn apply_check_changes_policy(
    attempt: &mut Attempt<'_>,
    commit: &Oid,
    passed: &[CheckVerdict],
) -> Result<Option<ChangedChecks>, AttemptError> {
    if !attempt.looks_for_changed_checks() {
        return Ok(None);
    }
    let others: Vec<_> = attempt
        .assignment
        .guarded_checks
        .iter()
        .map(|it| with_own_confinement(attempt, it))
        .collect();
    let found = attempt.checker().changed_checks(commit, passed, &others).await?;
    let Some((changed, evidence)) = found else { return Ok(None) };
    // A merge repair need not repeat what the author said of the same work.
    let explained_before =
        attempt.progress.checks.changed.as_ref().filter(|it| it.covers(&changed));
    let reason = reply::reason_for_changed_checks(&attempt.progress.replies());
    let changed = ChangedChecks {
        reason: reason.or(explained_before.and_then(|it| it.reason.clone())),
        ..changed
    };
    attempt.emit(TaskEvent::ChecksChanged(changed.clone())).await;

    let failure = |prefix: &str| {
        let detail = format!("{}\n\n{evidence}", changed.lines().join("\n"));
        Failure::new(FailureKind::Check, format!("{prefix}: {changed}")).with_detail(&detail)
    };
    if changed.reason.is_none()
        && !attempt.progress.tries.was_asked_to_explain
        && !attempt.task.is_command()
    {
        return Err(AttemptError::UnexplainedCheckChanges(failure(
            "it changed the checks that judge it",
        )));
    }
    match attempt.task.gates.check_changes {
        CheckChangePolicy::Deny => Err(AttemptError::Fatal(failure(
            "it changed its checks, which `check_changes = \"deny\"` forbids",
        ))),
        CheckChangePolicy::Ask | CheckChangePolicy::Allow => Ok(Some(changed)),
    }
}
