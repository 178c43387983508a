//! Writes the tree of an index in which few paths have changed, without starting `git write-tree`.
//! Snapshots use it as a fast path.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::ObjectDatabase;
use crate::git::index_file::{self, IndexChild, IndexFolder};
use crate::git::lossy;
use crate::git::paths::{PathSet, path_from};
use crate::ids::Oid;

/// For more changed folders than this, one git process is quicker than a request for each.
const MAX_FOLDERS: usize = 8;

impl ObjectDatabase {
    /// The tree of the index in `file`, which differs from the tree `earlier` only at `changed`.
    /// Returns `None` if the caller should run `git write-tree` instead.
    pub async fn tree_of_index(
        &self,
        file: &Path,
        earlier: &Oid,
        changed: &[PathBuf],
    ) -> Result<Option<Oid>> {
        if changed.is_empty() {
            return Ok(Some(earlier.clone()));
        }
        let folders: PathSet =
            changed.iter().flat_map(|path| path.ancestors().skip(1)).map(Into::into).collect();
        if folders.iter().count() > MAX_FOLDERS || folders.iter().any(|it| it.to_str().is_none()) {
            return Ok(None);
        }
        let index = fs_err::read(file)?;
        let Some(entries) = index_file::parse(&index, earlier.byte_length()) else {
            return Ok(None);
        };
        self.write_folder(IndexFolder::top(&entries), earlier, &folders).await.map(Some)
    }

    async fn write_folder(
        &self,
        folder: IndexFolder<'_>,
        earlier: &Oid,
        changed: &PathSet,
    ) -> Result<Oid> {
        // A subfolder with no change keeps its earlier hash. Those hashes are read on first use.
        let mut unchanged = None;
        let mut tree = Vec::new();
        for (name, child) in folder.children() {
            let oid = match child {
                IndexChild::Entry(entry) => {
                    push_entry(&mut tree, entry.mode(), name, entry.hash);
                    continue;
                }
                IndexChild::Folder(inner) if changed.contains(&path_from(inner.path)) => {
                    Box::pin(self.write_folder(inner, earlier, changed)).await?
                }
                IndexChild::Folder(_) => {
                    if unchanged.is_none() {
                        unchanged = Some(self.subfolders(earlier, &lossy(folder.path)).await?);
                    }
                    let oid = unchanged.as_ref().and_then(|folders| folders.get(name));
                    oid.context("the index has a folder that its tree lacks")?.clone()
                }
            };
            push_entry(&mut tree, 0o040000, name, &hex::decode(oid.as_str())?);
        }
        self.write_tree(&tree).await
    }
}

fn push_entry(tree: &mut Vec<u8>, mode: u32, name: &[u8], hash: &[u8]) {
    tree.extend([format!("{mode:o} ").as_bytes(), name, b"\0", hash].concat());
}
