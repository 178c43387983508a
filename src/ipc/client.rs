//! Sends one request to a socket and reads its answer. `ops` uses it to reach a run or the daemon, and `project` to
//! follow a run.

use std::path::Path;

use anyhow::Context;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::op_error::{OpErrorKind, OpResult};
use super::protocol::{ControlParams, IO_TIMEOUT, MAX_REQUEST_BYTES};
use crate::dispatcher::{ControlRequest, LiveActivity};
use crate::store::RunOwner;

const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// Sends a control request. Returns the owner's answer, or `None` if the owner is ending or has just ended.
pub async fn send_control_request(
    owner: &RunOwner,
    request: &ControlRequest,
    by: Option<&str>,
) -> OpResult<Option<Value>> {
    call(owner, "order", json!(ControlParams { order: request.clone(), by: by.map(Into::into) }))
        .await
}

/// Returns the run's live activity once its revision differs from `known`, or after a while with no change.
pub async fn await_activity(
    owner: &RunOwner,
    known: Option<u64>,
) -> OpResult<Option<LiveActivity>> {
    call(owner, "pulse", json!([known])).await
}

async fn call<T: DeserializeOwned>(
    owner: &RunOwner,
    method: &str,
    params: Value,
) -> OpResult<Option<T>> {
    let answer = timeout(IO_TIMEOUT, exchange(&owner.socket(), method, params)).await;
    let hint = "hint: it may be stopped (try `fg` in its terminal), and may yet act on this";
    let no_answer = || format!("the run's process, {}, does not answer\n{hint}", owner.pid);
    match answer.ok().with_context(no_answer)? {
        Err(error) if error.kind == OpErrorKind::Unavailable => Ok(None),
        answer => Ok(answer?.map(serde_json::from_value).transpose()?),
    }
}

/// Sends one request and returns its result. Returns `None` if nobody listens, or if the listener hangs up.
pub async fn exchange(path: &Path, method: &str, params: Value) -> OpResult<Option<Value>> {
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    if request.len() >= MAX_REQUEST_BYTES {
        return Err(OpErrorKind::TooLarge.with_message(format!(
            "the request is larger than the limit of {} MiB",
            MAX_REQUEST_BYTES >> 20
        )));
    }
    let response = async {
        let mut stream = UnixStream::connect(path).await.ok()?;
        stream.write_all(format!("{request}\n").as_bytes()).await.ok()?;
        let mut lines =
            FramedRead::new(stream, LinesCodec::new_with_max_length(MAX_RESPONSE_BYTES));
        serde_json::from_str::<Value>(&lines.next().await?.ok()?).ok()
    };
    let Some(mut response) = response.await else { return Ok(None) };
    match (response["error"]["code"].as_i64(), response["error"]["message"].as_str()) {
        (Some(code), Some(message)) => Err(OpErrorKind::from_rpc_code(code).with_message(message)),
        _ => Ok(Some(response["result"].take())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_that_is_too_large_is_told_the_limit() {
        let params = json!("x".repeat(MAX_REQUEST_BYTES));
        let error = exchange(Path::new(""), "operate", params).await.unwrap_err();
        assert_eq!(error.to_string(), "the request is larger than the limit of 8 MiB");
    }
}
