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

use super::error::HttpError;
use super::headers::request_token;
use super::json_rpc;
use super::state::ServerState;
use crate::ops::OpContext;

const MAX_MESSAGE_BYTES: usize = 8 << 20;
const MAX_CONCURRENT_CALLS: usize = 32;
const MAX_NOTIFICATIONS_PER_WRITE: usize = 256;
/// A client that reads nothing for this long is dropped. It can reconnect and catch up with `since`.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn upgrade(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, HttpError> {
    let permit = state
        .limits
        .websockets
        .clone()
        .try_acquire_owned()
        .map_err(|_| HttpError::too_many_requests("too many WebSockets are open"))?;
    let token = request_token(&headers).unwrap_or_default().to_owned();
    let upgrade = upgrade
        .protocols(["orchestrate"])
        .max_message_size(MAX_MESSAGE_BYTES)
        .read_buffer_size(4 << 10);
    Ok(upgrade.on_upgrade(move |socket| {
        serve_socket(state, context, token, socket).map(|_| drop(permit))
    }))
}

/// Serves the socket until the client goes away, which returns `None`, or its token is revoked.
async fn serve_socket(
    state: Arc<ServerState>,
    context: OpContext,
    token: String,
    mut socket: WebSocket,
) -> Option<()> {
    let name = context.caller.token().unwrap_or_default().to_owned();
    let methods = json_rpc::methods(state.clone(), context, true);
    let count_request = || state.limits.count_request(&name);
    let mut calls = FuturesUnordered::new();
    let mut notifications = SelectAll::new();
    let mut tokens = state.host.feeds.tokens.clone();
    let is_revoked = || matches!(state.host.authenticate(&token), Ok(None));
    loop {
        let outgoing: Vec<String> = tokio::select! {
            Ok(()) = tokens.changed() => if is_revoked() { break } else { continue },
            message = socket.recv(), if calls.len() < MAX_CONCURRENT_CALLS => {
                let Some(text) = message_text(message?.ok()?) else { continue };
                match count_request().and_then(|()| state.limits.reserve_for_message(&text)) {
                    _ if is_revoked() => break,
                    Err(error) => vec![json_rpc::rejection_response(&text, &error)],
                    Ok(memory) => {
                        let (methods, count_request) = (&methods, &count_request);
                        calls.push(async move {
                            let _memory = memory;
                            json_rpc::handle_request(methods, &text, count_request).await
                        });
                        continue;
                    }
                }
            }
            Some(reply) = calls.next() => {
                let json_rpc::RpcReply { json, notifications: more } = reply;
                notifications.extend(more.into_iter().map(as_stream));
                json.into_iter().collect()
            }
            Some(first) = notifications.next() => {
                let ready = std::iter::from_fn(|| notifications.next().now_or_never().flatten());
                [first].into_iter().chain(ready).take(MAX_NOTIFICATIONS_PER_WRITE).collect()
            }
        };
        let mut outgoing = stream::iter(outgoing).map(|json| Ok(Message::text(json)));
        timeout(SEND_TIMEOUT, socket.send_all(&mut outgoing)).await.ok()?.ok()?;
    }
    let close_frame =
        CloseFrame { code: close_code::POLICY, reason: "the token has been revoked".into() };
    timeout(SEND_TIMEOUT, socket.send(Message::Close(Some(close_frame)))).await.ok()?.ok()
}

/// Returns the text of a data message, and `None` for a control message such as a ping.
fn message_text(message: Message) -> Option<String> {
    matches!(message, Message::Text(_) | Message::Binary(_))
        .then(|| String::from_utf8_lossy(&message.into_data()).into_owned())
}

fn as_stream(mut notifications: mpsc::Receiver<Box<RawValue>>) -> impl Stream<Item = String> {
    stream::poll_fn(move |context| notifications.poll_recv(context))
        .map(|json| Box::<str>::from(json).into())
}
