//! The system calls behind `output`: they write to stdout or stderr, and remember a failure to write a result.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anstream::{AutoStream, ColorChoice};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// A write returns only when all of it is taken, so a long text goes in pieces, to show that a slow reader is alive.
const MAX_WRITE_BYTES: usize = 16 << 10;

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
static WRITE_COUNT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputStream {
    Stdout,
    Stderr,
}

/// The first error that cut the results short. A reader that has closed its pipe has all that it wants, so that is none.
pub fn stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get()
}

/// How many writes have succeeded.
pub(super) fn write_count() -> u64 {
    WRITE_COUNT.load(Ordering::Relaxed)
}

impl OutputStream {
    /// `text` with a newline, and without its styles unless the stream shows them.
    pub fn line(self, text: &str) -> Vec<u8> {
        let styles = match self {
            Self::Stdout => AutoStream::choice(&io::stdout()),
            Self::Stderr => AutoStream::choice(&io::stderr()),
        };
        match styles {
            ColorChoice::Never => format!("{}\n", anstream::adapter::strip_str(text)).into(),
            _ => format!("{text}\n").into(),
        }
    }

    pub fn write(self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match rustix::io::write(self.descriptor(), &bytes[..bytes.len().min(MAX_WRITE_BYTES)]) {
                Ok(length) => {
                    WRITE_COUNT.fetch_add(1, Ordering::Relaxed);
                    bytes = &bytes[length..];
                }
                // Another program that shares the pipe or the terminal may have made it non-blocking.
                Err(Errno::AGAIN) => _ = self.wait_for_room(None),
                Err(Errno::INTR) => {}
                Err(error) => {
                    if self == Self::Stdout && error != Errno::PIPE {
                        let _ = STDOUT_ERROR.set(error.into());
                    }
                    return;
                }
            }
        }
    }

    /// Writes a short text, unless that would block.
    pub fn write_if_ready(self, bytes: &[u8]) {
        if self.wait_for_room(Some(&Timespec::default())) {
            self.write(bytes);
        }
    }

    fn wait_for_room(self, limit: Option<&Timespec>) -> bool {
        poll(&mut [PollFd::from_borrowed_fd(self.descriptor(), PollFlags::OUT)], limit) == Ok(1)
    }

    pub fn descriptor(self) -> BorrowedFd<'static> {
        match self {
            Self::Stdout => rustix::stdio::stdout(),
            Self::Stderr => rustix::stdio::stderr(),
        }
    }
}
