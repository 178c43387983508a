//! Resets a worktree's files and `HEAD` to a commit, whatever an agent has done to them. `workspace` calls it before a
//! turn or a check.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Worktree;
use super::scan::Scan;
use crate::git::copy_index::copy_index;
use crate::git::paths::{PathSet, path_from};
use crate::git::{force_remove, nul_separated};
use crate::ids::Oid;

/// The files that an agent's unfinished git operation leaves in the git directory.
const UNFINISHED_OPERATION_FILES: [&str; 8] = [
    "index.lock",
    "HEAD.lock",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

impl Worktree {
    /// Makes the files those of `commit`, and removes all others, unless they are ignored,
    /// provisioned, or left out of the current task's snapshot.
    pub async fn check_out(&self, commit: &Oid) -> Result<()> {
        let tree = self.database.tree_of(commit).await?;
        let is_indexed = self.indexed_tree.take().as_ref() == Some(&tree);
        // Without the scan, a reset would leave an edit that git cannot see, or a link in place of a folder.
        let scan = self.scan(commit.byte_length()).await?;
        for link in scan.iter().flat_map(|scan| scan.linked_folders.iter()) {
            self.remove_path(link)?;
        }
        // In a chain of tasks the files are usually right already, which is quick to confirm.
        let unmodified = match scan {
            Some(scan) if is_indexed => self.untracked_if_unmodified(scan).await?,
            _ => None,
        };
        let untracked = match unmodified {
            Some(untracked) => untracked,
            None => {
                self.git(["read-tree", "--reset", "-u", commit.as_str()]).bytes().await?;
                self.untracked_entries().await?
            }
        };
        self.remove_untracked(&untracked).await?;
        let still_exists = |path: &&PathBuf| self.path.join(path).symlink_metadata().is_ok();
        self.untracked_at_checkout
            .replace(untracked.iter().filter(still_exists).cloned().collect());
        self.indexed_tree.replace(Some(tree));
        Ok(())
    }

    /// Lists all that is untracked, with a folder in place of its files. Returns `None` if a tracked file differs from
    /// our index.
    async fn untracked_if_unmodified(&self, scan: Scan) -> Result<Option<PathSet>> {
        if scan.touched.is_empty() {
            return Ok(Some(scan.untracked));
        }
        // Unlike a reset, this leaves a file that was only touched as it is, with its mode and its hard links.
        let git = self.case_sensitive_git([
            "ls-files",
            "-t",
            "--modified",
            "--others",
            "--directory",
            "-z",
        ]);
        Ok(nul_separated(&git.bytes().await?)
            .map(|line| line.strip_prefix(b"? ").map(path_from))
            .collect())
    }

    /// Detaches `HEAD` at `base`, so that the agent's `git diff` shows its own change.
    /// `files` is the commit that was last checked out.
    pub async fn set_head(&self, base: &Oid, files: &Oid) -> Result<()> {
        self.detach(base).await?;
        let index = self.git_dir.join("index");
        if base == files {
            return Ok(copy_index(&self.state_file("index"), &index)?);
        }
        self.git(["read-tree", base.as_str()]).env("GIT_INDEX_FILE", index).bytes().await.map(drop)
    }

    /// Takes the worktree off any branch that an agent switched to.
    pub async fn detach(&self, commit: &Oid) -> Result<()> {
        for name in UNFINISHED_OPERATION_FILES {
            force_remove(&self.git_dir.join(name))?;
        }
        self.point_dot_git_at(&self.git_dir)?;
        if fs::read_to_string(self.git_dir.join("HEAD"))
            .is_ok_and(|head| head.trim() == commit.as_str())
        {
            return Ok(());
        }
        if self.repo.has_plain_refs() {
            // Write a lock file and rename it, as git does.
            let lock = self.git_dir.join("HEAD.lock");
            return fs::write(&lock, format!("{commit}\n"))
                .and_then(|()| fs::rename(&lock, self.git_dir.join("HEAD")))
                .with_context(|| format!("cannot move HEAD in {}", self.git_dir.display()));
        }
        self.git(["update-ref", "--no-deref", "HEAD", commit.as_str()]).bytes().await.map(drop)
    }
}
