//! Says which of the user's paths a policy closes, and lists the entries of a folder that can be linked.
//! The rest of `home` uses it to leave closed paths out of a private home and the caches.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

/// The most links that are made for one folder of the user's. Hidden entries come first, since tools look for those.
const MAX_LINKS: usize = 1000;

/// Maps each path that the policy names to whether it is closed. The rule with the deepest path decides.
pub struct ClosedPaths<'a>(HashMap<&'a Path, bool>);

impl<'a> ClosedPaths<'a> {
    pub fn new(
        readable: &'a [PathBuf],
        writable: &'a [PathBuf],
        unreadable: &'a [PathBuf],
    ) -> Self {
        let rules = [(readable, false), (writable, false), (unreadable, true)];
        let rules = rules.map(|(paths, is_closed)| paths.iter().map(move |it| (&**it, is_closed)));
        Self(rules.into_iter().flatten().collect())
    }

    /// Whether `path`, or what it leads to, is closed.
    pub fn contains(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| path.ancestors().find_map(|it| self.0.get(it)) == Some(&true);
        is_inside(path) || path.canonicalize().is_ok_and(|real| is_inside(&real))
    }

    /// The name and path of each entry of `folder` that is neither closed nor a lock file.
    pub fn open_entries(&self, folder: &Path) -> Vec<(OsString, PathBuf)> {
        let Some(real) = folder.canonicalize().ok().filter(|_| !self.contains(folder)) else {
            return Vec::new();
        };
        let is_open = |entry: &fs::DirEntry| match entry.file_type() {
            Ok(kind) if kind.is_symlink() => !self.contains(&entry.path()),
            _ => self.0.get(&*real.join(entry.file_name())) != Some(&true),
        };
        let listing = fs::read_dir(folder).into_iter().flatten().flatten().take(100 * MAX_LINKS);
        let mut entries: Vec<_> = listing
            .filter(|entry| !is_lock_file(&entry.file_name()) && is_open(entry))
            .map(|entry| (entry.file_name(), entry.path()))
            .collect();
        entries.sort_by_key(|(name, _)| !is_hidden(name));
        entries.truncate(MAX_LINKS);
        entries
    }
}

pub fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// Lock files are not linked: a tool opens its lock for writing, so it must be able to create its own.
fn is_lock_file(name: &OsStr) -> bool {
    [".lock", ".lck", "__dirlock"]
        .iter()
        .any(|end| name.as_encoded_bytes().ends_with(end.as_bytes()))
}
