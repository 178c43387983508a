//! An HTTP proxy that passes on the requests to open hosts. It never looks inside TLS.
//! Confined programs use it, and the supervisor asks it whether a direct connection is allowed.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, PROXY_AUTHORIZATION};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::addresses::{DestinationKind, GatewayPorts};
use super::host_filter::{HostFilter, normalize_host};
use super::upstream;

/// A connection takes two of the run's file descriptors. Further connections are closed at once.
const MAX_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried too, as where IPv6 is broken.
const ADDRESS_HEAD_START: Duration = Duration::from_millis(250);

/// Starts the path at which the supervisor asks about a direct connection.
const CONNECT_PERMISSION_PATH: &str = "/may-connect/";

/// The request with which the supervisor asks about `address`. The status 200 means yes.
pub fn connect_permission_request(address: IpAddr) -> String {
    format!("GET {CONNECT_PERMISSION_PATH}{} HTTP/1.0\r\n\r\n", address.to_canonical())
}

#[derive(Clone)]
struct ProxyConnection {
    filter: Arc<HostFilter>,
    ports: GatewayPorts,
    /// It is shared because a tunnel outlives the request that opened it, and still counts as a connection.
    _permit: Arc<OwnedSemaphorePermit>,
}

pub(super) async fn serve(listener: TcpListener, filter: Arc<HostFilter>, ports: GatewayPorts) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // We are out of file descriptors, and trying again at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
        let _ = stream.set_nodelay(true);
        let connection = ProxyConnection {
            filter: filter.clone(),
            ports: ports.clone(),
            _permit: permit.into(),
        };
        let service = service_fn(move |request| connection.clone().handle_request(request));
        let serving = http1::Builder::new()
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(serving.with_upgrades());
        while connections.try_join_next().is_some() {}
    }
}

impl ProxyConnection {
    async fn handle_request(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let direct = request
            .uri()
            .path()
            .strip_prefix(CONNECT_PERMISSION_PATH)
            .and_then(|it| it.parse().ok());
        let target = request.uri().authority().cloned();
        let host = match &target {
            Some(target) => normalize_host(target.host()),
            None => direct.map(|address| self.filter.name_of(address)),
        };
        let Some(host) = host else {
            return Ok(reply(StatusCode::BAD_REQUEST, "this is a proxy; name a host"));
        };
        let is_local = is_loopback(&host);
        if !is_local && !self.filter.allows(&host).await {
            let message = format!("the sandbox of orchestrate refuses the host {host}");
            return Ok(reply(StatusCode::FORBIDDEN, &message));
        }
        let filter = self.filter.clone();
        let outcome = match target {
            None => Ok(reply(StatusCode::OK, "")),
            Some(target) if request.method() == Method::CONNECT => {
                self.tunnel(request, &host, &target).await
            }
            Some(target) => self.forward(request, &host, &target).await,
        };
        Ok(match outcome {
            Ok(response) if is_local => response,
            Ok(response) => {
                filter.record_reached(&host);
                response
            }
            Err(error) => reply(StatusCode::BAD_GATEWAY, &format!("cannot reach {host}: {error}")),
        })
    }

    async fn tunnel(
        self,
        request: Request<Incoming>,
        host: &str,
        target: &Authority,
    ) -> io::Result<Response<Body>> {
        trait TunnelStream: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
        impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> TunnelStream for T {}

        let mut server: Box<dyn TunnelStream> = match users_proxy("https", host, target) {
            Some(proxy) => Box::new(with_connect_timeout(upstream::tunnel(&proxy, target)).await?),
            None => Box::new(self.connect(host, target.port_u16().unwrap_or(443)).await?),
        };
        tokio::spawn(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                let (mut client, size) = (TokioIo::new(client), 32 << 10);
                let _ =
                    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size)
                        .await;
            }
            drop(self);
        });
        Ok(Response::default())
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        host: &str,
        target: &Authority,
    ) -> io::Result<Response<Body>> {
        if request.uri().scheme_str() != Some("http") {
            return Err(io::Error::other("only http can be passed on; use CONNECT"));
        }
        let headers = request.headers_mut();
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        headers.remove(CONNECTION);
        // Servers that share an address are told apart by `Host`, so it must name the host that was checked.
        let checked_host = target.as_str().rsplit('@').next().unwrap_or_default();
        headers.insert(HOST, checked_host.parse().map_err(io::Error::other)?);
        let server = match users_proxy("http", host, target) {
            Some(proxy) => {
                headers
                    .extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
                with_connect_timeout(upstream::connect(&proxy)).await?
            }
            None => {
                let path = request.uri().path_and_query().cloned();
                *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
                self.connect(host, target.port_u16().unwrap_or(80)).await?
            }
        };
        Ok(upstream::send(server, request.map(Body::new)).await?.map(Body::new))
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let is_open = |address: &SocketAddr| match self.ports.classify_on_this_machine(*address) {
            DestinationKind::ThisMachine => true,
            DestinationKind::OtherHost => !is_loopback(host),
            DestinationKind::Proxy | DestinationKind::NameServer | DestinationKind::Closed => false,
        };
        let attempt = |(position, address): (u32, SocketAddr)| {
            Box::pin(async move {
                if position > 0 {
                    sleep(ADDRESS_HEAD_START * position).await;
                }
                TcpStream::connect(address).await
            })
        };
        let connecting = async {
            let addresses = tokio::net::lookup_host((host, port)).await?.filter(is_open);
            let attempts: Vec<_> = (0..).zip(addresses).map(attempt).collect();
            if attempts.is_empty() {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let (stream, _) = futures_util::future::select_ok(attempts).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        with_connect_timeout(connecting).await
    }
}

fn users_proxy(scheme: &str, host: &str, target: &Authority) -> Option<upstream::Proxy> {
    upstream::proxy_for(scheme, target).filter(|_| !is_loopback(host))
}

/// Whether `host` is loopback. Such requests do arrive here, since some programs ignore `no_proxy`.
fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

async fn with_connect_timeout<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, work).await?
}

fn reply(status: StatusCode, message: &str) -> Response<Body> {
    let mut response = Response::new(Body::from(format!("{message}\n")));
    *response.status_mut() = status;
    response
}
