//! Serves the socket on a worker, which hands each operation on to the run that the calling task belongs to. `host`
//! gives it to the worker.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jsonrpsee::RpcModule;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::listener::listen;
use super::op_error::Refusal;
use super::protocol::OperateParams;
use crate::process::{self, Descent};
use crate::remote::{Call, Refused};

/// Binds at once, and serves while the future is polled. Each `operate` goes to `calls`, for the run of the caller's
/// seat.
pub fn relay(
    path: &Path,
    store: PathBuf,
    calls: mpsc::Sender<Call>,
) -> Result<impl Future<Output = ()> + use<>> {
    listen(path, move |peer| {
        let mut methods = RpcModule::new((store.clone(), calls.clone()));
        methods.register_async_method("operate", move |params, context, _| async move {
            let (request, (reply, answer)): (OperateParams, _) =
                (params.parse()?, oneshot::channel());
            if request.is_for_another_project(&context.0) {
                return Ok(Value::Null);
            }
            if let Some(Descent::Workplace { name, folder }) = peer.map(process::descent_of) {
                let _ = context
                    .1
                    .send(Call { workplace: name, folder, request: json!(request), reply })
                    .await;
            } else {
                drop(reply);
            }
            let no_task = || {
                Err(Refused(
                    Refusal::Forbidden as i64,
                    "this process works for no task that can reach its run".into(),
                ))
            };
            let answer = answer.await.unwrap_or_else(|_| no_task());
            answer.map_err(|Refused(code, reason)| {
                Refusal::for_rpc(Refusal::with_code(code).because(reason))
            })
        })?;
        Ok(methods.into())
    })
}
