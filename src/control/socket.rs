//! JSON-RPC over a Unix socket, one message to a line: the way in to a live run.
//!
//! `order` changes the run, `pulse` waits for it to change, and `operate` carries out an operation
//! for a process that the run started. The system says which process is asking.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use jsonrpsee::{Methods, RpcModule};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{Access, Caller, Desk, Host, Project, Refusal};
use crate::event::RunId;
use crate::process::{self, Descent};
use crate::remote::{Call, Refused};
use crate::run::{Order, Pulse, Request};
use crate::store::Owner;

const LONGEST_REQUEST: usize = 8 << 20;
const LONGEST_RESPONSE: usize = 64 << 20;
const MOST_CONNECTIONS: usize = 256;
const DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_PULSE: Duration = Duration::from_secs(25);

/// What a socket leads to: a run, or the daemon.
pub struct Switchboard {
    desk: Desk,
    run: Option<RunId>,
    requests: mpsc::Sender<Request>,
    pulse: watch::Receiver<Pulse>,
}

impl Switchboard {
    pub fn of_run(
        project: Project,
        run: RunId,
        requests: mpsc::Sender<Request>,
        pulse: watch::Receiver<Pulse>,
    ) -> Self {
        Self { desk: Desk::new(project, Caller::OWNER), run: Some(run), requests, pulse }
    }

    /// Only `operate` works here, and only for the user.
    pub fn of_daemon(project: &Project, host: &Arc<Host>) -> Self {
        let desk = Desk { host: Some(host.clone()), ..Desk::new(project.clone(), Caller::OWNER) };
        Self {
            desk,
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

#[derive(Serialize, Deserialize)]
pub struct Operate {
    pub name: String,
    pub params: Value,
    /// The task that the caller believes it works for. A session's server can outlast its task.
    pub task: Option<String>,
    /// The store that the caller means. The answer is `null` if it is another project's.
    pub project: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct SignedOrder {
    order: Order,
    by: Option<String>,
}

struct Line {
    board: Arc<Switchboard>,
    peer: Option<i32>,
}

impl Operate {
    /// A session's server that has outlasted its task can only look.
    pub async fn perform(self, mut desk: Desk) -> Result<Value> {
        let mut params = self.params;
        if let Some(badge) = desk.caller.badge() {
            params = badge.secrets.redact_json(params);
            if self.task.is_some_and(|task| task != desk.caller.name()) {
                desk.caller = Caller::Onlooker { run: badge.run.clone() };
            }
        }
        desk.perform_named(&self.name, params).await
    }

    fn is_for_another(&self, store: &Path) -> bool {
        self.project.as_ref().is_some_and(|meant| meant != store)
    }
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

/// The same on a worker, where `operate` is handed on to the run of the caller's seat.
pub fn relay(
    path: &Path,
    store: PathBuf,
    calls: mpsc::Sender<Call>,
) -> Result<impl Future<Output = ()> + use<>> {
    listen(path, move |peer| {
        let mut methods = RpcModule::new((store.clone(), calls.clone()));
        methods.register_async_method("operate", move |params, context, _| async move {
            let (request, (reply, answer)): (Operate, _) = (params.parse()?, oneshot::channel());
            if request.is_for_another(&context.0) {
                return Ok(Value::Null);
            }
            if let Some(Descent::Workplace { name, folder }) = peer.map(process::descent_of) {
                let _ = context
                    .1
                    .send(Call { workplace: name, folder, request: json!(request), reply })
                    .await;
            } else {
                drop(reply);
            }
            let unheard = || {
                Err(Refused(
                    Refusal::Forbidden as i64,
                    "this process works for no task that can reach its run".into(),
                ))
            };
            let answer = answer.await.unwrap_or_else(|_| unheard());
            answer.map_err(|Refused(code, reason)| {
                Refusal::for_rpc(Refusal::with_code(code).because(reason))
            })
        })?;
        Ok(methods.into())
    })
}

/// `methods_for` is given the id of each process that connects.
fn listen<F: Fn(Option<i32>) -> Result<Methods>>(
    path: &Path,
    methods_for: F,
) -> Result<impl Future<Output = ()> + use<F>> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                    let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
                    if let Ok(methods) = methods_for(peer) {
                        connections.spawn(answer(stream, methods));
                    }
                }
                Some(_) = connections.join_next() => {}
                else => return,
            }
        }
    })
}

/// One request to a connection. It is dropped if the caller hangs up.
async fn answer(stream: UnixStream, methods: Methods) -> Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LONGEST_REQUEST));
    let request = timeout(DEADLINE, lines.next()).await?.context("the caller said nothing")??;
    tokio::select! {
        biased;
        response = methods.raw_json_request(&request, 1) => {
            let response = format!("{}\n", response?.0);
            Ok(timeout(DEADLINE, writer.write_all(response.as_bytes())).await??)
        }
        _ = lines.next() => Ok(()),
    }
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
        if request.is_for_another(&self.board.desk.project.data_dir) {
            return Ok(Value::Null);
        }
        request.perform(Desk { caller: self.caller().await?, ..self.board.desk.clone() }).await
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

/// The owner's answer, or `None` if it is ending or has just ended.
pub async fn order(owner: &Owner, order: &Order, by: Option<&str>) -> Result<Option<Value>> {
    call(owner, "order", json!(SignedOrder { order: order.clone(), by: by.map(Into::into) })).await
}

/// Waits a while for the beat to differ from `known`.
pub async fn pulse(owner: &Owner, known: Option<u64>) -> Result<Option<Pulse>> {
    call(owner, "pulse", json!([known])).await
}

async fn call<T: DeserializeOwned>(
    owner: &Owner,
    method: &str,
    params: Value,
) -> Result<Option<T>> {
    let answer = timeout(DEADLINE, exchange(&owner.socket(), method, params)).await;
    let hint = "hint: it may be stopped (try `fg` in its terminal), and may yet act on this";
    let silence = || format!("the run's process, {}, does not answer\n{hint}", owner.pid);
    match answer.ok().with_context(silence)? {
        Err(error) if Refusal::of(&error) == Refusal::Unavailable => Ok(None),
        answer => Ok(answer?.map(serde_json::from_value).transpose()?),
    }
}

/// `None` if nobody listens, or the listener hangs up.
pub async fn exchange(path: &Path, method: &str, params: Value) -> Result<Option<Value>> {
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    if request.len() >= LONGEST_REQUEST {
        return Err(Refusal::TooLarge.because("the message is larger than the limit of 1 MiB"));
    }
    let response = async {
        let mut stream = UnixStream::connect(path).await.ok()?;
        stream.write_all(format!("{request}\n").as_bytes()).await.ok()?;
        let mut lines = FramedRead::new(stream, LinesCodec::new_with_max_length(LONGEST_RESPONSE));
        serde_json::from_str::<Value>(&lines.next().await?.ok()?).ok()
    };
    let Some(mut response) = response.await else { return Ok(None) };
    match (response["error"]["code"].as_i64(), response["error"]["message"].as_str()) {
        (Some(code), Some(message)) => Err(Refusal::with_code(code).because(message)),
        _ => Ok(Some(response["result"].take())),
    }
}
