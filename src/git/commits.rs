//! Resolves, creates and compares commits, with no worktree involved. Every module that holds a `Repo` calls it.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::commit_identity::CommitIdentity;
use super::{Repo, lossy, nul_separated};
use crate::event::{Oid, Work, text};

/// For more paths than this, one git process is quicker than looking up each path in the tree.
const MAX_PATH_LOOKUPS: usize = 16;

pub struct Merged {
    /// The merged tree. Its files contain conflict markers if there are `conflicts`.
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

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
        let identity = database.identity.get_or_try_init(|| CommitIdentity::of(self)).await?;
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

    /// Those of `commits` that are not an ancestor of another one of them.
    pub async fn independent(&self, commits: impl Iterator<Item = &Oid>) -> Result<Vec<Oid>> {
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

    pub async fn files_in(&self, commit: &Oid) -> Result<Vec<String>> {
        let listing =
            self.git(["ls-tree", "-r", "-z", "--name-only", commit.as_str()]).bytes().await?;
        Ok(nul_separated(&listing).map(lossy).collect())
    }

    /// Those of `paths` that `commit` does not hold.
    pub async fn missing_from(&self, commit: &Oid, paths: &[String]) -> Result<Vec<String>> {
        if paths.len() <= MAX_PATH_LOOKUPS {
            let (database, mut missing) = (self.database(), Vec::new());
            for path in paths {
                missing.extend((!database.has_path(commit, path).await?).then(|| path.clone()));
            }
            return Ok(missing);
        }
        let git =
            self.git(["ls-tree", "-z", "-t", "--name-only", commit.as_str(), "--"]).args(paths);
        let listing = git.env("GIT_LITERAL_PATHSPECS", "1").bytes().await?;
        let present: HashSet<_> = nul_separated(&listing).map(lossy).collect();
        Ok(paths.iter().filter(|path| !present.contains(*path)).cloned().collect())
    }

    /// Applies the change that `work` made to `onto`.
    pub async fn merge(&self, work: &Work, onto: &Oid) -> Result<Merged> {
        let database = self.database();
        let theirs = database.tree_of(&work.commit).await?;
        if work.base == *onto {
            return Ok(Merged { tree: theirs, conflicts: Vec::new() });
        }
        let base = database.tree_of(&work.base).await?;
        let ours = database.tree_of(onto).await?;
        if let Some(tree) = database.merge_disjoint(&base, &ours, &theirs).await? {
            return Ok(Merged { tree, conflicts: Vec::new() });
        }
        // Make both sides children of the base, so that it is the merge base whatever their histories are.
        // `--merge-base` says this directly, but needs git 2.40.
        let ours = self.commit(&ours, &[&work.base], "merge side").await?;
        let theirs = self.commit(&theirs, &[&work.base], "merge side").await?;
        self.merge_commits(&ours, &theirs).await
    }

    /// A commit that holds all of `branches`: the tip of one of them, or else a new merge.
    pub async fn join(&self, branches: &[String]) -> Result<Oid> {
        let mut merged: Option<Oid> = None;
        for branch in branches {
            let tip = self.tip(branch).await?;
            merged = Some(match merged {
                Some(so_far) if self.is_ancestor(&tip, &so_far).await? => so_far,
                Some(so_far) if !self.is_ancestor(&so_far, &tip).await? => {
                    let Merged { tree, conflicts } = self.merge_commits(&so_far, &tip).await?;
                    let files = text::list(&conflicts, 10);
                    ensure!(
                        conflicts.is_empty(),
                        "the branches that it needs conflict in {files}; \
                         make one of those tasks need the other"
                    );
                    self.commit(&tree, &[&so_far, &tip], &format!("Merge {branch}\n")).await?
                }
                _ => tip,
            });
        }
        merged.context("there is no branch to start from")
    }

    async fn merge_commits(&self, ours: &Oid, theirs: &Oid) -> Result<Merged> {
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
        Ok(Merged { tree, conflicts })
    }

    /// Writes a tree that holds only the file `name`.
    pub async fn tree_with(&self, name: &str, contents: Vec<u8>) -> Result<Oid> {
        let blob = self.git(["hash-object", "-w", "--stdin"]).input(contents).oid().await?;
        self.git(["mktree"]).input(format!("100644 blob {blob}\t{name}\n")).oid().await
    }
}
