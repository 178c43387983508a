//! Makes the record agree with the disk and the branch, after an owner that may have died at any point.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::Journal;
use crate::attempt::store_work;
use crate::event::{Event, TaskEvent};
use crate::git::{BranchCommit, Repo, Worktree};
use crate::pool::Site;
use crate::schedule::Schedule;

/// Saves the files that interrupted tasks left in their worktrees.
pub async fn salvage(repo: &Repo, journal: &mut Journal) -> Result<()> {
    let run = journal.dir().id.clone();
    repo.unlock_refs(&run);
    let mut events = Vec::new();
    for entry in journal.schedule().entries() {
        let (task, progress) = (&entry.task.id, &entry.progress);
        // After a power cut, git may have lost what the record remembers.
        let lost = match &progress.work {
            Some(work) if entry.has_unlanded_work() => {
                repo.resolve(work.commit.as_str()).await?.is_none()
            }
            _ => false,
        };
        let unsaved = progress.unsaved.as_ref();
        if lost || unsaved.is_some_and(|(path, _)| !path.is_dir()) {
            events.push(Event::task(task, TaskEvent::WorkLost { saved_too: lost }));
        } else if let Some((path, base)) = unsaved {
            let started_from = progress
                .work
                .as_ref()
                .filter(|work| work.base == *base)
                .map_or(base, |work| &work.commit);
            let tree = Worktree::at(repo, path).salvage(started_from).await.with_context(|| {
                format!(
                    "cannot save what task `{task}` left in {}; mend that folder, or delete it",
                    path.display()
                )
            })?;
            let work = store_work(repo, &run, task, progress, base, &tree).await?;
            events.push(Event::task(task, TaskEvent::WorkSaved(work)));
        }
    }
    journal.record_all(events)
}

/// Makes sure that the branch exists, and takes back each landing that it no longer holds.
/// Gives the branch's commits.
pub async fn restore_branch(repo: &Repo, journal: &mut Journal) -> Result<Vec<BranchCommit>> {
    let origin = journal.origin().clone();
    if repo.branch_tip(&origin.branch).await?.is_none() {
        repo.advance(&origin.run, None, &origin.base).await?;
    }
    let tip = repo.tip(&origin.run).await?;
    let history = repo.history(&origin.run, Some(&origin.base), &tip).await?;
    let held: HashSet<_> = history.iter().map(|it| &it.commit).collect();
    let mut events = Vec::new();
    for entry in journal.schedule().entries() {
        for commit in entry.progress.commits.iter().filter(|commit| !held.contains(commit)) {
            // A person's merge can move our commits off the first-parent line.
            if !repo.is_ancestor(commit, &tip).await.unwrap_or(false) {
                events.push(Event::task(
                    &entry.task.id,
                    TaskEvent::TaskUnlanded { commit: commit.clone() },
                ));
            }
        }
    }
    journal.record_all(events)?;
    Ok(history)
}

/// Records the landings that the branch holds and the store does not: the branch overrules.
pub fn adopt_landings(journal: &mut Journal, history: Vec<BranchCommit>) -> Result<()> {
    let unrecorded = history.into_iter().filter_map(|BranchCommit { commit, landing }| {
        let landing = landing?;
        let is_known = journal.schedule().entry(&landing.task)?.progress.commits.contains(&commit);
        let event = TaskEvent::TaskLanded { commit: Some(commit), spec: landing.spec };
        (!is_known).then(|| Event::task(&landing.task, event))
    });
    journal.record_all(unrecorded.collect::<Vec<_>>())
}

/// Removes a run's worktrees, except any that holds the only copy of some work.
pub async fn remove_worktrees(
    repo: &Repo,
    run: &crate::event::RunId,
    schedule: &Schedule,
) -> Result<()> {
    let parent = Site::worktrees_of(repo, run)?;
    let precious: HashSet<_> = schedule
        .entries()
        .filter_map(|entry| entry.progress.unsaved.as_ref()?.0.file_name())
        .collect();
    for worktree in Worktree::all_in(repo, &parent) {
        if !worktree.path().file_name().is_some_and(|name| precious.contains(name)) {
            worktree.remove().await?;
        }
    }
    let _ = std::fs::remove_dir(parent);
    Ok(())
}
