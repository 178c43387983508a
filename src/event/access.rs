//! What the user opens or closes in the sandbox, and what a receipt says of it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What the user opens or closes in the sandbox. An agent and the plan's `[workspace]` both have these keys.
///
/// Its `Debug` output is part of the hash of a sandbox policy, so a new name for it or a field changes that hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// The environment variables to pass in, by name. In a name, `*` matches any text.
    pub pass_env: Vec<String>,
    pub readable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The hosts that may be reached, as lower-case names or addresses. In a name, `*` matches any text.
    pub hosts: Vec<String>,
}

/// What a receipt records about the sandbox that the task ran in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SandboxRecord {
    /// The hash that `orchestrate sandbox` prints for the same policy.
    pub policy: String,
    pub allowed_hosts: Vec<String>,
    pub refused_hosts: Vec<String>,
}

impl Access {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the entries of `other` that are not here yet.
    pub fn extend(&mut self, other: &Self) {
        fn add<T: Clone + PartialEq>(own: &mut Vec<T>, more: &[T]) {
            let new: Vec<_> = more.iter().filter(|it| !own.contains(it)).cloned().collect();
            own.extend(new);
        }
        add(&mut self.pass_env, &other.pass_env);
        add(&mut self.readable, &other.readable);
        add(&mut self.unreadable, &other.unreadable);
        add(&mut self.writable, &other.writable);
        add(&mut self.hosts, &other.hosts);
    }
}
