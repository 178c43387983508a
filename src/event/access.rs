//! What the user opens or closes in the sandbox, and what a receipt says of it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The keys that an agent and `[workspace]` both have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// Names of variables, in which `*` matches any text.
    pub pass_env: Vec<String>,
    pub readable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Names or addresses in lower case, in which `*` matches any text.
    pub hosts: Vec<String>,
}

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
