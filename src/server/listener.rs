//! Accepts HTTP connections for `serve`, on a thread of its own so that no client takes time from
//! the runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::error::HttpError;

/// This leaves file descriptors for the runs.
const MAX_CONNECTIONS: usize = 400;
/// How long a client has to send a request's headers, and so how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);

pub fn spawn_thread(listener: std::net::TcpListener, routes: Router) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1024)
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _in_runtime = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, routes)))?;
    Ok(())
}

async fn accept(listener: TcpListener, routes: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is out of file descriptors. Wait for some to be closed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let permit = permits.clone().try_acquire_owned().ok();
        let mut http = hyper::server::conn::http1::Builder::new();
        let (routes, header_timeout) = match permit {
            Some(_) => (routes.clone(), HEADER_TIMEOUT),
            None => (
                Router::new().fallback(async || {
                    HttpError::too_many_requests("the daemon has too many connections")
                }),
                Duration::from_secs(1),
            ),
        };
        http.timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .keep_alive(permit.is_some());
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
        tokio::spawn(async move {
            let _ = connection.with_upgrades().await;
            drop(permit);
        });
    }
}
