//! Merges a task's work onto a commit, and merges branches, without a worktree. `merge_queue`, `attempt` and
//! `dispatcher` call it.

use anyhow::{Context, Result, ensure};

use super::{Repo, lossy, nul_separated};
use crate::event::SavedWork;
use crate::ids::Oid;
use crate::text;

pub struct MergedTree {
    /// The merged tree. Its files contain conflict markers if there are `conflicts`.
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

impl Repo {
    /// Applies the change that `work` made to `onto`.
    pub async fn merge_work(&self, work: &SavedWork, onto: &Oid) -> Result<MergedTree> {
        let database = self.database();
        let theirs = database.tree_of(&work.commit).await?;
        if work.base == *onto {
            return Ok(MergedTree { tree: theirs, conflicts: Vec::new() });
        }
        let base = database.tree_of(&work.base).await?;
        let ours = database.tree_of(onto).await?;
        if let Some(tree) = database.merge_disjoint(&base, &ours, &theirs).await? {
            return Ok(MergedTree { tree, conflicts: Vec::new() });
        }
        // Make both sides children of the base, so that it is the merge base whatever their histories are.
        // `--merge-base` says this directly, but needs git 2.40.
        let ours = self.commit(&ours, &[&work.base], "merge side").await?;
        let theirs = self.commit(&theirs, &[&work.base], "merge side").await?;
        self.merge_commits(&ours, &theirs).await
    }

    /// A commit that holds all of `branches`: the tip of one of them, or else a new merge.
    pub async fn merge_branches(&self, branches: &[String]) -> Result<Oid> {
        self.merge_branches_with(branches, Self::commit).await
    }

    /// Like [`Self::merge_branches`], for a merge that is to be on a branch.
    pub async fn merge_for_branch(&self, branches: &[String]) -> Result<Oid> {
        self.merge_branches_with(branches, Self::commit_for_branch).await
    }

    async fn merge_branches_with(
        &self,
        branches: &[String],
        commit: impl AsyncFn(&Self, &Oid, &[&Oid], &str) -> Result<Oid>,
    ) -> Result<Oid> {
        let mut merged: Option<Oid> = None;
        for branch in branches {
            let tip = self.require_branch_tip(branch).await?;
            merged = Some(match merged {
                Some(so_far) if self.is_ancestor(&tip, &so_far).await? => so_far,
                Some(so_far) if !self.is_ancestor(&so_far, &tip).await? => {
                    let MergedTree { tree, conflicts } = self.merge_commits(&so_far, &tip).await?;
                    let files = text::format_list(&conflicts, 10);
                    ensure!(
                        conflicts.is_empty(),
                        "the branches that it needs conflict in {files}; \
                         make one of those tasks need the other"
                    );
                    commit(self, &tree, &[&so_far, &tip], &format!("Merge {branch}\n")).await?
                }
                _ => tip,
            });
        }
        merged.context("there is no branch to start from")
    }

    /// Whether `merge`, which joins `first` and `second`, changes a file in which they do not conflict.
    pub async fn merge_has_own_changes(
        &self,
        merge: &Oid,
        first: &Oid,
        second: &Oid,
    ) -> Result<bool> {
        if self.merge_base(first, second).await?.is_none() {
            return Ok(true);
        }
        let MergedTree { tree, conflicts } = self.merge_commits(first, second).await?;
        Ok(self.changed_files(&tree, merge).await?.iter().any(|file| !conflicts.contains(file)))
    }

    async fn merge_commits(&self, ours: &Oid, theirs: &Oid) -> Result<MergedTree> {
        let git = self.git(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let output =
            git.args([ours.as_str(), theirs.as_str()]).supervised().output_allowing(&[1]).await?;
        let mut items = nul_separated(&output.stdout).map(lossy);
        let tree = Oid::new(
            &items.next().with_context(|| format!("cannot merge: {}", lossy(&output.stderr)))?,
        );
        let mut conflicts: Vec<_> = items.collect();
        if conflicts.is_empty() && !output.status.success() {
            // Some conflicts, such as a folder that was split, belong to no one file.
            conflicts = self.changed_files(ours, theirs).await?;
        }
        Ok(MergedTree { tree, conflicts })
    }
}
