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

use super::problem::Problem;

/// This leaves file descriptors for the runs.
const MOST_CONNECTIONS: usize = 400;
/// How long a client has to send a request's headers, and so how long an idle connection is kept.
const HEADER_DEADLINE: Duration = Duration::from_secs(15);

pub fn in_own_thread(listener: std::net::TcpListener, routes: Router) -> Result<()> {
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
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is out of file descriptors. Wait for some to be closed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let place = places.clone().try_acquire_owned().ok();
        let mut http = hyper::server::conn::http1::Builder::new();
        let (routes, deadline) = match place {
            Some(_) => (routes.clone(), HEADER_DEADLINE),
            None => (
                Router::new()
                    .fallback(async || Problem::too_many("the daemon has too many connections")),
                Duration::from_secs(1),
            ),
        };
        http.timer(TokioTimer::new()).header_read_timeout(deadline).keep_alive(place.is_some());
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
        tokio::spawn(async move {
            let _ = connection.with_upgrades().await;
            drop(place);
        });
    }
}
