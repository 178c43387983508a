//! The files of a project, as the detection sees them.

use std::collections::BTreeSet;

use crate::config::Globs;
use crate::text;

/// Gives the text of a file, by its path from the root.
type ReadFile = Box<dyn Fn(&str) -> Option<String>>;

pub struct ProjectTree {
    /// The files that git does not ignore, by their paths from the root.
    pub paths: BTreeSet<String>,
    /// The files that a new worktree has.
    pub committed: BTreeSet<String>,
    pub read: ReadFile,
}

/// A folder of a [`ProjectTree`]. The names that its methods take and give start there.
#[derive(Clone)]
pub(super) struct Folder<'a> {
    tree: &'a ProjectTree,
    /// Empty for the root.
    pub path: String,
}

impl<'a> Folder<'a> {
    pub fn new(tree: &'a ProjectTree, path: &str) -> Self {
        Self { tree, path: path.into() }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn subfolder(&self, name: &str) -> Self {
        Self { tree: self.tree, path: self.join(name) }
    }

    /// The folders directly in this one, without the hidden ones.
    pub fn subfolders(&self) -> impl Iterator<Item = Self> {
        let names: BTreeSet<_> =
            self.files().filter_map(|it| Some(it.split_once('/')?.0)).collect();
        names.into_iter().filter(|name| !name.starts_with('.')).map(|name| self.subfolder(name))
    }

    /// The folders below this one that have a `manifest`, and that a workspace's globs select.
    pub fn packages(&self, manifest: &str, included: &[&str], excluded: &[&str]) -> Vec<Self> {
        let globs = |patterns: &[&str]| {
            let plain = patterns.iter().map(|it| it.trim_start_matches("./").trim_end_matches('/'));
            Globs::new(&Vec::from_iter(plain))
        };
        let (included, excluded) = (globs(included), globs(excluded));
        (self.files().filter_map(|path| path.strip_suffix(manifest)?.strip_suffix('/')))
            .filter(|path| included.matches_exactly(path) && !excluded.matches(path))
            .map(|path| self.subfolder(path))
            .collect()
    }

    /// The path of this folder from `top`, which is above it.
    pub fn path_below(&self, top: &Self) -> &str {
        self.path[top.path.len()..].trim_start_matches('/')
    }

    /// This folder, and then each above it up to the root.
    pub fn and_above(&self) -> impl Iterator<Item = Self> + use<'a> {
        std::iter::successors(Some(self.clone()), |folder| {
            let parent = folder.path.rsplit_once('/').map_or("", |(parent, _)| parent);
            (!folder.path.is_empty()).then(|| Self::new(folder.tree, parent))
        })
    }

    /// The files at any depth.
    pub fn files(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = self.join("");
        let from_here = self.tree.paths.range(prefix.clone()..);
        from_here.map_while(move |path| path.strip_prefix(&prefix))
    }

    pub fn has(&self, name: &str) -> bool {
        self.tree.paths.contains(&self.join(name))
    }

    /// Whether the file is there, even if git ignores it. An ignored lockfile still shows which tool is used.
    pub fn has_on_disk(&self, name: &str) -> bool {
        self.has(name) || (self.tree.read)(&self.join(name)).is_some()
    }

    pub fn has_committed(&self, name: &str) -> bool {
        self.tree.committed.contains(&self.join(name))
    }

    /// The text of a file. It is empty if the file is missing or cannot be read.
    pub fn text(&self, name: &str) -> String {
        self.has(name).then(|| (self.tree.read)(&self.join(name))).flatten().unwrap_or_default()
    }

    /// A TOML file. It is empty if the file is missing or has mistakes, which its own tool will report.
    pub fn toml(&self, name: &str) -> toml::Value {
        toml::Value::Table(self.text(name).parse().unwrap_or_default())
    }

    /// The path to a file of this folder as a word for the shell, seen from the folder `from` at or below it.
    pub fn path_from(&self, from: &Self, name: &str) -> String {
        let steps = from.and_above().take_while(|folder| folder.path != self.path).count();
        let start = if steps == 0 { "./".into() } else { "../".repeat(steps) };
        text::shell_quote(&format!("{start}{name}"))
    }

    fn join(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}/{name}", self.path) }
    }
}

/// The value at a dotted `path` of keys.
pub(super) fn value_at<'v>(top: &'v toml::Value, path: &str) -> Option<&'v toml::Value> {
    path.split('.').try_fold(top, |value, key| value.get(key))
}
