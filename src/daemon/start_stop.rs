//! `daemon start` and `daemon stop`: starts the daemon in the background, and asks it to end. `cli` calls it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::detach;
use super::lock::{DaemonAddress, address, file_path, open_lock_if_held};
use crate::ipc::OpErrorKind;
use crate::project::Project;
use crate::store::{await_unlock, create_private_dir, daemon_dir};

/// How long the daemon may take to stop, which allows for every agent's grace period and snapshot. It also bounds the
/// wait for its answer to an operation.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `orchestrate serve` in the background, unless a daemon is running. Returns the address, and whether this
/// call started the daemon.
pub async fn start(project: &Project, flags: &[String]) -> Result<(DaemonAddress, bool)> {
    if let Some(address) = address(project) {
        return Ok((address, false));
    }
    create_private_dir(&daemon_dir(&project.data_dir))?;
    let arguments: Vec<_> = ["serve", "--json", "--detached"]
        .map(String::from)
        .into_iter()
        .chain(flags.iter().cloned())
        .collect();
    let started = detach::spawn(&project.root, &arguments, "", &file_path(project, "log")).await;
    // Another start may have been faster.
    match (wait_for_daemon(project).await, started) {
        (Some(address), started) => Ok((address, started.is_ok())),
        (None, started) => {
            started?;
            Err(OpErrorKind::Internal.with_message("the daemon ended at once").into())
        }
    }
}

/// Stops the daemon, and returns once its runs have saved their work. Returns whether a daemon was running.
pub async fn stop(project: &Project) -> Result<bool> {
    let Some(DaemonAddress { pid, .. }) = wait_for_daemon(project).await else { return Ok(false) };
    let process =
        Pid::from_raw(pid.cast_signed()).context("the daemon's lock file names no process")?;
    kill_process(process, Signal::TERM).with_context(|| format!("cannot signal process {pid}"))?;
    await_unlock(file_path(project, "lock"), STOP_TIMEOUT).await;
    ensure!(
        address(project).is_none_or(|now| now.pid != pid),
        "the daemon, process {pid}, is still stopping\n\
             hint: a second `daemon stop` ends it at once"
    );
    Ok(true)
}

/// The daemon's address. If a daemon holds the lock but does not listen yet, this waits for it.
async fn wait_for_daemon(project: &Project) -> Option<DaemonAddress> {
    let deadline = Instant::now() + START_TIMEOUT;
    while address(project).is_none()
        && open_lock_if_held(project).is_some()
        && Instant::now() < deadline
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    address(project)
}
