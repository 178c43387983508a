//! Handles a live run's mail for the event loop: records what others have appended to the inboxes, passes it to the
//! tasks in seats, and tells senders about mail that cannot be delivered.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::Dispatcher;
use crate::event::{Event, Message, MessageAuthority, RunEvent, TaskEvent};
use crate::ids::{ORCHESTRATOR, QUEUE_INBOX, TaskId};
use crate::text;

impl Dispatcher<'_> {
    /// Records the new lines of these inboxes. Returns whether there were any.
    pub(super) fn sync_inboxes(
        &mut self,
        inboxes: impl IntoIterator<Item = String>,
    ) -> Result<bool> {
        let mut has_mail = false;
        for inbox in inboxes {
            loop {
                let events = self.journal.read_new_mail(&inbox);
                if events.is_empty() {
                    break;
                }
                has_mail = true;
                self.record(events)?;
            }
            if inbox == QUEUE_INBOX {
                has_mail |= self.add_queued_tasks()?;
            }
        }
        Ok(has_mail)
    }

    /// Records the new lines of these inbox files. `None` stands for every file.
    pub(super) fn sync_inbox_files(&mut self, files: Option<HashSet<PathBuf>>) -> Result<bool> {
        self.sync_inboxes(self.journal.inboxes_of_files(files.as_ref()))
    }

    /// Records a task's new mail, so that its next step does not miss a line that was appended a moment ago.
    pub(super) fn sync_task_inbox(&mut self, task: &TaskId) -> Result<()> {
        let inbox = self.journal.schedule().entry(task).map(|it| it.task.public_id().to_string());
        self.sync_inboxes(inbox).map(drop)
    }

    /// Sends each task in a seat the present state of its mailbox.
    pub(super) fn publish_mailboxes(&self) {
        for (task, seated) in &self.seated {
            if let Some(entry) = self.journal.schedule().entry(task) {
                seated.mailbox.send_replace(entry.progress.mailbox.clone());
            }
        }
    }

    /// Tells the senders that a task's mail will not arrive. Call it before `MailReturned` is recorded.
    pub(super) fn notify_senders(&mut self, task: &TaskId, reason: &str) -> Result<()> {
        let Some(entry) = self.journal.schedule().entry(task) else { return Ok(()) };
        let messages: Vec<_> =
            entry.progress.mailbox.returnable().map(|it| it.message.clone()).collect();
        let mut notified = HashSet::from([ORCHESTRATOR]);
        for first in messages.iter().filter(|message| notified.insert(&message.from)) {
            let ids = messages.iter().filter(|it| it.from == first.from).map(|it| &it.id);
            let body = format!("Not delivered, because {reason}: {}", text::format_list(ids, 20));
            let subject = format!("Undeliverable: {}", text::one_line(&first.subject, 100));
            if self.journal.has_inbox(&first.from) {
                let notice =
                    Message::new("task_report", ORCHESTRATOR, &first.from, &subject, &body);
                self.send_mail(notice.with_field("returned", &first.id))?;
            }
        }
        Ok(())
    }

    pub(super) fn send_mail(&mut self, message: Message) -> Result<()> {
        let message = Message { task_id: self.journal.dir().id.to_string(), ..message };
        let inbox = message.to.clone();
        self.record([RunEvent::MailPosted {
            inbox,
            message: Arc::new(message.stamped_now()),
            voice: MessageAuthority::Mail,
        }
        .into()])
    }
}

/// Whether recording `event` can change the mail of a task in a seat.
pub(super) fn concerns_mail(event: &Event) -> bool {
    matches!(
        event,
        Event::Run(RunEvent::MailPosted { .. })
            | Event::Task { event: TaskEvent::MailDelivered { .. }, .. }
    )
}
