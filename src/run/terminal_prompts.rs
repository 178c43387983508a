//! Asks the person at the run's terminal about permissions, approvals and reviews, and withdraws a prompt that was
//! answered from elsewhere. The event loop calls it.

use anyhow::Result;
use tokio::sync::oneshot;

use super::{Order, Request, Run};
use crate::event::Wait;
use crate::ids::TaskId;
use crate::job_channel::{Answer, Question};
use crate::schedule::{Expected, Phase};
use crate::text;

impl Run<'_> {
    pub(super) fn ask_person(
        &mut self,
        question: Question,
        reply: oneshot::Sender<Answer>,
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
    pub(super) fn prompt_for(&mut self, task: &TaskId, wait: &Wait) {
        let Some(entry) = self.journal.schedule().entry(task) else { return };
        let Some(request) = entry.question_id else { return };
        let mut subject = match wait {
            Wait::Approval => entry.approval_text(),
            _ => entry.task.subject(),
        };
        let work = entry.progress.work.clone();
        if let Some(changed) =
            entry.progress.changed_checks.as_ref().filter(|_| entry.asks_to_change_checks())
        {
            subject += &format!(
                "\nIt changes its checks:\n{}",
                text::prefix_lines("  ", &changed.lines().join("\n"))
            );
        }
        let (kind, diff) = match wait {
            Wait::Approval => ("start", None),
            Wait::Review => ("land", self.pool.site().repo().cloned().zip(work)),
            Wait::Signal(_) => return,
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
            let question = Question {
                task: id.clone(),
                request: Some(request),
                kind: kind.into(),
                subject: text::spelled_out(&subject),
            };
            let expected = Expected { id: Some(request), text: None };
            let control_request = match reporter.ask(question).await {
                Answer::Allow => Order::Approve { task: id, expected },
                Answer::Deny(message) => Order::Deny { task: id, expected, message },
                Answer::NobodyAttached | Answer::TooLong => return,
            };
            let _ =
                requests.send(Request::Order(control_request, None, oneshot::channel().0)).await;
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
                && schedule.entry(task).is_some_and(|entry| {
                    entry.phase == Phase::Waiting && entry.question_id == Some(*request)
                });
            if !waits {
                prompt.abort();
            }
            waits
        });
    }
}
