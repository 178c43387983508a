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

// TEMPORARY
pub use crate::config::Access;
pub use crate::ids::{
    AgentName, CHANNELS, CHAT, ORCHESTRATOR, Oid, QUEUE, RequestId, RunId, STREAM, TaskId, USER,
    digest,
};
pub use crate::job_channel::{Answer, Question, Report, Reporter, Stop, StopSignal};
pub use crate::plan::{
    Action, Changes, Check, CheckChangePolicy, CheckKey, ForEach, ItemSource, KnownFailures,
    Parent, Parts, Plan, Prove, Reviewer, Task, Workspace,
};
pub use crate::progress::{CheckStanding, LeaseRecord, Letter, Post, Progress, Stage};
pub use crate::secrets::{MASK, Secret, SecretKind, SecretMatch, Secrets, is_random, mask_ranges};
pub(crate) use crate::text;
pub use crate::work_queue::{Item, ItemState, Queue};
