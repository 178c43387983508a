//! The middleware that the router runs on every request. It checks the origin, authenticates the
//! caller by token or webhook signature, applies the request limits and sets the security headers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;

use super::error::HttpError;
use super::headers::{header_text, request_token};
use super::origin_check::rejection_reason;
use super::request_limits::{MAX_CALL_BYTES, MAX_WEBHOOK_BYTES};
use super::state::ServerState;
use super::webhook::is_valid_signature;
use crate::daemon::tokens;
use crate::ipc::{OpCaller, TokenRole};

/// Only our own files may run in the dashboard, and no other page may frame it.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
     img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn middleware(
    State(state): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> Response {
    let handling = AssertUnwindSafe(authorize(&state, request, next)).catch_unwind();
    let panicked = |_| {
        Err(HttpError::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the daemon failed while it was answering",
        ))
    };
    let mut response = handling.await.unwrap_or_else(panicked).into_response();
    // Axum rejects a bad path or upgrade in plain text. Turn that into our JSON error.
    let is_plain = header_text(response.headers(), header::CONTENT_TYPE)
        .is_some_and(|it| it.starts_with("text/plain"));
    if response.status().is_client_error() && is_plain {
        let status = response.status();
        let reason = axum::body::to_bytes(response.into_body(), 1000).await;
        response = HttpError::new(status, &String::from_utf8_lossy(&reason.unwrap_or_default()))
            .into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Runs the handler if the request is allowed. The handler finds the caller's `OpContext` and the
/// body among the request's extensions.
async fn authorize(
    state: &ServerState,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let (mut parts, body) = request.into_parts();
    let host = header_text(&parts.headers, header::HOST);
    let origin = header_text(&parts.headers, header::ORIGIN);
    if let Some(rejection_reason) =
        rejection_reason(host.unwrap_or_default(), origin, state.is_remote, &state.public_urls)
    {
        return Err(HttpError::new(StatusCode::FORBIDDEN, rejection_reason));
    }
    let path = parts.uri.path();
    let is_read_only = [Method::GET, Method::HEAD].contains(&parts.method);
    if is_read_only && (path == "/" || path == "/api/v1/health" || path.starts_with("/assets/")) {
        return Ok(next.run(Request::from_parts(parts, Body::empty())).await);
    }
    let is_webhook = parts.method == Method::POST && path.starts_with("/api/v1/webhooks/");
    let signature = header_text(&parts.headers, HeaderName::from_static("x-hub-signature-256"))
        .filter(|_| is_webhook);
    let unauthorized = |reason| HttpError::new(StatusCode::UNAUTHORIZED, reason);
    let caller = match (request_token(&parts.headers), signature) {
        (Some(token), _) => Some(
            state
                .host
                .authenticate(token)?
                .ok_or(unauthorized("the token is wrong, or has been revoked"))?,
        ),
        (None, Some(_)) => None,
        (None, None) => {
            return Err(unauthorized("this needs the header `Authorization: Bearer TOKEN`"));
        }
    };
    if let Some(OpCaller::Person { role: TokenRole::Viewer, .. }) =
        caller.as_ref().filter(|_| !is_read_only && path != "/rpc")
    {
        return Err(HttpError::new(StatusCode::FORBIDDEN, "a viewer's token can only look"));
    }
    caller
        .as_ref()
        .and_then(OpCaller::token)
        .map(|name| state.limits.count_request(name))
        .transpose()?;
    let max_bytes = if is_webhook { MAX_WEBHOOK_BYTES } else { MAX_CALL_BYTES };
    let (body, _memory) = state.limits.read_body(body, max_bytes, caller.is_some()).await?;
    let caller = match caller {
        Some(caller) => caller,
        None if is_valid_signature(&state.webhook_secret, &body, signature.unwrap_or_default()) => {
            state.limits.count_request(tokens::WEBHOOK)?;
            OpCaller::Person { token: Some(tokens::WEBHOOK.into()), role: TokenRole::Operator }
        }
        None => return Err(unauthorized("the signature does not match the body")),
    };
    parts.extensions.insert(state.op_context(caller));
    parts.extensions.insert(body);
    Ok(next.run(Request::from_parts(parts, Body::empty())).await)
}
