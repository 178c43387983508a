//! Pushes a run's refs to a git remote and fetches them back, so that another machine can resume the run.
//! `store` calls it.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::command::failure;
use super::{GitCommand, Repo, lossy};
use crate::ids::{Oid, RunId};
use crate::text;

/// The refspecs of one push or fetch must fit on a command line.
const MAX_REFS_IN_COMMAND: usize = 250;

/// One ref to set on a remote.
#[derive(Clone)]
pub struct RefUpdate {
    /// The full name of the ref.
    pub name: String,
    /// `None` deletes the ref.
    pub commit: Option<Oid>,
    pub rule: UpdateRule,
}

/// What the remote's ref may be at for an update to go through.
#[derive(Clone)]
pub enum UpdateRule {
    /// At an ancestor of the new commit.
    Forward,
    /// At exactly this commit, or with `None` absent.
    Lease(Option<Oid>),
    Force,
}

impl RefUpdate {
    pub fn forced(name: &str, commit: Option<Oid>) -> Self {
        Self { name: name.into(), commit, rule: UpdateRule::Force }
    }
}

pub struct RefusedRef {
    pub name: String,
    pub reason: String,
}

impl Repo {
    /// The branches of `remote`, and the run's state there, by their full names.
    pub async fn list_remote(&self, remote: &str, run: &RunId) -> Result<HashMap<String, Oid>> {
        let git = self.git(["ls-remote", "--refs", "--", remote, &run.state_ref(), "refs/heads/*"]);
        let listing = git.supervised().text().await?;
        let refs = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.map(|(hash, name)| (name.into(), Oid::new(hash))).collect())
    }

    /// Fetches the run's state, its work, and the tips that its rebases have replaced.
    pub async fn fetch_run(&self, remote: &str, run: &RunId) -> Result<()> {
        let (state, work, old) = (run.state_ref(), run.work_ref_prefix(), run.old_tips_prefix());
        self.fetch(remote)
            .args([format!("+{state}:{state}"), format!("+{old}/*:{old}/*")])
            .bytes()
            .await?;
        // Not forced: a work ref that differs here is the newer one, and git then exits with 1.
        self.fetch(remote)
            .args([format!("{work}/*:{work}/*")])
            .output_allowing(&[1])
            .await
            .map(drop)
    }

    /// Brings each of `branches` up to the tip that `remote` has. One that has diverged is reset to that, if every commit
    /// that it loses can land again from the work refs, or a rebase has replaced it.
    pub async fn fetch_branches(
        &self,
        remote: &str,
        run: &RunId,
        branches: &[(String, Oid)],
    ) -> Result<()> {
        for batch in branches.chunks(MAX_REFS_IN_COMMAND) {
            let names = batch.iter().map(|(branch, _)| format!("refs/heads/{branch}"));
            self.fetch(remote).args(names).bytes().await?;
        }
        for (branch, theirs) in branches {
            let ours = self.branch_tip(branch).await?;
            if let Some(ours) = &ours {
                if self.is_ancestor(theirs, ours).await? {
                    continue;
                }
                let only_ours = self.history(run, ours, &[theirs]).await?;
                ensure!(
                    only_ours.iter().all(|commit| commit.landing.is_some())
                        || self.was_replaced(run, ours).await?,
                    "{branch} has other commits here than on {remote}\n\
                     hint: merge the two, or if you have rebased it, push it with --force-with-lease; \
                     then run this again"
                );
            }
            ensure!(
                self.worktree_using_branch(branch).await?.is_none(),
                "{branch} is checked out, and behind {remote}\nhint: git switch --detach"
            );
            self.advance_branch(branch, ours.as_ref(), theirs).await?;
        }
        Ok(())
    }

    /// Whether a tip that a rebase of the run has replaced holds `commit`.
    async fn was_replaced(&self, run: &RunId, commit: &Oid) -> Result<bool> {
        let git = self.git(["for-each-ref", "--count=1", "--contains", commit.as_str()]);
        Ok(!git.args([run.old_tips_prefix()]).text().await?.is_empty())
    }

    fn fetch(&self, remote: &str) -> GitCommand {
        let git =
            self.git(["fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head"]);
        git.args(["--no-recurse-submodules", "--update-shallow", "--", remote]).supervised()
    }

    /// Each of the run's work refs, with its commit.
    pub async fn work_ref_tips(&self, run: &RunId) -> Result<Vec<(String, Oid)>> {
        let format = "--format=%(refname) %(objectname)";
        let listing = self.git(["for-each-ref", format, &run.work_ref_prefix()]).text().await?;
        let tips = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(tips.map(|(name, commit)| (name.into(), Oid::new(commit))).collect())
    }

    /// Makes `updates` on `remote`, in order. Returns those that it refuses. Fails if it cannot be reached.
    pub async fn push(&self, remote: &str, updates: &[RefUpdate]) -> Result<Vec<RefusedRef>> {
        let mut refused = Vec::new();
        for batch in updates.chunks(MAX_REFS_IN_COMMAND) {
            let together = self.push_at_once(remote, batch, "--no-atomic").await?;
            if together.len() <= 1 {
                refused.extend(together);
                continue;
            }
            // A server's hook may refuse a whole push because of one ref in it.
            for update in batch.iter().filter(|it| together.iter().any(|no| no.name == it.name)) {
                refused.extend(
                    self.push_at_once(remote, std::slice::from_ref(update), "--no-atomic").await?,
                );
            }
        }
        Ok(refused)
    }

    /// Makes all of `updates` on `remote`, or none. Returns those that it refuses.
    pub async fn push_atomically(
        &self,
        remote: &str,
        updates: &[RefUpdate],
    ) -> Result<Vec<RefusedRef>> {
        // A single ref needs no support for that from the server.
        self.push_at_once(
            remote,
            updates,
            if updates.len() > 1 { "--atomic" } else { "--no-atomic" },
        )
        .await
    }

    async fn push_at_once(
        &self,
        remote: &str,
        updates: &[RefUpdate],
        option: &str,
    ) -> Result<Vec<RefusedRef>> {
        if let Err(error) = self.upload_large_files(remote, updates).await {
            let reason = text::one_line(&format!("{error:#}"), 400);
            let refuse =
                |it: &RefUpdate| RefusedRef { name: it.name.clone(), reason: reason.clone() };
            return Ok(updates.iter().map(refuse).collect());
        }
        let lease = |update: &RefUpdate| {
            let UpdateRule::Lease(expected) = &update.rule else { return None };
            Some(format!(
                "--force-with-lease={}:{}",
                update.name,
                expected.as_ref().map_or("", Oid::as_str)
            ))
        };
        let refspec = |RefUpdate { name, commit, rule }: &RefUpdate| {
            let force = if matches!(rule, UpdateRule::Force) { "+" } else { "" };
            format!("{force}{}:{name}", commit.as_ref().map_or("", Oid::as_str))
        };
        let git = self.git([
            "push",
            "--porcelain",
            "--no-signed",
            "--no-follow-tags",
            "--no-recurse-submodules",
        ]);
        let git = git.args(updates.iter().filter_map(lease)).args([option, "--", remote]);
        let output =
            git.args(updates.iter().map(refspec)).supervised().output_allowing(&[1]).await?;
        let stderr = lossy(&output.stderr);
        let refused = refused_refs(&lossy(&output.stdout), &stderr);
        match output.status.success() || !refused.is_empty() {
            true => Ok(refused),
            false => Err(failure("push", output.status, &stderr)),
        }
    }

    /// Uploads the Git LFS objects of the commits to push. Git LFS would do that in a hook, and we run none.
    async fn upload_large_files(&self, remote: &str, updates: &[RefUpdate]) -> Result<()> {
        let commits: Vec<_> =
            updates.iter().filter_map(|it| Some(it.commit.as_ref()?.as_str())).collect();
        if commits.is_empty() || !self.common_dir().join("lfs/objects").is_dir() {
            return Ok(());
        }
        self.git(["lfs", "push", "--", remote]).args(commits).supervised().bytes().await.map(drop)
    }

    /// The file called `name` in each commit of `reference`, oldest first, as one text.
    pub async fn concat_file_history(&self, reference: &str, name: &str) -> Result<String> {
        let commits = self.git(["rev-list", "--reverse", reference, "--"]).text().await?;
        let files: String = commits.lines().map(|commit| format!("{commit}:{name}\n")).collect();
        Ok(lossy(&self.git(["cat-file", "--batch="]).input(files).bytes().await?))
    }
}

/// Reads the output of `git push --porcelain`, where a refused ref is a line `!<tab>FROM:TO<tab>REASON`.
fn refused_refs(stdout: &str, stderr: &str) -> Vec<RefusedRef> {
    let said: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("remote: ")).collect();
    let refused = |line: &str| {
        let (refspec, summary) = line.strip_prefix("!\t")?.split_once('\t')?;
        let reason = text::one_line(&format!("{summary} {}", said.join(" ")), 400);
        Some(RefusedRef { name: refspec.split_once(':')?.1.into(), reason })
    };
    stdout.lines().filter_map(refused).collect()
}
