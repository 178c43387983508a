//! Starts this program again in a process that outlives this one. That process becomes the daemon, or the owner of a
//! run that an operation starts outside the daemon.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::ipc::OpErrorKind;
use crate::process::open_files;

/// What this program exits with when it refuses its input.
pub const BAD_INPUT_EXIT_CODE: u8 = 2;
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts this program with `arguments`, and writes `input` to its stdin. Returns the first line that it prints, which
/// signals that it has started. Its stderr goes to `log`, and becomes the error if it does not start.
pub async fn spawn(folder: &Path, arguments: &[String], input: &str, log: &Path) -> Result<String> {
    let cannot_log = || format!("cannot write {}", log.display());
    let mut errors =
        File::options().read(true).append(true).create(true).open(log).with_context(cannot_log)?;
    if errors.metadata()?.len() > 1 << 20 {
        errors.set_len(0)?;
    }
    let start = errors.seek(std::io::SeekFrom::End(0))?;
    let mut command = tokio::process::Command::new(crate::process::installed_program()?);
    command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(errors.try_clone()?);
    if let Some(limit) = open_files::original_limit() {
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || open_files::set_limit(limit)) };
    }
    let mut child = command.spawn().context("cannot start orchestrate in the background")?;
    let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
    let first_line = async {
        stdin?.write_all(input.as_bytes()).await.ok()?;
        BufReader::new(stdout?).lines().next_line().await.ok()?
    };
    if let Ok(Some(line)) = tokio::time::timeout(START_TIMEOUT, first_line).await {
        return Ok(line);
    }
    let _ = child.kill().await;
    let mut stderr = String::new();
    errors.seek(std::io::SeekFrom::Start(start))?;
    errors.take(64 << 10).read_to_string(&mut stderr)?;
    let was_refused = child.wait().await?.code() == Some(BAD_INPUT_EXIT_CODE.into());
    let kind = if was_refused { OpErrorKind::Invalid } else { OpErrorKind::Internal };
    let message = match stderr.trim().trim_start_matches("error: ") {
        "" => "the background process did not start",
        stderr => stderr,
    };
    Err(kind.with_message(message).into())
}
