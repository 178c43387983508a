//! A message in the Babel Tower format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{digest, text};

pub const ORCHESTRATOR: &str = "orchestrator";
pub const USER: &str = "user";

/// Inboxes that belong to nobody. The queue, the chat and the stream are views of them.
pub const QUEUE: &str = "_queue";
pub const CHAT: &str = "_chat";
pub const STREAM: &str = "_stream";
pub const CHANNELS: [&str; 3] = [QUEUE, CHAT, STREAM];

pub const LONGEST_MESSAGE: usize = 1 << 20;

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

/// These only say how things stand, so they start no turn.
const NOTICES: [&str; 4] = ["task_report", "ack", "close", "summary"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub from: String,
    pub to: String,
    /// Another tool may use types beyond [`MESSAGE_TYPES`].
    pub r#type: String,
    pub priority: String,
    pub subject: String,
    pub body: String,
    /// The run, or whatever the folder's manifest names.
    pub task_id: String,
    pub artifacts: Vec<String>,
    pub created_at: String,
    /// Our own further fields, and those of other tools.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Message {
    /// It has no id or time until it is stamped.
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

    /// With a subject taken from the start of `text`.
    pub fn saying(r#type: &str, from: &str, to: &str, text: &str) -> Self {
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        Self::new(r#type, from, to, &text::line(first_line, 72), text)
    }

    /// Adds a field, unless `value` is null or an empty list.
    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        let value = serde_json::json!(value);
        if !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()) {
            self.more.insert(field.into(), value);
        }
        self
    }

    /// `suffix` tells it from the other messages of that second.
    pub fn stamped(self, at: Timestamp, suffix: &str) -> Self {
        Self {
            id: format!("msg_{}_{suffix}", at.strftime("%Y%m%d_%H%M%S")),
            created_at: at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
            ..self
        }
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.more.get(name)?.as_str()
    }

    /// For a message of the user's that came through the daemon: the name of that person's token.
    pub fn token(&self) -> Option<&str> {
        self.field("by").filter(|_| self.from == USER)
    }

    pub fn in_reply_to(&self) -> Option<&str> {
        self.field("in_reply_to").or(self.field("reply_to"))
    }

    pub fn is_notice(&self) -> bool {
        NOTICES.contains(&self.r#type.as_str())
    }

    /// Whether it only repeats an event of the run. A copy that was given another id does not.
    pub fn is_derived(&self) -> bool {
        self.field("derived").is_some_and(|suffix| self.id.ends_with(&format!("_{suffix}")))
    }

    /// Tells it from every other message. A derived one keeps it when written again at another time.
    pub fn identity(&self, inbox: &str) -> String {
        let Self { id, from, subject, body, .. } = self;
        let parts = match self.field("derived").filter(|_| self.is_derived()) {
            Some(suffix) => [inbox, suffix, from, "", ""],
            None => [inbox, id, from, subject, body],
        };
        digest(parts.join("\0").as_bytes())
    }

    /// A time with no zone is taken for UTC.
    pub fn time(&self) -> Option<Timestamp> {
        let time = &self.created_at;
        time.parse().or_else(|_| format!("{time}Z").parse()).ok()
    }

    /// Sorts by time. Within a second, the ids that we stamp are in order, and a task's end is last.
    pub fn order(&self) -> (Option<Timestamp>, bool, String) {
        let is_stamped = self.id.starts_with("msg_") && !self.is_derived();
        let is_ending = self.is_derived() && self.is_notice();
        (self.time(), is_ending, if is_stamped { self.id.clone() } else { String::new() })
    }

    /// The subject and the body, without saying anything twice.
    pub fn text(&self) -> String {
        let repeats = text::line(&self.body, 400).starts_with(self.subject.trim_end_matches('…'));
        if repeats { self.body.clone() } else { format!("{}\n{}", self.subject, self.body) }
            .trim()
            .to_owned()
    }

    /// A copy that is small enough to keep in memory and to put in a prompt.
    pub fn abridged(&self, bytes: usize) -> Self {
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
                &text::abridge(&self.body, bytes),
            )
        }
        .with("in_reply_to", self.in_reply_to().map(short))
    }
}
