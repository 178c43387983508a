//! Puts the saved work through the audit and its checks, and writes its receipt. The attempt's main loop calls it
//! after each turn. It also checks again a task that has already landed.

use std::sync::Arc;

use super::{Attempt, AttemptError, GitBase, reply};
use crate::checks::{CheckOutcome, CheckVerdict, Checker};
use crate::event::{
    CheckFault, CheckFaultCause, Event, Failure, FailureKind, Receipt, SandboxRecord, TaskEvent,
};
use crate::ids::Oid;
use crate::plan::Check;
use crate::progress::SharedCheckState;
use crate::sandbox::{Profile, Role};
use crate::text;
use crate::workspace::Workspace;

const MAX_FILES_LISTED: usize = 100;
/// How often the files that a check rewrites are added to the work. A formatter and a hook that fixes files may each
/// need a round. A check that still rewrites files after that would never stop.
const MAX_REWRITES: usize = 3;

impl<'a> Attempt<'a> {
    /// Checks the work. The session stays open for feedback, so the agent's messages must be read meanwhile.
    pub(super) async fn check_while_draining_agent(&mut self) -> Result<TaskEvent, AttemptError> {
        let mut client = self.seat.client.take();
        let drain = async {
            while let Some(client) = &mut client
                && client.next().await.is_ok()
            {}
            std::future::pending().await
        };
        let checked = tokio::select! {
            checked = self.check() => checked,
            never = drain => never,
        };
        self.seat.client = client;
        checked.map(|receipt| TaskEvent::TaskChecked { receipt: Arc::new(receipt) })
    }

    /// Runs the task's checks on the tip: for a task that landed before, or a goal whose parts have.
    pub(super) async fn recheck(&mut self) -> Result<TaskEvent, AttemptError> {
        let checking = async {
            let tip = self.git_base.as_ref().map(|it| it.base.clone());
            let (missing, _) = self.missing_outputs(tip.as_ref()).await?;
            if !missing.is_empty() {
                return Err(AttemptError::Finding(Failure::new(
                    FailureKind::Check,
                    format!("outputs are missing: {}", text::format_list(missing, 10)),
                )));
            }
            let checks: Vec<_> = self.task.checks().collect();
            let verdicts = self.run_checks(&self.seat.workspace, tip.as_ref(), &checks).await?;
            self.require_pass(&verdicts, tip.as_ref()).await
        };
        match checking.await {
            Ok(()) => {
                if let Some(group) = self.task.parent_group() {
                    let redo = text::shell_quote(group.as_str());
                    let warning = format!(
                        "the items of `{group}` that landed before it changed were only checked \
                         again; --redo {redo} does them anew"
                    );
                    self.context.reporter.emit(Event::warning(warning)).await;
                }
                Ok(TaskEvent::TaskLanded {
                    commit: None,
                    spec: self.task.spec.hash(),
                    position: None,
                })
            }
            Err(AttemptError::Finding(failure)) if !self.task.is_goal() => {
                Ok(TaskEvent::TaskReopened { failure: Some(failure) })
            }
            Err(error) => Err(error),
        }
    }

    /// Runs the audit and every kind of check on the saved work, and builds the receipt.
    async fn check(&mut self) -> Result<Receipt, AttemptError> {
        let task = self.task;
        let (mut files, mut passed) = self.check_until_stable().await?;
        let (mut proved_by, mut changed_checks) = (None, None);
        if let Some(commit) = self.work_commit() {
            self.check_without_ignored_files(&commit).await?;
            proved_by = self.prove(&commit, &files).await?;
            // A check that this task broke in a clean worktree must now pass in a clean one.
            let owed: Vec<_> = self
                .progress
                .broken_checks
                .iter()
                .map(|it| self.with_own_confinement(it))
                .collect();
            let verdicts = self.check_in_clean_worktree(&commit, &owed).await?;
            self.require_pass(&verdicts, Some(&commit)).await?;
            passed.extend(
                verdicts.into_iter().filter(|it| !task.spec.verify.contains(&it.check.command)),
            );
            changed_checks = self.apply_check_changes_policy(&commit, &passed).await?;
        }
        self.warn_of_unnamed_tests(&passed).await;

        let more_files = files.len().saturating_sub(MAX_FILES_LISTED);
        files.truncate(MAX_FILES_LISTED);
        let read_first = task.spec.read_first.iter().filter(|_| !task.is_command());
        Ok(Receipt {
            files,
            more_files,
            verified: passed.iter().map(|verdict| verdict.check.command.clone()).collect(),
            known_failures: passed.iter().flat_map(|it| it.result.known_failures.clone()).collect(),
            proved_by,
            changed_checks,
            sandbox: self.sandbox_record(),
            pointers: read_first
                .map(|path| (path.clone(), self.progress.pointers_read.contains(path)))
                .collect(),
            ..reply::parse_receipt(&self.progress.replies(), task)
        })
    }

