//! Moves a worktree's files out into a plain folder, and back into a worktree at the same path. `workspace` keeps warm
//! workspaces this way, so that git lists none of them between runs.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use crate::git::{PathChange, Repo, force_remove};
use crate::ids::{Oid, RunId};

/// The entries of the folder. Our index goes along, so that git rewrites only the files that differ.
const FILES: &str = "files";
const INDEX: &str = "index";

impl Worktree {
    /// Moves the files into a new folder beside the worktree, and returns its path. Unless the caller moves that
    /// folder away, [`Self::remove`] removes it too.
    pub fn move_files_out(&self) -> Result<PathBuf> {
        let stored = self.stored_dir();
        fs_err::create_dir(&stored)?;
        force_remove(&self.path.join(".git"))?;
        fs_err::rename(&self.path, stored.join(FILES))?;
        fs_err::rename(self.state_file("index"), stored.join(INDEX))?;
        Ok(stored)
    }

    /// Takes the name `path` for the run `owner`, and the folder `stored` for its files. Returns `None` if another run
    /// has been quicker. Call [`Self::move_files_in`] next.
    pub fn claim_stored(repo: &Repo, path: &Path, stored: &Path, owner: &RunId) -> Option<Self> {
        let worktree = Self::open(repo, path);
        worktree.claim(owner).ok()?;
        if std::fs::rename(stored, worktree.stored_dir()).is_err() {
            let _ = force_remove(&worktree.state_file("owner"));
            return None;
        }
        Some(worktree)
    }

    /// The folder that [`Self::claim_stored`] has taken.
    pub fn stored_dir(&self) -> PathBuf {
        self.state_file("stored")
    }

    /// Makes the claimed folder a worktree again, with the tracked files of `commit`. Its untracked files stay.
    /// Returns the tracked files that this has changed.
    pub async fn move_files_in(&self, commit: &Oid) -> Result<Vec<(PathBuf, PathChange)>> {
        let stored = self.stored_dir();
        self.register(commit).await?;
        force_remove(&self.path)?;
        fs_err::rename(stored.join(FILES), &self.path)?;
        fs_err::rename(stored.join(INDEX), self.state_file("index"))?;
        force_remove(&stored)?;
        self.point_dot_git_at(&self.git_dir)?;
        let earlier = self.git(["write-tree"]).oid().await?;
        self.git(["read-tree", "--reset", "-u", commit.as_str()]).bytes().await?;
        self.repo.path_changes(&earlier, commit).await
    }
}
