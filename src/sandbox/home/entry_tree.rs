//! The entries of a private home as a value, which can be written to disk, compared with it and restored.
//! `choose_entries` builds the tree, and `private_home` writes and restores it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::closed_paths::ClosedPaths;
use super::symlink_safe_folder::FolderHandle;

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
    /// Whether [`HomeTree::restore`] keeps the entries that a process has added to this folder.
    pub keeps_additions: bool,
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
        if !self.keeps_additions {
            for name in folder.names()?.iter().filter(|name| !self.children.contains_key(*name)) {
                folder.discard(name, trash)?;
            }
        }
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
