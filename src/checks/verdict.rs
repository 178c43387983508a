//! Decides whether a check passes on a commit, taking into account reruns of flaky tests, known failures, and files
//! that the check rewrote. `attempt` and `merge_queue` call it.

use std::rc::Rc;
use std::time::Instant;

use super::command_analysis::CommandAnalysis;
use super::command_analysis::known_tools::TestRunner;
use super::execute::Execution;
use super::test_names::TestStatus;
use super::{Checker, project_files};
use crate::event::{CheckResult, Failure, FailureKind};
use crate::ids::Oid;
use crate::plan::{Check, KnownFailures};
use crate::process::StepError;
use crate::text;
use crate::workspace::Workspace;

const MAX_KNOWN_FAILURES_LISTED: usize = 50;

pub struct CheckVerdict {
    pub check: Check,
    pub outcome: CheckOutcome,
    /// The summary that is stored in an event.
    pub result: CheckResult,
    /// Whether it should have named its tests, and gave no report.
    pub lacks_test_names: bool,
    pub(super) execution: Rc<Execution>,
}

pub enum CheckOutcome {
    Passed,
    Failed(Failure),
    /// It changed tracked files, so it says nothing of the commit. `tree` is what it left.
    Rewrote {
        tree: Oid,
        files: Vec<String>,
    },
    /// No work could make it pass.
    CannotRun(Failure),
}

impl CheckVerdict {
    /// The failure, if the check did not pass. A rewrite counts as one, unless the caller adds its files to the work.
    pub fn failure(&self) -> Option<Failure> {
        match &self.outcome {
            CheckOutcome::Passed => None,
            CheckOutcome::Failed(failure) | CheckOutcome::CannotRun(failure) => {
                Some(failure.clone())
            }
            CheckOutcome::Rewrote { files, .. } => {
                let command = text::one_line(&self.check.command, 200);
                let message =
                    format!("`{command}` rewrote tracked files: {}", text::format_list(files, 10));
                let detail = self.execution.failure.as_ref().map_or("", |it| &it.detail);
                Some(Failure::new(FailureKind::Check, message).with_detail(detail))
            }
        }
    }

    pub fn has_test_report(&self) -> bool {
        self.execution.tests.reports > 0
    }
}

impl Checker<'_> {
    /// Runs `check` in `workspace`, which holds `commit` unless it is a shared folder.
    pub async fn judge(
        &self,
        workspace: &Workspace,
        commit: Option<&Oid>,
        check: &Check,
    ) -> Result<CheckVerdict, StepError> {
        let analysis = CommandAnalysis::of(check, project_files(workspace, commit)).await?;
        let (started, mut failures) = (Instant::now(), 0);
        let (outcome, execution) = loop {
            let execution = Rc::new(self.execute(workspace, check, &analysis).await?);
            let outcome = self.outcome_of(&execution, workspace, commit, check, &analysis).await?;
            // A failed test is confirmed before anyone is blamed for it.
            let reruns =
                self.reruns.max((self.confirms_in_place && execution.tests.may_be_flaky()).into());
            if !matches!(outcome, CheckOutcome::Failed(_)) || failures == reruns {
                break (outcome, execution);
            }
            failures += 1;
        };
        let passed = matches!(outcome, CheckOutcome::Passed);
        if let Some(commit) = commit.filter(|_| passed && execution.tests.reports > 0) {
            // The next task may well start from these very files.
            self.cache_result(workspace, commit, check, execution.clone()).await?;
        }
        if passed
            && self.compares_tests
            && (analysis.reports_test_names() || execution.tests.reports > 0)
        {
            // This fills the cache for the later comparison now, so that the time counts as this check's.
            self.tests_on_base(check, &execution).await?;
        }
        let lacks_test_names = analysis.reports_test_names() && execution.tests.reports == 0;
        let known = execution.tests.failed().filter(|_| passed && execution.failure.is_some());
        let result = CheckResult {
            command: check.command.clone(),
            passed,
            flaky: passed && failures > 0,
            millis: started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            known_failures: known
                .take(MAX_KNOWN_FAILURES_LISTED)
                .map(|it| text::one_line(&it.id, 200))
                .collect(),
            output: None,
        };
        let mut verdict =
            CheckVerdict { check: check.clone(), outcome, result, lacks_test_names, execution };
        verdict.result.output =
            verdict.failure().map(|it| self.log.secrets().redact(&it.to_string()).into_owned());
        Ok(verdict)
    }

    /// Whether `check` passes on `commit` in `workspace`, with no rerun and no allowance for known failures.
    pub async fn passes_once(
        &self,
        workspace: &mut Workspace,
        commit: &Oid,
        check: &Check,
    ) -> Result<bool, StepError> {
        self.prepare(workspace, commit, check.owner.as_ref()).await?;
        let analysis = CommandAnalysis::of(check, project_files(workspace, Some(commit))).await?;
        Ok(self.execute(workspace, check, &analysis).await?.failure.is_none())
    }

    async fn outcome_of(
        &self,
        execution: &Execution,
        workspace: &Workspace,
        commit: Option<&Oid>,
        check: &Check,
        analysis: &CommandAnalysis,
    ) -> Result<CheckOutcome, StepError> {
        // A check that was killed may have left a file half written, which is no rewrite.
        if let Some((repo, commit)) = workspace.factory().repo().zip(commit)
            && execution.exit_code.is_some()
            && let Some(tree) = workspace.worktree().modified_tree(commit).await?
        {
            return Ok(CheckOutcome::Rewrote {
                files: repo.changed_files(commit, &tree).await?,
                tree,
            });
        }
        let Some(failure) = &execution.failure else { return Ok(CheckOutcome::Passed) };
        let cause = match workspace.explain_isolation_failure(failure) {
            None => self.missing_program(execution, check, analysis).await?,
            cause => cause,
        };
        if let Some(cause) = cause {
            return Ok(CheckOutcome::CannotRun(with_cause(failure, &cause)));
        }
        if check.tests.known_failures == KnownFailures::Deny
            || execution.tests.failed().next().is_none()
        {
            return Ok(CheckOutcome::Failed(failure.clone()));
        }
        let Some(base) = self.result_on_base(check).await? else {
            return Ok(CheckOutcome::Failed(failure.clone()));
        };
        let new = execution.tests.failures_not_in(&base.tests);
        let cause = if !new.is_empty() {
            format!(
                "these did not fail before: {}",
                text::format_list(new.iter().map(|it| &it.id), 5)
            )
        } else if !execution.failed_only_in_tests(analysis) {
            let advice =
                match execution.tests.failed().all(|test| test.status == TestStatus::Failed) {
                    _ if !analysis.ends_with_its_tests(execution.tests.reports) => {
                        "give each step after the tests a `verify` of its own"
                    }
                    false => "fix or leave out the tests that do not load",
                    true if analysis.runs(TestRunner::Cargo) => "give cargo `--no-fail-fast`",
                    true => "do not have the runner stop at a failure",
                };
            format!("`known_failures` excuses only a check that ran to its end: {advice}")
        } else {
            return Ok(CheckOutcome::Passed);
        };
        Ok(CheckOutcome::Failed(with_cause(failure, &cause)))
    }
}

/// Returns `failure` with `cause` added to its message.
pub(super) fn with_cause(failure: &Failure, cause: &str) -> Failure {
    // The struct is built directly, so that the cause is not cut off when the message is long.
    Failure { message: format!("{}; {cause}", failure.message), ..failure.clone() }
}
