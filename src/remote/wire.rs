//! What runs and workers say to each other, as JSON. [`PROTOCOL`] changes whenever this or the types in it do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attempt::Assignment;
use crate::event::{AgentName, Answer, Oid, Post, Question, Stop, TaskEvent};
use crate::git::Furnishings;
use crate::pool::Outlook;

pub const PROTOCOL: u32 = 2;

/// The topics that are announced, and may be lost. [`to_worker`] names one more for each worker.
pub const PRESENCE: &str = "presence";
pub const ROLL_CALL: &str = "roll-call";

pub fn to_worker(node: &str) -> String {
    format!("worker.{node}")
}

/// A worker gives up a lease after this many heartbeats with no answer. Its run waits one longer, so that the two never overlap.
pub const MISSED_BEATS: u32 = 3;

/// What every version can read of a [`Presence`] and of a roll call.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    #[serde(default)]
    pub name: String,
    /// Of a roll call: whether a run is about to start.
    #[serde(default)]
    pub is_for_a_run: bool,
}

/// A worker's heartbeat. It also sends one when anything in it changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    pub protocol: u32,
    pub name: String,
    pub node: String,
    pub version: String,
    pub heartbeat: Duration,
    pub jobs: usize,
    pub agents: Vec<Offering>,
    pub leases: Vec<Held>,
    pub is_draining: bool,
    /// Its last word.
    pub has_left: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Offering {
    pub name: AgentName,
    pub pods: Vec<String>,
    pub seats: Option<usize>,
    /// Why it can take no task now.
    pub trouble: Option<Outlook>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub lease: String,
    /// The node of the run.
    pub run: String,
    pub agent: AgentName,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// A run's answer to a heartbeat: the leases that still stand.
    Renew {
        run: String,
        leases: Vec<String>,
    },
    /// The run has ended.
    Farewell {
        run: String,
    },
    Drain,
}

/// What holds for every lease of a run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    /// Names the repository, for the worker's cache.
    pub project: String,
    pub shallow_ends: Vec<Oid>,
    /// Permission rules, which tighten the worker's own.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

/// A refusal of `control`, by its code.
#[derive(Serialize, Deserialize)]
pub struct Refused(pub i64, pub String);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWorker {
    /// Opens a lease.
    Offer {
        terms: Terms,
        agent: AgentName,
        assignment: Box<Assignment>,
    },
    /// With the bundle that was asked for.
    Commits(Option<Furnishings>),
    /// The oldest event that waits for this is now in the run's record.
    Stored,
    Answer {
        question: u64,
        answer: Answer,
    },
    Reply {
        call: u64,
        reply: Result<Value, Refused>,
    },
    Post(Box<Post>),
    Stop(Stop),
    /// Opens a link of its own. It ends a lease, and asks for its events after the first `heard`.
    Recall {
        lease: String,
        heard: usize,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToRun {
    /// It lacks some of the assignment's commits, and has these.
    Want {
        known: Vec<Oid>,
        /// It asks for them once in a run.
        needs_furnishings: bool,
    },
    /// Only for a lease that finds no seat free: once then, and once when it has one.
    Seat {
        is_queued: bool,
    },
    /// With a bundle, if it names work.
    Event(TaskEvent),
    Question {
        question: u64,
        asked: Question,
    },
    /// An operation of `control`, for a process in the seat.
    Call {
        call: u64,
        folder: std::path::PathBuf,
        request: Value,
    },
    /// That process no longer waits.
    HangUp {
        call: u64,
    },
    Progress {
        activity: Option<String>,
        log: String,
        transcript: String,
    },
    Outcome(TaskEvent),
    /// The code that it was sent cannot be read.
    Spoiled(String),
    /// Answers a recall, with a bundle of the work that they name.
    Remains(Vec<TaskEvent>),
}
