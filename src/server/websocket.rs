//! Serves JSON-RPC over one WebSocket: runs its calls concurrently, and sends notifications as fast
//! as the client reads them. The router calls it for `GET /rpc`.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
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
use super::request_limits::MAX_CALL_BYTES;
use super::state::ServerState;
use crate::ops::OpContext;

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
        .max_message_size(MAX_CALL_BYTES)
        .read_buffer_size(4 << 10);
    Ok(upgrade.on_upgrade(move |socket| {
        serve_socket(state, context, token, socket).map(|_| drop(permit))
    }))
}

/// Serves the socket until the client goes away, which returns `None`, or we close it.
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
    let revoked =
        CloseFrame { code: close_code::POLICY, reason: "the token has been revoked".into() };
    let mut buffer_memory = None;
    let close_frame = loop {
        let outgoing: Vec<String> = tokio::select! {
            Ok(()) = tokens.changed() => if is_revoked() { break revoked } else { continue },
            message = socket.recv(), if calls.len() < MAX_CONCURRENT_CALLS => {
                let Some(request) = message_data(message?.ok()?) else { continue };
                // Only closing the socket frees its buffer.
                if let Err(error) = state.limits.grow_socket_buffer(&mut buffer_memory, &request) {
                    break CloseFrame { code: close_code::AGAIN, reason: error.reason.into() };
                }
                match count_request().and_then(|()| state.limits.reserve_for_message(&request)) {
                    _ if is_revoked() => break revoked,
                    Err(error) => vec![json_rpc::rejection_response(&request, &error)],
                    Ok(memory) => {
                        let (methods, count_request) = (&methods, &count_request);
                        calls.push(async move {
                            let _memory = memory;
                            json_rpc::handle_request(methods, &request, count_request).await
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
    };
    timeout(SEND_TIMEOUT, socket.send(Message::Close(Some(close_frame)))).await.ok()?.ok()
}

/// Returns the content of a data message, and `None` for a control message such as a ping.
fn message_data(message: Message) -> Option<Bytes> {
    matches!(message, Message::Text(_) | Message::Binary(_)).then(|| message.into_data())
}

fn as_stream(mut notifications: mpsc::Receiver<Box<RawValue>>) -> impl Stream<Item = String> {
    stream::poll_fn(move |context| notifications.poll_recv(context))
        .map(|json| Box::<str>::from(json).into())
}
