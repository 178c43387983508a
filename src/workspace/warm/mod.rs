//! Warm workspaces: worktrees that are kept from run to run, and a `setup` that runs once for all of them.
//! `worktree` and `setup` call it.
//!
//! | File | Its question |
//! |---|---|
//! | `setup_key` | Is it the same `setup`, with the same tools, and can its result be reused at all? |
//! | `setup_inputs` | Which tracked files did it read, and has a commit changed one? |
//! | `setup_files` | Which files did it make, and are they still as it left them? |
//! | `clone_files` | How does another worktree get those files? |
//! | `cargo_output` | What is kept of a build? |
//! | `store` | Where are workspaces between runs? |
//! | `limits` | Which of them must go? |
//! | `keep_and_take`, `share_setup` | When does a workspace do each of these? |

mod cargo_output;
mod clone_files;
mod keep_and_take;
mod limits;
mod setup_files;
mod setup_inputs;
mod setup_key;
mod share_setup;
mod store;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

pub(super) use setup_key::setup_key;
pub(super) use share_setup::SetupReuse;
pub use store::WarmStore;

use crate::git::PathSet;
use crate::ids::{Oid, short_hash};
use crate::plan::WorkspaceSettings;
use crate::sandbox::worktrees_root;
use clone_files::Portability;
use setup_files::SetupFiles;
use setup_inputs::SetupInputs;

/// What a workspace may reuse, which also says what it is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    /// A workspace in which tasks have worked, with what they built. It is for seats and for work that has yet to land.
    TasksWork,
    /// A workspace in which only the base and landed commits have been built, and no agent has had a turn.
    LandedWork,
    /// Only a copy of the files of `setup`. The workspace is not kept.
    SetupFiles,
    /// Nothing: `setup` runs in an empty worktree, which is not kept.
    Nothing,
}

/// What one execution of `setup` depended on, and what it made.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SetupRecord {
    key: String,
    made_at: SystemTime,
    /// The tracked files that it ran on.
    tree: Oid,
    inputs: SetupInputs,
    files: SetupFiles,
    portability: Portability,
}

impl SetupRecord {
    pub fn file_paths(&self) -> PathSet {
        self.files.files().cloned().collect()
    }
}

/// What the workspaces of one run share in order to be warm.
pub struct WarmWorkspaces {
    /// A hash of `[workspace]`. Plans that differ there share no workspace, as what one has built may hold its secrets.
    settings_hash: String,
    has_agents: Cell<bool>,
    /// The records of the worktrees whose files another can copy, by the worktree's path.
    sources: RefCell<HashMap<PathBuf, Arc<SetupRecord>>>,
    /// For each key, a lock that is held while the first `setup` with that key runs.
    first_setups: RefCell<HashMap<String, Arc<Mutex<()>>>>,
}

impl WarmWorkspaces {
    /// Returns `None` if the plan's workspaces cannot be reused. A submodule's repository goes with its worktree.
    pub fn new(settings: &WorkspaceSettings, has_agents: bool) -> Option<Self> {
        (!settings.never_reuses && !settings.submodules && !settings.shared).then(|| Self {
            settings_hash: short_hash(format!("{settings:?}").as_bytes()),
            has_agents: has_agents.into(),
            sources: RefCell::default(),
            first_setups: RefCell::default(),
        })
    }

    pub fn note_agent(&self) {
        self.has_agents.set(true);
    }

    /// Removes warm workspaces, of any project, until all of them together are within the limits.
    pub async fn enforce_limits(&self) -> Result<()> {
        let root = worktrees_root()?;
        Ok(tokio::task::spawn_blocking(move || WarmStore::enforce_limits(&root)).await??)
    }

    /// Names the workspaces that this run may take. A plan with no agent runs its commands outside the sandbox, so it
    /// must not take one that holds what was built from an agent's code.
    fn group(&self) -> String {
        let confinement = if self.has_agents.get() { "agents" } else { "commands" };
        format!("{confinement}-{}", self.settings_hash)
    }
}
