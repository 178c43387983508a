//! Lands a batch of tasks on the run's branch, for `MergeQueue::land`. The batch is checked as a whole, and is split in
//! halves when that fails, until the task at fault is found.

use std::collections::VecDeque;

use super::{Candidate, Lander, Line, Red, Target};
use crate::event::{Check, Event, Failure, FailureKind, Oid, text};
use crate::process::Setback;

type Group<'a> = Vec<&'a Candidate>;

/// Commits on top of the tip, one for each task that changes something.
struct Stack<'a> {
    head: Oid,
    tasks: Vec<(&'a Candidate, Option<Oid>)>,
}

impl Lander {
    /// Lands `batch` on the run's branch. On an error, also returns the tasks that have no outcome yet.
    pub(super) async fn land_together<'a>(
        &mut self,
        batch: &'a [Candidate],
    ) -> Result<(), (Setback, Group<'a>)> {
        let mut groups = VecDeque::from([batch.iter().collect::<Group>()]);
        while let Some(mut group) = groups.pop_front() {
            if let Err(setback) = self.land_group(&mut group, &mut groups).await {
                return Err((
                    setback,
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
        group: &mut Group<'a>,
        later: &mut VecDeque<Group<'a>>,
    ) -> Result<(), Setback> {
        let tip = self.current_tip().await?;
        let stack = self.stack(&tip, group, later).await?;
        if stack.head != tip {
            if let Some(red) = self.check_stack(&tip, &stack).await? {
                // If the tip has not moved since the work began, no other task is to blame. The failure then costs
                // a retry, where a repair would be free.
                let is_own_fault = |it: &Candidate| {
                    it.has_author()
                        && !it.progress.is_repairing()
                        && it.progress.work.as_ref().is_some_and(|work| work.base == tip)
                };
                if let [culprit] = group[..]
                    && is_own_fault(culprit)
                {
                    self.reporter.emit(culprit.blamed(&red, false)).await;
                } else if let [culprit] = group[..] {
                    let message = format!("merged with what has landed, {}", red.failure.message);
                    self.send_back(
                        culprit,
                        Failure { kind: FailureKind::Merge, message, ..red.failure },
                        Vec::new(),
                    )
                    .await;
                } else {
                    later.push_front(group.split_off(group.len() / 2));
                    later.push_front(group.clone());
                }
                return Ok(());
            }
            if !self.advance(&self.run.branch(), Some(&tip), &stack.head).await? {
                later.push_front(group.clone());
                return Ok(());
            }
            self.line = Some(Line { tip: stack.head, ..self.line() });
        }
        for (candidate, commit) in stack.tasks {
            self.reporter.emit(candidate.landed(commit)).await;
        }
        Ok(())
    }

    /// Merges the tasks of `group` one by one on top of `tip`. A task that conflicts is removed from `group`, and is
    /// sent back or deferred to a `later` group.
    async fn stack<'a>(
        &self,
        tip: &Oid,
        group: &mut Group<'a>,
        later: &mut VecDeque<Group<'a>>,
    ) -> Result<Stack<'a>, Setback> {
        let repo = self.line().repo;
        let mut stack = Stack { head: tip.clone(), tasks: Vec::new() };
        let mut head_tree = repo.tree_of(tip).await?;
        let mut has_deferred = false;
        while let Some(&candidate) = group.get(stack.tasks.len()) {
            let work = candidate.progress.work.as_ref().expect("checked work has been saved");
            let merged = repo.merge(work, &stack.head).await?;
            if merged.conflicts.is_empty() {
                let changes = merged.tree != head_tree;
                if changes {
                    stack.head = repo
                        .commit(
                            &merged.tree,
                            &[&stack.head],
                            &candidate.message(&self.run, self.log.secrets()),
                        )
                        .await?;
                    head_tree = merged.tree;
                }
                stack.tasks.push((candidate, changes.then(|| stack.head.clone())));
                continue;
            }
            group.remove(stack.tasks.len());
            if stack.head == *tip {
                let message = format!(
                    "it conflicts with what has landed, in {}",
                    text::list(&merged.conflicts, 10)
                );
                self.send_back(
                    candidate,
                    Failure::new(FailureKind::Merge, message),
                    merged.conflicts,
                )
                .await;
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

    /// Runs the checks of the stack's tasks, and `[merge] verify`, unless they have passed on its files.
    async fn check_stack(&mut self, tip: &Oid, stack: &Stack<'_>) -> Result<Option<Red>, Setback> {
        let passed = self.passed_in_seats(tip, stack).await?;
        let mut passed: Vec<_> = passed.into_iter().flat_map(Candidate::checks).collect();
        let own = stack.tasks.iter().flat_map(|(candidate, _)| candidate.checks()).collect();
        let own = self.distinct(own, &passed, &stack.head).await?;
        if let Some(red) = self.check_for_stack(tip, stack, &own).await? {
            return Ok(Some(red));
        }
        passed.extend(own);
        let shared = self.distinct(self.merge_checks(), &passed, &stack.head).await?;
        let red = self.check_for_stack(tip, stack, &shared).await?;
        if red.is_some() && self.is_green(tip).await? {
            return Ok(red);
        }
        self.merge_verdict = Some((stack.head.clone(), red.is_none()));
        Ok(None)
    }

    /// Runs `checks` on the stack. Only a single task's failure is confirmed, as it is blamed; a batch is just halved.
    async fn check_for_stack(
        &self,
        tip: &Oid,
        stack: &Stack<'_>,
        checks: &[Check],
    ) -> Result<Option<Red>, Setback> {
        let is_known_red =
            self.merge_verdict.as_ref().is_some_and(|it| *it == (tip.clone(), false));
        let is_excused = is_known_red && checks.iter().all(|check| check.owner.is_none());
        let target = Target::warm(&stack.head, tip);
        match stack.tasks.len() == 1 && !is_excused {
            true => self.check_and_confirm(target, checks).await,
            false => self.check(target, checks).await,
        }
    }

    /// The tasks whose checks have already passed on exactly the stack's tree, starting from the same commit.
    async fn passed_in_seats<'a>(
        &self,
        tip: &Oid,
        stack: &Stack<'a>,
    ) -> Result<Group<'a>, Setback> {
        let (repo, mut passed) = (self.line().repo, Vec::new());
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
    pub(super) async fn is_green(&mut self, tip: &Oid) -> Result<bool, Setback> {
        if let Some((_, is_green)) = self.merge_verdict.as_ref().filter(|(commit, _)| commit == tip)
        {
            return Ok(*is_green);
        }
        let red = self.check(Target::warm(tip, tip), &self.merge_checks()).await?;
        self.merge_verdict = Some((tip.clone(), red.is_none()));
        if let Some(Red { failure, .. }) = &red {
            let warning = format!(
                "[merge] verify already fails on the base, {}: {}. \
                 Until it passes, tasks land on their own `verify`",
                tip.short(),
                failure.message
            );
            self.reporter.emit(Event::warning(warning)).await;
        }
        Ok(red.is_none())
    }
}
