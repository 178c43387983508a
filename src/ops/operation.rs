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
    const MCP_LISTING: McpListing = McpListing::ByAccess;
    type Output: Serialize;

    /// Does the work. By now the caller is known to have [`Self::ACCESS`].
    async fn perform(self, context: &OpContext) -> OpResult<Self::Output>;
}

/// Whom the MCP server offers an operation as a tool. A caller with the access may call it even if it is not listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum McpListing {
    /// Everyone who has the access that it needs.
    ByAccess,
    /// Only a person's assistant, because a task seldom needs it.
    PersonOnly,
    /// Nobody. It serves the command line, the dashboard or outside systems.
    Never,
}
