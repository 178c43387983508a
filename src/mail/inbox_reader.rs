//! Parses inbox files, which any tool may have written. No good message is lost to a bad line, and no line is changed.
//! `ops`, the `dispatcher` and `read_marks` read mail through it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::MailDir;
use crate::event::{MAX_MESSAGE_BYTES, Message};
use crate::ids::short_hash;
use crate::json_limits::{MAX_VALUES, check_storable, has_more_values_than};

/// A line may be this much larger than its message, because JSON can escape one byte as six.
const MAX_LINE_BYTES: u64 = 7 * MAX_MESSAGE_BYTES as u64;

/// A position between two lines of an inbox, from which reading can continue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InboxCursor {
    pub offset: u64,
    lines: u64,
    /// A digest of the bytes just before the position. It no longer matches if the file has been rewritten.
    check: String,
}

pub struct InboxLine {
    /// There is more than one only if a writer left out a newline.
    pub messages: Vec<Message>,
    pub bad_line: Option<BadLine>,
    /// The offset of the line's first byte.
    pub start: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct BadLine {
    pub file: String,
    pub line: u64,
    pub problem: String,
}

impl MailDir {
    /// Calls `visit` with each line after `from`. Returns the position after the last complete line that it accepted.
    pub fn scan(
        &self,
        member: &str,
        from: &InboxCursor,
        mut visit: impl FnMut(InboxLine) -> ControlFlow<()>,
    ) -> io::Result<InboxCursor> {
        let Some(mut file) = self.open_inbox(member)? else { return Ok(InboxCursor::default()) };
        let mut at = if from.is_valid_for(&file) { from.clone() } else { InboxCursor::default() };
        file.seek(SeekFrom::Start(at.offset))?;
        let mut reader = BufReader::new(&file);
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            let mut length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)?;
            let is_too_long = length as u64 == MAX_LINE_BYTES && !bytes.ends_with(b"\n");
            let (messages, problem) = if is_too_long {
                length += reader.skip_until(b'\n')?;
                (Vec::new(), Some("it is larger than the limit of 1 MiB".into()))
            } else {
                parse(&bytes, member, at.lines + 1)
            };
            let fault = problem.map(|problem| BadLine {
                file: self.inbox_file(member).to_string_lossy().into_owned(),
                line: at.lines + 1,
                problem,
            });
            // A last line with no newline may still be being written, so it is read again next time.
            let is_whole = is_too_long || bytes.ends_with(b"\n");
            if visit(InboxLine { messages, bad_line: fault, start: at.offset }).is_break()
                || !is_whole
            {
                return Ok(InboxCursor { check: digest_before(&file, at.offset)?, ..at });
            }
            (at.offset, at.lines) = (at.offset + length as u64, at.lines + 1);
        }
    }

    /// Calls `visit` with every message, and returns the bad lines.
    pub fn read(&self, member: &str, mut visit: impl FnMut(Message)) -> io::Result<Vec<BadLine>> {
        let mut bad_lines = Vec::new();
        self.scan(member, &InboxCursor::default(), |line| {
            line.messages.into_iter().for_each(&mut visit);
            bad_lines.extend(line.bad_line.filter(|_| bad_lines.len() < BadLine::MAX_REPORTED));
            ControlFlow::Continue(())
        })?;
        Ok(bad_lines)
    }

    pub(super) fn open_inbox(&self, member: &str) -> io::Result<Option<File>> {
        match super::mail_dir::open(&self.inbox_file(member), File::options().read(true)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }
}

impl BadLine {
    /// How many bad lines of one inbox are reported.
    pub const MAX_REPORTED: usize = 100;
}

impl std::fmt::Display for BadLine {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "line {} of {} is kept, but {}", self.line, self.file, self.problem)
    }
}

impl InboxCursor {
    pub(super) fn is_valid_for(&self, file: &File) -> bool {
        self.offset == 0 || digest_before(file, self.offset).is_ok_and(|check| check == self.check)
    }
}

fn digest_before(file: &File, offset: u64) -> io::Result<String> {
    let mut bytes = vec![0; offset.min(512) as usize];
    let start = offset - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).map(|()| short_hash(&bytes))
}

