//! The record of a run: its events, and the values that they carry. Start at `run` and `task`, which list the events.
//!
//! These types are the stored format, the workers' wire format and the output of `run --json`, so their serde names
//! must not change.

mod check;
mod failure;
mod message;
mod receipt;
mod record;
mod run;
mod saved_work;
mod task;
mod usage;

pub use check::{ChangedChecks, CheckFault, CheckResult, FaultCause, flaky_warning};
pub use failure::{Failure, FailureKind, Killed, NO_ROOM_ON_NATS};
pub use message::{Carrier, LONGEST_MESSAGE, MESSAGE_TYPES, Message, Voice};
pub use receipt::{Receipt, SandboxRecord};
pub use record::{Event, Record};
pub use run::{GitOrigin, Halt, Origin, RunEvent, RunStatus};
pub use saved_work::Work;
pub use task::{Duty, TaskEvent, Wait};
pub use usage::Usage;
