//! The client side of the Agent Client Protocol, version 1. `pool` starts agents through it, `attempt` runs their
//! turns, and `broker` answers their requests.
//!
//! Nothing reads ahead: a frame is taken from the pipe only when its caller asks for the next one,
//! so an agent that floods us is slowed by its own pipe.

mod classify_errors;
mod client;
mod codec;
mod connection;
mod request;
mod session;
mod session_options;
mod session_setup;
mod session_updates;
mod tool_use;
mod transcript_reader;
mod transcript_writer;
mod turn_tokens;

pub use classify_errors::{classify_outage, classify_start_failure};
pub use client::{AcpClient, Incoming, TurnEnd};
pub use request::{AgentRequest, ClientResponse, PermissionDecision, RequestError, Responder};
pub use session_setup::SessionSetup;
pub use session_updates::Activity;
pub use tool_use::ToolUse;
pub use transcript_reader::{TranscriptItem, TranscriptItemKind, TranscriptReader};
pub use turn_tokens::TurnTokens;
