//! Records that a list of checks has passed, and recognises a list that need not run again: after an early check, or
//! after a resume. Landing and the final check both use it.

use anyhow::Result;

use super::{CheckTarget, MergeQueue};
use crate::event::RunEvent;
use crate::ids::short_hash;
use crate::plan::Check;

impl MergeQueue {
    pub(super) async fn has_passed(
        &self,
        target: CheckTarget<'_>,
        checks: &[Check],
    ) -> Result<bool> {
        Ok(checks.is_empty() || self.passed_lists.contains(&self.digest(target, checks).await?))
    }

    pub(super) async fn record_pass(
        &self,
        target: CheckTarget<'_>,
        checks: &[Check],
    ) -> Result<()> {
        let digest = self.digest(target, checks).await?;
        self.reporter.emit(RunEvent::ChecksPassed { digest }).await;
        Ok(())
    }

    /// Stands for all that we know to decide the result of `checks`.
    pub(super) async fn digest(&self, target: CheckTarget<'_>, checks: &[Check]) -> Result<String> {
        let (factory, workspace) = (&self.baselines.factory, &self.plan.workspace);
        let state = match target.is_clean() {
            // The last word on a branch must come after all that any task has done.
            true => format!("{} {}", target.commit, self.passed_lists.task_starts),
            // A landing's commits are written anew each time, and their dates differ.
            false => self.run_branch().repo.tree_of(target.commit).await?.to_string(),
        };
        let sandbox = format!("{:?}", self.profile);
        let machine = self.machine_key.get_or_try_init(|| factory.machine_key(workspace)).await?;
        let settings = (workspace, self.plan.merge.reruns, self.compares_tests);
        let inputs = (state, target.since, target.branch, checks, settings, sandbox, machine);
        Ok(short_hash(&serde_json::to_vec(&inputs)?))
    }
}
