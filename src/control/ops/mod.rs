//! The operations, by subject.

mod agents;
mod attention;
mod awareness;
mod counter;
mod detail;
mod look;
mod mail;
mod mail_views;
mod outside;
mod queue;
mod results;
mod speak;
mod start;
mod steer;
mod transcripts;
mod workers;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use agents::*;
pub use attention::*;
pub use awareness::*;
pub use counter::Standing;
pub use detail::*;
pub use look::*;
pub use mail::*;
pub use mail_views::*;
pub use outside::*;
pub use queue::*;
pub use results::*;
pub use speak::*;
pub use start::*;
pub use steer::*;
pub use transcripts::*;
pub use workers::*;

use super::operation::Listing;
use super::tokens::{TokenCreate, TokenList, TokenRevoke};
use super::{Access, Caller, Desk, Operation, Refusal, Role};
use crate::event::{TaskId, text};
use crate::schedule::{Entry, Schedule};

macro_rules! catalog {
    ($($operation:ty),* $(,)?) => {
        pub static CATALOG: [Listing; [$(stringify!($operation)),*].len()] = [$(Listing::of::<$operation>()),*];
    };
}

catalog![
    WhoAmI,
    MailSend,
    MailCheck,
    MailAck,
    MailOutbox,
    MailSummary,
    MailInit,
    Speak,
    Broadcast,
    QueueAdd,
    QueueList,
    QueueClaim,
    QueueDecline,
    QueueHandoff,
    QueueDone,
    ChatPost,
    ChatHistory,
    StreamAdd,
    StreamList,
    StreamPromote,
    Capture,
    ReadTranscript,
    Ask,
    GetView,
    GetStatus,
    ListRuns,
    GetDiff,
    GetEvents,
    FileReceipt,
    Approve,
    Deny,
    Answer,
    Signal,
    Cancel,
    Retry,
    StartRun,
    Resume,
    GetAttention,
    GetTask,
    GetResults,
    GetArtifact,
    GetTimeline,
    ListSessions,
    ListPlans,
    Webhook,
    Deliver,
    ListAgents,
    DrainAgent,
    RestartAgent,
    ListWorkers,
    DrainWorker,
    TokenCreate,
    TokenList,
    TokenRevoke,
    ListMethods,
];

/// Whether a call with these parameters waits for something that may be long in coming.
pub fn may_wait(params: &Value) -> bool {
    params["wait"].is_string() || params["wait"] == true
}

fn duration(given: &str) -> Result<Duration> {
    let hint = || {
        format!(
            "`{}` is no duration\nhint: one reads 90s, 30m or \"1h 30m\"",
            text::line(given, 100)
        )
    };
    crate::config::parse_duration(given).with_context(hint)
}

pub(super) fn entry_of<'a>(schedule: &'a Schedule, task: &str) -> Result<&'a Entry> {
    let found = crate::run::find_task(schedule, &TaskId::new(task));
    found.map_err(|unknown| Refusal::NotFound.because(unknown.to_string()))
}

/// The methods that a token can call, each with the JSON Schema of its parameters
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct ListMethods {}

impl Operation for ListMethods {
    const NAME: &str = "methods";
    const ACCESS: Access = Access::Look;
    type Output = Value;

    async fn perform(self, _: &Desk) -> Result<Value> {
        let method = |listing: &Listing| {
            let may = |role: &Role| {
                Caller::Person { token: None, role: *role }.require(listing.access).is_ok()
            };
            let role = [Role::Viewer, Role::Operator, Role::Admin].into_iter().find(may)?;
            Some(json!({"name": listing.name, "role": role, "params": *listing.schema}))
        };
        Ok(json!({"methods": CATALOG.iter().filter_map(method).collect::<Vec<_>>()}))
    }
}
