//! The entries of a private home as a value, and how they get onto the disk.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Request;
use super::folder::Folder;

/// Of one folder of the user's. Hidden entries come first, because tools look for those.
const MAX_LINKS: usize = 1000;

pub enum Node {
    Absent,
    Link(PathBuf),
    File(String),
    Folder(Tree),
}

#[derive(Default)]
pub struct Tree {
    /// Each entry of this folder gets a link, unless it is closed or among `children`.
    pub source: Option<PathBuf>,
    pub children: BTreeMap<OsString, Node>,
    /// It stands in for a link to `source`, so that is where new entries belong.
    was_link: bool,
}

impl Tree {
    pub fn of(source: Option<PathBuf>) -> Self {
        Self { source, ..Self::default() }
    }

    /// The folders above `place` become real ones, with links to what they held.
    pub fn insert(&mut self, place: &Path, node: Node) {
        let mut names = place.iter();
        let Some(name) = names.next() else { return };
        if names.as_path().as_os_str().is_empty() {
            self.children.insert(name.into(), node);
            return;
        }
        let mut child = match self.children.remove(name) {
            Some(Node::Folder(tree)) => tree,
            Some(Node::Link(target)) => Self { was_link: true, ..Self::of(Some(target)) },
            _ => Self::of(self.source.as_ref().map(|source| source.join(name))),
        };
        child.insert(names.as_path(), node);
        self.children.insert(name.into(), Node::Folder(child));
    }

    /// Where `place` leads, if this tree is at `path`.
    pub fn resolve(&self, path: &Path, place: &Path) -> PathBuf {
        let mut names = place.iter();
        let Some(name) = names.next() else { return path.to_owned() };
        let start = match (self.children.get(name), &self.source) {
            (Some(Node::Folder(tree)), _) => {
                return tree.resolve(&path.join(name), names.as_path());
            }
            (Some(Node::Link(target)), _) => target.clone(),
            (None, Some(source)) if self.was_link => source.join(name),
            _ => path.join(name),
        };
        names.fold(start, |path, name| path.join(name))
    }

    pub fn write(&self, folder: &Folder, closed: &Closed) -> io::Result<()> {
        for (name, node) in &self.children {
            match node {
                Node::Absent => {}
                Node::Link(target) => folder.link(name, target)?,
                Node::File(text) => folder.write(name, text.as_bytes())?,
                Node::Folder(tree) => tree.write(&folder.make(name.as_ref())?, closed)?,
            }
        }
        let Some(source) = &self.source else { return Ok(()) };
        for (name, target) in closed.open_entries(source) {
            if !self.children.contains_key(&name) {
                folder.link(&name, &target)?;
            }
        }
        Ok(())
    }
}

/// Whether each path that the policy names is closed. The deepest rule decides.
pub struct Closed<'a>(HashMap<&'a Path, bool>);

impl<'a> Closed<'a> {
    pub fn new(request: &Request<'a>) -> Self {
        let rules =
            [(request.readable, false), (request.writable, false), (request.unreadable, true)];
        let rules = rules.map(|(paths, is_closed)| paths.iter().map(move |it| (&**it, is_closed)));
        Self(rules.into_iter().flatten().collect())
    }

    /// Whether `path`, or what it leads to, is closed.
    pub fn covers(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| path.ancestors().find_map(|it| self.0.get(it)) == Some(&true);
        is_inside(path) || path.canonicalize().is_ok_and(|real| is_inside(&real))
    }

    /// The name and path of each entry of `folder` that is worth a link.
    pub fn open_entries(&self, folder: &Path) -> Vec<(OsString, PathBuf)> {
        let Some(real) = folder.canonicalize().ok().filter(|_| !self.covers(folder)) else {
            return Vec::new();
        };
        let is_open = |entry: &fs::DirEntry| match entry.file_type() {
            Ok(kind) if kind.is_symlink() => !self.covers(&entry.path()),
            _ => self.0.get(&*real.join(entry.file_name())) != Some(&true),
        };
        let listing = fs::read_dir(folder).into_iter().flatten().flatten().take(100 * MAX_LINKS);
        let mut entries: Vec<_> = listing
            .filter(|entry| !is_lock(&entry.file_name()) && is_open(entry))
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

/// A tool opens its lock for writing, so it must be able to make its own.
fn is_lock(name: &OsStr) -> bool {
    [".lock", ".lck", "__dirlock"]
        .iter()
        .any(|end| name.as_encoded_bytes().ends_with(end.as_bytes()))
}
