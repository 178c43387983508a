//! The handle to a running, supervised process tree: waits for it, stops it, and lists or kills its processes.
//! `launch` creates it, and `attempt` uses it to end what a turn left running.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::process::ChildStdin;

use super::awake_clock::timeout;
use super::origin::ORIGINS;
use super::tree;
use crate::sandbox::Gateway;

/// The supervisor's own grace period, and some slack.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A supervised process tree. Dropping it ends the tree; [`Child::stop`] also waits for that.
pub struct SupervisedChild {
    pub(super) supervisor: tokio::process::Child,
    /// The supervisor ends the tree when this pipe closes. For an interactive program it is also the program's stdin.
    pub(super) stdin: Option<ChildStdin>,
    pub(super) marker: String,
    pub(super) id: i32,
    pub(super) _gateway: Option<Gateway>,
}

impl SupervisedChild {
    /// The program's stdin, unless it has been stopped, and a future for its exit.
    pub fn stdin_and_exit(&mut self) -> (Option<&mut ChildStdin>, impl Future<Output = ()>) {
        let supervisor = &mut self.supervisor;
        (self.stdin.as_mut(), async { drop(supervisor.wait().await) })
    }

    /// Waits until the program has exited, and all that it started has been ended.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.supervisor.wait().await?;
        if status.signal().is_some() {
            // The supervisor itself may be what was killed.
            tree::kill_marked(&self.marker);
        }
        Ok(status)
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.supervisor.try_wait(), Ok(None))
    }

    /// Ends the whole tree: with SIGTERM through the supervisor first, and with SIGKILL if that takes too long.
    pub async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.stop_within(STOP_TIMEOUT).await
    }

    /// Like [`Self::stop`], with SIGKILL after `patience` at the latest.
    pub async fn stop_within(&mut self, patience: Duration) -> io::Result<ExitStatus> {
        self.stdin = None;
        if let Ok(status) = timeout(patience, self.wait()).await {
            return status;
        }
        self.kill_all_but(&ProcessSet(Vec::new()));
        if let Some(supervisor) = self.pid() {
            let _ = rustix::process::kill_process(supervisor, Signal::KILL);
        }
        timeout(STOP_TIMEOUT, self.wait()).await?
    }

    pub fn processes(&self) -> ProcessSet {
        ProcessSet(self.pid().map(tree::descendants).unwrap_or_default())
    }

    /// Whether the tree has processes that are not in `earlier`.
    pub fn has_grown_since(&self, earlier: &ProcessSet) -> bool {
        self.processes().0.iter().any(|process| !earlier.0.contains(process))
    }

    /// Kills every process of the tree that is not in `earlier`.
    pub fn kill_all_but(&self, earlier: &ProcessSet) {
        tree::kill_until_gone(|| {
            let ProcessSet(mut processes) = self.processes();
            processes.retain(|process| !earlier.0.contains(process));
            processes
        });
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.supervisor.id()?.try_into().ok()?)
    }
}

impl Drop for SupervisedChild {
    fn drop(&mut self) {
        ORIGINS.lock().expect("no panic while noting").remove(&self.id);
    }
}

/// The processes of a tree at one moment.
pub struct ProcessSet(Vec<tree::ProcessId>);

impl ProcessSet {
    /// Adds the processes of `child`'s tree that run one of the programs `names`, or our MCP server.
    pub fn add_helpers(&mut self, child: &SupervisedChild, names: &[&str]) {
        let is_helper = |it: &tree::ProcessId| it.runs_one_of(names) || it.is_mcp_server();
        self.0.extend(child.processes().0.into_iter().filter(is_helper));
    }
}
