//! The record of a run: its events, and the values that they carry. Start at `run` and `task`, which list the events.
//!
//! These types are the stored format, the workers' wire format and the output of `run --json`, so their serde names
//! must not change.

mod carried_task;
mod check;
mod delivery;
mod escalation;
mod failure;
mod failure_kind;
mod message;
mod rebase;
mod receipt;
mod receipt_parser;
mod record;
mod run;
mod saved_work;
mod task;
mod usage;

pub use carried_task::{CarriedState, CarriedTask, RoundHistory};
pub use check::{ChangedChecks, CheckFault, CheckFaultCause, CheckResult, flaky_warning};
pub use delivery::{Delivery, TaskHook};
pub use escalation::Escalation;
pub use failure::{Failure, KilledBySignal, NATS_FULL_MESSAGE};
pub use failure_kind::{AgentEffect, EndedTurn, FailureKind, FailureResponse, FailureSource};
pub use message::{DeliveryMethod, MAX_MESSAGE_BYTES, MESSAGE_TYPES, Message, MessageAuthority};
pub use rebase::{CommitCopy, RebasePlan, RebasedBranch, ReplayStep};
pub use receipt::{Receipt, SandboxRecord};
pub use record::{Event, EventRecord};
pub use run::{GitOrigin, HaltReason, RunEvent, RunOrigin, RunStatus};
pub use saved_work::SavedWork;
pub use task::{SeatPurpose, TaskEvent, WaitReason};
pub use usage::{CostGap, TokenSplit, Usage};
