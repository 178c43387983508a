//! The project and the caller that an operation runs with. `server`, the sockets and the operation client each make
//! one.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::daemon::{DaemonHandle, HostCommand, StartRequest, detach};
use crate::ids::RunId;
use crate::ipc::{OpCaller, OpError};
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
    pub fn require_daemon(&self) -> Result<&Arc<DaemonHandle>> {
        self.host.as_ref().context("only the daemon can do this\nhint: orchestrate daemon start")
    }

    /// Finds the run that is named, or else the caller's own, or else the latest.
    pub fn find_run(&self, named: Option<&str>) -> Result<RunDir> {
        let named = named.map(str::parse::<RunId>).transpose().map_err(anyhow::Error::msg)?;
        match (self.caller.own_run(), named) {
            (Some(own), Some(other)) if *own != other => {
                Err(OpError::Forbidden
                    .with_message(format!("a task reaches only its own run, {own}")))
            }
            (own, named) => self.project.find_run(named.as_ref().or(own)),
        }
    }

    /// Starts or resumes a run in the daemon if we are in it, and otherwise in a detached process. Returns the run's id
    /// once it is under way.
    pub async fn start_in_background(&self, start: StartRequest) -> Result<String> {
        let Project { root, data_dir, .. } = &self.project;
        let Some(host) = &self.host else {
            create_private_dir(data_dir)?;
            let input = serde_json::to_string(&start)?;
            let log = tempfile::NamedTempFile::new_in(data_dir)?;
            return detach::spawn(root, &["detached".into()], &input, log.path()).await;
        };
        let by = self.caller.token().map(str::to_owned);
        match host.call(|reply| HostCommand::Start { start, by, reply }).await {
            Err(error) if error.is::<AlreadyRunning>() => {
                Err(OpError::Conflict.with_message(error.to_string()))
            }
            started => started.map(|id| id.to_string()),
        }
    }
}
