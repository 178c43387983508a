//! Runs a check's command and gathers its exit code, output and test results. `verdict`, `baseline` and
//! `host_learning` call it.

use std::path::Path;

use super::Checker;
use super::command_analysis::CommandAnalysis;
use super::test_names::{TestReportCollector, TestRun};
use crate::config::stays_in_project;
use crate::event::{Failure, FailureKind};
use crate::job_channel::StopLevel;
use crate::plan::Check;
use crate::process::{CommandPurpose, LaunchSpec, ShellOutcome, StepError};
use crate::text;
use crate::workspace::Workspace;

const MAX_NAMES_IN_FEEDBACK: usize = 30;
/// Leaves room in a failure's detail for the end of the check's output.
const MAX_TEST_DETAIL_BYTES: usize = 5000;
const MAX_OUTPUT_DETAIL_BYTES: usize = 2500;

const CHECK_ENV: [(&str, &str); 2] = [
    // Runners then do not watch files, or use a server that is already running.
    ("CI", "true"),
    // Python detects an edit by the file's size and its time in seconds, so cached bytecode can be stale.
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

/// The result of running a check once.
#[derive(Default)]
pub struct Execution {
    pub failure: Option<Failure>,
    pub tests: TestRun,
    /// Both ends of its output, without the paths of its worktree.
    pub(super) output: String,
    pub(super) exit_code: Option<i32>,
    pub(super) was_killed: bool,
    pub(super) missing_programs: Vec<String>,
    pub(super) refused_hosts: Vec<String>,
}

impl Execution {
    /// For a check that could not start.
    pub(super) fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }

    pub(super) fn passed(tests: TestRun) -> Self {
        Self { tests, exit_code: Some(0), ..Self::default() }
    }

    /// Whether the command succeeded though it reported failed tests.
    pub(super) fn hides_failures(&self) -> bool {
        self.failure.is_none() && self.tests.failed().next().is_some()
    }

    /// Whether only tests that we can name have failed, and no test or later step was skipped because of that.
    pub(super) fn failed_only_in_tests(&self, analysis: &CommandAnalysis) -> bool {
        self.exit_code.is_some()
            && self.tests.failed().next().is_some()
            && !self.tests.stopped_early
            && analysis.ends_with_its_tests(self.tests.reports)
    }
}

impl Checker<'_> {
    /// Runs `check` when the limit on checks allows, and runs it again if it failed for lack of a host that has been opened since.
    pub(super) async fn execute(
        &self,
        workspace: &Workspace,
        check: &Check,
        analysis: &CommandAnalysis,
    ) -> Result<Execution, StepError> {
        loop {
            let waiting = workspace.factory().check_limit.wait();
            let permit = self.stop.run_until(StopLevel::Everything, waiting).await;
            let permit = permit.ok_or(StepError::Stopped)?;
            let execution = self.execute_once(workspace, check, analysis).await?;
            drop(permit);
            if execution.failure.is_none()
                || !self.opens_refused_host(&execution.refused_hosts, Some(check)).await?
            {
                return Ok(execution);
            }
        }
    }

    pub(super) async fn execute_once(
        &self,
        workspace: &Workspace,
        check: &Check,
        analysis: &CommandAnalysis,
    ) -> Result<Execution, StepError> {
        let mut launch = self.launch_for(workspace, check)?;
        launch.env.extend(CHECK_ENV.map(|(name, value)| (name.into(), value.into())));
        workspace.isolate(&mut launch, &check.command).await?;
        if let Err(failure) = enter_dir(&mut launch, check.dir.as_deref()) {
            return Ok(Execution::failed(failure));
        }
        let (root, temp) = (workspace.path(), workspace.temp());
        let has_tests = analysis.may_run_tests() || !check.tests.report.is_empty();
        let collector = has_tests
            .then(|| TestReportCollector::start(check, analysis, &mut launch, root, temp))
            .transpose()?;
        let shell = self.shell(launch);
        let ShellOutcome { output, failure, exit_code, was_killed, missing_programs } =
            shell.execute(&check.command, CommandPurpose::Check, check.timeout).await?;
        let tests = match collector {
            Some(collector) => collector.finish(self.log).await,
            None => TestRun::default(),
        };
        let failure = failure.map(|failure| {
            let (failure, secrets) = (with_tests_first(failure, &tests), self.log.secrets());
            Failure { detail: secrets.redact(&failure.detail).into_owned(), ..failure }
                .with_failing_tests(tests.failed().map(|test| secrets.redact(&test.id)))
        });
        let output = without_own_paths(&output, root, temp);
        let refused_hosts = shell.refused_hosts();
        Ok(Execution {
            failure,
            tests,
            output,
            exit_code,
            was_killed,
            missing_programs,
            refused_hosts,
        })
    }
}

/// Moves a launch from the top of its worktree to a task's `dir`.
pub fn enter_dir(launch: &mut LaunchSpec, dir: Option<&str>) -> Result<(), Failure> {
    let Some(dir) = dir else { return Ok(()) };
    launch.cwd.push(dir);
    if stays_in_project(dir) && launch.cwd.is_dir() {
        return Ok(());
    }
    let message =
        format!("`dir` names {dir}, which is not a folder of the worktree; is it committed?");
    Err(Failure::new(FailureKind::Check, message))
}

/// Removes the worktree's own paths from `output`, so that outputs from different worktrees can be compared.
/// Paths in the temp folder are removed whole, because programs give them random names.
fn without_own_paths(output: &str, root: &Path, temp: &Path) -> String {
    let output = output.replace(&*root.to_string_lossy(), "");
    let mut pieces = output.split(&*temp.to_string_lossy()).collect::<Vec<_>>().into_iter();
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.trim_start_matches(|it: char| !it.is_whitespace()));
    [first].into_iter().chain(rest).collect()
}

/// Puts the failed tests and their output first in `failure`. A long run's last lines seldom say what went wrong.
fn with_tests_first(failure: Failure, tests: &TestRun) -> Failure {
    let names = tests.failed().map(|test| text::one_line(&test.id, 200));
    if names.clone().next().is_none() {
        return failure;
    }
    let mut summary =
        format!("Failing tests: {}\n", text::format_list(names.clone(), MAX_NAMES_IN_FEEDBACK));
    for test in tests.failed().filter(|test| !test.output.is_empty()) {
        summary += &format!("\n--- {}\n{}\n", test.id, test.output);
    }
    let summary = text::head(&summary, MAX_TEST_DETAIL_BYTES).trim_end();
    // When nothing could be built, only the check's own output says why.
    let has_own_output = tests.failed().any(|test| !test.output.is_empty());
    let max_bytes = MAX_OUTPUT_DETAIL_BYTES
        + if has_own_output { 0 } else { MAX_TEST_DETAIL_BYTES - summary.len() };
    let detail = format!(
        "{summary}\n\n--- The check's output\n{}",
        text::truncate_middle(&failure.detail, max_bytes)
    );
    let message = format!("{}; failing: {}", failure.message, text::format_list(names, 3));
    Failure::new(failure.kind, message).with_detail(&detail)
}
