//! The states that a task's work goes through: within an attempt, on its way to being accepted, and once it has landed.
//! `task_progress` moves it between them.

use serde::{Deserialize, Serialize};

use crate::event::Failure;

/// Where a task is within its attempt, which decides what it does next when it has a seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptStage {
    /// The next prompt starts an attempt.
    #[default]
    NewAttempt,
    /// The next prompt asks for a merge repair.
    Repair,
    /// The next prompt only brings mail.
    Mail,
    /// A turn has begun and not ended.
    Turn,
    /// The turn has ended, and only the checks remain.
    Checks,
}

/// How far the saved work is from being allowed to land.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Acceptance {
    #[default]
    Unchecked,
    /// It has passed its checks.
    Checked,
    /// It has passed its checks, and a reviewer has approved it.
    Approved,
}

/// Whether the task has ever landed, and why it is at work again if it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LandingHistory {
    #[default]
    NeverLanded,
    /// If it is at work, it is being done anew.
    Landed,
    /// It is doing more work, because it was sent mail.
    FollowingUp,
    /// It is fixing what it landed, because a later check failed.
    Fixing,
    /// It is fitting one of its commits to the new base of a rebase.
    Rebasing,
}

impl LandingHistory {
    /// Whether the task's present work adds to what it has landed, and does not do that anew.
    pub fn is_addition(self) -> bool {
        matches!(self, Self::FollowingUp | Self::Fixing | Self::Rebasing)
    }
}

/// What a task's `skip_if` has said since the task last got fresh attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkipState {
    #[default]
    Untried,
    Skipped,
    /// The command has failed, or the task has had a turn.
    NotSkipped,
}

/// Something that the author has yet to fix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Rejected(Failure),
    /// The author must undo or explain its changes to the checks.
    UnexplainedCheckChanges(Failure),
}

impl Finding {
    pub fn failure(&self) -> &Failure {
        let (Self::Rejected(failure) | Self::UnexplainedCheckChanges(failure)) = self;
        failure
    }
}
