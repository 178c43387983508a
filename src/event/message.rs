//! A mail message in the Babel Tower format, and how events record its authority and its delivery. `mail` reads and
//! writes messages as lines of inbox files, and the `mail_posted` event stores them.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ids::{USER, short_hash};
use crate::text;

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub const MESSAGE_TYPES: [&str; 12] = [
    "task_assign",
    "task_report",
    "handoff",
    "query",
    "block",
    "unblock",
    "ack",
    "broadcast",
    "close",
    "plan_req",
    "plan_resp",
    "summary",
];

/// The message types that only report status, and so never start a turn.
const NOTICE_TYPES: [&str; 4] = ["task_report", "ack", "close", "summary"];

/// One message of a run's mail: a line in an inbox file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Message {
    pub id: String,
    pub from: String,
    pub to: String,
    /// Another tool may use types beyond [`MESSAGE_TYPES`].
    pub r#type: String,
    pub priority: String,
    pub subject: String,
    pub body: String,
    /// The id of the run, or the id that the mail folder's manifest gives.
    pub task_id: String,
    pub artifacts: Vec<String>,
    pub created_at: String,
    /// The fields beyond the standard format: our own, and those of other tools.
    #[serde(flatten)]
    #[cfg_attr(test, ts(skip))]
    pub extra_fields: Map<String, Value>,
}

/// Whether a message counts as an instruction from the person. Only a control request can give it that authority:
/// a line in an inbox file cannot. Events store it under the name `voice`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageAuthority {
    /// Ordinary mail, with no authority.
    #[default]
    Mail,
    /// The person's own instruction.
    Person,
    /// The person's own instruction, which also interrupts the current turn.
    PersonNow,
}

/// How a message was delivered to its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "via", rename_all = "snake_case")]
pub enum DeliveryMethod {
    Prompt { attempt: u32, session: Option<String> },
    ToolCall { tool: String },
}

impl Message {
    /// Makes a message with no id or time. [`Self::stamped`] adds those.
    pub fn new(r#type: &str, from: &str, to: &str, subject: &str, body: &str) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            r#type: r#type.into(),
            priority: "P1".into(),
            subject: subject.into(),
            body: body.into(),
            ..Self::default()
        }
    }

    /// Makes a message with `text` as its body and the first line of `text` as its subject.
    pub fn from_text(r#type: &str, from: &str, to: &str, text: &str) -> Self {
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        Self::new(r#type, from, to, &text::one_line(first_line, 72), text)
    }

    /// Adds a field, unless `value` is null or an empty list.
    pub fn with_field(mut self, field: &str, value: impl Serialize) -> Self {
        let value = serde_json::json!(value);
        if !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()) {
            self.extra_fields.insert(field.into(), value);
        }
        self
    }

    /// Sets the id and the time. `suffix` distinguishes the id from others of the same second.
    pub fn stamped(self, at: Timestamp, suffix: &str) -> Self {
        Self {
            id: format!("msg_{}_{suffix}", at.strftime("%Y%m%d_%H%M%S")),
            created_at: at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
            ..self
        }
    }

    /// Sets the present time, and an id that sorts after those that this process has given before.
    pub fn stamped_now(self) -> Self {
        static LATEST: AtomicI64 = AtomicI64::new(0);
        let now = loop {
            let now = Timestamp::now();
            if LATEST.swap(now.as_microsecond(), Ordering::Relaxed) != now.as_microsecond() {
                break now;
            }
        };
        self.stamped(now, &format!("{:05x}{:x}", now.subsec_microsecond(), fastrand::u8(..16)))
    }

    /// The value of one of the extra fields, if it is a string.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.extra_fields.get(name)?.as_str()
    }

    /// The name of the token that a person sent this message with, if it came from the user through the daemon.
    pub fn sender_token(&self) -> Option<&str> {
        self.field("by").filter(|_| self.from == USER)
    }

    pub fn in_reply_to(&self) -> Option<&str> {
        self.field("in_reply_to").or(self.field("reply_to"))
    }

    /// Whether it only reports status, and so starts no turn.
    pub fn is_notice(&self) -> bool {
        NOTICE_TYPES.contains(&self.r#type.as_str())
    }

    /// Whether the run generated it from one of its events. A copy that was given another id does not count.
    pub fn is_derived(&self) -> bool {
        self.field("derived").is_some_and(|suffix| self.id.ends_with(&format!("_{suffix}")))
    }

    /// A hash that distinguishes this message from every other. A derived message keeps its key when it is written
    /// again at another time.
    pub fn dedup_key(&self, inbox: &str) -> String {
        let Self { id, from, subject, body, .. } = self;
        let parts = match self.field("derived").filter(|_| self.is_derived()) {
            Some(suffix) => [inbox, suffix, from, "", ""],
            None => [inbox, id, from, subject, body],
        };
        short_hash(parts.join("\0").as_bytes())
    }

    /// When the message was created. A time with no zone is read as UTC.
    pub fn time(&self) -> Option<Timestamp> {
        let time = &self.created_at;
        time.parse().or_else(|_| format!("{time}Z").parse()).ok()
    }

    /// A key that sorts messages by time. Within one second, the ids that we stamp sort in order, and the notice of a
    /// task's end comes last.
    pub fn sort_key(&self) -> (Option<Timestamp>, bool, String) {
        let is_stamped = self.id.starts_with("msg_") && !self.is_derived();
        let is_ending = self.is_derived() && self.is_notice();
        (self.time(), is_ending, if is_stamped { self.id.clone() } else { String::new() })
    }

    /// The subject and the body as one text. The subject is left out if the body starts with it.
    pub fn text(&self) -> String {
        let repeats =
            text::one_line(&self.body, 400).starts_with(self.subject.trim_end_matches('…'));
        if repeats { self.body.clone() } else { format!("{}\n{}", self.subject, self.body) }
            .trim()
            .to_owned()
    }

    /// A copy that is small enough to keep in memory and to put in a prompt.
    pub fn truncated(&self, bytes: usize) -> Self {
        let short = |text: &str| text::head(text, 400).to_owned();
        Self {
            id: self.id.clone(),
            artifacts: self.artifacts.iter().take(40).map(|path| short(path)).collect(),
            created_at: short(&self.created_at),
            priority: short(&self.priority),
            ..Self::new(
                &short(&self.r#type),
                &short(&self.from),
                &short(&self.to),
                &short(&self.subject),
                &text::truncate_middle(&self.body, bytes),
            )
        }
        .with_field("in_reply_to", self.in_reply_to().map(short))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_one_second_sort_in_the_order_of_their_stamps() {
        let stamp = |_| Message::new("query", "a", "b", "", "").stamped_now().sort_key();
        assert!((0..100).map(stamp).is_sorted_by(|earlier, later| earlier < later));
    }
}
