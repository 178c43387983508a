//! Moves the run's branches, only ever to a commit that has been checked, and checks the result at the end.

mod own_branch;
mod queue;
mod tip;

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;

use crate::attempt;
use crate::event::{
    Action, Check, Event, Failure, Halt, Oid, Plan, Progress, Reporter, RunEvent, RunId, Stop,
    StopSignal, Task, TaskEvent, TaskId,
};
use crate::git::{Landing, Repo};
use crate::pool::Workplace;
use crate::process::{Log, Setback, Shell};
use crate::store::Remote;

/// Git gives no sign when a branch is released, so we look again this often.
const RELEASE_POLL: Duration = Duration::from_millis(300);

/// A task, and how far it has come.
pub struct Candidate {
    pub task: Arc<Task>,
    pub progress: Progress,
    /// With a branch for each task: the checks of the tasks whose work its branch holds too.
    pub inherited: Vec<Check>,
}

/// Lives as long as its run is owned, and does one thing at a time.
pub struct Lander {
    pub run: RunId,
    pub plan: Arc<Plan>,
    /// Absent in a shared folder.
    pub line: Option<Line>,
    /// Where checks of agents' work may write. `None` if anywhere.
    pub writable: Option<Vec<PathBuf>>,
    pub workplace: Workplace,
    pub remote: Option<Rc<Remote>>,
    pub reporter: Reporter,
    pub stop: StopSignal,
    pub log: Log,
    /// A tip, and whether `[merge] verify` passes on it.
    pub merge_verdict: Option<(Oid, bool)>,
    /// The tips of tasks' own branches that have passed all their checks.
    pub green_tips: HashSet<Oid>,
}

/// The run's branch.
#[derive(Clone)]
pub struct Line {
    pub repo: Repo,
    /// The commit that it started from, and its tip when we last looked.
    pub base: Oid,
    pub tip: Oid,
}

/// The first check that failed.
struct Red {
    check: Check,
    failure: Failure,
}

impl Lander {
    /// Settles every task of `batch`, and gives the last events to record.
    pub async fn land(&mut self, batch: &[Candidate]) -> Vec<Event> {
        let landing = match self.line {
            None => return batch.iter().map(|candidate| candidate.landed(None)).collect(),
            Some(_) if self.plan.deliver.per_task => self.land_each(batch).await,
            Some(_) => self.land_together(batch).await,
        };
        let Err((setback, unsettled)) = landing else { return Vec::new() };
        let requeue =
            |it: &Candidate| Event::task(&it.task.id, TaskEvent::TaskInterrupted { failure: None });
        pause_for(setback).into_iter().chain(unsettled.into_iter().map(requeue)).collect()
    }

    fn line(&self) -> Line {
        self.line.clone().expect("only a shared folder has no branch")
    }

    /// The tip, which a person may have added to but must not have rewritten.
    async fn current_tip(&mut self) -> Result<Oid, Setback> {
        let (line, branch) = (self.line(), self.run.branch());
        let tip = line.repo.tip(&branch).await?;
        if !line.repo.is_ancestor(&line.tip, &tip).await? {
            return Err(anyhow!(
                "{branch} was rewritten during the run; a resume lands again what it lacks"
            )
            .into());
        }
        self.line = Some(Line { tip: tip.clone(), ..line });
        Ok(tip)
    }

    /// Moves `branch` by compare-and-swap, and says whether it was still at `from`.
    async fn advance(&self, branch: &str, from: Option<&Oid>, to: &Oid) -> Result<bool, Setback> {
        let repo = self.line().repo;
        // Moving a branch that is checked out would change that checkout's status under its user.
        let mut has_told = false;
        while let Some(holder) = repo.holder(branch).await? {
            if !std::mem::replace(&mut has_told, true) {
                let holder = holder.display();
                let note = format!(
                    "landings wait while {branch} is checked out in {holder}; \
                     `git switch --detach` there lets them go on"
                );
                self.reporter.emit(Event::note(note)).await;
            }
            self.stop
                .unless(Stop::Everything, tokio::time::sleep(RELEASE_POLL))
                .await
                .ok_or(Setback::Stopped)?;
        }
        if let Some(remote) = &self.remote {
            if repo.branch_tip(branch).await?.as_ref() != from {
                return Ok(false);
            }
            // First, so that whatever reads as landed here has landed for the next machine too.
            if let Err(error) = remote.push(&[(branch.to_owned(), to.clone())]).await {
                // Someone may have pushed to the branch. Then it moves here too, and the swap below fails.
                let _ = remote.fetch_refs().await;
                self.reporter
                    .emit(Event::note(format!("{error:#}; the next push will try again")))
                    .await;
            }
        }
        Ok(repo.advance(branch, from, to).await?)
    }

