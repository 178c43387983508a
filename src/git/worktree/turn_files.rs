//! Distinguishes the untracked files that a turn wrote from those that were in the worktree before it, and carries the
//! ones that no snapshot holds from one turn of a task to the next. `attempt` calls it before each turn.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Worktree;
use crate::git::generated_files::is_generated;
use crate::git::paths::{PathSet, ancestors_top_down, argument_batches};
use crate::git::{RefusedPath, force_remove};
use crate::ids::Oid;

/// A time by the file system's own clock, in seconds and nanoseconds.
pub(super) type FileTime = (i64, i64);

impl Worktree {
    /// Call this before a turn, when the files are those of the commit `files`.
    /// `left_out` is the commit that holds what the task's last snapshot did not.
    pub async fn begin_turn(
        &self,
        files: &Oid,
        outputs: &[String],
        left_out: Option<&Oid>,
    ) -> Result<()> {
        self.remove_stale_outputs(outputs).await?;
        // The list goes on disk, so that recovery can read it after a crash.
        let record = self.state_file("turn");
        let written = force_remove(&record)
            .and_then(|()| fs::write(&record, self.untracked_at_checkout.borrow().to_bytes()))
            .and_then(|()| record.metadata());
        let written = written.with_context(|| format!("cannot write {}", record.display()))?;
        self.turn_started.set(Some(changed_at(&written)));

        let Some(left_out) = left_out else { return Ok(()) };
        let work = self.repo.first_parent(left_out).await?;
        let refused = self.repo.refused_paths_in(work.as_ref().unwrap_or(files)).await?;
        // Without their repository, the files of a nested clone would land as plain files.
        let clones = refused.iter().filter(|it| matches!(it, RefusedPath::ProjectCopy(_)));
        let clones: PathSet = clones.map(|it| it.path().into()).collect();
        let mut paths = Vec::new();
        for change in self.repo.left_out_changes(left_out).await? {
            let now = self.database.entry_at(files, &change.path.to_string_lossy()).await?;
            // What another task has landed at that path since then is not overwritten.
            if now.is_none_or(|blob| blob.as_str() == change.old_blob)
                && !clones.covers(&change.path)
            {
                paths.push(change.path);
            }
        }
        // Even those that are still there are written, so that they count as this turn's.
        for batch in argument_batches(&paths) {
            let restore = self.git(["restore", "--worktree", "--source", left_out.as_str(), "--"]);
            restore.args(batch).env("GIT_LITERAL_PATHSPECS", "1").bytes().await?;
        }
        Ok(())
    }

    /// Reloads the state of the turn that was in progress when the run's owner died.
    pub(super) fn reload_turn(&self) -> io::Result<()> {
        let record = self.state_file("turn");
        self.untracked_at_checkout.replace(PathSet::read(&record)?);
        self.turn_started.set(record.metadata().ok().as_ref().map(changed_at));
        Ok(())
    }

    /// Whether the untracked `path` was there before the turn, which has not touched it.
    pub(super) fn predates_turn(&self, path: &Path) -> bool {
        let is_older = |started| {
            self.path.join(path).symlink_metadata().is_ok_and(|it| changed_at(&it) < started)
        };
        self.untracked_at_checkout.borrow().covers(path)
            && self.turn_started.get().is_none_or(is_older)
    }

    pub(super) fn is_written_in_turn(&self, path: &Path) -> bool {
        self.turn_started.get().is_some_and(|started| {
            self.path.join(path).symlink_metadata().is_ok_and(|it| changed_at(&it) >= started)
        })
    }

    /// Removes what the last task's snapshot left out, so that no other task's check can rely on it.
    /// Returns false if some of it lay among the files of `setup`, which a build tool may now take
    /// to be up to date when they are not, or if a provisioned file was moved or edited.
    pub fn remove_left_out(&self) -> Result<bool> {
        let mut is_reusable = !self.has_altered_provisioned.get();
        for path in self.left_out.take().iter() {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            is_reusable &= !folder.is_some_and(|folder| self.has_provisioned(folder));
            self.remove_path(path)?;
        }
        Ok(is_reusable)
    }

    /// Deletes the files that an earlier task or check left in `outputs`, where even ignored files are committed.
    async fn remove_stale_outputs(&self, outputs: &[String]) -> Result<()> {
        let may_be_stale = |output: &PathBuf| {
            let untracked_at_checkout = self.untracked_at_checkout.borrow();
            untracked_at_checkout.covers(output) || untracked_at_checkout.has_any_in(output)
        };
        let outputs: Vec<_> = outputs.iter().map(PathBuf::from).collect();
        let is_inside =
            |output: &PathBuf| output.to_str().is_some_and(crate::config::stays_in_project);
        let stale: Vec<_> = outputs.into_iter().filter(is_inside).filter(may_be_stale).collect();
        for batch in argument_batches(&stale) {
            let listing = self.git(["ls-files", "--others", "-z", "--"]).args(batch);
            let listing = listing.env("GIT_LITERAL_PATHSPECS", "1").bytes().await?;
            for file in PathSet::parse(&listing).iter() {
                let is_output = |part: &Path| batch.iter().any(|output| output == part);
                let mut below_output =
                    ancestors_top_down(file).skip_while(|part| !is_output(part)).skip(1);
                let is_kept = self.provisioned.borrow().covers(file)
                    || self.left_out.borrow().covers(file)
                    || below_output.any(|part| is_generated(&self.path.join(part)));
                if !is_kept {
                    self.remove_path(file)?;
                }
            }
        }
        Ok(())
    }
}

/// A file's ctime. Unlike the modification time, no program can set it back.
pub(super) fn changed_at(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}
