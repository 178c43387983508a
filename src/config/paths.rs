//! Helpers for paths that the user writes: `~`, the home and XDG folders, and whether a path stays in the project.
//! Every module that looks for the user's files calls them.

use std::env;
use std::path::{Path, PathBuf};

/// Whether a relative path stays inside the project. Check this after placeholders are filled in, because an item
/// or variable may have added `..` or a leading `/`.
pub fn stays_in_project(path: &str) -> bool {
    !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// Parses a command-line path as an absolute one, for an option that is stored or passed to a process in
/// another folder.
pub fn absolute_path(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

/// Fails if a run could not store `path`. Its record is JSON, which holds only Unicode.
pub fn ensure_utf8_path(path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    anyhow::ensure!(
        path.to_str().is_some(),
        "the path {} is not UTF-8\nhint: rename the file or folder whose name has a \u{fffd} there",
        path.display()
    );
    Ok(())
}

pub fn home_dir() -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute())
}

/// The folder that an XDG `variable` names, else `fallback` under the home folder.
pub fn xdg_dir(variable: &str, fallback: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    named.or_else(|| Some(home_dir()?.join(fallback)))
}

/// `path` with a leading `~/` replaced by the home folder.
pub fn expand_home(path: &str) -> PathBuf {
    match Path::new(path).strip_prefix("~").ok().zip(home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}

/// `path` for display, with `~` in place of the home folder.
pub fn with_tilde(path: &Path) -> String {
    let in_home =
        home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    in_home.as_deref().unwrap_or(path).display().to_string()
}
