//! Diffs and merges git trees in this process, reading only the folders in which they differ. `Repo` and `Worktree`
//! use it to avoid starting git.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::ObjectDatabase;
use super::object_cache::GitObject;
use crate::event::KilledBySignal;
use crate::git::GitFailure;
use crate::ids::Oid;

const FOLDER_MODE: u32 = 0o040000;
const FILE_MODE: u32 = 0o100000;
const SUBMODULE_MODE: u32 = 0o160000;
const KIND_BITS: u32 = 0o170000;

/// Deeper folders are left to git's own merge.
const MAX_MERGE_DEPTH: usize = 64;

/// One path in git's raw diff format. A side that lacks the path has the mode `000000`.
#[derive(Debug, PartialEq)]
pub(in crate::git) struct TreeChange {
    pub path: PathBuf,
    pub old_mode: String,
    pub new_mode: String,
    pub old_blob: String,
    pub new_blob: String,
}

/// A tree object. `None` stands for a folder that does not exist, and has no entries.
struct TreeObject(Option<Arc<GitObject>>);

#[derive(Clone, Copy, PartialEq)]
struct TreeEntry<'a> {
    mode: u32,
    name: &'a [u8],
    hash: &'a [u8],
}

impl ObjectDatabase {
    /// The tree that `name` is, or that the commit `name` has.
    pub async fn tree_of(&self, name: &Oid) -> Result<Oid> {
        let object = self.read(name.as_str()).await?;
        if object.kind == "tree" {
            return Ok(object.oid.clone());
        }
        let first_line = object.contents.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let tree = first_line.strip_prefix(b"tree ").filter(|_| object.kind == "commit");
        Ok(Oid::new(&crate::git::lossy(tree.with_context(|| format!("{name} is not a commit"))?)))
    }

    /// What `git diff-tree -r --no-renames` lists for two commits or trees, in its order.
    pub async fn changes(&self, from: &Oid, to: &Oid) -> Result<Vec<TreeChange>> {
        let from = self.tree_of(from).await?;
        let to = self.tree_of(to).await?;
        let mut folders =
            Vec::from_iter((from != to).then(|| (PathBuf::new(), Some(from), Some(to))));
        let mut changes = Vec::new();
        while let Some((folder, old, new)) = folders.pop() {
            let old = self.tree(old.as_ref()).await?;
            let new = self.tree(new.as_ref()).await?;
            for (entry, [old, new]) in align([&old, &new])? {
                if old == new {
                    continue;
                }
                let path = folder.join(OsStr::from_bytes(entry.name));
                if entry.is_folder() {
                    folders.push((path, old.map(TreeEntry::oid), new.map(TreeEntry::oid)));
                    continue;
                }
                let mode =
                    |side: Option<TreeEntry>| format!("{:06o}", side.map_or(0, |it| it.mode));
                let blob = |side: Option<TreeEntry>| {
                    side.map_or_else(|| "00".repeat(entry.hash.len()), |it| hex::encode(it.hash))
                };
                changes.push(TreeChange {
                    path,
                    old_mode: mode(old),
                    new_mode: mode(new),
                    old_blob: blob(old),
                    new_blob: blob(new),
                });
            }
        }
        changes.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(changes)
    }

    /// Whether the repository has `to`, and each of its folders and files that differs from that of `from`.
    pub async fn has_all_added(&self, from: &Oid, to: &Oid) -> Result<bool> {
        // `find` asks git, where `read` could answer from the cache.
        let is_missing = async |oid: &Oid| anyhow::Ok(self.find(oid.as_str()).await?.is_none());
        if is_missing(to).await? {
            return Ok(false);
        }
        let (from, to) = (self.tree_of(from).await?, self.tree_of(to).await?);
        let mut folders = Vec::from_iter((from != to).then_some((Some(from), to)));
        while let Some((old, new)) = folders.pop() {
            if is_missing(&new).await? {
                return Ok(false);
            }
            let (old, new) = (self.tree(old.as_ref()).await?, self.tree(Some(&new)).await?);
            for (_, [old, new]) in align([&old, &new])? {
                match new.filter(|_| old != new) {
                    Some(new) if new.is_folder() => {
                        folders.push((old.map(TreeEntry::oid), new.oid()))
                    }
                    Some(new) if new.mode != SUBMODULE_MODE && is_missing(&new.oid()).await? => {
                        return Ok(false);
                    }
                    _ => {}
                }
            }
        }
        Ok(true)
    }

