//! Starts the daemon: takes its lock, binds the port, starts the HTTP thread, publishes the address
//! and then hosts runs until it is stopped. Called by the `serve` command of `cli`.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::listener;
use super::routes::routes;
use super::state::ServerState;
use crate::cluster::{Nats, WorkerDiscovery};
use crate::config::read_text;
use crate::daemon::{self, DaemonAddress, RunLimits};
use crate::host::RunHost;
use crate::ipc::InputContext;
use crate::project::Project;
use crate::store::short_temp_dir;

pub struct ServerSettings {
    pub ip: IpAddr,
    /// If absent, the previous daemon's port is used when it is free, or else any port.
    pub port: Option<u16>,
    /// The origins under which a proxy offers the daemon.
    pub public_urls: Vec<String>,
    pub webhook_secret_file: Option<PathBuf>,
    pub agents_file: Option<PathBuf>,
    pub limits: RunLimits,
    pub nats: Option<Nats>,
}

/// Serves until a signal arrives. `announce` is called with the address and the token once both work.
pub async fn serve(
    project: Project,
    settings: ServerSettings,
    announce: impl FnOnce(&DaemonAddress, &str),
) -> Result<()> {
    crate::process::allocator::give_back_large_buffers();
    let lock = Rc::new(daemon::lock(&project)?);
    let token = daemon::owner_token(&project)?;
    let webhook_secret = match &settings.webhook_secret_file {
        Some(file) => read_text(file)
            .with_context(|| format!("cannot read {}", file.display()))
            .invalid_input()?
            .trim()
            .into(),
        None => token.clone(),
    };
    ensure!(!webhook_secret.is_empty(), "the webhook secret is empty");
    if let Some(nats) = &settings.nats {
        WorkerDiscovery::discover(nats).await.invalid_input()?;
    }
    let listener = bind(&settings, lock.previous_address.as_ref()).invalid_input()?;
    let local = listener.local_addr()?;
    let temp = short_temp_dir("orchestrate-daemon-")?;
    let reachable = if local.ip().is_unspecified() {
        SocketAddr::from(([127, 0, 0, 1], local.port()))
    } else {
        local
    };
    let socket = temp.path().join("control");
    let address = DaemonAddress {
        version: 1,
        pid: std::process::id(),
        url: format!("http://{reachable}"),
        port: local.port(),
        socket,
        checkout: daemon::checkout_name(&project),
    };

    let (host, hosting) = RunHost::open(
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
    previous_address: Option<&DaemonAddress>,
) -> Result<TcpListener> {
    let on_previous_port = previous_address
        .filter(|_| port.is_none())
        .and_then(|last| TcpListener::bind((*ip, last.port)).ok());
    let address = SocketAddr::new(*ip, port.unwrap_or(0));
    let listener = on_previous_port.map_or_else(|| TcpListener::bind(address), Ok);
    listener.with_context(|| format!("cannot listen on {address}"))
}
