//! Delivers a control request, such as `approve` or `cancel`, to a run: through its socket if it is live, and otherwise
//! by writing the events to its store. The operations that change a run call it.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::context::OpContext;
use crate::daemon::StartRequest;
use crate::dispatcher::{ControlRequest, Journal};
use crate::event::{RunEvent, RunStatus};
use crate::ids::RunId;
use crate::ipc::{self, OpErrorKind, OpResult, ensure_valid};
use crate::report::{NullView, StatusReport, format_warning, print_stderr};
use crate::schedule::ScheduleCommand;
use crate::store::{AlreadyRunning, RunDir, RunLock, RunOwner};
use crate::{dispatcher, text};

/// How long an owner may take to stop, which allows for every agent's grace period and snapshot.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

impl OpContext {
    /// Delivers a control request. Returns true if the run has no owner and now has more to do, so that it should be
    /// resumed. A run that is cancelled as a whole has ended by the time this returns.
    pub async fn send_control_request(
        &self,
        dir: &RunDir,
        request: &ControlRequest,
    ) -> OpResult<bool> {
        let by = self.caller.token();
        let deadline = Instant::now() + STOP_TIMEOUT;
        loop {
            let Some(owner) = RunOwner::of(dir).filter(|_| Instant::now() < deadline) else {
                match RunLock::acquire(dir).await {
                    Err(error) if error.is::<AlreadyRunning>() && Instant::now() < deadline => {
                        continue;
                    }
                    lock => return self.apply_without_owner(dir.clone(), lock?, request).await,
                }
            };
            if ipc::send_control_request(&owner, request, by).await?.is_some() {
                if matches!(request, ControlRequest::Cancel { task: None }) {
                    RunOwner::await_exit(dir, STOP_TIMEOUT).await;
                }
                return Ok(false);
            }
            // The owner is about to listen or about to exit. No single notification covers both, so poll.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sends a control request that only a live run can answer, and returns the answer.
    pub async fn send_to_live_run(
        &self,
        dir: &RunDir,
        request: &ControlRequest,
    ) -> OpResult<Value> {
        let ending = || OpErrorKind::Unavailable.with_message("the run is ending");
        ipc::send_control_request(&RunOwner::of(dir).ok_or_else(ending)?, request, None)
            .await?
            .ok_or_else(ending)
    }

    /// Pauses a run if it is going, and waits for its owner to end.
    pub async fn pause(&self, dir: &RunDir, reason: &str) -> OpResult<()> {
        if let Some(owner) = RunOwner::of(dir) {
            let request = ControlRequest::Pause { reason: reason.into() };
            ipc::send_control_request(&owner, &request, self.caller.token()).await?;
            RunOwner::await_exit(dir, STOP_TIMEOUT).await;
        }
        Ok(())
    }

    /// For a run with no owner. If it has more to do and this is the daemon, resumes it and returns `None`. Otherwise
    /// returns the command that would resume it.
    pub async fn resume_if(&self, has_new_work: bool, dir: &RunDir) -> OpResult<Option<String>> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while has_new_work && self.host.is_some() && Instant::now() < deadline {
            if is_running(dir).await {
                return Ok(None);
            }

            match self.start_in_background(StartRequest::resume(&dir.id)).await {
                Ok(_) => return Ok(None),
                Err(error) if error.kind == OpErrorKind::Conflict => {}
                // The control request is already recorded, so this failure must not look like its refusal.
                Err(error) => {
                    print_stderr(&format_warning(&format!(
                        "run {} was not resumed: {error:#}",
                        dir.id
                    )));
                    break;
                }
            }
        }
        Ok(Some(resume_command(&dir.id)))
    }

    /// Records the request's events in this process, which has taken the lock of a run that had no owner.
    async fn apply_without_owner(
        &self,
        dir: RunDir,
        _lock: RunLock,
        request: &ControlRequest,
    ) -> OpResult<bool> {
        let (project, by) = (&self.project, self.caller.token());

        let mut journal = Journal::open(&project.root, dir, Box::new(NullView))?;
        let before = StatusReport::of(journal.schedule(), journal.dir(), false);
        let cancels_run = matches!(request, ControlRequest::Cancel { task: None });
        if cancels_run && before.status == RunStatus::Cancelled {
            return Ok(false);
        }
        let is_open =
            before.status == RunStatus::Paused || !matches!(request, ControlRequest::Cancel { .. });
        ensure_valid!(
            is_open,
            "run {} has already ended: it is {}",
            before.id,
            before.status.name()
        );
        request.events(journal.schedule())?;

        let mut history = Vec::new();
        if let Some(repo) = project.repo.as_ref().ok().filter(|_| before.base.is_some()) {
            // No secrets are given: the run that resumes this work knows them, and scans for them.
            let warnings =
                dispatcher::save_interrupted_work(repo, &mut journal, &Default::default()).await?;
            journal.record_all(warnings)?;
            history = dispatcher::restore_branch(repo, &mut journal).await?;
            dispatcher::remove_worktrees(repo, &before.id, journal.schedule()).await?;
        }
        if cancels_run {
            journal.record(RunEvent::RunResumed { retry: false })?;
            dispatcher::adopt_landings(&mut journal, &history)?;
        }
        let has_new_work = request.gives_work(journal.schedule());
        // List the run as hosted before recording, so that if this daemon dies before resuming it, the next one does.
        if let Some(host) = self.host.as_ref().filter(|_| has_new_work) {
            host.ledger.start_hosting(&before.id, host.ledger.jobs_of(&before.id)?)?;
        }
        journal.record_all(request.attribution_event(by.map(Into::into)))?;
        journal.record_all(request.events(journal.schedule())?)?;
        while let Some(ScheduleCommand::Record(event)) =
            journal.schedule().next(|_| false, false).filter(|_| cancels_run)
        {
            journal.record(event)?;
        }
        if journal.schedule().ending().is_none() {
            journal
                .record(RunEvent::RunFinished { status: before.status, reason: before.reason })?;
        }
        journal.final_flush(true).await;
        Ok(has_new_work)
    }
}

pub fn resume_command(run: &RunId) -> String {
    format!("orchestrate resume {}", text::shell_quote(run.as_str()))
}

/// Whether the run has an owner that drives it. This waits for an owner that is only recording a control request to
/// finish.
pub async fn is_running(dir: &RunDir) -> bool {
    let deadline = Instant::now() + STOP_TIMEOUT;
    while let Some(owner) = RunOwner::of(dir) {
        if !matches!(ipc::await_activity(&owner, None).await, Ok(None)) || Instant::now() > deadline
        {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    false
}
