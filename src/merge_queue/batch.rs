//! Lands a batch of tasks on the run's branch, for `MergeQueue::land`. The batch is checked as a whole, and is split in
//! halves when that fails, until the task at fault is found.

use std::collections::VecDeque;

use super::{CheckTarget, FailedCheck, MergeCandidate, MergeQueue, RunBranch, conflict_failure};
use crate::event::{Event, Failure, FailureKind};
use crate::ids::Oid;
use crate::job_channel::when_slow;
use crate::plan::Check;
use crate::process::StepError;

type CandidateGroup<'a> = Vec<&'a MergeCandidate>;

/// Commits on top of the tip, one for each task that changes something.
pub(super) struct CommitStack<'a> {
    pub head: Oid,
    pub tasks: Vec<(&'a MergeCandidate, Option<Oid>)>,
}

impl CommitStack<'_> {
    pub fn on(tip: &Oid) -> Self {
        Self { head: tip.clone(), tasks: Vec::new() }
    }
}

impl MergeQueue {
    /// Lands `batch` on the run's branch. On an error, also returns the tasks that have no outcome yet.
    pub(super) async fn land_on_run_branch<'a>(
        &mut self,
        batch: &'a [MergeCandidate],
    ) -> Result<(), (StepError, CandidateGroup<'a>)> {
        // One gc after another can prune a long stack of commits each time before it is whole.
        let size = if self.failed_landings > 1 { 1 } else { batch.len().max(1) };
        let mut groups: VecDeque<_> = batch.chunks(size).map(CandidateGroup::from_iter).collect();
        while let Some(mut group) = groups.pop_front() {
            if let Err(error) = self.land_group(&mut group, &mut groups).await {
                return Err((
                    error,
                    group.into_iter().chain(groups.into_iter().flatten()).collect(),
                ));
            }
        }
        Ok(())
    }

    /// Gives each task of `group` an outcome, or moves it to one of the `later` groups.
    /// On an error, the tasks with neither are still in `group`.
    async fn land_group<'a>(
        &mut self,
        group: &mut CandidateGroup<'a>,
        later: &mut VecDeque<CandidateGroup<'a>>,
    ) -> Result<(), StepError> {
        let tip = self.current_tip().await?;
        let stack = self.build_stack(&tip, group, later).await?;
        if stack.head != tip {
            self.hold_for_landing(&stack.head, &tip).await?;
            if let Some(failed) = self.check_and_announce(&tip, &stack, later.is_empty()).await? {
                // If the tip has not moved since the work began, no other task is to blame. The failure then costs
                // a retry, where a repair would be free.
                let is_own_fault = |it: &MergeCandidate| {
                    it.has_author()
                        && !it.progress.tries.is_repairing()
                        && it.progress.work.as_ref().is_some_and(|work| work.base == tip)
                };
                if let [culprit] = group[..]
                    && is_own_fault(culprit)
                {
                    self.reporter.emit(culprit.blame_event(&failed, false)).await;
                } else if let [culprit] = group[..] {
                    let message =
                        format!("merged with what has landed, {}", failed.failure.message);
                    self.send_back(
                        culprit,
                        Failure { kind: FailureKind::Merge, message, ..failed.failure },
                        Vec::new(),
                    )
                    .await;
                } else {
                    later.push_front(group.split_off(group.len() / 2));
                    later.push_front(group.clone());
                }
                return Ok(());
            }
            if !self.advance(&self.run_branch().name, Some(&tip), &stack.head).await? {
                later.push_front(group.clone());
                return Ok(());
            }
            self.run_branch = Some(RunBranch { tip: stack.head, ..self.run_branch() });
        }
        for (candidate, commit) in stack.tasks {
            self.reporter.emit(candidate.landed_event(commit)).await;
        }
        Ok(())
    }

    /// Merges the tasks of `group` one by one on top of `tip`. A task that conflicts is removed from `group`, and is
    /// sent back or deferred to a `later` group.
    async fn build_stack<'a>(
        &self,
        tip: &Oid,
        group: &mut CandidateGroup<'a>,
        later: &mut VecDeque<CandidateGroup<'a>>,
    ) -> Result<CommitStack<'a>, StepError> {
        let mut stack = CommitStack::on(tip);
        let mut has_deferred = false;
        while let Some(&candidate) = group.get(stack.tasks.len()) {
            let conflicts = self.add_to_stack(&mut stack, candidate).await?;
            if conflicts.is_empty() {
                continue;
            }
            group.remove(stack.tasks.len());
            if stack.head == *tip {
                self.send_back(candidate, conflict_failure(&conflicts), conflicts).await;
            } else if let Some(deferred) = later.back_mut().filter(|_| has_deferred) {
                deferred.push(candidate);
            } else {
                // What it conflicts with may not land after all.
                later.push_back(vec![candidate]);
                has_deferred = true;
            }
        }
        Ok(stack)
    }

    /// Puts a task's work on top of `stack`, unless it conflicts. Returns the files in which it does.
    pub(super) async fn add_to_stack<'a>(
        &self,
        stack: &mut CommitStack<'a>,
        candidate: &'a MergeCandidate,
    ) -> Result<Vec<String>, StepError> {
        let repo = self.run_branch().repo;
        let work = candidate.progress.work.as_ref().expect("checked work has been saved");
        let merged = repo.merge_work(work, &stack.head).await?;
        if merged.conflicts.is_empty() {
            let changes = merged.tree != repo.tree_of(&stack.head).await?;
            if changes {
                stack.head = self.commit_work(candidate, &merged.tree, &stack.head).await?;
            }
            stack.tasks.push((candidate, changes.then(|| stack.head.clone())));
        }
        Ok(merged.conflicts)
    }

    /// Like [`Self::check_stack`]. If that is slow and the stack `is_last` of its batch, announces its head, so that the
    /// next batch can be checked on top of it.
    async fn check_and_announce(
        &mut self,
        tip: &Oid,
        stack: &CommitStack<'_>,
        is_last: bool,
    ) -> Result<Option<FailedCheck>, StepError> {
        let slow_stack = self.slow_stack.clone();
        let head = (is_last && !self.is_serial).then(|| stack.head.clone());
        let announce = || drop(slow_stack.send_replace(head));
        let failed = when_slow(self.check_stack(tip, stack), announce).await;
        slow_stack.send_if_modified(|head| head.take().is_some());
        failed
    }

    /// The checks of the stack's tasks, and those of `[merge] verify`, without any that have passed in a seat on its files.
    pub(super) async fn stack_checks(
        &self,
        tip: &Oid,
        stack: &CommitStack<'_>,
    ) -> Result<[Vec<Check>; 2], StepError> {
        let passed = self.already_checked(tip, stack).await?;
        let mut passed: Vec<_> = passed.into_iter().flat_map(MergeCandidate::checks).collect();
        let own = stack.tasks.iter().flat_map(|(candidate, _)| candidate.checks()).collect();
        let own = self.distinct(own, &passed, &stack.head).await?;
        passed.extend(own.iter().cloned());
        Ok([own, self.distinct(self.merge_checks(), &passed, &stack.head).await?])
    }

    /// Runs the stack's checks. A failure of `[merge] verify` counts only if it passes on the tip.
    pub(super) async fn check_stack(
        &mut self,
        tip: &Oid,
        stack: &CommitStack<'_>,
    ) -> Result<Option<FailedCheck>, StepError> {
        let [own, shared] = self.stack_checks(tip, stack).await?;
        if let Some(failed) = self.run_stack_checks(tip, stack, &own).await? {
            return Ok(Some(failed));
        }
        let failed = self.run_stack_checks(tip, stack, &shared).await?;
        if failed.is_some() && self.merge_verify_passes(tip).await? {
            return Ok(failed);
        }
        self.last_merge_verify = Some((stack.head.clone(), failed.is_none()));
        Ok(None)
    }

    /// Runs `checks` on the stack. Only a single task's failure is confirmed, as it is blamed; a batch is just halved.
    async fn run_stack_checks(
        &self,
        tip: &Oid,
        stack: &CommitStack<'_>,
        checks: &[Check],
    ) -> Result<Option<FailedCheck>, StepError> {
        let is_known_red =
            self.last_merge_verify.as_ref().is_some_and(|it| *it == (tip.clone(), false));
        let is_excused = is_known_red && checks.iter().all(|check| check.owner.is_none());
        let target = CheckTarget::warm(&stack.head, tip);
        match stack.tasks.len() == 1 && !is_excused {
            true => self.check_and_confirm(target, checks).await,
            false if self.has_passed(target, checks).await? => Ok(None),
            false => self.check(target, checks).await,
        }
    }

    /// The tasks whose checks have already passed on exactly the stack's tree, starting from the same commit.
    async fn already_checked<'a>(
        &self,
        tip: &Oid,
        stack: &CommitStack<'a>,
    ) -> Result<CandidateGroup<'a>, StepError> {
        let (repo, mut passed) = (self.run_branch().repo, Vec::new());
        for &(candidate, _) in stack.tasks.iter().filter(|(it, _)| it.checks().next().is_some()) {
            if let Some(work) = candidate.progress.work.as_ref().filter(|work| work.base == *tip)
                && repo.tree_of(&work.commit).await? == repo.tree_of(&stack.head).await?
            {
                passed.push(candidate);
            }
        }
        Ok(passed)
    }

    /// Whether `[merge] verify` passes on the tip. If it does not, no task can be blamed for it.
    pub(super) async fn merge_verify_passes(&mut self, tip: &Oid) -> Result<bool, StepError> {
        if let Some((_, is_green)) =
            self.last_merge_verify.as_ref().filter(|(commit, _)| commit == tip)
        {
            return Ok(*is_green);
        }
        let failed = self.check(CheckTarget::warm(tip, tip), &self.merge_checks()).await?;
        self.last_merge_verify = Some((tip.clone(), failed.is_none()));
        if let Some(FailedCheck { failure, .. }) = &failed {
            let warning = format!(
                "[merge] verify already fails on the base, {}: {}. \
                 Until it passes, tasks land on their own `verify`",
                tip.short(),
                failure.message
            );
            self.reporter.emit(Event::warning(warning)).await;
        }
        Ok(failed.is_none())
    }
}
