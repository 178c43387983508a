//! The operations on the daemon's agents, workers and tokens.

mod agents;
mod tokens;
mod workers;

pub use agents::*;
pub use tokens::*;
pub use workers::*;