    /// Whether `commit` has a file or folder at `path`.
    pub async fn has_path(&self, commit: &Oid, path: &str) -> Result<bool> {
        Ok(self.entry_at(commit, path).await?.is_some())
    }

    /// The file or folder that `commit` has at `path`.
    pub async fn entry_at(&self, commit: &Oid, path: &str) -> Result<Option<Oid>> {
        let mut folder = Some(self.tree_of(commit).await?);
        let mut found = None;
        for name in path.split('/') {
            let tree = self.tree(folder.as_ref()).await?;
            let entries = tree.entries()?;
            let Some(entry) = entries.iter().find(|entry| entry.name == name.as_bytes()) else {
                return Ok(None);
            };
            folder = entry.is_folder().then(|| entry.oid());
            found = Some(entry.oid());
        }
        Ok(found)
    }

    /// Merges three trees, if the two sides changed different files. Any harder case, such as a rename that affects
    /// the other side, shows as a path that both changed, and returns `None`.
    pub async fn merge_disjoint(
        &self,
        base: &Oid,
        ours: &Oid,
        theirs: &Oid,
    ) -> Result<Option<Oid>> {
        match (base == ours, base == theirs) {
            (true, _) => Ok(Some(theirs.clone())),
            (_, true) => Ok(Some(ours.clone())),
            _ => self.merge_folder(Some(base), ours, theirs, 0).await,
        }
    }

    async fn merge_folder(
        &self,
        base: Option<&Oid>,
        ours: &Oid,
        theirs: &Oid,
        depth: usize,
    ) -> Result<Option<Oid>> {
        let trees =
            [self.tree(base).await?, self.tree(Some(ours)).await?, self.tree(Some(theirs)).await?];
        let rows = align(trees.each_ref())?;
        if depth > MAX_MERGE_DEPTH || has_file_and_folder_of_one_name(&rows) {
            return Ok(None);
        }
        let mut merged = Vec::new();
        for (entry, [base, ours, theirs]) in rows {
            match (ours, theirs) {
                _ if ours == base => theirs.iter().for_each(|it| it.write_to(&mut merged)),
                _ if theirs == base => ours.iter().for_each(|it| it.write_to(&mut merged)),
                (Some(ours), Some(theirs)) if entry.is_folder() => {
                    let base = base.map(TreeEntry::oid);
                    let ours = ours.oid();
                    let theirs = theirs.oid();
                    let inner = self.merge_folder(base.as_ref(), &ours, &theirs, depth + 1);
                    let Some(inner) = Box::pin(inner).await? else { return Ok(None) };
                    TreeEntry { hash: &hex::decode(inner.as_str())?, ..entry }
                        .write_to(&mut merged);
                }
                _ => return Ok(None),
            }
        }
        // An empty folder would have to vanish from its parent.
        if merged.is_empty() {
            return Ok(None);
        }
        match self.write_tree(&merged).await {
            // `hash-object` rejects some trees that git's own merge accepts, such as one with a linked `.gitignore`.
            Err(error) if !error.is::<KilledBySignal>() => Ok(None),
            written => written.map(Some),
        }
    }

