//! Detects whether a check has changed a worktree's tracked files, as a formatter would. `checks` calls it.

use anyhow::Result;

use super::Worktree;
use crate::ids::Oid;

impl Worktree {
    /// The tree of the tracked files as they are now, if they differ from `commit`, which was checked out.
    pub async fn modified_tree(&self, commit: &Oid) -> Result<Option<Oid>> {
        let is_modified = match self.scan(commit.byte_length()).await? {
            Some(scan) if scan.touched.is_empty() => false,
            Some(scan) if !scan.linked_folders.is_empty() => true,
            _ => !self.git(["ls-files", "--modified"]).bytes().await?.is_empty(),
        };
        if !is_modified {
            return Ok(None);
        }
        self.indexed_tree.take();
        self.git(["add", "--update"]).bytes().await?;
        self.unstage_untouched(commit).await?;
        let tree = self.git(["write-tree"]).oid().await?;
        Ok((tree != self.repo.tree_of(commit).await?).then_some(tree))
    }
}
