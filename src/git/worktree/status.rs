//! Asks git how a worktree's files differ from our index. `select_files` starts from that.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Worktree;
use crate::git::paths::{PathSet, argument_batches, path_from};
use crate::git::{lossy, nul_separated};

/// Git matches every file against every path that it is given. With more than these, a look at all files is quicker.
const MAX_NAMED_PATHS: usize = 100;

/// How the files differ from our index.
#[derive(Debug, Default, PartialEq)]
pub(super) struct WorktreeStatus {
    pub modified: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// Files, and the folders of nested repositories.
    pub untracked: Vec<PathBuf>,
    /// Files, and the folders that a rule ignores as a whole.
    pub ignored: Vec<PathBuf>,
    /// Whether the index may have an old time for a file whose contents are the same.
    pub may_have_stale_times: bool,
}

impl Worktree {
    pub(super) async fn status(&self, hash_length: usize) -> Result<WorktreeStatus> {
        // Outside a turn, git must also read back what it has just written: see `ensure_round_trips`.
        let scan =
            if self.turn_started.get().is_some() { self.scan(hash_length).await? } else { None };
        let Some(scan) = scan else { return self.status_of(&[]).await };
        let paths: Vec<_> = scan.touched.iter().chain(scan.untracked.iter()).cloned().collect();
        if paths.is_empty() {
            return Ok(WorktreeStatus::default());
        }
        let are_few = paths.len() <= MAX_NAMED_PATHS && argument_batches(&paths).len() == 1;
        let status = self.status_of(if are_few { &paths } else { &[] }).await?;
        let changed: PathSet = status.modified.iter().chain(&status.deleted).cloned().collect();
        let may_have_stale_times = scan.touched.iter().any(|path| !changed.contains(path));
        Ok(WorktreeStatus { may_have_stale_times, ..status })
    }

    /// The status of what is at or in `paths`, or of the whole worktree if there are none.
    pub(super) async fn status_of(&self, paths: &[PathBuf]) -> Result<WorktreeStatus> {
        let git = self.case_sensitive_git([
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=dirty",
            "--",
        ]);
        let output = git.args(paths).env("GIT_LITERAL_PATHSPECS", "1").output_allowing(&[]).await?;
        let stderr = lossy(&output.stderr);
        ensure!(
            !stderr.contains("could not open directory") && !stderr.contains("Permission denied"),
            "cannot save every file: {stderr}"
        );
        let mut status = WorktreeStatus { may_have_stale_times: true, ..WorktreeStatus::default() };
        for line in nul_separated(&output.stdout) {
            // The first letter compares the index with `HEAD`, which means nothing to us.
            let [_, letter, _, path @ ..] = line else { continue };
            let list = match letter {
                b' ' => continue,
                b'D' => &mut status.deleted,
                b'?' => &mut status.untracked,
                b'!' => &mut status.ignored,
                _ => &mut status.modified,
            };
            list.push(path_from(path));
        }
        let is_unprovisioned = |path: &PathBuf| !self.provisioned.borrow().covers(path);
        status.untracked.retain(|path| is_unprovisioned(path) || self.is_edited_setup_file(path));
        status.ignored.retain(is_unprovisioned);
        Ok(status)
    }
}
