//! Accepts connections on a Unix socket and answers one JSON-RPC request on each. The server and the worker's relay
//! give it their methods.

use std::path::Path;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use jsonrpsee::Methods;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::protocol::{IO_TIMEOUT, MAX_REQUEST_BYTES};

const MAX_CONNECTIONS: usize = 256;

/// `methods_for` is given the id of each process that connects.
pub fn listen<F: Fn(Option<i32>) -> Result<Methods>>(
    path: &Path,
    methods_for: F,
) -> Result<impl Future<Output = ()> + use<F>> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
                    if let Ok(methods) = methods_for(peer) {
                        connections.spawn(serve_connection(stream, methods));
                    }
                }
                Some(_) = connections.join_next() => {}
                else => return,
            }
        }
    })
}

/// Answers the one request of a connection. The work is dropped if the caller hangs up.
async fn serve_connection(stream: UnixStream, methods: Methods) -> Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_REQUEST_BYTES));
    let request = timeout(IO_TIMEOUT, lines.next()).await?.context("the caller said nothing")??;
    tokio::select! {
        biased;
        response = methods.raw_json_request(&request, 1) => {
            let response = format!("{}\n", response?.0);
            Ok(timeout(IO_TIMEOUT, writer.write_all(response.as_bytes())).await??)
        }
        _ = lines.next() => Ok(()),
    }
}
