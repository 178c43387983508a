//! Runs a list of checks for a task, and decides whether a failure is the work's fault or may be the check's.

use crate::attempt::outcome::AttemptError;
use crate::attempt::state::{Attempt, GitBase};
use crate::checks::{CheckOutcome, CheckVerdict, Checker};
use crate::event::{CheckFault, CheckFaultCause, Event, Failure, TaskEvent};
use crate::ids::Oid;
use crate::plan::Check;
use crate::progress::SharedCheckState;
use crate::workspace::{Reuse, Workspace};

/// Where checks run.
#[derive(Clone, Copy)]
pub enum CheckPlace<'a> {
    /// The seat's own worktree, with its build output and its ignored files.
    Seat,
    /// A new worktree, which holds only the commit.
    Clean(&'a Workspace),
}

/// Like [`run_checks`], but in a new worktree, where the seat's build output and ignored files cannot help.
pub async fn check_in_clean_worktree(
    attempt: &Attempt<'_>,
    commit: &Oid,
    checks: &[Check],
) -> Result<Vec<CheckVerdict>, AttemptError> {
    if checks.is_empty() {
        return Ok(Vec::new());
    }
    let mut clean = attempt.seat.workspace.factory().new_workspace(Reuse::SetupFiles);
    let checking = async {
        attempt.checker().prepare(&mut clean, commit, Some(attempt.task.public_id())).await?;
        run_checks(attempt, CheckPlace::Clean(&clean), Some(commit), checks).await
    };
    let verdicts = checking.await;
    clean.remove().await?;
    verdicts
}

/// Runs `checks` in order, and stops after the first that does not pass. Returns their verdicts.
pub async fn run_checks(
    attempt: &Attempt<'_>,
    place: CheckPlace<'_>,
    commit: Option<&Oid>,
    checks: &[Check],
) -> Result<Vec<CheckVerdict>, AttemptError> {
    let (workspace, confirms_in_place) = match place {
        CheckPlace::Seat => (&attempt.seat.workspace, true),
        CheckPlace::Clean(workspace) => (workspace, false),
    };
    let mut verdicts = Vec::new();
    for check in checks {
        attempt.report_activity(format!("checking: {}", check.command));
        let checker = Checker { confirms_in_place, ..attempt.checker() };
        let verdict = checker.judge(workspace, commit, check).await?;
        let event = TaskEvent::CheckFinished(verdict.result.clone());
        attempt.context.reporter.emit(Event::task(&attempt.task.id, event)).await;
        let has_passed = verdict.result.passed;
        verdicts.push(verdict);
        if !has_passed {
            break;
        }
    }
    Ok(verdicts)
}

/// Fails if the last verdict is no pass: with a finding for the author, unless the check itself may be broken.
pub async fn require_pass(
    attempt: &Attempt<'_>,
    verdicts: &[CheckVerdict],
    commit: Option<&Oid>,
) -> Result<(), AttemptError> {
    let Some((verdict, failure)) = verdicts.last().and_then(|it| Some((it, it.failure()?))) else {
        return Ok(());
    };
    let fault = broken_check_cause(attempt, verdict, commit).await?;
    let fault =
        fault.map(|(cause, failure)| CheckFault { check: verdict.check.key(), cause, failure });
    Err(fault.map_or(AttemptError::Finding(failure), AttemptError::BrokenCheck))
}

/// Returns why the failed check may be broken regardless of the work, or `None` if the work is to blame.
async fn broken_check_cause(
    attempt: &Attempt<'_>,
    verdict: &CheckVerdict,
    commit: Option<&Oid>,
) -> Result<Option<(CheckFaultCause, Failure)>, AttemptError> {
    // The scheduler holds a task back only for a check of its own.
    let mut states = attempt.assignment.check_states.iter();
    let Some(&(_, state)) = states.find(|(key, _)| *key == verdict.check.key()) else {
        return Ok(None);
    };
    if let CheckOutcome::CannotRun(failure) = &verdict.outcome {
        return Ok((state != SharedCheckState::MustFix)
            .then(|| (CheckFaultCause::CannotRun, failure.clone())));
    }
    let is_proof =
        attempt.task.spec.prove.as_ref().is_some_and(|it| it.run == verdict.check.command);
    let Some(commit) = commit.filter(|_| state != SharedCheckState::Alone && !is_proof) else {
        return Ok(None);
    };
    let cause = match state {
        _ if has_old_base(attempt).await? => CheckFaultCause::RedOnOldBase,
        SharedCheckState::Shared => CheckFaultCause::RedOnBase,
        _ => return Ok(None),
    };
    Ok(attempt.checker().red_on_base(verdict, commit).await?.map(|failure| (cause, failure)))
}

/// Whether the branch has moved on since the work began. A worker cannot tell.
async fn has_old_base(attempt: &Attempt<'_>) -> Result<bool, AttemptError> {
    let (Some(GitBase { repo, base }), None) = (&attempt.git_base, &attempt.assignment.base) else {
        return Ok(false);
    };
    // With a branch for each task, the start may be a merge that is made anew each time.
    let tip = repo.merge_branches(&attempt.assignment.starts_from).await?;
    Ok(repo.tree_of(&tip).await? != repo.tree_of(base).await?)
}

/// Copies another task's check. The copy runs this task's work, so it is confined as this task's checks are.
pub fn with_own_confinement(attempt: &Attempt<'_>, check: &Check) -> Check {
    Check { is_unconfined: attempt.task.is_unconfined(), ..check.clone() }
}
