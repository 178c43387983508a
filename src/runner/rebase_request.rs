//! `rebase`: decides which commit a run moves onto, and whether an unfinished rebase goes on or starts again. `start` and
//! `recover` call it, and the run then does the work.

use anyhow::{Context, Result, bail, ensure};

use crate::daemon::RebaseRun;
use crate::dispatcher::{self, Journal};
use crate::event::{Event, RunStatus, TaskEvent};
use crate::git::Repo;
use crate::ids::Oid;
use crate::ipc::InputContext;
use crate::schedule::Schedule;
use crate::text;

pub enum RebaseRequest {
    Onto {
        commit: Oid,
        /// The branch that `--onto` names, if it names one.
        branch: Option<String>,
        is_default: bool,
    },
    Abort,
}

/// Reads the options of `rebase`. Fails, before anything is changed, if they cannot be followed.
pub async fn read_request(
    repo: Option<&Repo>,
    schedule: &Schedule,
    options: &RebaseRun,
) -> Result<RebaseRequest> {
    let (repo, git) = repo
        .zip(schedule.git_origin())
        .context("this run works in a shared folder, so it has no branch to rebase")?;
    if options.abort {
        ensure!(options.onto.is_none(), "give only one of `onto` and `abort`");
        ensure!(schedule.rebase().is_some(), "the run has no unfinished rebase");
        return Ok(RebaseRequest::Abort);
    }
    ensure!(
        repo.branch_tip("orchestrate-rebase").await?.is_none(),
        "a branch named `orchestrate-rebase` keeps git from creating orchestrate-rebase/RUN\n\
         hint: rename it: git branch -m orchestrate-rebase NEW-NAME"
    );
    for branch in schedule.task_branches().map(|(_, branch)| branch).chain([git.branch.clone()]) {
        if let Some(holder) = repo.worktree_using_branch(&branch).await? {
            let folder = text::shell_quote(&holder.to_string_lossy());
            bail!(
                "{branch} is checked out, so it cannot move\nhint: git -C {folder} switch --detach"
            );
        }
    }
    let Some(revision) = &options.onto else {
        let unfinished = schedule.rebase().map(|rebase| &rebase.plan);
        let source = unfinished.map_or(&git.source_branch, |plan| &plan.source_branch);
        let tip = match source {
            Some(source) => repo.source_tip(source).await?,
            None => None,
        };
        let commit = tip.or(unfinished.map(|plan| plan.onto.clone())).context(
            "the run did not start from a branch that still exists\n\
             hint: name the new base, as in: orchestrate rebase --onto origin/main",
        )?;
        return Ok(RebaseRequest::Onto { commit, branch: source.clone(), is_default: true });
    };
    let unknown = || format!("--onto {revision} names no commit");
    let commit = repo
        .resolve(revision)
        .await
        .with_context(unknown)
        .invalid_input()?
        .with_context(unknown)?;
    let branch = repo.branch_named(revision).await?;
    ensure!(
        !branch.as_ref().is_some_and(|branch| schedule.has_work_on(branch)),
        "--onto {revision} names a branch of this run\nhint: name the branch that it is to be merged into"
    );
    let branch = branch.filter(|branch| *branch != git.branch);
    Ok(RebaseRequest::Onto { commit, branch, is_default: false })
}

/// Gives up an unfinished rebase that `request` cannot go on with. Its repairs are paid for, so one that was only
/// interrupted goes on even if the base has moved again.
pub async fn abandon_if_outdated(
    repo: &Repo,
    journal: &mut Journal,
    request: &RebaseRequest,
) -> Result<()> {
    let schedule = journal.schedule();
    let Some(rebase) = schedule.rebase() else { return Ok(()) };
    let is_outdated = match request {
        RebaseRequest::Abort => true,
        RebaseRequest::Onto { commit, is_default, .. } => {
            let has_failed =
                schedule.ending().is_some_and(|(status, _)| *status == RunStatus::Failed);
            (*commit != rebase.plan.onto && (has_failed || !is_default))
                || dispatcher::have_branches_moved(repo, rebase).await?
        }
    };
    if is_outdated {
        dispatcher::abandon_rebase(repo, journal).await?;
    }
    Ok(())
}

/// Starts the rebase, or gives the failed repairs of an unfinished one fresh turns.
pub async fn begin_or_continue(
    repo: &Repo,
    journal: &mut Journal,
    request: &RebaseRequest,
) -> Result<()> {
    journal.restrict_to_rebase();
    let schedule = journal.schedule();
    match request {
        RebaseRequest::Abort => Ok(()),
        RebaseRequest::Onto { .. } if schedule.rebase().is_some() => {
            let failed = schedule.open_repairs().filter(|entry| schedule.may_retry(entry));
            let events: Vec<_> =
                failed.map(|entry| Event::task(&entry.task.id, TaskEvent::TaskRetried)).collect();
            journal.record_all(events)
        }
        RebaseRequest::Onto { commit, branch, .. } => {
            let plan = dispatcher::plan_rebase(repo, schedule, commit, branch.clone()).await?;
            dispatcher::start_rebase(repo, journal, plan).await
        }
    }
}
