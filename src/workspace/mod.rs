//! The place where a task's commands run: a git worktree, a private temp folder and a port.
//!
//! This module creates and resets worktrees, runs their setup, isolates checks from the user's checkout, and prepares
//! the launch of each command. Every seat of `pool` has a workspace, and `checks` and `merge_queue` make their own.

mod agent_sandbox;
mod factory;
mod full_disk;
mod isolation;
mod launch;
mod launch_agent;
mod port;
mod setup;
mod worktree;

pub use agent_sandbox::{AgentSandbox, Confiner};
pub use factory::{Ground, SOCKET_VARIABLE, Site};
pub use launch_agent::agent_policy;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::git::Worktree;
use crate::sandbox::HostLog;
use isolation::LastCheck;
use launch::Home;
use port::Port;

/// A worktree with its temp folder and port. Nothing exists on disk until the first [`Workspace::check_out`].
pub struct Workplace {
    site: Site,
    worktree: Option<Worktree>,
    temp: PathBuf,
    port: Port,
    contents: Contents,
    /// The private home folders made so far, by the hash of the sandbox policy that each is for.
    homes: RefCell<HashMap<String, Home>>,
    /// The hosts that its processes were allowed or refused.
    pub host_log: Arc<HostLog>,
    /// The fingerprint of `setup_when` at the last setup that succeeded.
    set_up_for: Option<String>,
    /// The commands of the last setup. The paths that they name in the checkout stay visible to checks.
    setup_commands: Vec<String>,
    last_check: RefCell<Option<LastCheck>>,
}

/// Whose code a workspace may hold. This decides which hosts and caches its commands get.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    /// An agent may have written here, so unknown hosts are refused and the project's caches are used.
    AgentsWork,
    /// Nothing that an agent wrote has ever been here.
    UntouchedBase,
}

impl Site {
    pub fn workplace(&self) -> Workplace {
        let temp = self.temp.join(format!("{:06x}", fastrand::u32(..1 << 24)));
        Workplace {
            site: self.clone(),
            worktree: None,
            temp,
            port: Port::reserve(),
            contents: Contents::AgentsWork,
            homes: RefCell::default(),
            host_log: Arc::default(),
            set_up_for: None,
            setup_commands: Vec::new(),
            last_check: RefCell::default(),
        }
    }

    /// Makes a workspace for the user's own code alone. It may reach any host, and the hosts it reaches are learned.
    pub fn untouched_workplace(&self) -> Workplace {
        Workplace { contents: Contents::UntouchedBase, ..self.workplace() }
    }
}

impl Workplace {
    pub fn worktree(&self) -> &Worktree {
        self.worktree.as_ref().expect("a workplace is checked out before it is used")
    }

    pub fn path(&self) -> &Path {
        match &self.site.ground {
            Ground::Git { .. } => self.worktree().path(),
            Ground::Shared(folder) => folder,
        }
    }

    pub fn make_temp(&self) -> Result<()> {
        fs::create_dir_all(&self.temp)
            .with_context(|| format!("cannot create {}", self.temp.display()))
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.worktree.as_ref().is_some_and(|worktree| worktree.path() == path)
    }

    pub fn temp(&self) -> &Path {
        &self.temp
    }

    pub fn site(&self) -> &Site {
        &self.site
    }
}
