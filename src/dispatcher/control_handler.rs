//! Handles a control request in a live run, where it can also answer a permission request or stop a task in a seat.
//! The event loop calls it.

use anyhow::Result;
use serde_json::{Value, json};

use super::{ControlRequest, Dispatcher, find_task};
use crate::event::{Event, TaskEvent};
use crate::ids::TaskId;
use crate::job_channel::PermissionAnswer;
use crate::schedule::{OpenRequest, RequestKind};

impl Dispatcher<'_> {
    /// Carries out a control request. The outer error ends the run, and the inner one goes back to the requester.
    pub(super) fn handle_control_request(
        &mut self,
        request: &ControlRequest,
        by: Option<String>,
    ) -> Result<Result<Value>> {
        let answer = match request {
            ControlRequest::SyncInboxes { inboxes } => {
                if self.journal.files_are_damaged() {
                    self.journal.flush();
                }
                inboxes.iter().for_each(|member| self.journal.add_mail_member(member));
                self.sync_inboxes(inboxes.iter().cloned())?;
                let schedule = self.journal.schedule();
                let undeliverable = |inbox: &String| {
                    Some((
                        inbox.clone(),
                        json!(schedule.entry(&TaskId::new(inbox))?.undeliverable_reason()?),
                    ))
                };
                return Ok(Ok(Value::Object(inboxes.iter().filter_map(undeliverable).collect())));
            }
            ControlRequest::TakeMail { task } => self.sync_task_inbox(task).map(|()| None)?,
            ControlRequest::Approve { task, expected } => {
                Some((task, expected, PermissionAnswer::Allow))
            }
            ControlRequest::Deny { task, expected, message } => {
                Some((task, expected, PermissionAnswer::Deny(message.clone())))
            }
            _ => None,
        };
        // Nothing is awaited from here on, so the request that is checked is the one that is answered.
        if let Some((task, expected, answer)) = answer {
            self.close_abandoned_permissions()?;
            let entry = find_task(self.journal.schedule(), task);
            match entry.and_then(|entry| entry.request_for(expected, true)) {
                Ok(Some(OpenRequest { id: Some(id), kind: RequestKind::Permission, .. })) => {
                    self.record(request.attribution_event(by))?;
                    return self.close_permission(id, answer).map(|()| Ok(Value::Null));
                }
                Ok(_) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        let mut events = match request.events(self.journal.schedule()) {
            Ok(events) => events,
            Err(error) => return Ok(Err(error)),
        };
        // A task in a seat is recorded as cancelled once it has saved its work.
        events.retain(|event| match event {
            Event::Task {
                task,
                event: ending @ (TaskEvent::TaskCancelled | TaskEvent::TaskDropped),
            } => !self.cancel_seated(task, ending.clone()),
            _ => true,
        });
        let answer = match events.first() {
            Some(Event::Task { event: TaskEvent::MailDelivered { ids, .. }, .. }) => json!(ids),
            _ => Value::Null,
        };
        self.record(request.attribution_event(by).into_iter().chain(events)).map(|()| Ok(answer))
    }
}
