//! The state of one task, which `schedule` and `attempt` share without knowing each other.
//!
//! Each of them applies the same events to a copy of it, so a task that is resumed needs no special handling. These
//! types are also saved in checkpoints and sent to workers, so their serde names must not change.

mod mailbox;
mod shared_check;
mod task_progress;

pub use mailbox::{MailboxEntry, TaskMailbox};
pub use shared_check::SharedCheckState;
pub use task_progress::{AttemptStage, Finding, LeaseRecord, TaskProgress};
