//! Writes the frames of a `connection` to the transcript file, with secrets redacted.
//!
//! The log redacts each line, but an agent streams its text in chunks, and a secret can span
//! several. So a chunk whose end may be the start of a secret waits for the chunks after it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::codec::Frame;
use crate::event::{Secrets, text};
use crate::process::Log;

/// A longer frame is abridged.
const MAX_RECORDED_LENGTH: usize = 1 << 20;
const ABRIDGED_LENGTH: usize = 16 << 10;
/// Limits on the chunks that are held back. A private key that arrives one token at a time fits within them.
const MAX_WAITING_BYTES: usize = 2 << 20;
const MAX_WAITING_STREAMS: usize = 16;

/// JSON pointers to the chunk of text in an update's parameters.
const MESSAGE_TEXT: &str = "/update/content/text";
const OUTPUT_TEXTS: [&str; 2] =
    ["/update/_meta/terminal_output_delta/data", "/update/_meta/terminal_output/data"];

pub struct Recorder {
    log: Log,
    waiting: Vec<Waiting>,
}

/// The chunks of one stream that are not written yet.
struct Waiting {
    stream: Stream,
    /// The text of all the chunks, concatenated.
    text: String,
    chunks: Vec<Chunk>,
    bytes: usize,
}

#[derive(PartialEq)]
enum Stream {
    /// The text of a reply or a thought. Holds the kind of update.
    Message(String),
    /// The output of a tool call. Holds the call's id.
    Output(String),
}

struct Chunk {
    at: Timestamp,
    json: String,
    /// The JSON pointer to the chunk's text in the frame's parameters. `length` is the length of that text.
    pointer: &'static str,
    length: usize,
}

impl Recorder {
    pub fn new(log: Log) -> Self {
        Self { log, waiting: Vec::new() }
    }

    pub fn secrets(&self) -> &Secrets {
        self.log.secrets()
    }

    pub fn sent(&self, json: &str) {
        self.write(Timestamp::now(), "out", json);
    }

    pub fn noise(&self, line: &str) {
        let json = json!(text::head(&self.log.secrets().redact(line), 4096)).to_string();
        self.write(Timestamp::now(), "noise", &json);
    }

    /// Records a frame from the agent. `json` is the text that `frame` was parsed from.
    pub fn received(&mut self, frame: &Frame, json: &str) {
        let at = Timestamp::now();
        let params = match frame {
            Frame::Notification { params, .. } => params,
            Frame::Request { .. } => return self.write(at, "in", json),
            Frame::Response { .. } => {
                self.release(|_| true);
                return self.write(at, "in", json);
            }
        };
        let update = &params["update"];
        let chunk = chunk_in(params).filter(|_| json.len() <= MAX_RECORDED_LENGTH);
        // A reply or a thought is over when the agent turns to something else.
        let is_message = |stream: &Stream| matches!(stream, Stream::Message(_));
        match &chunk {
            _ if update["sessionUpdate"] == "tool_call" => self.release(is_message),
            Some((stream, ..)) if is_message(stream) => {
                self.release(|other| is_message(other) && other != stream)
            }
            _ => {}
        }
        let has_chunk = chunk.is_some();
        if let Some((stream, pointer, text)) = chunk {
            self.add(stream, text, Chunk { at, json: json.into(), pointer, length: text.len() });
        }
        if update["status"] == "completed" || update["status"] == "failed" {
            self.release(|stream| *stream == output_of(update));
        }
        if !has_chunk {
            self.write(at, "in", json);
        }
    }

    fn add(&mut self, stream: Stream, text: &str, chunk: Chunk) {
        let mut waiting = match self.waiting.iter().position(|it| it.stream == stream) {
            Some(position) => self.waiting.remove(position),
            None => Waiting { stream, text: String::new(), chunks: Vec::new(), bytes: 0 },
        };
        waiting.text.push_str(text);
        waiting.bytes += chunk.json.len();
        waiting.chunks.push(chunk);
        if waiting.bytes > MAX_WAITING_BYTES || !self.log.secrets().may_continue(&waiting.text) {
            return self.write_chunks(&waiting);
        }
        self.waiting.push(waiting);
        if self.waiting.len() > MAX_WAITING_STREAMS {
            let oldest = self.waiting.remove(0);
            self.write_chunks(&oldest);
        }
    }

    fn release(&mut self, is_over: impl Fn(&Stream) -> bool) {
        let over: Vec<_> = self.waiting.extract_if(.., |it| is_over(&it.stream)).collect();
        over.iter().for_each(|waiting| self.write_chunks(waiting));
    }

    fn write_chunks(&self, Waiting { text, chunks, .. }: &Waiting) {
        if let [only] = &chunks[..] {
            return self.write(only.at, "in", &only.json);
        }
        let mut rest = text.as_str();
        let parts = chunks.iter().map(|chunk| {
            let part;
            (part, rest) = rest.split_at(chunk.length);
            part
        });
        let parts: Vec<_> = parts.collect();
        let redacted = self.log.secrets().redact_parts(&parts);
        for ((chunk, part), redacted) in chunks.iter().zip(parts).zip(redacted) {
            if redacted == part {
                self.write(chunk.at, "in", &chunk.json);
            } else if let Ok(mut frame) = serde_json::from_str::<Value>(&chunk.json)
                && let Some(text) = frame.pointer_mut(&format!("/params{}", chunk.pointer))
            {
                *text = redacted.into();
                self.write(chunk.at, "in", &frame.to_string());
            }
        }
    }

    fn write(&self, at: Timestamp, direction: &str, json: &str) {
        let abridged = (json.len() > MAX_RECORDED_LENGTH).then(|| {
            // Redacted before it is cut, or the cut could fall in a secret.
            let redacted = self.log.secrets().redact(text::head(json, MAX_RECORDED_LENGTH));
            json!({"bytes": json.len(), "start": text::head(&redacted, ABRIDGED_LENGTH)})
                .to_string()
        });
        let (key, json) =
            abridged.as_ref().map_or(("msg", json), |abridged| ("abridged", abridged));
        self.log.write(&format!(
            "{{\"v\":1,\"at\":\"{at:.3}\",\"dir\":\"{direction}\",\"{key}\":{json}}}\n"
        ));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.release(|_| true);
    }
}

/// Returns the stream that an update adds to, the JSON pointer to its text, and that text.
fn chunk_in(params: &Value) -> Option<(Stream, &'static str, &str)> {
    let update = &params["update"];
    let text_at = |pointer: &'static str| Some((pointer, params.pointer(pointer)?.as_str()?));
    let (stream, (pointer, text)) = match update["sessionUpdate"].as_str()? {
        kind @ ("agent_message_chunk" | "agent_thought_chunk" | "user_message_chunk") => {
            (Stream::Message(kind.into()), text_at(MESSAGE_TEXT)?)
        }
        _ => (output_of(update), OUTPUT_TEXTS.into_iter().find_map(text_at)?),
    };
    Some((stream, pointer, text))
}

fn output_of(update: &Value) -> Stream {
    Stream::Output(text::head(update["toolCallId"].as_str().unwrap_or_default(), 200).into())
}
