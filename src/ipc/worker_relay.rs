//! Serves the socket on a worker, which hands each operation on to the run that the calling task belongs to. `host`
//! gives it to the worker.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jsonrpsee::RpcModule;
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::listener::listen;
use super::op_error::OpErrorKind;
use super::protocol::OperateParams;
use crate::cluster::{RemoteOpError, SeatCall};
use crate::process::{self, ProcessOrigin};

/// Binds at once, and serves while the future is polled. Each `operate` goes to `calls`, for the run of the caller's
/// seat.
pub fn relay(
    path: &Path,
    store: PathBuf,
    calls: mpsc::Sender<SeatCall>,
) -> Result<impl Future<Output = ()> + use<>> {
    listen(path, move |peer| {
        let mut methods = RpcModule::new((store.clone(), calls.clone()));
        methods.register_async_method("operate", move |params, context, _| async move {
            let (request, (reply, answer)): (OperateParams, _) =
                (params.parse()?, oneshot::channel());
            if request.is_for_another_project(&context.0) {
                return Ok(Value::Null);
            }
            if let Some(ProcessOrigin::Workspace { name, folder }) = peer.map(process::origin_of) {
                let _ = context
                    .1
                    .send(SeatCall { workspace_temp: name, folder, request: json!(request), reply })
                    .await;
            } else {
                drop(reply);
            }
            let no_task = || {
                Err(RemoteOpError(
                    OpErrorKind::Forbidden.rpc_code().into(),
                    "this process works for no task that can reach its run".into(),
                ))
            };
            let answer = answer.await.unwrap_or_else(|_| no_task());
            answer.map_err(|RemoteOpError(code, reason)| {
                ErrorObjectOwned::from(OpErrorKind::from_rpc_code(code).with_message(reason))
            })
        })?;
        Ok(methods.into())
    })
}
