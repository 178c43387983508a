//! Points `PYTHONPATH`, `NODE_PATH` and `PATH` at the worktree, where they lead to the checkout.
//! `isolate_check` applies this to every process in a workspace.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::all_checkouts::AllCheckouts;
use super::checkout::locate;
use super::dependency_folders::{is_environment, is_python_environment};
use super::python_installs::PythonInstall;
use crate::config::home_dir;
use crate::git::holds_built_programs;

pub const IMPORT_VARIABLES: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];

/// Those of [`IMPORT_VARIABLES`] that must change, with their new values. `stubs` goes last
/// on `PYTHONPATH`.
pub fn for_imports(
    checkouts: &AllCheckouts,
    worktree: &Path,
    installs: &[PythonInstall],
    stubs: Option<&Path>,
) -> Vec<(String, OsString)> {
    let redirect = |variable: &str| {
        let value = env::var_os(variable).filter(|value| !value.is_empty());
        let old: Vec<_> = value.iter().flat_map(env::split_paths).collect();
        let installed = installs.iter().filter(|_| variable == "PYTHONPATH");
        let roots = installed.filter_map(|install| install.import_root.as_deref());
        let mut new = Vec::new();
        for folder in old
            .iter()
            .flat_map(|folder| replacements(checkouts, worktree, folder))
            .chain(roots.map(|root| in_worktree(worktree, root)))
            .chain(stubs.filter(|_| variable == "PYTHONPATH").map(Into::into))
        {
            if !new.contains(&folder) {
                new.push(folder);
            }
        }
        (new != old).then(|| Some((variable.to_owned(), env::join_paths(new).ok()?)))?
    };
    IMPORT_VARIABLES.into_iter().filter_map(redirect).collect()
}

/// A folder of the checkout stays on `path`, after the worktree's, as it may hold the user's tools.
pub fn for_programs(checkouts: &AllCheckouts, worktree: &Path, path: OsString) -> OsString {
    let folders = env::split_paths(&path).flat_map(|folder| {
        let inside = locate(checkouts.all, &folder).map(|(_, inside)| inside);
        let inside = inside.filter(|_| !folder.parent().is_some_and(is_python_environment));
        inside.map(|inside| in_worktree(worktree, &inside)).into_iter().chain([folder])
    });
    env::join_paths(folders).unwrap_or(path)
}

/// Takes the checkouts' build output off a check's `path`.
pub fn without_builds(checkouts: &AllCheckouts, worktree: &Path, path: &OsString) -> OsString {
    let is_kept =
        |it: &PathBuf| it.starts_with(worktree) || as_build_output(checkouts, it).is_none();
    env::join_paths(env::split_paths(path).filter(is_kept)).unwrap_or_else(|_| path.clone())
}

/// Where a folder of programs lies in its checkout, if it is evidently build output.
pub fn as_build_output(checkouts: &AllCheckouts, folder: &Path) -> Option<PathBuf> {
    let (checkout, inside) = locate(checkouts.all, folder)?;
    let above = inside.ancestors().filter(|it| !it.as_os_str().is_empty());
    let above: Vec<_> = above.map(|it| checkout.root().join(it)).collect();
    // In a home folder, such a build is of some other project.
    let is_built = above.iter().any(|it| holds_built_programs(it))
        && !above.iter().any(|it| is_environment(it))
        && home_dir().is_none_or(|home| home != checkout.root());
    is_built.then_some(inside)
}

/// The folders that replace `folder` on an import path. A checkout's folder is replaced by the worktree's, and stays
/// as the second choice only if it holds installed dependencies.
fn replacements(checkouts: &AllCheckouts, worktree: &Path, folder: &Path) -> Vec<PathBuf> {
    let Some((_, inside)) = locate(checkouts.all, folder) else { return vec![folder.into()] };
    let holds_dependencies = folder.ancestors().any(is_environment);
    let original = holds_dependencies.then(|| folder.to_owned());
    [in_worktree(worktree, &inside)].into_iter().chain(original).collect()
}

/// Unlike `join`, it adds no slash for an empty path.
fn in_worktree(worktree: &Path, inside: &Path) -> PathBuf {
    worktree.components().chain(inside.components()).collect()
}
