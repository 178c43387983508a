//! Serves JSON-RPC over one WebSocket: runs its calls concurrently, and sends notifications as fast
//! as the client reads them. The router calls it for `GET /rpc`.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::stream::{self, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, SinkExt, Stream, StreamExt};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::problem::Problem;
use super::{Daemon, gate, rpc};
use crate::control::Desk;

const LONGEST_MESSAGE: usize = 8 << 20;
const MOST_CALLS: usize = 32;
const MOST_IN_ONE_WRITE: usize = 256;
/// A client that reads nothing for this long is dropped. It can reconnect and catch up with `since`.
const STALL: Duration = Duration::from_secs(60);

pub async fn upgrade(
    State(daemon): State<Arc<Daemon>>,
    Extension(desk): Extension<Desk>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    let place = daemon
        .limits
        .websockets
        .clone()
        .try_acquire_owned()
        .map_err(|_| Problem::too_many("too many WebSockets are open"))?;
    let token = gate::token_in(&headers).unwrap_or_default().to_owned();
    let upgrade = upgrade
        .protocols(["orchestrate"])
        .max_message_size(LONGEST_MESSAGE)
        .read_buffer_size(4 << 10);
    Ok(upgrade.on_upgrade(move |socket| converse(daemon, desk, token, socket).map(|_| drop(place))))
}

/// Serves the socket until the client goes away, which returns `None`, or its token is revoked.
async fn converse(
    daemon: Arc<Daemon>,
    desk: Desk,
    token: String,
    mut socket: WebSocket,
) -> Option<()> {
    let name = desk.caller.token().unwrap_or_default().to_owned();
    let methods = rpc::methods(daemon.clone(), desk, true);
    let charge = || daemon.limits.charge(&name);
    let mut calls = FuturesUnordered::new();
    let mut notifications = SelectAll::new();
    let mut tokens = daemon.host.feeds.tokens.clone();
    let is_revoked = || matches!(daemon.host.caller_with(&token), Ok(None));
    loop {
        let outgoing: Vec<String> = tokio::select! {
            Ok(()) = tokens.changed() => if is_revoked() { break } else { continue },
            message = socket.recv(), if calls.len() < MOST_CALLS => {
                let Some(text) = text_of(message?.ok()?) else { continue };
                match charge() {
                    _ if is_revoked() => break,
                    Err(problem) => vec![rpc::refusal(&text, &problem)],
                    Ok(()) => {
                        let (methods, charge) = (&methods, &charge);
                        calls.push(async move { rpc::answer(methods, &text, charge).await });
                        continue;
                    }
                }
            }
            Some(reply) = calls.next() => {
                let rpc::Reply { json, notifications: more } = reply;
                notifications.extend(more.into_iter().map(as_stream));
                json.into_iter().collect()
            }
            Some(first) = notifications.next() => {
                let ready = std::iter::from_fn(|| notifications.next().now_or_never().flatten());
                [first].into_iter().chain(ready).take(MOST_IN_ONE_WRITE).collect()
            }
        };
        let mut outgoing = stream::iter(outgoing).map(|json| Ok(Message::text(json)));
        timeout(STALL, socket.send_all(&mut outgoing)).await.ok()?.ok()?;
    }
    let farewell =
        CloseFrame { code: close_code::POLICY, reason: "the token has been revoked".into() };
    timeout(STALL, socket.send(Message::Close(Some(farewell)))).await.ok()?.ok()
}

/// Returns the text of a data message, and `None` for a control message such as a ping.
fn text_of(message: Message) -> Option<String> {
    matches!(message, Message::Text(_) | Message::Binary(_))
        .then(|| String::from_utf8_lossy(&message.into_data()).into_owned())
}

fn as_stream(mut notifications: mpsc::Receiver<Box<RawValue>>) -> impl Stream<Item = String> {
    stream::poll_fn(move |context| notifications.poll_recv(context))
        .map(|json| Box::<str>::from(json).into())
}
