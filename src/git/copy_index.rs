//! Copies a git index file, for `worktree` and `include_dirty`.

use std::io;
use std::path::Path;

use super::force_remove;

/// Copies an index file with its modification time, which git uses to decide which files it must read again.
pub(super) fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    // Remove it first: some file systems flush a file to disk at once if its contents are replaced.
    force_remove(to)?;
    fs_err::copy(from, to)?;
    fs_err::File::options().write(true).open(to)?.set_modified(fs_err::metadata(from)?.modified()?)
}
