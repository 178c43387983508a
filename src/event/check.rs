//! What events record about checks: a result, a failure that may be the plan's fault, and the changes that a task's
//! work made to its checks. `checks` and `attempt` produce these.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::plan::CheckKey;
use crate::text;

/// The result of running one check.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CheckResult {
    pub command: String,
    pub passed: bool,
    /// Whether it failed at first, and then passed on a rerun.
    pub flaky: bool,
    pub millis: u64,
    /// The tests that failed and did not count, because they fail on the base too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_failures: Vec<String>,
    /// If it failed: why, and both ends of what it printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub output: Option<String>,
}

/// How a task's work differs from what the checks asked for when it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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
    pub cause: CheckFaultCause,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckFaultCause {
    /// No work could make it pass, as when its program does not exist.
    CannotRun,
    /// It fails in the same way on the base, without the work. That proves nothing until a second task sees it too.
    RedOnBase,
    /// It fails in the same way on the task's base, but other work has landed since and may have fixed it.
    RedOnOldBase,
}

/// The warning to record when `command` passes only on a rerun.
pub fn flaky_warning(command: &str) -> String {
    format!("`{}` is flaky: it failed, and then passed on a rerun", text::one_line(command, 200))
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
        out.write_str(&text::format_list(self.failing.iter().chain(&self.removed), 5))
    }
}
