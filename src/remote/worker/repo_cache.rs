//! A worker's copy of one repository. `leased_attempt` adds bundles to it, so a run sends only the commits it lacks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use crate::event::Oid;
use crate::git::{Repo, Worktree};

/// Each ref under this prefix marks a commit whose whole history is here. An interrupted import may leave other
/// commits, whose history is incomplete.
const MARKS: &str = "refs/orchestrate/whole";
const MOST_MARKS: usize = 32;

pub struct Cache {
    pub repo: Repo,
    /// Locked during a fetch, so that attempts which start together fetch the same commits only once.
    pub fetching: tokio::sync::Mutex<()>,
    /// The commits whose whole history is here, newest first.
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
        // Remove the worktrees left by a worker that was killed.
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

    /// Forgets which commits are complete if our history is cut off at a commit that is not one of the run's
    /// `shallow_ends`. The run has then deepened its history, or no longer has that part.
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
