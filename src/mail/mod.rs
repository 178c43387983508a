//! Mail folders in the Babel Tower format: a manifest, and for each member an inbox with one JSON message to a line.
//! `ops` reads and writes them for the `mail` commands, and the `dispatcher` keeps a run's in step with its events.
//!
//! Any number of processes may write at once, ours under a lock and others with a plain append.

mod inbox_reader;
mod mail_dir;
mod manifest;
mod read_marks;

#[cfg(any(test, feature = "fuzz"))]
pub use inbox_reader::parse as parse_inbox_line;
pub use inbox_reader::{BadLine, InboxCursor};
pub use mail_dir::{MailDir, MailLock, is_plain_file_name};
pub use manifest::MailManifest;
