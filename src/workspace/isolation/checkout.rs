//! Facts about one of the user's checkouts, such as its untracked files, for the rest of `isolation`.
//! Each is computed once in a run, when it is first needed.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use tokio::sync::OnceCell;

use super::dependency_folders::environments_in;
use super::paths::{absolute_paths, file_name};
use crate::config::home_dir;
use crate::git::Repo;

pub const VERSION_FILES: [&str; 3] = ["_version.py", "version.py", "__version__.py"];

pub struct UserCheckout {
    repo: Repo,
    /// The other checkouts that lie inside this one, relative to it. Their files are not its own.
    pub nested: Vec<PathBuf>,
    untracked: OnceCell<UntrackedPaths>,
    tracked_symlinks: OnceCell<Vec<PathBuf>>,
    version_files: OnceCell<Vec<PathBuf>>,
}

/// What the checkout holds that git does not track, relative to it.
pub struct UntrackedPaths {
    pub entries: BTreeSet<PathBuf>,
    /// The folders of installed dependencies.
    pub environments: Vec<PathBuf>,
}

impl UserCheckout {
    pub fn new(repo: &Repo, all: &[Repo]) -> Self {
        let inside = all.iter().filter_map(|other| other.root().strip_prefix(repo.root()).ok());
        Self {
            repo: repo.clone(),
            nested: inside.filter(|it| !it.as_os_str().is_empty()).map(Into::into).collect(),
            untracked: OnceCell::new(),
            tracked_symlinks: OnceCell::new(),
            version_files: OnceCell::new(),
        }
    }

    pub fn is_main(&self) -> bool {
        self.repo.is_main_checkout()
    }

    pub fn root(&self) -> &Path {
        self.repo.root()
    }

    pub fn git_dir(&self) -> &Path {
        self.repo.common_dir()
    }

    /// Where an absolute path lies in the checkout, as it is written or once its links are followed.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        path.is_absolute()
            .then(|| self.strip(path).or_else(|| self.strip(&path.canonicalize().ok()?)))?
    }

    /// Where a path lies in the checkout, as it is written.
    pub fn strip(&self, path: &Path) -> Option<PathBuf> {
        let inside = path.strip_prefix(self.root()).ok()?;
        let is_plain = inside.components().all(|part| matches!(part, Component::Normal(_)));
        let is_nested = self.nested.iter().any(|other| inside.starts_with(other));
        (is_plain && !is_nested).then(|| inside.components().collect())
    }

    /// The paths in the checkout that a command or a variable's value names.
    pub fn named_in(&self, text: &str) -> Vec<PathBuf> {
        let paths = absolute_paths(text, self.root(), home_dir().as_deref());
        paths.iter().filter_map(|path| self.relative(path)).collect()
    }

    pub async fn untracked(&self) -> Result<&UntrackedPaths> {
        let list = async || {
            let entries = self.repo.untracked_entries().await?;
            let environments = entries
                .iter()
                .flat_map(|entry| environments_in(self.root().join(entry), 2))
                .filter_map(|path| self.relative(&path))
                .collect();
            Ok(UntrackedPaths { entries: entries.into_iter().collect(), environments })
        };
        self.untracked.get_or_try_init(list).await
    }

    /// `None` until [`Self::untracked`] has succeeded.
    pub fn known_untracked(&self) -> Option<&UntrackedPaths> {
        self.untracked.get()
    }

    pub async fn tracked_symlinks(&self) -> Result<&Vec<PathBuf>> {
        self.tracked_symlinks.get_or_try_init(|| self.repo.tracked_symlinks()).await
    }

    /// The ignored files that tools such as setuptools-scm and hatch-vcs write.
    pub async fn version_files(&self) -> Result<&Vec<PathBuf>> {
        let list = async || {
            let mut files = Vec::new();
            for path in &self.untracked().await?.entries {
                if VERSION_FILES.contains(&file_name(path)) && self.repo.is_ignored(path).await? {
                    files.push(path.clone());
                }
            }
            Ok(files)
        };
        self.version_files.get_or_try_init(list).await
    }
}

impl UntrackedPaths {
    /// The entry that is `path` or holds it.
    pub fn entry_containing<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|ancestor| self.entries.contains(*ancestor))
    }
}

/// The checkout that holds an absolute path, as it is written or once its links are followed,
/// and where in it the path lies.
pub fn locate<'a>(
    checkouts: &'a [UserCheckout],
    path: &Path,
) -> Option<(&'a UserCheckout, PathBuf)> {
    let find = |path: &Path| checkouts.iter().find_map(|it| Some((it, it.strip(path)?)));
    path.is_absolute().then(|| find(path).or_else(|| find(&path.canonicalize().ok()?)))?
}
