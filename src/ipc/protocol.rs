//! The requests that travel on the socket, and the limits that both of its ends keep.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::run::Order;

pub const MAX_REQUEST_BYTES: usize = 8 << 20;
pub const IO_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct OperateParams {
    pub name: String,
    pub params: Value,
    /// The task that the caller believes it works for. A session's server can outlast its task.
    pub task: Option<String>,
    /// The store that the caller means. The answer is `null` if it is another project's.
    pub project: Option<PathBuf>,
}

impl OperateParams {
    pub fn is_for_another_project(&self, data_dir: &Path) -> bool {
        self.project.as_ref().is_some_and(|meant| meant != data_dir)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ControlParams {
    pub order: Order,
    pub by: Option<String>,
}
