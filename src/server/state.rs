//! The state that `serve` gives to every HTTP handler, and how a handler performs an operation.

use std::sync::Arc;

use serde_json::Value;

use super::error::HttpError;
use super::request_limits::RequestLimits;
use crate::daemon::DaemonHandle;
use crate::ipc::OpCaller;
use crate::ops::OpContext;
use crate::project::Project;

/// The state that all request handlers share.
pub struct ServerState {
    pub project: Project,
    pub host: Arc<DaemonHandle>,
    /// Whether it listens beyond loopback.
    pub is_remote: bool,
    pub public_urls: Vec<String>,
    pub webhook_secret: String,
    pub limits: RequestLimits,
}

impl ServerState {
    pub fn op_context(&self, caller: OpCaller) -> OpContext {
        OpContext { host: Some(self.host.clone()), ..OpContext::new(self.project.clone(), caller) }
    }

    /// Performs the operation `name`. One that does not wait is spawned, so that its change is finished
    /// even if the client hangs up.
    pub async fn perform(
        &self,
        context: OpContext,
        name: &'static str,
        params: Value,
    ) -> Result<Value, HttpError> {
        let permit = self
            .limits
            .calls
            .clone()
            .try_acquire_owned()
            .map_err(|_| HttpError::too_many_requests("too many calls are in progress"))?;
        let is_quick = !crate::ops::may_wait(&params);
        let call = async move {
            let outcome = context.perform_named(name, params).await;
            drop(permit);
            outcome
        };
        Ok(if is_quick {
            tokio::spawn(call).await.map_err(anyhow::Error::from)?
        } else {
            call.await
        }?)
    }
}
