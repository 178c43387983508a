//! What is known about a check that several tasks may have. `schedule` works it out, and `attempt` uses it to decide
//! who is to blame when the check fails.

use serde::{Deserialize, Serialize};

/// What the run knows about one of a task's checks from its other tasks. This decides whether a failure of the
/// check costs a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SharedCheckState {
    /// No other task has this check.
    Alone,
    /// Other tasks have this check too.
    Shared,
    /// The task has reported that the check fails on the base, and no other task has confirmed that.
    Reported,
    /// A person has said that the tasks must make the check pass, whatever is wrong with it.
    MustFix,
}
