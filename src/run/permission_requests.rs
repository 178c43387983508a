//! Tracks the agents' permission requests that wait for a person. The event loop closes each exactly once: when it is
//! answered at the terminal or by a control request, or when the agent stops waiting.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use anyhow::Result;
use tokio::sync::oneshot;

use super::Run;
use crate::event::{Event, TaskEvent};
use crate::ids::{RequestId, TaskId};
use crate::job_channel::{Answer, Question};
use crate::text;

/// A request is shown whole or not at all, so a longer one is denied.
const MAX_SUBJECT_BYTES: usize = 256 << 10;

pub(super) struct PendingPermission {
    id: RequestId,
    task: TaskId,
    reply: oneshot::Sender<Answer>,
    /// Receives the answer from the run's terminal. Dropping it withdraws the prompt.
    terminal_answer: oneshot::Receiver<Answer>,
}

/// Waits until a request is answered at the terminal, or its asker stops waiting. Cancel-safe.
pub(super) async fn next_to_close(pending: &mut [PendingPermission]) -> (RequestId, Answer) {
    poll_fn(|context| {
        for request in &mut *pending {
            if request.reply.poll_closed(context).is_ready() {
                return Poll::Ready((request.id, Answer::NobodyAttached));
            }
            if let Poll::Ready(answer) = Pin::new(&mut request.terminal_answer).poll(context) {
                return Poll::Ready((request.id, answer.unwrap_or(Answer::NobodyAttached)));
            }
        }
        Poll::Pending
    })
    .await
}

impl Run<'_> {
    pub(super) fn open_permission(
        &mut self,
        Question { task, kind, subject, .. }: Question,
        reply: oneshot::Sender<Answer>,
    ) -> Result<()> {
        // The text may come from a worker, so it is made safe here too.
        let (kind, subject) = (text::line(&kind, 40), text::spelled_out(&subject));
        if subject.len() > MAX_SUBJECT_BYTES {
            let _ = reply.send(Answer::TooLong);
            return Ok(());
        }
        let id = self.journal.schedule().next_request_id();
        let request = Some(id);
        let event =
            TaskEvent::PermissionAsked { request, kind: kind.clone(), subject: subject.clone() };
        self.record([Event::task(&task, event)])?;
        let (from_terminal, terminal_answer) = oneshot::channel();
        let question = Question { task: task.clone(), request, kind, subject };
        self.journal.view().ask(question, from_terminal);
        self.permissions.push(PendingPermission { id, task, reply, terminal_answer });
        Ok(())
    }

    pub(super) fn close_permission(&mut self, id: RequestId, answer: Answer) -> Result<()> {
        if let Some(position) = self.permissions.iter().position(|request| request.id == id) {
            let PendingPermission { task, reply, .. } = self.permissions.remove(position);
            self.record([Event::task(&task, TaskEvent::PermissionClosed { request: id })])?;
            let _ = reply.send(answer);
        }
        Ok(())
    }

    /// Closes the requests that have timed out or been cancelled, so that no control request answers one.
    pub(super) fn close_abandoned_permissions(&mut self) -> Result<()> {
        while let Some(request) = self.permissions.iter().find(|it| it.reply.is_closed()) {
            self.close_permission(request.id, Answer::NobodyAttached)?;
        }
        Ok(())
    }
}
