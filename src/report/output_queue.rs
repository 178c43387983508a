//! A bounded queue of output, and the thread that writes it, so that no reader can hold a run up. `output` owns it.
//!
//! That thread also keeps the progress bars below all else that it writes. Only their latest state waits in the queue.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use super::output_stream::{OutputStream, write_count};

/// With this much unwritten, a view stops queueing events, and later reads them from the record.
const MAX_BYTES_FOR_EVENTS: usize = 1 << 20;
const MAX_ENTRIES_FOR_EVENTS: usize = 2000;
/// With this many entries unwritten, further lines for stderr are dropped.
const MAX_ENTRIES: usize = 20_000;
/// Once the deadline has passed, a reader that takes nothing for this long is left behind.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct OutputQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    entries: VecDeque<QueueEntry>,
    bytes: usize,
    /// The rows of the progress bars, if they have changed since the writer took them.
    new_bars: Option<Vec<String>>,
    is_writing: bool,
    deadline: Option<Instant>,
}

enum QueueEntry {
    Text(OutputStream, Vec<u8>),
    /// It runs on the writer's thread, and writes by itself.
    Job(Box<dyn FnOnce() + Send>),
}

impl OutputQueue {
    /// Starts the writer, which lives as long as the process.
    pub fn start() -> io::Result<&'static Self> {
        let queue: &Self = Box::leak(Box::default());
        thread::Builder::new().name("output".into()).spawn(|| queue.write_for_ever())?;
        Ok(queue)
    }

    pub fn has_room_for_events(&self) -> bool {
        let state = self.state();
        state.bytes < MAX_BYTES_FOR_EVENTS && state.entries.len() < MAX_ENTRIES_FOR_EVENTS
    }

    pub fn push_text(&self, stream: OutputStream, bytes: Vec<u8>) {
        self.change(|state| {
            if state.entries.len() < MAX_ENTRIES || stream == OutputStream::Stdout {
                state.bytes += bytes.len();
                state.entries.push_back(QueueEntry::Text(stream, bytes));
            }
        });
    }

    pub fn push_job(&self, job: impl FnOnce() + Send + 'static) {
        self.change(|state| state.entries.push_back(QueueEntry::Job(Box::new(job))));
    }

    pub fn set_bars(&self, rows: Vec<String>) {
        self.change(|state| state.new_bars = Some(rows));
    }

    pub fn set_deadline(&self, moment: Instant) {
        self.change(|state| state.deadline = Some(state.deadline.unwrap_or(moment).min(moment)));
    }

    /// Returns false if the reader was left behind.
    pub fn wait_until_written(&self) -> bool {
        let mut state = self.state();
        loop {
            let writes_before = write_count();
            let is_busy = |state: &mut QueueState| state.is_writing || state.has_work();
            let waited = self.changed.wait_timeout_while(state, STALL_TIMEOUT, is_busy);
            let (after, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            let is_late = after.deadline.is_some_and(|deadline| deadline <= Instant::now());
            if !wait.timed_out() || (is_late && write_count() == writes_before) {
                return !wait.timed_out();
            }
            state = after;
        }
    }

    fn write_for_ever(&self) {
        let mut bars = Vec::new();
        loop {
            self.change(|state| state.is_writing = false);
            let waited = self.changed.wait_while(self.state(), |state| !state.has_work());
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            state.is_writing = true;
            state.bytes = 0;
            let (entries, new_bars) = (mem::take(&mut state.entries), state.new_bars.take());
            drop(state);

            // The bars are erased and drawn in one write if nothing comes between, so that they do not flicker.
            let mut screen = erase(&bars);
            for entry in entries {
                OutputStream::Stderr.write(mem::take(&mut screen).as_bytes());
                match entry {
                    QueueEntry::Text(stream, bytes) => stream.write(&bytes),
                    QueueEntry::Job(job) => job(),
                }
            }
            bars = new_bars.unwrap_or(bars);
            OutputStream::Stderr.write((screen + &bars.join("\n")).as_bytes());
        }
    }

    fn change(&self, change: impl FnOnce(&mut QueueState)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl QueueState {
    fn has_work(&self) -> bool {
        !self.entries.is_empty() || self.new_bars.is_some()
    }
}

/// What erases `rows` from a terminal whose cursor is on the last of them.
fn erase(rows: &[String]) -> String {
    match rows.len() {
        0 => String::new(),
        count => format!("\r\x1b[2K{}", "\x1b[1A\x1b[2K".repeat(count - 1)),
    }
}
