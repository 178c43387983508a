//! Trims Cargo's `target` folder to the parts that Cargo checks against the source before it uses them. Those are all
//! the build output that a warm workspace keeps.

use std::io;
use std::path::Path;

use crate::git::force_remove;

/// The folders in a profile's folder, such as `target/debug`. The programs beside them are only links, which the next
/// build makes again, so a check cannot run an old one by its name.
const CHECKED_FOLDERS: [&str; 4] = [".fingerprint", "build", "deps", "incremental"];
const MARKER_FILES: [&str; 2] = ["CACHEDIR.TAG", ".rustc_info.json"];
/// A profile's folder lies in `target`, or in a platform's folder there.
const MAX_PROFILE_DEPTH: usize = 2;

pub fn trim_target(target: &Path) -> io::Result<()> {
    trim(target, 0)
}

fn trim(folder: &Path, depth: usize) -> io::Result<()> {
    let is_profile = depth > 0 && folder.join(".fingerprint").is_dir();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let is_named = |names: &[&str]| names.iter().any(|name| entry.file_name() == *name);
        match entry.file_type()?.is_dir() {
            true if is_profile && is_named(&CHECKED_FOLDERS) => {}
            false if depth == 0 && is_named(&MARKER_FILES) => {}
            true if !is_profile && depth < MAX_PROFILE_DEPTH => {
                trim(&entry.path(), depth + 1)?;
                // Succeeds only for an empty folder.
                let _ = std::fs::remove_dir(entry.path());
            }
            _ => force_remove(&entry.path())?,
        }
    }
    Ok(())
}
