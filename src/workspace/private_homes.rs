//! Keeps a workspace's private homes, one for each policy, and decides when one is reused, restored or replaced.
//! `launch` calls it for each confined process.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Workspace, WorkspaceContents};
use crate::git::Worktree;
use crate::sandbox::home::{self, HomeSpec, PrivateHome};
use crate::sandbox::{ProcessRole, SandboxPolicy, user_variables};

impl Workspace {
    /// The folder for the caches of this workspace's commands. Agents can change the project's caches, so the untouched
    /// base has its own. They start empty, which also makes the base reach every host that it needs.
    pub(super) fn caches(&self) -> PathBuf {
        match (self.contents, &self.worktree) {
            (WorkspaceContents::AgentsWork, _) => self.factory().sandbox.caches_folder(),
            (WorkspaceContents::UntouchedBase, Some(worktree)) => worktree.cache_dir(),
            (WorkspaceContents::UntouchedBase, None) => self.temp().join("caches"),
        }
    }

    /// The folder for what the workspace's homes share.
    pub(super) fn tools(&self) -> PathBuf {
        self.worktree.as_ref().map_or_else(|| self.temp().join("tools"), Worktree::tools_dir)
    }

    /// Returns the private home for `policy`, and makes it if need be. Every process of the worktree can write in
    /// its homes, so a check or a `setup` gets one that is as new. Otherwise an agent could plant settings there
    /// that make a check pass.
    pub(super) fn home_for(&self, policy: &SandboxPolicy) -> Result<Arc<PrivateHome>> {
        let mut homes = self.homes.borrow_mut();
        let key = policy.hash();
        let is_usable = |home: &&Arc<PrivateHome>| match policy.role {
            ProcessRole::Agent => true,
            ProcessRole::Command => home.restore().is_ok(),
            // A changed home is replaced and not restored, since the worktree may link to what `setup` installed in it.
            ProcessRole::Setup => home.is_unchanged(),
        };
        if let Some(home) = homes.get(&key).filter(is_usable) {
            home.restore_shared_settings().with_context(|| {
                format!("cannot restore the settings in {}", self.temp().display())
            })?;
            return Ok(home.clone());
        }
        let home = Arc::new(self.make_home(policy)?);
        homes.insert(key, home.clone());
        Ok(home)
    }

    fn make_home(&self, policy: &SandboxPolicy) -> Result<PrivateHome> {
        // A confined process can write here, so it must not be able to guess the name.
        let folder = self.temp().join(format!("home-{:08x}", fastrand::u32(..)));
        let caches = self.caches();
        fs::create_dir_all(&caches)
            .with_context(|| format!("cannot create {}", caches.display()))?;
        // Landlock can only open what exists. A name with an extension, such as `docker.sock`, is not made a folder.
        let is_folder = |path: &&PathBuf| !path.starts_with("/dev") && path.extension().is_none();
        for path in policy.access.writable.iter().filter(is_folder) {
            let _ = fs::create_dir_all(path);
        }
        let spec = HomeSpec {
            folder: &folder,
            tools: &self.tools(),
            caches: &caches,
            worktree: self.path(),
            checkout: self.factory().repo().map(|repo| repo.root()),
            uses_users_caches: self.contents == WorkspaceContents::AgentsWork,
            has_credentials: policy.role == ProcessRole::Setup,
            readable: &policy.access.readable,
            unreadable: &policy.access.unreadable,
            writable: &policy.access.writable,
            pass_env: &policy.access.pass_env,
            sccache_port: self.sccache_port.number(),
            user: user_variables(),
        };
        home::prepare(&spec)
            .with_context(|| format!("cannot make a home folder in {}", folder.display()))
    }
}
