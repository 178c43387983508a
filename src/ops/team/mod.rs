//! The operations by which tasks and people work together: mail, `send`, the queue, the chat, the stream of ideas and
//! receipts.

mod chat;
mod delivery_status;
mod mail;
mod mail_summary_outbox;
mod mailroom;
mod queue;
mod queue_transaction;
mod receipt;
mod send;
mod stream;

pub use chat::*;
pub use delivery_status::*;
pub use mail::*;
pub use mail_summary_outbox::*;
pub use mailroom::*;
pub use queue::*;
pub use queue_transaction::*;
pub use receipt::*;
pub use send::*;
pub use stream::*;
