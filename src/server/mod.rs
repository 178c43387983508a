//! The daemon's HTTP front end: the operations of `ops` over REST, JSON-RPC and WebSocket, and the
//! dashboard. The `serve` command of `cli` calls it.

mod assets;
mod auth;
#[cfg(test)]
mod dashboard_types;
mod error;
mod headers;
mod json_rpc;
mod listener;
mod origin_check;
mod request_limits;
mod rest;
mod routes;
mod serve;
mod state;
mod webhook;
mod websocket;

pub use serve::{ServerSettings, serve};
