//! Gives a worktree a git config without credentials, so that git works in a sandbox that blocks the repository's own
//! config file. `workspace` calls it for a new worktree.

use anyhow::{Context, Result};
use fs_err::os::unix::fs::symlink;

use super::Worktree;
use crate::git::ConfigWithCredentials;
use crate::git::repo::PUBLIC_COMMON_DIR;

impl Worktree {
    /// Points the worktree at the stand-in directory. Our own commands name the real one, so they can still fetch.
    pub fn use_config_without_credentials(&self, settings: &ConfigWithCredentials) -> Result<()> {
        let (public, common_dir) = (self.git_dir.join(PUBLIC_COMMON_DIR), self.repo.common_dir());
        let create = || {
            fs_err::create_dir(&public)?;
            fs_err::write(public.join("config"), &settings.without_credentials)?;
            for name in [
                "objects",
                "refs",
                "packed-refs",
                "reftable",
                "shallow",
                "info",
                "logs",
                "lfs",
                "worktrees",
                "HEAD",
            ] {
                symlink(common_dir.join(name), public.join(name))?;
            }
            fs_err::write(self.git_dir.join("commondir"), format!("{PUBLIC_COMMON_DIR}\n"))
        };
        create().with_context(|| format!("cannot create {}", public.display()))
    }
}
