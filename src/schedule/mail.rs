//! How mail changes the schedule. A task with mail that needs a turn may not finish, and mail for a task that has
//! ended is returned to its sender. `apply` and `next_command` call this.

use std::sync::Arc;

use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{Schedule, TaskEntry, TaskPhase};
use crate::event::{Event, Message, MessageAuthority, RunStatus, TaskEvent};
use crate::ids::{CHAT_INBOX, QUEUE_INBOX, TaskId};
use crate::progress::{AttemptStage, MailboxEntry, TaskMailbox};
use crate::work_queue::WorkQueue;

/// How many of the chat's notes are kept. As many of its decisions are kept besides.
const MAX_CHAT_MESSAGES: usize = 15;

impl Schedule {
    /// Adds a message to the queue, the chat or a task's mailbox. Each entrant of a running race gets a copy.
    pub(super) fn apply_mail(&mut self, inbox: &str, message: &Message, voice: MessageAuthority) {
        match inbox {
            QUEUE_INBOX => return self.apply_to_queue(message),
            CHAT_INBOX => return self.add_to_chat(message),
            _ => {}
        }
        let id = TaskId::new(inbox);
        let received = || MailboxEntry {
            message: Arc::new(message.truncated(TaskMailbox::MAX_BODY_BYTES)),
            is_from_task: voice == MessageAuthority::Mail
                && self.entry(&TaskId::new(&message.from)).is_some(),
            is_returned: false,
            voice,
        };
        let Some(&node) = self.nodes.get(&id) else {
            let received = self.removed.contains_key(&id).then(received);
            return self.removed.get_mut(&id).into_iter().zip(received).for_each(add_unread);
        };
        let (received, entry) = (received(), &self.graph[node]);
        let entrants = entry.entrants.iter().filter(|_| entry.phase() == TaskPhase::Racing);
        for node in entrants.map(|entrant| self.nodes[entrant]).chain([node]).collect::<Vec<_>>() {
            add_unread((&mut self.graph[node], received.clone()));
            self.reopen_for_mail(node);
        }
    }

    fn apply_to_queue(&mut self, message: &Message) {
        self.queue.apply(message);
        // Resuming a run that is still marked as cancelled would start all its tasks again, not only the new one.
        let is_cancelled = matches!(self.ending, Some((RunStatus::Cancelled, _)));
        if is_cancelled && message.field("agent").is_some() {
            self.reopen_run();
        }
    }

    /// Sends a task back to its agent if it has mail that needs a turn, and no turn is running or coming.
    pub(super) fn reopen_for_mail(&mut self, node: NodeIndex) {
        let entry = &mut self.graph[node];
        if entry.must_return_mail() {
            self.queues.undeliverable.insert(node);
        }
        let mailbox = &entry.progress.mailbox;
        let stage = match entry.phase() {
            _ if !entry.has_own_agent() || entry.task.parent_race().is_some() => return,
            // A broadcast is not an answer to the task's question.
            TaskPhase::Blocked
                if mailbox.requiring_turn().any(|it| it.message.r#type != "broadcast") =>
            {
                AttemptStage::NewAttempt
            }
            TaskPhase::Checked if mailbox.needs_turn() => AttemptStage::Mail,
            TaskPhase::Pending | TaskPhase::Ready | TaskPhase::Waiting
                if entry.awaits_review() && mailbox.needs_turn() =>
            {
                AttemptStage::Mail
            }
            _ => return,
        };
        entry.progress.return_for_mail(stage);
        self.move_to(node, PhaseState::Pending);
        self.advance_if_pending(node);
    }

    /// The next event that returns undeliverable mail, if a task has any.
    pub(super) fn next_returned_mail(&self) -> Option<Event> {
        let entry = &self.graph[*self.queues.undeliverable.first()?];
        let ids = entry.progress.mailbox.returnable().map(|received| received.message.id.clone());
        let reason = entry.undeliverable_reason().unwrap_or_default();
        Some(Event::task(&entry.task.id, TaskEvent::MailReturned { ids: ids.collect(), reason }))
    }

    /// The chat's latest notes and decisions, oldest first.
    pub fn recent_chat(&self) -> &[Arc<Message>] {
        &self.recent_chat
    }

    pub fn queue(&self) -> &WorkQueue {
        &self.queue
    }

    fn add_to_chat(&mut self, message: &Message) {
        self.recent_chat.push(Arc::new(message.truncated(1000)));
        let is_same_kind = |kept: &Arc<Message>| kept.is_notice() == message.is_notice();
        if self.recent_chat.iter().filter(|kept| is_same_kind(kept)).count() > MAX_CHAT_MESSAGES {
            let oldest = self.recent_chat.iter().position(is_same_kind);
            self.recent_chat.remove(oldest.unwrap_or(0));
        }
    }
}

fn add_unread((entry, received): (&mut TaskEntry, MailboxEntry)) {
    entry.progress.receive_mail(received);
}

impl TaskEntry {
    /// Whether an agent takes turns for this task, and so can be given mail.
    pub fn has_own_agent(&self) -> bool {
        !self.task.is_command() && self.task.for_each.is_none() && self.parts.is_none()
    }

    /// Why mail cannot reach this task. `None` if it can.
    pub fn undeliverable_reason(&self) -> Option<String> {
        let reason = match self.phase() {
            TaskPhase::Done => "is done",
            TaskPhase::Failed => "has failed",
            TaskPhase::Skipped => "was skipped",
            TaskPhase::Cancelled => "was cancelled",
            TaskPhase::Dropped => "was dropped",
            _ if self.has_own_agent() => return None,
            // A command can read its mail with `mail check` while it runs.
            _ if self.task.is_command() && self.task.for_each.is_none() => return None,
            _ => "has no agent of its own; write to its parts",
        };
        Some(format!("task `{}` {reason}", self.task.id))
    }

    pub(super) fn must_return_mail(&self) -> bool {
        self.progress.mailbox.returnable().next().is_some()
            && self.task.parent_race().is_none()
            && self.undeliverable_reason().is_some()
    }
}
