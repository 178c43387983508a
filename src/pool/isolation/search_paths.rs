//! Points `PYTHONPATH`, `NODE_PATH` and `PATH` at the worktree, where they lead to the checkout.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::{Install, python};

pub const IMPORT_VARIABLES: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];

/// Those of [`IMPORT_VARIABLES`] that must change, with their new values.
pub fn for_imports(
    checkout: &Checkout,
    worktree: &Path,
    installs: &[Install],
) -> Vec<(String, OsString)> {
    let redirect = |variable: &str| {
        let value = env::var_os(variable).filter(|value| !value.is_empty());
        let old: Vec<_> = value.iter().flat_map(env::split_paths).collect();
        let installed = installs.iter().filter(|_| variable == "PYTHONPATH");
        let roots = installed.filter_map(|install| install.import_root.as_deref());
        let mut new = Vec::new();
        for folder in old
            .iter()
            .flat_map(|folder| replacements(checkout, worktree, folder))
            .chain(roots.map(|root| in_worktree(worktree, root)))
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
pub fn for_programs(checkout: &Checkout, worktree: &Path, path: OsString) -> OsString {
    let folders = env::split_paths(&path).flat_map(|folder| {
        let inside = folder.strip_prefix(checkout.root()).ok();
        let inside = inside.filter(|_| !folder.parent().is_some_and(python::is_environment));
        inside.map(|inside| in_worktree(worktree, inside)).into_iter().chain([folder])
    });
    env::join_paths(folders).unwrap_or(path)
}

/// Installed dependencies stay as the second choice, and sources do not.
fn replacements(checkout: &Checkout, worktree: &Path, folder: &Path) -> Vec<PathBuf> {
    let Some(inside) = checkout.relative(folder) else { return vec![folder.into()] };
    let holds_dependencies = folder.ancestors().any(super::checkout::is_environment);
    let original = holds_dependencies.then(|| folder.to_owned());
    [in_worktree(worktree, &inside)].into_iter().chain(original).collect()
}

/// Unlike `join`, it adds no slash for an empty path.
fn in_worktree(worktree: &Path, inside: &Path) -> PathBuf {
    worktree.components().chain(inside.components()).collect()
}
