//! Creates folders and replaces files that only the user can read. Every module that keeps state on disk uses it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Replaces a file atomically, so that a reader sees the old contents or the new. The caller must hold a lock that
/// keeps out other writers.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    fs_err::OpenOptions::from_options(options).open(&draft)?.write_all(contents)?;
    fs_err::rename(draft, path)
}
