//! The error for a NATS server that is out of storage. `bus` raises it, and it is the only one that `link` does not
//! retry.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::event::NATS_FULL_MESSAGE;

/// JetStream has reached a limit. Trying again would only fill it further.
#[derive(Debug, Serialize, Deserialize, Clone)]
pub struct NatsStorageFull(pub String);

impl fmt::Display for NatsStorageFull {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{NATS_FULL_MESSAGE}, so raise its `max_file_store` and restart it ({})",
            self.0
        )
    }
}

impl std::error::Error for NatsStorageFull {}
