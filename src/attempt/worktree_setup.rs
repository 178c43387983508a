//! Prepares the seat's worktree for a job: checks out the base, runs the plan's `setup`, and puts the task's earlier
//! work on top.

use super::outcome::AttemptError;
use super::snapshot::work_store;
use super::state::{Attempt, GitBase};
use crate::config::stays_in_project;
use crate::event::{Failure, FailureKind, TaskEvent};
use crate::ids::Oid;
use crate::job_channel::StopLevel;
use crate::progress::TaskProgress;
use crate::text;
use crate::workspace::Reuse;

/// The files that a job starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartingPoint {
    Tip,
    /// The commit that the run started from, which holds no agent's work.
    RunBase,
    /// The task's saved work on its own base, or the tip if it has none.
    SavedWork,
    /// The task's saved work merged onto the tip.
    SavedWorkOnTip,
}

impl StartingPoint {
    /// Where the work of a turn that has ended is checked: on its own base, unless it must be moved onto the tip.
    pub fn for_finished_work(progress: &TaskProgress) -> Self {
        if progress.checks.needs_new_base { Self::SavedWorkOnTip } else { Self::SavedWork }
    }
}

/// Resets the seat to `start`.
pub async fn set_up(attempt: &mut Attempt<'_>, start: StartingPoint) -> Result<(), AttemptError> {
    attempt.report_activity("preparing the worktree");
    attempt.seat.workspace.make_temp()?;
    let Some(repo) = attempt.seat.workspace.factory().repo().cloned() else { return Ok(()) };
    let assignment = attempt.assignment;
    let has_work = matches!(start, StartingPoint::SavedWork | StartingPoint::SavedWorkOnTip);
    let work = attempt.progress.work.clone().filter(|_| has_work);
    let older_base = match start {
        StartingPoint::RunBase => assignment.untouched_base.as_ref(),
        StartingPoint::SavedWork => work.as_ref().map(|work| &work.base),
        StartingPoint::Tip | StartingPoint::SavedWorkOnTip => None,
    };
    let base = match older_base.or(assignment.base.as_ref()) {
        Some(base) => base.clone(),
        None => repo.merge_branches(&assignment.starts_from).await?,
    };
    attempt.git_base = Some(GitBase { repo: repo.clone(), base: base.clone() });
    if !attempt.has_checkout {
        return Ok(());
    }

    if start == StartingPoint::RunBase && older_base.is_some() && attempt.profile().is_some() {
        // What an earlier task has built here may hold an agent's code.
        attempt.seat.workspace.remove().await?;
        attempt.seat.workspace.set_reuse(Reuse::SetupFiles);
    }
    attempt.seat.workspace.remove_leftovers().await?;
    let checkout = attempt
        .context
        .stop
        .run_until(StopLevel::Everything, attempt.seat.workspace.check_out(&base));
    let checkout = checkout.await;
    attempt.seat.workspace.set_reuse(Reuse::TasksWork);
    if checkout.ok_or(AttemptError::Interrupted(None))?? {
        attempt.seat.stop_agent().await;
    }
    provision(attempt, &base).await.map_err(|error| match error {
        AttemptError::Finding(failure) => {
            AttemptError::Fatal(Failure { kind: FailureKind::System, ..failure })
        }
        other => other,
    })?;

    let Some(work) = work else { return Ok(()) };
    if work.base != base {
        let merged = repo.merge_work(&work, &base).await?;
        let work = work_store(attempt, &repo).store_tree(&base, &merged.tree).await?;
        attempt.emit(TaskEvent::WorkMerged { work, conflicts: merged.conflicts }).await;
    }
    reset_to_work(attempt).await
}

/// Resets the worktree to the saved work, or to the base if there is none. Files that checks wrote are dropped.
pub async fn reset_to_work(attempt: &Attempt<'_>) -> Result<(), AttemptError> {
    reset(attempt, attempt.work_commit()).await
}

pub async fn reset_to_base(attempt: &Attempt<'_>) -> Result<(), AttemptError> {
    reset(attempt, None).await
}

async fn reset(attempt: &Attempt<'_>, work: Option<Oid>) -> Result<(), AttemptError> {
    let Some(base) = attempt.base().filter(|_| attempt.has_checkout) else { return Ok(()) };
    let files = work.as_ref().unwrap_or(&base);
    let worktree = attempt.seat.workspace.worktree();
    worktree.check_out(files).await?;
    Ok(worktree.set_head(&base, files).await?)
}

/// Runs the plan's `copy` and `setup` in the seat's worktree, which holds `commit`.
pub async fn provision(attempt: &mut Attempt<'_>, commit: &Oid) -> Result<(), AttemptError> {
    let profile = attempt.profile().cloned();
    let checker = attempt.checker_with(profile.as_ref());
    Ok(checker
        .provision(&mut attempt.seat.workspace, commit, Some(attempt.task.public_id()))
        .await?)
}

/// Whether `path` exists in the worktree. A path that leaves the project, as an item's `..` can make it, does not.
pub fn is_on_disk(attempt: &Attempt<'_>, path: &str) -> bool {
    stays_in_project(path)
        && (!attempt.has_checkout || attempt.seat.workspace.path().join(path).exists())
}

/// Fails if a `read_first` file or a handoff's artifact is missing, so that no agent is paid to look for it.
pub fn ensure_referenced_files_exist(attempt: &Attempt<'_>) -> Result<(), AttemptError> {
    // Once the task has done some work, it may have removed those files itself.
    if attempt.progress.work.is_some() || attempt.progress.has_landed() {
        return Ok(());
    }
    let read_first =
        attempt.task.spec.read_first.iter().map(|path| (path, "`read_first`".to_owned()));
    let artifacts = attempt.assignment.handoffs.iter().flat_map(|handoff| {
        handoff.artifacts.iter().map(|path| (path, format!("an artifact of `{}`", handoff.from)))
    });
    let missing = read_first
        .chain(artifacts.filter(|_| !attempt.task.is_command()))
        .filter(|(path, _)| !is_on_disk(attempt, path));
    let missing: Vec<_> = missing.map(|(path, source)| format!("{path} ({source})")).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let message =
        format!("it would be pointed to what does not exist: {}", text::format_list(missing, 10));
    Err(AttemptError::Fatal(Failure::new(FailureKind::Config, message)))
}
