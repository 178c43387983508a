//! Creates a private home and the project's caches, and restores the home before a check.
//! `workspace` calls it before each confined launch.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::choose_entries::HomeLayout;
use super::closed_paths::ClosedPaths;
use super::entry_tree::{HomeNode, HomeTree};
use super::link_downloads::DownloadLinker;
use super::settings_files::MAX_SETTINGS_BYTES;
use super::spec::HomeSpec;
use super::symlink_safe_folder::FolderHandle;
use super::tool_paths::{
    PATH_VARIABLES, PNPM_STORE, SETTINGS_FILES, SetWhen, TOOL_PATHS, ToolPathKind, UserEnvironment,
    path_in_caches,
};
use super::{settings_files, tool_variables};
use crate::sandbox::EnvVariables;

/// The only shared folder that holds settings.
const CARGO_HOME: &str = ".cargo";

/// The files in which `cargo install` records the programs that it has installed. It opens them for writing.
const CARGO_INSTALL_RECORDS: [&str; 2] = [".crates.toml", ".crates2.json"];

/// A home that has been made. It remembers its entries, since any process of the worktree can change them.
pub struct PrivateHome {
    pub folder: PathBuf,
    /// The variables to set in addition to the inherited ones.
    pub variables: Vec<(String, OsString)>,
    temp: PathBuf,
    tools: PathBuf,
    entries: HomeTree,
    cargo_entries: HomeTree,
}

impl PrivateHome {
    /// Whether no process has added, removed or changed an entry.
    pub fn is_unchanged(&self) -> bool {
        let folder = FolderHandle::open(&self.temp).ok().and_then(|temp| temp.child(self.name()));
        folder.is_some_and(|folder| self.entries.matches(&folder))
    }

    /// Makes the home as it was when it was new.
    pub fn restore(&self) -> io::Result<()> {
        self.entries.restore(
            &FolderHandle::open(&self.temp)?.create_folders(self.name().as_ref())?,
            &self.temp,
        )
    }

    /// Puts back the settings and links in Cargo's home, which all the homes of a worktree share. What
    /// `setup` has installed there stays.
    pub fn restore_shared_settings(&self) -> io::Result<()> {
        let folder = FolderHandle::open(&self.tools)?.create_folders(CARGO_HOME.as_ref())?;
        self.cargo_entries.restore(&folder, &self.tools)
    }

    fn name(&self) -> &OsStr {
        self.folder.file_name().unwrap_or_default()
    }
}

/// Creates the home on disk, and works out the variables that lead tools to it.
pub fn prepare(spec: &HomeSpec) -> io::Result<PrivateHome> {
    let (temp, name) =
        (spec.folder.parent().zip(spec.folder.file_name())).ok_or(io::ErrorKind::InvalidInput)?;
    let user = UserEnvironment(spec.user);
    let closed = ClosedPaths::new(spec.readable, spec.writable, spec.unreadable);
    let layout = HomeLayout::new(spec, &closed);
    let mut settings = settings_files::read_all(user);
    let mut home = layout.tree(&settings);
    settings.extend(spec.checkout.into_iter().flat_map(settings_files::read_in_checkout));
    settings.retain(|file| !layout.withholds(file));

    let shared_path = spec.tools;
    let mut shared = HomeTree::default();
    for path_in_home in tool_paths_of_kind(ToolPathKind::SharedFolder) {
        let folder = home
            .children
            .insert(path_in_home.into(), HomeNode::Link(shared_path.join(path_in_home)));
        shared.children.extend(folder.map(|folder| (path_in_home.into(), folder)));
    }

    // Only the first home of a worktree pays for the links to the user's downloads.
    let is_first_home = !shared_path.exists();
    prepare_caches(spec, &closed, spec.uses_users_caches && is_first_home)?;
    let temp_folder = FolderHandle::open(temp)?;
    home.link_sources(&closed);
    shared.link_sources(&closed);
    home.write(&temp_folder.create_folders(name.as_ref())?)?;

    let resolve = |path_in_home: &str| match home.resolve(spec.folder, path_in_home.as_ref()) {
        path if path.starts_with(shared_path) => shared.resolve(shared_path, path_in_home.as_ref()),
        path => path,
    };
    let mut variables = tool_variables::for_package_managers(user, &settings, &spec.recipient());
    variables.extend(path_variables(spec, &closed, temp, resolve));
    // npm warns about this variable of pnpm's, so it is set only to override a setting.
    if settings.iter().any(|file| !file.is_in_checkout && file.original.contains("store-dir")) {
        variables.insert("npm_config_store_dir".into(), resolve(PNPM_STORE).into());
    }

    let mut cargo_entries = take_cargo_entries(&mut shared);
    let installed = take_installed_programs(&mut cargo_entries);
    if is_first_home {
        shared.children.insert(CARGO_HOME.into(), HomeNode::Folder(installed));
    }
    let (beside, tools) =
        (spec.tools.parent().zip(spec.tools.file_name())).ok_or(io::ErrorKind::InvalidInput)?;
    shared.write(&FolderHandle::open(beside)?.create_folders(tools.as_ref())?)?;
    let (folder, variables) = (spec.folder.into(), variables.into_iter().collect());
    let (temp, tools) = (temp.into(), spec.tools.into());
    let home = PrivateHome { folder, variables, temp, tools, entries: home, cargo_entries };
    home.restore_shared_settings()?;
    Ok(home)
}