    /// The receipt's record of the sandbox policy and the hosts. `None` if the task is not sandboxed.
    fn sandbox_record(&self) -> Option<SandboxRecord> {
        let profile = self.profile().filter(|_| !self.runs_as_user())?;
        let Workspace { host_log, .. } = &self.seat.workspace;
        let project = &self.seat.workspace.factory().sandbox;
        let access = &self.assignment.workspace.access;
        let policy = match self.seat.agent_pool() {
            Some(agent_pool) => project.policy(Role::Agent, &agent_pool.sandbox.terminals, access),
            None => project.policy(Role::Command, profile, access),
        };
        Some(SandboxRecord {
            policy: policy.hash(),
            allowed_hosts: host_log.allowed(),
            refused_hosts: host_log.refused(),
        })
    }

    /// Audits the work and runs its own checks. Returns the changed files and the verdicts, all of which are passes.
    ///
    /// A pass counts only for the files that land. So the files that a check rewrites are added to the work, and the
    /// audit and the checks run again.
    async fn check_until_stable(
        &mut self,
    ) -> Result<(Vec<String>, Vec<CheckVerdict>), AttemptError> {
        let own: Vec<_> = self.task.checks().collect();
        let mut rewrites: Vec<Failure> = Vec::new();
        loop {
            let (files, commit) = (self.changed_files().await?, self.work_commit());
            self.audit(commit.as_ref(), &files).await.map_err(|error| {
                match (error, rewrites.last()) {
                    (AttemptError::Finding(failure), Some(rewrite)) => {
                        AttemptError::Finding(Failure {
                            message: format!("{}, so {}", rewrite.message, failure.message),
                            ..failure
                        })
                    }
                    (error, _) => error,
                }
            })?;
            if let Some(commit) = commit.as_ref().filter(|_| !own.is_empty()) {
                // A check sees the work as a commit, as it will in the merge queue and at the end.
                self.seat.workspace.worktree().set_head(commit, commit).await?;
                self.provision(commit).await?;
            }
            let verdicts = self.run_checks(&self.seat.workspace, commit.as_ref(), &own).await?;
            match verdicts.last().map(|verdict| (&verdict.outcome, verdict.failure())) {
                Some((CheckOutcome::Rewrote { tree, .. }, Some(rewrite)))
                    if rewrites.len() < MAX_REWRITES =>
                {
                    self.context.log.write(&format!("{}. That joins the work.", rewrite.message));
                    rewrites.push(rewrite);
                    self.replace_work(tree).await?;
                }
                _ => {
                    self.require_pass(&verdicts, commit.as_ref()).await?;
                    return Ok((files, verdicts));
                }
            }
        }
    }

    async fn warn_of_unnamed_tests(&self, passed: &[CheckVerdict]) {
        let reports = &self.task.gates.tests.report;
        let warning = if reports.is_empty() {
            let Some(verdict) = passed.iter().find(|it| it.lacks_test_names) else { return };
            let command = text::one_line(&verdict.check.command, 200);
            format!(
                "the tests of `{command}` are not known by name; have it write JUnit XML, and set `test_report`"
            )
        } else if passed.is_empty() || passed.iter().any(CheckVerdict::has_test_report) {
            return;
        } else {
            format!(
                "no check wrote the `test_report` {}, so its tests are not known by name",
                text::format_list(reports, 5)
            )
        };
        self.context.reporter.emit(Event::warning(warning)).await;
    }

    /// Saves `tree` as the task's work, and checks it out.
    async fn replace_work(&mut self, tree: &Oid) -> Result<(), AttemptError> {
        let GitBase { repo, base } =
            self.git_base.as_ref().expect("only a worktree has tracked files");
        let run = &self.assignment.run;
        let secrets = self.context.log.secrets();
        let work =
            super::store_work(repo, run, self.task, &self.progress, secrets, base, tree).await?;
        self.emit(TaskEvent::WorkSaved(work)).await;
        self.check_out_work().await
    }

    /// Like [`Self::run_checks`], but in a new worktree, where the seat's build output and ignored files cannot help.
    pub(super) async fn check_in_clean_worktree(
        &self,
        commit: &Oid,
        checks: &[Check],
    ) -> Result<Vec<CheckVerdict>, AttemptError> {
        if checks.is_empty() {
            return Ok(Vec::new());
        }
        let mut clean = self.seat.workspace.factory().new_workspace();
        let checking = async {
            self.checker().prepare(&mut clean, commit, Some(self.task.public_id())).await?;
            self.run_checks(&clean, Some(commit), checks).await
        };
        let verdicts = checking.await;
        clean.remove().await?;
        verdicts
    }

