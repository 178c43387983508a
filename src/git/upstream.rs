//! Finds out whether a commit already has some changes, also when they were squashed or picked there. `dispatcher` asks
//! for a rebase and for a recurring run, and `project` for `clean`.

use anyhow::Result;

use super::Repo;
use crate::event::SavedWork;
use crate::ids::Oid;

/// How many of a change's files, and of the commits that touch them, are looked at.
const MAX_FILES: usize = 200;
const MAX_CANDIDATES: usize = 50;

impl Repo {
    /// Whether the files of `commit` have all of `change` already.
    pub async fn has_change(&self, commit: &Oid, change: &SavedWork) -> Result<bool> {
        let merged = self.merge_work(change, commit).await?;
        Ok(merged.conflicts.is_empty() && merged.tree == self.tree_of(commit).await?)
    }

    /// Whether the commits from `start` to `tip` have been merged into `upstream`, one by one or squashed. Later commits
    /// there may have changed the same lines again.
    pub async fn is_merged(&self, start: &Oid, tip: &Oid, upstream: &Oid) -> Result<bool> {
        if self.is_ancestor(tip, upstream).await? {
            return Ok(true);
        }
        let change = SavedWork::between(start, tip);
        for candidate in self.commits_touching(&change, start, upstream).await? {
            if self.has_change(&candidate, &change).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says for each of `commits`, which follow each other, whether `upstream` has gained its change.
    pub async fn changes_in(&self, upstream: &Oid, commits: &[Oid]) -> Result<Vec<bool>> {
        let mut is_there = vec![false; commits.len()];
        let mut start = None;
        for (position, commit) in commits.iter().enumerate() {
            let Some(parent) = self.first_parent(commit).await? else { continue };
            // An empty commit must not keep a branch open whose work has been merged.
            if position > 0 && self.tree_of(&parent).await? == self.tree_of(commit).await? {
                is_there[position] = is_there[position - 1];
                continue;
            }
            let start = start.get_or_insert_with(|| parent.clone());
            let (alone, so_far) =
                (SavedWork::between(&parent, commit), SavedWork::between(start, commit));
            for candidate in self.commits_touching(&alone, start, upstream).await? {
                if self.has_change(&candidate, &so_far).await? {
                    is_there[..=position].fill(true);
                    break;
                }
                // A commit that undoes an earlier one of ours is in every commit there, and must still be replayed.
                if self.has_change(&candidate, &alone).await?
                    && let Some(before) = self.first_parent(&candidate).await?
                    && !self.has_change(&before, &alone).await?
                {
                    is_there[position] = true;
                }
            }
        }
        Ok(is_there)
    }

    /// The latest commits of `upstream` since `start` that touch the files of `change`.
    async fn commits_touching(
        &self,
        change: &SavedWork,
        start: &Oid,
        upstream: &Oid,
    ) -> Result<Vec<Oid>> {
        let files = self.changed_files(&change.base, &change.commit).await?;
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let git =
            self.git(["rev-list", "--first-parent", &format!("--max-count={MAX_CANDIDATES}")]);
        let git = git
            .args([upstream.as_str(), &format!("^{start}"), "--"])
            .env("GIT_LITERAL_PATHSPECS", "1");
        Ok(git.args(files.iter().take(MAX_FILES)).text().await?.lines().map(Oid::new).collect())
    }
}
