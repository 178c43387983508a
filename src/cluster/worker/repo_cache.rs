//! A worker's copy of one repository. `leased_attempt` adds bundles to it, so a run sends only the commits it lacks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use crate::git::{Repo, Worktree};
use crate::ids::Oid;
use crate::workspace::WorkspaceFactory;

/// Each ref under this prefix marks a commit whose whole history is here. An interrupted import may leave other
/// commits, whose history is incomplete.
const COMPLETE_REFS: &str = "refs/orchestrate/whole";
const MAX_COMPLETE_REFS: usize = 32;

pub struct RepoCache {
    pub repo: Repo,
    /// Locked during a fetch, so that attempts which start together fetch the same commits only once.
    pub fetching: tokio::sync::Mutex<()>,
    /// The commits whose whole history is here, newest first.
    complete: RefCell<VecDeque<Oid>>,
    next_ref_number: Cell<usize>,
}

impl RepoCache {
    pub async fn open(folder: &Path, sample: &Oid) -> Result<Self> {
        let repo = Repo::open_or_init_cache(&folder.join("repository"), sample).await?;
        let mut complete = VecDeque::new();
        for mark in repo.list_refs(COMPLETE_REFS).await? {
            complete.extend(repo.resolve(&mark).await?);
        }
        // Remove the worktrees left by a worker that was killed.
        let worktrees = WorkspaceFactory::worktrees_folder(&repo)?;
        for leftover in worktrees.read_dir().into_iter().flatten().flatten() {
            for worktree in Worktree::list_in(&repo, &leftover.path()) {
                worktree.remove().await?;
            }
            crate::git::force_remove(&leftover.path())?;
        }
        repo.remove_all_ref_locks();
        Ok(Self {
            repo,
            fetching: Default::default(),
            next_ref_number: complete.len().into(),
            complete: complete.into(),
        })
    }

    pub fn has_all(&self, commits: &[Oid]) -> bool {
        commits.iter().all(|commit| self.complete.borrow().contains(commit))
    }

    /// Forgets which commits are complete if our history is cut off at a commit that is not one of the run's
    /// `shallow_ends`. The run has then deepened its history, or no longer has that part.
    pub async fn reset_if_shallow_ends_differ(&self, shallow_ends: &[Oid]) -> Result<()> {
        if self.repo.shallow_boundary().iter().any(|end| !shallow_ends.contains(end)) {
            self.complete.take();
            self.repo.delete_refs(&[COMPLETE_REFS]).await?;
        }
        Ok(())
    }

    pub fn known(&self) -> Vec<Oid> {
        self.complete.borrow().iter().cloned().collect()
    }

    pub async fn mark_complete(&self, commits: &[Oid]) -> Result<()> {
        for commit in commits {
            if !self.complete.borrow().contains(commit) {
                let mark = self.next_ref_number.replace(self.next_ref_number.get() + 1)
                    % MAX_COMPLETE_REFS;
                self.repo.set_ref(&format!("{COMPLETE_REFS}/{mark}"), commit).await?;
            }
            let mut complete = self.complete.borrow_mut();
            complete.retain(|known| known != commit);
            complete.push_front(commit.clone());
            complete.truncate(MAX_COMPLETE_REFS);
        }
        Ok(())
    }
}
