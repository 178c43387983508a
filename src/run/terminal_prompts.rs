//! Asks the person at the run's terminal about permissions, approvals and reviews, and withdraws a prompt that was
//! answered from elsewhere. The event loop calls it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Order, Request, Run, find_task};
use crate::event::{
    AgentName, Answer, Duty, Event, Question, RunId, Secrets, Task, TaskEvent, TaskId, Wait, text,
};
use crate::schedule::{Expected, OpenRequest, Phase, RequestKind};

/// The task that a process in a seat works for.
#[derive(Clone)]
pub struct Badge {
    pub run: RunId,
    pub task: Arc<Task>,
    pub duty: Duty,
    pub agent: Option<AgentName>,
    pub pods: Vec<String>,
    pub secrets: Secrets,
}

/// What a live run is doing now, which its events do not show.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// Increases with every event and every change of activity.
    #[serde(rename = "beat")]
    pub beat: u64,
    /// The latest activity of each task in a seat.
    pub activities: BTreeMap<TaskId, String>,
}

impl Pulse {
    pub(super) fn note(&mut self, task: &TaskId, activity: Option<&str>) {
        self.beat += 1;
        match activity {
            Some(activity) => self.activities.insert(task.clone(), text::line(activity, 200)),
            None => self.activities.remove(task),
        };
    }
}

impl Run<'_> {
    pub(super) fn badge_at(&self, temp: &Path) -> Option<Badge> {
        self.badge_of(
            self.seated.iter().find(|(_, seated)| seated.temp.as_deref() == Some(temp))?.0,
        )
    }

    pub(super) fn badge_of(&self, task: &TaskId) -> Option<Badge> {
        let seated = self.seated.get(task)?;
        Some(Badge {
            run: self.journal.dir().id.clone(),
            task: self.journal.schedule().entry(task)?.task.clone(),
            duty: seated.duty,
            secrets: self.settings.secrets.clone(),
            agent: seated.agent.clone(),
            pods: seated
                .agent
                .iter()
                .flat_map(|agent| self.settings.agents.pods_of(agent))
                .collect(),
        })
    }

    pub(super) fn put_question(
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
            let order = match reporter.ask(question).await {
                Answer::Allow => Order::Approve { task: id, expected },
                Answer::Deny(message) => Order::Deny { task: id, expected, message },
                Answer::NobodyAttached | Answer::TooLong => return,
            };
            let _ = requests.send(Request::Order(order, None, oneshot::channel().0)).await;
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
