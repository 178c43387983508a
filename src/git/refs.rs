//! Reads, moves and deletes refs: the run's branch, and the refs that hold each attempt's work.
//! `merge_queue`, `dispatcher`, `attempt` and `store` call it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Repo;
use crate::ids::{Oid, RunId};

impl Repo {
    pub async fn branch_tip(&self, branch: &str) -> Result<Option<Oid>> {
        let found = self.database().find(&format!("refs/heads/{branch}^{{commit}}")).await?;
        Ok(found.map(|header| header.oid))
    }

    pub async fn require_branch_tip(&self, branch: &str) -> Result<Oid> {
        self.branch_tip(branch)
            .await?
            .with_context(|| format!("the branch {branch} has been deleted"))
    }

    /// Moves a branch if it is still at `from`, or creates it if `from` is `None`. Returns false if it was elsewhere.
    pub async fn advance_branch(&self, branch: &str, from: Option<&Oid>, to: &Oid) -> Result<bool> {
        match self.database().swap_ref(&format!("refs/heads/{branch}"), from, to).await {
            Err(_) if self.branch_tip(branch).await?.as_ref() != from => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The worktree in which someone has a branch checked out, or is rebasing it.
    pub async fn worktree_using_branch(&self, branch: &str) -> Result<Option<PathBuf>> {
        let name = format!("refs/heads/{branch}");
        let linked =
            fs::read_dir(self.common_dir().join("worktrees")).into_iter().flatten().flatten();
        let git_dirs: Vec<_> =
            linked.map(|entry| entry.path()).chain([self.common_dir().into()]).collect();
        let may_be_on_it = |git_dir: &PathBuf| self.head_may_point_to(&git_dir.join("HEAD"), &name);
        if !self.has_plain_refs() || git_dirs.iter().any(may_be_on_it) {
            let _registry = self.lock_worktrees().await?;
            let path = self.git(["for-each-ref", "--format=%(worktreepath)", &name]).text().await?;
            if !path.is_empty() && Path::new(&path).exists() {
                return Ok(Some(path.into()));
            }
        }
        let is_rebasing = |git_dir: &PathBuf| {
            let head = |kind| fs::read_to_string(git_dir.join(kind).join("head-name"));
            ["rebase-merge", "rebase-apply"]
                .into_iter()
                .flat_map(head)
                .any(|head| head.trim_end() == name)
        };
        Ok(git_dirs.into_iter().find(is_rebasing))
    }

    /// Whether the `HEAD` file `head` may point to the ref `name`. It is false only if the file is clearly detached
    /// or on another branch.
    fn head_may_point_to(&self, head: &Path, name: &str) -> bool {
        let Ok(text) = fs::read_to_string(head) else { return true };
        let is_alias = |other: &str| {
            let file = self.common_dir().join(other);
            file.is_symlink() || fs::read(file).is_ok_and(|text| text.starts_with(b"ref:"))
        };
        let target = text.strip_prefix("ref:").map(str::trim);
        head.is_symlink() || target.is_some_and(|target| target == name || is_alias(target))
    }

    pub async fn delete_branch(&self, branch: &str, at: &Oid) -> Result<()> {
        self.git(["update-ref", "-d", &format!("refs/heads/{branch}"), at.as_str()])
            .bytes()
            .await
            .map(drop)
    }

    pub async fn set_ref(&self, name: &str, commit: &Oid) -> Result<()> {
        self.database().set_ref(name, commit).await
    }

    /// The full names of the refs at or under `prefix`.
    pub async fn list_refs(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.git(["for-each-ref", "--format=%(refname)", prefix]).text().await?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    pub async fn delete_work_refs(&self, run: &RunId) -> Result<()> {
        let staging = format!("refs/heads/{}", run.staging_prefix());
        let (work, left_out) = (run.work_ref_prefix(), run.left_out_ref_prefix());
        self.delete_refs(&[&work, &left_out, &run.state_ref(), &run.old_tips_prefix(), &staging])
            .await
    }

    /// Deletes all refs at or under `prefixes`.
    pub async fn delete_refs(&self, prefixes: &[&str]) -> Result<()> {
        let mut names = Vec::new();
        for prefix in prefixes {
            names.extend(self.list_refs(prefix).await?);
        }
        self.delete_named_refs(&names).await
    }

    pub async fn delete_named_refs(&self, names: &[String]) -> Result<()> {
        let script: String = names.iter().map(|name| format!("delete {name}\n")).collect();
        self.git(["update-ref", "--stdin"]).input(script).bytes().await.map(drop)
    }

    /// Removes every ref's lock file. This is safe only in a repository that nobody else uses.
    pub fn remove_all_ref_locks(&self) {
        let mut paths = vec![self.common_dir().join("refs")];
        while let Some(path) = paths.pop() {
            paths.extend(
                fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
            if path.extension() == Some("lock".as_ref()) {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Removes the lock files that git left on the run's own refs when the machine crashed.
    pub fn remove_run_ref_locks(&self, run: &RunId) {
        let entries = |dir: PathBuf| {
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let work_refs = entries(self.common_dir().join(run.work_ref_prefix())).flat_map(entries);
        let work_refs = work_refs
            .chain(entries(self.common_dir().join(run.left_out_ref_prefix())))
            .chain(entries(self.common_dir().join("refs/heads").join(run.task_branch_prefix())));
        let state_lock = self.common_dir().join(format!("{}.lock", run.state_ref()));
        let branch_lock = self.common_dir().join(format!("refs/heads/{}.lock", run.branch()));
        for lock in work_refs.filter(|path| path.extension() == Some("lock".as_ref())).chain([
            branch_lock,
            state_lock,
            self.common_dir().join(run.landing_ref() + ".lock"),
        ]) {
            let _ = fs::remove_file(lock);
        }
    }

    /// The branch that `revision` names, if it names one: its short name, or the full ref of a remote-tracking branch.
    pub async fn branch_named(&self, revision: &str) -> Result<Option<String>> {
        let git = self.git([
            "rev-parse",
            "--verify",
            "--quiet",
            "--symbolic-full-name",
            "--end-of-options",
        ]);
        let name = git.args([revision]).text_or_none().await?.unwrap_or_default();
        let tracking = name.starts_with("refs/remotes/").then_some(name.as_str());
        Ok(name.strip_prefix("refs/heads/").or(tracking).map(str::to_owned))
    }

    /// The tip of a branch that is given as [`Self::branch_named`] gives it.
    pub async fn source_tip(&self, branch: &str) -> Result<Option<Oid>> {
        match branch.starts_with("refs/remotes/") {
            true => self.ref_target(branch).await,
            false => self.branch_tip(branch).await,
        }
    }

    /// The names of all branches, local ones and those that a remote is known to have.
    pub async fn known_branch_names(&self) -> Result<Vec<String>> {
        let names = self.git(["for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes"]);
        let name = |full: &str| {
            let on_remote = || Some(full.strip_prefix("refs/remotes/")?.split_once('/')?.1);
            full.strip_prefix("refs/heads/").or_else(on_remote).map(str::to_owned)
        };
        Ok(names.text().await?.lines().filter_map(name).collect())
    }

    /// The commit at the ref `name`, if there is such a ref.
    pub async fn ref_target(&self, name: &str) -> Result<Option<Oid>> {
        Ok(self.database().find(name).await?.map(|header| header.oid))
    }
}
