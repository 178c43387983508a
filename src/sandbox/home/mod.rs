//! Gives a confined process a home folder of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Variables;

pub struct Request<'a> {
    /// Where to make the home. It does not exist yet, and lies in a writable folder.
    pub folder: &'a Path,
    /// The writable folder that holds the caches.
    pub caches: &'a Path,
    /// False for the run that learns the project's hosts: it must download everything.
    pub uses_users_caches: bool,
    /// True for `setup` alone.
    pub has_credentials: bool,
    /// The user's paths that the process cannot read, and those that it may write.
    pub unreadable: &'a [PathBuf],
    pub writable: &'a [PathBuf],
    /// The user's whole environment.
    pub user: &'a Variables,
}

/// Makes the home, and gives the variables to set on top of the allow list's.
pub fn prepare(request: &Request) -> io::Result<Vec<(String, OsString)>> {
    fs::create_dir(request.folder)?;
    let caches = [
        ("XDG_CACHE_HOME", "xdg"),
        ("CARGO_HOME", "cargo"),
        ("npm_config_cache", "npm"),
        ("GOMODCACHE", "go"),
    ];
    Ok(caches.map(|(name, folder)| (name.into(), request.caches.join(folder).into())).into())
}

/// The user's files that may hold a package manager's or git's credentials.
pub fn settings_files(user: &Variables) -> Vec<PathBuf> {
    let home = user.get("HOME").map(Path::new);
    home.iter()
        .flat_map(|home| [".npmrc", ".cargo/credentials.toml"].map(|it| home.join(it)))
        .collect()
}
