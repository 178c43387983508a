//! Follows symbolic links, since a rule of the sandbox holds for the file that a path leads to.
//! The rest of `sandbox` calls it on the paths that it puts in a policy.

use std::fs;
use std::path::{Path, PathBuf};

/// The entries of `folder` that are links to files, as when those are kept in a repository of dotfiles.
pub fn linked_files(folder: &Path) -> Vec<PathBuf> {
    const MAX_ENTRIES: usize = 200;
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| link.path()).filter(|link| link.is_file()).collect()
}

/// Resolves each path. A path that is a link, as into a repository of dotfiles, yields both the link and its target.
pub fn with_real_paths(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut real = Vec::new();
    for path in paths {
        let link = path.parent().zip(path.file_name()).filter(|_| path.is_symlink());
        real.extend(link.map(|(folder, name)| real_path(folder).join(name)));
        let target = real_path(&path);
        // These folders hold no secret. To close a path in one, Landlock would have to open each of its many other
        // entries, which is slow.
        let is_installed =
            ["/nix/store", "/gnu/store", "/usr"].iter().any(|it| target.starts_with(it));
        real.extend((!is_installed || target == path).then_some(target));
    }
    real.sort();
    real.dedup();
    real
}

/// Resolves the links in as much of `path` as exists.
pub fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| {
        let rest = path.strip_prefix(above).ok()?.components();
        Some(above.canonicalize().ok()?.components().chain(rest).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}
