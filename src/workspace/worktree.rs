//! Creates, resets and removes a workspace's git worktree.
//! `attempt`, `checks` and `merge_queue` call it to get the commit that they work on.

use anyhow::Result;

use super::factory::WorkspaceLocation;
use super::{Reuse, SetupState, Workspace};
use crate::git::{self, Worktree};
use crate::ids::Oid;

impl Workspace {
    /// Makes the worktree hold `commit`, and apart from that only ignored files.
    /// Returns true if the worktree is new, so that a process started in the old one must be restarted.
    pub async fn check_out(&mut self, commit: &Oid) -> Result<bool> {
        let has_held_another = self.commit.replace(commit.clone()).is_some_and(|it| it != *commit);
        if let Some(worktree) = &self.worktree {
            if has_held_another && self.reuse == Reuse::LandedWork {
                // A reset keeps all that was built from the other commit, so no final check may start from here.
                self.reuse = Reuse::TasksWork;
            }
            match reset(worktree, commit).await {
                Ok(()) => return self.copy_version_files(commit).await.map(|()| false),
                Err(error) => {
                    tracing::warn!("replacing a worktree that cannot be reset: {error:#}")
                }
            }
            self.remove().await?;
        }
        self.make_temp()?;
        let factory = self.factory.clone();
        let (worktree, settings) =
            tokio::join!(self.take_or_add_worktree(commit), factory.find_private_files());
        let worktree = worktree?;
        settings?.map(|settings| worktree.use_config_without_credentials(settings)).transpose()?;
        worktree.update_needs_supervisor().await?;
        reset(&worktree, commit).await?;
        worktree.ensure_round_trips(commit).await?;
        self.worktree = Some(worktree);
        self.copy_version_files(commit).await?;
        Ok(true)
    }

    async fn take_or_add_worktree(&mut self, commit: &Oid) -> Result<Worktree> {
        if let Some(warm) = self.take_warm(commit).await? {
            return Ok(warm);
        }
        let WorkspaceLocation::Git { repo, worktrees, owner } = &self.factory.location else {
            unreachable!("a shared folder has no commits")
        };
        Worktree::add(repo, worktrees, owner, commit).await
    }

    /// Like [`Self::remove`], but keeps what a later workspace can reuse. No process may be left in it.
    pub async fn release(&mut self) -> Result<()> {
        if let Err(error) = self.keep_warm().await {
            tracing::warn!("cannot keep a workspace warm: {error:#}");
        }
        self.remove().await
    }

    pub async fn remove(&mut self) -> Result<()> {
        self.forget_setup_record();
        self.setup_state = SetupState::NotStarted;
        self.homes.take();
        git::force_remove(&self.temp)?;
        match self.worktree.take() {
            Some(worktree) => worktree.remove().await,
            None => Ok(()),
        }
    }
}

async fn reset(worktree: &Worktree, commit: &Oid) -> Result<()> {
    worktree.check_out(commit).await?;
    worktree.set_head(commit, commit).await
}
