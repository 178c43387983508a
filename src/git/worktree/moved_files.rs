//! Finds the tracked files that a turn moved to where a new file would be left out, such as an ignored folder.
//! `select_files` adds them to the snapshot, so that the move is not saved as a deletion.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use super::status::WorktreeStatus;
use crate::git::paths::PathSet;
use crate::ids::Oid;

const MAX_GUESSES: usize = 20_000;

impl Worktree {
    /// The new files that hold what a deleted file held. It looks at `candidates`, and in each
    /// ignored folder for the deleted names, which avoids a walk through build output.
    pub(super) async fn moved_files(
        &self,
        base: &Oid,
        status: &WorktreeStatus,
        candidates: impl Iterator<Item = &PathBuf>,
    ) -> Result<PathSet> {
        let mut moved = PathSet::default();
        if status.deleted.is_empty() {
            return Ok(moved);
        }
        let guesses = (status.deleted.iter().flat_map(|path| path_suffixes(path)))
            .flat_map(|suffix| status.ignored.iter().map(move |folder| folder.join(&suffix)));
        let all =
            candidates.cloned().chain(status.ignored.clone()).chain(guesses.take(MAX_GUESSES));
        let mut by_size: HashMap<u64, HashSet<PathBuf>> = HashMap::new();
        for path in all {
            if let Ok(metadata) = self.path.join(&path).symlink_metadata()
                && metadata.is_file()
                && !self.predates_turn(&path)
                && !self.provisioned.borrow().covers(&path)
                && path.ancestors().all(|part| !self.path.join(part).is_symlink())
            {
                by_size.entry(metadata.len()).or_default().insert(path);
            }
        }
        if by_size.is_empty() {
            return Ok(moved);
        }

        let earlier = self.indexed_tree.borrow().clone().unwrap_or_else(|| base.clone());
        let (mut deleted_blobs, mut same_size) = (HashSet::new(), Vec::new());
        for old in &status.deleted {
            let Some(blob) = self.database.entry_at(&earlier, &old.to_string_lossy()).await? else {
                continue;
            };
            match self.database.find(blob.as_str()).await?.map(|header| header.size as u64) {
                // All empty files are equal, so only the name can tell.
                Some(0) => {
                    let empty = by_size.get(&0).into_iter().flatten();
                    moved.extend(empty.filter(|new| new.file_name() == old.file_name()).cloned());
                }
                Some(size) => same_size.extend(by_size.remove(&size).into_iter().flatten()),
                None => {}
            }
            deleted_blobs.insert(blob);
        }
        let blobs = self.blobs_of(&same_size).await?;
        let pairs = same_size.into_iter().zip(blobs);
        moved.extend(pairs.filter(|(_, blob)| deleted_blobs.contains(blob)).map(|(path, _)| path));
        Ok(moved)
    }

    /// The hash that each of the regular `files` would be stored under.
    pub(super) async fn blobs_of(&self, files: &[PathBuf]) -> Result<Vec<Oid>> {
        let mut blobs = Vec::new();
        for batch in crate::git::paths::argument_batches(files) {
            let hashes = self.git(["hash-object", "--"]).args(batch).text().await?;
            blobs.extend(hashes.lines().map(Oid::new));
        }
        Ok(blobs)
    }
}

/// Every suffix of a path. For `a/b/c` they are `a/b/c`, `b/c` and `c`.
fn path_suffixes(path: &Path) -> impl Iterator<Item = PathBuf> {
    (0..path.iter().count()).map(move |skipped| path.iter().skip(skipped).collect())
}
