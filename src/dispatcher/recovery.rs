//! Crash recovery: makes the events agree with the worktrees and the branch, after an owner that may have died at any
//! point. `runner` calls it before it resumes a run, and it also removes a run's worktrees.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::rewritten_history::{LostCommits, base_after_rewrite, reconcile};
use super::{Journal, staging_branches};
use crate::attempt::WorkStore;
use crate::event::{Event, RunEvent, RunOrigin, SavedWork, TaskEvent};
use crate::git::{BranchCommit, Repo, Worktree};
use crate::ids::RunId;
use crate::progress::UnsavedWorktree;
use crate::schedule::{Schedule, TaskEntry};
use crate::secrets::Secrets;
use crate::workspace::WorkspaceFactory;

/// Saves the files that interrupted tasks left in their worktrees. Returns the warnings for the user.
pub async fn save_interrupted_work(
    repo: &Repo,
    journal: &mut Journal,
    secrets: &Secrets,
) -> Result<Vec<Event>> {
    let run = journal.dir().id.clone();
    repo.remove_run_ref_locks(&run);
    // A record from a remote may lag, and name a worktree that an earlier clone at this path has since reused.
    let may_lag = journal.dir().remote_name_file().exists();
    let is_trusted =
        |worktree: Worktree| worktree.belongs_to_repo() && (worktree.is_registered() || !may_lag);
    let (mut events, mut warnings) = (Vec::new(), Vec::new());
    for entry in journal.schedule().entries_including_removed() {
        let (task, progress) = (&entry.task.id, &entry.progress);
        // After a power cut, or on another machine, git may lack what the record remembers.
        let mut lost = false;
        if let Some(work) = progress.work.as_ref().filter(|_| entry.has_unlanded_work())
            && (repo.resolve(work.commit.as_str()).await?.is_none()
                || is_damaged(repo, work).await?)
        {
            match masked_copy(repo, entry, work).await? {
                Some(copy) => events.push(Event::task(task, TaskEvent::WorkSaved(copy))),
                None => lost = true,
            }
        }
        if let Some(work) = progress.work.as_ref().filter(|_| lost)
            && repo.ref_target(&work.r#ref).await?.is_none_or(|commit| commit == work.commit)
        {
            // A ref to a damaged commit would make every `git gc` fail.
            repo.delete_ref(&work.r#ref).await?;
        }
        let unsaved = progress.unsaved_worktree.as_ref();
        if lost || unsaved.is_some_and(|it| !is_trusted(Worktree::open(repo, &it.path))) {
            events.push(Event::task(task, TaskEvent::WorkLost { saved_too: lost }));
        } else if let Some(UnsavedWorktree { path, base }) = unsaved {
            let started_from = progress
                .work
                .as_ref()
                .filter(|work| work.base == *base)
                .map_or(base, |work| &work.commit);
            let mut worktree = Worktree::open(repo, path);
            let snapshot = worktree
                .recover_snapshot(started_from, &entry.task.spec.outputs)
                .await
                .with_context(|| {
                    format!(
                        "cannot save what task `{task}` left in {}; fix that folder, or delete it",
                        path.display()
                    )
                })?;
            let store = WorkStore { repo, run: &run, task: &entry.task, progress, secrets };
            let work = store.store_snapshot(base, &snapshot).await?;
            events.push(Event::task(task, TaskEvent::WorkSaved(work)));
            if !worktree.changed_submodules().await?.is_empty() {
                let kept = worktree.move_aside()?;
                let warning = format!(
                    "task `{task}` changed a submodule, which no commit can \
                     hold; its files are kept in {}",
                    kept.display()
                );
                events.push(Event::task(task, TaskEvent::WorkLost { saved_too: false }));
                warnings.push(Event::warning(warning));
            }
        }
    }
    journal.record_all(events).map(|()| warnings)
}

/// Whether git has the commit of `work`, but not all of its files.
async fn is_damaged(repo: &Repo, work: &SavedWork) -> Result<bool> {
    Ok(match repo.first_parent(&work.commit).await? {
        Some(parent) => !repo.is_whole(&work.commit, &parent).await?,
        // A shallow clone hides the parent.
        None => false,
    })
}

/// The copy of `work`, with its secrets masked, that another machine pushed. `None` unless the task can go on from it.
async fn masked_copy(
    repo: &Repo,
    entry: &TaskEntry,
    work: &SavedWork,
) -> Result<Option<SavedWork>> {
    let Some(commit) = repo.masked_copy_of(work).await? else { return Ok(None) };
    let TaskEntry { task, progress, .. } = entry;
    let lacks_merge = repo.existing_commits(&progress.conflicts.merge).await?.len()
        < progress.conflicts.merge.iter().len();
    // Checked work is not audited again, so it would land with the mask in it.
    let lands_masked = progress.is_checked()
        && !repo
            .find_leaks(&work.base, &commit, &Secrets::default(), &task.gates.allow_secrets)
            .await?
            .is_empty();
    Ok((!lacks_merge && !lands_masked).then(|| SavedWork { commit, ..work.clone() }))
}

/// Makes sure that the run's branch exists, and takes back each landing that its branch no longer holds.
/// Returns the commits of the run's branches. During a rebase there are none, as its landings are on other branches.
pub async fn restore_branch(repo: &Repo, journal: &mut Journal) -> Result<Vec<BranchCommit>> {
    if staging_branches::restore(repo, journal).await? {
        return Ok(Vec::new());
    }
    let RunOrigin { run, git: Some(git) } = journal.origin().clone() else { return Ok(Vec::new()) };
    if repo.branch_tip(&git.branch).await?.is_none() {
        repo.advance_branch(&git.branch, None, &git.base).await?;
    }
    let schedule = journal.schedule();
    let mut history = repo.run_history(&run, &schedule.named_branches(), Some(&git.base)).await?;
    if schedule.plan().deliver.per_task {
        ignore_landings_on_other_branches(repo, schedule, &mut history).await?;
    }
    let held: HashSet<_> = history.iter().map(|it| &it.commit).collect();
    let mut losses = Vec::new();
    for entry in
        schedule.entries_including_removed().filter(|entry| entry.task.parent_race().is_none())
    {
        let (task, commits) = (&entry.task.id, &entry.progress.commits);
        let branch = schedule.branch_of(task).unwrap_or_default();
        // A task's own branch is deleted when its pull request is merged. The work has landed all the same.
        if let Some(last) = commits.last().filter(|_| branch != git.branch)
            && repo.branch_tip(&branch).await?.is_none()
            && repo.resolve(last.as_str()).await?.is_some()
        {
            repo.advance_branch(&branch, None, last).await?;
        }
        let mut lost = Vec::new();
        for commit in commits.iter().filter(|commit| !held.contains(commit) || branch != git.branch)
        {
            // A person's merge can move our commits off the first-parent line.
            let is_held = match repo.branch_tip(&branch).await? {
                Some(tip) => repo.is_ancestor(commit, &tip).await.unwrap_or(false),
                None => false,
            };
            if !is_held {
                lost.push(commit.clone());
            }
        }
        if !lost.is_empty() {
            losses.push(LostCommits { entry, branch, lost });
        }
    }
    let mut events = reconcile(repo, &run, &git, &history, &losses).await?;
    if !losses.is_empty() && !schedule.plan().deliver.per_task {
        events.extend(
            base_after_rewrite(repo, &git, &history)
                .await?
                .map(|git| RunEvent::BaseMoved(git).into()),
        );
    }
    journal.record_all(events)?;
    Ok(history)
}

/// Takes the trailers off each commit that is not on its task's own branch. When a person rewrites one of two stacked
/// branches, the upper one has another copy of the lower one's commits, which is no further landing.
async fn ignore_landings_on_other_branches(
    repo: &Repo,
    schedule: &Schedule,
    history: &mut [BranchCommit],
) -> Result<()> {
    for BranchCommit { commit, landing, .. } in history {
        if let Some(branch) = landing.as_ref().and_then(|it| schedule.branch_of(&it.task))
            && let Some(tip) = repo.branch_tip(&branch).await?
            && tip != *commit
            && !repo.is_ancestor(commit, &tip).await?
        {
            *landing = None;
        }
    }
    Ok(())
}

/// Records the landings that the branch holds and the store lacks. Where the two differ, the branch is right.
pub fn adopt_landings(journal: &mut Journal, history: &[BranchCommit]) -> Result<()> {
    let unrecorded = history.iter().cloned().enumerate().filter_map(
        |(position, BranchCommit { commit, landing, .. })| {
            let landing = landing?;
            let entry = journal.schedule().entry(&landing.task)?;
            let is_known = entry.progress.commits.contains(&commit) || entry.delivery.is_closed;
            let event = TaskEvent::TaskLanded {
                commit: Some(commit),
                spec: landing.spec,
                position: Some(position),
            };
            (!is_known).then(|| Event::task(&landing.task, event))
        },
    );
    let mut events: Vec<_> = unrecorded.collect();
    events.extend((!events.is_empty()).then(|| RunEvent::BranchAdopted.into()));
    journal.record_all(events)
}

/// Removes a run's worktrees, except any that holds the only copy of some work, and the ref of its last landing.
pub async fn remove_worktrees(repo: &Repo, run: &RunId, schedule: &Schedule) -> Result<()> {
    // A ref that stays does no harm.
    let _ = repo.delete_ref(&run.landing_ref()).await;
    let parent = WorkspaceFactory::worktrees_folder(repo)?;
    let with_unsaved_work: HashSet<_> = schedule
        .entries_including_removed()
        .filter_map(|entry| entry.progress.unsaved_worktree.as_ref()?.path.file_name())
        .collect();
    // The folder's name follows from the repository's path, so a repository that has moved has earlier ones.
    let mut folders = Worktree::registered_parents(repo);
    folders
        .retain(|folder| *folder != parent && WorkspaceFactory::may_hold_worktrees_of(folder, run));
    for folder in folders.iter().chain([&parent]) {
        for worktree in Worktree::list_in(repo, folder) {
            let holds_work =
                worktree.path().file_name().is_some_and(|name| with_unsaved_work.contains(name));
            let is_in_this_repo = *folder == parent || !worktree.belongs_to_another_repo();
            if !holds_work && is_in_this_repo && worktree.claim_if_unowned(run) {
                worktree.remove().await?;
            }
        }
        let _ = std::fs::remove_dir(folder);
    }
    Ok(())
}
