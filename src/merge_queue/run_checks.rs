//! Runs checks on the commits of a branch, in the merge queue's own worktree or in a clean one. Landing and the final check both use it.

use anyhow::Result;

use super::{FailedCheck, MergeCandidate, MergeQueue};
use crate::checks::{CheckDeduplicator, CheckOutcome, Checker, ProjectFiles};
use crate::event::{Event, FailureKind, RunEvent, flaky_warning};
use crate::ids::Oid;
use crate::plan::{Check, CheckChangePolicy, WriteScope};
use crate::process::StepError;
use crate::text;
use crate::workspace::{Reuse, Workspace};

/// How often a list of checks is run to confirm a failure, if a different one fails each time.
const MAX_CONFIRMATIONS: usize = 3;

/// A commit to check.
#[derive(Clone, Copy)]
pub struct CheckTarget<'a> {
    pub commit: &'a Oid,
    /// The commit that the work started from, which commands get as `ORCHESTRATE_BASE`.
    pub since: &'a Oid,
    /// What its worktree may start with. [`Reuse::TasksWork`] stands for the merge queue's own worktree, with the
    /// ignored files of earlier checks. Any other is a clean one.
    pub reuse: Reuse,
    /// The task's own branch that the commit is for. `None` for the run's.
    pub branch: Option<&'a str>,
}

impl<'a> CheckTarget<'a> {
    pub fn warm(commit: &'a Oid, since: &'a Oid) -> Self {
        Self { commit, since, reuse: Reuse::TasksWork, branch: None }
    }

    pub fn clean(commit: &'a Oid, since: &'a Oid) -> Self {
        Self { commit, since, reuse: Reuse::LandedWork, branch: None }
    }

    /// The target for the tip of a task's own branch.
    pub fn own_branch(candidate: &'a MergeCandidate, commit: &'a Oid, since: &'a Oid) -> Self {
        Self { branch: Some(&candidate.branch.name), ..Self::clean(commit, since) }
    }

    pub(super) fn is_clean(self) -> bool {
        self.reuse != Reuse::TasksWork
    }
}

impl MergeQueue {
    /// Checks out the target, runs `setup`, and runs `checks` up to the first that fails.
    pub(super) async fn check(
        &self,
        target: CheckTarget<'_>,
        checks: &[Check],
    ) -> Result<Option<FailedCheck>, StepError> {
        if checks.is_empty() {
            return Ok(None);
        }
        let check_in = async |workspace: &mut Workspace| {
            let mut failed = self.prepare(workspace, target, checks).await?;
            if failed.is_none() {
                failed = self.run_checks(workspace, checks, Some(target)).await?;
            }
            if failed.is_none() {
                self.record_pass(target, checks).await?;
            }
            Ok(failed)
        };
        if !target.is_clean() {
            return check_in(&mut *self.workspace.lock().await).await;
        }
        let mut workspace = self.baselines.factory.new_workspace(target.reuse);
        let outcome = check_in(&mut workspace).await;
        close_clean_workspace(&mut workspace, &outcome).await?;
        outcome
    }

    /// Checks out the target and runs `setup`. If that fails, it counts as a failure of the first of `checks`.
    pub(super) async fn prepare(
        &self,
        workspace: &mut Workspace,
        target: CheckTarget<'_>,
        checks: &[Check],
    ) -> Result<Option<FailedCheck>, StepError> {
        self.log.write(&format!("\n=== Checking {}", target.commit));
        match self.checker(Some(target)).prepare(workspace, target.commit, None).await {
            Err(StepError::Failed(failure)) if !failure.is_internal() => {
                Ok(Some(FailedCheck { check: checks[0].clone(), failure, cannot_run: false }))
            }
            prepared => prepared.map(|()| None),
        }
    }

    /// Like [`Self::check`], unless the list has passed already. A check must fail twice to count, because a task will
    /// be blamed for the failure.
    pub(super) async fn check_and_confirm(
        &self,
        target: CheckTarget<'_>,
        checks: &[Check],
    ) -> Result<Option<FailedCheck>, StepError> {
        if self.has_passed(target, checks).await? {
            return Ok(None);
        }
        let failed = self.check(target, checks).await?;
        self.confirm(target, checks, failed).await
    }

