//! The handlers of the REST routes under `/api/v1`, which the router calls. Each performs one
//! operation.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::error::HttpError;
use super::request_limits::check_value_count;
use super::state::ServerState;
use crate::ops::OpContext;
use crate::text;

pub type RestResult = Result<(StatusCode, Json<Value>), HttpError>;
pub type QueryParams = Query<HashMap<String, String>>;

impl ServerState {
    pub async fn respond(
        &self,
        status: StatusCode,
        context: OpContext,
        name: &'static str,
        params: Value,
    ) -> RestResult {
        Ok((status, Json(self.perform(context, name, params).await?)))
    }
}

pub async fn health() -> Json<Value> {
    Json(json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")}))
}

pub async fn runs(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
) -> RestResult {
    state.respond(StatusCode::OK, context, "runs", Value::Null).await
}

pub async fn status(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Path(run): Path<String>,
) -> RestResult {
    state.respond(StatusCode::OK, context, "status", json!({"run": run})).await
}

pub async fn events(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Path(run): Path<String>,
    Query(query): QueryParams,
) -> RestResult {
    let mut params = json!({"run": run});
    for (name, value) in query {
        let number =
            value.parse::<u64>().ok().filter(|_| ["since", "limit"].contains(&name.as_str()));
        params[name] = number
            .ok_or(HttpError::bad_request(
                "the query takes `since` and `limit`, each a number from 0",
            ))?
            .into();
    }
    state.respond(StatusCode::OK, context, "events", params).await
}

pub async fn sessions(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Query(query): QueryParams,
) -> RestResult {
    state.respond(StatusCode::OK, context, "sessions", json!(query)).await
}

/// Handles `POST /api/v1/runs`, which starts a run or, with `type: "message"`, sends a task a message.
pub async fn start_run_or_send_message(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Extension(body): Extension<Bytes>,
) -> RestResult {
    let body = str::from_utf8(&body)
        .map_err(|error| HttpError::bad_request(&format!("the body is not UTF-8: {error}")))?;
    check_value_count(body)?;
    let mut body: serde_json::Map<_, _> = serde_json::from_str(body).map_err(|error| {
        HttpError::bad_request(&format!(
            "the body is not a JSON object: {}",
            text::one_line(&error.to_string(), 200)
        ))
    })?;
    let kind = body.shift_remove("type");
    let body = Value::Object(body);
    match kind.as_ref().map(Value::as_str) {
        None | Some(Some("run")) => {
            state.respond(StatusCode::ACCEPTED, context, "run_start", body).await
        }
        Some(Some("message")) => {
            let conversation = &body["source"]["conversation"]["id"];
            let text = &body["payload"]["text"];
            if !conversation.is_string() || !text.is_string() {
                return Err(HttpError::bad_request(
                    "a message needs `source.conversation.id`, \
                     which reads RUN/TASK, and `payload.text`",
                ));
            }
            let params = json!({"conversation": conversation, "text": text, "id": id_field(&body)});
            state.respond(StatusCode::ACCEPTED, context, "message", params).await
        }
        Some(_) => {
            Err(HttpError::bad_request("`type` is \"run\", which is the default, or \"message\""))
        }
    }
}

/// The `id` of a JSON object, if it is a string or a number. The other fields take no memory.
pub fn id_of(json: &[u8]) -> serde_json::Result<Option<Value>> {
    #[derive(serde::Deserialize)]
    struct WithId<'a> {
        #[serde(borrow)]
        id: Option<&'a serde_json::value::RawValue>,
    }
    let id =
        serde_json::from_slice::<WithId>(json)?.id.filter(|id| !id.get().starts_with(['[', '{']));
    id.map(|id| serde_json::from_str(id.get())).transpose()
}

pub fn id_field(body: &Value) -> Option<String> {
    body["id"].as_str().map(Into::into).or(body["id"].as_number().map(ToString::to_string))
}

pub async fn no_route() -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, "there is no such route")
}

pub async fn wrong_method() -> HttpError {
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
}
