//! Describes how a process ended, for the error messages of `acp`, `git` and `shell`.

use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::low_level::signal_name;

/// Describes how a process ended, as in "exit status 3" or "signal 9 (SIGKILL)".
pub fn describe_exit_status(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("exit status {}", status.code().unwrap_or_default());
    };
    let mut text = format!("signal {signal}");
    if let Some(name) = signal_name(signal) {
        let _ = write!(text, " ({name})");
    }
    text
}
