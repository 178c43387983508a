//! Works out what a rebase must replay: the commits of the run's branches that the new base lacks. `runner` calls it.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::event::{RebasePlan, RebasedBranch, ReplayStep};
use crate::git::{BranchCommit, Repo};
use crate::ids::{Oid, RunId, TaskId};
use crate::schedule::Schedule;

/// Plans the rebase of a run onto `onto`, which is the tip of `source_branch` if that is given.
pub async fn plan_rebase(
    repo: &Repo,
    schedule: &Schedule,
    onto: &Oid,
    source_branch: Option<String>,
) -> Result<RebasePlan> {
    let origin = schedule.origin().context("the run has not started")?;
    let (run, git) = (&origin.run, origin.git.as_ref().context("the run has no branch")?);
    // With `--include-dirty`, the base is a commit of the user's own changes, which must come along.
    let is_own_base = repo.first_parent(&git.base).await?.as_ref() == Some(&git.source_commit);
    let old_base = if is_own_base { &git.source_commit } else { &git.base };
    let has_landings_upstream = !landings(repo, run, onto, old_base).await?.is_empty();
    let planner = Planner { repo, run, onto, old_base, has_landings_upstream };

    let with_branch = schedule
        .entries()
        .filter(|it| schedule.plan().deliver.per_task && !it.progress.commits.is_empty());
    let (mut branches, mut steps) = (Vec::new(), Vec::new());
    for entry in [None].into_iter().chain(with_branch.map(Some)) {
        let owner = entry.map(|entry| entry.task.id.clone());
        let name =
            owner.as_ref().and_then(|task| schedule.branch_of(task)).unwrap_or(git.branch.clone());
        let branch = RebasedBranch { old_tip: repo.require_branch_tip(&name).await?, owner, name };
        steps.extend(
            planner.steps_of(&branch, entry.and_then(|it| it.progress.commits.first())).await?,
        );
        branches.push(branch);
    }
    let source_branch = source_branch.or_else(|| git.source_branch.clone());
    Ok(RebasePlan { onto: onto.clone(), source_branch, branches, steps })
}

struct Planner<'a> {
    repo: &'a Repo,
    run: &'a RunId,
    onto: &'a Oid,
    old_base: &'a Oid,
    /// Whether the new base has gained any commit with the run's trailers.
    has_landings_upstream: bool,
}

impl Planner<'_> {
    /// The steps for one branch. For a task's own, `first_commit` is the first that the task landed there.
    async fn steps_of(
        &self,
        RebasedBranch { owner, old_tip, .. }: &RebasedBranch,
        first_commit: Option<&Oid>,
    ) -> Result<Vec<ReplayStep>> {
        let Self { repo, run, onto, old_base, .. } = *self;
        let task_of = |commit: &BranchCommit| commit.landing.as_ref().map(|it| it.task.clone());
        let mut history = repo.history(run, old_tip, &[old_base, onto]).await?;
        // What comes before a task's first commit belongs to the branches that it builds on.
        if let Some(first) = first_commit {
            let position = history.iter().position(|it| it.commit == *first);
            history.drain(..position.unwrap_or(0));
        }
        let mut own = Vec::new();
        for commit in history {
            if !self.only_merges_other_branches(&commit.commit, owner.is_some()).await? {
                own.push(commit);
            }
        }
        let commits: Vec<_> = own.iter().map(|it| it.commit.clone()).collect();
        let is_upstream = repo.changes_in(onto, &commits).await?;
        let mut picked = self.picked_landings(old_tip).await?;
        let mut steps = Vec::new();
        for (commit, is_upstream) in own.into_iter().zip(is_upstream) {
            let task =
                task_of(&commit).filter(|task| owner.as_ref().is_none_or(|owner| owner == task));
            // A commit that was picked and then edited is known only by its trailers.
            let copies =
                task.as_ref().and_then(|task| picked.get_mut(task)).filter(|count| **count > 0);
            if copies.map(|count| *count -= 1).is_none() && !is_upstream {
                steps.push(ReplayStep { commit: commit.commit, owner: owner.clone(), task });
            }
        }
        Ok(steps)
    }

    /// How many commits with each task's trailers the new base has, and the branch at `tip` does not.
    async fn picked_landings(&self, tip: &Oid) -> Result<HashMap<TaskId, usize>> {
        match self.has_landings_upstream {
            true => landings(self.repo, self.run, self.onto, tip).await,
            false => Ok(HashMap::new()),
        }
    }

    /// Whether `commit` merges in what the rebased branch will have anyway: the base, or on a task's own branch the
    /// branch of another task.
    async fn only_merges_other_branches(&self, commit: &Oid, is_own_branch: bool) -> Result<bool> {
        let Some(merged) = self.repo.merged_parent(commit).await? else { return Ok(false) };
        let added = self.repo.history(self.run, &merged, &[self.old_base, self.onto]).await?;
        Ok(added.is_empty() || (is_own_branch && added.iter().any(|it| it.landing.is_some())))
    }
}

/// How many commits of each task `tip` has that `excluded` does not.
async fn landings(
    repo: &Repo,
    run: &RunId,
    tip: &Oid,
    excluded: &Oid,
) -> Result<HashMap<TaskId, usize>> {
    let mut counts = HashMap::new();
    for landing in
        repo.history(run, tip, &[excluded]).await?.into_iter().filter_map(|it| it.landing)
    {
        *counts.entry(landing.task).or_default() += 1;
    }
    Ok(counts)
}
