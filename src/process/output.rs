//! Reads a process's output line by line, and keeps its end within a size limit. `shell`, `acp` and `broker` use it.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

/// The last bytes of a stream.
#[derive(Debug)]
pub struct OutputTail {
    bytes: VecDeque<u8>,
    limit: usize,
    truncated: bool,
}

impl OutputTail {
    pub fn new(limit: usize) -> Self {
        Self { bytes: VecDeque::new(), limit, truncated: false }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.bytes.extend(more);
        if self.bytes.len() > self.limit {
            self.truncated = true;
            self.bytes.drain(..self.bytes.len() - self.limit);
            let is_continuation = |byte: &&u8| **byte & 0xC0 == 0x80;
            self.bytes.drain(..self.bytes.iter().take(3).take_while(is_continuation).count());
        }
    }

    pub fn text(&self) -> String {
        let (front, back) = self.bytes.as_slices();
        String::from_utf8_lossy(&[front, back].concat()).into_owned()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_truncated(&self) -> bool {
        self.truncated
    }
}

/// Passes whole lines from `from` to `to` as they arrive, so that a secret or a character is not split in two.
pub async fn copy_lines(mut from: impl AsyncRead + Unpin, mut to: impl FnMut(&str)) {
    const MAX_LINE_BYTES: usize = 64 << 10;
    let mut pending = Vec::with_capacity(8 << 10);
    while let Ok(1..) = from.read_buf(&mut pending).await {
        let last_newline = memchr::memrchr(b'\n', &pending).map(|newline| newline + 1);
        // A line that is too long is cut between two words, if it has any.
        let cut = || {
            let gap = pending.iter().rposition(|byte| b" \t\r\"'".contains(byte));
            gap.map_or(pending.len(), |gap| gap + 1)
        };
        if let Some(end) = last_newline.or_else(|| (pending.len() > MAX_LINE_BYTES).then(cut)) {
            to(&String::from_utf8_lossy(pending.drain(..end).as_slice()));
        }
    }
    if !pending.is_empty() {
        to(&String::from_utf8_lossy(&pending));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_cut_between_characters() {
        let mut tail = OutputTail::new(7);
        tail.push("日本".as_bytes());
        assert!(!tail.is_truncated());
        tail.push("語".as_bytes());
        assert_eq!((tail.text().as_str(), tail.is_truncated()), ("本語", true));
    }
}
