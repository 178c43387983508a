//! Decides what became of landed commits that a person's rebase, amend, squash or reset took off a branch.
//! `recovery` calls it when a run is resumed.
//!
//! A commit that survives in another form changes nothing about its task, which may have been
//! given more to do since. If a commit is gone, its change becomes the task's unlanded work again.

use std::collections::HashMap;

use anyhow::Result;

use crate::attempt::WorkStore;
use crate::event::{Event, GitOrigin, SavedWork, TaskEvent};
use crate::git::{BranchCommit, Repo};
use crate::ids::{Oid, RunId, TaskId};
use crate::schedule::TaskEntry;
use crate::secrets::Secrets;

/// The commits of one task that its branch no longer holds, oldest first.
pub(super) struct LostCommits<'a> {
    pub entry: &'a TaskEntry,
    pub branch: String,
    pub lost: Vec<Oid>,
}

/// The events that make the record agree with `history`.
pub(super) async fn reconcile(
    repo: &Repo,
    run: &RunId,
    git: &GitOrigin,
    history: &[BranchCommit],
    losses: &[LostCommits<'_>],
) -> Result<Vec<Event>> {
    if losses.is_empty() {
        return Ok(Vec::new());
    }
    let mut by_trailer: HashMap<&TaskId, Vec<&Oid>> = HashMap::new();
    for BranchCommit { commit, landing, .. } in history {
        if let Some(landing) = landing {
            by_trailer.entry(&landing.task).or_default().push(commit);
        }
    }
    let newest = repo.existing_commits(losses.iter().filter_map(|loss| loss.lost.last())).await?;
    let old_tips = repo.independent_commits(newest.iter()).await?;

    let mut events = Vec::new();
    for LostCommits { entry, branch, lost } in losses {
        let (task, known) = (&entry.task.id, &entry.progress.commits);
        let copies = by_trailer.get(task).into_iter().flatten().filter(|it| !known.contains(it));
        let copies: Vec<Oid> = copies.map(|&copy| copy.clone()).collect();
        if *branch != git.branch && copies.is_empty() && lost.len() == known.len() {
            let commits = commits_of_a_person(repo, run, git, entry, branch).await?;
            if !commits.is_empty() {
                events.push(Event::task(task, TaskEvent::TaskRewritten { commits }));
                continue;
            }
        }
        let mut dropped = Vec::new();
        // With a copy for each commit, whatever differs in them is the person's own edit.
        if copies.len() < lost.len() {
            let candidates: Vec<_> =
                repo.branch_tip(branch).await?.into_iter().chain(copies.clone()).collect();
            for commit in lost {
                if !change_survives(repo, commit, &old_tips, &candidates).await? {
                    dropped.push(commit.clone());
                }
            }
        }
        let mut changes = Vec::new();
        if dropped.len() < lost.len() || !copies.is_empty() {
            let kept = known.iter().filter(|commit| !lost.contains(commit)).cloned();
            changes.push(TaskEvent::TaskRewritten { commits: kept.chain(copies).collect() });
        }
        changes.extend(restore_as_work(repo, run, entry, &dropped).await?);
        changes.extend(dropped.into_iter().map(|commit| TaskEvent::TaskUnlanded { commit }));
        events.extend(changes.into_iter().map(|event| Event::task(task, event)));
    }
    Ok(events)
}

/// The commits with no trailers at the top of a task's own `branch`, oldest first. If a person has replaced all the task's
/// commits there, these are its work from then on.
async fn commits_of_a_person(
    repo: &Repo,
    run: &RunId,
    git: &GitOrigin,
    entry: &TaskEntry,
    branch: &str,
) -> Result<Vec<Oid>> {
    let Some(tip) = repo.branch_tip(branch).await? else { return Ok(Vec::new()) };
    let mut bases = repo.existing_commits(entry.delivery.base.iter().chain([&git.base])).await?;
    if let Some(source) = &git.source_branch {
        bases.extend(repo.source_tip(source).await?);
    }
    let mut history = repo.history(run, &tip, &Vec::from_iter(&bases)).await?;
    let start = history.iter().rposition(|it| it.landing.is_some()).map_or(0, |last| last + 1);
    Ok(history.drain(start..).map(|it| it.commit).collect())
}

/// The run's new base, if a person has rebased its branch onto a later commit of the branch that it started from.
pub(super) async fn base_after_rewrite(
    repo: &Repo,
    git: &GitOrigin,
    history: &[BranchCommit],
) -> Result<Option<GitOrigin>> {
    let first_landing = history.iter().position(|commit| commit.landing.is_some());
    let below = first_landing.and_then(|position| history.get(position.checked_sub(1)?));
    let Some((below, source)) = below.zip(git.source_branch.as_ref()) else { return Ok(None) };
    let Some(source) = repo.source_tip(source).await? else { return Ok(None) };
    let base = repo.merge_base(&below.commit, &source).await?;
    let base = base.filter(|base| history.iter().any(|it| it.commit == *base));
    Ok(base.map(|base| GitOrigin { source_commit: base.clone(), base, ..git.clone() }))
}

/// Whether one of `candidates` has the change of `commit`: by itself, or together with all that came
/// after it up to one of `old_tips`, as after a squash.
async fn change_survives(
    repo: &Repo,
    commit: &Oid,
    old_tips: &[Oid],
    candidates: &[Oid],
) -> Result<bool> {
    let Some(parent) = repo.first_parent(commit).await? else { return Ok(false) };
    for end in [commit].into_iter().chain(old_tips.iter().filter(|tip| *tip != commit)) {
        if !repo.is_ancestor(commit, end).await? {
            continue;
        }
        for candidate in candidates {
            if repo.has_change(candidate, &SavedWork::between(&parent, end)).await? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Makes the task's work hold the changes of the `dropped` commits, below any that has yet to land.
/// If those do not fit together, the task is done anew.
async fn restore_as_work(
    repo: &Repo,
    run: &RunId,
    entry: &TaskEntry,
    dropped: &[Oid],
) -> Result<Option<TaskEvent>> {
    let mut changes = Vec::new();
    for commit in dropped {
        // On another machine the commit may be unknown, and the saved work is all that there is.
        let Some(parent) = repo.first_parent(commit).await? else { return Ok(None) };
        changes.push(SavedWork::between(&parent, commit));
    }
    let unlanded = entry.progress.work.as_ref().filter(|_| entry.has_unlanded_work());
    let Some((first, later)) = changes.split_first() else { return Ok(None) };
    let mut combined = first.commit.clone();
    for next in later.iter().chain(unlanded) {
        let merged = repo.merge_work(next, &combined).await?;
        if !merged.conflicts.is_empty() {
            return Ok(Some(TaskEvent::TaskReopened { failure: None }));
        }
        combined = repo.commit(&merged.tree, &[&combined], "Combine the task's changes\n").await?;
    }
    let tree = repo.tree_of(&combined).await?;
    // What had landed has no secret, and the unlanded work says where its own are.
    let (TaskEntry { task, progress, .. }, secrets) = (entry, Secrets::default());
    let work = WorkStore { repo, run, task, progress, secrets: &secrets }
        .store_tree(&first.base, &tree)
        .await?;
    Ok(Some(TaskEvent::WorkSaved(work)))
}
