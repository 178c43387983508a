//! Puts the saved work through each stage of its verification in order, and writes its receipt.

use super::audit::audit;
use super::check_changes_policy::apply_check_changes_policy;
use super::prove::prove;
use super::run_checks::{
    CheckPlace, check_in_clean_worktree, require_pass, run_checks, with_own_confinement,
};
use crate::attempt::ignored_files::{self, MAX_FILES_NAMED, left_out_ref};
use crate::attempt::outcome::AttemptError;
use crate::attempt::state::{Attempt, GitBase};
use crate::attempt::{reply, snapshot, worktree_setup};
use crate::checks::{CheckOutcome, CheckVerdict};
use crate::event::{Failure, Receipt, SandboxRecord, TaskEvent};
use crate::ids::Oid;
use crate::sandbox::ProcessRole;
use crate::text;
use crate::workspace::Workspace;

/// How often the files that a check rewrites are added to the work. A formatter and a hook that fixes files may each
/// need a round. A check that still rewrites files after that would never stop.
const MAX_REWRITES: usize = 3;

/// Runs the audit and every kind of check on the saved work, and builds the receipt.
pub async fn check_work(attempt: &mut Attempt<'_>) -> Result<Receipt, AttemptError> {
    let task = attempt.task;
    let (mut files, mut passed) = check_until_stable(attempt).await?;
    let (mut proved_by, mut changed_checks) = (None, None);
    if let Some(commit) = attempt.work_commit() {
        check_without_ignored_files(attempt, &commit, &passed).await?;
        if has_changes(attempt, &files) {
            proved_by = prove(attempt, &commit, &files).await?;
        }
        // A check that this task broke in a clean worktree must now pass in a clean one.
        let broken: Vec<_> = attempt
            .progress
            .checks
            .broken
            .iter()
            .map(|it| with_own_confinement(attempt, it))
            .collect();
        let verdicts = check_in_clean_worktree(attempt, &commit, &broken).await?;
        require_pass(attempt, &verdicts, Some(&commit)).await?;
        passed.extend(
            verdicts.into_iter().filter(|it| !task.spec.verify.contains(&it.check.command)),
        );
        changed_checks = apply_check_changes_policy(attempt, &commit, &passed).await?;
    }
    warn_of_unnamed_tests(attempt, &passed).await;

    let more_files = files.len().saturating_sub(Receipt::MAX_FILES);
    files.truncate(Receipt::MAX_FILES);
    let read_first = task.spec.read_first.iter().filter(|_| !task.is_command());
    Ok(Receipt {
        files,
        more_files,
        verified: passed.iter().map(|verdict| verdict.check.command.clone()).collect(),
        known_failures: passed.iter().flat_map(|it| it.result.known_failures.clone()).collect(),
        proved_by,
        changed_checks: changed_checks.map(Box::new),
        sandbox: sandbox_record(attempt),
        pointers: read_first
            .map(|path| (path.clone(), attempt.progress.receipt_notes.pointers_read.contains(path)))
            .collect(),
        ..reply::parse_receipt(&attempt.progress.replies(), task)
    })
}

/// Whether the task has changed anything, in the `files` of this work or in what it has landed.
fn has_changes(attempt: &Attempt<'_>, files: &[String]) -> bool {
    !files.is_empty() || !attempt.progress.commits.is_empty()
}

