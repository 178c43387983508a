//! Ends a rebase that has passed: moves each branch to the tip of its staging branch, on the remote first.
//! `dispatcher` calls it. Every step is safe to repeat after a kill.

use super::{MergeQueue, RunBranch, pause_event};
use crate::event::{Event, Failure, FailureKind, RebasedBranch, RunEvent, TaskEvent};
use crate::git::RefUpdate;
use crate::ids::Oid;
use crate::process::StepError;

impl MergeQueue {
    /// Moves each of `branches` to the commit beside it. Returns the events to record.
    pub async fn move_branches(&mut self, branches: &[(RebasedBranch, Oid)]) -> Vec<Event> {
        let moved = self.try_to_move(branches).await;
        moved.unwrap_or_else(|error| Vec::from_iter(pause_event(error)))
    }

    async fn try_to_move(
        &mut self,
        branches: &[(RebasedBranch, Oid)],
    ) -> Result<Vec<Event>, StepError> {
        let repo = self.run_branch().repo;
        let failed = |problem: String| {
            let message = format!("{problem}; run `orchestrate rebase` again");
            vec![
                RunEvent::RebaseFailed { failure: Failure::new(FailureKind::Merge, message) }
                    .into(),
            ]
        };
        let changed: Vec<_> =
            branches.iter().filter(|(branch, tip)| branch.old_tip != *tip).collect();
        for (RebasedBranch { name, old_tip, .. }, new_tip) in &changed {
            self.wait_until_not_checked_out(name).await?;
            if !repo.branch_tip(name).await?.is_some_and(|tip| tip == *old_tip || tip == *new_tip) {
                return Ok(failed(format!("{name} has moved since the rebase began")));
            }
        }
        let mut events = Vec::new();
        if let Some(remote) = self.remote.as_ref().filter(|_| !changed.is_empty()) {
            let keep = |(RebasedBranch { owner, old_tip, .. }, _): &&(RebasedBranch, Oid)| {
                RefUpdate::forced(
                    &self.run.old_tip_ref(owner.as_ref(), old_tip),
                    Some(old_tip.clone()),
                )
            };
            let mut refused = remote.push(&changed.iter().map(keep).collect::<Vec<_>>()).await?;
            if refused.is_empty() {
                let updates: Vec<_> =
                    changed.iter().map(|(it, tip)| remote.replacing(&it.name, tip)).collect();
                refused = remote.push_atomically(&updates).await?;
            }
            if !refused.is_empty() {
                return Ok(failed(remote.describe(&refused)));
            }
            events.extend(changed.iter().filter_map(|(branch, tip)| {
                Some(Event::task(
                    branch.owner.as_ref()?,
                    TaskEvent::BranchPushed { commit: tip.clone() },
                ))
            }));
        }
        for (RebasedBranch { name, old_tip, .. }, new_tip) in &changed {
            if !repo.advance_branch(name, Some(old_tip), new_tip).await?
                && repo.branch_tip(name).await?.as_ref() != Some(new_tip)
            {
                return Ok(failed(format!("{name} has moved since the rebase began")));
            }
        }
        repo.delete_refs(&[&format!("refs/heads/{}", self.run.staging_prefix())]).await?;
        self.run_branch = Some(RunBranch { name: self.run.branch(), ..self.run_branch() });
        events.push(RunEvent::RebaseFinished.into());
        Ok(events)
    }
}
