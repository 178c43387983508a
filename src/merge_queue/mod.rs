//! The merge queue. It moves the run's branches, only ever to a commit that has been checked, and runs the final check.
//! `dispatcher` calls it, and records the events that it emits and returns.

mod batch;
mod candidate;
mod commit_message;
mod early_check;
mod failed_check;
mod final_check;
mod move_branches;
mod passes;
mod per_task_branches;
mod replay;
mod run_checks;
mod side_by_side;

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::{Mutex, OnceCell, watch};

pub use candidate::{CandidateBranch, MergeCandidate};
pub use early_check::EarlyResult;
use failed_check::FailedCheck;
pub use move_branches::BranchMove;
pub use replay::{ReplayBatch, ReplayCommit};
use run_checks::CheckTarget;

use crate::checks::Baselines;
use crate::event::{Event, Failure, FailureKind, HaltReason, RunEvent, TaskEvent};
use crate::git::{MAX_TRIES_BESIDE_GC, Repo};
use crate::ids::{Oid, RunId};
use crate::job_channel::{Reporter, StopLevel, StopSignal};
use crate::plan::{Check, Plan};
use crate::process::{Log, StepError};
use crate::progress::PassedLists;
use crate::sandbox::SandboxProfile;
use crate::store::GitRemote;
use crate::text;
use crate::workspace::{Reuse, Workspace};

/// Git does not signal when a branch stops being checked out, so we poll at this interval.
const BRANCH_RELEASE_INTERVAL: Duration = Duration::from_millis(300);

/// The merge queue of one run. It lives as long as the run is owned, and does one landing or final check at a time.
pub struct MergeQueue {
    pub run: RunId,
    pub plan: Arc<Plan>,
    /// `None` in a shared folder.
    pub run_branch: Option<RunBranch>,
    /// The sandbox profile for checks of agents' work. `None` in a plan with no agent.
    pub profile: Option<SandboxProfile>,
    /// Where the checks run. Only the check that is running holds the lock.
    pub workspace: Mutex<Workspace>,
    pub baselines: Rc<Baselines>,
    /// Whether a test that stops running fails the check.
    pub compares_tests: bool,
    pub remote: Option<Rc<GitRemote>>,
    pub reporter: Reporter,
    pub stop: StopSignal,
    pub log: Log,
    /// The last commit on which `[merge] verify` ran, and whether it passed.
    pub last_merge_verify: Option<(Oid, bool)>,
    /// The tips of tasks' own branches that have passed all their checks.
    pub passed_tips: HashSet<Oid>,
    /// How many landings in a row have ended with an error, since a task last got an outcome.
    pub failed_landings: usize,
    /// The lists of checks that had passed when the present job began.
    pub passed_lists: PassedLists,
    /// What this machine adds to a worktree, as of the first check.
    pub machine_key: Rc<OnceCell<String>>,
    /// Whether it must run one check at a time.
    pub is_serial: bool,
    /// The head of the batch that is being checked, once that has turned out slow.
    pub slow_stack: watch::Sender<Option<Oid>>,
}

/// The run's branch.
#[derive(Clone)]
pub struct RunBranch {
    pub repo: Repo,
    /// During a rebase, this is the name of its staging branch.
    pub name: String,
    /// The commit that the branch started from.
    pub base: Oid,
    /// Its tip when we last read it.
    pub tip: Oid,
}

impl MergeQueue {
    /// Lands, returns or fails every task of `batch`. If that is interrupted, returns the events that put the remaining
    /// tasks back in the queue, and that pause the run after an error.
    pub async fn land(&mut self, batch: &[MergeCandidate]) -> Vec<Event> {
        self.set_compares_tests(batch);
        let gc = self.run_branch.as_ref().map(|run_branch| run_branch.repo.watch_gc());
        let landing = match self.run_branch {
            None => return batch.iter().map(|candidate| candidate.landed_event(None)).collect(),
            Some(_) if self.plan.deliver.per_task => self.land_on_task_branches(batch).await,
            Some(_) => self.land_on_run_branch(batch).await,
        };
        let earlier_failures = std::mem::take(&mut self.failed_landings);
        let Err((error, remaining)) = landing else { return Vec::new() };
        let failures = if remaining.len() < batch.len() { 1 } else { earlier_failures + 1 };
        // A gc can prune the commits of a landing, which the next one writes again.
        let tries_again = failures < MAX_TRIES_BESIDE_GC && gc.is_some_and(|gc| gc.has_seen_gc());
        self.failed_landings = failures;
        let requeue = |it: &MergeCandidate| {
            Event::task(&it.task.id, TaskEvent::TaskInterrupted { failure: None })
        };
        pause_event(error)
            .filter(|_| !tries_again)
            .into_iter()
            .chain(remaining.into_iter().map(requeue))
            .collect()
    }

    /// The tip of the run's branch, when we last read or moved it.
    pub fn tip(&self) -> Option<&Oid> {
        self.run_branch.as_ref().map(|run_branch| &run_branch.tip)
    }

