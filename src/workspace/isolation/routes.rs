//! Finds the routes by which a check could reach the checkout's tracked files: Python installs, links, and paths in
//! its command. `isolate_check` uses them to decide what to hide.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::checkout::{UntrackedPaths, UserCheckout};
use super::paths::file_name;
use super::python_installs::PythonInstall;
use crate::folders::list_folder;

/// A way from a worktree to a checkout's files. Its paths are relative to the worktree and the checkout.
pub enum CheckoutRoute {
    /// A Python install. It is harmless unless it has a `leak`: a module or package that Python
    /// would take from the checkout in spite of `PYTHONPATH`.
    Python {
        record: PathBuf,
        leak: Option<PathBuf>,
    },
    /// A workspace package's link in `node_modules`.
    NodePackage {
        link: PathBuf,
        target: PathBuf,
    },
    Symlink {
        link: PathBuf,
        target: PathBuf,
    },
    /// The command itself names this path.
    Command(PathBuf),
}

impl CheckoutRoute {
    /// Whether a check that is not isolated could take it.
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Python { leak: None, .. })
    }
}

/// A symlink in the worktree that leads out of it.
pub struct OutwardLink {
    /// Relative to the worktree.
    path: PathBuf,
    real: PathBuf,
    is_package: bool,
}

/// Finds the links that lead out of the worktree. To avoid walking all of it, this looks only where the checkout
/// `own` shows that links are likely.
pub async fn links(own: &UserCheckout, worktree: &Path) -> Result<Vec<OutwardLink>> {
    let (untracked, symlinks) = tokio::try_join!(own.untracked(), own.tracked_symlinks())?;
    let follow = |link: &Path, is_package| {
        let real = link.is_symlink().then(|| link.canonicalize().ok())??;
        let path = link.strip_prefix(worktree).ok()?.to_owned();
        (!real.starts_with(worktree)).then_some(OutwardLink { path, real, is_package })
    };
    let likely: BTreeSet<_> = (symlinks.iter().chain(&untracked.environments))
        .map(|path| worktree.join(path))
        .chain(list_folder(worktree))
        .collect();
    let packages =
        likely.iter().filter(|it| file_name(it) == "node_modules").flat_map(|it| packages(it));
    let packages = packages.filter_map(|it| follow(&it, true));
    Ok(packages.chain(likely.iter().filter_map(|it| follow(it, false))).collect())
}

/// The routes to `checkout`. Git is not asked about one that nothing points at.
pub async fn find(
    checkout: &UserCheckout,
    worktree: &Path,
    command: &str,
    installs: &[PythonInstall],
    links: &[OutwardLink],
) -> Result<Vec<CheckoutRoute>> {
    let links: Vec<_> =
        links.iter().filter_map(|it| Some((it, checkout.strip(&it.real)?))).collect();
    let installs: Vec<_> = installs.iter().filter(|it| it.checkout == checkout.root()).collect();
    let named = checkout.named_in(command);
    if links.is_empty() && installs.is_empty() && named.is_empty() {
        return Ok(Vec::new());
    }
    let untracked = checkout.untracked().await?;
    let is_tracked = |path: &PathBuf| {
        let is_ours = path.starts_with(".git") || path.starts_with(".orchestrate");
        !is_ours
            && untracked.entry_containing(path).is_none()
            && checkout.root().join(path).exists()
    };
    let links = links.into_iter().filter(|(_, target)| is_tracked(target));
    let links = links.map(|(link, target)| match link.is_package {
        true => CheckoutRoute::NodePackage { link: link.path.clone(), target },
        false => CheckoutRoute::Symlink { link: link.path.clone(), target },
    });
    let python = installs.into_iter().map(|install| CheckoutRoute::Python {
        record: install.record.clone(),
        leak: find_leak(install, checkout.root(), worktree, untracked),
    });
    Ok(links
        .chain(named.into_iter().filter(is_tracked).map(CheckoutRoute::Command))
        .chain(python)
        .collect())
}

fn packages(node_modules: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    list_folder(node_modules).flat_map(|entry| match file_name(&entry).starts_with('@') {
        true => list_folder(&entry).collect(),
        false => vec![entry],
    })
}

/// A module that Python would import from the checkout, because the worktree no longer has it.
fn find_leak(
    install: &PythonInstall,
    root: &Path,
    worktree: &Path,
    untracked: &UntrackedPaths,
) -> Option<PathBuf> {
    if install.import_root.is_none() {
        return Some(install.source.clone());
    }
    let children =
        list_folder(&root.join(&install.source)).map(|it| install.source.join(file_name(&it)));
    let modules = children.chain([install.source.clone()]).flat_map(|path| {
        match file_name(&path).ends_with(".py") {
            true => vec![path],
            false => vec![path.join("__init__.py"), path.with_extension("py")],
        }
    });
    modules
        .filter(|file| untracked.entry_containing(file).is_none())
        .find(|file| root.join(file).is_file() && !worktree.join(file).exists())
}
