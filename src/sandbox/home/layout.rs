//! Decides for each path in a private home whether it is a link, a copy, a folder or missing.
//! `private_home` calls it, and writes the resulting tree to disk.

use std::path::{Path, PathBuf};

use super::places::{PLACES, PlaceKind, UserEnvironment, in_caches};
use super::request::HomeRequest;
use super::scrub::Format;
use super::settings::SettingsFile;
use super::tree::{ClosedPaths, HomeNode, HomeTree, is_hidden};

pub struct Layout<'a> {
    request: &'a HomeRequest<'a>,
    user: UserEnvironment<'a>,
    closed: &'a ClosedPaths<'a>,
    /// The user's home with its links resolved, like the paths of the policy.
    real_home: Option<PathBuf>,
    /// The caches and empty folders that hide the user's own: the path in a home, the kind, and the user's real path.
    replaced: Vec<(&'static str, PlaceKind, PathBuf)>,
}

impl<'a> Layout<'a> {
    pub fn new(request: &'a HomeRequest, closed: &'a ClosedPaths) -> Self {
        let user = UserEnvironment(request.user);
        let real_home = user.home().and_then(|home| home.canonicalize().ok());
        let replaced =
            (PLACES.iter().filter(|(_, kind)| matches!(kind, PlaceKind::Empty | PlaceKind::Cache)))
                .filter_map(|&(place, kind)| {
                    Some((place, kind, user.locate(place.as_ref())?.canonicalize().ok()?))
                })
                .collect();
        Self { request, user, closed, real_home, replaced }
    }

    pub fn tree(&self, settings: &[SettingsFile]) -> HomeTree {
        let mut home = HomeTree::of(self.user.home());
        let places = PLACES.iter().map(|&(place, kind)| (place.into(), self.place(place, kind)));
        let closed = self.request.unreadable.iter().filter_map(|path| self.closed_entry(path));
        let opened = self.request.readable.iter().chain(self.request.writable);
        let opened = opened.filter_map(|path| self.opened_entry(path));
        let settings = settings.iter().map(|file| (file.place.clone(), self.settings_file(file)));
        for (place, node) in places.chain(closed).chain(opened).chain(settings) {
            home.insert(&place, node);
        }
        home
    }

    /// Whether the home gets no copy of `file`, because the file is closed for another reason than its credentials.
    pub fn withholds(&self, file: &SettingsFile) -> bool {
        let is_in_closed_folder = file.source.parent().is_some_and(|it| self.closed.covers(it));
        self.closed.covers(&file.source)
            && ((self.request.has_credentials && file.format != Format::Git)
                || !file.scrubbed.had_credentials
                || is_in_closed_folder)
    }

    fn place(&self, place: &str, kind: PlaceKind) -> HomeNode {
        let source = self.user.locate(place.as_ref());
        let is_opened = |path: &Path| self.request.uses_users_caches && self.is_writable(path);
        match (kind, source) {
            (PlaceKind::Link, Some(source)) => HomeNode::Link(source),
            (PlaceKind::Link | PlaceKind::Absent, _) => HomeNode::Absent,
            (PlaceKind::Cache | PlaceKind::CacheFile | PlaceKind::Folder, Some(source))
                if is_opened(&source) =>
            {
                HomeNode::Link(source)
            }
            (PlaceKind::Cache | PlaceKind::CacheFile, _) => {
                HomeNode::Link(self.request.caches.join(in_caches(place)))
            }
            (PlaceKind::Folder | PlaceKind::SharedFolder, source) => {
                HomeNode::Folder(HomeTree::of(source))
            }
            (PlaceKind::Empty, _) => HomeNode::Folder(HomeTree::default()),
        }
    }

    /// Marks a closed path as absent. That turns the folders above it from links into real folders, which can omit it.
    fn closed_entry(&self, path: &Path) -> Option<(PathBuf, HomeNode)> {
        let place = self.hidden_place(path).filter(|_| path.exists())?;
        let folder = path.parent()?;
        let holds_a_place = PLACES.iter().any(|(inner, _)| Path::new(inner).starts_with(&place));
        (!holds_a_place && !self.closed.covers(folder) && !self.is_writable(folder))
            .then_some((place, HomeNode::Absent))
    }

