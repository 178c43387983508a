//! Sends the requests of `proxy` onward: to a server, or to the proxy that the user's own variables name.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::LazyLock;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::http::uri::Authority;
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, Uri};
pub use hyper_util::client::proxy::matcher::Intercept as Proxy;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{DestinationKind, GatewayPorts};
use crate::sandbox::{is_proxy_variable, user_variables};

pub fn proxy_for(scheme: &str, target: &Authority) -> Option<Proxy> {
    static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    PROXIES.intercept(&format!("{scheme}://{target}").parse().ok()?)
}

/// The ports of the user's proxies that listen on this machine.
pub fn local_ports() -> Vec<u16> {
    static PORTS: LazyLock<Vec<u16>> = LazyLock::new(|| {
        let none = GatewayPorts { proxy: 0, dns: 0, users_proxies: Vec::new() };
        let is_list = |name: &str| name.to_ascii_uppercase().ends_with("NO_PROXY");
        let urls =
            user_variables().iter().filter(|(name, _)| is_proxy_variable(name) && !is_list(name));
        urls.filter_map(|(_, url)| url.to_str()?.parse::<Uri>().ok())
            .filter_map(|url| address_of(&url).to_socket_addrs().ok())
            .flatten()
            .filter(|address| {
                none.classify_on_this_machine(*address) == DestinationKind::ThisMachine
            })
            .map(|address| address.port())
            .collect()
    });
    PORTS.clone()
}

fn address_of(proxy: &Uri) -> String {
    format!("{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80))
}

pub async fn connect(proxy: &Proxy) -> io::Result<TcpStream> {
    if proxy.uri().scheme_str() != Some("http") {
        let problem = "your proxy's URL must start with http://; with hosts = [\"*\"], programs use it directly";
        return Err(io::Error::other(problem));
    }
    TcpStream::connect(address_of(proxy.uri())).await
}

pub async fn tunnel(proxy: &Proxy, target: &Authority) -> io::Result<TokioIo<Upgraded>> {
    let request = Request::connect(target.as_str()).header(HOST, target.as_str());
    let mut request = request.body(Body::empty()).map_err(io::Error::other)?;
    let login = proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone()));
    request.headers_mut().extend(login);
    let response = send(connect(proxy).await?, request).await?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("your proxy answered {}", response.status())));
    }
    hyper::upgrade::on(response).await.map(TokioIo::new).map_err(io::Error::other)
}

/// Makes one request. The connection ends when the response is dropped or read.
pub async fn send(server: TcpStream, request: Request<Body>) -> io::Result<Response<Incoming>> {
    let handshake =
        http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(server));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}
