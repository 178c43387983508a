//! JSON-RPC over a Unix socket, one message to a line: how other processes reach a live run, the daemon or a worker.
//!
//! There are three methods. `order` sends a control request to the run, `pulse` waits for the run to change, and
//! `operate` performs an operation for a process that the run started. The kernel says which process is asking. The
//! caller and error types are here because every layer above uses them.

mod caller;
mod client;
mod listener;
mod op_error;
mod protocol;
mod server;
mod worker_relay;

pub use caller::{OpAccess, OpCaller, TokenRole};
pub use client::{await_activity, exchange, send_control_request};
pub use op_error::{InputContext, OpError, OpErrorKind, OpResult};
pub(crate) use op_error::{bail_invalid, ensure_valid};
pub use protocol::OperateParams;
pub use server::{OpHandler, SocketServer, serve};
pub use worker_relay::relay;
