//! Works out from a run's events whether each message was delivered and answered. It does no I/O. `send` and the mail
//! operations call it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{DeliveryMethod, Event, EventRecord, TaskEvent};
use crate::ids::TaskId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    #[default]
    Queued,
    Delivered,
    /// Its reader has answered it, or has finished the turn that carried it.
    Acknowledged,
    Undeliverable,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct DeliveryStatus {
    pub state: DeliveryState,
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub delivered_at: Option<Timestamp>,
    pub carrier: Option<DeliveryMethod>,
    pub reply: Option<String>,
    /// Why it is undeliverable, or what it waits for.
    pub reason: Option<String>,
}

/// Follows the messages whose ids it is given.
pub struct DeliveryTracker {
    pub statuses: HashMap<String, DeliveryStatus>,
    /// For each task, the messages that its current turn carries.
    in_turn: HashMap<TaskId, Vec<String>>,
}

impl DeliveryTracker {
    pub fn new(ids: impl IntoIterator<Item = String>) -> Self {
        Self {
            statuses: ids.into_iter().map(|id| (id, DeliveryStatus::default())).collect(),
            in_turn: HashMap::new(),
        }
    }

    pub fn apply(&mut self, record: &EventRecord) {
        let Event::Task { task, event } = &record.event else { return };
        match event {
            TaskEvent::MailDelivered { ids, via: carrier } => {
                for id in ids {
                    let Some(delivery) = self.statuses.get_mut(id) else { continue };
                    let delivered_at = Some(record.at);
                    let carrier = Some(carrier.clone());
                    *delivery = DeliveryStatus {
                        state: DeliveryState::Delivered,
                        delivered_at,
                        carrier,
                        ..DeliveryStatus::default()
                    };
                    self.in_turn.entry(task.clone()).or_default().push(id.clone());
                }
            }
            TaskEvent::MailReturned { ids, reason } => {
                for id in ids {
                    self.statuses
                        .entry(id.clone())
                        .and_modify(|delivery| *delivery = DeliveryStatus::undeliverable(reason));
                }
            }
            TaskEvent::TurnEnded { reply } => {
                for id in self.in_turn.remove(task).unwrap_or_default() {
                    self.statuses.entry(id).and_modify(|delivery| delivery.acknowledge(reply));
                }
            }
            _ => {}
        }
    }
}

impl DeliveryStatus {
    pub fn undeliverable(reason: &str) -> Self {
        Self { state: DeliveryState::Undeliverable, reason: Some(reason.into()), ..Self::default() }
    }

    pub fn acknowledge(&mut self, reply: &str) {
        (self.state, self.reply, self.reason) =
            (DeliveryState::Acknowledged, Some(reply.into()), None);
    }
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Delivered => "delivered",
            Self::Acknowledged => "acknowledged",
            Self::Undeliverable => "undeliverable",
        }
    }
}
