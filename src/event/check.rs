//! Checks as they are recorded: what to run, how it went, and how a task's work changed them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Failure, TaskId, text};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KnownFailures {
    Allow,
    #[default]
    Deny,
}

/// A task's `check_changes`: what happens to work that changes the checks and does not pass the original ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckChangePolicy {
    #[default]
    Ask,
    Allow,
    Deny,
}

/// The result of running one check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub command: String,
    pub passed: bool,
    /// Whether it failed at first, and then passed on a rerun.
    pub flaky: bool,
    pub millis: u64,
    /// The tests that failed and did not count, because they fail on the base too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_failures: Vec<String>,
}

/// How a task's work differs from what the checks asked for when it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangedChecks {
    /// The old tests that fail on the new code, or the commands that do if no test is named.
    pub failing: Vec<String>,
    /// The tests that no longer run, and have no equivalent under a new name.
    pub removed: Vec<String>,
    /// The tests, scripts and settings that the work changed.
    pub files: Vec<String>,
    /// The reason that the author gave for the changes.
    pub reason: Option<String>,
}

/// A failed check for which the plan, and not the task's work, may be to blame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckFault {
    pub check: CheckKey,
    pub cause: FaultCause,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultCause {
    /// No work could make it pass, as when its program does not exist.
    CannotRun,
    /// It fails in the same way on the base, without the work. That proves nothing until a second task sees it too.
    RedOnBase,
    /// It fails in the same way on the task's base, but other work has landed since and may have fixed it.
    RedOnOldBase,
}

/// What the run knows about one of a task's checks from its other tasks. This decides whether a failure of the
/// check costs a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckStanding {
    /// No other task has this check.
    Alone,
    /// Other tasks have this check too.
    Shared,
    /// The task has reported that the check fails on the base, and no other task has confirmed that.
    Reported,
    /// A person has said that the tasks must make the check pass, whatever is wrong with it.
    #[serde(rename = "ToMend")]
    ToMend,
}

impl Check {
    pub fn key(&self) -> CheckKey {
        CheckKey::new(self.dir.as_deref(), &self.command)
    }
}

/// The warning to record when `command` passes only on a rerun.
pub fn flaky_warning(command: &str) -> String {
    format!("`{}` is flaky: it failed, and then passed on a rerun", text::line(command, 200))
}

impl CheckKey {
    pub(super) fn new(dir: Option<&str>, command: &str) -> Self {
        Self(super::digest(format!("{}\0{command}", dir.unwrap_or_default()).as_bytes()))
    }
}

impl ChangedChecks {
    /// Whether every test that `other` names is named here too.
    pub fn covers(&self, other: &Self) -> bool {
        let mut tests = other.failing.iter().chain(&other.removed);
        tests.all(|test| self.failing.contains(test) || self.removed.contains(test))
    }

    /// One line for each test and file, then the reason.
    pub fn lines(&self) -> Vec<String> {
        let labelled = |label: &str, items: &[String]| -> Vec<String> {
            items.iter().map(|item| format!("{label}: {item}")).collect()
        };
        let reason = self.reason.as_deref().unwrap_or("none given");
        [
            labelled("fails as it was", &self.failing),
            labelled("no longer runs", &self.removed),
            labelled("changed file", &self.files),
            vec![format!("the author's reason: {reason}")],
        ]
        .concat()
    }
}

/// Lists the failing and removed tests on one line.
impl fmt::Display for ChangedChecks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&text::list(self.failing.iter().chain(&self.removed), 5))
    }
}