    fn merge_checks<'a>(&self, commands: impl IntoIterator<Item = &'a String>) -> Vec<Check> {
        let check = |command: &String| Check {
            command: command.clone(),
            owner: None,
            is_trusted: false,
            timeout: self.plan.merge.timeout,
        };
        commands.into_iter().map(check).collect()
    }

    /// Runs `checks` on `commit`. Commands are told that the work started from `since`.
    async fn check(
        &mut self,
        commit: &Oid,
        since: &Oid,
        checks: &[Check],
    ) -> Result<Option<Red>, Setback> {
        let Some(first) = checks.first() else { return Ok(None) };
        self.log.write(&format!("\n=== Checking {commit}"));
        self.stop
            .unless(Stop::Everything, self.workplace.check_out(commit))
            .await
            .ok_or(Setback::Stopped)??;
        let setup =
            Shell { launch: self.launch(None, Some(since)), log: &self.log, stop: &self.stop };
        match self.workplace.provision(&self.plan.workspace, commit, &setup).await {
            Err(Setback::Failed(failure)) if !failure.is_ours() => {
                Ok(Some(Red { check: first.clone(), failure }))
            }
            Err(setback) => Err(setback),
            Ok(()) => self.run_checks(checks, Some(commit), Some(since)).await,
        }
    }

    /// With no ignored file left over from anything before.
    async fn check_clean(
        &mut self,
        commit: &Oid,
        since: &Oid,
        checks: &[Check],
    ) -> Result<Option<Red>, Setback> {
        self.workplace.remove().await?;
        self.check(commit, since, checks).await
    }

    async fn run_checks(
        &self,
        checks: &[Check],
        commit: Option<&Oid>,
        since: Option<&Oid>,
    ) -> Result<Option<Red>, Setback> {
        for check in checks {
            let mut launch = self.launch(Some(check), since);
            self.workplace.isolate(&mut launch, &check.command).await?;
            let shell = Shell { launch, log: &self.log, stop: &self.stop };
            let (result, failure) = shell.check(check, self.plan.merge.reruns).await?;
            self.reporter.emit(RunEvent::BranchChecked { commit: commit.cloned(), result }).await;
            if let Some(failure) = failure {
                if let Some(cause) = self.workplace.checkout_fault(&failure) {
                    return Err(anyhow::anyhow!(cause).into());
                }
                let full_disk = self.workplace.machines_fault(&failure);
                return full_disk.map_or(Ok(Some(Red { check: check.clone(), failure })), |full| {
                    Err(full.into())
                });
            }
        }
        Ok(None)
    }

    fn launch(&self, check: Option<&Check>, since: Option<&Oid>) -> crate::process::Launch {
        let mut launch = self.workplace.launch(
            self.writable.as_deref().filter(|_| !check.is_some_and(|check| check.is_trusted)),
        );
        let own_branch = check
            .and_then(|check| check.owner.as_ref())
            .filter(|_| self.plan.deliver.per_task)
            .map(|task| self.run.task_branch(task));
        let branch =
            own_branch.or(self.line.as_ref().map(|_| self.run.branch())).unwrap_or_default();
        launch.env.extend(attempt::variables(
            &self.run,
            check.and_then(|check| check.owner.as_ref()),
            &branch,
            since,
        ));
        launch
    }

    /// For work that passed alone, and does not fit what has landed since.
    async fn send_back(&self, candidate: &Candidate, failure: Failure, conflicts: Vec<String>) {
        let event = match candidate.progress.may_repair() {
            true => TaskEvent::TaskReturned { failure, conflicts },
            false => TaskEvent::TaskFailed { failure },
        };
        self.reporter.emit(Event::task(&candidate.task.id, event)).await;
    }
}

impl Candidate {
    fn message(&self, run: &RunId) -> String {
        let receipt = self.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
        let trailers = Landing { task: self.task.id.clone(), spec: self.task.spec() }.trailers(run);
        format!("{}\n\n{receipt}\n{trailers}", self.task.subject())
    }

    /// All that its work has passed in its seat.
    fn checks(&self) -> impl Iterator<Item = Check> {
        self.task.checks().chain(self.progress.owed.iter().cloned())
    }

    /// Whether an agent wrote its work, and so could mend it.
    fn has_author(&self) -> bool {
        matches!(self.task.action, Action::Prompt(_))
    }

    fn landed(&self, commit: Option<Oid>) -> Event {
        Event::task(
            &self.task.id,
            TaskEvent::TaskLanded { commit, spec: self.task.spec(), position: None },
        )
    }

    /// Sends a red check back to this task's author, at the cost of a retry.
    fn blamed(&self, Red { check, failure }: &Red, has_landed: bool) -> Event {
        let what = if has_landed {
            "broke the final check, in a clean worktree"
        } else {
            "fails a check before landing"
        };
        let message = format!("its work {what}: {}", failure.message);
        let failure = Failure { message, ..failure.clone() };
        let event = match self.progress.may_retry(&self.task) && self.has_author() {
            true => TaskEvent::TaskBlamed { failure, check: check.clone(), has_landed },
            false => TaskEvent::TaskFailed { failure },
        };
        Event::task(&self.task.id, event)
    }
}

/// Each check once.
fn distinct(checks: impl IntoIterator<Item = Check>) -> Vec<Check> {
    let mut seen = HashSet::new();
    checks.into_iter().filter(|check| seen.insert(identity(check.clone()))).collect()
}

/// What two checks have in common if they are the same. One that reads `$ORCHESTRATE_TASK` differs for each task.
fn identity(check: Check) -> (String, Option<TaskId>) {
    let owner = check.owner.clone().filter(|_| is_per_task(&check));
    (check.command, owner)
}

fn is_per_task(check: &Check) -> bool {
    check.command.contains("ORCHESTRATE_TASK")
}

/// A fault of git or the disk is no task's fault, so it pauses the run.
fn pause_for(setback: Setback) -> Option<Event> {
    let Setback::Failed(failure) = setback else { return None };
    Some(RunEvent::RunStopping { halt: Halt::Pause { reason: failure.to_string() } }.into())
}
