//! Writes to stdout and stderr, for `cli` and the views. Results go to stdout, and all else to stderr.
//!
//! A command that only prints writes at once, and so goes at its reader's pace. A process that owns runs must not, so
//! it calls [`write_in_background`].

use std::sync::OnceLock;
use std::time::Instant;

use super::output_queue::OutputQueue;
use super::output_stream::OutputStream;

static QUEUE: OnceLock<&'static OutputQueue> = OnceLock::new();

/// From now on, no write waits for a reader. Call [`finish_background_writes`] before the process exits.
pub fn write_in_background() -> std::io::Result<()> {
    let _ = QUEUE.set(OutputQueue::start()?);
    Ok(())
}

pub(super) fn queue() -> Option<&'static OutputQueue> {
    QUEUE.get().copied()
}

/// Says that the process is wanted to end by `moment`. After it, a reader that takes nothing is not waited for.
pub fn stop_waiting_for_readers_at(moment: Instant) {
    queue().inspect(|queue| queue.set_deadline(moment));
}

/// Blocks until all has been written. Returns false if its reader is no longer waited for.
pub fn finish_background_writes() -> bool {
    let is_written = queue().is_none_or(OutputQueue::wait_until_written);
    if !is_written {
        OutputStream::Stderr.write_if_ready(
            b"warning: the rest of the output was not read; `orchestrate attach --json` has every event\n",
        );
    }
    is_written
}

/// Writes a line of results to stdout.
pub fn print(text: &str) {
    print_bytes(OutputStream::Stdout.line(text));
}

/// Writes one line of JSON to stdout.
pub fn print_json(value: &impl serde::Serialize) {
    print_bytes(json_line(value));
}

/// Writes to stdout, byte for byte.
pub fn print_bytes(bytes: Vec<u8>) {
    write(OutputStream::Stdout, bytes);
}

/// Writes a line of progress, a warning or a hint to stderr.
pub fn print_stderr(text: &str) {
    write(OutputStream::Stderr, OutputStream::Stderr.line(text));
}

pub(super) fn write(stream: OutputStream, bytes: Vec<u8>) {
    match queue() {
        Some(queue) => queue.push_text(stream, bytes),
        None => stream.write(&bytes),
    }
}

/// It also escapes the control characters that JSON would allow.
pub(super) fn json_line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_string(value).expect("our output is plain data");
    if json.contains(char::is_control) {
        let escape = |character: char| {
            if character.is_control() {
                format!("\\u{:04x}", u32::from(character))
            } else {
                character.into()
            }
        };
        json = json.chars().map(escape).collect();
    }
    (json + "\n").into()
}

/// Takes the internal logs to stderr, on the same path as all other output.
pub struct LogWriter;

impl std::io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        write(OutputStream::Stderr, bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Rings the bell, if stderr is a terminal.
pub fn ring_bell() {
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        write(OutputStream::Stderr, b"\x07".into());
    }
}
