//! Creates folders, with errors that name them, and lists them.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// Creates `folder` if it is missing, and the folders between it and `existing`, which must be there. This is for
/// folders inside a project: after a move, creating all that are missing would bring its old place back.
pub fn create_below(existing: &Path, folder: &Path) -> io::Result<()> {
    if folder == existing || folder.is_dir() {
        return Ok(());
    }
    folder.parent().map(|parent| create_below(existing, parent)).transpose()?;
    match fs_err::create_dir(folder) {
        Err(_) if folder.is_dir() => Ok(()),
        created => created,
    }
}

/// Creates a folder that only the user can enter, and any that are missing above it.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
    })
}

/// The paths in `folder`, in no order. A folder that cannot be read has none.
pub fn list_folder(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
