//! What becomes of work that changes its checks: the author explains it, and `check_changes` says who decides.

use super::{Attempt, Miss, reply};
use crate::checks::Verdict;
use crate::event::{ChangedChecks, CheckChangePolicy, Duty, Failure, FailureKind, Oid, TaskEvent};

/// Starts the finding that asks for an explanation.
pub const UNEXPLAINED: &str = "it changed the checks that judge it";

impl Attempt<'_> {
    /// A `run` command of the user's own may do as it likes. A worker's result is compared by its run.
    pub(super) fn answers_for_changed_checks(&self) -> bool {
        self.assignment.duty == Duty::Work
            && !self.task.is_users_command()
            && self.progress.lease.is_none()
    }

    /// Gives the changes to the checks, if there are any and the work may go on with them.
    pub(super) async fn answer_for_changed_checks(
        &mut self,
        commit: &Oid,
        passed: &[Verdict],
    ) -> Result<Option<ChangedChecks>, Miss> {
        if !self.answers_for_changed_checks() {
            return Ok(None);
        }
        let others: Vec<_> =
            self.assignment.guarded_checks.iter().map(|it| self.confined(it)).collect();
        let found = self.checker().changed_checks(commit, passed, &others).await?;
        let Some((changed, evidence)) = found else { return Ok(None) };
        // A merge repair need not repeat what the author said of the same work.
        let said_before = self.progress.changed_checks.as_ref().filter(|it| it.covers(&changed));
        let reason = reply::reason_for_changed_checks(&self.progress.replies());
        let changed = ChangedChecks {
            reason: reason.or(said_before.and_then(|it| it.reason.clone())),
            ..changed
        };
        self.emit(TaskEvent::ChecksChanged(changed.clone())).await;

        let failure = |lead: &str| {
            let detail = format!("{}\n\n{evidence}", changed.lines().join("\n"));
            Failure::new(FailureKind::Check, format!("{lead}: {changed}")).with_detail(&detail)
        };
        if changed.reason.is_none()
            && !self.progress.was_asked_to_explain
            && !self.task.is_command()
        {
            return Err(Miss::Unexplained(failure(UNEXPLAINED)));
        }
        match self.task.check_changes {
            CheckChangePolicy::Deny => Err(Miss::Fatal(failure(
                "it changed its checks, which `check_changes = \"deny\"` forbids",
            ))),
            CheckChangePolicy::Ask | CheckChangePolicy::Allow => Ok(Some(changed)),
        }
    }
}
