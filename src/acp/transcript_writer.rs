//! Writes the frames of a `connection` to the transcript file, with secrets redacted.
//!
//! The log redacts each line, but an agent streams its text in chunks, and a secret can span
//! several. So a chunk whose end may be the start of a secret waits for the chunks after it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::codec::RpcFrame;
use crate::process::Log;
use crate::secrets::Secrets;
use crate::text;

/// A longer frame is abridged.
const MAX_RECORDED_LENGTH: usize = 1 << 20;
const ABRIDGED_LENGTH: usize = 16 << 10;
/// Limits on the chunks that are held back. A private key that arrives one token at a time fits within them.
const MAX_PENDING_BYTES: usize = 2 << 20;
const MAX_PENDING_STREAMS: usize = 16;

/// JSON pointers to the chunk of text in an update's parameters.
const MESSAGE_TEXT_POINTER: &str = "/update/content/text";
const OUTPUT_TEXT_POINTERS: [&str; 2] =
    ["/update/_meta/terminal_output_delta/data", "/update/_meta/terminal_output/data"];

pub struct TranscriptWriter {
    log: Log,
    pending: Vec<PendingChunks>,
}

/// The chunks of one stream that are not written yet.
struct PendingChunks {
    stream: TextStream,
    /// The text of all the chunks, concatenated.
    text: String,
    chunks: Vec<TextChunk>,
    bytes: usize,
}

#[derive(PartialEq)]
enum TextStream {
    /// The text of a reply or a thought. Holds the kind of update.
    Message(String),
    /// The output of a tool call. Holds the call's id.
    Output(String),
}

struct TextChunk {
    at: Timestamp,
    json: String,
    /// The JSON pointer to the chunk's text in the frame's parameters. `length` is the length of that text.
    pointer: &'static str,
    length: usize,
}

impl TranscriptWriter {
    pub fn new(log: Log) -> Self {
        Self { log, pending: Vec::new() }
    }

    pub fn secrets(&self) -> &Secrets {
        self.log.secrets()
    }

    pub fn record_sent(&self, json: &str) {
        self.write(Timestamp::now(), "out", json);
    }

    pub fn record_noise(&self, line: &str) {
        let json = json!(text::head(&self.log.secrets().redact(line), 4096)).to_string();
        self.write(Timestamp::now(), "noise", &json);
    }

    /// Records a frame from the agent. `json` is the text that `frame` was parsed from.
    pub fn record_received(&mut self, frame: &RpcFrame, json: &str) {
        let at = Timestamp::now();
        let params = match frame {
            RpcFrame::Notification { params, .. } => params,
            RpcFrame::Request { .. } => return self.write(at, "in", json),
            RpcFrame::Response { .. } => {
                self.flush_streams(|_| true);
                return self.write(at, "in", json);
            }
        };
        let update = &params["update"];
        let chunk = chunk_in(params).filter(|_| json.len() <= MAX_RECORDED_LENGTH);
        // A reply or a thought is over when the agent turns to something else.
        let is_message = |stream: &TextStream| matches!(stream, TextStream::Message(_));
        match &chunk {
            _ if update["sessionUpdate"] == "tool_call" => self.flush_streams(is_message),
            Some((stream, ..)) if is_message(stream) => {
                self.flush_streams(|other| is_message(other) && other != stream)
            }
            _ => {}
        }
        let has_chunk = chunk.is_some();
        if let Some((stream, pointer, text)) = chunk {
            self.add_chunk(
                stream,
                text,
                TextChunk { at, json: json.into(), pointer, length: text.len() },
            );
        }
        if update["status"] == "completed" || update["status"] == "failed" {
            self.flush_streams(|stream| *stream == output_stream_of(update));
        }
        if !has_chunk {
            self.write(at, "in", json);
        }
    }

    fn add_chunk(&mut self, stream: TextStream, text: &str, chunk: TextChunk) {
        let mut pending = match self.pending.iter().position(|it| it.stream == stream) {
            Some(position) => self.pending.remove(position),
            None => PendingChunks { stream, text: String::new(), chunks: Vec::new(), bytes: 0 },
        };
        pending.text.push_str(text);
        pending.bytes += chunk.json.len();
        pending.chunks.push(chunk);
        if pending.bytes > MAX_PENDING_BYTES || !self.log.secrets().may_continue(&pending.text) {
            return self.write_chunks(&pending);
        }
        self.pending.push(pending);
        if self.pending.len() > MAX_PENDING_STREAMS {
            let oldest = self.pending.remove(0);
            self.write_chunks(&oldest);
        }
    }

    fn flush_streams(&mut self, is_finished: impl Fn(&TextStream) -> bool) {
        let finished: Vec<_> = self.pending.extract_if(.., |it| is_finished(&it.stream)).collect();
        finished.iter().for_each(|pending| self.write_chunks(pending));
    }

    fn write_chunks(&self, PendingChunks { text, chunks, .. }: &PendingChunks) {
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

impl Drop for TranscriptWriter {
    fn drop(&mut self) {
        self.flush_streams(|_| true);
    }
}

/// Returns the stream that an update adds to, the JSON pointer to its text, and that text.
fn chunk_in(params: &Value) -> Option<(TextStream, &'static str, &str)> {
    let update = &params["update"];
    let text_at = |pointer: &'static str| Some((pointer, params.pointer(pointer)?.as_str()?));
    let (stream, (pointer, text)) = match update["sessionUpdate"].as_str()? {
        kind @ ("agent_message_chunk" | "agent_thought_chunk" | "user_message_chunk") => {
            (TextStream::Message(kind.into()), text_at(MESSAGE_TEXT_POINTER)?)
        }
        _ => (output_stream_of(update), OUTPUT_TEXT_POINTERS.into_iter().find_map(text_at)?),
    };
    Some((stream, pointer, text))
}

fn output_stream_of(update: &Value) -> TextStream {
    TextStream::Output(text::head(update["toolCallId"].as_str().unwrap_or_default(), 200).into())
}
