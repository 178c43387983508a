//! How `cli` and `mcp` call an operation: in this process, through the socket of the run that started this process,
//! which knows which task is calling, or through the daemon's socket.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::context::OpContext;
use super::operation::Operation;
use crate::daemon::{DaemonAddress, STOP_TIMEOUT};
use crate::ipc::{self, OpCaller, OpResult, OperateParams, bail_invalid};
use crate::process;
use crate::project::Project;
use crate::store::{RunDir, RunOwner};
use crate::workspace::SOCKET_VARIABLE;

pub struct OpClient {
    pub context: OpContext,
    /// The socket of the run that started this process.
    run_socket: Option<PathBuf>,
    /// Set in the MCP server of an agent's session, to the task that the server was started for.
    session_task: Option<String>,
}

impl OpClient {
    /// The client of one command, which ends when the command does.
    pub fn for_command(project: Project) -> Self {
        let run_socket = socket_from_env().or_else(|| socket_of_ancestor(&project));
        Self { context: OpContext::new(project, OpCaller::OWNER), run_socket, session_task: None }
    }

    /// The client of an MCP server. The queue claims that it makes end with this process.
    pub fn for_mcp_server(project: Project) -> Self {
        let mut client = Self::for_command(project);
        client.session_task =
            env::var("ORCHESTRATE_TASK").ok().filter(|_| socket_from_env().is_some());
        client.context.claim_pid = Some(std::process::id());
        client
    }

    pub fn is_inside_run(&self) -> bool {
        self.run_socket.is_some()
    }

    pub async fn perform<O: Operation<Output: DeserializeOwned>>(
        &self,
        operation: O,
    ) -> OpResult<O::Output> {
        match self.forward(O::NAME, &json!(operation)).await? {
            Some(output) => Ok(serde_json::from_value(output)?),
            None => self.context.perform(operation).await,
        }
    }

    pub async fn perform_named(&self, name: &str, params: Value) -> OpResult<Value> {
        match self.forward(name, &params).await? {
            Some(output) => Ok(output),
            None => self.context.clone().perform_named(name, params).await,
        }
    }

    /// Sends the operation to the run that started this process. Returns `None` if there is no such run, or if the
    /// operation does not concern it: a task may test this program in a project of its own.
    async fn forward(&self, name: &str, params: &Value) -> OpResult<Option<Value>> {
        let Some(path) = &self.run_socket else { return Ok(None) };
        // A mail folder outside `.orchestrate` needs only the rights that this process has, so no run is involved.
        let folder =
            params["dir"].as_str().map(|dir| std::fs::canonicalize(dir).unwrap_or(dir.into()));
        if folder.is_some_and(|dir| !dir.iter().any(|part| part == ".orchestrate"))
            && self.session_task.is_none()
        {
            return Ok(None);
        }
        let project = &self.context.project;
        let has_own_state = project.repo.is_ok() || project.root.join(".orchestrate").exists();
        let request = OperateParams {
            name: name.into(),
            params: params.clone(),
            task: self.session_task.clone(),
            project: (has_own_state && self.session_task.is_none())
                .then(|| project.data_dir.clone()),
        };
        match ipc::exchange(path, "operate", json!(request)).await? {
            Some(output) => Ok(Some(output).filter(|output| !output.is_null())),
            None => bail_invalid!(
                "the run that started this process cannot be reached\n\
                 hint: in a sandbox, use the tools of the MCP server `orchestrate`"
            ),
        }
    }
}

fn socket_from_env() -> Option<PathBuf> {
    env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty()).map(Into::into)
}

/// Finds the run's socket through this process's ancestors, for a process whose environment has been cleared.
fn socket_of_ancestor(project: &Project) -> Option<PathBuf> {
    let owners = RunDir::all(&project.data_dir).into_iter().filter_map(|dir| RunOwner::of(&dir));
    let ancestors = owners.filter(|owner| process::descends_from(owner.pid));
    // One process may own many runs, so prefer the run whose temp folder holds ours.
    ancestors
        .max_by_key(|owner| env::temp_dir().starts_with(&owner.temp))
        .map(|owner| owner.socket())
        // In the sandbox, the files that name the owners cannot be read.
        .or_else(|| {
            process::variable_of_ancestor(SOCKET_VARIABLE)
                .filter(|it| !it.is_empty())
                .map(Into::into)
        })
}

impl DaemonAddress {
    /// Performs an operation through the daemon's socket, which treats the user's own processes as its owner.
    pub async fn perform<O: Operation<Output: DeserializeOwned>>(
        &self,
        operation: O,
    ) -> OpResult<O::Output> {
        let request = json!(OperateParams {
            name: O::NAME.into(),
            params: json!(operation),
            task: None,
            project: None
        });
        let answer =
            tokio::time::timeout(STOP_TIMEOUT, ipc::exchange(&self.socket, "operate", request))
                .await;
        let answer = answer.unwrap_or(Ok(None))?;
        Ok(serde_json::from_value(
            answer.with_context(|| format!("the daemon, process {}, does not answer", self.pid))?,
        )?)
    }
}
