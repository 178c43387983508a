//! The record of a run: its events, and the ids and values that they carry.
//!
//! These types are the stored format and the output of `run --json`.

mod access;
mod check;
mod ids;
mod message;
mod outcome;
mod plan;
mod post;
mod progress;
mod queue;
mod reporter;
mod run;
mod secrets;
mod task;
pub mod text;

use jiff::Timestamp;
use serde::Serialize;

pub use access::{Access, SandboxRecord};
pub use check::{
    ChangedChecks, Check, CheckChangePolicy, CheckFault, CheckKey, CheckResult, CheckStanding,
    FaultCause, KnownFailures, TestOptions, flaky_warning,
};
pub use ids::{AgentName, Oid, RunId, TaskId, digest};
pub use message::{
    CHANNELS, CHAT, LONGEST_MESSAGE, MESSAGE_TYPES, Message, ORCHESTRATOR, QUEUE, STREAM, USER,
};
pub use outcome::{Failure, FailureKind, Killed, NO_ROOM_ON_NATS, Receipt, Usage, Work};
pub use plan::{
    Action, Budget, Changes, Deliver, ForEach, ItemSource, Merge, Parent, Parts, Plan, Prove,
    Reviewer, Task, Workspace,
};
pub use post::{Carrier, Letter, Post, Voice};
pub use progress::{LeaseRecord, Progress, Stage};
pub use queue::{Item, ItemState, Queue};
pub use reporter::{Answer, Question, Report, Reporter, RequestId, Stop, StopSignal};
pub use run::{GitOrigin, Halt, Origin, RunEvent, RunStatus};
pub use secrets::{MASK, Secret, SecretKind, SecretMatch, Secrets, is_random, mask_ranges};
pub use task::{Duty, TaskEvent, Wait};

/// An event as it is stored, with its sequence number and its time.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened to the run as a whole, or to one of its tasks.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Event {
    Run(RunEvent),
    Task {
        task: TaskId,
        #[serde(flatten)]
        event: TaskEvent,
    },
}

impl Event {
    pub fn task(task: &TaskId, event: TaskEvent) -> Self {
        Self::Task { task: task.clone(), event }
    }

    pub fn note(text: impl Into<String>) -> Self {
        RunEvent::Note { text: text.into() }.into()
    }

    pub fn warning(text: impl Into<String>) -> Self {
        RunEvent::Warning { text: text.into() }.into()
    }
}

impl From<RunEvent> for Event {
    fn from(event: RunEvent) -> Self {
        Self::Run(event)
    }
}
