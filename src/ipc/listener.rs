//! Accepts connections on a Unix socket and answers one JSON-RPC request on each. The server and the worker's relay
//! give it their methods.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use jsonrpsee::Methods;
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::op_error::OpErrorKind;
use super::protocol::{IO_TIMEOUT, MAX_REQUEST_BYTES};
use crate::json_limits::{MAX_VALUES, has_more_values_than};
use crate::process::open_files::client_share;

const MAX_CONNECTIONS: usize = 256;

/// `methods_for` is given the id of each process that connects.
pub fn listen<F: Fn(Option<i32>) -> Result<Methods>>(
    path: &Path,
    methods_for: F,
) -> Result<impl Future<Output = ()> + use<F>> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok(async move {
        let (mut connections, max_connections) =
            (JoinSet::new(), client_share(16, MAX_CONNECTIONS));
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < max_connections => {
                    let Ok((stream, _)) = accepted else {
                        // The process is out of file descriptors. Wait for some to be closed.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    };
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
    if has_more_values_than(&request, MAX_VALUES) {
        let message = "the request has more than 100,000 values, which is the limit";
        let error = ErrorObjectOwned::from(OpErrorKind::TooLarge.with_message(message));
        let response = format!("{}\n", json!({"jsonrpc": "2.0", "id": null, "error": error}));
        return Ok(timeout(IO_TIMEOUT, writer.write_all(response.as_bytes())).await??);
    }
    tokio::select! {
        biased;
        response = methods.raw_json_request(&request, 1) => {
            let response = format!("{}\n", response?.0);
            Ok(timeout(IO_TIMEOUT, writer.write_all(response.as_bytes())).await??)
        }
        _ = lines.next() => Ok(()),
    }
}