/// Returns the messages in a line, and what is wrong with the line, if anything.
pub fn parse(line: &[u8], member: &str, number: u64) -> (Vec<Message>, Option<String>) {
    let line = String::from_utf8_lossy(line);
    let mut rest = line.trim_matches(|it: char| it.is_whitespace() || "\u{feff}\0".contains(it));
    let (mut messages, mut problem) = (Vec::new(), None);
    // A plain append after a half-written message continues the same line, so look for more messages in it.
    for _ in 0..100 {
        if has_more_values_than(rest, MAX_VALUES) {
            problem.get_or_insert("it has more than 100,000 values, which is the limit");
            break;
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let Some(value) = values.next() else { break };
        let (text, after) = rest.split_at(values.byte_offset());
        match value {
            Ok(Value::Object(fields)) if is_message(&fields) => {
                let fallback_id = || format!("line_{number}_{}", &short_hash(text.as_bytes())[..6]);
                messages.push(message(fields, member, fallback_id));
                rest = after.trim_start();
                continue;
            }
            Ok(_) => _ = problem.get_or_insert("it is no message"),
            Err(error) if error.is_eof() => _ = problem.get_or_insert("it is cut short"),
            Err(_) => _ = problem.get_or_insert("it is not valid JSON"),
        }
        let Some((next, _)) = rest.match_indices('{').find(|(at, _)| *at > 0) else { break };
        rest = &rest[next..];
    }
    (messages, problem.map(str::to_owned))
}

fn is_message(fields: &Map<String, Value>) -> bool {
    let known = ["id", "from", "type"].iter().filter(|key| fields.contains_key(**key)).count();
    fields.contains_key("subject") || fields.contains_key("body") || known > 1
}

/// Builds a message from a JSON object. Any field may be missing, or of another type than we would write.
fn message(
    mut fields: Map<String, Value>,
    member: &str,
    fallback_id: impl Fn() -> String,
) -> Message {
    let as_text = |value: Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    };
    // What could not be read back from the run's record is kept as text.
    for value in fields.values_mut().filter(|value| check_storable(value).is_err()) {
        *value = value.to_string().into();
    }
    let artifacts = match fields.shift_remove("artifacts") {
        Some(Value::Array(list)) => list.into_iter().filter_map(as_text).collect(),
        one => one.and_then(as_text).into_iter().collect(),
    };
    let mut take = |key| fields.shift_remove(key).and_then(as_text);
    Message {
        id: take("id").filter(|id| id.len() <= 200).unwrap_or_else(fallback_id),
        from: take("from").unwrap_or("unknown".into()),
        to: take("to").unwrap_or(member.into()),
        r#type: take("type").unwrap_or("broadcast".into()),
        priority: take("priority").unwrap_or("P1".into()),
        subject: take("subject").unwrap_or_default(),
        body: take("body").unwrap_or_default(),
        task_id: take("task_id").unwrap_or_default(),
        created_at: take("created_at").unwrap_or_default(),
        artifacts,
        extra_fields: fields,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bodies(line: &str) -> (Vec<String>, bool) {
        let (messages, problem) = parse(line.as_bytes(), "a", 1);
        (messages.into_iter().map(|message| message.body).collect(), problem.is_some())
    }

    #[test]
    fn a_message_survives_any_torn_one_before_it() {
        let torn = r#"{"id":"x","from":"b","meta":{"n":1},"body":"a {\"body\":\"quoted\"} brace"}"#;
        for length in 1..torn.len() {
            let line = format!(r#"{}{{"id":"y","body":"whole"}}"#, &torn[..length]);
            assert_eq!(bodies(&line), (vec!["whole".to_owned()], true), "{line}");
        }
    }

    #[test]
    fn only_what_is_no_message_is_a_bad_line() {
        assert_eq!(bodies("\u{feff}{\"body\":\"a\"}\r\n"), (vec!["a".to_owned()], false));
        assert_eq!(bodies(r#"{"body":"a"} {"body":7}"#), (vec!["a".into(), "7".into()], false));
        assert_eq!(bodies(" \r\n"), (vec![], false));
        for line in ["[1]", "null", "{}", "hello", "{\"body\":"] {
            assert_eq!(bodies(line), (vec![], true), "{line}");
        }
    }
}
