//! The mail of one task: what waits for it, what it has heard, and what is worth a turn.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Message;

/// After this many prompts with mail from other tasks, such mail starts no more turns.
const MOST_TURNS_FOR_TASKS: u32 = 8;
const MOST_REMEMBERED: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Post {
    /// Oldest first.
    pub unread: Vec<Letter>,
    /// The latest that were delivered, for a session that does not remember them.
    pub heard: Vec<Letter>,
    turns_for_tasks: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    pub message: Arc<Message>,
    pub voice: Voice,
    pub is_from_task: bool,
    /// Its sender has been told that it did not arrive. It still does if the task runs again.
    pub is_returned: bool,
}

/// With what authority a message speaks. Only an order can give it any: a line in a file cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voice {
    #[default]
    Mail,
    /// The person's own instruction.
    Person,
    /// The same, and it cuts the turn short.
    PersonNow,
}

/// What carried a message to its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "via", rename_all = "snake_case")]
pub enum Carrier {
    Prompt { attempt: u32, session: Option<String> },
    ToolCall { tool: String },
}

impl Post {
    pub const LONGEST_BODY: usize = 16 << 10;
    /// Further mail waits in the inbox file.
    pub const MOST_UNREAD: usize = 1000;

    /// The letters that the task must have before it may finish.
    pub fn pressing(&self) -> impl Iterator<Item = &Letter> {
        let may_loop = self.turns_for_tasks >= MOST_TURNS_FOR_TASKS;
        self.unread.iter().filter(move |letter| {
            !(letter.message.is_notice() || letter.is_returned || (letter.is_from_task && may_loop))
        })
    }

    pub fn needs_a_turn(&self) -> bool {
        self.pressing().next().is_some()
    }

    pub fn interrupts(&self) -> bool {
        self.pressing().any(|letter| letter.voice == Voice::PersonNow)
    }

    /// The letters whose senders must be told, if the task takes no more turns.
    pub fn unanswered(&self) -> impl Iterator<Item = &Letter> {
        self.unread.iter().filter(|letter| !letter.is_returned && !letter.message.is_notice())
    }

    pub(super) fn deliver(&mut self, ids: &[String], carrier: &Carrier) {
        let mut has_task_spoken = false;
        for id in ids {
            if let Some(position) = self.unread.iter().position(|it| it.message.id == *id) {
                let letter = self.unread.remove(position);
                has_task_spoken |= letter.is_from_task && !letter.message.is_notice();
                self.heard.push(letter);
            }
        }
        self.turns_for_tasks +=
            u32::from(has_task_spoken && matches!(carrier, Carrier::Prompt { .. }));
        while self.heard.len() > MOST_REMEMBERED {
            // The person's instructions are the last to be forgotten.
            let oldest_mail = self.heard.iter().position(|letter| letter.voice == Voice::Mail);
            self.heard.remove(oldest_mail.unwrap_or(0));
        }
    }

    pub(super) fn give_back(&mut self) {
        self.unread.iter_mut().for_each(|letter| letter.is_returned = true);
    }
}