/// The receipt's record of the sandbox policy and the hosts. `None` if the task is not sandboxed.
fn sandbox_record(attempt: &Attempt<'_>) -> Option<SandboxRecord> {
    let profile = attempt.profile().filter(|_| !attempt.task.is_unconfined())?;
    let Workspace { host_log, .. } = &attempt.seat.workspace;
    let project = &attempt.seat.workspace.factory().sandbox;
    let access = &attempt.assignment.workspace.access;
    let policy = match attempt.seat.agent_pool() {
        Some(agent_pool) => {
            project.policy(ProcessRole::Agent, &agent_pool.sandbox.terminal_profile, access)
        }
        None => project.policy(ProcessRole::Command, profile, access),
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
    attempt: &mut Attempt<'_>,
) -> Result<(Vec<String>, Vec<CheckVerdict>), AttemptError> {
    let mut rewrites: Vec<Failure> = Vec::new();
    loop {
        let (files, commit) = (snapshot::changed_files(attempt).await?, attempt.work_commit());
        let own: Vec<_> = attempt.task.checks_for(has_changes(attempt, &files)).collect();
        audit(attempt, commit.as_ref(), &files).await.map_err(|error| {
            match (error, rewrites.last()) {
                (AttemptError::Finding(failure), Some(rewrite)) => AttemptError::Finding(Failure {
                    message: format!("{}, so {}", rewrite.message, failure.message),
                    ..failure
                }),
                (error, _) => error,
            }
        })?;
        if let Some(commit) = commit.as_ref().filter(|_| !own.is_empty()) {
            // A check sees the work as a commit, as it will in the merge queue and at the end.
            attempt.seat.workspace.worktree().set_head(commit, commit).await?;
            worktree_setup::provision(attempt, commit).await?;
        }
        let verdicts = run_checks(attempt, CheckPlace::Seat, commit.as_ref(), &own).await?;
        match verdicts.last().map(|verdict| (&verdict.outcome, verdict.failure())) {
            Some((CheckOutcome::Rewrote { tree, .. }, Some(rewrite)))
                if rewrites.len() < MAX_REWRITES =>
            {
                attempt.context.log.write(&format!("{}. That joins the work.", rewrite.message));
                rewrites.push(rewrite);
                replace_work(attempt, tree).await?;
            }
            _ => {
                require_pass(attempt, &verdicts, commit.as_ref()).await?;
                return Ok((files, verdicts));
            }
        }
    }
}

async fn warn_of_unnamed_tests(attempt: &Attempt<'_>, passed: &[CheckVerdict]) {
    let reports = &attempt.task.gates.tests.report;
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
    attempt.warn(warning).await;
}

/// Saves `tree` as the task's work, and checks it out.
async fn replace_work(attempt: &mut Attempt<'_>, tree: &Oid) -> Result<(), AttemptError> {
    let GitBase { repo, base } =
        attempt.git_base.as_ref().expect("only a worktree has tracked files");
    let work = snapshot::work_store(attempt, repo).store_tree(base, tree).await?;
    attempt.emit(TaskEvent::WorkSaved(work)).await;
    worktree_setup::reset_to_work(attempt).await
}

/// The task's checks have passed in the seat. If it holds ignored files that the task wrote,
/// they must also pass on `commit` alone.
async fn check_without_ignored_files(
    attempt: &Attempt<'_>,
    commit: &Oid,
    passed: &[CheckVerdict],
) -> Result<(), AttemptError> {
    let checks: Vec<_> = passed.iter().map(|verdict| verdict.check.clone()).collect();
    let Some(git_base) = attempt.git_base.as_ref().filter(|_| !checks.is_empty()) else {
        return Ok(());
    };
    let Some(left_out) = ignored_files::left_out(attempt).await? else { return Ok(()) };
    attempt.context.log.write("Again, without the new files that git ignores:");
    let verdicts = check_in_clean_worktree(attempt, commit, &checks).await?;
    let Some(failure) = verdicts.last().and_then(CheckVerdict::failure) else { return Ok(()) };
    let message = format!(
        "it passes only with new files that git ignores: {}. Without them, {}. Un-ignore them, \
         or name them in the task's `outputs`, as you must for an edited file of `setup` or one \
         in a cache folder; they are kept at {}",
        text::format_list(git_base.repo.left_out_files(&left_out).await?, MAX_FILES_NAMED),
        failure.message,
        left_out_ref(&attempt.assignment.run, attempt.task, &attempt.progress),
    );
    Err(AttemptError::Finding(Failure { message, ..failure }))
}
