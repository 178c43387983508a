//! Creates, resets and removes a workspace's git worktree.
//! `attempt`, `checks` and `merge_queue` call it to get the commit that they work on.

use anyhow::Result;

use super::Workplace;
use super::factory::Ground;
use crate::git::{self, Worktree};
use crate::ids::Oid;

impl Workplace {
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
        let Ground::Git { repo, worktrees } = &self.site.ground else {
            unreachable!("a shared folder has no commits")
        };
        let adding = Worktree::add(repo, worktrees, commit);
        let (worktree, settings) = tokio::join!(adding, self.site.find_private_files());
        let worktree = worktree?;
        settings?.map(|settings| worktree.use_public_settings(settings)).transpose()?;
        worktree.review_settings().await?;
        reset(&worktree, commit).await?;
        worktree.ensure_faithful(commit).await?;
        self.worktree = Some(worktree);
        self.copy_version_files(commit).await?;
        Ok(true)
    }

    pub async fn remove(&mut self) -> Result<()> {
        self.set_up_for = None;
        self.homes.take();
        git::remove(&self.temp)?;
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