/// Takes Cargo's home out of `shared`. Each settings file that the user lacks is marked absent, so that a restore
/// removes a planted one.
fn take_cargo_entries(shared: &mut HomeTree) -> HomeTree {
    let mut entries = match shared.children.remove(OsStr::new(CARGO_HOME)) {
        Some(HomeNode::Folder(tree)) => tree,
        _ => HomeTree::default(),
    };
    for name in SETTINGS_FILES
        .iter()
        .filter_map(|(path_in_home, _)| Path::new(path_in_home).strip_prefix(CARGO_HOME).ok())
    {
        entries.children.entry(name.into()).or_insert(HomeNode::Absent);
    }
    entries.keeps_additions = true;
    entries
}

/// Takes out of Cargo's home what `cargo install` may replace: its records, as copies, and the programs that they
/// name. Those are written once and never restored. The links to other programs, such as `rustc`, are restored.
fn take_installed_programs(cargo_home: &mut HomeTree) -> HomeTree {
    let mut installed = HomeTree::default();
    let mut records = String::new();
    if !matches!(cargo_home.children.get(OsStr::new("bin")), Some(HomeNode::Folder(_))) {
        return installed;
    }
    for name in CARGO_INSTALL_RECORDS {
        if let Some(HomeNode::Link(source)) = cargo_home.children.remove(OsStr::new(name))
            && let Some(text) = settings_files::read_text(&source, MAX_SETTINGS_BYTES)
        {
            records += &text;
            installed.insert(name.as_ref(), HomeNode::File(text));
        }
    }
    if let Some(HomeNode::Folder(bin)) = cargo_home.children.get_mut(OsStr::new("bin")) {
        bin.keeps_additions = true;
        for (name, link) in std::mem::take(&mut bin.children) {
            match records.contains(&format!("\"{}\"", name.display())) {
                true => installed.insert(&Path::new("bin").join(name), link),
                false => bin.insert(name.as_ref(), link),
            }
        }
    }
    installed
}

fn tool_paths_of_kind(kind: ToolPathKind) -> impl Iterator<Item = &'static str> {
    TOOL_PATHS
        .iter()
        .filter(move |(_, its_kind)| *its_kind == kind)
        .map(|(path_in_home, _)| *path_in_home)
}

fn prepare_caches(spec: &HomeSpec, closed: &ClosedPaths, links_downloads: bool) -> io::Result<()> {
    std::fs::create_dir_all(spec.caches)?;
    let folder = FolderHandle::open(spec.caches)?;
    for path_in_home in tool_paths_of_kind(ToolPathKind::Cache) {
        folder.create_folders(&path_in_caches(path_in_home))?;
    }
    if links_downloads {
        let projects = Vec::from_iter([spec.worktree].into_iter().chain(spec.checkout));
        let (user, caches) = (UserEnvironment(spec.user), spec.caches);
        DownloadLinker { user, closed, caches, folder: &folder }.link(&projects);
    }
    Ok(())
}

/// The variables that lead tools to the home and the caches.
fn path_variables(
    spec: &HomeSpec,
    closed: &ClosedPaths,
    temp: &Path,
    resolve: impl Fn(&str) -> PathBuf,
) -> EnvVariables {
    let user = UserEnvironment(spec.user);
    let mut variables = EnvVariables::new();
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), value);
    set("HOME", spec.folder.into());
    for &(name, path_in_home, when) in PATH_VARIABLES {
        if when == SetWhen::Always || user.path_in(name).is_some() {
            set(name, resolve(path_in_home).into());
        }
    }

    // The user's sccache server would compile outside the sandbox. The cache is not among the project's, because only
    // one server at a time can use it.
    set("SCCACHE_SERVER_PORT", spec.sccache_port.to_string().into());
    set("SCCACHE_DIR", temp.join("sccache").into());

    let users_cache = |path_in_home: &str, content: &str| {
        let path =
            user.locate(path_in_home.as_ref()).filter(|path| *path != resolve(path_in_home))?;
        let is_open = !closed.contains(&path);
        (spec.uses_users_caches && is_open && path.join(content).is_dir()).then_some(path)
    };
    if let Some(read_only) = users_cache(".gradle/caches", "modules-2") {
        set("GRADLE_RO_DEP_CACHE", read_only.into());
    }
    let recipient = spec.recipient();
    let (repository, read_only) = (resolve(".m2/repository"), users_cache(".m2/repository", ""));
    set(
        "MAVEN_OPTS",
        tool_variables::maven_options(user, &recipient, &repository, read_only.as_deref()).into(),
    );
    set(
        "JAVA_TOOL_OPTIONS",
        tool_variables::jvm_options(user, &recipient, spec.folder, temp).into(),
    );
    variables
}
