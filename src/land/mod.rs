//! Moves the run's branch, only ever to a commit that has been checked, and checks its tip at the end.

mod queue;
mod tip;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;

use crate::attempt;
use crate::event::{
    Check, Event, Failure, Oid, Plan, Progress, Reporter, RunEvent, RunId, Stop, StopSignal, Task,
    TaskId,
};
use crate::git::Repo;
use crate::pool::Workplace;
use crate::process::{Log, Setback, Shell};

/// A task, and how far it has come.
pub struct Candidate {
    pub task: Arc<Task>,
    pub progress: Progress,
}

/// Lives as long as its run is owned, and does one thing at a time.
pub struct Lander {
    pub run: RunId,
    pub plan: Arc<Plan>,
    /// The commit that the run started from.
    pub base: Oid,
    /// The tip when we last looked.
    pub tip: Oid,
    /// Where checks of agents' work may write. `None` if anywhere.
    pub writable: Option<Vec<PathBuf>>,
    pub workplace: Workplace,
    pub reporter: Reporter,
    pub stop: StopSignal,
    pub log: Log,
    /// A tip, and whether `[merge] verify` passes on it.
    pub merge_verdict: Option<(Oid, bool)>,
}

/// The first check that failed.
struct Red {
    check: Check,
    failure: Failure,
}

impl Lander {
    fn repo(&self) -> Repo {
        self.workplace.site().repo.clone()
    }

    /// The tip, which a person may have added to but must not have rewritten.
    async fn current_tip(&mut self) -> Result<Oid, Setback> {
        let tip = self.repo().tip(&self.run).await?;
        if !self.repo().is_ancestor(&self.tip, &tip).await? {
            let branch = self.run.branch();
            return Err(anyhow!(
                "{branch} was rewritten during the run; a resume lands again what it lacks"
            )
            .into());
        }
        self.tip = tip.clone();
        Ok(tip)
    }

    fn merge_checks(&self, commands: &[String]) -> Vec<Check> {
        let check = |command: &String| Check {
            command: command.clone(),
            owner: None,
            timeout: self.plan.merge.timeout,
        };
        commands.iter().map(check).collect()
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
        let launch = |workplace: &Workplace, owner: Option<&TaskId>| {
            // The check of a `run` task is as free here as it was in its own seat.
            let is_users_own = owner.is_some_and(|id| {
                self.plan.tasks.iter().any(|task| task.id == *id && task.is_command())
            });
            let mut launch = workplace.launch(self.writable.as_deref().filter(|_| !is_users_own));
            launch.env.extend(attempt::variables(&self.run, owner, since));
            Shell { launch, log: &self.log, stop: &self.stop }
        };
        let setup = launch(&self.workplace, None);
        match self.workplace.provision(&self.plan.workspace, commit, &setup).await {
            Err(Setback::Failed(failure)) if failure.kind != crate::event::FailureKind::System => {
                return Ok(Some(Red { check: first.clone(), failure }));
            }
            provisioned => provisioned?,
        }
        for check in checks {
            let shell = launch(&self.workplace, check.owner.as_ref());
            let (result, failure) = shell.check(check, self.plan.merge.reruns).await?;
            self.reporter.emit(RunEvent::BranchChecked { commit: commit.clone(), result }).await;
            if let Some(failure) = failure {
                return self
                    .workplace
                    .full_disk()
                    .map_or(Ok(Some(Red { check: check.clone(), failure })), |full| {
                        Err(full.into())
                    });
            }
        }
        Ok(None)
    }
}

/// Each command once. One that reads `$ORCHESTRATE_TASK` is a different check for each task.
fn distinct(checks: impl Iterator<Item = Check>) -> Vec<Check> {
    let mut seen = HashSet::new();
    let key = |check: &Check| {
        (
            check.command.clone(),
            check.owner.clone().filter(|_| check.command.contains("ORCHESTRATE_TASK")),
        )
    };
    checks.filter(|check| seen.insert(key(check))).collect()
}

/// A fault of git or the disk is no task's fault, so it pauses the run.
fn pause_for(setback: Setback) -> Option<Event> {
    let Setback::Failed(failure) = setback else { return None };
    Some(
        RunEvent::RunStopping { halt: crate::event::Halt::Pause { reason: failure.to_string() } }
            .into(),
    )
}
