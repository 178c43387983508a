//! The daemon's HTTP front end: the operations of `ops` over REST, JSON-RPC and WebSocket, and the
//! dashboard. The `serve` command of `cli` calls it.

mod assets;
mod auth;
mod error;
mod json_rpc;
mod listener;
mod request_limits;
mod rest;
mod websocket;

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::{get, post};
use serde_json::Value;

use error::HttpError;

use crate::control::{Address, Caller, Desk, Host, Hosting, Limits, Project};
use crate::remote::{Nats, Roll};
use crate::store::short_temp_dir;

pub struct ServerSettings {
    pub ip: IpAddr,
    /// If absent, the previous daemon's port is used when it is free, or else any port.
    pub port: Option<u16>,
    /// The origins under which a proxy offers the daemon.
    pub public_urls: Vec<String>,
    pub webhook_secret_file: Option<PathBuf>,
    pub agents_file: Option<PathBuf>,
    pub limits: Limits,
    pub nats: Option<Nats>,
}

/// The state that all request handlers share.
struct ServerState {
    project: Project,
    host: Arc<Host>,
    /// Whether it listens beyond loopback.
    is_remote: bool,
    public_urls: Vec<String>,
    webhook_secret: String,
    limits: request_limits::RequestLimits,
}

impl ServerState {
    fn op_context(&self, caller: Caller) -> Desk {
        Desk { host: Some(self.host.clone()), ..Desk::new(self.project.clone(), caller) }
    }

    /// Performs the operation `name`. One that does not wait is spawned, so that its change is finished
    /// even if the client hangs up.
    async fn perform(
        &self,
        context: Desk,
        name: &'static str,
        params: Value,
    ) -> Result<Value, HttpError> {
        let permit = self
            .limits
            .calls
            .clone()
            .try_acquire_owned()
            .map_err(|_| HttpError::too_many_requests("too many calls are in progress"))?;
        let is_quick = !crate::control::ops::may_wait(&params);
        let call = async move {
            let outcome = context.perform_named(name, params).await;
            drop(permit);
            outcome
        };
        Ok(if is_quick {
            tokio::spawn(call).await.map_err(anyhow::Error::from)?
        } else {
            call.await
        }?)
    }
}

/// Serves until a signal arrives. `announce` is called with the address and the token once both work.
pub async fn serve(
    project: Project,
    settings: ServerSettings,
    announce: impl FnOnce(&Address, &str),
) -> Result<()> {
    let lock = Rc::new(project.take_tenure()?);
    let token = project.daemon_token()?;
    let webhook_secret = match &settings.webhook_secret_file {
        Some(file) => std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?
            .trim()
            .into(),
        None => token.clone(),
    };
    ensure!(!webhook_secret.is_empty(), "the webhook secret is empty");
    if let Some(nats) = &settings.nats {
        Roll::call(nats).await?;
    }
    let listener = bind(&settings, lock.predecessor.as_ref())?;
    let local = listener.local_addr()?;
    let temp = short_temp_dir("orchestrate-daemon-")?;
    let reachable = if local.ip().is_unspecified() {
        SocketAddr::from(([127, 0, 0, 1], local.port()))
    } else {
        local
    };
    let socket = temp.path().join("control");
    let address = Address {
        version: 1,
        pid: std::process::id(),
        url: format!("http://{reachable}"),
        port: local.port(),
        socket,
        checkout: project.checkout_name(),
    };

    let (host, hosting) = Hosting::open(
        &project,
        lock.clone(),
        settings.limits,
        settings.nats,
        settings.agents_file,
        &address.socket,
    )?;
    let is_remote = !settings.ip.is_loopback();
    let public_urls = settings.public_urls;
    let state = ServerState {
        project,
        host,
        is_remote,
        public_urls,
        webhook_secret,
        limits: Default::default(),
    };
    listener::spawn_thread(listener, routes(Arc::new(state)))?;
    lock.publish(&address)?;
    announce(&address, &token);
    hosting.await
}

/// Binds the given port. With none, it prefers the previous daemon's, so that old links keep working.
fn bind(
    ServerSettings { ip, port, .. }: &ServerSettings,
    predecessor: Option<&Address>,
) -> Result<TcpListener> {
    let on_previous_port = predecessor
        .filter(|_| port.is_none())
        .and_then(|last| TcpListener::bind((*ip, last.port)).ok());
    let address = SocketAddr::new(*ip, port.unwrap_or(0));
    let listener = on_previous_port.map_or_else(|| TcpListener::bind(address), Ok);
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn routes(state: Arc<ServerState>) -> Router {
    Router::new()
        .route("/", get(assets::index))
        .route("/assets/{*name}", get(assets::file))
        .route("/rpc", post(json_rpc::post).get(websocket::upgrade))
        .route("/api/v1/health", get(rest::health))
        .route("/api/v1/runs", get(rest::runs).post(rest::start_run_or_send_message))
        .route("/api/v1/runs/{id}", get(rest::status))
        .route("/api/v1/runs/{id}/events", get(rest::events))
        .route("/api/v1/sessions", get(rest::sessions))
        .route("/api/v1/webhooks/{*name}", post(rest::webhook))
        .fallback(rest::no_route)
        .method_not_allowed_fallback(rest::wrong_method)
        .layer(axum::middleware::from_fn_with_state(state.clone(), auth::middleware))
        .with_state(state)
}
