//! A worker's copy of one repository. It grows by bundles, so that only what it lacks is sent.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use crate::event::Oid;
use crate::git::{Repo, Worktree};

/// Each holds a commit whose history is all here. An import that was cut short may have left others.
const MARKS: &str = "refs/orchestrate/whole";
const MOST_MARKS: usize = 32;

pub struct Cache {
    pub repo: Repo,
    /// Held from asking for commits to having them, so that attempts which start together are sent them once.
    pub fetching: tokio::sync::Mutex<()>,
    /// Newest first.
    whole: RefCell<VecDeque<Oid>>,
    next_mark: Cell<usize>,
}

impl Cache {
    pub async fn open(folder: &Path, sample: &Oid) -> Result<Self> {
        let repo = Repo::open_cache(&folder.join("repository"), sample).await?;
        let mut whole = VecDeque::new();
        for mark in repo.refs(MARKS).await? {
            whole.extend(repo.resolve(&mark).await?);
        }
        // Of a worker that was killed.
        for left in folder.join("worktrees").read_dir().into_iter().flatten().flatten() {
            for worktree in Worktree::all_in(&repo, &left.path()) {
                worktree.remove().await?;
            }
            crate::git::remove(&left.path())?;
        }
        repo.unlock_all_refs();
        Ok(Self {
            repo,
            fetching: Default::default(),
            next_mark: whole.len().into(),
            whole: whole.into(),
        })
    }

    pub fn has_all(&self, commits: &[Oid]) -> bool {
        commits.iter().all(|commit| self.whole.borrow().contains(commit))
    }

    /// A history that was cut off where the run's now goes on, or that the run no longer has, is not whole.
    pub async fn forget_unless_ends_among(&self, shallow_ends: &[Oid]) -> Result<()> {
        if self.repo.shallow_ends().iter().any(|end| !shallow_ends.contains(end)) {
            self.whole.take();
            self.repo.delete_refs(&[MARKS]).await?;
        }
        Ok(())
    }

    pub fn known(&self) -> Vec<Oid> {
        self.whole.borrow().iter().cloned().collect()
    }

    pub async fn mark_whole(&self, commits: &[Oid]) -> Result<()> {
        for commit in commits {
            if !self.whole.borrow().contains(commit) {
                let mark = self.next_mark.replace(self.next_mark.get() + 1) % MOST_MARKS;
                self.repo.set_ref(&format!("{MARKS}/{mark}"), commit).await?;
            }
            let mut whole = self.whole.borrow_mut();
            whole.retain(|known| known != commit);
            whole.push_front(commit.clone());
            whole.truncate(MOST_MARKS);
        }
        Ok(())
    }
}
