//! The line between a job and its run: events and questions go up, a stop signal comes down.

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Event, TaskId};

pub enum Report {
    /// An event, and who to tell once it is stored.
    Event(Event, oneshot::Sender<()>),
    Question(Question, oneshot::Sender<Answer>),
    /// What a task is doing right now. Shown, never stored.
    Activity(TaskId, String),
}

/// Names one permission request or question. No two in a run have the same id.
pub type RequestId = u64;

/// Something that only a person can decide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub task: TaskId,
    /// The run's owner sets it.
    pub request: Option<RequestId>,
    pub kind: String,
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Allow,
    /// With the person's reason, which may be empty.
    Deny(String),
    NobodyAttached,
    /// The question cannot be shown whole, so nobody was asked.
    TooLong,
}

#[derive(Clone)]
pub struct Reporter(mpsc::Sender<Report>);

impl Reporter {
    pub fn channel() -> (Self, mpsc::Receiver<Report>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self(sender), receiver)
    }

    /// Returns once the event is stored. If it cannot be, this never returns: nothing may happen
    /// off the record, and the run is about to drop the job.
    pub async fn emit(&self, event: impl Into<Event>) {
        let (stored, confirmation) = oneshot::channel();
        let _ = self.0.send(Report::Event(event.into(), stored)).await;
        if confirmation.await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn ask(&self, question: Question) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Report::Question(question, reply)).await;
        answer.await.unwrap_or(Answer::NobodyAttached)
    }

    /// Dropped when the run is busy, since the next activity replaces it anyway.
    pub fn activity(&self, task: &TaskId, text: impl Into<String>) {
        let _ = self.0.try_send(Report::Activity(task.clone(), text.into()));
    }
}

/// How much of a job must stop. A stronger request replaces a weaker one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stop {
    Nothing,
    /// Only what costs money: finished turns are still checked.
    Turns,
    Everything,
}

#[derive(Clone)]
pub struct StopSignal(watch::Receiver<Stop>);

impl StopSignal {
    pub fn channel() -> (watch::Sender<Stop>, Self) {
        let (sender, receiver) = watch::channel(Stop::Nothing);
        (sender, Self(receiver))
    }

    pub fn of(sender: &watch::Sender<Stop>) -> Self {
        Self(sender.subscribe())
    }

    pub fn has_reached(&self, level: Stop) -> bool {
        *self.0.borrow() >= level
    }

    pub async fn reached(&self, level: Stop) {
        let _ = self.0.clone().wait_for(|stop| *stop >= level).await;
    }

    /// Runs `work`, or drops it and gives `None` when the stop reaches `level`.
    pub async fn unless<T>(&self, level: Stop, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reached(level) => None,
            result = work => Some(result),
        }
    }
}
