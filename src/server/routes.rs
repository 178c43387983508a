//! The daemon's table of HTTP routes, which `serve` builds once.

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use super::state::ServerState;
use super::{assets, auth, json_rpc, rest, webhook, websocket};

pub fn routes(state: Arc<ServerState>) -> Router {
    Router::new()
        .route("/", get(assets::index))
        .route("/assets/{*name}", get(assets::file))
        .route("/rpc", post(json_rpc::post).get(websocket::upgrade))
        .route("/api/v1/health", get(rest::health))
        .route("/api/v1/runs", get(rest::runs).post(rest::start_run_or_send_message))
        .route("/api/v1/runs/{id}", get(rest::status))
        .route("/api/v1/runs/{id}/events", get(rest::events))
        .route("/api/v1/sessions", get(rest::sessions))
        .route("/api/v1/webhooks/{*name}", post(webhook::receive))
        .fallback(rest::no_route)
        .method_not_allowed_fallback(rest::wrong_method)
        .layer(axum::middleware::from_fn_with_state(state.clone(), auth::middleware))
        .with_state(state)
}
