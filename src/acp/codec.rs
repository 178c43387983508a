//! Splits an agent's stdout into lines and parses JSON-RPC frames from them, skipping any other output.
//! `connection` reads through it.

use std::io;

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio_util::codec::Decoder;

use crate::json_limits::{MAX_BULK_VALUES, has_more_values_than};

pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// How many `{` in a line are tried as the start of a frame, which keeps reading linear.
const MAX_RECOVERY_TRIES: usize = 8;

/// Splits on newlines, looking at each byte once.
pub struct LineDecoder {
    limit: usize,
    searched: usize,
}

#[derive(Debug, PartialEq)]
pub enum RpcFrame {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: Value, result: Result<Value, Value> },
}

#[derive(Deserialize)]
struct RawFrame {
    jsonrpc: Option<String>,
    /// An id of `null` is `Some(Value::Null)`, because it still makes the frame a request or a response.
    #[serde(default, deserialize_with = "deserialize_present")]
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default, deserialize_with = "deserialize_present")]
    result: Option<Value>,
    error: Option<Value>,
}

fn deserialize_present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl LineDecoder {
    pub fn new(limit: usize) -> Self {
        Self { limit, searched: 0 }
    }
}

impl Decoder for LineDecoder {
    type Item = String;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        let newline = memchr::memchr(b'\n', &buffer[self.searched..]).map(|at| self.searched + at);
        if newline.unwrap_or(buffer.len()) > self.limit {
            let message =
                format!("it sent a frame larger than the limit of {} MiB", self.limit >> 20);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let Some(newline) = newline else {
            self.searched = buffer.len();
            return Ok(None);
        };
        self.searched = 0;
        let line = String::from_utf8_lossy(&buffer[..newline]).into_owned();
        buffer.advance(newline + 1);
        if line.starts_with('{') && has_more_values_than(&line, MAX_BULK_VALUES) {
            let message = "it sent a frame with more than a million values, which is the limit";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        if newline > 1 << 20 {
            // Reallocate, or the buffer would stay this large for as long as the agent lives.
            *buffer = BytesMut::from(&buffer[..]);
        }
        Ok(Some(line))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        if buffer.last().is_some_and(|&last| last != b'\n') {
            buffer.extend_from_slice(b"\n");
        }
        self.decode(buffer)
    }
}

/// Replaces each unpaired UTF-16 surrogate escape with U+FFFD. JavaScript can cut a string inside a surrogate pair,
/// and JSON allows the half that is left, but a Rust string cannot hold it.
pub fn without_lone_surrogates(line: String) -> String {
    let unit_at =
        |at: usize| u16::from_str_radix(line.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut lone, mut at) = (Vec::new(), 0);
    while let Some(offset) = line.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += offset;
        match (unit_at(at), unit_at(at + 6)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => at += 6,
            (Some(0xD800..0xE000), _) => lone.push(at),
            _ => {}
        }
        at += 2;
    }
    lone.into_iter().fold(line, |mut line, at| {
        line.replace_range(at..at + 6, "\\ufffd");
        line
    })
}

/// Returns the frame in `line` and its JSON text, even if log output or terminal escapes surround it.
pub fn parse(line: &str) -> Option<(RpcFrame, &str)> {
    line.match_indices('{').take(MAX_RECOVERY_TRIES).find_map(|(start, _)| {
        if has_more_values_than(&line[start..], MAX_BULK_VALUES) {
            return None;
        }
        let mut values = serde_json::Deserializer::from_str(&line[start..]).into_iter::<RawFrame>();
        let envelope = values.next()?.ok()?;
        // A structured log line can have an `id` or a `method` as well.
        envelope.jsonrpc.as_ref()?;
        let frame = match envelope {
            RawFrame { method: Some(method), id: Some(id), params, .. } => {
                RpcFrame::Request { id, method, params }
            }
            RawFrame { method: Some(method), params, .. } => {
                RpcFrame::Notification { method, params }
            }
            RawFrame { id: Some(id), error: Some(error), .. } => {
                RpcFrame::Response { id, result: Err(error) }
            }
            RawFrame { id: Some(id), result: Some(result), .. } => {
                RpcFrame::Response { id, result: Ok(result) }
            }
            _ => return None,
        };
        Some((frame, &line[start..start + values.byte_offset()]))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decode_in_pieces(
        stream: &[u8],
        limit: usize,
        rng: &mut fastrand::Rng,
    ) -> io::Result<Vec<String>> {
        let mut codec = LineDecoder::new(limit);
        let mut buffer = BytesMut::new();
        let mut lines = Vec::new();
        let mut rest = stream;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rng.usize(1..=rest.len().min(40)));
            rest = after;
            buffer.extend_from_slice(piece);
            while let Some(line) = codec.decode(&mut buffer)? {
                lines.push(line);
            }
            assert!(buffer.len() <= limit);
        }
        lines.extend(codec.decode_eof(&mut buffer)?);
        Ok(lines)
    }

    #[test]
    fn every_frame_survives_noise_and_any_split() {
        let noise = [
            "",
            "\x1b[2K",
            "\x1b]0;title\x07",
            "[info] {not json} ",
            "{\"level\":1,\"id\":1}",
            "\u{feff}",
        ];
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut stream, mut sent) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..10) {
                let id =
                    rng.choice([json!(0), json!("a-b"), json!(null), json!(i64::MIN)]).unwrap();
                let params =
                    json!((0..rng.usize(..30)).map(|_| rng.char(..)).collect::<String>() + "\n{");
                let frame = json!({"jsonrpc": "2.0", "id": id, "method": "m", "params": params});
                sent.push(RpcFrame::Request { id, method: "m".into(), params });
                stream.extend((0..rng.usize(..20)).map(|_| rng.u8(..)).chain([b'\n']));
                let before = rng.choice(noise).unwrap();
                let after = rng.choice(["", "\r", " x"]).unwrap();
                stream.extend(format!("{before}{frame}{after}\n").bytes());
            }
            stream.truncate(stream.len() - rng.usize(..2));
            let lines = decode_in_pieces(&stream, 1000, &mut rng).unwrap();
            let received: Vec<_> = lines.iter().filter_map(|line| Some(parse(line)?.0)).collect();
            assert_eq!(received, sent, "seed {seed}");
        }
    }

    #[test]
    fn a_line_is_refused_exactly_when_it_passes_the_limit() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let length = rng.usize(95..105);
            let stream = format!("short\n{}\n", "x".repeat(length));
            assert_eq!(decode_in_pieces(stream.as_bytes(), 100, &mut rng).is_err(), length > 100);
        }
    }

    #[test]
    fn only_half_a_surrogate_pair_is_replaced() {
        let line = without_lone_surrogates(r#""\ud83d \ud83d\ude00 \\ud83d \ude00""#.into());
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), "\u{fffd} 😀 \\ud83d \u{fffd}");
    }

    #[test]
    fn a_null_result_is_a_response() {
        let (frame, _) = parse(r#"{"jsonrpc":"2.0","id":3,"result":null}"#).unwrap();
        assert_eq!(frame, RpcFrame::Response { id: json!(3), result: Ok(Value::Null) });
    }
}
