//! Compares a run's branches with the branch that it started from: has that moved on, and has it merged them?
//! `runs`, `status`, `clean` and `runner` ask.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;

use super::Project;
use crate::event::GitOrigin;
use crate::git::Repo;
use crate::ids::Oid;
use crate::report::Merged;
use crate::schedule::Schedule;

const MAX_REMEMBERED: usize = 20_000;

/// Earlier answers, by the two commits. The dashboard lists the runs at every change, and an answer costs processes.
static ANSWERS: Mutex<BTreeMap<(Oid, Oid), bool>> = Mutex::new(BTreeMap::new());

/// The work on one of a run's branches.
struct BranchWork {
    /// `None` once the branch has been deleted, as it often is after a merge.
    branch: Option<String>,
    is_merged: bool,
}

impl Project {
    /// The branch that the run started from, if it has commits that the run lacks, and has not merged the run.
    pub async fn moved_base(&self, schedule: &Schedule) -> Result<Option<String>> {
        let Some((repo, git)) = self.repo.as_ref().ok().zip(schedule.git_origin()) else {
            return Ok(None);
        };
        let source = git.source_branch.as_ref().filter(|_| schedule.rebase().is_none());
        let Some(source) = source else { return Ok(None) };
        let Some(moved_to) = repo.source_tip(source).await? else { return Ok(None) };
        let tip = repo.branch_tip(&git.branch).await?.unwrap_or(git.base.clone());
        // A run from another machine may name commits that this one has yet to fetch.
        if moved_to == git.source_commit
            || repo.resolve(git.source_commit.as_str()).await?.is_none()
            || repo.is_ancestor(&moved_to, &tip).await.unwrap_or(false)
        {
            return Ok(None);
        }
        // The plan is read from the checkout, so a commit of only its file changes nothing that tasks need.
        let plan_file = self.relative_path(schedule.plan_file());
        let changed = repo.changed_files(&git.source_commit, &moved_to).await?;
        let is_behind = changed.iter().any(|file| *file != plan_file)
            && !matches!(self.merged(schedule).await?, Some(Merged::Yes));
        Ok(is_behind.then(|| source.trim_start_matches("refs/remotes/").into()))
    }

    /// `None` if the run has nothing to merge.
    pub async fn merged(&self, schedule: &Schedule) -> Result<Option<Merged>> {
        let work = self.work_on_branches(schedule).await?;
        Ok(match work.iter().filter(|it| it.is_merged).count() {
            _ if work.is_empty() => None,
            0 => Some(Merged::No),
            merged if merged == work.len() => Some(Merged::Yes),
            _ => Some(Merged::Partly),
        })
    }

    /// The first of the run's branches that has work of its own, and has been neither merged nor deleted.
    pub(super) async fn unmerged_branch(&self, schedule: &Schedule) -> Result<Option<String>> {
        let work = self.work_on_branches(schedule).await?;
        Ok(work.into_iter().find_map(|it| it.branch.filter(|_| !it.is_merged)))
    }

    async fn work_on_branches(&self, schedule: &Schedule) -> Result<Vec<BranchWork>> {
        let Some((repo, git)) = self.repo.as_ref().ok().zip(schedule.git_origin()) else {
            return Ok(Vec::new());
        };
        // Each change is given as its branch, the commit before it and its last commit.
        let mut changes = Vec::new();
        let run_tip = repo.branch_tip(&git.branch).await?;
        if let Some(tip) = run_tip.clone().filter(|tip| *tip != git.base) {
            changes.push((Some(git.branch.clone()), git.base.clone(), tip));
        }
        let by_task = schedule.plan().deliver.per_task || run_tip.is_none();
        for entry in schedule.entries().filter(|entry| by_task && entry.is_visible()) {
            let commits = &entry.progress.commits;
            let Some((first, last)) = commits.first().zip(commits.last()) else { continue };
            let Some(start) = repo.first_parent(first).await? else { continue };
            let branch = schedule.branch_of(&entry.task.id).unwrap_or_default();
            changes.extend(match repo.branch_tip(&branch).await? {
                Some(tip) => Some((Some(branch), start, tip)),
                // Another machine may have landed it, on a branch that this one has yet to fetch.
                None => repo.resolve(last.as_str()).await?.map(|last| (None, start, last)),
            });
        }
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let own: Vec<_> = changes.iter().flat_map(|(branch, ..)| branch).collect();
        let targets = merge_targets(repo, git, &own).await?;
        let mut work = Vec::new();
        for (branch, start, tip) in changes {
            let mut is_merged = false;
            for target in &targets {
                is_merged = is_merged || is_merged_into(repo, &start, &tip, target).await?;
            }
            work.push(BranchWork { branch, is_merged });
        }
        Ok(work)
    }
}

/// The commits that the run's `own` branches may have been merged into: those of the source branch, here and on
/// `origin`. If that branch is gone, the one that is checked out takes its place.
async fn merge_targets(repo: &Repo, git: &GitOrigin, own: &[&String]) -> Result<Vec<Oid>> {
    let mut name = git.source_branch.clone();
    if repo.source_tip(name.as_deref().unwrap_or("HEAD")).await?.is_none() {
        name = repo.branch_named("HEAD").await?.filter(|name| !own.contains(&name));
    }
    let Some(name) = name else { return Ok(Vec::new()) };
    let on_origin = repo.source_tip(&format!("refs/remotes/origin/{name}")).await?;
    let mut tips = Vec::from_iter(repo.source_tip(&name).await?.into_iter().chain(on_origin));
    tips.dedup();
    Ok(tips)
}

async fn is_merged_into(repo: &Repo, start: &Oid, tip: &Oid, target: &Oid) -> Result<bool> {
    let answers = || ANSWERS.lock().expect("nothing here panics");
    let key = (tip.clone(), target.clone());
    if let Some(&known) = answers().get(&key) {
        return Ok(known);
    }
    let answer = repo.is_merged(start, tip, target).await?;
    let mut answers = answers();
    if answers.len() >= MAX_REMEMBERED {
        answers.clear();
    }
    answers.insert(key, answer);
    Ok(answer)
}
