//! Reads values from request headers, for `auth`, `webhook` and `websocket`.

use axum::http::{HeaderMap, HeaderName, header};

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
