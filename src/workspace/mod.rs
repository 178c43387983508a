//! The place where a task's commands run: a git worktree, a private temp folder and a port.
//!
//! This module creates and resets worktrees, runs their setup, isolates checks from the user's checkout, and prepares
//! the launch of each command. Every seat of `pool` has a workspace, and `checks` and `merge_queue` make their own.

mod agent_sandbox;
mod check_limit;
mod factory;
mod isolation;
mod launch;
mod launch_agent;
mod machine_fault;
mod port;
mod private_homes;
mod setup;
mod warm;
mod worktree;

pub use agent_sandbox::{AgentConfinement, AgentSandbox};
pub use check_limit::CheckLimit;
pub use factory::{SOCKET_VARIABLE, WorkspaceFactory, WorkspaceLocation};
pub use launch_agent::agent_policy;
pub use machine_fault::reason_if_moved;
pub use warm::{Reuse, WarmStore, WarmWorkspaces};

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

use crate::git::Worktree;
use crate::ids::Oid;
use crate::sandbox::HostLog;
use crate::sandbox::home::PrivateHome;
use isolation::LastCheck;
use port::Port;
use warm::SetupRecord;

/// A worktree with its temp folder and port. Nothing exists on disk until the first [`Workspace::check_out`].
pub struct Workspace {
    factory: WorkspaceFactory,
    worktree: Option<Worktree>,
    /// The commit of the last [`Self::check_out`].
    commit: Option<Oid>,
    temp: PathBuf,
    port: Port,
    sccache_port: Port,
    contents: WorkspaceContents,
    /// The private home folders made so far, by the hash of the sandbox policy that each is for.
    homes: RefCell<HashMap<String, Arc<PrivateHome>>>,
    /// The hosts that its processes were allowed or refused.
    pub host_log: Arc<HostLog>,
    reuse: Reuse,
    setup_state: SetupState,
    /// Set if the worktree's first `setup`, here or elsewhere, has made files that others can reuse.
    setup_record: Option<Arc<SetupRecord>>,
    /// The commands of the last setup. The paths that they name in the checkout stay visible to checks.
    setup_commands: Vec<String>,
    last_check: RefCell<Option<LastCheck>>,
}

/// How far `copy` and `setup` have got in a worktree.
#[derive(PartialEq)]
enum SetupState {
    NotStarted,
    Unfinished,
    /// Holds the fingerprint of `setup_when`.
    Done(String),
}

/// Whose code a workspace may hold. This decides which hosts and caches its commands get.
#[derive(Clone, Copy, PartialEq)]
enum WorkspaceContents {
    /// An agent may have written here, so unknown hosts are refused and the project's caches are used.
    AgentsWork,
    /// Nothing that an agent wrote has ever been here.
    UntouchedBase,
}

impl WorkspaceFactory {
    pub fn new_workspace(&self, reuse: Reuse) -> Workspace {
        Workspace {
            factory: self.clone(),
            worktree: None,
            commit: None,
            temp: self.temp.join(next_temp_name()),
            port: Port::reserve(),
            sccache_port: Port::reserve(),
            contents: WorkspaceContents::AgentsWork,
            homes: RefCell::default(),
            host_log: Arc::default(),
            reuse,
            setup_state: SetupState::NotStarted,
            setup_record: None,
            setup_commands: Vec::new(),
            last_check: RefCell::default(),
        }
    }

    /// Makes a workspace for the user's own code alone. It may reach any host, and the hosts it reaches are learned.
    pub fn new_base_workspace(&self) -> Workspace {
        Workspace {
            contents: WorkspaceContents::UntouchedBase,
            ..self.new_workspace(Reuse::Nothing)
        }
    }
}

/// The name must be short, and short random names collide. No other process makes folders beside it, so it can count.
fn next_temp_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{:06x}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl Workspace {
    pub fn worktree(&self) -> &Worktree {
        self.worktree.as_ref().expect("a workspace is checked out before it is used")
    }

    pub fn path(&self) -> &Path {
        match &self.factory.location {
            WorkspaceLocation::Git { .. } => self.worktree().path(),
            WorkspaceLocation::SharedFolder(folder) => folder,
        }
    }

    pub fn make_temp(&self) -> Result<()> {
        fs::create_dir_all(&self.temp)
            .with_context(|| format!("cannot create {}", self.temp.display()))
    }

    pub fn reuse(&self) -> Reuse {
        self.reuse
    }

    /// Sets what the next worktree may reuse, and what the present one is kept for.
    pub fn set_reuse(&mut self, reuse: Reuse) {
        self.reuse = reuse;
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.worktree.as_ref().is_some_and(|worktree| worktree.path() == path)
    }

    pub fn temp(&self) -> &Path {
        &self.temp
    }

    pub fn factory(&self) -> &WorkspaceFactory {
        &self.factory
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_workspaces_get_the_same_temp_folder() {
        let names: HashSet<_> = (0..50_000).map(|_| next_temp_name()).collect();
        assert_eq!(names.len(), 50_000);
    }
}
