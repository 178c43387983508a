//! Finds which of several tasks' checks are the same check, so that `merge_queue` runs it only once.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::ProjectFiles;
use super::command_analysis::CommandAnalysis;
use crate::ids::TaskId;
use crate::plan::{Check, CheckKey, KnownFailures};

/// What two checks have in common if one's pass stands for the other's.
type CheckIdentity = (CheckKey, KnownFailures, Option<TaskId>);

pub struct CheckDeduplicator {
    per_task: HashSet<CheckKey>,
}

/// The checks that have been met so far.
pub struct SeenChecks<'a> {
    deduplicator: &'a CheckDeduplicator,
    seen: HashSet<CheckIdentity>,
}

impl SeenChecks<'_> {
    /// Those of `checks` that are met for the first time.
    pub fn keep_new(&mut self, checks: impl IntoIterator<Item = Check>) -> Vec<Check> {
        let is_new = |check: &Check| self.seen.insert(self.deduplicator.identity(check));
        checks.into_iter().filter(is_new).collect()
    }
}

impl CheckDeduplicator {
    /// Finds those of `checks` that several tasks have, and whose result may depend on the task.
    pub async fn of<'a>(
        checks: impl IntoIterator<Item = &'a Check>,
        files: ProjectFiles<'_>,
    ) -> Result<Self> {
        let (mut owners, mut analyzed, mut per_task) =
            (HashMap::new(), HashSet::new(), HashSet::new());
        for check in checks {
            let has_other_owner =
                *owners.entry(check.key()).or_insert(&check.owner) != &check.owner;
            if has_other_owner
                && analyzed.insert(check.key())
                && CommandAnalysis::of(check, files).await?.depends_on_task(files).await?
            {
                per_task.insert(check.key());
            }
        }
        Ok(Self { per_task })
    }

    pub fn is_per_task(&self, check: &Check) -> bool {
        self.per_task.contains(&check.key())
    }

    /// Each of `checks` once, without those that are among `passed`.
    pub fn distinct(
        &self,
        checks: impl IntoIterator<Item = Check>,
        passed: &[Check],
    ) -> Vec<Check> {
        let seen = passed.iter().map(|check| self.identity(check)).collect();
        SeenChecks { deduplicator: self, seen }.keep_new(checks)
    }

    pub fn none_seen(&self) -> SeenChecks<'_> {
        SeenChecks { deduplicator: self, seen: HashSet::new() }
    }

    fn identity(&self, check: &Check) -> CheckIdentity {
        let owner = check.owner.clone().filter(|_| self.is_per_task(check));
        (check.key(), check.tests.known_failures, owner)
    }
}
