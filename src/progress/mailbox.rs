//! The mailbox of one task: its unread messages, those recently delivered, and which of them start a turn.
//! `schedule` puts messages in, and `attempt` delivers them to the agent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{DeliveryMethod, Message, MessageAuthority};

/// After this many prompts with mail from other tasks, such mail starts no more turns. This ends loops between tasks.
const MAX_TURNS_FOR_TASK_MAIL: u32 = 8;
const MAX_DELIVERED_KEPT: usize = 20;

/// The messages that were sent to one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskMailbox {
    /// The messages that have not been delivered yet, oldest first.
    pub unread: Vec<MailboxEntry>,
    /// The most recently delivered messages, to repeat to a new session that has not seen them.
    pub delivered: Vec<MailboxEntry>,
    /// How many prompts have carried mail from other tasks.
    turns_for_tasks: u32,
}

/// A message in a task's mailbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MailboxEntry {
    pub message: Arc<Message>,
    pub voice: MessageAuthority,
    pub is_from_task: bool,
    /// Whether its sender has been told that it was not delivered. It is still delivered if the task runs again.
    pub is_returned: bool,
}

impl TaskMailbox {
    pub const MAX_BODY_BYTES: usize = 16 << 10;
    /// Mail beyond this many unread messages waits in the inbox file.
    pub const MAX_UNREAD: usize = 1000;

    /// The unread messages that must be delivered in a turn before the task may finish.
    pub fn requiring_turn(&self) -> impl Iterator<Item = &MailboxEntry> {
        let is_turn_limit_reached = self.turns_for_tasks >= MAX_TURNS_FOR_TASK_MAIL;
        self.unread.iter().filter(move |entry| {
            !(entry.message.is_notice()
                || entry.is_returned
                || (entry.is_from_task && is_turn_limit_reached))
        })
    }

    pub fn needs_turn(&self) -> bool {
        self.requiring_turn().next().is_some()
    }

    pub fn should_interrupt_turn(&self) -> bool {
        self.requiring_turn().any(|entry| entry.voice == MessageAuthority::PersonNow)
    }

    /// The unread messages whose senders must be notified if the task takes no more turns.
    pub fn returnable(&self) -> impl Iterator<Item = &MailboxEntry> {
        self.unread.iter().filter(|entry| !entry.is_returned && !entry.message.is_notice())
    }

    pub(super) fn mark_delivered(&mut self, ids: &[String], method: &DeliveryMethod) {
        let mut has_task_mail = false;
        for id in ids {
            if let Some(position) = self.unread.iter().position(|it| it.message.id == *id) {
                let entry = self.unread.remove(position);
                has_task_mail |= entry.is_from_task && !entry.message.is_notice();
                self.delivered.push(entry);
            }
        }
        self.turns_for_tasks +=
            u32::from(has_task_mail && matches!(method, DeliveryMethod::Prompt { .. }));
        while self.delivered.len() > MAX_DELIVERED_KEPT {
            // The person's instructions are the last to be forgotten.
            let oldest_mail =
                self.delivered.iter().position(|entry| entry.voice == MessageAuthority::Mail);
            self.delivered.remove(oldest_mail.unwrap_or(0));
        }
    }

    pub(super) fn mark_returned(&mut self) {
        self.unread.iter_mut().for_each(|entry| entry.is_returned = true);
    }
}
