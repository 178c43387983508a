//! Decides for each path in a private home whether it is a link, a copy, a folder or missing.
//! `private_home` calls it, and writes the resulting tree to disk.

use std::path::{Path, PathBuf};

use super::closed_paths::{ClosedPaths, is_hidden};
use super::entry_tree::{HomeNode, HomeTree};
use super::scrub_credentials::{SettingsFormat, split_header};
use super::settings_files::SettingsFile;
use super::spec::HomeSpec;
use super::tool_paths::{TOOL_PATHS, ToolPathKind, UserEnvironment, path_in_caches};

pub struct HomeLayout<'a> {
    spec: &'a HomeSpec<'a>,
    user: UserEnvironment<'a>,
    closed: &'a ClosedPaths<'a>,
    /// The user's home with its links resolved, like the paths of the policy.
    real_home: Option<PathBuf>,
    /// The caches and empty folders that hide the user's own: the path in a home, the kind, and the user's real path.
    replaced: Vec<(&'static str, ToolPathKind, PathBuf)>,
}

impl<'a> HomeLayout<'a> {
    pub fn new(spec: &'a HomeSpec, closed: &'a ClosedPaths) -> Self {
        let user = UserEnvironment(spec.user);
        let real_home = user.home().and_then(|home| home.canonicalize().ok());
        let replaced = (TOOL_PATHS
            .iter()
            .filter(|(_, kind)| matches!(kind, ToolPathKind::Empty | ToolPathKind::Cache)))
        .filter_map(|&(path_in_home, kind)| {
            Some((path_in_home, kind, user.locate(path_in_home.as_ref())?.canonicalize().ok()?))
        })
        .collect();
        Self { spec, user, closed, real_home, replaced }
    }

    pub fn tree(&self, settings: &[SettingsFile]) -> HomeTree {
        let mut home = HomeTree::of(self.user.home());
        let tool_paths = TOOL_PATHS.iter().map(|&(path_in_home, kind)| {
            (path_in_home.into(), self.tool_path_node(path_in_home, kind))
        });
        let closed = self.spec.unreadable.iter().filter_map(|path| self.closed_entry(path));
        let opened = self.spec.readable.iter().chain(self.spec.writable);
        let opened = opened.filter_map(|path| self.opened_entry(path));
        let settings =
            settings.iter().map(|file| (file.path_in_home.clone(), self.settings_file_node(file)));
        for (path_in_home, node) in tool_paths.chain(closed).chain(opened).chain(settings) {
            home.insert(&path_in_home, node);
        }
        home
    }

    /// Whether the home gets no copy of `file`, because the file is closed for another reason than its credentials.
    pub fn withholds(&self, file: &SettingsFile) -> bool {
        let is_in_closed_folder = file.source.parent().is_some_and(|it| self.closed.contains(it));
        self.closed.contains(&file.source)
            && ((self.spec.has_credentials && file.format != SettingsFormat::Git)
                || !file.scrubbed.had_credentials
                || is_in_closed_folder)
    }

    fn tool_path_node(&self, path_in_home: &str, kind: ToolPathKind) -> HomeNode {
        let source = self.user.locate(path_in_home.as_ref());
        let is_opened = |path: &Path| self.spec.uses_users_caches && self.is_writable(path);
        match (kind, source) {
            (ToolPathKind::Link, Some(source)) => HomeNode::Link(source),
            (ToolPathKind::Link | ToolPathKind::Absent, _) => HomeNode::Absent,
            (
                ToolPathKind::Cache | ToolPathKind::CacheFile | ToolPathKind::Folder,
                Some(source),
            ) if is_opened(&source) => HomeNode::Link(source),
            (ToolPathKind::Cache | ToolPathKind::CacheFile, _) => {
                HomeNode::Link(self.spec.caches.join(path_in_caches(path_in_home)))
            }
            (ToolPathKind::Folder | ToolPathKind::SharedFolder, source) => {
                HomeNode::Folder(HomeTree::of(source))
            }
            (ToolPathKind::Empty, _) => HomeNode::Folder(HomeTree::default()),
        }
    }

    /// Marks a closed path as absent. That turns the folders above it from links into real folders, which can omit it.
    fn closed_entry(&self, path: &Path) -> Option<(PathBuf, HomeNode)> {
        let path_in_home = self.hidden_path_in_home(path).filter(|_| path.exists())?;
        let folder = path.parent()?;
        let holds_tool_path =
            TOOL_PATHS.iter().any(|(inner, _)| Path::new(inner).starts_with(&path_in_home));
        (!holds_tool_path && !self.closed.contains(folder) && !self.is_writable(folder))
            .then_some((path_in_home, HomeNode::Absent))
    }

