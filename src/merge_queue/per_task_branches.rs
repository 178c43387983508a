//! Landing and the final check with `branches = "per-task"`: each task lands on a branch of its own, which is checked
//! in a clean worktree. `MergeQueue::land` and `final_check` call it.

use std::collections::BTreeMap;

use super::{CheckTarget, FailedCheck, MergeCandidate, MergeQueue, RunBranch, conflict_failure};
use crate::event::{Event, Failure, FailureKind, SavedWork, TaskEvent};
use crate::ids::Oid;
use crate::plan::Check;
use crate::process::StepError;
use crate::text;

/// Beyond this many pairs of tasks that share a file, more warnings would say nothing new.
const MAX_OVERLAP_PAIRS: usize = 200;
/// How often a landing starts again because someone has pushed to the branch meanwhile.
const MAX_LANDING_TRIES: usize = 3;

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
        for _ in 0..MAX_LANDING_TRIES {
            if self.try_to_land(candidate).await? {
                return Ok(());
            }
        }
        let failure =
            Failure::new(FailureKind::Merge, format!("{} has moved", candidate.branch.name));
        self.send_back(candidate, failure, Vec::new()).await;
        Ok(())
    }

    /// Gives the task an outcome. Returns false if its branch is not where the landing expected it.
    async fn try_to_land(&mut self, candidate: &MergeCandidate) -> Result<bool, StepError> {
        let (repo, branch) = (self.run_branch().repo, &candidate.branch);
        let report = |event| Event::task(&candidate.task.id, event);
        let tip = repo.branch_tip(&branch.landing).await?;
        if tip.is_some() && branch.is_named && !candidate.progress.has_landed() {
            let message =
                format!("the branch {} exists already, and is not this task's", branch.name);
            let failure = Failure::new(FailureKind::Config, message);
            self.reporter.emit(report(TaskEvent::TaskFailed { failure })).await;
            return Ok(true);
        }
        // The branches that the work began on may have moved since, by a person's push or with a new base.
        let start = repo.merge_for_branch(&branch.starts_from).await?;
        let work = candidate.progress.work.as_ref().expect("checked work has been saved");
        let merged = repo.merge_work(work, &start).await?;
        if !merged.conflicts.is_empty() {
            self.send_back(candidate, conflict_failure(&merged.conflicts), merged.conflicts).await;
            return Ok(true);
        }
        let start_tree = repo.tree_of(&start).await?;
        let changes = merged.tree != start_tree;
        let head = match &tip {
            _ if !changes => start.clone(),
            // The base has what the old branch holds, perhaps squashed, so this merge lets the branch move forward.
            Some(tip) if branch.is_closed && !repo.is_ancestor(tip, &start).await? => {
                let message = format!("Merge {}\n", branch.name);
                let merge = repo.commit_for_branch(&start_tree, &[&start, tip], &message).await?;
                self.commit_work(candidate, &merged.tree, &merge).await?
            }
            _ => self.commit_work(candidate, &merged.tree, &start).await?,
        };
        self.hold_for_landing(&head, &start).await?;
        if let Some(failed) = self.check_task_branch(candidate, &head, &start).await? {
            self.reporter.emit(candidate.blame_event(&failed, false)).await;
            return Ok(true);
        }
        // A branch that exists follows its needs, even if the task has nothing to add.
        if changes || (tip.is_some() && !branch.is_closed) {
            let only_adds =
                if let Some(tip) = &tip { repo.is_ancestor(tip, &head).await? } else { true };
            // Its commits have been taken off the branch, so no repair would start from there.
            if !only_adds && candidate.progress.commits.is_empty() && !candidate.is_in_rebase {
                let message = format!(
                    "{} has lost the task's work, and has other commits; delete the branch, and retry the task",
                    branch.name
                );
                let failure = Failure::new(FailureKind::Config, message);
                self.reporter.emit(report(TaskEvent::TaskFailed { failure })).await;
                return Ok(true);
            }
            if !only_adds || !self.advance(&branch.landing, tip.as_ref(), &head).await? {
                return Ok(false);
            }
            if self
                .landing_remote()
                .is_some_and(|it| it.branch_tip(&branch.name) == Some(head.clone()))
            {
                self.reporter.emit(report(TaskEvent::BranchPushed { commit: head.clone() })).await;
            }
        }
        if changes && start != work.base {
            let work = SavedWork { base: start, commit: head.clone(), ..work.clone() };
            self.reporter.emit(report(TaskEvent::WorkMerged { work, conflicts: Vec::new() })).await;
        }
        self.reporter.emit(candidate.landed_event(changes.then_some(head))).await;
        Ok(true)
    }

    /// Checks `head` as the tip of the task's own branch. `start` is that branch without the work in question.
    pub(super) async fn check_task_branch(
        &mut self,
        candidate: &MergeCandidate,
        head: &Oid,
        start: &Oid,
    ) -> Result<Option<FailedCheck>, StepError> {
        let checks = self.branch_checks(candidate, head).await?;
        let target = CheckTarget::own_branch(candidate, head, start);
        match self.check_and_confirm(target, &checks).await? {
            None => _ = self.passed_tips.insert(head.clone()),
            // The task's own checks run first, so they have passed. `[merge] verify` fails without its work too.
            Some(failed)
                if failed.check.owner.is_none() && !self.merge_verify_passes(start).await? => {}
            failed => return Ok(failed),
        }
        Ok(None)
    }

    async fn branch_checks(
        &self,
        candidate: &MergeCandidate,
        tip: &Oid,
    ) -> anyhow::Result<Vec<Check>> {
        let checks = candidate.own_checks().chain(candidate.inherited_checks.iter().cloned());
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
        for candidate in landed.iter().filter(|it| !it.branch.is_closed) {
            branches.extend(
                repo.branch_tip(&candidate.branch.landing).await?.map(|tip| (candidate, tip)),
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
            if let Some(failed) = self
                .check_and_confirm(CheckTarget::own_branch(candidate, &tip, since), &checks)
                .await?
            {
                return Ok(Some((candidate, failed)));
            }
        }
        self.first_failing_without_branch(landed).await
    }

    /// In a rebase, finds the first task that had nothing to commit and whose checks fail on what it now builds on.
    async fn first_failing_without_branch<'a>(
        &mut self,
        landed: &'a [MergeCandidate],
    ) -> Result<Option<(&'a MergeCandidate, FailedCheck)>, StepError> {
        let repo = self.run_branch().repo;
        let has_no_branch = |it: &&MergeCandidate| {
            !it.progress.may_have_changes()
                && it.progress.commits.is_empty()
                && !it.branch.is_closed
        };
        for candidate in landed.iter().filter(|it| it.is_in_rebase).filter(has_no_branch) {
            let checks: Vec<_> = candidate.own_checks().collect();
            if checks.is_empty() {
                continue;
            }
            let start = repo.merge_branches(&candidate.branch.starts_from).await?;
            let target = CheckTarget::own_branch(candidate, &start, &start);
            if let Some(failed) = self.check_and_confirm(target, &checks).await? {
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
            let [first_tip, second_tip] = [first, second].map(|it| &landed[it].branch.landing);
            let [first, second] = [first, second].map(|position| &landed[position].task.id);
            // Needs come first, so only the second can hold the first.
            if !repo
                .is_ancestor(
                    &repo.require_branch_tip(first_tip).await?,
                    &repo.require_branch_tip(second_tip).await?,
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
