//! The trait that every operation implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::OpContext;
use crate::ipc::{OpAccess, OpResult};

/// One thing that a caller can ask for. The type's fields are the parameters, and their doc comments are both the
/// `--help` text and the MCP tool's description.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ACCESS: OpAccess;
    type Output: Serialize;

    /// Does the work. By now the caller is known to have [`Self::ACCESS`].
    async fn perform(self, context: &OpContext) -> OpResult<Self::Output>;
}