    /// A copy that runs checks beside this queue's, in a workspace of its own. It must not land anything.
    fn copy_for_checks(&self, reuse: Reuse) -> Self {
        Self {
            run: self.run.clone(),
            plan: self.plan.clone(),
            run_branch: self.run_branch.clone(),
            profile: self.profile.clone(),
            workspace: self.baselines.factory.new_workspace(reuse).into(),
            baselines: self.baselines.clone(),
            compares_tests: self.compares_tests,
            remote: None,
            reporter: self.reporter.clone(),
            stop: self.stop.clone(),
            log: self.log.clone(),
            last_merge_verify: None,
            passed_tips: HashSet::new(),
            failed_landings: 0,
            passed_lists: self.passed_lists.clone(),
            machine_key: self.machine_key.clone(),
            is_serial: true,
            slow_stack: watch::Sender::default(),
        }
    }

    fn run_branch(&self) -> RunBranch {
        self.run_branch.clone().expect("only a shared folder has no branch")
    }

    /// Reads the branch's tip. A person may have added commits to the branch, but must not have rewritten it.
    async fn current_tip(&mut self) -> Result<Oid, StepError> {
        let run_branch = self.run_branch();
        let branch = &run_branch.name;
        let tip = run_branch.repo.require_branch_tip(branch).await?;
        if !run_branch.repo.is_ancestor(&run_branch.tip, &tip).await? {
            return Err(anyhow!(
                "{branch} was rewritten during the run; a resume lands again what it lacks"
            )
            .into());
        }
        self.run_branch = Some(RunBranch { tip: tip.clone(), ..run_branch });
        Ok(tip)
    }

    /// The remote that landings are pushed to. A rebase pushes only when it has passed.
    fn landing_remote(&self) -> Option<&GitRemote> {
        let is_rebasing = self.run_branch.as_ref().is_some_and(|it| it.name != self.run.branch());
        self.remote.as_deref().filter(|_| !is_rebasing)
    }

    /// Keeps `commit`, which we have just written on top of `base`, from being pruned. Fails if some of it has been.
    async fn hold_for_landing(&self, commit: &Oid, base: &Oid) -> Result<(), StepError> {
        Ok(self.run_branch().repo.set_ref_if_whole(&self.run.landing_ref(), commit, base).await?)
    }

    /// Moves `branch` by compare-and-swap. Returns false if it was no longer at `from`.
    async fn advance(&self, branch: &str, from: Option<&Oid>, to: &Oid) -> Result<bool, StepError> {
        let repo = self.run_branch().repo;
        self.wait_until_not_checked_out(branch).await?;
        if let Some(remote) = self.landing_remote() {
            if repo.branch_tip(branch).await?.as_ref() != from {
                return Ok(false);
            }
            // The push comes first, so that whatever has landed here has landed for the next machine too.
            let problem = match remote.push(&[GitRemote::advancing(branch, to)]).await {
                Ok(refused) => (!refused.is_empty()).then(|| remote.describe(&refused)),
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(problem) = problem {
                // Someone may have pushed to the branch. Then it moves here too, and the swap below fails.
                let _ = remote.refresh_branch(branch).await;
                self.reporter
                    .emit(Event::note(format!("{problem}; the next push will try again")))
                    .await;
            }
        }
        Ok(repo.advance_branch(branch, from, to).await?)
    }

    /// Moving a branch that is checked out would change that checkout's status under its user.
    async fn wait_until_not_checked_out(&self, branch: &str) -> Result<(), StepError> {
        let mut has_notified = false;
        while let Some(holder) = self.run_branch().repo.worktree_using_branch(branch).await? {
            if !std::mem::replace(&mut has_notified, true) {
                let holder = holder.display();
                let note = format!(
                    "landings wait while {branch} is checked out in {holder}; \
                     `git switch --detach` there lets them go on"
                );
                self.reporter.emit(Event::note(note)).await;
            }
            self.stop
                .run_until(StopLevel::Everything, tokio::time::sleep(BRANCH_RELEASE_INTERVAL))
                .await
                .ok_or(StepError::Stopped)?;
        }
        Ok(())
    }

    /// Makes the commit that lands a task's work as `tree` on `parent`.
    async fn commit_work(
        &self,
        candidate: &MergeCandidate,
        tree: &Oid,
        parent: &Oid,
    ) -> anyhow::Result<Oid> {
        let repo = self.run_branch().repo;
        if let Some(original) = &candidate.replaces {
            return repo.copy_commit(original, tree, parent).await;
        }
        let message = commit_message::for_landing(candidate, &self.run, self.log.secrets());
        repo.commit_for_branch(tree, &[parent], &message).await
    }

    fn merge_checks(&self) -> Vec<Check> {
        self.plan.merge.checks(self.plan.merge.verify.iter().flatten())
    }

    /// Returns work that passed alone but does not fit what has landed since. With no repair left, the task fails.
    async fn send_back(
        &self,
        candidate: &MergeCandidate,
        failure: Failure,
        conflicts: Vec<String>,
    ) {
        let event = match candidate.progress.tries.may_repair() {
            true => TaskEvent::TaskReturned { failure, conflicts },
            false => TaskEvent::TaskFailed { failure },
        };
        self.reporter.emit(Event::task(&candidate.task.id, event)).await;
    }
}

fn conflict_failure(files: &[String]) -> Failure {
    let message = format!("it conflicts with what has landed, in {}", text::format_list(files, 10));
    Failure::new(FailureKind::Merge, message)
}

/// The event that pauses the run after an error of git or the disk, which is no task's fault. `None` for a stop.
fn pause_event(error: StepError) -> Option<Event> {
    let StepError::Failed(failure) = error else { return None };
    Some(RunEvent::RunStopping { halt: HaltReason::Pause { reason: failure.to_string() } }.into())
}
