//! Serves the socket of a run or of the daemon, and works out which task or person each connection belongs to.
//! `runner`, `host` and `ask --wake` each start one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use jsonrpsee::RpcModule;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::caller::{Access, Caller};
use super::listener::listen;
use super::op_error::Refusal;
use super::protocol::{Operate, SignedOrder};
use crate::event::RunId;
use crate::process::{self, Descent};
use crate::run::{Pulse, Request};

const LONGEST_PULSE: Duration = Duration::from_secs(25);

/// Performs the operations that arrive on a socket. `ops` supplies it, so that this module need not know them.
pub struct OpHandler {
    /// The data folder of the project whose operations it performs.
    pub data_dir: PathBuf,
    pub perform: Box<dyn Fn(Caller, Operate) -> OpFuture + Send + Sync>,
}

type OpFuture = BoxFuture<'static, Result<Value>>;

/// What a socket leads to: a run, or the daemon.
pub struct Switchboard {
    handler: OpHandler,
    run: Option<RunId>,
    requests: mpsc::Sender<Request>,
    pulse: watch::Receiver<Pulse>,
}

impl Switchboard {
    pub fn of_run(
        handler: OpHandler,
        run: RunId,
        requests: mpsc::Sender<Request>,
        pulse: watch::Receiver<Pulse>,
    ) -> Self {
        Self { handler, run: Some(run), requests, pulse }
    }

    /// Only `operate` works here, and only for the user.
    pub fn of_daemon(handler: OpHandler) -> Self {
        Self {
            handler,
            run: None,
            requests: mpsc::channel(1).0,
            pulse: watch::channel(Pulse::default()).1,
        }
    }

    fn onlooker(&self) -> Result<Caller> {
        let refusal =
            || Refusal::Forbidden.because("a task cannot use the daemon of its own project");
        Ok(Caller::Onlooker { run: self.run.clone().ok_or_else(refusal)? })
    }
}

struct Line {
    board: Arc<Switchboard>,
    peer: Option<i32>,
}

/// Binds at once, and serves while the future is polled.
pub fn serve(path: &Path, board: Switchboard) -> Result<impl Future<Output = ()> + use<>> {
    let board = Arc::new(board);
    listen(path, move |peer| {
        let mut methods = RpcModule::new(Line { board: board.clone(), peer });
        methods.register_async_method("order", |params, line, _| async move {
            line.order(params.parse()?).await.map_err(Refusal::for_rpc)
        })?;
        methods.register_async_method("operate", |params, line, _| async move {
            line.operate(params.parse()?).await.map_err(Refusal::for_rpc)
        })?;
        methods.register_async_method("pulse", |params, line, _| async move {
            line.pulse(params.one()?).await.map_err(Refusal::for_rpc)
        })?;
        Ok(methods.into())
    })
}

impl Line {
    /// Whatever descends from a seat is that task, never the person.
    async fn caller(&self) -> Result<Caller> {
        match self.peer.map_or(Descent::Stray, process::descent_of) {
            Descent::Outside => Ok(Caller::OWNER),
            Descent::Stray => self.board.onlooker(),
            Descent::Workplace { name, folder } => {
                match self.ask(|reply| Request::Identify(name, reply)).await {
                    Ok(Some(badge)) => Ok(Caller::Task { badge, worktree: folder }),
                    _ => self.board.onlooker(),
                }
            }
        }
    }

    async fn order(&self, SignedOrder { order, by }: SignedOrder) -> Result<Value> {
        self.caller().await?.require(Access::Steer)?;
        self.ask(|reply| Request::Order(order, by, reply)).await?
    }

    async fn operate(&self, request: Operate) -> Result<Value> {
        if request.is_for_another(&self.board.handler.data_dir) {
            return Ok(Value::Null);
        }
        (self.board.handler.perform)(self.caller().await?, request).await
    }

    async fn pulse(&self, known: Option<u64>) -> Result<Pulse> {
        let mut pulse = self.board.pulse.clone();
        let changed = async { pulse.wait_for(|pulse| Some(pulse.beat) != known).await.is_ok() };
        match timeout(LONGEST_PULSE, changed).await {
            Ok(false) => Err(ending()),
            _ => Ok(pulse.borrow().clone()),
        }
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.board.requests.send(request(reply)).await;
        answer.await.map_err(|_| ending())
    }
}

fn ending() -> anyhow::Error {
    Refusal::Unavailable.because("the run is ending")
}
