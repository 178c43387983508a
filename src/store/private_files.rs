//! Creates folders and replaces files that only the user can read. Every module that keeps state on disk uses it.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Replaces a file atomically, so that a reader sees the old contents or the new. The caller must hold a lock that
/// keeps out other writers.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_file_with(path, |file| file.write_all(contents))
}

/// Like [`replace_file`], for contents that need not be in memory all at once.
pub fn replace_file_with(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<fs_err::File>) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut file = BufWriter::new(fs_err::OpenOptions::from_options(options).open(&draft)?);
    write(&mut file)?;
    file.flush()?;
    fs_err::rename(draft, path)
}
