//! Works out what a rebase must replay: the commits of the run's branches that the new base lacks. `runner` calls it.

use anyhow::{Context, Result};

use super::picked_commits::mark_picked;
use crate::event::{RebasePlan, RebasedBranch, ReplayStep};
use crate::git::{BranchCommit, Repo};
use crate::ids::{Oid, RunId};
use crate::schedule::{Schedule, TaskEntry};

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
    let gained = repo.history(run, onto, &[old_base]).await?;
    let has_landings_upstream = gained.iter().any(|it| it.landing.is_some());
    let planner = Planner { repo, schedule, run, onto, old_base, has_landings_upstream };

    let with_branch = schedule
        .entries()
        .filter(|it| schedule.plan().deliver.per_task && !it.progress.commits.is_empty());
    let (mut branches, mut steps) = (Vec::new(), Vec::new());
    for entry in [None].into_iter().chain(with_branch.map(Some)) {
        let owner = entry.map(|entry| entry.task.id.clone());
        let name =
            owner.as_ref().and_then(|task| schedule.branch_of(task)).unwrap_or(git.branch.clone());
        let branch = RebasedBranch { old_tip: repo.require_branch_tip(&name).await?, owner, name };
        steps.extend(planner.steps_of(&branch.old_tip, entry).await?);
        branches.push(branch);
    }
    let source_branch = source_branch.or_else(|| git.source_branch.clone());
    Ok(RebasePlan { onto: onto.clone(), source_branch, branches, steps })
}

struct Planner<'a> {
    repo: &'a Repo,
    schedule: &'a Schedule,
    run: &'a RunId,
    onto: &'a Oid,
    old_base: &'a Oid,
    /// Whether the new base has gained any commit with the run's trailers.
    has_landings_upstream: bool,
}

impl Planner<'_> {
    /// The steps for the branch at `tip`, which is the own branch of `owner` or else the run's.
    async fn steps_of(&self, tip: &Oid, owner: Option<&TaskEntry>) -> Result<Vec<ReplayStep>> {
        let Self { repo, run, onto, old_base, .. } = *self;
        let mut history = repo.history(run, tip, &[old_base, onto]).await?;
        if let Some(owner) = owner {
            history.drain(..self.count_built_on(&history, owner).await?);
        }
        let mut own = Vec::new();
        for commit in history {
            if !self.is_needless_merge(&commit.commit, owner).await? {
                own.push(commit);
            }
        }
        let commits: Vec<_> = own.iter().map(|it| it.commit.clone()).collect();
        let mut is_upstream = repo.changes_in(onto, &commits).await?;
        if self.has_landings_upstream {
            mark_picked(&own, repo.history(run, onto, &[tip]).await?, &mut is_upstream);
        }
        let step = |BranchCommit { commit, landing, .. }| {
            let task = match owner {
                // A person may have reworded the task's commit, so that it has no trailers.
                Some(entry) => {
                    entry.progress.commits.contains(&commit).then(|| entry.task.id.clone())
                }
                None => landing.map(|it| it.task),
            };
            ReplayStep { commit, owner: owner.map(|entry| entry.task.id.clone()), task }
        };
        let lacking = own.into_iter().zip(is_upstream).filter(|(_, is_upstream)| !is_upstream);
        Ok(lacking.map(|(commit, _)| step(commit)).collect())
    }

    /// How many commits at the start of `history`, which is that of a task's own branch, belong to what the branch builds
    /// on. Those are all before the task's first commit, apart from any that a person has put just below it.
    async fn count_built_on(&self, history: &[BranchCommit], owner: &TaskEntry) -> Result<usize> {
        let first = owner.progress.commits.first();
        let mut count = history.iter().position(|it| Some(&it.commit) == first).unwrap_or(0);
        while let Some(below) = history[..count].last()
            && below.landing.is_none()
            && self.repo.merged_parent(&below.commit).await?.is_none()
            && !self.is_built_on(&below.commit, owner).await?
        {
            count -= 1;
        }
        Ok(count)
    }

    /// Whether `commit` is in the base that a task's own branch was made from, or on the branch of a task that it needs.
    async fn is_built_on(&self, commit: &Oid, owner: &TaskEntry) -> Result<bool> {
        let mut tips = Vec::from_iter(self.repo.existing_commits(&owner.delivery.base).await?);
        for need in self.schedule.ancestors(owner, |_| false) {
            if let Some(branch) = self.schedule.branch_of(&need.task.id) {
                tips.extend(self.repo.branch_tip(&branch).await?);
            }
        }
        for tip in &tips {
            if self.repo.is_ancestor(commit, tip).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `commit` only merges in what the rebased branch will have anyway: the base, or the branch of a task that
    /// its `owner` needs. Any other merge is replayed as one plain commit.
    async fn is_needless_merge(&self, commit: &Oid, owner: Option<&TaskEntry>) -> Result<bool> {
        let Self { repo, run, onto, old_base, .. } = *self;
        let parents = repo.first_parent(commit).await?.zip(repo.merged_parent(commit).await?);
        let Some((parent, merged)) = parents else { return Ok(false) };
        let added = repo.history(run, &merged, &[old_base, onto, &parent]).await?;
        let needs = owner.map(|it| self.schedule.ancestors(it, |_| false)).unwrap_or_default();
        let last_landing = added.iter().rev().find_map(|it| it.landing.as_ref());
        let is_of_a_need =
            last_landing.is_some_and(|landing| needs.iter().any(|it| it.task.id == landing.task));
        Ok((added.is_empty() || is_of_a_need)
            && !repo.merge_has_own_changes(commit, &parent, &merged).await?)
    }
}
