//! Finds which of several tasks' checks are the same check, so that `merge_queue` runs it only once.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Files;
use super::outline::Outline;
use crate::event::{Check, CheckKey, KnownFailures, TaskId};

/// What two checks have in common if one's pass stands for the other's.
type Identity = (CheckKey, KnownFailures, Option<TaskId>);

pub struct Sharing {
    per_task: HashSet<CheckKey>,
}

impl Sharing {
    /// Finds those of `checks` that several tasks have, and whose result may depend on the task.
    pub async fn of<'a>(
        checks: impl IntoIterator<Item = &'a Check>,
        files: Files<'_>,
    ) -> Result<Self> {
        let (mut owners, mut looked_at, mut per_task) =
            (HashMap::new(), HashSet::new(), HashSet::new());
        for check in checks {
            let has_other_owner =
                *owners.entry(check.key()).or_insert(&check.owner) != &check.owner;
            if has_other_owner
                && looked_at.insert(check.key())
                && Outline::of(check, files).await?.tells_tasks_apart(files).await?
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
        let mut seen: HashSet<_> = passed.iter().map(|check| self.identity(check)).collect();
        checks.into_iter().filter(|check| seen.insert(self.identity(check))).collect()
    }

    fn identity(&self, check: &Check) -> Identity {
        let owner = check.owner.clone().filter(|_| self.is_per_task(check));
        (check.key(), check.tests.known_failures, owner)
    }
}
