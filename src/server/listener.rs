//! Accepts HTTP connections for `serve`, on a thread of its own so that no client takes time from
//! the runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use futures_util::FutureExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::error::HttpError;
use crate::process::open_files::client_share;

const MAX_CONNECTIONS: usize = 400;
/// How many further connections are told that there are too many. Any beyond those are closed at once.
const MAX_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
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
    let permits = Arc::new(Semaphore::new(client_share(8, MAX_CONNECTIONS)));
    let refusal_permits = Arc::new(Semaphore::new(client_share(64, MAX_REFUSALS)));
    let refusal = Router::new()
        .fallback(async || HttpError::too_many_requests("the daemon has too many connections"));
    // The connections that have sent nothing yet, oldest first. Each closes its channel when it does.
    let mut silent = VecDeque::<(oneshot::Sender<()>, JoinHandle<()>)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is out of file descriptors. Wait for some to be closed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Let the connections that have just come show that they are not silent.
        tokio::task::yield_now().await;
        silent.retain(|(is_silent, _)| !is_silent.is_closed());
        if permits.available_permits() == 0
            && let Some((_, oldest)) = silent.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            let (routes, (is_silent, until_it_speaks)) = (routes.clone(), oneshot::channel());
            let serving = tokio::spawn(async move {
                let has_spoken = timeout(HEADER_TIMEOUT, stream.peek(&mut [0])).await.is_ok();
                drop(until_it_speaks);
                if has_spoken {
                    serve(stream, routes, true).await;
                }
                drop(permit);
            });
            silent.push_back((is_silent, serving));
        } else if let Ok(permit) = refusal_permits.clone().try_acquire_owned() {
            let refusing = timeout(REFUSAL_TIMEOUT, serve(stream, refusal.clone(), false));
            tokio::spawn(refusing.map(|_| drop(permit)));
        }
    }
}

async fn serve(stream: TcpStream, routes: Router, keeps_alive: bool) {
    let _ = stream.set_nodelay(true);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(keeps_alive);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    let _ = connection.with_upgrades().await;
}
