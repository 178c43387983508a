//! Serves the socket of a run or of the daemon, and works out which task or person each connection belongs to.
//! `runner`, `host` and `ask --wake` each start one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use jsonrpsee::RpcModule;
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::caller::{OpAccess, OpCaller};
use super::listener::listen;
use super::op_error::{OpError, OpErrorKind, OpResult};
use super::protocol::{ControlParams, OperateParams};
use crate::dispatcher::{DispatcherMessage, LiveActivity};
use crate::ids::RunId;
use crate::process::{self, ProcessOrigin};

const ACTIVITY_WAIT_TIMEOUT: Duration = Duration::from_secs(25);

/// Performs the operations that arrive on a socket. `ops` supplies it, so that this module need not know them.
pub struct OpHandler {
    /// The data folder of the project whose operations it performs.
    pub data_dir: PathBuf,
    pub perform: Box<dyn Fn(OpCaller, OperateParams) -> OpFuture + Send + Sync>,
}

type OpFuture = BoxFuture<'static, OpResult<Value>>;

/// What a socket leads to: a run, or the daemon.
pub struct SocketServer {
    handler: OpHandler,
    run: Option<RunId>,
    requests: mpsc::Sender<DispatcherMessage>,
    live_activity: watch::Receiver<LiveActivity>,
}

impl SocketServer {
    pub fn of_run(
        handler: OpHandler,
        run: RunId,
        requests: mpsc::Sender<DispatcherMessage>,
        live_activity: watch::Receiver<LiveActivity>,
    ) -> Self {
        Self { handler, run: Some(run), requests, live_activity }
    }

    /// The daemon's socket has no run behind it. Only `operate` works there, and only for the user.
    pub fn of_daemon(handler: OpHandler) -> Self {
        Self {
            handler,
            run: None,
            requests: mpsc::channel(1).0,
            live_activity: watch::channel(LiveActivity::default()).1,
        }
    }

    /// The caller for a process that we started but that works for no task.
    fn onlooker(&self) -> OpResult<OpCaller> {
        let refusal = || {
            OpErrorKind::Forbidden.with_message("a task cannot use the daemon of its own project")
        };
        Ok(OpCaller::Onlooker { run: self.run.clone().ok_or_else(refusal)? })
    }
}

struct SocketConnection {
    server: Arc<SocketServer>,
    peer: Option<i32>,
}

/// Binds at once, and serves while the future is polled.
pub fn serve(path: &Path, server: SocketServer) -> Result<impl Future<Output = ()> + use<>> {
    let server = Arc::new(server);
    listen(path, move |peer| {
        let mut methods = RpcModule::new(SocketConnection { server: server.clone(), peer });
        methods.register_async_method("order", |params, connection, _| async move {
            connection.order(params.parse()?).await.map_err(ErrorObjectOwned::from)
        })?;
        methods.register_async_method("operate", |params, connection, _| async move {
            connection.operate(params.parse()?).await.map_err(ErrorObjectOwned::from)
        })?;
        methods.register_async_method("pulse", |params, connection, _| async move {
            connection.live_activity(params.one()?).await.map_err(ErrorObjectOwned::from)
        })?;
        Ok(methods.into())
    })
}

impl SocketConnection {
    /// Identifies the connected process. One that descends from a seat counts as that seat's task, never as the person.
    async fn caller(&self) -> OpResult<OpCaller> {
        match self.peer.map_or(ProcessOrigin::Unknown, process::origin_of) {
            ProcessOrigin::External => Ok(OpCaller::OWNER),
            ProcessOrigin::Unknown => self.server.onlooker(),
            ProcessOrigin::Workspace { name, folder } => {
                match self.ask_run(|reply| DispatcherMessage::Identify(name, reply)).await {
                    Ok(Some(task_identity)) => {
                        Ok(OpCaller::Task { task_identity, worktree: folder })
                    }
                    _ => self.server.onlooker(),
                }
            }
        }
    }

    async fn order(&self, ControlParams { order, by }: ControlParams) -> OpResult<Value> {
        self.caller().await?.require(OpAccess::Control)?;
        Ok(self.ask_run(|reply| DispatcherMessage::Control(order, by, reply)).await??)
    }

    async fn operate(&self, request: OperateParams) -> OpResult<Value> {
        if request.is_for_another_project(&self.server.handler.data_dir) {
            return Ok(Value::Null);
        }
        (self.server.handler.perform)(self.caller().await?, request).await
    }

    async fn live_activity(&self, known: Option<u64>) -> OpResult<LiveActivity> {
        let mut live_activity = self.server.live_activity.clone();
        let changed = async {
            live_activity
                .wait_for(|live_activity| Some(live_activity.revision) != known)
                .await
                .is_ok()
        };
        match timeout(ACTIVITY_WAIT_TIMEOUT, changed).await {
            Ok(false) => Err(ending_error()),
            _ => Ok(live_activity.borrow().clone()),
        }
    }

    async fn ask_run<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> DispatcherMessage,
    ) -> OpResult<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.server.requests.send(request(reply)).await;
        answer.await.map_err(|_| ending_error())
    }
}

fn ending_error() -> OpError {
    OpErrorKind::Unavailable.with_message("the run is ending")
}
