//! Detects whether a check has changed a worktree's tracked files, as a formatter would. `checks` calls it.

use std::ffi::OsString;

use anyhow::Result;

use super::Worktree;
use crate::ids::Oid;

impl Worktree {
    /// The tree of the tracked files as they are now, if they differ from `commit`, which was checked out.
    pub async fn modified_tree(&self, commit: &Oid) -> Result<Option<Oid>> {
        let scan = self.scan(commit.byte_length()).await?;
        let is_untouched = scan.as_ref().is_some_and(|scan| scan.touched.is_empty());
        if is_untouched || self.git(["ls-files", "--modified"]).bytes().await?.is_empty() {
            return Ok(None);
        }
        self.indexed_tree.take();
        // Git would take a folder that a link has replaced for deleted. The next reset puts it back.
        let links = scan.iter().flat_map(|scan| scan.linked_folders.iter());
        let excluded = links
            .map(|link| OsString::from_iter([":(exclude,literal)".as_ref(), link.as_os_str()]));
        self.git(["add", "--update", "--"]).args(excluded).bytes().await?;
        self.unstage_untouched(commit).await?;
        let tree = self.git(["write-tree"]).oid().await?;
        Ok((tree != self.repo.tree_of(commit).await?).then_some(tree))
    }
}
