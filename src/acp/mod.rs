//! The client side of the Agent Client Protocol, version 1. `pool` starts agents through it, `attempt` runs their
//! turns, and `broker` answers their requests.
//!
//! Nothing reads ahead: a frame is taken from the pipe only when its caller asks for the next one,
//! so an agent that floods us is slowed by its own pipe.

mod client;
mod codec;
mod errors;
mod recorder;
mod request;
mod session;
mod transcript;
mod updates;
mod wire;

pub use client::{Client, Incoming, TurnEnd};
pub use errors::{explain_start, outage_in};
pub use request::{Decision, Refusal, Reply, Request, Responder, ToolUse};
pub use session::{SessionSetup, TOOL_SERVER, ToolServer};
pub use transcript::{Remark, RemarkKind, Transcript};
pub use updates::Activity;