    /// Returns a link to a path that the policy opens, unless a link to a folder above it already leads there.
    fn opened_entry(&self, path: &Path) -> Option<(PathBuf, HomeNode)> {
        let request = self.request;
        if [request.caches, request.folder, request.worktree].iter().any(|it| it.starts_with(path))
        {
            return None;
        }
        let in_replaced_folder = self.replaced.iter().rev().find_map(|(place, kind, source)| {
            let inside = path.strip_prefix(source).ok().filter(|it| it.file_name().is_some())?;
            let place = Path::new(place).join(inside);
            let is_linked = match self.is_writable(path) {
                // The untouched base must not run what agents can put in a cache.
                true => *kind != PlaceKind::Cache || request.uses_users_caches,
                // A read-only link must not replace a folder that a tool has to write in.
                false => {
                    path.exists() && !PLACES.iter().any(|(it, _)| Path::new(it).starts_with(&place))
                }
            };
            is_linked.then_some(place)
        });
        let is_out_of_reach =
            || !path.exists() || path.parent().is_some_and(|it| self.closed.covers(it));
        let place =
            in_replaced_folder.or_else(|| self.hidden_place(path).filter(|_| is_out_of_reach()))?;
        Some((place, HomeNode::Link(path.into())))
    }

    fn settings_file(&self, file: &SettingsFile) -> HomeNode {
        let is_cargos = file.place.starts_with(".cargo");
        let is_read_twice = is_cargos && self.is_above_worktree(&file.source);
        let gives_credentials = file.scrubbed.had_credentials && !self.closed.covers(&file.source);
        // Cargo's tokens reach `setup` as variables.
        let can_link = !(is_read_twice || (is_cargos && file.format == Format::Credentials));
        let is_for_setup = self.request.has_credentials && !is_cargos && file.format != Format::Git;
        if self.withholds(file) {
            HomeNode::Absent
        } else if gives_credentials && can_link {
            // A copy would lie where every process of the worktree can read it.
            HomeNode::Link(file.source.clone())
        } else if is_for_setup && !file.scrubbed.had_credentials {
            // `setup` gets the original, which still has the settings that take a token from a variable.
            HomeNode::File(file.original.clone())
        } else if file.format == Format::Credentials {
            HomeNode::Absent
        } else if is_read_twice {
            HomeNode::File(without_lists(&file.scrubbed.text))
        } else {
            HomeNode::File(file.scrubbed.text.clone())
        }
    }

    /// Whether the file is in a `.cargo` above the worktree. Cargo reads such a file as well as its copy, and joins
    /// their lists.
    fn is_above_worktree(&self, cargo_settings: &Path) -> bool {
        let folder = cargo_settings.parent().filter(|folder| folder.ends_with(".cargo"));
        let above = folder.and_then(|folder| folder.parent()?.canonicalize().ok());
        let worktree = self.request.worktree.canonicalize().ok();
        above.zip(worktree).is_some_and(|(above, worktree)| worktree.starts_with(above))
    }

    /// `path` relative to the user's home, if it is under a hidden entry there and is not in a cache.
    fn hidden_place(&self, path: &Path) -> Option<PathBuf> {
        let place = path.strip_prefix(self.real_home.as_ref()?).ok()?;
        let is_in_cache =
            PLACES.iter().any(|(it, kind)| *kind == PlaceKind::Cache && place.starts_with(it));
        (is_hidden(place.iter().next()?) && !is_in_cache).then(|| place.into())
    }

    fn is_writable(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        self.request.writable.iter().any(|rule| real.starts_with(rule))
    }
}

fn without_lists(settings: &str) -> String {
    fn remove_lists(table: &mut toml::Table) {
        table.retain(|_, value| !value.is_array());
        table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(remove_lists);
    }
    let mut table = settings.parse().unwrap_or_default();
    remove_lists(&mut table);
    table.to_string()
}
