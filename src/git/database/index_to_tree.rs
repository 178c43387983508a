//! Writes the tree of an index in which few paths have changed, without starting `git write-tree`.
//! Snapshots use it as a fast path.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::ObjectDatabase;
use crate::git::paths::{PathSet, path_from};
use crate::ids::Oid;

/// For more changed folders than this, one git process is quicker than a request for each.
const MAX_FOLDERS: usize = 8;

/// A file, link or submodule in an index.
struct IndexEntry<'a> {
    mode: u32,
    hash: &'a [u8],
    path: &'a [u8],
}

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
        let Some(entries) = parse(&index, earlier.as_str().len() / 2) else { return Ok(None) };
        self.write_folder(&entries, 0, earlier, &folders).await.map(Some)
    }

    /// Writes the tree of one folder. The paths of `entries` all start with that folder and a slash, which take
    /// `prefix` bytes.
    async fn write_folder(
        &self,
        mut entries: &[IndexEntry<'_>],
        prefix: usize,
        earlier: &Oid,
        changed: &PathSet,
    ) -> Result<Oid> {
        // A subfolder with no change keeps its earlier hash. Those hashes are read on first use.
        let mut unchanged = None;
        let mut tree = Vec::new();
        // An index has the order of a tree, in which a folder sorts as if its name ended in a slash.
        while let Some(first) = entries.first() {
            let Some(slash) = memchr::memchr(b'/', &first.path[prefix..]).map(|at| prefix + at)
            else {
                push_entry(&mut tree, first.mode, &first.path[prefix..], first.hash);
                entries = &entries[1..];
                continue;
            };
            let inside;
            (inside, entries) = entries
                .split_at(entries.partition_point(|it| it.path.starts_with(&first.path[..=slash])));
            let name = &first.path[prefix..slash];
            let oid = if changed.contains(&path_from(&first.path[..slash])) {
                Box::pin(self.write_folder(inside, slash + 1, earlier, changed)).await?
            } else {
                if unchanged.is_none() {
                    let folder = crate::git::lossy(&first.path[..prefix.saturating_sub(1)]);
                    unchanged = Some(self.subfolders(earlier, &folder).await?);
                }
                let oid = unchanged.as_ref().and_then(|folders| folders.get(name));
                oid.context("the index has a folder that its tree lacks")?.clone()
            };
            push_entry(&mut tree, 0o040000, name, &hex::decode(oid.as_str())?);
        }
        self.write_tree(&tree).await
    }
}

fn push_entry(tree: &mut Vec<u8>, mode: u32, name: &[u8], hash: &[u8]) {
    tree.extend([format!("{mode:o} ").as_bytes(), name, b"\0", hash].concat());
}

/// Parses an index as `man gitformat-index` describes it. Returns `None` unless it is version 2 with no conflict.
fn parse(index: &[u8], hash_length: usize) -> Option<Vec<IndexEntry<'_>>> {
    const MODE_AT: usize = 24;
    const HASH_AT: usize = 40;
    const STAGE_AND_EXTENDED_BITS: u8 = 0x70;
    let (count, mut rest) = index.strip_prefix(b"DIRC\0\0\0\x02")?.split_first_chunk()?;
    let mut entries = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let (fixed, tail) = rest.split_at_checked(HASH_AT + hash_length + 2)?;
        let (hash, flags) = fixed[HASH_AT..].split_at(hash_length);
        if flags[0] & STAGE_AND_EXTENDED_BITS != 0 {
            return None;
        }
        let path = &tail[..memchr::memchr(0, tail)?];
        entries.push(IndexEntry {
            mode: u32::from_be_bytes(*fixed[MODE_AT..].first_chunk()?),
            hash,
            path,
        });
        rest = rest.get((fixed.len() + path.len() + 1).next_multiple_of(8)..)?;
    }
    Some(entries)
}
