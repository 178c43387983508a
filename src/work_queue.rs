//! Computes the items of the work queue from the messages in its inbox. `schedule` keeps the queue, and the `queue`
//! operations read it.
//!
//! `task_assign` adds an item, `ack` claims it, `block` declines it, `handoff` passes it on and
//! `close` ends it. Whoever appends one has checked it under the mailroom's lock.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::Message;
use crate::text;

const MAX_DECLINES: usize = 20;

/// The items of the work queue, computed from the messages in its inbox by [`Self::apply`].
#[derive(Default, Serialize, Deserialize)]
pub struct WorkQueue {
    items: Vec<QueueItem>,
    positions: HashMap<String, usize>,
}

/// One piece of work in the queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct QueueItem {
    pub id: String,
    pub state: QueueItemState,
    pub subject: String,
    pub body: String,
    pub from: String,
    /// The name of the token that a person added the item with.
    pub by: Option<String>,
    /// The name of the token that a person claimed or closed the item with.
    pub owner_by: Option<String>,
    pub created_at: String,
    /// The member that it is offered to or claimed by, or the agent or pod that it is for.
    pub owner: Option<String>,
    /// The time at which the claim expires.
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub until: Option<Timestamp>,
    /// The process whose exit ends the claim.
    pub pid: Option<u32>,
    /// The `verify` and `needs` of the task that the item becomes if it is assigned to an agent.
    pub verify: Vec<String>,
    pub needs: Vec<String>,
    /// Who assigned the item to an agent.
    pub assigned_by: Option<String>,
    pub declines: Vec<DeclineRecord>,
    /// The note from its latest handoff or its completion, or the reason that it is open again.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum QueueItemState {
    Open,
    Offered,
    Claimed,
    /// It has become a task of the run with the same id, or will when the run continues.
    Task,
    Done,
}

/// Who declined an item, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct DeclineRecord {
    pub by: String,
    pub reason: String,
}

impl WorkQueue {
    /// Updates the queue with the next message of its inbox.
    pub fn apply(&mut self, message: &Message) {
        let id = message.field("item").unwrap_or(&message.id);
        if message.r#type == "task_assign" && !self.positions.contains_key(id) {
            self.positions.insert(id.into(), self.items.len());
            return self.items.push(QueueItem::new(id, message));
        }
        let Some(item) = self.positions.get(id).map(|&position| &mut self.items[position]) else {
            return;
        };
        let note = Some(text::one_line(&message.body, 2000)).filter(|note| !note.is_empty());
        match message.r#type.as_str() {
            "ack" => {
                item.transfer(QueueItemState::Claimed, Some(&message.from));
                item.owner_by = message.sender_token().map(Into::into);
                item.until = message.field("until").and_then(|until| until.parse().ok());
                item.pid =
                    message.extra_fields.get("pid").and_then(|pid| pid.as_u64()?.try_into().ok());
            }
            "block" => {
                item.transfer(QueueItemState::Open, None);
                item.declines.truncate(MAX_DECLINES - 1);
                let by = message.sender_token().unwrap_or(&message.from).into();
                let reason = note.unwrap_or_default();
                item.declines.insert(0, DeclineRecord { by, reason });
            }
            "handoff" => {
                item.assign_from(message);
                item.note = note;
            }
            "close" => {
                item.transfer(QueueItemState::Done, Some(&message.from));
                item.owner_by = message.sender_token().map(Into::into);
                item.note = note;
            }
            _ => {}
        }
    }

    /// The items as the messages left them. [`QueueItem::with_current_state`] also applies expired claims and
    /// ended tasks.
    pub fn items(&self) -> &[QueueItem] {
        &self.items
    }
}

impl QueueItem {
    fn new(id: &str, message: &Message) -> Self {
        let list = |field| {
            let list = message.extra_fields.get(field).cloned().unwrap_or_default();
            serde_json::from_value(list).unwrap_or_default()
        };
        let mut item = Self {
            id: id.into(),
            state: QueueItemState::Open,
            subject: text::one_line(&message.subject, 200),
            body: message.text(),
            from: message.from.clone(),
            by: message.sender_token().map(Into::into),
            owner_by: None,
            created_at: message.created_at.clone(),
            owner: None,
            until: None,
            pid: None,
            verify: list("verify"),
            needs: list("needs"),
            assigned_by: None,
            declines: Vec::new(),
            note: None,
        };
        item.assign_from(message);
        item
    }

    /// The item in its state at `now`: reopened if its claim has ended or its task did not land, and done if its task
    /// landed. `has_landed` gives `None` unless the id is that of a task that has ended.
    pub fn with_current_state(
        &self,
        now: Timestamp,
        has_landed: impl Fn(&str) -> Option<bool>,
        is_alive: impl Fn(u32) -> bool,
    ) -> Self {
        let mut item = self.clone();
        let owner = self.owner.as_deref().unwrap_or_default();
        let reason = match (self.state, has_landed(&self.id)) {
            (QueueItemState::Task, Some(true)) => {
                return Self { state: QueueItemState::Done, ..item };
            }
            (QueueItemState::Task, Some(false)) => "its task did not land".into(),
            (QueueItemState::Open | QueueItemState::Task | QueueItemState::Done, _) => return item,
            _ if has_landed(owner).is_some() => format!("task {owner} ended without doing it"),
            _ if self.until.is_some_and(|until| until <= now) => {
                format!("the claim of {owner} ran out")
            }
            _ if self.pid.is_some_and(|pid| !is_alive(pid)) => {
                format!("the process of {owner} has gone")
            }
            _ => return item,
        };
        item.transfer(QueueItemState::Open, None);
        Self { note: Some(reason), ..item }
    }

    /// The state in words, such as "open" or "claimed by api".
    pub fn describe_state(&self) -> String {
        let owner = self.owner_by.as_ref().or(self.owner.as_ref());
        let owner = text::one_line(owner.map_or("", String::as_str), 100);
        match self.state {
            QueueItemState::Open => "open".into(),
            QueueItemState::Offered => format!("offered to {owner}"),
            QueueItemState::Claimed => format!("claimed by {owner}"),
            QueueItemState::Task => format!("a task for {owner}"),
            QueueItemState::Done => "done".into(),
        }
    }

    /// Assigns the item to the agent that `message` names, or offers it to the member that it names, or else opens it.
    fn assign_from(&mut self, message: &Message) {
        match (message.field("agent"), message.field("offer")) {
            (Some(agent), _) => {
                self.transfer(QueueItemState::Task, Some(agent));
                self.assigned_by = Some(message.from.clone());
            }
            (None, Some(member)) => self.transfer(QueueItemState::Offered, Some(member)),
            (None, None) => self.transfer(QueueItemState::Open, None),
        }
    }

    fn transfer(&mut self, state: QueueItemState, owner: Option<&str>) {
        (self.state, self.owner) = (state, owner.map(str::to_owned));
        (self.until, self.pid, self.assigned_by, self.owner_by) = (None, None, None, None);
    }
}
