//! Carries a job's events, permission questions and current activity to the dispatcher. `attempt`, `merge_queue` and
//! `broker` send through it.

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::event::Event;
use crate::ids::{RequestId, TaskId};

/// What a job sends to the dispatcher.
pub enum JobReport {
    /// An event to store, and the channel on which to confirm that it is stored.
    Event(Event, oneshot::Sender<()>),
    Question(PermissionQuestion, oneshot::Sender<PermissionAnswer>),
    /// What a task is doing right now. Shown, never stored.
    Activity(TaskId, String),
}

/// A permission request that only a person can decide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PermissionQuestion {
    pub task: TaskId,
    /// The id of the request, which the dispatcher assigns.
    pub request: Option<RequestId>,
    pub kind: String,
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PermissionAnswer {
    Allow,
    /// Holds the person's reason, which may be empty.
    Deny(String),
    NobodyAttached,
    /// The question cannot be shown whole, so nobody was asked.
    TooLong,
}

/// A job's end of the channel to the dispatcher.
#[derive(Clone)]
pub struct Reporter(mpsc::Sender<JobReport>);

impl Reporter {
    pub fn channel() -> (Self, mpsc::Receiver<JobReport>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self(sender), receiver)
    }

    /// Sends an event, and returns once it is stored. If it cannot be stored, this never returns: nothing may happen
    /// that is not recorded, and the run is about to drop the job.
    pub async fn emit(&self, event: impl Into<Event>) {
        let (stored, confirmation) = oneshot::channel();
        let _ = self.0.send(JobReport::Event(event.into(), stored)).await;
        if confirmation.await.is_err() {
            std::future::pending().await
        }
    }

    /// Sends an event that nothing depends on. It is dropped if the run is busy or has ended.
    pub fn emit_unconfirmed(&self, event: impl Into<Event>) {
        let _ = self.0.try_send(JobReport::Event(event.into(), oneshot::channel().0));
    }

    pub async fn ask(&self, question: PermissionQuestion) -> PermissionAnswer {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(JobReport::Question(question, reply)).await;
        answer.await.unwrap_or(PermissionAnswer::NobodyAttached)
    }

    /// Reports what the task is doing now. The report is dropped if the run is busy, since the next replaces it anyway.
    pub fn report_activity(&self, task: &TaskId, text: impl Into<String>) {
        let _ = self.0.try_send(JobReport::Activity(task.clone(), text.into()));
    }
}
