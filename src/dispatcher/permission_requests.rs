//! Tracks the agents' permission requests that wait for a person. The event loop closes each exactly once: when it is
//! answered at the terminal or by a control request, or when the agent stops waiting.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use anyhow::Result;
use tokio::sync::oneshot;

use super::Dispatcher;
use crate::event::{Event, TaskEvent};
use crate::ids::{RequestId, TaskId};
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::text;

/// A request is shown whole or not at all, so a longer one is denied.
const MAX_SUBJECT_BYTES: usize = 256 << 10;

pub(super) struct PendingPermission {
    id: RequestId,
    task: TaskId,
    reply: oneshot::Sender<PermissionAnswer>,
    /// Receives the answer from the run's terminal. Dropping it withdraws the prompt.
    terminal_answer: oneshot::Receiver<PermissionAnswer>,
}

/// Waits until a request is answered at the terminal, or its asker stops waiting. Cancel-safe.
pub(super) async fn next_to_close(
    pending: &mut [PendingPermission],
) -> (RequestId, PermissionAnswer) {
    poll_fn(|context| {
        for request in &mut *pending {
            if request.reply.poll_closed(context).is_ready() {
                return Poll::Ready((request.id, PermissionAnswer::NobodyAttached));
            }
            if let Poll::Ready(answer) = Pin::new(&mut request.terminal_answer).poll(context) {
                return Poll::Ready((
                    request.id,
                    answer.unwrap_or(PermissionAnswer::NobodyAttached),
                ));
            }
        }
        Poll::Pending
    })
    .await
}

impl Dispatcher<'_> {
    pub(super) fn open_permission(
        &mut self,
        PermissionQuestion { task, kind, subject, .. }: PermissionQuestion,
        reply: oneshot::Sender<PermissionAnswer>,
    ) -> Result<()> {
        // The text may come from a worker, so it is made safe here too.
        let (kind, subject) = (text::one_line(&kind, 40), text::escape_unprintable(&subject));
        if subject.len() > MAX_SUBJECT_BYTES {
            let _ = reply.send(PermissionAnswer::TooLong);
            return Ok(());
        }
        let id = self.journal.schedule().next_request_id();
        let request = Some(id);
        let event =
            TaskEvent::PermissionAsked { request, kind: kind.clone(), subject: subject.clone() };
        self.record([Event::task(&task, event)])?;
        let (from_terminal, terminal_answer) = oneshot::channel();
        let question = PermissionQuestion { task: task.clone(), request, kind, subject };
        self.journal.view().ask(question, from_terminal);
        self.permissions.push(PendingPermission { id, task, reply, terminal_answer });
        Ok(())
    }

    pub(super) fn close_permission(
        &mut self,
        id: RequestId,
        answer: PermissionAnswer,
    ) -> Result<()> {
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
            self.close_permission(request.id, PermissionAnswer::NobodyAttached)?;
        }
        Ok(())
    }
}
