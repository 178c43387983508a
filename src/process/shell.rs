//! Runs a shell command of the plan to its end, and says how it went.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::awake::{sleep, timeout};
use super::{Launch, Log, Tail, describe};
use crate::event::{Check, CheckResult, Failure, FailureKind, Stop, StopSignal, text};

/// Where and how the plan's commands run.
pub struct Shell<'a> {
    pub launch: Launch,
    pub log: &'a Log,
    pub stop: &'a StopSignal,
}

/// Why work did not reach its end.
#[derive(Debug)]
pub enum Setback {
    Stopped,
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Shell<'_> {
    /// Runs `command`, and gives both ends of its output if it succeeds.
    pub async fn run(&self, command: &str, limit: Duration) -> Result<String, Setback> {
        let name = self.name(command);
        let broken = |error: io::Error| {
            Failure::new(FailureKind::System, format!("cannot run {name}: {error}"))
        };
        self.log.write(&format!("$ {command}"));
        let (mut child, pipe) = self.launch.shell(command).spawn_merged().map_err(broken)?;

        let mut excerpt = Excerpt::default();
        let ending = {
            let mut copy = pin!(copy_lines(pipe, |lines| {
                self.log.write(lines);
                excerpt.push(&self.log.secrets().redact(lines));
            }));
            let mut supervise = pin!(async {
                let ending = tokio::select! {
                    status = child.wait() => return Some(Ok(status)),
                    () = sleep(limit) => Some(Err(limit)),
                    () = self.stop.reached(Stop::Everything) => None,
                };
                let _ = child.stop().await;
                ending
            });
            tokio::select! {
                () = &mut copy => supervise.await,
                ending = &mut supervise => {
                    // A process that got away may still hold the pipe.
                    let _ = timeout(Duration::from_secs(1), copy).await;
                    ending
                }
            }
        };
        let failure = match ending.ok_or(Setback::Stopped)? {
            Ok(status) => match status.map_err(broken)? {
                status if status.success() => return Ok(excerpt.text()),
                status => Failure::new(
                    FailureKind::Check,
                    format!("{name} failed with {}", describe(status)),
                ),
            },
            Err(limit) => {
                let limit = humantime::format_duration(limit);
                Failure::new(FailureKind::Timeout, format!("{name} timed out after {limit}"))
            }
        };
        self.log.write(&failure.message);
        Err(failure.with_detail(&excerpt.text()).into())
    }

    /// Runs `command`, and gives all that it printed on stdout. Only its stderr is logged.
    pub async fn capture(&self, command: &str, limit: Duration) -> Result<String, Setback> {
        const LARGEST_OUTPUT: u64 = 32 << 20;
        let name = self.name(command);
        self.log.write(&format!("$ {command}"));
        let (mut child, stdout, stderr) =
            self.launch.shell(command).spawn_tool().map_err(anyhow::Error::from)?;
        let mut output = Vec::new();
        let mut complaints = Excerpt::default();
        let read_output = async { stdout.take(LARGEST_OUTPUT + 1).read_to_end(&mut output).await };
        let read_errors = copy_lines(stderr, |lines| {
            self.log.write(lines);
            complaints.push(&self.log.secrets().redact(lines));
        });
        let finishing =
            timeout(limit, async { tokio::join!(read_output, read_errors, child.wait()).2 });
        let ending = self.stop.unless(Stop::Everything, finishing).await;
        let _ = child.stop().await;
        let problem = match ending.ok_or(Setback::Stopped)? {
            _ if output.len() as u64 > LARGEST_OUTPUT => {
                "printed more than the limit of 32 MiB".to_owned()
            }
            Ok(Ok(status)) if status.success() => {
                return Ok(String::from_utf8_lossy(&output).into_owned());
            }
            Ok(status) => format!("failed with {}", describe(status.map_err(anyhow::Error::from)?)),
            Err(_) => format!("timed out after {}", humantime::format_duration(limit)),
        };
        Err(Failure::new(FailureKind::Check, format!("{name} {problem}"))
            .with_detail(&complaints.text())
            .into())
    }

    fn name(&self, command: &str) -> String {
        format!("`{}`", text::line(&self.log.secrets().redact(command), 200))
    }

    /// Runs a check, up to `reruns` more times while it fails. Its failure is a result, not an error.
    pub async fn check(
        &self,
        check: &Check,
        reruns: u32,
    ) -> Result<(CheckResult, Option<Failure>), Setback> {
        let (started, mut failures) = (Instant::now(), 0);
        let failure = loop {
            match self.run(&check.command, check.timeout).await {
                Ok(_) => break None,
                Err(Setback::Failed(failure)) if failure.kind == FailureKind::System => {
                    return Err(failure.into());
                }
                Err(Setback::Failed(failure)) if failures == reruns => break Some(failure),
                Err(Setback::Failed(_)) => failures += 1,
                Err(stopped) => return Err(stopped),
            }
        };
        let result = CheckResult {
            command: check.command.clone(),
            passed: failure.is_none(),
            flaky: failure.is_none() && failures > 0,
            millis: started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
        };
        Ok((result, failure))
    }
}

/// Hands on whole lines as they come, so that a secret or a character is not split in two.
pub async fn copy_lines(mut from: impl AsyncRead + Unpin, mut to: impl FnMut(&str)) {
    const LONGEST_LINE: usize = 64 << 10;
    let mut pending = Vec::with_capacity(8 << 10);
    while let Ok(1..) = from.read_buf(&mut pending).await {
        let last_newline = memchr::memrchr(b'\n', &pending).map(|newline| newline + 1);
        if let Some(end) = last_newline.or((pending.len() > LONGEST_LINE).then_some(pending.len()))
        {
            to(&String::from_utf8_lossy(pending.drain(..end).as_slice()));
        }
    }
    if !pending.is_empty() {
        to(&String::from_utf8_lossy(&pending));
    }
}

/// The start and the end of an output.
struct Excerpt {
    start: String,
    end: Tail,
}

impl Default for Excerpt {
    fn default() -> Self {
        Self { start: String::new(), end: Tail::new(6000) }
    }
}

impl Excerpt {
    fn push(&mut self, text: &str) {
        let room = if self.end.is_empty() { 2000 - self.start.len() } else { 0 };
        let (start, rest) = text.split_at(text::head(text, room).len());
        self.start.push_str(start);
        self.end.push(rest.as_bytes());
    }

    fn text(&self) -> String {
        let gap = if self.end.is_truncated() { "\n[…]\n" } else { "" };
        format!("{}{gap}{}", self.start, self.end.text())
    }
}
