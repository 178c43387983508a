//! Detects whether a worktree's file system keeps the executable bit and ignores case. `Worktree` passes the result to
//! each git command.
//!
//! `core.fileMode` and `core.ignoreCase` describe the disk on which the repository was created,
//! and our worktrees may be on another.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub(super) struct FileSystemFeatures {
    pub keeps_modes: bool,
    pub ignores_case: bool,
}

impl FileSystemFeatures {
    /// Probes the file system using `file`, which must be ours to change and have an extension in lower case.
    pub fn probe(file: &Path) -> Self {
        let keeps = |mode: u32| {
            fs::set_permissions(file, Permissions::from_mode(mode)).is_ok()
                && file.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 == mode & 0o100)
        };
        let upper_case = file.extension().unwrap_or_default().to_ascii_uppercase();
        Self {
            keeps_modes: keeps(0o700) && keeps(0o600),
            ignores_case: file.with_extension(upper_case).exists(),
        }
    }
}
