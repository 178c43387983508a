//! Lets git work in a sandbox that closes the repository's config file.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};

use super::Worktree;
use crate::git::PrivateSettings;

/// In a worktree's git directory: links to the user's, and a config file with no credential.
pub const PUBLIC_COMMON_DIR: &str = "common";

impl Worktree {
    /// Our own commands name the real directory, so they can still fetch.
    pub fn use_public_settings(&self, settings: &PrivateSettings) -> Result<()> {
        let (public, users) = (self.git_dir.join(PUBLIC_COMMON_DIR), self.repo.common_dir());
        let create = || {
            fs::create_dir(&public)?;
            fs::write(public.join("config"), &settings.public)?;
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
                symlink(users.join(name), public.join(name))?;
            }
            fs::write(self.git_dir.join("commondir"), format!("{PUBLIC_COMMON_DIR}\n"))
        };
        create().with_context(|| format!("cannot create {}", public.display()))
    }
}
