//! Removes a file or folder like `rm -rf`, even if it is missing or read-only. `git`, `workspace` and the clean-up of
//! runs use it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

/// Removes a file or a folder, if it is there, including folders that a build made read-only.
pub fn force_remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs_err::remove_dir_all(path).or_else(|_| {
            fs_err::set_permissions(path, fs::Permissions::from_mode(0o700))?;
            fs_err::read_dir(path)?.try_for_each(|entry| force_remove(&entry?.path()))?;
            fs_err::remove_dir(path)
        }),
        _ => fs_err::remove_file(path),
    }
}
