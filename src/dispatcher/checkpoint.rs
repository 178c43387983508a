//! Keeps the cost of reading a run's state from growing with its events.
//!
//! Now and then the journal stores the scheduler's state. Readers call [`replay`], which starts from there and applies
//! only the later events. It is a cache: one that does not parse is ignored, and an owner always replays every event.

use std::io;

use anyhow::{Context, Result};

use crate::schedule::Schedule;
use crate::store::EventStore;

/// The store tells checkpoints apart only by the package's version, which many builds share. Increase this whenever the
/// scheduler's state changes its shape or its meaning.
const CHECKPOINT_FORMAT: u32 = 8;

/// A checkpoint costs about as much to read as the events of an uneventful run, so such a run has none.
const EVENTS_PER_TASK: u64 = 20;
const MIN_EVENTS: u64 = 500;
/// However large the state grows, checkpoints cost at most this many written bytes for each event.
const BYTES_PER_EVENT: u64 = 200;
/// A checkpoint spells out the prompt of every item, so it can be far larger than the state in memory.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct CheckpointWriter {
    latest_seq: u64,
    latest_size: u64,
}

/// Rebuilds the scheduler's state from the store, starting at the checkpoint if there is a usable one.
pub fn replay(store: &EventStore) -> Result<Schedule> {
    let restored = store.checkpoint().and_then(|(seq, state)| Some((seq, parse(&state)?)));
    let (seq, mut schedule): (u64, Schedule) = restored.unwrap_or_default();
    store.replay_after(seq, |record| schedule.apply(&record))?;
    Ok(schedule)
}

fn parse(checkpoint: &str) -> Option<Schedule> {
    let (format, schedule): (u32, Schedule) = serde_json::from_str(checkpoint).ok()?;
    (format == CHECKPOINT_FORMAT).then_some(schedule)
}

impl CheckpointWriter {
    /// Stores a checkpoint if enough events have passed since the last. `schedule` has applied every event up to `seq`.
    pub fn write_if_due(&mut self, store: &EventStore, schedule: &Schedule, seq: u64) {
        let for_tasks = MIN_EVENTS + EVENTS_PER_TASK * schedule.entries().len() as u64;
        if seq < self.latest_seq + for_tasks.max(self.latest_size / BYTES_PER_EVENT) {
            return;
        }
        self.latest_seq = seq;
        let mut write = || {
            // The pages of this buffer take memory only once they are written.
            let mut buffer = io::Cursor::new(vec![0; MAX_BYTES].into_boxed_slice());
            let written = serde_json::to_writer(&mut buffer, &(CHECKPOINT_FORMAT, schedule));
            self.latest_size = buffer.position();
            written.context("it is too large")?;
            store.set_checkpoint(
                seq,
                str::from_utf8(&buffer.get_ref()[..buffer.position() as usize])?,
            )
        };
        if let Err(error) = write() {
            tracing::warn!("cannot store a checkpoint: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_checkpoint_of_another_format_is_ignored() {
        let schedule = json!(Schedule::default());
        assert!(parse(&json!([CHECKPOINT_FORMAT, schedule]).to_string()).is_some());
        assert!(parse(&json!([CHECKPOINT_FORMAT + 1, schedule]).to_string()).is_none());
        assert!(parse(&schedule.to_string()).is_none());
    }
}
