//! Trims Cargo's `target` folder to the parts that a build cannot mistake for up to date. Those are all the build
//! output that a warm workspace keeps.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::setup_inputs::is_document;
use crate::git::{PathChange, PathSet, force_remove};

/// The folders in a profile's folder, such as `target/debug`. The programs beside them are only links, which the next
/// build makes again, so a check cannot run an old one by its name.
const CHECKED_FOLDERS: [&str; 4] = [".fingerprint", "build", "deps", "incremental"];
const MARKER_FILES: [&str; 2] = ["CACHEDIR.TAG", ".rustc_info.json"];
/// A profile's folder lies in `target`, or in a platform's folder there.
const MAX_PROFILE_DEPTH: usize = 2;

/// The project's own packages, and whether each of them must be built again.
#[derive(Default)]
pub struct OwnPackages {
    names: HashSet<String>,
    are_outdated: bool,
}

impl OwnPackages {
    /// `changes` lead from the files that were built to the `tracked` files of the worktree `root`.
    pub fn of(root: &Path, tracked: &PathSet, changes: &[(PathBuf, PathChange)]) -> Self {
        let name = |manifest: &PathBuf| {
            let table: toml::Table = fs::read_to_string(root.join(manifest)).ok()?.parse().ok()?;
            Some(table.get("package")?.get("name")?.as_str()?.to_owned())
        };
        let manifests = tracked.iter().filter(|path| path.ends_with("Cargo.toml"));
        Self {
            names: manifests.filter_map(name).collect(),
            are_outdated: !changes.iter().all(|(path, change)| is_safe_change(path, *change)),
        }
    }

    /// Removes their fingerprints from the folder of a profile, so that Cargo builds them again. One with a build
    /// script always loses them, since the script may read or write files that Cargo knows nothing of.
    fn forget_builds(&self, profile: &Path) -> io::Result<()> {
        let scripts = self.units_in(&profile.join("build"));
        let has_script = |name: &String| scripts.iter().any(|(package, _)| package == name);
        let mut fingerprints = self.units_in(&profile.join(".fingerprint"));
        fingerprints.retain(|(package, _)| self.are_outdated || has_script(package));
        fingerprints.iter().chain(&scripts).try_for_each(|(_, unit)| force_remove(unit))
    }

    /// The entries of `folder` that are named `PACKAGE-HASH`, each with its package.
    fn units_in(&self, folder: &Path) -> Vec<(String, PathBuf)> {
        let unit = |entry: fs::DirEntry| {
            let name = entry.file_name();
            Some((self.names.get(name.to_str()?.rsplit_once('-')?.0)?.clone(), entry.path()))
        };
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(unit).collect()
    }
}

/// Cargo notices an edit of Rust source. A macro may read any other file without telling it, but hardly a document at
/// the top of the project.
fn is_safe_change(path: &Path, change: PathChange) -> bool {
    (change == PathChange::Modified && path.extension().is_some_and(|it| it == "rs"))
        || (is_document(path) && path.iter().count() == 1)
}

pub fn trim_target(target: &Path, own: &OwnPackages) -> io::Result<()> {
    trim(target, own, 0)
}

fn trim(folder: &Path, own: &OwnPackages, depth: usize) -> io::Result<()> {
    let is_profile = depth > 0 && folder.join(".fingerprint").is_dir();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let is_named = |names: &[&str]| names.iter().any(|name| entry.file_name() == *name);
        match entry.file_type()?.is_dir() {
            true if is_profile && is_named(&CHECKED_FOLDERS) => {}
            false if depth == 0 && is_named(&MARKER_FILES) => {}
            true if !is_profile && depth < MAX_PROFILE_DEPTH => {
                trim(&entry.path(), own, depth + 1)?;
                // Succeeds only for an empty folder.
                let _ = std::fs::remove_dir(entry.path());
            }
            _ => force_remove(&entry.path())?,
        }
    }
    // This comes last, when no link is left in the place of one of the folders.
    if is_profile { own.forget_builds(folder) } else { Ok(()) }
}
