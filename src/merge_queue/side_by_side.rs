//! Runs the lists of the final check side by side, each in order, in as many clean worktrees as the limit on checks
//! allows. `final_check` calls it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::run_checks::close_clean_workspace;
use super::{CheckTarget, FailedCheck, MergeQueue};
use crate::checks::{CheckDeduplicator, SeenChecks};
use crate::job_channel::SLOW_STEP;
use crate::plan::Check;
use crate::process::{Log, StepError};

type Outcome = Result<Option<FailedCheck>, StepError>;

/// The checks of one task, or of `[merge]`. A later one may rely on what an earlier one has left in the worktree.
pub(super) struct CheckList {
    pub checks: Vec<Check>,
    /// Whether it must run after the others, with none beside it.
    pub runs_alone: bool,
}

/// One clean worktree, and the checks that have run in it.
struct ListRunner<'a> {
    merge_queue: MergeQueue,
    target: CheckTarget<'a>,
    seen: SeenChecks<'a>,
    is_prepared: bool,
}

impl MergeQueue {
    /// Runs each of `lists` that has not passed already, and stops at the first failure.
    pub(super) async fn check_side_by_side(
        &self,
        target: CheckTarget<'_>,
        lists: &[CheckList],
        deduplicator: &CheckDeduplicator,
    ) -> Outcome {
        let (mut together, mut alone) = (VecDeque::new(), VecDeque::new());
        for CheckList { checks, runs_alone } in lists {
            if !self.has_passed(target, checks).await? {
                let queue = if *runs_alone { &mut alone } else { &mut together };
                queue.push_back(&checks[..]);
            }
        }
        let new_runner = || ListRunner {
            merge_queue: self.copy_for_checks(target.reuse),
            target,
            seen: deduplicator.none_seen(),
            is_prepared: false,
        };
        let mut first = new_runner();
        let mut outcome = self.run_together(&mut first, together, new_runner).await;
        if matches!(outcome, Ok(None)) {
            outcome = first.run_all(&RefCell::new(alone)).await;
        }
        close_clean_workspace(first.merge_queue.workspace.get_mut(), &outcome).await?;
        outcome
    }

    /// Has `first` work through `lists`. For as long as that is slow and lists are left, adds one more runner.
    async fn run_together<'a>(
        &self,
        first: &mut ListRunner<'a>,
        lists: VecDeque<&[Check]>,
        new_runner: impl Fn() -> ListRunner<'a>,
    ) -> Outcome {
        let limit = if self.is_serial { 1 } else { self.baselines.factory.check_limit.size() };
        let lists = RefCell::new(lists);
        let mut running = FuturesUnordered::from_iter([first.run_all(&lists).boxed_local()]);
        let (mut outcome, mut held_outputs) = (Ok(None), Vec::new());
        while !running.is_empty() {
            tokio::select! {
                Some(finished) = running.next() => {
                    if matches!(outcome, Ok(None)) {
                        outcome = finished;
                    }
                }
                () = tokio::time::sleep(SLOW_STEP), if running.len() < limit => {
                    if !lists.borrow().is_empty() {
                        // Its output is held in memory, so that it is not mixed into another check's.
                        let output = Log::in_memory(self.log.secrets().clone(), Arc::default());
                        held_outputs.push(output.clone());
                        running.push(new_runner().run_and_close(&lists, output).boxed_local());
                    }
                }
            }
        }
        held_outputs.iter().for_each(|output| self.log.append(output));
        outcome
    }
}

impl ListRunner<'_> {
    async fn run_and_close(mut self, lists: &RefCell<VecDeque<&[Check]>>, log: Log) -> Outcome {
        self.merge_queue.log = log;
        let outcome = self.run_all(lists).await;
        close_clean_workspace(self.merge_queue.workspace.get_mut(), &outcome).await?;
        outcome
    }

    /// Takes lists until none is left. After a failure or an error, it leaves none for the other runners.
    async fn run_all(&mut self, lists: &RefCell<VecDeque<&[Check]>>) -> Outcome {
        let next_list = || lists.borrow_mut().pop_front();
        while let Some(list) = next_list() {
            let outcome = self.run(list).await;
            if !matches!(outcome, Ok(None)) {
                lists.borrow_mut().clear();
                return outcome;
            }
        }
        Ok(None)
    }

    async fn run(&mut self, list: &[Check]) -> Outcome {
        let (queue, target) = (&self.merge_queue, self.target);
        let workspace = &mut *queue.workspace.lock().await;
        if !std::mem::replace(&mut self.is_prepared, true)
            && let Some(failed) = queue.prepare(workspace, target, list).await?
        {
            return Ok(Some(failed));
        }
        let checks = self.seen.keep_new(list.iter().cloned());
        let failed = queue.run_checks(workspace, &checks, Some(target)).await?;
        if failed.is_none() {
            queue.record_pass(target, list).await?;
        }
        Ok(failed)
    }
}
