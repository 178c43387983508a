//! What a worker is started with. `orchestrate worker` fills it in from its flags and the agents file.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::agents::{Agent, AgentRegistry};
use crate::cluster::wire::RemoteOpError;

pub struct WorkerSettings {
    pub name: String,
    /// The node name on NATS. It is the same each time that this worker starts.
    pub node: String,
    pub agents: Arc<AgentRegistry>,
    pub offered: Vec<Arc<Agent>>,
    pub jobs: usize,
    pub check_jobs: Option<NonZeroUsize>,
    pub heartbeat: Duration,
    /// The folder for the worker's copies of repositories, and for its worktrees.
    pub home: PathBuf,
    pub temp: PathBuf,
    pub listen_for_calls: CallListener,
    /// Prints a status line for the person who watches the worker.
    pub print_status: Box<dyn Fn(&str)>,
}

/// Listens on a socket and sends each call to the channel, for as long as the returned future is polled. It takes
/// the socket's path and the repository's data folder. It is passed in because `ipc` is a higher layer.
pub type CallListener =
    fn(&Path, PathBuf, mpsc::Sender<SeatCall>) -> Result<LocalBoxFuture<'static, ()>>;

/// An operation that a process in a seat asks for.
pub struct SeatCall {
    /// The temp folder of the caller's workspace, which identifies the seat.
    pub workspace_temp: PathBuf,
    /// The caller's worktree.
    pub folder: PathBuf,
    pub request: Value,
    pub reply: oneshot::Sender<Result<Value, RemoteOpError>>,
}
