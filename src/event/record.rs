//! The `Event` type, which is either a run's or a task's event, and the numbered record in which `store` keeps one.

use jiff::Timestamp;
use serde::Serialize;

use super::run::RunEvent;
use super::task::TaskEvent;
use crate::ids::TaskId;

/// An event as it is stored, with its sequence number and its time.
#[derive(Clone, Debug, Serialize)]
pub struct EventRecord {
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened to the run as a whole, or to one of its tasks.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Event {
    Run(RunEvent),
    Task {
        task: TaskId,
        #[serde(flatten)]
        event: TaskEvent,
    },
}

impl Event {
    pub fn task(task: &TaskId, event: TaskEvent) -> Self {
        Self::Task { task: task.clone(), event }
    }

    pub fn note(text: impl Into<String>) -> Self {
        RunEvent::Note { text: text.into() }.into()
    }

    pub fn warning(text: impl Into<String>) -> Self {
        RunEvent::Warning { text: text.into() }.into()
    }
}

impl From<RunEvent> for Event {
    fn from(event: RunEvent) -> Self {
        Self::Run(event)
    }
}
