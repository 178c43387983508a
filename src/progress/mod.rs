//! The state of one task, which `schedule` and `attempt` share without knowing each other. `schedule` shares the lists
//! of checks that have passed with `merge_queue` in the same way.
//!
//! Each of them applies the same events to a copy of it, so a task that is resumed needs no special handling. These
//! types are also saved in checkpoints and sent to workers, so a change of their shape needs a new `CHECKPOINT_FORMAT`
//! and a new `PROTOCOL`.

mod apply;
mod mailbox;
mod passed_lists;
mod receipts;
mod retries;
mod shared_check;
mod stage;
mod state;
#[cfg(test)]
mod stored_form_tests;
mod task_progress;

pub use mailbox::{MailboxEntry, TaskMailbox};
pub use passed_lists::PassedLists;
pub use shared_check::SharedCheckState;
pub use stage::{Acceptance, AttemptStage, Finding, LandingHistory, SkipState};
pub use state::{LeaseRecord, RacePosition, UnsavedWorktree};
pub use task_progress::TaskProgress;
