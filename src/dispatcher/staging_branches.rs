//! Creates, restores and removes the staging branches of a rebase, before the run's event loop starts. `runner` and
//! `recovery` call it. Unlike the run's own branches, these follow the record.

use std::sync::Arc;

use anyhow::Result;

use super::Journal;
use crate::event::{Event, RebasePlan, RunEvent};
use crate::git::Repo;
use crate::progress::LandingHistory;
use crate::schedule::{Rebase, TaskEntry};

/// Keeps the old tips at refs, and records the start of the rebase.
pub async fn start_rebase(repo: &Repo, journal: &mut Journal, plan: RebasePlan) -> Result<()> {
    let run = &journal.origin().run;
    for branch in &plan.branches {
        repo.set_ref(&run.old_tip_ref(branch.owner.as_ref(), &branch.old_tip), &branch.old_tip)
            .await?;
    }
    journal.record(RunEvent::RebaseStarted(Arc::new(plan)))?;
    restore(repo, journal).await.map(drop)
}

/// Gives up the rebase, if there is one. The branches have not moved, and the work of its repairs stays at its refs.
pub async fn abandon_rebase(repo: &Repo, journal: &mut Journal) -> Result<()> {
    journal.record_all(journal.schedule().rebase().map(|_| RunEvent::RebaseAbandoned.into()))?;
    remove(repo, journal).await
}

/// Whether someone else has moved or deleted a branch since `rebase` began.
pub async fn have_branches_moved(repo: &Repo, rebase: &Rebase) -> Result<bool> {
    for branch in &rebase.plan.branches {
        let expected = [Some(&branch.old_tip), rebase.staged_tip(branch.owner.as_ref())];
        if !repo.branch_tip(&branch.name).await?.is_some_and(|tip| expected.contains(&Some(&tip))) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Puts the staging branches where the record has them. Returns whether the run has a rebase that can go on.
pub(super) async fn restore(repo: &Repo, journal: &mut Journal) -> Result<bool> {
    let schedule = journal.schedule();
    let Some(rebase) = schedule.rebase() else { return Ok(false) };
    let has_lost_its_commit = |it: &TaskEntry| {
        it.progress.landing == LandingHistory::Rebasing && it.progress.work.is_none()
    };
    let mut is_whole = !schedule.open_repairs().any(has_lost_its_commit);
    for (_, tip) in rebase.staged_tips() {
        is_whole &= repo.resolve(tip.as_str()).await?.is_some();
    }
    if !is_whole {
        abandon_rebase(repo, journal).await?;
        let note = "an unfinished rebase was given up, as its commits are not on this machine";
        return journal.record(Event::note(note)).map(|()| false);
    }
    remove(repo, journal).await?;
    for (owner, tip) in rebase.staged_tips() {
        repo.set_ref(&format!("refs/heads/{}", journal.origin().run.staging_branch(owner)), tip)
            .await?;
    }
    Ok(true)
}

async fn remove(repo: &Repo, journal: &Journal) -> Result<()> {
    repo.delete_refs(&[&format!("refs/heads/{}", journal.origin().run.staging_prefix())]).await
}
