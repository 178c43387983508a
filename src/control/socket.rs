//! JSON-RPC over a Unix socket, one message to a line: the way in to a live run.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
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

use crate::process;
use crate::run::{Order, Request};
use crate::store::Owner;

const LONGEST_MESSAGE: usize = 8 << 20;
const MOST_CONNECTIONS: usize = 64;
const REFUSED: i32 = 1;
const ENDING: i32 = 2;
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
    for method in Order::METHODS {
        module.register_async_method(method, move |params, requests, _| async move {
            let error = |code, message: String| ErrorObjectOwned::owned(code, message, None::<()>);
            let order = serde_json::from_value(
                json!({"method": method, "params": params.parse::<Value>()?}),
            );
            let order = order.map_err(|problem| error(-32602, problem.to_string()))?;
            let (reply, outcome) = oneshot::channel();
            let _ = requests.send(Request::Order(order, reply)).await;
            let outcome = outcome.await.map_err(|_| error(ENDING, "the run is ending".into()))?;
            outcome.map_err(|refusal| error(REFUSED, format!("{refusal:#}")))
        })?;
    }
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
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": REFUSED, "message": "a task cannot do this to its own run"}}).to_string()
        } else {
            methods.raw_json_request(&line, 1).await?.0.to_string()
        };
        writer.write_all(format!("{response}\n").as_bytes()).await?;
    }
    Ok(())
}

/// Says whether the owner took the order. One that is ending, or has just ended, does not.
pub async fn call(owner: &Owner, order: &Order) -> Result<bool> {
    let exchange = async {
        let mut stream = UnixStream::connect(owner.socket()).await.ok()?;
        let mut request = json!(order);
        (request["jsonrpc"], request["id"]) = (json!("2.0"), json!(1));
        stream.write_all(format!("{request}\n").as_bytes()).await.ok()?;
        let line = FramedRead::new(stream, LinesCodec::new_with_max_length(LONGEST_MESSAGE))
            .next()
            .await?
            .ok()?;
        serde_json::from_str::<Value>(&line).ok()
    };
    let response = timeout(DEADLINE, exchange)
        .await
        .with_context(|| format!("the run's process, {}, does not answer", owner.pid))?;
    let Some(response) = response.filter(|response| response["error"]["code"] != ENDING) else {
        return Ok(false);
    };
    if let Some(message) = response["error"]["message"].as_str() {
        bail!("{message}");
    }
    Ok(true)
}
