//! The error for a NATS server that is out of storage. `bus` raises it, and it is the only one that `link` does not
//! retry.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::event::NO_ROOM_ON_NATS;

/// JetStream has reached a limit. Trying again would only fill it further.
#[derive(Debug, Serialize, Deserialize, Clone)]
pub struct NoRoom(pub String);

impl fmt::Display for NoRoom {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{NO_ROOM_ON_NATS}, so raise its `max_file_store` and restart it ({})", self.0)
    }
}

impl std::error::Error for NoRoom {}
