//! The merge queue. It moves the run's branches, only ever to a commit that has been checked, and runs the final check.
//! `dispatcher` calls it, and records the events that it emits and returns.

mod batch;
mod final_check;
mod per_task_branches;
mod run_checks;

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::Mutex;

use run_checks::{CheckTarget, FailedCheck};

use crate::checks::Baselines;
use crate::event::{Event, Failure, HaltReason, RunEvent, TaskEvent};
use crate::git::{LandingTrailers, Repo};
use crate::ids::{Oid, RunId};
use crate::job_channel::{Reporter, StopLevel, StopSignal};
use crate::plan::{Check, Plan, Task, TaskAction};
use crate::process::{Log, StepError};
use crate::progress::TaskProgress;
use crate::sandbox::SandboxProfile;
use crate::secrets::Secrets;
use crate::store::GitRemote;
use crate::workspace::Workspace;

/// Git does not signal when a branch stops being checked out, so we poll at this interval.
const BRANCH_RELEASE_INTERVAL: Duration = Duration::from_millis(300);

/// A task that is to land or has landed, with its progress.
pub struct MergeCandidate {
    pub task: Arc<Task>,
    pub progress: TaskProgress,
    /// With a branch for each task: the checks of the tasks whose work its branch holds too.
    pub inherited_checks: Vec<Check>,
}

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
}

/// The run's branch.
#[derive(Clone)]
pub struct RunBranch {
    pub repo: Repo,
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
        let landing = match self.run_branch {
            None => return batch.iter().map(|candidate| candidate.landed_event(None)).collect(),
            Some(_) if self.plan.deliver.per_task => self.land_on_task_branches(batch).await,
            Some(_) => self.land_on_run_branch(batch).await,
        };
        let Err((error, remaining)) = landing else { return Vec::new() };
        let requeue = |it: &MergeCandidate| {
            Event::task(&it.task.id, TaskEvent::TaskInterrupted { failure: None })
        };
        pause_event(error).into_iter().chain(remaining.into_iter().map(requeue)).collect()
    }

    fn run_branch(&self) -> RunBranch {
        self.run_branch.clone().expect("only a shared folder has no branch")
    }

    /// Reads the branch's tip. A person may have added commits to the branch, but must not have rewritten it.
    async fn current_tip(&mut self) -> Result<Oid, StepError> {
        let (run_branch, branch) = (self.run_branch(), self.run.branch());
        let tip = run_branch.repo.require_branch_tip(&branch).await?;
        if !run_branch.repo.is_ancestor(&run_branch.tip, &tip).await? {
            return Err(anyhow!(
                "{branch} was rewritten during the run; a resume lands again what it lacks"
            )
            .into());
        }
        self.run_branch = Some(RunBranch { tip: tip.clone(), ..run_branch });
        Ok(tip)
    }

    /// Moves `branch` by compare-and-swap. Returns false if it was no longer at `from`.
    async fn advance(&self, branch: &str, from: Option<&Oid>, to: &Oid) -> Result<bool, StepError> {
        let repo = self.run_branch().repo;
        // Moving a branch that is checked out would change that checkout's status under its user.
        let mut has_notified = false;
        while let Some(holder) = repo.worktree_using_branch(branch).await? {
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
        if let Some(remote) = &self.remote {
            if repo.branch_tip(branch).await?.as_ref() != from {
                return Ok(false);
            }
            // The push comes first, so that whatever has landed here has landed for the next machine too.
            if let Err(error) = remote.push(&[(branch.to_owned(), to.clone())]).await {
                // Someone may have pushed to the branch. Then it moves here too, and the swap below fails.
                let _ = remote.fetch_refs().await;
                self.reporter
                    .emit(Event::note(format!("{error:#}; the next push will try again")))
                    .await;
            }
        }
        Ok(repo.advance_branch(branch, from, to).await?)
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

impl MergeCandidate {
    fn commit_message(&self, run: &RunId, secrets: &Secrets) -> String {
        let receipt = self.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
        let trailers = LandingTrailers { task: self.task.id.clone(), spec: self.task.spec.hash() }
            .trailers(run);
        // A worker's reply, or an item in the subject, has not been redacted on this machine.
        let subject = self.task.redacted_commit_subject(secrets);
        format!("{subject}\n\n{}\n{trailers}", secrets.redact(&receipt))
    }

    /// All the checks that its work has passed in its seat.
    fn checks(&self) -> impl Iterator<Item = Check> {
        self.task.checks().chain(self.progress.checks.broken.iter().cloned())
    }

    /// Whether an agent wrote its work, and so could fix it.
    fn has_author(&self) -> bool {
        matches!(self.task.spec.action, TaskAction::Prompt(_))
    }

    fn landed_event(&self, commit: Option<Oid>) -> Event {
        Event::task(
            &self.task.id,
            TaskEvent::TaskLanded { commit, spec: self.task.spec.hash(), position: None },
        )
    }

    /// The event that sends a failed check back to this task's author, at the cost of a retry. With no author or no
    /// retry left, the task fails.
    fn blame_event(
        &self,
        FailedCheck { check, failure, .. }: &FailedCheck,
        has_landed: bool,
    ) -> Event {
        let what = if has_landed {
            "broke the final check, in a clean worktree"
        } else {
            "fails a check before landing"
        };
        let message = format!("its work {what}: {}", failure.message);
        let failure = Failure { message, ..failure.clone() };
        let event = match self.progress.tries.may_retry(&self.task) && self.has_author() {
            true => TaskEvent::TaskBlamed { failure, check: check.clone(), has_landed },
            false => TaskEvent::TaskFailed { failure },
        };
        Event::task(&self.task.id, event)
    }
}

/// The event that pauses the run after an error of git or the disk, which is no task's fault. `None` for a stop.
fn pause_event(error: StepError) -> Option<Event> {
    let StepError::Failed(failure) = error else { return None };
    Some(RunEvent::RunStopping { halt: HaltReason::Pause { reason: failure.to_string() } }.into())
}
