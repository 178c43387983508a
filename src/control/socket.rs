//! JSON-RPC over a Unix socket, one message to a line: the way in to a live run.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use jsonrpsee::types::ErrorObjectOwned;
use jsonrpsee::{Methods, RpcModule};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::event::{Halt, TaskId};
use crate::process;
use crate::run::Request;
use crate::store::Owner;

const LONGEST_MESSAGE: usize = 2 << 20;
const MOST_CONNECTIONS: usize = 64;
const DEADLINE: Duration = Duration::from_secs(30);

/// Binds at once, and serves while the future is polled.
pub fn serve(
    path: &Path,
    requests: mpsc::Sender<Request>,
) -> Result<impl Future<Output = ()> + use<>> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    let methods = methods(requests)?;
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                    connections.spawn(timeout(DEADLINE, answer(stream, methods.clone())));
                }
                Some(_) = connections.join_next() => {}
                else => return,
            }
        }
    })
}

fn methods(requests: mpsc::Sender<Request>) -> Result<Methods> {
    let mut module = RpcModule::new(requests);
    module.register_async_method("cancel", |params, requests, _| async move {
        let (task,): (Option<TaskId>,) = params.parse()?;
        let cancel = async {
            let Some(task) = task else {
                return Ok(requests.send(Request::Halt(Halt::Cancel)).await?);
            };
            let (reply, outcome) = oneshot::channel();
            requests.send(Request::CancelTask(task, reply)).await?;
            outcome.await?
        };
        cancel.await.map_err(|error: anyhow::Error| {
            ErrorObjectOwned::owned(1, format!("{error:#}"), None::<()>)
        })
    })?;
    Ok(module.into())
}

async fn answer(stream: UnixStream, methods: Methods) -> Result<()> {
    // Whatever descends from a seat is a task, never the person.
    let is_task = stream.peer_cred()?.pid().is_none_or(process::is_our_descendant);
    let (reader, mut writer) = stream.into_split();
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LONGEST_MESSAGE));
    while let Some(line) = lines.next().await.transpose()? {
        let response = if is_task {
            let id = serde_json::from_str::<Value>(&line)?["id"].take();
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": 2, "message": "a task cannot do this to its own run"}}).to_string()
        } else {
            methods.raw_json_request(&line, 1).await?.0.to_string()
        };
        writer.write_all(format!("{response}\n").as_bytes()).await?;
    }
    Ok(())
}

pub async fn call(owner: &Owner, method: &str, params: Value) -> Result<Value> {
    let exchange = async {
        let mut stream = UnixStream::connect(owner.socket()).await?;
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        let line =
            FramedRead::new(stream, LinesCodec::new_with_max_length(LONGEST_MESSAGE)).next().await;
        anyhow::Ok(serde_json::from_str::<Value>(&line.context("it hung up")??)?)
    };
    let response =
        timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(anyhow!("it did not answer")));
    let mut response =
        response.with_context(|| format!("cannot reach the run's process, {}", owner.pid))?;
    if let Some(message) = response["error"]["message"].as_str() {
        bail!("{message}");
    }
    Ok(response["result"].take())
}