    /// Returns a link to a path that the policy opens, unless a link to a folder above it already leads there.
    fn opened_entry(&self, path: &Path) -> Option<(PathBuf, HomeNode)> {
        let spec = self.spec;
        if [spec.caches, spec.folder, spec.worktree].iter().any(|it| it.starts_with(path)) {
            return None;
        }
        let in_replaced_folder =
            self.replaced.iter().rev().find_map(|(path_in_home, kind, source)| {
                let inside =
                    path.strip_prefix(source).ok().filter(|it| it.file_name().is_some())?;
                let path_in_home = Path::new(path_in_home).join(inside);
                let is_linked = match self.is_writable(path) {
                    // The untouched base must not run what agents can put in a cache.
                    true => *kind != ToolPathKind::Cache || spec.uses_users_caches,
                    // A read-only link must not replace a folder that a tool has to write in.
                    false => {
                        path.exists()
                            && !TOOL_PATHS
                                .iter()
                                .any(|(it, _)| Path::new(it).starts_with(&path_in_home))
                    }
                };
                is_linked.then_some(path_in_home)
            });
        let is_unreachable =
            || !path.exists() || path.parent().is_some_and(|it| self.closed.contains(it));
        let path_in_home = in_replaced_folder
            .or_else(|| self.hidden_path_in_home(path).filter(|_| is_unreachable()))?;
        Some((path_in_home, HomeNode::Link(path.into())))
    }

    fn settings_file_node(&self, file: &SettingsFile) -> HomeNode {
        let is_cargo_file = file.path_in_home.starts_with(".cargo");
        let is_read_twice = is_cargo_file && self.is_above_worktree(&file.source);
        let gives_credentials =
            file.scrubbed.had_credentials && !self.closed.contains(&file.source);
        // Cargo's tokens reach `setup` as variables.
        let can_link =
            !(is_read_twice || (is_cargo_file && file.format == SettingsFormat::Credentials));
        let is_for_setup =
            self.spec.has_credentials && !is_cargo_file && file.format != SettingsFormat::Git;
        if self.withholds(file) {
            HomeNode::Absent
        } else if gives_credentials && can_link {
            // A copy would lie where every process of the worktree can read it.
            HomeNode::Link(file.source.clone())
        } else if is_for_setup && !file.scrubbed.had_credentials {
            // `setup` gets the original, which still has the settings that take a token from a variable.
            HomeNode::File(file.original.clone())
        } else if file.format == SettingsFormat::Credentials {
            HomeNode::Absent
        } else if file.format == SettingsFormat::Git && !self.is_ssh_open() {
            HomeNode::File(without_ssh_rewrites(&file.scrubbed.text))
        } else if is_read_twice {
            HomeNode::File(without_lists(&file.scrubbed.text))
        } else {
            HomeNode::File(file.scrubbed.text.clone())
        }
    }

    /// Whether the policy opens `~/.ssh`, a key in it, or the socket of the user's SSH agent.
    fn is_ssh_open(&self) -> bool {
        let Some(folder) = self.user.home().map(|home| home.join(".ssh")) else { return false };
        let is_key = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            path.starts_with(&folder)
                && !(name == "config" || name.starts_with("known_hosts") || name.ends_with(".pub"))
        };
        !self.closed.contains(&folder)
            || self.spec.readable.iter().any(is_key)
            || self.user.path_in("SSH_AUTH_SOCK").is_some_and(|socket| self.is_writable(&socket))
    }

    /// Whether the file is in a `.cargo` above the worktree. Cargo reads such a file as well as its copy, and joins
    /// their lists.
    fn is_above_worktree(&self, cargo_settings: &Path) -> bool {
        let folder = cargo_settings.parent().filter(|folder| folder.ends_with(".cargo"));
        let above = folder.and_then(|folder| folder.parent()?.canonicalize().ok());
        let worktree = self.spec.worktree.canonicalize().ok();
        above.zip(worktree).is_some_and(|(above, worktree)| worktree.starts_with(above))
    }

    /// `path` relative to the user's home, if it is under a hidden entry there and is not in a cache.
    fn hidden_path_in_home(&self, path: &Path) -> Option<PathBuf> {
        let path_in_home = path.strip_prefix(self.real_home.as_ref()?).ok()?;
        let is_in_cache = TOOL_PATHS
            .iter()
            .any(|(it, kind)| *kind == ToolPathKind::Cache && path_in_home.starts_with(it));
        (is_hidden(path_in_home.iter().next()?) && !is_in_cache).then(|| path_in_home.into())
    }

    fn is_writable(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        self.spec.writable.iter().any(|rule| real.starts_with(rule))
    }
}

/// Leaves out git's `[url]` sections that rewrite a URL to SSH. With no key, even a public repository would fail.
fn without_ssh_rewrites(settings: &str) -> String {
    let is_ssh_section = |header: &str| {
        let mut parts = header.trim_start().split('"');
        let is_url = parts.next().is_some_and(|name| name.trim_end().eq_ignore_ascii_case("[url"));
        // Git takes `host:path` for SSH too.
        match parts.next().filter(|_| is_url).and_then(|url| url.split_once(':')) {
            Some((scheme, rest)) if rest.starts_with("//") => scheme.contains("ssh"),
            Some((host, rest)) => !host.contains('/') && !rest.starts_with(':'),
            None => false,
        }
    };
    let mut is_left_out = false;
    let kept = settings.split_inclusive('\n').filter(|line| {
        let (header, _) = split_header(line);
        if !header.is_empty() {
            is_left_out = is_ssh_section(header);
        }
        !is_left_out
    });
    kept.collect()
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
