//! Handles a control request in a live run, where it can also answer a permission request or stop a task in a seat.
//! The event loop calls it.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Order, Run, find_task};
use crate::event::{Answer, Event, TaskEvent, TaskId};
use crate::schedule::{OpenRequest, RequestKind};

impl Run<'_> {
    /// Carries out a control request. The outer error ends the run, and the inner one goes back to the requester.
    pub(super) fn obey(&mut self, order: &Order, by: Option<String>) -> Result<Result<Value>> {
        let answer = match order {
            Order::Collect { inboxes } => {
                if self.journal.files_are_damaged() {
                    self.journal.flush();
                }
                inboxes.iter().for_each(|member| self.journal.join(member));
                self.collect(inboxes.iter().cloned())?;
                let schedule = self.journal.schedule();
                let deaf = |inbox: &String| {
                    Some((inbox.clone(), json!(schedule.entry(&TaskId::new(inbox))?.deafness()?)))
                };
                return Ok(Ok(Value::Object(inboxes.iter().filter_map(deaf).collect())));
            }
            Order::TakeMail { task } => self.collect_for(task).map(|()| None)?,
            Order::Approve { task, expected } => Some((task, expected, Answer::Allow)),
            Order::Deny { task, expected, message } => {
                Some((task, expected, Answer::Deny(message.clone())))
            }
            _ => None,
        };
        // Nothing is awaited from here on, so the request that is checked is the one that is answered.
        if let Some((task, expected, answer)) = answer {
            self.close_abandoned_permissions()?;
            let entry = find_task(self.journal.schedule(), task);
            match entry.and_then(|entry| entry.request_for(expected, true)) {
                Ok(Some(OpenRequest { id: Some(id), kind: RequestKind::Permission, .. })) => {
                    self.record(order.signature(by))?;
                    return self.close_permission(id, answer).map(|()| Ok(Value::Null));
                }
                Ok(_) => {}
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        let mut events = match order.events(self.journal.schedule()) {
            Ok(events) => events,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // A task in a seat is recorded as cancelled once it has saved its work.
        events.retain(|event| match event {
            Event::Task { task, event: TaskEvent::TaskCancelled } => !self.cancel_seated(task),
            _ => true,
        });
        let answer = match events.first() {
            Some(Event::Task { event: TaskEvent::MailDelivered { ids, .. }, .. }) => json!(ids),
            _ => Value::Null,
        };
        self.record(order.signature(by).into_iter().chain(events)).map(|()| Ok(answer))
    }
}
