//! Recognises the folders that hold installed dependencies, such as a virtualenv or `node_modules`.
//! The rest of `isolation` leaves those visible to a check.

use std::path::{Path, PathBuf};

use super::paths::file_name;
use crate::folders::list_folder;

pub fn is_environment(folder: &Path) -> bool {
    matches!(file_name(folder), "node_modules" | "__pypackages__")
        || file_name(folder).ends_with(".egg-info")
        || is_python_environment(folder)
}

pub fn is_python_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

/// Finds the folders of installed dependencies under `path`. It looks `depth` levels down, which reaches
/// `.pixi/envs/default`, and only at the first entries of each folder.
pub fn environments_in(path: PathBuf, depth: u32) -> Vec<PathBuf> {
    const MAX_ENTRIES: usize = 32;
    if file_name(&path) == "__pycache__" || !path.is_dir() {
        Vec::new()
    } else if is_environment(&path) {
        vec![path]
    } else if depth == 0 || path.is_symlink() {
        Vec::new()
    } else {
        list_folder(&path).take(MAX_ENTRIES).flat_map(|it| environments_in(it, depth - 1)).collect()
    }
}
