//! The project and the caller that an operation runs with. `server`, the sockets and the operation client each make
//! one.

use std::sync::Arc;

use anyhow::Context;

use crate::daemon::{DaemonHandle, HostCommand, StartRequest, detach};
use crate::ids::RunId;
use crate::ipc::{OpCaller, OpErrorKind, OpResult};
use crate::project::Project;
use crate::store::{AlreadyRunning, RunDir, create_private_dir};

#[derive(Clone)]
pub struct OpContext {
    pub project: Project,
    pub caller: OpCaller,
    /// The id of a process that lives as long as the caller does. The caller's queue claims end with that process.
    pub claim_pid: Option<u32>,
    /// Set when the operation runs inside the daemon.
    pub host: Option<Arc<DaemonHandle>>,
}

impl OpContext {
    pub fn new(project: Project, caller: OpCaller) -> Self {
        Self { project, caller, claim_pid: None, host: None }
    }

    /// The daemon's handle. Fails if the operation is not running inside the daemon.
    pub fn require_daemon(&self) -> OpResult<&Arc<DaemonHandle>> {
        let message = "only the daemon can do this\nhint: orchestrate daemon start";
        self.host.as_ref().ok_or_else(|| OpErrorKind::Invalid.with_message(message))
    }

    /// Finds the run that is named, or else the caller's own, or else the latest.
    pub fn find_run(&self, named: Option<&str>) -> OpResult<RunDir> {
        let named = named.map(str::parse::<RunId>).transpose().map_err(anyhow::Error::msg)?;
        match (self.caller.own_run(), named) {
            (Some(own), Some(other)) if *own != other => Err(OpErrorKind::Forbidden
                .with_message(format!("a task reaches only its own run, {own}"))),
            (own, named) => self.project.find_run(named.as_ref().or(own)),
        }
    }

    /// Starts or resumes a run in the daemon if we are in it, and otherwise in a detached process. Returns the run's id
    /// once it is under way.
    pub async fn start_in_background(&self, start: StartRequest) -> OpResult<String> {
        let Project { root, data_dir, .. } = &self.project;
        let Some(host) = &self.host else {
            let log = create_private_dir(data_dir)
                .and_then(|()| tempfile::NamedTempFile::new_in(data_dir))
                .with_context(|| format!("cannot write in {}", data_dir.display()))?;
            let input = serde_json::to_string(&start)?;

            return Ok(detach::spawn(root, &["detached".into()], &input, log.path()).await?);
        };
        let by = self.caller.token().map(str::to_owned);
        match host.call(|reply| HostCommand::Start { start, by, reply }).await {
            Err(error) if error.is::<AlreadyRunning>() => {
                Err(OpErrorKind::Conflict.with_message(error.to_string()))
            }
            started => Ok(started?.to_string()),
        }
    }
}