    /// Runs `checks` again after one of them has `failed`, until they all pass or one has failed twice.
    pub(super) async fn confirm(
        &self,
        mut target: CheckTarget<'_>,
        checks: &[Check],
        mut failed: Option<FailedCheck>,
    ) -> Result<Option<FailedCheck>, StepError> {
        if target.is_clean() {
            // The fault may lie in what was reused.
            target.reuse = Reuse::Nothing;
        }
        let mut failed_once: Vec<Check> = Vec::new();
        while let Some(latest) = failed {
            if latest.cannot_run
                || latest.failure.kind == FailureKind::Timeout
                || failed_once.contains(&latest.check)
                || failed_once.len() == MAX_CONFIRMATIONS
            {
                return Ok(Some(latest));
            }
            failed_once.push(latest.check);
            failed = self.check(target, checks).await?;
        }
        for check in failed_once {
            self.reporter.emit(Event::warning(flaky_warning(&check.command))).await;
        }
        Ok(None)
    }

    /// Runs `checks` in a prepared workspace, up to the first that fails. `target` is `None` in a shared folder.
    pub(super) async fn run_checks(
        &self,
        workspace: &Workspace,
        checks: &[Check],
        target: Option<CheckTarget<'_>>,
    ) -> Result<Option<FailedCheck>, StepError> {
        let commit = target.map(|it| it.commit);
        for check in checks {
            let mut checker = self.checker(target);
            // Before a landing, a task's own checks have just been compared in its seat.
            checker.compares_tests &=
                check.owner.is_none() || target.is_some_and(|it| it.is_clean());
            let verdict = checker.judge(workspace, commit, check).await?;
            let mut failure = verdict.failure();
            if let Some(commit) = commit.filter(|_| failure.is_none() && checker.compares_tests) {
                failure = checker.vanished_tests(commit, &verdict).await?;
            }
            let cannot_run = matches!(verdict.outcome, CheckOutcome::CannotRun(_));
            let mut result = verdict.result;
            result.passed = failure.is_none();
            self.reporter.emit(RunEvent::BranchChecked { commit: commit.cloned(), result }).await;
            if let Some(failure) = failure {
                self.log.write(&text::one_line(&failure.message, 1000));
                return match workspace.machine_fault(&failure) {
                    Some(fault) => Err(fault.into()),
                    None => Ok(Some(FailedCheck { check: check.clone(), failure, cannot_run })),
                };
            }
        }
        Ok(None)
    }

    /// Removes from `checks` the duplicates, and those that have `passed` on the files of `commit`.
    pub(super) async fn distinct(
        &self,
        checks: Vec<Check>,
        passed: &[Check],
        commit: &Oid,
    ) -> Result<Vec<Check>> {
        let repo = self.run_branch().repo;
        let deduplicator =
            CheckDeduplicator::of(checks.iter().chain(passed), ProjectFiles::Commit(&repo, commit))
                .await?;
        Ok(deduplicator.distinct(checks, passed))
    }

    /// Decides whether a test that stops running fails a check. It does not if a candidate may remove tests: the
    /// user's own command, a task with `check_changes = "allow"`, or one whose changes to the checks are on record.
    pub(super) fn set_compares_tests<'a>(
        &mut self,
        candidates: impl IntoIterator<Item = &'a MergeCandidate>,
    ) {
        let may_remove_tests = |MergeCandidate { task, progress, .. }: &MergeCandidate| {
            (task.is_user_command() && progress.may_have_changes())
                || task.gates.check_changes == CheckChangePolicy::Allow
                || progress.checks.changed.is_some()
        };
        self.compares_tests = !candidates.into_iter().any(may_remove_tests);
    }

    fn checker(&self, target: Option<CheckTarget<'_>>) -> Checker<'_> {
        let branch = match target {
            Some(target) => target.branch.map_or_else(|| self.run.branch(), str::to_owned),
            None => String::new(),
        };
        Checker {
            run: &self.run,
            branch,
            base: target.map(|it| it.since.clone()),
            workspace_settings: &self.plan.workspace,
            untouched_base: self.run_branch.as_ref().map(|run_branch| &run_branch.base),
            profile: self.profile.as_ref(),
            scope: WriteScope::new(None, &[]),
            reruns: self.plan.merge.reruns,
            confirms_in_place: false,
            compares_tests: self.compares_tests,
            baselines: &self.baselines,
            log: &self.log,
            stop: &self.stop,
        }
    }
}

/// Keeps what a clean workspace has built only if its checks have passed, since what failed may never land.
pub(super) async fn close_clean_workspace(
    workspace: &mut Workspace,
    outcome: &Result<Option<FailedCheck>, StepError>,
) -> Result<()> {
    match outcome {
        Ok(None) => workspace.release().await,
        _ => workspace.remove().await,
    }
}
