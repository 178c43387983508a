//! Asks the person at the run's terminal about permissions, approvals and reviews, and withdraws a prompt that was
//! answered from elsewhere. The event loop calls it.

use anyhow::Result;
use tokio::sync::oneshot;

use super::{ControlRequest, Dispatcher, DispatcherMessage};
use crate::event::WaitReason;
use crate::ids::TaskId;
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::schedule::ExpectedRequest;
use crate::text;

impl Dispatcher<'_> {
    pub(super) fn ask_person(
        &mut self,
        question: PermissionQuestion,
        reply: oneshot::Sender<PermissionAnswer>,
    ) -> Result<()> {
        if !self.journal.view().has_person() {
            return Ok(());
        }
        // An approval or a review has its id already, and its answer comes back as a control request.
        if question.request.is_none() && self.seated.contains_key(&question.task) {
            return self.open_permission(question, reply);
        }
        self.journal.view().ask(question, reply);
        Ok(())
    }

    /// Asks at the terminal about a task that has just begun to wait.
    pub(super) fn prompt_for(&mut self, task: &TaskId, wait: &WaitReason) {
        let Some(entry) = self.journal.schedule().entry(task) else { return };
        let Some(request) = entry.wait().map(|wait| wait.request) else { return };
        let mut subject = match wait {
            WaitReason::Approval => entry.approval_text(),
            _ => entry.task.commit_subject(),
        };
        let work = entry.progress.work.clone();
        if let Some(changed) =
            entry.progress.checks.changed.as_ref().filter(|_| entry.asks_to_change_checks())
        {
            subject += &format!(
                "\nIt changes its checks:\n{}",
                text::prefix_lines("  ", &changed.lines().join("\n"))
            );
        }
        let (kind, diff) = match wait {
            WaitReason::Approval => ("start", None),
            WaitReason::Review => {
                // A command has no author, so its question must not offer to ask for changes.
                let kind = if entry.task.is_command() { "land its result" } else { "land" };
                (kind, self.pool.workspace_factory().repo().cloned().zip(work))
            }
            WaitReason::Signal(_) => return,
        };
        if !self.journal.view().has_person() {
            return;
        }
        let id = task.clone();
        let reporter = self.reporter.clone();
        let requests = self.requests.clone();
        let asking = tokio::task::spawn_local(async move {
            if let Some((repo, work)) = diff {
                subject += &format!(
                    "\n{}",
                    repo.diff_excerpt(&work.base, &work.commit).await.unwrap_or_default()
                );
            }
            let question = PermissionQuestion {
                task: id.clone(),
                request: Some(request),
                kind: kind.into(),
                subject: text::escape_unprintable(&subject),
            };
            let expected = ExpectedRequest { id: Some(request), text: None };
            let control_request = match reporter.ask(question).await {
                PermissionAnswer::Allow => ControlRequest::Approve { task: id, expected },
                PermissionAnswer::Deny(message) => {
                    ControlRequest::Deny { task: id, expected, message }
                }
                PermissionAnswer::NobodyAttached | PermissionAnswer::TooLong => return,
            };
            let _ = requests
                .send(DispatcherMessage::Control(control_request, None, oneshot::channel().0))
                .await;
        });
        if let Some(earlier) = self.prompts.insert((task.clone(), request), asking.abort_handle()) {
            earlier.abort();
        }
    }

    /// Withdraws the prompts that have been answered from elsewhere.
    pub(super) fn close_prompts(&mut self) {
        let schedule = self.journal.schedule();
        self.prompts.retain(|(task, request), prompt| {
            let waits = schedule.halt().is_none()
                && schedule
                    .entry(task)
                    .is_some_and(|entry| entry.wait().is_some_and(|wait| wait.request == *request));
            if !waits {
                prompt.abort();
            }
            waits
        });
    }
}
