//! The proxy and the resolver through which a sandbox reaches other hosts. They run in the process that owns the
//! run, and `process` starts them for each confined launch.
//!
//! Most programs use the HTTP proxy, since their variables name it. The others look a name up and then connect
//! directly. The supervisor sends their lookups to the resolver, and asks the proxy whether each connection is allowed.

mod addresses;
mod dns;
mod host_filter;
mod proxy;
mod upstream;

use std::ffi::OsString;
use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use tokio::task::JoinSet;

pub use addresses::{DestinationKind, GATEWAY_IP, GatewayPorts, PROXY_ADDRESS};
pub use host_filter::{HostFilter, HostLog, HostRequest, UnknownHosts};
pub use proxy::connect_permission_request;

/// Serves one process tree, until it is dropped.
#[derive(Debug)]
pub struct Gateway {
    ports: GatewayPorts,
    _servers: JoinSet<()>,
}

impl Gateway {
    pub fn start(filter: &Arc<HostFilter>) -> io::Result<Self> {
        let (listener, socket) =
            (TcpListener::bind((GATEWAY_IP, 0))?, UdpSocket::bind((GATEWAY_IP, 0))?);
        listener.set_nonblocking(true)?;
        socket.set_nonblocking(true)?;
        let ports = GatewayPorts {
            proxy: listener.local_addr()?.port(),
            dns: socket.local_addr()?.port(),
            users_proxies: upstream::local_ports(),
        };
        let mut servers = JoinSet::new();
        servers.spawn(proxy::serve(listener.try_into()?, filter.clone(), ports.clone()));
        servers.spawn(dns::serve(socket.try_into()?, filter.clone()));
        Ok(Self { ports, _servers: servers })
    }

    pub fn ports(&self) -> &GatewayPorts {
        &self.ports
    }

    /// The variables that send a program to the proxy for every host but loopback.
    pub fn variables() -> Vec<(String, OsString)> {
        Self::variables_for(PROXY_ADDRESS.port())
    }

    /// Like [`Self::variables`], but with the real port, for a program whose connections no supervisor redirects.
    pub fn variables_without_supervisor(&self) -> Vec<(String, OsString)> {
        Self::variables_for(self.ports.proxy)
    }

    fn variables_for(port: u16) -> Vec<(String, OsString)> {
        let proxy = format!("http://{GATEWAY_IP}:{port}");
        let direct = "localhost,.localhost,127.0.0.1,::1,0.0.0.0";
        let both_cases = |(name, value): (&str, &str)| {
            [name.to_ascii_uppercase(), name.into()].map(|name| (name, value.into()))
        };
        let variables = [("http_proxy", &*proxy), ("https_proxy", &proxy), ("no_proxy", direct)];
        variables.into_iter().flat_map(both_cases).collect()
    }
}
