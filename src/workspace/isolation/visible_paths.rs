//! Chooses the parts of the real checkout that an isolated check still sees: git's and our own
//! folders, installed dependencies, and untracked paths that the user has named. `isolate_check` calls it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use super::checkout::{UntrackedPaths, UserCheckout};
use super::dependency_folders::{is_environment, is_python_environment};
use super::search_paths::IMPORT_VARIABLES;
use crate::config::home_dir;
use crate::folders::list_folder;
use crate::process::{LaunchSpec, installed_program};

/// These variables say where the user's shell was or where it builds, and not what a check needs.
const INCIDENTAL_VARIABLES: [&str; 5] =
    ["PWD", "OLDPWD", "_", "CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"];

/// The paths that stay visible, relative to the checkout. None of them is inside another.
pub fn find<'a>(
    checkout: &UserCheckout,
    untracked: &UntrackedPaths,
    worktree: &Path,
    launch: &LaunchSpec,
    commands: impl Iterator<Item = &'a str>,
) -> Vec<PathBuf> {
    let root = checkout.root();
    let mut parts = BTreeSet::from([".git", ".orchestrate"].map(PathBuf::from));
    parts.extend(untracked.environments.iter().cloned());
    // A nested checkout gets a view of its own, if any route leads to it.
    parts.extend(checkout.nested.iter().cloned());
    let own = [checkout.git_dir().into(), worktree.into()].into_iter().chain(installed_program());
    parts.extend(own.filter_map(|path: PathBuf| checkout.relative(&path)));
    // In a home folder or a Python environment, tools and their settings lie among the project's files, under any name.
    if home_dir().is_some_and(|home| home == root) || is_python_environment(root) {
        parts.extend(untracked.entries.iter().cloned());
    }

    let access = launch.sandbox.iter().map(|sandbox| &sandbox.policy.access);
    let opened = access.flat_map(|access| access.writable.iter().chain(&access.readable));
    let named = commands
        .flat_map(|command| checkout.named_in(command))
        .chain(named_by_variables(checkout, launch))
        .chain(opened.filter_map(|path| checkout.relative(path)))
        .chain(linked(checkout, untracked, worktree));
    for path in named {
        // An environment in a submodule is not among the untracked entries.
        let environment = || path.ancestors().find(|it| is_environment(&root.join(it)));
        parts.extend(untracked.entry_containing(&path).or_else(environment).map(PathBuf::from));
    }
    parts.remove(Path::new(""));
    let mut parts = Vec::from_iter(parts);
    parts.dedup_by(|inner, outer| inner.starts_with(outer));
    parts
}

fn named_by_variables(checkout: &UserCheckout, launch: &LaunchSpec) -> Vec<PathBuf> {
    let inherited = env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value));
    let variables: BTreeMap<_, _> = inherited.chain(launch.env.iter().cloned()).collect();
    variables
        .into_iter()
        .filter(|(name, _): &(String, _)| {
            !INCIDENTAL_VARIABLES.iter().chain(&IMPORT_VARIABLES).any(|it| it == name)
        })
        .flat_map(|(_, value)| checkout.named_in(&value.to_string_lossy()))
        .collect()
}

/// What `setup` has linked into the worktree: at its top, or at the path that the checkout uses.
/// A link that the checkout has too is the project's own, and may lead to build output.
fn linked(checkout: &UserCheckout, untracked: &UntrackedPaths, worktree: &Path) -> Vec<PathBuf> {
    let at_top = list_folder(worktree).filter(|link| {
        link.file_name().is_some_and(|name| !checkout.root().join(name).is_symlink())
    });
    at_top
        .chain(untracked.entries.iter().map(|entry| worktree.join(entry)))
        .filter_map(|link| checkout.relative(&link.parent()?.join(link.read_link().ok()?)))
        .collect()
}
