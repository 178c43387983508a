//! The operations, by subject.

mod awareness;
mod counter;
mod ledger;
mod look;
mod mail;
mod queue;
mod speak;
mod steer;
mod transcripts;

use std::time::Duration;

use anyhow::{Context, Result};

pub use awareness::*;
pub use counter::Standing;
pub use ledger::*;
pub use look::*;
pub use mail::*;
pub use queue::*;
pub use speak::*;
pub use steer::*;
pub use transcripts::*;

use super::Refusal;
use super::operation::Listing;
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
];

fn duration(given: &str) -> Result<Duration> {
    let hint = || {
        format!(
            "`{}` is no duration\nhint: one reads 90s, 30m or \"1h 30m\"",
            text::line(given, 100)
        )
    };
    crate::config::parse_duration(given).with_context(hint)
}

fn entry_of<'a>(schedule: &'a Schedule, task: &str) -> Result<&'a Entry> {
    let found = crate::run::find_task(schedule, &TaskId::new(task));
    found.map_err(|unknown| Refusal::NotFound.because(unknown.to_string()))
}
