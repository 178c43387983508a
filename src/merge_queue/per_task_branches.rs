//! Landing and the final check with `branches = "per-task"`: each task lands on a branch of its own, which is checked
//! in a clean worktree. `MergeQueue::land` and `final_check` call it.

use std::collections::BTreeMap;

use super::{CheckTarget, FailedCheck, MergeCandidate, MergeQueue, RunBranch};
use crate::event::{Event, Failure, FailureKind};
use crate::ids::Oid;
use crate::plan::Check;
use crate::process::StepError;
use crate::text;

/// Beyond this many pairs of tasks that share a file, more warnings would say nothing new.
const MAX_OVERLAP_PAIRS: usize = 200;

impl MergeQueue {
    /// Lands each task on its own branch. On an error, also returns the tasks that have no outcome yet.
    pub(super) async fn land_on_task_branches<'a>(
        &mut self,
        batch: &'a [MergeCandidate],
    ) -> Result<(), (StepError, Vec<&'a MergeCandidate>)> {
        for (position, candidate) in batch.iter().enumerate() {
            self.land_on_task_branch(candidate)
                .await
                .map_err(|error| (error, batch[position..].iter().collect()))?;
        }
        Ok(())
    }

    async fn land_on_task_branch(&mut self, candidate: &MergeCandidate) -> Result<(), StepError> {
        let repo = self.run_branch().repo;
        let branch = self.run.task_branch(&candidate.task.id);
        let work = candidate.progress.work.as_ref().expect("checked work has been saved");
        let tree = repo.tree_of(&work.commit).await?;
        let changes = tree != repo.tree_of(&work.base).await?;
        let head = if changes {
            repo.commit(
                &tree,
                &[&work.base],
                &candidate.commit_message(&self.run, self.log.secrets()),
            )
            .await?
        } else {
            work.base.clone()
        };

        let checks = self.branch_checks(candidate, &head).await?;
        match self.check_and_confirm(CheckTarget::clean(&head, &work.base), &checks).await? {
            None => _ = self.passed_tips.insert(head.clone()),
            // The task's own checks run first, so they have passed. `[merge] verify` fails without its work too.
            Some(failed)
                if failed.check.owner.is_none()
                    && !self.merge_verify_passes(&work.base).await? => {}
            Some(failed) => {
                self.reporter.emit(candidate.blame_event(&failed, false)).await;
                return Ok(());
            }
        }
        // A branch that exists follows its needs, even if the task has nothing to add.
        let tip = repo.branch_tip(&branch).await?;
        if changes || tip.is_some() {
            let only_adds =
                if let Some(tip) = &tip { repo.is_ancestor(tip, &head).await? } else { true };
            if !only_adds || !self.advance(&branch, tip.as_ref(), &head).await? {
                self.send_back(
                    candidate,
                    Failure::new(FailureKind::Merge, format!("{branch} has moved")),
                    Vec::new(),
                )
                .await;
                return Ok(());
            }
        }
        self.reporter.emit(candidate.landed_event(changes.then_some(head))).await;
        Ok(())
    }

    async fn branch_checks(
        &self,
        candidate: &MergeCandidate,
        tip: &Oid,
    ) -> anyhow::Result<Vec<Check>> {
        let checks = candidate.task.checks().chain(candidate.inherited_checks.iter().cloned());
        self.distinct(checks.chain(self.merge_checks()).collect(), &[], tip).await
    }

    /// Finds the first branch that fails its checks. The checks that a tip passed when it landed are not repeated.
    /// `[merge] final` is for whole work, so it runs only on the branches that no other builds on.
    pub(super) async fn first_failing_branch<'a>(
        &mut self,
        landed: &'a [MergeCandidate],
    ) -> Result<Option<(&'a MergeCandidate, FailedCheck)>, StepError> {
        let RunBranch { repo, base, .. } = self.run_branch();
        let mut branches = Vec::new();
        for candidate in landed {
            branches.extend(
                repo.branch_tip(&self.run.task_branch(&candidate.task.id))
                    .await?
                    .map(|tip| (candidate, tip)),
            );
        }
        let last_checks = self.plan.merge.checks(self.plan.merge.r#final.iter().flatten());
        let leaves = repo
            .independent_commits(
                branches.iter().map(|(_, tip)| tip).filter(|_| !last_checks.is_empty()),
            )
            .await?;
        for (candidate, tip) in branches {
            let mut checks = if self.passed_tips.contains(&tip) {
                Vec::new()
            } else {
                self.branch_checks(candidate, &tip).await?
            };
            checks.extend(last_checks.iter().filter(|_| leaves.contains(&tip)).cloned());
            let since = candidate.progress.work.as_ref().map_or(&base, |work| &work.base);
            if let Some(failed) =
                self.check_and_confirm(CheckTarget::clean(&tip, since), &checks).await?
            {
                return Ok(Some((candidate, failed)));
            }
        }
        Ok(None)
    }

    /// Warns of branches that change the same file, unless one holds the other.
    pub(super) async fn overlap_warnings(
        &self,
        landed: &[MergeCandidate],
    ) -> Result<Vec<Event>, StepError> {
        let repo = self.run_branch().repo;
        let mut authors: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (position, candidate) in landed.iter().enumerate() {
            for commit in &candidate.progress.commits {
                for file in repo.changed_files(&commit.parent(), commit).await? {
                    authors.entry(file).or_default().push(position);
                }
            }
        }
        let mut pairs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, authors) in &mut authors {
            authors.dedup();
            for pair in authors
                .iter()
                .enumerate()
                .flat_map(|(at, first)| authors[at + 1..].iter().map(|second| (*first, *second)))
                .take(MAX_OVERLAP_PAIRS)
            {
                pairs.entry(pair).or_default().push(file);
            }
        }
        let mut warnings = Vec::new();
        for ((first, second), files) in pairs.into_iter().take(MAX_OVERLAP_PAIRS) {
            let [first, second] = [first, second].map(|position| &landed[position].task.id);
            let [first_tip, second_tip] = [first, second].map(|task| self.run.task_branch(task));
            // Needs come first, so only the second can hold the first.
            if !repo
                .is_ancestor(
                    &repo.require_branch_tip(&first_tip).await?,
                    &repo.require_branch_tip(&second_tip).await?,
                )
                .await?
            {
                let files = text::format_list(files, 5);
                warnings.push(Event::warning(format!(
                    "the branches of `{first}` and `{second}` overlap in {files}, and may conflict"
                )));
            }
        }
        Ok(warnings)
    }
}
