//! Resolves, creates and compares commits, with no worktree involved. Every module that holds a `Repo` calls it.

use anyhow::{Result, ensure};

use super::Repo;
use super::commit_identity::CommitIdentity;
use crate::ids::Oid;

impl Repo {
    /// The commit that `revision` names, if it names one.
    pub async fn resolve(&self, revision: &str) -> Result<Option<Oid>> {
        let commit = format!("{revision}^{{commit}}");
        let git = self.git(["rev-parse", "--verify", "--quiet", "--end-of-options", &commit]);
        Ok(git.text_or_none().await?.map(|hash| Oid::new(&hash)))
    }

    pub async fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.database().tree_of(commit).await
    }

    pub async fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        ensure!(!message.contains('\0'), "a commit's message cannot hold a NUL byte");
        let database = self.database();
        let identity =
            database.identity.get_or_try_init(|| CommitIdentity::of(self.root())).await?;
        let mut headers = format!("tree {tree}\n");
        for (position, parent) in parents.iter().enumerate() {
            if !parents[..position].contains(parent) {
                headers += &format!("parent {parent}\n");
            }
        }
        let contents =
            [headers.as_bytes(), &identity.headers(), b"\n", message.as_bytes()].concat();
        database.write_commit(&contents).await
    }

    pub async fn is_ancestor(&self, ancestor: &Oid, of: &Oid) -> Result<bool> {
        let git = self.git(["merge-base", "--is-ancestor", ancestor.as_str(), of.as_str()]);
        Ok(ancestor == of || git.text_or_none().await?.is_some())
    }

    /// The first parent of `commit`. It is `None` if `commit` is not in this repository, or has no parent here.
    pub async fn first_parent(&self, commit: &Oid) -> Result<Option<Oid>> {
        Ok(self.database().find(&format!("{commit}^")).await?.map(|header| header.oid))
    }

    /// The second parent of `commit`, if it is a merge.
    pub async fn merged_parent(&self, commit: &Oid) -> Result<Option<Oid>> {
        Ok(self.database().find(&format!("{commit}^2")).await?.map(|header| header.oid))
    }

    /// The latest commit that both have, if they share any history here.
    pub async fn merge_base(&self, first: &Oid, second: &Oid) -> Result<Option<Oid>> {
        let git = self.git(["merge-base", first.as_str(), second.as_str()]);
        Ok(git.text_or_none().await?.map(|hash| Oid::new(&hash)))
    }

    /// Those of `commits` that are not an ancestor of another one of them.
    pub async fn independent_commits(
        &self,
        commits: impl Iterator<Item = &Oid>,
    ) -> Result<Vec<Oid>> {
        let commits: Vec<_> = commits.map(Oid::as_str).collect();
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self
            .git(["merge-base", "--independent"])
            .args(commits)
            .text()
            .await?
            .lines()
            .map(Oid::new)
            .collect())
    }
}
