//! The phases that a task goes through. `transitions` moves tasks between them.

use serde::{Deserialize, Serialize};

use super::open_request::OpenRequest;
use crate::event::{Failure, WaitReason};
use crate::ids::{RequestId, TaskId};

/// Where a task is in its life, with what is known only in that phase.
/// [`TaskPhase`] has the same variants with no data.
#[derive(Clone, Debug, Serialize, Deserialize, strum::EnumDiscriminants)]
#[strum_discriminants(name(TaskPhase), vis(pub), doc = "Where a task is in its life.")]
pub enum PhaseState {
    /// A task that this one needs has not landed.
    Pending,
    /// The task waits for a seat.
    Ready,
    /// The task waits for a person, or for a signal.
    Waiting(TaskWait),
    /// The task holds a seat.
    Working {
        /// The permission requests that a person is being asked about.
        permissions: Vec<OpenRequest>,
    },
    /// The entrants of the task's race are at work.
    Racing,
    /// The task passed its own checks, and waits in the merge queue.
    Checked,
    Landing,
    Done,
    Failed(Failure),
    Blocked {
        question: String,
        request: RequestId,
    },
    Skipped {
        need: TaskId,
    },
    Cancelled,
    /// A person has given the task up, and the run can succeed without it.
    Dropped,
}

/// What a task waits for, and the id by which an answer names that request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskWait {
    pub reason: WaitReason,
    pub request: RequestId,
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
        matches!(self, Self::Failed | Self::Skipped | Self::Cancelled | Self::Dropped)
    }
}
