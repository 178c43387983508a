//! The commits that hold a task's work. `git` makes them, and the `work_saved` event records them.

use serde::{Deserialize, Serialize};

use crate::ids::Oid;

/// A task's work, saved as a snapshot of its worktree. The task's change is the diff from `base` to `commit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedWork {
    pub base: Oid,
    pub commit: Oid,
    pub r#ref: String,
}

impl SavedWork {
    /// The change between two commits, which has no ref of its own.
    pub fn between(base: &Oid, commit: &Oid) -> Self {
        Self { base: base.clone(), commit: commit.clone(), r#ref: String::new() }
    }
}
