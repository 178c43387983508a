//! Decides what a private home holds.

use std::path::{Path, PathBuf};

use super::places::{Kind, PLACES, User, in_caches};
use super::request::Request;
use super::scrub::Format;
use super::settings::Settings;
use super::tree::{Closed, Node, Tree, is_hidden};

pub struct Layout<'a> {
    request: &'a Request<'a>,
    user: User<'a>,
    closed: &'a Closed<'a>,
    /// Without links, like the paths of the policy.
    real_home: Option<PathBuf>,
    /// The places that show nothing of the user's, and where the user has each.
    replaced: Vec<(&'static str, Kind, PathBuf)>,
}

impl<'a> Layout<'a> {
    pub fn new(request: &'a Request, closed: &'a Closed) -> Self {
        let user = User(request.user);
        let real_home = user.home().and_then(|home| home.canonicalize().ok());
        let replaced =
            (PLACES.iter().filter(|(_, kind)| matches!(kind, Kind::Empty | Kind::Cache)))
                .filter_map(|&(place, kind)| {
                    Some((place, kind, user.locate(place.as_ref())?.canonicalize().ok()?))
                })
                .collect();
        Self { request, user, closed, real_home, replaced }
    }

    pub fn tree(&self, settings: &[Settings]) -> Tree {
        let mut home = Tree::of(self.user.home());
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

    /// Whether the file is closed for another reason than its credentials.
    pub fn withholds(&self, file: &Settings) -> bool {
        let is_in_closed_folder = file.source.parent().is_some_and(|it| self.closed.covers(it));
        self.closed.covers(&file.source)
            && ((self.request.has_credentials && file.format != Format::Git)
                || !file.scrubbed.had_credentials
                || is_in_closed_folder)
    }

    fn place(&self, place: &str, kind: Kind) -> Node {
        let source = self.user.locate(place.as_ref());
        let is_opened = |path: &Path| self.request.uses_users_caches && self.is_writable(path);
        match (kind, source) {
            (Kind::Link, Some(source)) => Node::Link(source),
            (Kind::Link | Kind::Absent, _) => Node::Absent,
            (Kind::Cache | Kind::CacheFile | Kind::Folder, Some(source)) if is_opened(&source) => {
                Node::Link(source)
            }
            (Kind::Cache | Kind::CacheFile, _) => {
                Node::Link(self.request.caches.join(in_caches(place)))
            }
            (Kind::Folder | Kind::SharedFolder, source) => Node::Folder(Tree::of(source)),
            (Kind::Empty, _) => Node::Folder(Tree::default()),
        }
    }

    /// This makes the folders above a closed path real ones, so that it can be missing there.
    fn closed_entry(&self, path: &Path) -> Option<(PathBuf, Node)> {
        let place = self.hidden_place(path).filter(|_| path.exists())?;
        let folder = path.parent()?;
        let holds_a_place = PLACES.iter().any(|(inner, _)| Path::new(inner).starts_with(&place));
        (!holds_a_place && !self.closed.covers(folder) && !self.is_writable(folder))
            .then_some((place, Node::Absent))
    }

    /// A link to a path that the policy opens, unless a link to a folder above it will do.
    fn opened_entry(&self, path: &Path) -> Option<(PathBuf, Node)> {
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
                true => *kind != Kind::Cache || request.uses_users_caches,
                // A tool must be able to write in a place of its own.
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
        Some((place, Node::Link(path.into())))
    }

    fn settings_file(&self, file: &Settings) -> Node {
        let is_cargos = file.place.starts_with(".cargo");
        let is_read_twice = is_cargos && self.is_above_worktree(&file.source);
        let gives_credentials = file.scrubbed.had_credentials && !self.closed.covers(&file.source);
        // Cargo's tokens reach `setup` as variables.
        let can_link = !(is_read_twice || (is_cargos && file.format == Format::Credentials));
        let is_for_setup = self.request.has_credentials && !is_cargos && file.format != Format::Git;
        if self.withholds(file) {
            Node::Absent
        } else if gives_credentials && can_link {
            // A copy would lie where every process of the worktree can read it.
            Node::Link(file.source.clone())
        } else if is_for_setup && !file.scrubbed.had_credentials {
            // It keeps the settings that take a token from a variable.
            Node::File(file.original.clone())
        } else if file.format == Format::Credentials {
            Node::Absent
        } else if is_read_twice {
            Node::File(without_lists(&file.scrubbed.text))
        } else {
            Node::File(file.scrubbed.text.clone())
        }
    }

    /// Cargo reads such a file as well as its copy, and joins their lists.
    fn is_above_worktree(&self, cargo_settings: &Path) -> bool {
        let folder = cargo_settings.parent().filter(|folder| folder.ends_with(".cargo"));
        let above = folder.and_then(|folder| folder.parent()?.canonicalize().ok());
        let worktree = self.request.worktree.canonicalize().ok();
        above.zip(worktree).is_some_and(|(above, worktree)| worktree.starts_with(above))
    }

    /// Where `path` is in the user's home, if it is among the tools' hidden entries and in no cache.
    fn hidden_place(&self, path: &Path) -> Option<PathBuf> {
        let place = path.strip_prefix(self.real_home.as_ref()?).ok()?;
        let is_in_cache =
            PLACES.iter().any(|(it, kind)| *kind == Kind::Cache && place.starts_with(it));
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
