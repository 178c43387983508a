//! The middleware that the router runs on every request. It checks the origin, authenticates the
//! caller by token or webhook signature, applies the request limits and sets the security headers.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::ServerState;
use super::error::HttpError;
use crate::control::{Caller, Role, tokens};

/// Only our own files may run in the dashboard, and no other page may frame it.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
     img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn middleware(
    State(state): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = authorize(&state, request, next).await.into_response();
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
                .caller_with(token)?
                .ok_or(unauthorized("the token is wrong, or has been revoked"))?,
        ),
        (None, Some(_)) => None,
        (None, None) => {
            return Err(unauthorized("this needs the header `Authorization: Bearer TOKEN`"));
        }
    };
    if let Some(Caller::Person { role: Role::Viewer, .. }) =
        caller.as_ref().filter(|_| !is_read_only && path != "/rpc")
    {
        return Err(HttpError::new(StatusCode::FORBIDDEN, "a viewer's token can only look"));
    }
    caller
        .as_ref()
        .and_then(Caller::token)
        .map(|name| state.limits.count_request(name))
        .transpose()?;
    let (body, _memory) = state.limits.read_body(body, caller.is_some()).await?;
    let caller = match caller {
        Some(caller) => caller,
        None if is_valid_signature(&state.webhook_secret, &body, signature.unwrap_or_default()) => {
            state.limits.count_request(tokens::WEBHOOK)?;
            Caller::Person { token: Some(tokens::WEBHOOK.into()), role: Role::Operator }
        }
        None => return Err(unauthorized("the signature does not match the body")),
    };
    parts.extensions.insert(state.op_context(caller));
    parts.extensions.insert(body);
    Ok(next.run(Request::from_parts(parts, Body::empty())).await)
}

/// Returns a header's value. One that is not valid text becomes `?`, which matches nothing.
pub fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Returns the request's token. A browser cannot set headers on a WebSocket, so the token may also
/// come as the subprotocol `token.TOKEN`.
pub fn request_token(headers: &HeaderMap) -> Option<&str> {
    let bearer =
        header_text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer = bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let protocols = || {
        header_text(headers, header::SEC_WEBSOCKET_PROTOCOL)
            .into_iter()
            .flat_map(|list| list.split(','))
    };
    bearer.or_else(|| protocols().find_map(|protocol| protocol.trim().strip_prefix("token.")))
}

/// Returns why the request is rejected, if its `Host` or `Origin` header is not ours. Another site's
/// page can reach loopback, either under its own origin or by pointing its own name at it.
fn rejection_reason(
    host: &str,
    origin: Option<&str>,
    is_remote: bool,
    public_urls: &[String],
) -> Option<&'static str> {
    let is_own = |authority: Authority| {
        let ip = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || ip.is_ok_and(|ip| ip.is_loopback() || is_remote)
    };
    let is_public = public_urls
        .iter()
        .any(|url| url.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host)));
    if !is_public && (host.contains('@') || !host.parse().is_ok_and(is_own)) {
        return Some(
            "the `Host` header names another server\n\
             hint: behind a proxy, start the daemon with --public-url",
        );
    }
    let is_known = |origin: &str| {
        origin.strip_prefix("http://") == Some(host) || public_urls.iter().any(|url| url == origin)
    };
    origin.filter(|origin| !is_known(origin)).map(|_| {
        "the `Origin` header names another site\n\
         hint: behind a proxy, start the daemon with --public-url"
    })
}

/// Checks a signature in GitHub's format: `sha256=` and then the body's HMAC in hex.
fn is_valid_signature(secret: &str, body: &[u8], signature: &str) -> bool {
    let given = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok();
    mac.zip(given).is_some_and(|(mac, given)| mac.chain_update(body).verify_slice(&given).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_and_origins_pass() {
        let public = ["https://agents.example".to_owned()];
        let passes =
            |host, origin, is_remote| rejection_reason(host, origin, is_remote, &public).is_none();
        for host in ["127.0.0.1:80", "localhost:9", "LOCALHOST", "[::1]:80", "agents.example"] {
            assert!(
                passes(host, None, false) && passes(host, Some("https://agents.example"), false),
                "{host}"
            );
        }
        for host in [
            "",
            "other.example",
            "localhost.other.example",
            "127.0.0.1.other.example:80",
            "a@localhost",
            "192.0.2.1",
        ] {
            assert!(!passes(host, None, false), "{host}");
        }
        assert!(
            passes("192.0.2.1:80", Some("http://192.0.2.1:80"), true)
                && !passes("other.example", None, true)
        );
        for origin in [
            "null",
            "",
            "http://localhost:81",
            "http://localhost:80.other.example",
            "https://other.example",
        ] {
            assert!(!passes("localhost:80", Some(origin), false), "{origin}");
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
