//! Receives webhooks at `/api/v1/webhooks/NAME`. `auth` calls it to check a signature, and the router
//! to pass the delivery on as the `webhook` operation.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::{Extension, Json};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use super::error::HttpError;
use super::headers::header_text;
use super::rest::{QueryParams, RestResult, id_field, id_of};
use super::state::ServerState;
use crate::ops::OpContext;

pub async fn receive(
    State(state): State<Arc<ServerState>>,
    Extension(context): Extension<OpContext>,
    Path(name): Path<String>,
    Query(query): QueryParams,
    headers: HeaderMap,
    Extension(body): Extension<Bytes>,
) -> RestResult {
    if query.keys().any(|name| name != "run") {
        return Err(HttpError::bad_request("the query takes only `run`"));
    }
    let header = |name| header_text(&headers, HeaderName::from_static(name));
    // GitHub sends this when a webhook is set up. It is not the event that a task waits for.
    if header("x-github-event") == Some("ping") {
        return Ok((StatusCode::OK, Json(json!({"status": "ok"}))));
    }
    let says_json = header("content-type").is_some_and(|it| it.starts_with("application/json"));
    let parsed = id_of(&body);
    if let Some(error) =
        parsed.as_ref().err().filter(|error| says_json && !body.is_empty() && !error.is_data())
    {
        return Err(HttpError::bad_request(&format!("the body is not valid JSON: {error}")));
    }
    let id = header("idempotency-key").or(header("x-github-delivery")).map(str::to_owned);
    let id = id.or(parsed.ok().and_then(|id| id_field(&json!({"id": id}))));
    let body = text_of_both_ends(body.trim_ascii());
    let params = json!({"name": name, "body": body, "run": query.get("run"), "id": id});
    state.respond(StatusCode::ACCEPTED, context, "webhook", params).await
}

/// A task is shown only the start and the end of a long body, so its middle need not be decoded or copied.
fn text_of_both_ends(body: &[u8]) -> String {
    const END_BYTES: usize = 64 << 10;
    let (start, rest) = body.split_at(body.len().min(END_BYTES));
    let end = &rest[rest.len().saturating_sub(END_BYTES)..];
    String::from_utf8_lossy(&[start, end].concat()).into_owned()
}

/// Checks a signature in GitHub's format: `sha256=` and then the body's HMAC in hex.
pub fn is_valid_signature(secret: &str, body: &[u8], signature: &str) -> bool {
    let given = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok();
    mac.zip(given).is_some_and(|(mac, given)| mac.chain_update(body).verify_slice(&given).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::truncate_middle;

    #[test]
    fn a_task_is_shown_the_same_as_from_the_whole_body() {
        for count in [0, 10, 10_000, 100_000] {
            let body: String = (0..count).map(|number| format!("é{number}日")).collect();
            let shown = truncate_middle(&text_of_both_ends(body.as_bytes()), 16 << 10);
            assert!(shown == truncate_middle(&body, 16 << 10), "{count}");
        }
    }

    /// The example in GitHub's documentation of webhooks.
    #[test]
    fn a_signature_is_checked_as_github_makes_it() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(is_valid_signature("It's a Secret to Everybody", b"Hello, World!", signature));
        assert!(!is_valid_signature("It's a Secret to Everybody", b"Hello, World?", signature));
        assert!(!is_valid_signature(
            "It's a Secret to Everybody",
            b"Hello, World!",
            &signature[..39]
        ));
    }
}
