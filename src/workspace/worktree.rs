//! Creates, resets and removes a workspace's git worktree.
//! `attempt`, `checks` and `merge_queue` call it to get the commit that they work on.

use anyhow::Result;

use super::Workspace;
use super::factory::WorkspaceLocation;
use crate::git::{self, Worktree};
use crate::ids::Oid;

impl Workspace {
    /// Makes the worktree hold `commit`, and apart from that only ignored files.
    /// Returns true if the worktree is new, so that a process started in the old one must be restarted.
    pub async fn check_out(&mut self, commit: &Oid) -> Result<bool> {
        if let Some(worktree) = &self.worktree {
            match reset(worktree, commit).await {
                Ok(()) => return self.copy_version_files(commit).await.map(|()| false),
                Err(error) => {
                    tracing::warn!("replacing a worktree that cannot be reset: {error:#}")
                }
            }
            self.remove().await?;
        }
        self.make_temp()?;
        let WorkspaceLocation::Git { repo, worktrees } = &self.factory.location else {
            unreachable!("a shared folder has no commits")
        };
        let adding = Worktree::add(repo, worktrees, commit);
        let (worktree, settings) = tokio::join!(adding, self.factory.find_private_files());
        let worktree = worktree?;
        settings?.map(|settings| worktree.use_config_without_credentials(settings)).transpose()?;
        worktree.update_needs_supervisor().await?;
        reset(&worktree, commit).await?;
        worktree.ensure_round_trips(commit).await?;
        self.worktree = Some(worktree);
        self.copy_version_files(commit).await?;
        Ok(true)
    }

    pub async fn remove(&mut self) -> Result<()> {
        self.setup_fingerprint = None;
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
