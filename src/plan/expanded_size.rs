//! Bounds the memory that tasks take once defaults, variables and items have been copied into them. `read_task` and
//! `for_each` call it for each task that they make.

use std::io;

use super::task::Task;

const MAX_BYTES: usize = 64 << 20;
/// This much of each task does not count, since the number of tasks has a limit of its own.
const FREE_BYTES_PER_TASK: usize = 4 << 10;
/// About what a string in a list takes besides its text.
const BYTES_PER_VALUE: usize = 40;

/// The size of the tasks so far.
#[derive(Default)]
pub(super) struct ExpandedSize(usize);

impl ExpandedSize {
    /// Fails if `task` takes the tasks past the limit.
    pub fn add(&mut self, task: &Task) -> Result<(), String> {
        let mut size = ByteCounter(0);
        serde_json::to_writer(&mut size, task).expect("a task is plain data");
        self.0 += size.0.saturating_sub(FREE_BYTES_PER_TASK);
        Self::check(self.0)
    }

    /// Fails if `bytes` alone are past the limit.
    pub fn check(bytes: usize) -> Result<(), String> {
        if bytes > MAX_BYTES {
            return Err("with their defaults, variables and items filled in, the tasks take more \
                        than 64 MiB, which is the limit; put long text in a file, and name that"
                .into());
        }
        Ok(())
    }
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += if bytes == b"," { BYTES_PER_VALUE } else { bytes.len() };
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
