//! The inputs from which a private home is made. `workspace` fills them in.

use std::path::{Path, PathBuf};

use super::tool_variables::Recipient;
use crate::sandbox::EnvVariables;

pub struct HomeSpec<'a> {
    /// Where to make the home. It does not exist yet, and lies in the worktree's temp folder.
    pub folder: &'a Path,
    /// Where to keep what all the homes of a worktree share. The first home makes it.
    pub tools: &'a Path,
    /// The writable folder that holds the caches.
    pub caches: &'a Path,
    /// The folder that the process starts in.
    pub worktree: &'a Path,
    /// The user's checkout, which no agent can change. Its settings may name variables, and its lock files downloads.
    pub checkout: Option<&'a Path>,
    /// False for the run that learns the project's hosts: it must download everything.
    pub uses_users_caches: bool,
    /// True for `setup` alone.
    pub has_credentials: bool,
    /// The policy's paths. What they open stays reachable through `~`.
    pub readable: &'a [PathBuf],
    pub unreadable: &'a [PathBuf],
    pub writable: &'a [PathBuf],
    /// The policy's `pass_env`. The variables that it matches keep the user's values.
    pub pass_env: &'a [String],
    /// The port for the worktree's own sccache server.
    pub sccache_port: u16,
    /// The user's whole environment.
    pub user: &'a EnvVariables,
}

impl HomeSpec<'_> {
    pub(super) fn recipient(&self) -> Recipient<'_> {
        let Self { worktree, has_credentials, pass_env, .. } = *self;
        Recipient { worktree, has_credentials, pass_env }
    }
}
