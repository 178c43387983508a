//! `cancel`: ends a run, or one task of it. The work so far is kept.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Project, socket, status_of};
use crate::event::{Event, Halt, RunEvent, RunId, RunStatus, TaskEvent, TaskId};
use crate::report::{Status, Unwatched};
use crate::run::{self, Journal};
use crate::schedule::Command;
use crate::store::{Owner, Ownership, RunDir};

/// Room for every agent's grace period and snapshot.
const WIND_DOWN: Duration = Duration::from_secs(60);

impl Project {
    /// A run that is cancelled as a whole has ended by the time this returns.
    pub async fn cancel(&self, run: Option<&RunId>, task: Option<&TaskId>) -> Result<Status> {
        let dir = self.find(run)?;
        if let Some(owner) = Owner::of(&dir) {
            match socket::call(&owner, "cancel", json!([task])).await {
                // It ended by itself just now.
                Err(_) if Owner::of(&dir).is_none() => {}
                answer => {
                    answer?;
                    if task.is_none() {
                        Owner::await_exit(&dir, WIND_DOWN).await;
                    }
                    return status_of(&dir);
                }
            }
        }
        self.cancel_unowned(dir, task).await
    }

    async fn cancel_unowned(&self, dir: RunDir, task: Option<&TaskId>) -> Result<Status> {
        let _ownership = Ownership::take(&dir)?;
        let status = Status::of(&run::replay(&crate::store::Store::open(&dir)?)?, &dir, false);
        if status.status == RunStatus::Cancelled && task.is_none() {
            return Ok(status);
        }
        ensure!(
            status.status == RunStatus::Paused,
            "run {} has already ended: it is {}",
            dir.id,
            status.status.name()
        );

        let mut journal = Journal::open(&self.repo, dir, Box::new(Unwatched))?;
        if let Some(task) = task {
            run::may_cancel(task, journal.schedule().entry(task).map(|entry| entry.phase))?;
        }
        run::salvage(&self.repo, &mut journal).await?;
        let history = run::restore_branch(&self.repo, &mut journal).await?;
        journal.record(RunEvent::RunResumed { retry: false })?;
        run::adopt_landings(&mut journal, history)?;
        journal.record_all(task.map(|task| Event::task(task, TaskEvent::TaskCancelled)))?;
        let halt = task
            .map_or(Halt::Cancel, |_| Halt::Pause { reason: status.reason.unwrap_or_default() });
        journal.record(RunEvent::RunStopping { halt })?;
        while let Some(Command::Record(event)) = journal.schedule().next(|_| false) {
            journal.record(event)?;
        }
        run::remove_worktrees(&self.repo, &journal.dir().id, journal.schedule()).await?;
        journal.flush();
        Ok(journal.status())
    }
}
