//! Long-lived git processes, each of which answers one request after another.
//!
//! Starting git costs far more than most of what we ask of it. A helper sleeps between requests,
//! and exits when its input closes, which it does however we die.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::command::{Git, LARGEST_OUTPUT, failure, within_deadline};
use super::lossy;
use crate::event::Killed;

/// Git never frees an object that it has parsed, so a helper is replaced after this many requests.
const MOST_REQUESTS: u32 = 2000;
/// How long a helper may take to exit.
const GRACE: Duration = Duration::from_secs(1);

/// A git command that is started when it is first asked something, and ended when this is dropped.
pub(super) struct Helper {
    git: Git,
    process: Mutex<Option<Process>>,
}

/// Tells from the start of a reply how long the whole is, or `None` if it cannot yet.
pub(super) type ReplyLength = fn(&[u8]) -> Option<usize>;

/// Holds nothing of a runtime's, so that any thread can be the next to ask.
struct Process {
    child: Child,
    /// Its stdin and stdout. Absent during a request.
    line: Option<UnixStream>,
    stderr: UnixStream,
    requests: u32,
}

impl Helper {
    pub fn new(git: Git) -> Self {
        Self { git, process: Mutex::default() }
    }

    /// `request` may be put twice, if the process is killed.
    pub async fn ask(&self, request: &str, length: ReplyLength) -> Result<Vec<u8>> {
        let mut idle = self.process.lock().await;
        match self.ask_once(&mut idle, request, length).await {
            // A second failure may be the work of the kill, such as a lock that it left.
            Err(killed) if killed.is::<Killed>() => {
                self.ask_once(&mut idle, request, length).await.map_err(|_| killed)
            }
            reply => reply,
        }
    }

    /// The process goes back to `idle` only after a whole reply, so none is ever out of step.
    async fn ask_once(
        &self,
        idle: &mut Option<Process>,
        request: &str,
        length: ReplyLength,
    ) -> Result<Vec<u8>> {
        let name = self.git.name();
        let mut process = match idle.take() {
            Some(process) => process,
            None => Process::start(&self.git).with_context(|| format!("`git {name}` failed"))?,
        };
        let reply = within_deadline(name, process.exchange(request, length)).await?;
        let Some(reply) = reply else {
            let status = process.wait().or_else(|| process.end());
            return Err(match status {
                Some(status) => failure(name, status, &process.complaints()),
                None => anyhow!("`git {name}` stopped answering"),
            });
        };
        // Read so that warnings never fill the pipe.
        process.complaints();
        process.requests += 1;
        *idle = (process.requests < MOST_REQUESTS).then_some(process);
        Ok(reply)
    }
}

impl Process {
    fn start(git: &Git) -> io::Result<Self> {
        let (line, their_line) = UnixStream::pair()?;
        let (stderr, their_stderr) = UnixStream::pair()?;
        line.set_nonblocking(true)?;
        stderr.set_nonblocking(true)?;
        let child = git
            .command()
            .into_std()
            .stdin(OwnedFd::from(their_line.try_clone()?))
            .stdout(OwnedFd::from(their_line))
            .stderr(OwnedFd::from(their_stderr))
            .spawn()?;
        Ok(Self { child, line: Some(line), stderr, requests: 0 })
    }

    /// `None` if the process went away before the end of its reply.
    async fn exchange(&mut self, request: &str, length: ReplyLength) -> Result<Option<Vec<u8>>> {
        let line = self.line.take().expect("an idle helper has its line");
        let mut line = tokio::net::UnixStream::from_std(line)?;
        if line.write_all(request.as_bytes()).await.is_err() {
            return Ok(None);
        }
        let mut reply = Vec::with_capacity(4 << 10);
        while length(&reply).is_none_or(|length| reply.len() < length) {
            anyhow::ensure!((reply.len() as u64) < LARGEST_OUTPUT, "it printed more than 256 MiB");
            if !matches!(line.read_buf(&mut reply).await, Ok(1..)) {
                return Ok(None);
            }
        }
        self.line = Some(line.into_std()?);
        Ok(Some(reply))
    }

    /// What it has written to stderr since we last looked.
    fn complaints(&mut self) -> String {
        let mut complaints = Vec::new();
        let _would_block = self.stderr.read_to_end(&mut complaints);
        lossy(&complaints)
    }

    /// Asks first, so that git removes its lock files.
    fn end(&mut self) -> Option<ExitStatus> {
        if let Ok(Some(status)) = self.child.try_wait() {
            return Some(status);
        }
        [Signal::TERM, Signal::KILL].into_iter().find_map(|signal| {
            let _ = kill_process(Pid::from_child(&self.child), signal);
            self.wait()
        })
    }

    /// Blocks, but only for a process that is on its way out.
    fn wait(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + GRACE;
        while Instant::now() < deadline {
            match self.child.try_wait().ok()? {
                Some(status) => return Some(status),
                None => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        None
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// For a reply of `COUNT` lines.
pub(super) fn lines<const COUNT: usize>(reply: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', reply).nth(COUNT - 1).map(|last| last + 1)
}
