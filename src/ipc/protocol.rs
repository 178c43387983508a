//! The requests that travel on the socket, and the limits that both of its ends keep.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dispatcher::ControlRequest;

pub const MAX_REQUEST_BYTES: usize = 8 << 20;
pub const IO_TIMEOUT: Duration = Duration::from_secs(30);

/// The parameters of `operate`.
#[derive(Serialize, Deserialize)]
pub struct OperateParams {
    pub name: String,
    pub params: Value,
    /// The task that the caller believes it works for. An MCP server can outlast the task that it was started for.
    pub task: Option<String>,
    /// The data folder of the project that the caller means. The answer is `null` if that is another project.
    pub project: Option<PathBuf>,
}

impl OperateParams {
    pub fn is_for_another_project(&self, data_dir: &Path) -> bool {
        self.project.as_ref().is_some_and(|meant| meant != data_dir)
    }
}

/// The parameters of `order`. `by` is the name of the sender's token.
#[derive(Serialize, Deserialize)]
pub struct ControlParams {
    pub order: ControlRequest,
    pub by: Option<String>,
}
