//! A check as the plan defines it: a command that must succeed, and how its tests are judged. `checks` runs them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::ids::{TaskId, short_hash};

/// A shell command that must succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// The task whose `verify` holds this command. `None` for the commands of `[merge]`.
    pub owner: Option<TaskId>,
    /// Whether it runs outside the sandbox, because its task has `sandbox = "off"`.
    #[serde(rename = "is_trusted")]
    pub is_unconfined: bool,
    /// Whether the user alone wrote the command. If so, it may reach any host when it runs on the untouched base.
    #[serde(default)]
    pub is_from_user: bool,
    pub timeout: Duration,
    /// The folder that it runs in, if that is not the project's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(default)]
    pub tests: TestOptions,
}

/// Identifies a check by its folder and command. Checks with the same key behave the same, unless the command looks
/// at which task it runs for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckKey(String);

/// How the tests that a check runs are read and judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestOptions {
    /// Globs of the JUnit XML files that the check writes.
    pub report: Vec<String>,
    pub known_failures: KnownFailures,
}

/// Whether a test that already fails on the base counts against the work.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    VariantArray,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KnownFailures {
    Allow,
    #[default]
    Deny,
}

/// A task's `check_changes`: what happens to work that changes the checks and does not pass the original ones.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckChangePolicy {
    #[default]
    Ask,
    Allow,
    Deny,
}

impl Check {
    pub fn key(&self) -> CheckKey {
        CheckKey::new(self.dir.as_deref(), &self.command)
    }
}

impl CheckKey {
    pub(super) fn new(dir: Option<&str>, command: &str) -> Self {
        Self(short_hash(format!("{}\0{command}", dir.unwrap_or_default()).as_bytes()))
    }
}
