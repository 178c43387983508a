//! A check that has failed on a branch. `run_checks` returns it, and the rest of the merge queue decides whom to blame.

use crate::event::Failure;
use crate::plan::Check;

/// The first check that failed.
pub struct FailedCheck {
    pub check: Check,
    pub failure: Failure,
    /// No work could make it pass.
    pub cannot_run: bool,
}
