//! The trait that every operation implements.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Desk;
use crate::ipc::Access;

/// Its fields are the parameters, and their comments are both `--help` and a tool's description.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ACCESS: Access;
    type Output: Serialize;

    /// The caller has [`Self::ACCESS`].
    async fn perform(self, context: &Desk) -> Result<Self::Output>;
}
