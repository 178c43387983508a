//! Copies a git index file, for `worktree` and `include_dirty`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::force_remove;

/// Copies an index file with its modification time, which git uses to decide which files it must read again.
pub(super) fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    // Remove it first: some file systems flush a file to disk at once if its contents are replaced.
    force_remove(to)?;
    fs::copy(from, to)?;
    File::options().write(true).open(to)?.set_modified(from.metadata()?.modified()?)
}
