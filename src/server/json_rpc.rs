//! JSON-RPC at `/rpc`: every operation under its own name and, over a WebSocket, the subscriptions
//! too. The router calls it for a POST, and `websocket` calls it for each message.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jsonrpsee::types::{ErrorObjectOwned, Params};
use jsonrpsee::{Methods, PendingSubscriptionSink, RpcModule};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::error::HttpError;
use super::request_limits::check_value_count;
use super::rest::id_of;
use super::state::ServerState;
use crate::ipc::InputContext;
use crate::ops::{CATALOG, OpContext};

const MAX_BATCH_CALLS: usize = 100;
/// Once the responses to a batch are this large, its other calls are refused.
const MAX_BATCH_RESPONSE_BYTES: usize = 8 << 20;
/// How many notifications of one subscription may wait for a slow client.
const MAX_QUEUED_NOTIFICATIONS: usize = 256;

/// The topic, the methods that begin and end a subscription, and the method of its notifications.
const SUBSCRIPTIONS: [[&str; 4]; 4] = [
    ["events", "events_subscribe", "events_unsubscribe", "event"],
    ["status", "status_subscribe", "status_unsubscribe", "status"],
    ["transcript", "transcript_subscribe", "transcript_unsubscribe", "transcript"],
    ["changes", "changes_subscribe", "changes_unsubscribe", "changes"],
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SubscriptionParams {
    run: Option<String>,
    task: Option<String>,
    since: u64,
}

pub struct RpcReply {
    /// The response. Absent when the request was a notification.
    pub json: Option<String>,
    /// One receiver for each subscription that the request opened.
    pub notifications: Vec<mpsc::Receiver<Box<RawValue>>>,
}

impl RpcReply {
    fn without_notifications(json: String) -> Self {
        Self { json: Some(json), notifications: Vec::new() }
    }
}

pub fn methods(state: Arc<ServerState>, context: OpContext, with_subscriptions: bool) -> Methods {
    let mut module = RpcModule::new((state, context));
    for name in CATALOG.iter().map(|listing| listing.name) {
        let registered = module.register_async_method(name, move |params, shared, _| async move {
            Ok::<_, ErrorObjectOwned>(
                shared.0.perform(shared.1.clone(), name, named_params(&params)?).await?,
            )
        });
        registered.expect("each operation has a name of its own");
    }
    for [topic, begin, end, notification] in SUBSCRIPTIONS {
        let registered = match with_subscriptions {
            true => module.register_subscription(
                begin,
                notification,
                end,
                move |params, pending, shared, _| async move {
                    subscribe(&shared.0, &shared.1, topic, params, pending).await
                },
            ),
            false => module.register_method(begin, |_, _, _| {
                Err::<(), ErrorObjectOwned>(
                    HttpError::new(StatusCode::BAD_REQUEST, "a subscription needs a WebSocket")
                        .into(),
                )
            }),
        };
        registered.expect("no operation has a subscription's name");
    }
    module.into()
}

/// Returns the parameters as an object. Some clients can only send a list, so an empty list and a
/// list that holds only the object are accepted too.
fn named_params(params: &Params) -> Result<Value, ErrorObjectOwned> {
    Ok(match params.parse()? {
        Value::Array(mut list) if list.len() < 2 => list.pop().unwrap_or_default(),
        params => params,
    })
}

async fn subscribe(
    state: &ServerState,
    context: &OpContext,
    topic: &'static str,
    params: Params<'static>,
    pending: PendingSubscriptionSink,
) -> jsonrpsee::core::SubscriptionResult {
    let opening = async {
        let permit = state
            .limits
            .subscriptions
            .clone()
            .try_acquire_owned()
            .map_err(|_| HttpError::too_many_requests("too many subscriptions are open"))?;
        let requested =
            serde_json::from_value::<Option<SubscriptionParams>>(named_params(&params)?)
                .invalid_input()?;
        let SubscriptionParams { run, task, since } = requested.unwrap_or_default();
        Ok::<_, ErrorObjectOwned>((permit, context.subscribe(topic, run, task, since).await?))
    };
    let (_permit, mut subscription) = match opening.await {
        Ok(opened) => opened,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    loop {
        let items = tokio::select! {
            items = subscription.next() => items.map_err(|error| error.to_string())?,
            () = sink.closed() => return Ok(()),
        };
        for item in items {
            sink.send((*item).to_owned()).await?;
        }
    }
}

/// Answers one request, or a batch. `count_request` is called for each call beyond the first.
pub async fn handle_request(
    methods: &Methods,
    request: &[u8],
    count_request: impl Fn() -> Result<(), HttpError>,
) -> RpcReply {
    let text = match serde_json::from_slice::<&RawValue>(request) {
        Ok(json) => json.get(),
        Err(error) => {
            let message = format!("this is not valid JSON: {error}");
            return RpcReply::without_notifications(error_response(None, -32700, &message));
        }
    };
    if let Err(error) = check_value_count(text) {
        return RpcReply::without_notifications(rejection_response(request, &error));
    }
    let mut notifications = Vec::new();
    let json = match serde_json::from_str::<Vec<&RawValue>>(text) {
        Err(_) => call(methods, text, &mut notifications).await,
        Ok(batch) if !(1..=MAX_BATCH_CALLS).contains(&batch.len()) => {
            Some(error_response(None, -32600, "a batch has 1 to 100 calls"))
        }
        Ok(batch) => match (1..batch.len()).try_for_each(|_| count_request()) {
            Ok(()) => call_each(methods, &batch, &mut notifications).await,
            Err(error) => Some(rejection_response(request, &error)),
        },
    };
    RpcReply { json, notifications }
}

async fn call_each(
    methods: &Methods,
    batch: &[&RawValue],
    notifications: &mut Vec<mpsc::Receiver<Box<RawValue>>>,
) -> Option<String> {
    let mut responses = Vec::<String>::new();
    for request in batch.iter().map(|request| request.get()) {
        let has_room = responses.iter().map(String::len).sum::<usize>() < MAX_BATCH_RESPONSE_BYTES;
        if has_room {
            responses.extend(call(methods, request, notifications).await);
        } else {
            let reason = "the batch's results have passed 8 MiB, so this call was not made";
            let error = HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason);
            responses.push(rejection_response(request.as_bytes(), &error));
        }
    }
    (!responses.is_empty()).then(|| format!("[{}]", responses.join(",")))
}

async fn call(
    methods: &Methods,
    request: &str,
    notifications: &mut Vec<mpsc::Receiver<Box<RawValue>>>,
) -> Option<String> {
    if let Ok((response, more)) = methods.raw_json_request(request, MAX_QUEUED_NOTIFICATIONS).await
    {
        notifications.extend(Some(more).filter(|more| !more.is_closed() || !more.is_empty()));
        return Some(response.get().into());
    }
    // jsonrpsee rejects a notification, which has no id. Call it again with a null id and drop the response.
    let mut fields =
        serde_json::from_str::<serde_json::Map<String, Value>>(request).unwrap_or_default();
    let id = fields.insert("id".into(), Value::Null);
    match id.is_none()
        && methods.raw_json_request(&Value::Object(fields).to_string(), 1).await.is_ok()
    {
        true => None,
        false => Some(error_response(
            id,
            -32600,
            "a call has `jsonrpc`: \"2.0\", `method`, `params` and `id`",
        )),
    }
}

/// Builds the error response for a request that is rejected before it is run.
pub fn rejection_response(request: &[u8], error: &HttpError) -> String {
    let id = request
        .trim_ascii_start()
        .starts_with(b"{")
        .then(|| id_of(request).ok())
        .flatten()
        .flatten();
    error_response(id, error.rpc_code(), &error.reason)
}

fn error_response(id: Option<Value>, code: i32, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}).to_string()
}

pub async fn post(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Extension(body): Extension<Bytes>,
) -> Response {
    let token = context.caller.token().unwrap_or_default().to_owned();
    let reply = handle_request(&methods(state.clone(), context, false), &body, || {
        state.limits.count_request(&token)
    })
    .await;
    match reply.json {
        Some(json) => {
            (http_status(&json), [(header::CONTENT_TYPE, "application/json")], json).into_response()
        }
        None => StatusCode::NO_CONTENT.into_response(),
    }
}

/// Chooses the HTTP status. A call that was understood and allowed gets 200, even if it was then refused.
fn http_status(response: &str) -> StatusCode {
    #[derive(Deserialize)]
    struct ErrorResponse {
        error: ErrorObjectOwned,
    }
    match serde_json::from_str::<ErrorResponse>(response).map(|response| response.error.code()) {
        Ok(-32700 | -32600) => StatusCode::BAD_REQUEST,
        Ok(-32603) => StatusCode::INTERNAL_SERVER_ERROR,
        Ok(403) => StatusCode::FORBIDDEN,
        Ok(413) => StatusCode::PAYLOAD_TOO_LARGE,
        Ok(429) => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::OK,
    }
}
