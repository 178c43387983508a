//! The scripted agent's JSON-RPC connection to its client, on stdin and stdout. It blocks, since the
//! agent does one thing at a time. `agent` and `player` use it.

use std::io::{self, BufRead, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub struct ClientConnection {
    frames: Receiver<Value>,
    next_id: u64,
    /// Whether the current turn has been cancelled.
    pub cancelled: bool,
}

impl ClientConnection {
    pub fn open() -> Self {
        let (sender, frames) = mpsc::sync_channel(16);
        thread::spawn(move || {
            let lines = io::stdin().lock().lines().map_while(Result::ok);
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|frame| sender.send(frame))
        });
        Self { frames, next_id: 0, cancelled: false }
    }

    pub fn next_request(&mut self) -> Option<Value> {
        self.cancelled = false;
        self.frames.iter().find(|frame| frame.get("id").is_some() && frame.get("method").is_some())
    }

    /// Sends a request to the client, and waits for its result or its error.
    pub fn call(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        let id = self.next_id;
        self.next_id += 1;
        self.write_line(
            &json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        for mut frame in &self.frames {
            self.cancelled |= frame["method"] == "session/cancel";
            if frame["id"] == id && frame.get("method").is_none() {
                return frame.get("error").cloned().map_or(Ok(frame["result"].take()), Err);
            }
        }
        self.cancelled = true;
        Err(json!({"message": "the client has gone"}))
    }

    /// Waits for `duration`, or until the turn is cancelled.
    pub fn sleep(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while !self.cancelled {
            match self.frames.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(frame) => self.cancelled = frame["method"] == "session/cancel",
                Err(error) => {
                    return self.cancelled = error == mpsc::RecvTimeoutError::Disconnected;
                }
            }
        }
    }

    pub fn respond(&self, id: &Value, answer: Result<Value, Value>) {
        let (key, value) =
            answer.map_or_else(|error| ("error", error), |result| ("result", result));
        self.write_line(&json!({"jsonrpc": "2.0", "id": id, key: value}).to_string());
    }

    pub fn write_line(&self, line: &str) {
        if writeln!(io::stdout(), "{line}").is_err() {
            std::process::exit(1);
        }
    }
}
