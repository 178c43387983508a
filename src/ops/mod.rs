//! Every operation that a person or a task can ask for, written once. `cli`, `mcp`, `server` and the sockets offer them
//! under the same names.
//!
//! An operation that changes a live run goes through that run's socket. With no live owner, it takes the run's lock and
//! acts in this process.

mod admin;
mod catalog;
mod client;
mod context;
mod control_requests;
mod inspect;
mod operation;
mod params;
mod runs;
mod subscribe;
mod team;

pub use admin::*;
pub use catalog::CATALOG;
pub use client::OpClient;
pub use context::OpContext;
pub use inspect::*;
pub use operation::{McpListing, Operation};
pub use params::may_wait;
pub use runs::*;
pub use team::*;