    /// Runs `checks` in order, and stops after the first that does not pass. Returns their verdicts.
    async fn run_checks(
        &self,
        workspace: &Workspace,
        commit: Option<&Oid>,
        checks: &[Check],
    ) -> Result<Vec<CheckVerdict>, AttemptError> {
        let mut verdicts = Vec::new();
        for check in checks {
            self.report_activity(format!("checking: {}", check.command));
            let confirms_in_place = std::ptr::eq(workspace, &self.seat.workspace);
            let checker = Checker { confirms_in_place, ..self.checker() };
            let verdict = checker.judge(workspace, commit, check).await?;
            let event = TaskEvent::CheckFinished(verdict.result.clone());
            self.context.reporter.emit(Event::task(&self.task.id, event)).await;
            let has_passed = verdict.result.passed;
            verdicts.push(verdict);
            if !has_passed {
                break;
            }
        }
        Ok(verdicts)
    }

    /// Fails if the last verdict is no pass: with a finding for the author, unless the check itself may be broken.
    async fn require_pass(
        &self,
        verdicts: &[CheckVerdict],
        commit: Option<&Oid>,
    ) -> Result<(), AttemptError> {
        let Some((verdict, failure)) = verdicts.last().and_then(|it| Some((it, it.failure()?)))
        else {
            return Ok(());
        };
        let fault = self.broken_check_cause(verdict, commit).await?;
        let fault =
            fault.map(|(cause, failure)| CheckFault { check: verdict.check.key(), cause, failure });
        Err(fault.map_or(AttemptError::Finding(failure), AttemptError::BrokenCheck))
    }

    /// Returns why the failed check may be broken regardless of the work, or `None` if the work is to blame.
    async fn broken_check_cause(
        &self,
        verdict: &CheckVerdict,
        commit: Option<&Oid>,
    ) -> Result<Option<(CheckFaultCause, Failure)>, AttemptError> {
        // The scheduler holds a task back only for a check of its own.
        let mut standings = self.assignment.check_standings.iter();
        let Some(&(_, standing)) = standings.find(|(key, _)| *key == verdict.check.key()) else {
            return Ok(None);
        };
        if let CheckOutcome::CannotRun(failure) = &verdict.outcome {
            return Ok((standing != SharedCheckState::MustFix)
                .then(|| (CheckFaultCause::CannotRun, failure.clone())));
        }
        let is_proof =
            self.task.spec.prove.as_ref().is_some_and(|it| it.run == verdict.check.command);
        let Some(commit) = commit.filter(|_| standing != SharedCheckState::Alone && !is_proof)
        else {
            return Ok(None);
        };
        let cause = match standing {
            _ if self.has_old_base().await? => CheckFaultCause::RedOnOldBase,
            SharedCheckState::Shared => CheckFaultCause::RedOnBase,
            _ => return Ok(None),
        };
        Ok(self.checker().red_on_base(verdict, commit).await?.map(|failure| (cause, failure)))
    }

    /// Whether the branch has moved on since the work began. A worker cannot tell.
    async fn has_old_base(&self) -> Result<bool, AttemptError> {
        let (Some(GitBase { repo, base }), None) = (&self.git_base, &self.assignment.base) else {
            return Ok(false);
        };
        // With a branch for each task, the start may be a merge that is made anew each time.
        let tip = repo.merge_branches(&self.assignment.starts_from).await?;
        Ok(repo.tree_of(&tip).await? != repo.tree_of(base).await?)
    }

    pub(super) fn checker(&self) -> Checker<'_> {
        self.checker_with(self.profile())
    }

    /// Like [`Self::checker`], but the result does not borrow the seat, so the caller can still change the seat.
    pub(super) fn checker_with<'p>(&self, profile: Option<&'p Profile>) -> Checker<'p>
    where
        'a: 'p,
    {
        let assignment = self.assignment;
        Checker {
            run: &assignment.run,
            branch: assignment.branch.clone(),
            base: self.git_base.as_ref().map(|it| it.base.clone()),
            workspace_settings: &assignment.workspace,
            untouched_base: assignment.untouched_base.as_ref(),
            profile,
            scope: crate::plan::WriteScope::for_task(self.task, &assignment.guarded),
            reruns: assignment.reruns,
            confirms_in_place: false,
            compares_tests: self.looks_for_changed_checks(),
            baselines: &self.context.baselines,
            log: &self.context.log,
            stop: &self.context.stop,
        }
    }

    /// Copies another task's check. The copy runs this task's work, so it is confined as this task's checks are.
    pub(super) fn with_own_confinement(&self, check: &Check) -> Check {
        Check { is_unconfined: self.task.is_unconfined(), ..check.clone() }
    }

    /// The commit of the saved work. `None` in a shared folder.
    fn work_commit(&self) -> Option<Oid> {
        self.progress.work.as_ref().map(|work| work.commit.clone())
    }
}
