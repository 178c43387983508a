//! Applies the task's `check_changes` policy to work that changes its own checks: the author must explain the change,
//! and the policy says whether the work may go on. `verify` calls it, and `checks::changed_checks` finds the changes.

use super::{Attempt, AttemptError, reply};
use crate::checks::CheckVerdict;
use crate::event::{ChangedChecks, Failure, FailureKind, SeatPurpose, TaskEvent};
use crate::ids::Oid;
use crate::plan::CheckChangePolicy;

/// The start of the message of the finding that asks the author for an explanation.
pub const UNEXPLAINED_PREFIX: &str = "it changed the checks that judge it";

impl Attempt<'_> {
    /// Whether this attempt looks for changes to the checks. The user's own `run` command may change what it likes,
    /// and a worker's result is compared later, by the run that receives it.
    pub(super) fn looks_for_changed_checks(&self) -> bool {
        self.assignment.duty == SeatPurpose::Work
            && !self.task.is_user_command()
            && self.progress.lease.is_none()
    }

    /// Returns the changes to the checks, if there are any. Fails if they lack an explanation or are forbidden.
    pub(super) async fn apply_check_changes_policy(
        &mut self,
        commit: &Oid,
        passed: &[CheckVerdict],
    ) -> Result<Option<ChangedChecks>, AttemptError> {
        if !self.looks_for_changed_checks() {
            return Ok(None);
        }
        let others: Vec<_> =
            self.assignment.guarded_checks.iter().map(|it| self.with_own_confinement(it)).collect();
        let found = self.checker().changed_checks(commit, passed, &others).await?;
        let Some((changed, evidence)) = found else { return Ok(None) };
        // A merge repair need not repeat what the author said of the same work.
        let explained_before =
            self.progress.changed_checks.as_ref().filter(|it| it.covers(&changed));
        let reason = reply::reason_for_changed_checks(&self.progress.replies());
        let changed = ChangedChecks {
            reason: reason.or(explained_before.and_then(|it| it.reason.clone())),
            ..changed
        };
        self.emit(TaskEvent::ChecksChanged(changed.clone())).await;

        let failure = |prefix: &str| {
            let detail = format!("{}\n\n{evidence}", changed.lines().join("\n"));
            Failure::new(FailureKind::Check, format!("{prefix}: {changed}")).with_detail(&detail)
        };
        if changed.reason.is_none()
            && !self.progress.was_asked_to_explain
            && !self.task.is_command()
        {
            return Err(AttemptError::UnexplainedCheckChanges(failure(UNEXPLAINED_PREFIX)));
        }
        match self.task.gates.check_changes {
            CheckChangePolicy::Deny => Err(AttemptError::Fatal(failure(
                "it changed its checks, which `check_changes = \"deny\"` forbids",
            ))),
            CheckChangePolicy::Ask | CheckChangePolicy::Allow => Ok(Some(changed)),
        }
    }
}
