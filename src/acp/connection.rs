//! Sends and receives JSON-RPC frames over the pipes of one agent process, and records each in the transcript.
//! Only the client uses it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdout;
use tokio::task::JoinHandle;
use tokio_util::codec::FramedRead;

use super::codec::{self, LineDecoder, MAX_FRAME_BYTES, RpcFrame};
use super::transcript_writer::TranscriptWriter;
use crate::event::{Failure, FailureKind};
use crate::process::awake_clock::{Instant, timeout, timeout_at};
use crate::process::{self, LaunchSpec, Log, OutputTail, SupervisedChild};
use crate::text;

/// With this much unsent, we read no further requests until the agent reads our answers.
const MAX_OUTBOX_BYTES: usize = 8 << 20;
/// How long to wait for the last output of a dying process.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub struct AgentConnection {
    pub child: SupervisedChild,
    pub transcript: TranscriptWriter,
    /// True until the first prompt is sent.
    pub is_starting: bool,
    stdout: FramedRead<ChildStdout, LineDecoder>,
    outbox: BytesMut,
    stderr: Arc<Mutex<OutputTail>>,
    stderr_reader: JoinHandle<()>,
    /// Set once the process has exited. Its remaining output is read until this time.
    drain_until: Option<Instant>,
    next_id: u64,
}

impl AgentConnection {
    pub fn open(launch: &LaunchSpec, transcript: Log) -> Result<Self, Failure> {
        let cannot_start =
            |error| Failure::new(FailureKind::Crash, format!("cannot start the agent: {error}"));
        let (child, stdout, stderr_pipe) = launch.spawn_interactive().map_err(cannot_start)?;
        let stderr = Arc::new(Mutex::new(OutputTail::new(3000)));
        let tail = stderr.clone();
        let secrets = transcript.secrets().clone();
        let stderr_reader = tokio::spawn(process::copy_lines(stderr_pipe, move |lines| {
            tail.lock().expect("no panic while reading").push(secrets.redact(lines).as_bytes());
        }));
        let stdout = FramedRead::new(stdout, LineDecoder::new(MAX_FRAME_BYTES));
        let outbox = BytesMut::new();
        Ok(Self {
            child,
            transcript: TranscriptWriter::new(transcript),
            is_starting: true,
            stdout,
            outbox,
            stderr,
            stderr_reader,
            drain_until: None,
            next_id: 1,
        })
    }

    /// Queues a request and returns its id. Queued frames are sent while [`Self::receive`] runs.
    pub fn request(&mut self, method: &str, params: impl Serialize) -> Value {
        let id = json!(self.next_id);
        self.next_id += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    pub fn notify(&mut self, method: &str, params: impl Serialize) {
        self.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&mut self, id: &Value, result: Result<Value, Value>) {
        self.send(&match result {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
        });
    }

    /// Waits for the next frame. It is cancel-safe.
    pub async fn receive(&mut self) -> Result<RpcFrame, Failure> {
        loop {
            let line = match self.next_line().await {
                Some(Ok(line)) => codec::without_lone_surrogates(line),
                Some(Err(error)) => {
                    return Err(self.failure(
                        FailureKind::Crash,
                        format!("the agent broke the protocol: {error}"),
                    ));
                }
                None => return Err(self.exit_failure().await),
            };
            match codec::parse(&line) {
                Some((frame, json)) => {
                    self.transcript.record_received(&frame, json);
                    return Ok(self.redact_error(frame));
                }
                None if line.trim().is_empty() => {}
                None if self.is_starting && super::classify_errors::is_login_prompt(&line) => {
                    let prompt = text::one_line(&self.transcript.secrets().redact(&line), 200);
                    return Err(self.failure(
                        FailureKind::Login,
                        format!("the agent asked for a login on its output, \"{prompt}\","),
                    ));
                }
                None => self.transcript.record_noise(&line),
            }
        }
    }

    /// Builds a failure of the agent's process, with the end of its stderr as the detail.
    pub fn failure(&self, kind: FailureKind, message: String) -> Failure {
        let stderr = self.stderr.lock().expect("no panic while reading").text();
        let detail = if stderr.trim().is_empty() {
            stderr
        } else {
            format!("Its stderr ended with:\n{stderr}")
        };
        Failure::new(kind, message).with_detail(&detail)
    }

    /// Redacts an error response at once, because later truncation could cut a secret and hide it from redaction.
    fn redact_error(&self, frame: RpcFrame) -> RpcFrame {
        let RpcFrame::Response { id, result: Err(error) } = frame else { return frame };
        let redacted = serde_json::from_str(&self.transcript.secrets().redact(&error.to_string()));
        RpcFrame::Response { id, result: Err(redacted.unwrap_or(json!({"code": error["code"]}))) }
    }

    async fn next_line(&mut self) -> Option<std::io::Result<String>> {
        // Lines that are already buffered would otherwise starve timers and the other tasks.
        tokio::task::consume_budget().await;
        loop {
            if let Some(deadline) = self.drain_until {
                return timeout_at(deadline, self.stdout.next()).await.ok().flatten();
            }
            let may_read = self.outbox.len() < MAX_OUTBOX_BYTES;
            let (stdin, exit) = self.child.stdin_and_exit();
            let may_write = !self.outbox.is_empty();
            tokio::select! {
                biased;
                written = async { stdin?.write_buf(&mut self.outbox).await.ok() }, if may_write => {
                    // An agent that closed its stdin is about to exit, or to run out of time.
                    if written.is_none() || self.outbox.is_empty() {
                        self.outbox = BytesMut::new();
                    }
                }
                line = self.stdout.next(), if may_read => return line,
                () = exit => self.drain_until = Some(Instant::now() + DRAIN_TIMEOUT),
            }
        }
    }

    async fn exit_failure(&mut self) -> Failure {
        let message = match timeout(Duration::from_secs(3), self.child.wait()).await {
            Ok(Ok(status)) => {
                format!("the agent died with {}", process::describe_exit_status(status))
            }
            _ => "the agent closed its output".to_owned(),
        };
        if !self.stderr_reader.is_finished() {
            let _ = timeout(DRAIN_TIMEOUT, &mut self.stderr_reader).await;
        }
        self.failure(FailureKind::Crash, message)
    }

    fn send(&mut self, frame: &Value) {
        let json = frame.to_string();
        self.transcript.record_sent(&json);
        self.outbox.extend_from_slice(json.as_bytes());
        self.outbox.extend_from_slice(b"\n");
    }
}
