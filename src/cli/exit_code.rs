//! The exit codes that commands return, other than 0 and those of signals.

use crate::ipc::OpErrorKind;

/// A task or the final check failed, the run was cancelled, or the operation conflicted with
/// someone else's.
pub const FAILED: u8 = 1;
/// Bad usage or input; nothing was started.
pub const BAD_INPUT: u8 = crate::daemon::detach::BAD_INPUT_EXIT_CODE;
/// The run needs a person, a login, quota or budget, and can be resumed.
pub const PAUSED: u8 = 3;
/// A fault in this program, or in the state that it keeps. It is `EX_SOFTWARE` of `sysexits.h`.
pub const INTERNAL_FAULT: u8 = 70;

pub fn of_error(kind: OpErrorKind) -> u8 {
    use OpErrorKind::*;
    match kind {
        Conflict => FAILED,
        Internal => INTERNAL_FAULT,
        Invalid | Forbidden | NotFound | TooLarge | TooMany | Unavailable => BAD_INPUT,
    }
}
