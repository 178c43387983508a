//! Long-lived git processes, such as `cat-file --batch-command`, that answer the database's requests one by one.
//!
//! Starting git costs far more than most of what we ask of it. A batch process sleeps between requests, and exits
//! when its input closes, which happens however we die.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::event::KilledBySignal;
use crate::git::command::{GitCommand, GitFailure, MAX_OUTPUT_BYTES, failure, with_git_timeout};
use crate::git::lossy;

/// Git never frees an object that it has parsed, so a process is replaced after this many requests.
const MAX_REQUESTS: u32 = 2000;
/// How long a process may take to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A git command that is started on the first request, and ended when this is dropped.
pub(in crate::git) struct BatchProcess {
    git: GitCommand,
    /// Set if the command reads refs.
    packed_refs: Option<PathBuf>,
    process: Mutex<Option<RunningGit>>,
}

/// Computes the full length of a reply from its start, or returns `None` if too little has arrived.
pub(in crate::git) type ReplyLength = fn(&[u8]) -> Option<usize>;

/// A running git process. It holds nothing that belongs to a tokio runtime, so any thread can send the next request.
struct RunningGit {
    child: Child,
    /// The socket that is its stdin and stdout. It is `None` during a request.
    socket: Option<UnixStream>,
    stderr: UnixStream,
    requests: u32,
    /// When `packed-refs` had last been written, as the process started.
    refs_packed_at: Option<SystemTime>,
}

impl BatchProcess {
    pub fn new(git: GitCommand, packed_refs: Option<PathBuf>) -> Self {
        Self { git, packed_refs, process: Mutex::default() }
    }

    /// Sends `request` and returns the reply. If the process is killed, the request is sent once more to a new one.
    pub async fn send_request(&self, request: &str, length: ReplyLength) -> Result<Vec<u8>> {
        let mut idle = self.process.lock().await;
        match self.send_once(&mut idle, request, length).await {
            // Report the kill if the retry fails too: the kill may be the cause, for example by leaving a lock file.
            Err(killed) if killed.is::<KilledBySignal>() => {
                self.send_once(&mut idle, request, length).await.map_err(|_| killed)
            }
            reply => reply,
        }
    }

    /// Sends `request` once. The process goes back to `idle` only after a whole reply, so that no later request can
    /// read the rest of this one's.
    async fn send_once(
        &self,
        idle: &mut Option<RunningGit>,
        request: &str,
        length: ReplyLength,
    ) -> Result<Vec<u8>> {
        let name = self.git.name();
        // Git goes on using its copy of `packed-refs` if a new one has the same size and inode, and is of the same second.
        let refs_packed_at =
            self.packed_refs.as_ref().and_then(|file| file.metadata().ok()?.modified().ok());
        let mut process = match idle.take().filter(|it| it.refs_packed_at == refs_packed_at) {
            Some(process) => process,
            None => RunningGit::start(&self.git, refs_packed_at)
                .with_context(|| format!("`git {name}` failed"))?,
        };
        let reply = with_git_timeout(name, process.exchange(request, length)).await?;
        let Some(reply) = reply else {
            let status = process.wait().or_else(|| process.terminate());
            return Err(match status {
                Some(status) => failure(name, status, &process.take_stderr()),
                None => GitFailure(format!("`git {name}` stopped answering")).into(),
            });
        };
        // Read so that warnings never fill the pipe.
        process.take_stderr();
        process.requests += 1;
        *idle = (process.requests < MAX_REQUESTS).then_some(process);
        Ok(reply)
    }
}

impl RunningGit {
    fn start(git: &GitCommand, refs_packed_at: Option<SystemTime>) -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        let (stderr, child_stderr) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        stderr.set_nonblocking(true)?;
        let child = git
            .command()
            .into_std()
            .stdin(OwnedFd::from(child_socket.try_clone()?))
            .stdout(OwnedFd::from(child_socket))
            .stderr(OwnedFd::from(child_stderr))
            .spawn()
            .map_err(|error| git.start_error(&error))?;
        Ok(Self { child, socket: Some(socket), stderr, requests: 0, refs_packed_at })
    }

    /// Writes `request` and reads the reply. Returns `None` if the process went away before the end of its reply.
    async fn exchange(&mut self, request: &str, length: ReplyLength) -> Result<Option<Vec<u8>>> {
        let socket = self.socket.take().expect("an idle helper has its line");
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        if socket.write_all(request.as_bytes()).await.is_err() {
            return Ok(None);
        }
        let mut reply = Vec::with_capacity(4 << 10);
        while length(&reply).is_none_or(|length| reply.len() < length) {
            anyhow::ensure!(
                (reply.len() as u64) < MAX_OUTPUT_BYTES,
                "it printed more than 256 MiB"
            );
            if !matches!(socket.read_buf(&mut reply).await, Ok(1..)) {
                return Ok(None);
            }
        }
        self.socket = Some(socket.into_std()?);
        Ok(Some(reply))
    }

    /// Returns what the process has written to stderr since the last call.
    fn take_stderr(&mut self) -> String {
        let mut bytes = Vec::new();
        let _would_block = self.stderr.read_to_end(&mut bytes);
        lossy(&bytes)
    }

    /// Ends the process. SIGTERM comes before SIGKILL, so that git can remove its lock files.
    fn terminate(&mut self) -> Option<ExitStatus> {
        if let Ok(Some(status)) = self.child.try_wait() {
            return Some(status);
        }
        [Signal::TERM, Signal::KILL].into_iter().find_map(|signal| {
            let _ = kill_process(Pid::from_child(&self.child), signal);
            self.wait()
        })
    }

    /// Waits a short time for the exit. It blocks the thread, but is called only for a process that is exiting.
    fn wait(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while Instant::now() < deadline {
            match self.child.try_wait().ok()? {
                Some(status) => return Some(status),
                None => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        None
    }
}

impl Drop for RunningGit {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// The [`ReplyLength`] of a reply of `COUNT` lines.
pub(in crate::git) fn lines<const COUNT: usize>(reply: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', reply).nth(COUNT - 1).map(|last| last + 1)
}
