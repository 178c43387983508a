//! Detects that a failure in a workspace was caused by a full disk, a lack of resources or a moved project, so that
//! the task is not blamed for it. It is called with the failure of a turn or a check.

use std::path::Path;

use super::Workspace;
use super::factory::WorkspaceLocation;
use crate::event::{Failure, FailureKind};

impl Workspace {
    /// The failure to report in place of `failure`, if the machine is to blame, as with a full disk.
    pub fn machine_fault(&self, failure: &Failure) -> Option<Failure> {
        // A failed write frees what it had written, so a full disk may still show a little space.
        const MIN_FREE_BYTES: u64 = 1 << 20;
        let is_full = |path: &&Path| {
            let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
            disk.is_some_and(|disk| {
                disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES
            })
        };
        let folders: [&Path; 2] = match &self.factory.location {
            WorkspaceLocation::Git { repo, worktrees, .. } => [worktrees, repo.common_dir()],
            WorkspaceLocation::SharedFolder(folder) => [folder, &self.temp],
        };
        let project = match &self.factory.location {
            WorkspaceLocation::Git { repo, .. } => repo.root(),
            WorkspaceLocation::SharedFolder(folder) => folder,
        };
        if let Some(reason) = reason_if_moved(project) {
            return Some(Failure::new(FailureKind::Machine, reason));
        }
        let message = |path: &Path| format!("No space left on device at {}", path.display());
        let measured = folders
            .into_iter()
            .find(is_full)
            .map(|path| Failure::new(FailureKind::FullDisk, message(path)));
        let known = measured.or(failure.is_machine_fault().then(|| failure.clone()));
        known.or_else(|| failure.as_lack_of_resources())
    }
}

/// Says what has happened, if the project's folder `root` is no longer there.
pub fn reason_if_moved(root: &Path) -> Option<String> {
    matches!(root.try_exists(), Ok(false)).then(|| {
        format!("{} has been moved or removed; resume the run in its new place", root.display())
    })
}
