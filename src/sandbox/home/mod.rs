//! The private home folder of a confined process.
//!
//! It holds links to the user's entries, whose targets stay read-only, and nothing for those that
//! are closed. Caches lead to the project's own. Settings files are copies without their
//! credentials. `places` has the tables.

mod downloads;
mod folder;
mod layout;
mod places;
mod scrub;
mod settings;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use downloads::Downloads;
use folder::Folder;
use layout::Layout;
use places::{Kind, PLACES, PNPM_STORE, Set, User, VARIABLES, in_caches};
use tree::{Closed, Node, Tree};

use super::Variables;

/// Beside the homes of a worktree, with what they have in common.
const SHARED_FOLDER: &str = "tools";

pub struct Request<'a> {
    /// Where to make the home. It does not exist yet, and lies in the worktree's temp folder.
    pub folder: &'a Path,
    /// The writable folder that holds the caches.
    pub caches: &'a Path,
    /// The folder that the process starts in.
    pub worktree: &'a Path,
    /// The user's checkout, which may have a lock file that is not committed.
    pub checkout: Option<&'a Path>,
    /// False for the run that learns the project's hosts: it must download everything.
    pub uses_users_caches: bool,
    /// True for `setup` alone.
    pub has_credentials: bool,
    /// The policy's paths. What they open stays reachable through `~`.
    pub readable: &'a [PathBuf],
    pub unreadable: &'a [PathBuf],
    pub writable: &'a [PathBuf],
    /// The user's whole environment.
    pub user: &'a Variables,
}

/// Makes the home, and gives the variables to set on top of the allow list's.
pub fn prepare(request: &Request) -> io::Result<Vec<(String, OsString)>> {
    let (temp, name) = (request.folder.parent().zip(request.folder.file_name()))
        .ok_or(io::ErrorKind::InvalidInput)?;
    let (user, closed) = (User(request.user), Closed::new(request));
    let layout = Layout::new(request, &closed);
    let mut settings = settings::read_all(user);
    let mut home = layout.tree(&settings);
    settings.retain(|file| !layout.withholds(file));

    let shared_path = temp.join(SHARED_FOLDER);
    let mut shared = Tree::default();
    for place in places_of(Kind::SharedFolder) {
        let folder = home.children.insert(place.into(), Node::Link(shared_path.join(place)));
        shared.children.extend(folder.map(|folder| (place.into(), folder)));
    }

    // Only the first home of a worktree pays for the links to the user's downloads.
    prepare_caches(request, &closed, request.uses_users_caches && !shared_path.exists())?;
    let temp_folder = Folder::open(temp)?;
    shared.write(&temp_folder.make(SHARED_FOLDER.as_ref())?, &closed)?;
    home.write(&temp_folder.make(name.as_ref())?, &closed)?;

    let resolve = |place: &str| match home.resolve(request.folder, place.as_ref()) {
        path if path.starts_with(&shared_path) => shared.resolve(&shared_path, place.as_ref()),
        path => path,
    };
    let mut variables = variables::mirrors(user, &settings);
    if request.has_credentials {
        variables.extend(variables::credentials(user, &settings));
    }
    variables.extend(path_variables(request, &closed, temp, resolve));
    // npm warns about this variable of pnpm's, so it is set only to override a setting.
    if settings.iter().any(|file| file.original.contains("store-dir")) {
        variables.insert("npm_config_store_dir".into(), resolve(PNPM_STORE).into());
    }
    Ok(variables.into_iter().collect())
}

/// The variables with package managers' credentials, for a `setup` that gets no private home.
pub fn credential_variables(user: &Variables) -> Variables {
    variables::credentials(User(user), &settings::read_all(User(user)))
}

/// The user's files that hold a package manager's or git's credentials. Only `setup` can read them.
///
/// A settings file without credentials stays open, because Cargo and Yarn also read those in the
/// folders above a worktree, and fail on one that they cannot open.
pub fn settings_files(user: &Variables) -> Vec<PathBuf> {
    // A file at its usual place is still the user's when a variable names another.
    let home_only = user.get_key_value("HOME").map(|(name, home)| (name.clone(), home.clone()));
    let home_only = BTreeMap::from_iter(home_only);
    let files = [user, &home_only].into_iter().flat_map(|user| settings::read_all(User(user)));
    let mut paths: Vec<_> =
        files.filter(|file| file.scrubbed.had_credentials).map(|file| file.source).collect();
    paths.sort();
    paths.dedup();
    paths
}

fn places_of(kind: Kind) -> impl Iterator<Item = &'static str> {
    PLACES.iter().filter(move |(_, its_kind)| *its_kind == kind).map(|(place, _)| *place)
}

fn prepare_caches(request: &Request, closed: &Closed, links_downloads: bool) -> io::Result<()> {
    std::fs::create_dir_all(request.caches)?;
    let folder = Folder::open(request.caches)?;
    for place in places_of(Kind::Cache) {
        folder.make(&in_caches(place))?;
    }
    if links_downloads {
        let projects = Vec::from_iter([request.worktree].into_iter().chain(request.checkout));
        let (user, caches) = (User(request.user), request.caches);
        Downloads { user, closed, caches, folder: &folder }.link(&projects);
    }
    Ok(())
}

/// The variables that lead tools to the home and the caches.
fn path_variables(
    request: &Request,
    closed: &Closed,
    temp: &Path,
    resolve: impl Fn(&str) -> PathBuf,
) -> Variables {
    let user = User(request.user);
    let mut variables = Variables::new();
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), value);
    set("HOME", request.folder.into());
    for &(name, place, when) in VARIABLES {
        if when == Set::Always || user.path_in(name).is_some() {
            set(name, resolve(place).into());
        }
    }

    let users_cache = |place: &str, content: &str| {
        let path = user.locate(place.as_ref()).filter(|path| *path != resolve(place))?;
        let is_open = !closed.covers(&path);
        (request.uses_users_caches && is_open && path.join(content).is_dir()).then_some(path)
    };
    if let Some(read_only) = users_cache(".gradle/caches", "modules-2") {
        set("GRADLE_RO_DEP_CACHE", read_only.into());
    }
    let (repository, read_only) = (resolve(".m2/repository"), users_cache(".m2/repository", ""));
    set("MAVEN_OPTS", variables::maven_options(user, &repository, read_only.as_deref()).into());
    set("JAVA_TOOL_OPTIONS", variables::jvm_options(user, request.folder, temp).into());
    variables
}
