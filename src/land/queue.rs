//! Lands a batch: one check for all of it, and bisection when that is red.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Candidate, Lander, Red, distinct, pause_for};
use crate::event::{Event, Failure, FailureKind, Oid, Stop, TaskEvent, text};
use crate::git::Landing;
use crate::process::Setback;

/// Git gives no sign when a branch is released, so we look again this often.
const RELEASE_POLL: Duration = Duration::from_millis(300);

type Group<'a> = Vec<&'a Candidate>;

/// Commits on top of the tip, one for each task that changes something.
struct Stack<'a> {
    head: Oid,
    tasks: Vec<(&'a Candidate, Option<Oid>)>,
}

impl Lander {
    /// Settles every task of `batch`, and gives the last events to record.
    pub async fn land(&mut self, batch: &[Candidate]) -> Vec<Event> {
        let mut groups = VecDeque::from([batch.iter().collect::<Group>()]);
        while let Some(mut group) = groups.pop_front() {
            if let Err(setback) = self.land_group(&mut group, &mut groups).await {
                let unsettled = group.into_iter().chain(groups.into_iter().flatten());
                let requeue = |it: &Candidate| {
                    Event::task(&it.task.id, TaskEvent::TaskInterrupted { failure: None })
                };
                return pause_for(setback).into_iter().chain(unsettled.map(requeue)).collect();
            }
        }
        Vec::new()
    }

    /// Each task of `group` is settled, or moves to one of the `later` groups. On an error, the rest stay.
    async fn land_group<'a>(
        &mut self,
        group: &mut Group<'a>,
        later: &mut VecDeque<Group<'a>>,
    ) -> Result<(), Setback> {
        let tip = self.current_tip().await?;
        let stack = self.stack(&tip, group, later).await?;
        if stack.head != tip {
            if let Some(red) = self.check_stack(&tip, &stack).await? {
                if let [culprit] = group[..] {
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
            self.await_release().await?;
            if !self.repo().advance(&self.run, Some(&tip), &stack.head).await? {
                later.push_front(group.clone());
                return Ok(());
            }
            self.tip = stack.head;
        }
        for (Candidate { task, .. }, commit) in stack.tasks {
            self.reporter
                .emit(Event::task(&task.id, TaskEvent::TaskLanded { commit, spec: task.spec() }))
                .await;
        }
        Ok(())
    }

    /// Leaves in `group` only the tasks that merge.
    async fn stack<'a>(
        &self,
        tip: &Oid,
        group: &mut Group<'a>,
        later: &mut VecDeque<Group<'a>>,
    ) -> Result<Stack<'a>, Setback> {
        let repo = self.repo();
        let mut stack = Stack { head: tip.clone(), tasks: Vec::new() };
        let (mut head_tree, mut has_deferred) = (repo.tree_of(tip).await?, false);
        while let Some(&candidate) = group.get(stack.tasks.len()) {
            let work = candidate.progress.work.as_ref().expect("checked work has been saved");
            let merged = repo.merge(work, &stack.head).await?;
            if merged.conflicts.is_empty() {
                let changes = merged.tree != head_tree;
                if changes {
                    stack.head =
                        repo.commit(&merged.tree, &[&stack.head], &self.message(candidate)).await?;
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

    async fn check_stack(&mut self, tip: &Oid, stack: &Stack<'_>) -> Result<Option<Red>, Setback> {
        let candidates = stack.tasks.iter().map(|(candidate, _)| candidate);
        let mut own = distinct(
            candidates.flat_map(|it| it.task.checks().chain(it.progress.owed.iter().cloned())),
        );
        let mut shared = self.merge_checks(self.plan.merge.verify.as_deref().unwrap_or_default());
        let has_shared = !shared.is_empty();
        if let [(alone, _)] = stack.tasks[..]
            && alone.progress.work.as_ref().is_some_and(|work| work.base == *tip)
        {
            // These have passed already, on this very tree.
            shared.retain(|check| !alone.task.verify.contains(&check.command));
            own.clear();
        }
        if !has_shared {
            return self.check(&stack.head, tip, &own).await;
        }
        let Some(red) = self.check(&stack.head, tip, &shared).await? else {
            self.merge_verdict = Some((stack.head.clone(), true));
            return Ok(None);
        };
        if self.is_green(tip).await? {
            return Ok(Some(red));
        }
        let red = self.check(&stack.head, tip, &own).await?;
        if red.is_none() {
            self.merge_verdict = Some((stack.head.clone(), false));
        }
        Ok(red)
    }

    /// Whether `[merge] verify` passes on the tip. If it does not, no task can be blamed for it.
    async fn is_green(&mut self, tip: &Oid) -> Result<bool, Setback> {
        if let Some((_, is_green)) = self.merge_verdict.as_ref().filter(|(commit, _)| commit == tip)
        {
            return Ok(*is_green);
        }
        let checks = self.merge_checks(self.plan.merge.verify.as_deref().unwrap_or_default());
        let red = self.check(tip, tip, &checks).await?;
        self.merge_verdict = Some((tip.clone(), red.is_none()));
        if let Some(Red { failure, .. }) = &red {
            let warning = format!(
                "[merge] verify already fails on the base, {}: {}. Until it passes, tasks land on their own `verify`",
                tip.short(),
                failure.message
            );
            self.reporter.emit(Event::warning(warning)).await;
        }
        Ok(red.is_none())
    }

    /// Moving a branch that is checked out would change that checkout's status under its user.
    async fn await_release(&self) -> Result<(), Setback> {
        let mut has_told = false;
        while let Some(holder) = self.repo().holder(&self.run).await? {
            if !std::mem::replace(&mut has_told, true) {
                let (branch, holder) = (self.run.branch(), holder.display());
                let note = format!(
                    "landings wait while {branch} is checked out in {holder}; `git switch --detach` there lets them go on"
                );
                self.reporter.emit(Event::note(note)).await;
            }
            self.stop
                .unless(Stop::Everything, tokio::time::sleep(RELEASE_POLL))
                .await
                .ok_or(Setback::Stopped)?;
        }
        Ok(())
    }

    async fn send_back(&self, candidate: &Candidate, failure: Failure, conflicts: Vec<String>) {
        let event = match candidate.progress.may_repair() {
            true => TaskEvent::TaskReturned { failure, conflicts },
            false => TaskEvent::TaskFailed { failure },
        };
        self.reporter.emit(Event::task(&candidate.task.id, event)).await;
    }

    fn message(&self, Candidate { task, progress }: &Candidate) -> String {
        let receipt = progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
        let trailers = Landing { task: task.id.clone(), spec: task.spec() }.trailers(&self.run);
        format!("{}\n\n{receipt}\n{trailers}", task.subject())
    }
}
