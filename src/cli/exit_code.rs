//! The exit codes that commands return, other than 0 and those of signals.

/// A task or the final check failed, the run was cancelled, or the operation conflicted with
/// someone else's.
pub const FAILED: u8 = 1;
/// Bad usage or input; nothing was started.
pub const BAD_INPUT: u8 = 2;
/// The run needs a person, a login, quota or budget, and can be resumed.
pub const PAUSED: u8 = 3;