    /// The folders right inside `folder` of the tree `top`, by name. An empty `folder` is the top itself.
    pub async fn subfolders(&self, top: &Oid, folder: &str) -> Result<HashMap<Vec<u8>, Oid>> {
        let oid =
            if folder.is_empty() { Some(top.clone()) } else { self.entry_at(top, folder).await? };
        let tree = self.tree(oid.as_ref()).await?;
        let folders = tree.entries()?.into_iter().filter(|entry| entry.is_folder());
        Ok(folders.map(|entry| (entry.name.into(), entry.oid())).collect())
    }

    async fn tree(&self, oid: Option<&Oid>) -> Result<TreeObject> {
        let Some(oid) = oid else { return Ok(TreeObject(None)) };
        let object = self.read(oid.as_str()).await?;
        ensure!(object.kind == "tree", "{oid} is not a tree");
        Ok(TreeObject(Some(object)))
    }
}

impl TreeObject {
    fn entries(&self) -> Result<Vec<TreeEntry<'_>>> {
        let Some(object) = &self.0 else { return Ok(Vec::new()) };
        let hash_length = object.oid.byte_length();
        let mut rest = &object.contents[..];
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let entry;
            (entry, rest) = TreeEntry::parse(rest, hash_length)
                .ok_or_else(|| GitFailure("a tree is damaged".into()))?;
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl<'a> TreeEntry<'a> {
    /// Parses one entry, and returns it with the bytes that follow it.
    fn parse(bytes: &'a [u8], hash_length: usize) -> Option<(Self, &'a [u8])> {
        let (mode, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b' ')?);
        let (name, rest) = rest[1..].split_at(memchr::memchr(0, &rest[1..])?);
        let (hash, rest) = rest[1..].split_at_checked(hash_length)?;
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        // Old repositories have modes such as 100664, which git reads as one of its two.
        let mode = match mode & KIND_BITS {
            FILE_MODE if mode & 0o100 == 0 => FILE_MODE | 0o644,
            FILE_MODE => FILE_MODE | 0o755,
            kind => kind,
        };
        Some((Self { mode, name, hash }, rest))
    }

    fn write_to(self, tree: &mut Vec<u8>) {
        tree.extend(format!("{:o} ", self.mode).as_bytes());
        [self.name, b"\0", self.hash].into_iter().for_each(|part| tree.extend(part));
    }

    fn is_folder(self) -> bool {
        self.mode == FOLDER_MODE
    }

    fn oid(self) -> Oid {
        Oid::new(&hex::encode(self.hash))
    }

    /// Compares entries in git's order, in which a folder sorts as if its name ended in a slash.
    fn order(&self, other: &Self) -> Ordering {
        let key = |it: &Self| it.name.iter().chain(it.is_folder().then_some(&b'/'));
        if self.name == other.name && self.mode == other.mode {
            return Ordering::Equal;
        }
        key(self).cmp(key(other))
    }
}

/// For one name: an entry with that name from any of the trees, and the entry of each tree.
type AlignedEntries<'a, const N: usize> = (TreeEntry<'a>, [Option<TreeEntry<'a>>; N]);

/// Lines up the entries of `trees` by name. A file and a folder of the same name are two rows.
fn align<const N: usize>(trees: [&TreeObject; N]) -> Result<Vec<AlignedEntries<'_, N>>> {
    let columns = trees.into_iter().map(|tree| Ok(tree.entries()?.into_iter().peekable()));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    let mut rows = Vec::new();
    while let Some(first) =
        columns.iter_mut().filter_map(|column| column.peek().copied()).min_by(TreeEntry::order)
    {
        let sides =
            std::array::from_fn(|side| columns[side].next_if(|it| it.order(&first).is_eq()));
        rows.push((first, sides));
    }
    Ok(rows)
}

fn has_file_and_folder_of_one_name(rows: &[AlignedEntries<'_, 3>]) -> bool {
    rows.iter().filter(|(entry, _)| entry.is_folder()).any(|(folder, _)| {
        let file = TreeEntry { mode: FILE_MODE, ..*folder };
        rows.binary_search_by(|(entry, _)| entry.order(&file)).is_ok()
    })
}
