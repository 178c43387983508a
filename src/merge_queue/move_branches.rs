//! Ends a rebase that has passed: moves each branch to the tip of its staging branch, on the remote first.
//! `dispatcher` calls it. Every step is safe to repeat after a kill.

use super::{MergeQueue, RunBranch, pause_event};
use crate::event::{Event, Failure, FailureKind, RunEvent, TaskEvent};
use crate::git::RefUpdate;
use crate::ids::{Oid, TaskId};
use crate::process::StepError;

pub struct BranchMove {
    /// `None` for the run's branch.
    pub owner: Option<TaskId>,
    pub name: String,
    /// `None` for the branch of a task that had nothing to commit until the rebase.
    pub old_tip: Option<Oid>,
    pub new_tip: Oid,
}

impl MergeQueue {
    /// Returns the events to record.
    pub async fn move_branches(&mut self, moves: &[BranchMove]) -> Vec<Event> {
        let moved = self.try_to_move(moves).await;
        moved.unwrap_or_else(|error| Vec::from_iter(pause_event(error)))
    }

    async fn try_to_move(&mut self, moves: &[BranchMove]) -> Result<Vec<Event>, StepError> {
        let repo = self.run_branch().repo;
        let failed = |problem: String| {
            let message = format!("{problem}; run `orchestrate rebase` again");
            vec![
                RunEvent::RebaseFailed { failure: Failure::new(FailureKind::Merge, message) }
                    .into(),
            ]
        };
        let changed: Vec<_> =
            moves.iter().filter(|it| it.old_tip.as_ref() != Some(&it.new_tip)).collect();
        for BranchMove { name, old_tip, new_tip, .. } in &changed {
            self.wait_until_not_checked_out(name).await?;
            let tip = repo.branch_tip(name).await?;
            if tip != *old_tip && tip.as_ref() != Some(new_tip) {
                return Ok(failed(format!("{name} has moved since the rebase began")));
            }
        }
        let mut events = Vec::new();
        if let Some(remote) = self.remote.as_ref().filter(|_| !changed.is_empty()) {
            let keep_old_tip = |it: &&BranchMove| {
                let name = self.run.old_tip_ref(it.owner.as_ref(), it.old_tip.as_ref()?);
                Some(RefUpdate::forced(&name, it.old_tip.clone()))
            };
            let kept: Vec<_> = changed.iter().filter_map(keep_old_tip).collect();
            let mut refused = remote.push(&kept).await?;
            if refused.is_empty() {
                let updates: Vec<_> =
                    changed.iter().map(|it| remote.replacing(&it.name, &it.new_tip)).collect();
                refused = remote.push_atomically(&updates).await?;
            }
            if !refused.is_empty() {
                return Ok(failed(remote.describe(&refused)));
            }
            events.extend(changed.iter().filter_map(|it| {
                let pushed = TaskEvent::BranchPushed { commit: it.new_tip.clone() };
                Some(Event::task(it.owner.as_ref()?, pushed))
            }));
        }
        for BranchMove { name, old_tip, new_tip, .. } in &changed {
            if !repo.advance_branch(name, old_tip.as_ref(), new_tip).await?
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
