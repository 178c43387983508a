//! Finds the tasks whose own branch has been merged or deleted since the run last had an owner, so that it is not pushed,
//! landed or delivered again. `runner` calls it before it restores the branches.

use anyhow::Result;

use super::Journal;
use crate::event::{Event, TaskEvent};
use crate::git::Repo;
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::GitRemote;

pub async fn close_finished_branches(
    repo: &Repo,
    journal: &mut Journal,
    remote: Option<&GitRemote>,
) -> Result<()> {
    let schedule = journal.schedule();
    let mut events = Vec::new();
    let landed = schedule.task_branches().filter(|(entry, _)| !entry.progress.commits.is_empty());
    for (entry, branch) in landed.filter(|_| schedule.rebase().is_none()) {
        let is_recurring = schedule.plan().recurring;
        let is_deleted = match remote {
            Some(remote) => entry.delivery.pushed.is_some() && remote.branch_tip(&branch).is_none(),
            None => {
                is_recurring
                    && entry.delivery.has_run_on_task
                    && repo.branch_tip(&branch).await?.is_none()
            }
        };
        let is_merged = is_recurring && is_in_base(repo, schedule, entry, &branch).await?;
        // Only a recurring run gets merged work back with its base. Another must keep it for the tasks that need it.
        let is_needed = !is_recurring && is_still_needed(schedule, entry);
        if is_merged || (is_deleted && !is_needed) {
            events.push(Event::task(&entry.task.id, TaskEvent::BranchClosed { is_merged }));
        }
    }
    journal.record_all(events)
}

async fn is_in_base(
    repo: &Repo,
    schedule: &Schedule,
    entry: &TaskEntry,
    branch: &str,
) -> Result<bool> {
    let commits = &entry.progress.commits;
    let (Some(first), Some(last), Some(base)) =
        (commits.first(), commits.last(), schedule.working_base())
    else {
        return Ok(false);
    };
    let tip = match repo.branch_tip(branch).await? {
        Some(tip) => Some(tip),
        None => repo.resolve(last.as_str()).await?,
    };
    match repo.first_parent(first).await?.zip(tip) {
        Some((start, tip)) => repo.is_merged(&start, &tip, base).await,
        None => Ok(false),
    }
}

/// Whether a task that builds on this one has yet to land.
fn is_still_needed(schedule: &Schedule, entry: &TaskEntry) -> bool {
    schedule.dependants(&entry.task.id).any(|dependant| {
        let has_no_branch = dependant.progress.commits.is_empty();
        (dependant.phase() != TaskPhase::Done && dependant.task.for_each.is_none())
            || (has_no_branch && is_still_needed(schedule, dependant))
    })
}
