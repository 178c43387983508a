//! The phases that a task goes through. `transitions` moves tasks between them.

use serde::{Deserialize, Serialize};

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskPhase {
    /// A task that this one needs has not landed.
    Pending,
    /// The task waits for a seat.
    Ready,
    /// The task waits for a person, or for a signal.
    Waiting,
    /// The task holds a seat.
    Working,
    /// The entrants of the task's race are at work.
    Racing,
    /// The task passed its own checks, and waits in the merge queue.
    Checked,
    Landing,
    Done,
    Failed,
    Blocked,
    Skipped,
    Cancelled,
}

impl TaskPhase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Working | Self::Racing | Self::Checked | Self::Landing)
    }

    pub fn has_ended(self) -> bool {
        self == Self::Done || self.has_ended_unlanded()
    }

    /// Whether the task ended without landing, so that the tasks that need it are skipped.
    pub fn has_ended_unlanded(self) -> bool {
        matches!(self, Self::Failed | Self::Skipped | Self::Cancelled)
    }
}
