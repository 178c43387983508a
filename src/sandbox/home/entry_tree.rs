//! The entries of a private home as a value, which can be written to disk, compared with it and restored.
//! `choose_entries` builds the tree, and `private_home` writes and restores it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::symlink_safe_folder::FolderHandle;

/// The most links that are made for one folder of the user's. Hidden entries come first, since tools look for those.
const MAX_LINKS: usize = 1000;

pub enum HomeNode {
    Absent,
    Link(PathBuf),
    File(String),
    Folder(HomeTree),
}

#[derive(Default)]
pub struct HomeTree {
    /// The folder whose entries [`HomeTree::link_sources`] links to.
    pub source: Option<PathBuf>,
    pub children: BTreeMap<OsString, HomeNode>,
    /// Whether this folder replaces a link to `source`. If so, [`HomeTree::resolve`] puts new entries in `source`.
    was_link: bool,
}

impl HomeTree {
    pub fn of(source: Option<PathBuf>) -> Self {
        Self { source, ..Self::default() }
    }

    /// Puts `node` at `path_in_home`. The folders above it become real ones, with links to what they held.
    pub fn insert(&mut self, path_in_home: &Path, node: HomeNode) {
        let mut names = path_in_home.iter();
        let Some(name) = names.next() else { return };
        if names.as_path().as_os_str().is_empty() {
            self.children.insert(name.into(), node);
            return;
        }
        let mut child = match self.children.remove(name) {
            Some(HomeNode::Folder(tree)) => tree,
            Some(HomeNode::Link(target)) => Self { was_link: true, ..Self::of(Some(target)) },
            _ => Self::of(self.source.as_ref().map(|source| source.join(name))),
        };
        child.insert(names.as_path(), node);
        self.children.insert(name.into(), HomeNode::Folder(child));
    }

    /// The path that `path_in_home` leads to, if this tree is written at `path`.
    pub fn resolve(&self, path: &Path, path_in_home: &Path) -> PathBuf {
        let mut names = path_in_home.iter();
        let Some(name) = names.next() else { return path.to_owned() };
        let start = match (self.children.get(name), &self.source) {
            (Some(HomeNode::Folder(tree)), _) => {
                return tree.resolve(&path.join(name), names.as_path());
            }
            (Some(HomeNode::Link(target)), _) => target.clone(),
            (None, Some(source)) if self.was_link => source.join(name),
            _ => path.join(name),
        };
        names.fold(start, |path, name| path.join(name))
    }

    /// Adds to `children` the link for each open entry of `source`, here and in the folders below.
    pub fn link_sources(&mut self, closed: &ClosedPaths) {
        for node in self.children.values_mut() {
            if let HomeNode::Folder(tree) = node {
                tree.link_sources(closed);
            }
        }
        for (name, target) in self.source.iter().flat_map(|source| closed.open_entries(source)) {
            self.children.entry(name).or_insert(HomeNode::Link(target));
        }
    }

    /// Writes the entries into `folder`. An existing entry stays where a link would go.
    pub fn write(&self, folder: &FolderHandle) -> io::Result<()> {
        self.children.iter().try_for_each(|(name, node)| node.write(folder, name))
    }

    /// Whether `folder` holds these entries and no others.
    pub fn matches(&self, folder: &FolderHandle) -> bool {
        let expected = self.children.iter().filter(|(_, node)| !matches!(node, HomeNode::Absent));
        folder.names().is_ok_and(|names| names.len() == expected.clone().count())
            && expected.into_iter().all(|(name, node)| node.matches(folder, name))
    }

    /// Undoes every change in `folder`. It repairs in place, since writing hundreds of links would slow each command.
    pub fn restore(&self, folder: &FolderHandle, trash: &Path) -> io::Result<()> {
        for name in folder.names()?.iter().filter(|name| !self.children.contains_key(*name)) {
            folder.discard(name, trash)?;
        }
        self.restore_children(folder, trash)
    }

    /// Like [`Self::restore`], but keeps the entries that were added directly to `folder`.
    pub fn restore_children(&self, folder: &FolderHandle, trash: &Path) -> io::Result<()> {
        for (name, node) in &self.children {
            if let HomeNode::Folder(tree) = node {
                tree.restore(&folder.create_folders(name.as_ref())?, trash)?;
            } else if !node.matches(folder, name) {
                folder.discard(name, trash)?;
                node.write(folder, name)?;
            }
        }
        Ok(())
    }
}

impl HomeNode {
    fn write(&self, folder: &FolderHandle, name: &OsStr) -> io::Result<()> {
        match self {
            Self::Absent => Ok(()),
            Self::Link(target) => folder.link(name, target),
            Self::File(text) => folder.write(name, text.as_bytes()),
            Self::Folder(tree) => tree.write(&folder.create_folders(name.as_ref())?),
        }
    }

    /// Whether `folder` has this node as its entry `name`.
    fn matches(&self, folder: &FolderHandle, name: &OsStr) -> bool {
        match self {
            Self::Absent => false,
            Self::Link(target) => folder.has_link(name, target),
            Self::File(text) => folder.has_file(name, text),
            Self::Folder(tree) => folder.child(name).is_some_and(|child| tree.matches(&child)),
        }
    }
}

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
