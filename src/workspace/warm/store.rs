//! The folder in which a project's warm workspaces lie between runs. `keep_and_take` fills and empties it, `doctor`
//! shows its size, and `clean` frees it.
//!
//! A workspace enters and leaves by a rename, so only one process can get it, and none finds half of one.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, fs, io};

use anyhow::Result;
use indicatif::HumanBytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limits::{self, Usage};
use super::{Reuse, SetupRecord};
use crate::folders::{create_private_dir, list_folder};
use crate::git::force_remove;
use crate::text;

const LABEL_FILE: &str = "label.json";
const SETUP_FILE: &str = "setup.json";
const REMOVED_PREFIX: &str = "removed-";

/// What a warm workspace is good for, and what it costs.
#[derive(Serialize, Deserialize)]
struct Label {
    group: String,
    reuse: Reuse,
    bytes: u64,
    kept_at: SystemTime,
}

/// How many warm workspaces there are, and the disk space that they take.
#[derive(Default)]
pub struct WarmUsage {
    pub count: usize,
    bytes: u64,
}

impl FromIterator<u64> for WarmUsage {
    fn from_iter<T: IntoIterator<Item = u64>>(sizes: T) -> Self {
        let add = |sum: Self, bytes| Self { count: sum.count + 1, bytes: sum.bytes + bytes };
        sizes.into_iter().fold(Self::default(), add)
    }
}

impl fmt::Display for WarmUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let count = text::count_noun(self.count, "warm workspace");
        write!(formatter, "{count} of {}", HumanBytes(self.bytes))
    }
}

pub struct WarmStore(PathBuf);

impl WarmStore {
    /// The store of the project whose worktrees are in `worktrees`.
    pub fn of(worktrees: &Path) -> Self {
        Self(worktrees.join("warm"))
    }

    fn all(root: &Path) -> Vec<Self> {
        list_folder(root).map(|worktrees| Self::of(&worktrees)).collect()
    }

    /// Moves the folder `stored` into the store, under the `name` of its worktree.
    pub(super) fn add(
        &self,
        stored: &Path,
        name: &Path,
        (group, reuse): (String, Reuse),
        setup: Option<&SetupRecord>,
    ) -> Result<()> {
        fs_err::write(stored.join(SETUP_FILE), serde_json::to_vec(&setup)?)?;
        let label = Label { group, reuse, bytes: bytes_in(stored)?, kept_at: SystemTime::now() };
        fs_err::write(stored.join(LABEL_FILE), serde_json::to_vec(&label)?)?;
        create_private_dir(&self.0)?;
        Ok(fs_err::rename(stored, self.0.join(name))?)
    }

    /// The folders of the workspaces that fit, the one that was used last first.
    pub(super) fn find(&self, group: &str, reuse: Reuse) -> Vec<PathBuf> {
        let fits = |label: &Label| label.group == group && label.reuse == reuse;
        let mut found = Vec::from_iter(self.list().filter(|(_, label)| fits(label)));
        found.sort_by_key(|(_, label)| Reverse(label.kept_at));
        found.into_iter().map(|(folder, _)| folder).collect()
    }

    /// The record in a folder that has left the store. It is only a cache, so one that cannot be read is none.
    pub(super) fn setup_record(stored: &Path) -> Option<SetupRecord> {
        read_json(&stored.join(SETUP_FILE))?
    }

    pub fn usage(&self) -> WarmUsage {
        self.list().map(|(_, label)| label.bytes).collect()
    }

    /// The usage of all the projects whose folders are in `root`.
    pub fn total_usage(root: &Path) -> WarmUsage {
        Self::all(root).iter().flat_map(Self::list).map(|(_, label)| label.bytes).collect()
    }

    /// Removes every workspace, and the project's folder if that leaves it empty.
    pub fn remove(&self) -> io::Result<()> {
        list_folder(&self.0).try_for_each(|folder| remove(&folder))?;
        let _ = self.0.ancestors().take(2).try_for_each(fs::remove_dir);
        Ok(())
    }

    /// Removes workspaces until those of all the projects in `root` are within the limits.
    pub fn enforce_limits(root: &Path) -> io::Result<()> {
        let mut workspaces = Vec::new();
        for folder in Self::all(root).iter().flat_map(|store| list_folder(&store.0)) {
            match label_of(&folder) {
                Some(label) => workspaces.push((folder, label)),
                None => remove(&folder)?,
            }
        }
        if workspaces.is_empty() {
            return Ok(());
        }
        let usage = |(_, label): &(_, Label)| Usage {
            bytes: label.bytes,
            unused_for: label.kept_at.elapsed().unwrap_or_default(),
        };
        let disk = rustix::fs::statvfs(root)?;
        let usages = Vec::from_iter(workspaces.iter().map(usage));
        let positions = limits::over_limit(&usages, disk.f_bavail.saturating_mul(disk.f_frsize));
        positions.into_iter().try_for_each(|position| remove(&workspaces[position].0))
    }

    fn list(&self) -> impl Iterator<Item = (PathBuf, Label)> + use<> {
        list_folder(&self.0).filter_map(|folder| label_of(&folder).map(|label| (folder, label)))
    }
}

/// `None` for a folder that is being removed, or that another version has left.
fn label_of(folder: &Path) -> Option<Label> {
    let is_removed = folder.file_name()?.as_encoded_bytes().starts_with(REMOVED_PREFIX.as_bytes());
    if is_removed { None } else { read_json(&folder.join(LABEL_FILE)) }
}

fn remove(folder: &Path) -> io::Result<()> {
    let removed = folder.with_file_name(format!("{REMOVED_PREFIX}{:08x}", fastrand::u32(..)));
    match fs_err::rename(folder, &removed).and_then(|()| force_remove(&removed)) {
        // A run has taken it, or another process is removing it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// The disk space that `folder` takes. A file with several links counts in part for each.
fn bytes_in(folder: &Path) -> io::Result<u64> {
    let (mut bytes, mut pending) = (0, vec![folder.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            let links = if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
            bytes += metadata.blocks() * 512 / links;
            pending.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    Ok(bytes)
}
