//! The JSON messages between runs and workers. Increase [`PROTOCOL`] whenever their format changes, which includes
//! the types from other modules that they contain.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attempt::Assignment;
use crate::event::TaskEvent;
use crate::git::RefsAndIgnores;
use crate::ids::{AgentName, Oid};
use crate::job_channel::{PermissionAnswer, PermissionQuestion, StopLevel};
use crate::pool::Unavailability;
use crate::progress::TaskMailbox;

pub const PROTOCOL: u32 = 5;

/// The broadcast topics, on which a message may be lost. [`worker_topic`] names one more for each worker.
pub const HEARTBEAT_TOPIC: &str = "presence";
pub const ROLL_CALL_TOPIC: &str = "roll-call";

pub fn worker_topic(node: &str) -> String {
    format!("worker.{node}")
}

/// A worker gives up a lease after this many unanswered heartbeats. The run waits one heartbeat longer, so that it
/// never starts the task again while the worker still runs it.
pub const MAX_MISSED_HEARTBEATS: u32 = 3;

/// The fields of a [`WorkerStatus`] and of a roll call that every protocol version can read.
#[derive(Serialize, Deserialize)]
pub struct ProtocolHeader {
    pub protocol: u32,
    #[serde(default)]
    pub name: String,
    /// In a roll call, whether a run is about to start.
    #[serde(default)]
    pub is_for_a_run: bool,
}

/// A worker's heartbeat. It also sends one when anything in it changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub protocol: u32,
    pub name: String,
    pub node: String,
    pub version: String,
    pub heartbeat: Duration,
    pub jobs: usize,
    pub agents: Vec<AgentOffer>,
    pub leases: Vec<HeldLease>,
    pub is_draining: bool,
    /// True in the last heartbeat, which a worker sends as it exits.
    pub has_left: bool,
}

/// An agent that a worker offers to runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentOffer {
    pub name: AgentName,
    pub pods: Vec<String>,
    pub seats: Option<usize>,
    /// Why the agent cannot take a task now, if it cannot.
    pub trouble: Option<Unavailability>,
}

/// A lease that a worker holds, as listed in its heartbeat.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldLease {
    pub lease: String,
    /// The node name of the run.
    pub run: String,
    pub agent: AgentName,
}

/// A message that is broadcast on one worker's topic, outside any link.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerSignal {
    /// A run's answer to a heartbeat. It lists the leases that are still valid.
    Renew {
        run: String,
        leases: Vec<String>,
    },
    /// The run has ended.
    #[serde(rename = "farewell")]
    RunEnded {
        run: String,
    },
    Drain,
}

/// The settings that are the same for every lease of a run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LeaseSettings {
    /// Names the repository, for the worker's cache.
    pub project: String,
    pub shallow_ends: Vec<Oid>,
    /// Permission rules, which tighten the worker's own.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

/// An `OpError` in transit: its code and its message.
#[derive(Serialize, Deserialize)]
pub struct RemoteOpError(pub i64, pub String);

/// A message from a run to a worker, on a link.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker {
    /// Opens a lease.
    Offer {
        #[serde(rename = "terms")]
        lease_settings: LeaseSettings,
        agent: AgentName,
        assignment: Box<Assignment>,
    },
    /// Answers [`ToRun::WantCommits`], and comes with the bundle.
    Commits(Option<RefsAndIgnores>),
    /// Confirms that the run has stored the oldest event that was not yet confirmed.
    Stored,
    Answer {
        question: u64,
        answer: PermissionAnswer,
    },
    Reply {
        call: u64,
        reply: Result<Value, RemoteOpError>,
    },
    /// The task's mail, sent whenever it changes.
    #[serde(rename = "post")]
    Mail(Box<TaskMailbox>),
    Stop(StopLevel),
    /// Ends a lease, and asks for its events after the first `stored_count`. It opens a link of its own.
    Recall {
        lease: String,
        #[serde(rename = "heard")]
        stored_count: usize,
    },
}

/// A message from a worker to a run, on a link.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToRun {
    /// The worker lacks some of the assignment's commits. `known` lists commits that it has.
    #[serde(rename = "want")]
    WantCommits {
        known: Vec<Oid>,
        /// Asks for the repository's branches, tags and ignore rules too. A worker does so once for each run.
        #[serde(rename = "needs_furnishings")]
        needs_refs_and_ignores: bool,
    },
    /// Sent only if a lease finds no free seat: once when it starts to wait, and once when it gets one.
    Seat {
        is_queued: bool,
    },
    /// An event for the run to store. It comes with a bundle if it names saved work.
    Event(TaskEvent),
    Question {
        question: u64,
        asked: PermissionQuestion,
    },
    /// An operation of `ops` that a process in the seat has called.
    Call {
        call: u64,
        folder: std::path::PathBuf,
        request: Value,
    },
    /// The process that made the call no longer waits for the reply.
    HangUp {
        call: u64,
    },
    Progress {
        activity: Option<String>,
        log: String,
        transcript: String,
    },
    Outcome(TaskEvent),
    /// The worker cannot use the bundle or a message that it was sent.
    #[serde(rename = "spoiled")]
    Unreadable(String),
    /// Answers a recall with the lease's events, and comes with a bundle of the work that they name.
    #[serde(rename = "remains")]
    UnstoredEvents(Vec<TaskEvent>),
}
