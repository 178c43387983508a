//! What is known of the user's checkout. Each fact is found once in a run, when it is first needed.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::{Install, entries, name, python};
use crate::config::home_dir;
use crate::git::Repo;
use crate::process::{Isolation, Launch, View, awake, can_confine};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct CheckoutCache {
    pub(super) untracked: OnceCell<Untracked>,
    mechanism: OnceCell<Mechanism>,
    tracked_symlinks: OnceCell<Vec<PathBuf>>,
    version_files: OnceCell<Vec<PathBuf>>,
    users_installs: OnceLock<Vec<Install>>,
}

pub struct Checkout<'a> {
    repo: &'a Repo,
    cache: &'a CheckoutCache,
}

/// How this machine can keep a check from the checkout, from best to worst.
#[derive(Clone, Copy)]
pub enum Mechanism {
    Namespace,
    Landlock,
    None,
}

/// What the checkout holds that git does not track, relative to it.
pub struct Untracked {
    pub entries: BTreeSet<PathBuf>,
    /// The folders of installed dependencies.
    pub environments: Vec<PathBuf>,
}

impl<'a> Checkout<'a> {
    /// `None` for a checkout at `/`, over which nothing can be mounted.
    pub fn of(repo: &'a Repo, cache: &'a CheckoutCache) -> Option<Self> {
        repo.root().parent().is_some().then_some(Self { repo, cache })
    }

    pub fn root(&self) -> &'a Path {
        self.repo.root()
    }

    pub fn git_dir(&self) -> &'a Path {
        self.repo.common_dir()
    }

    /// Where an absolute path lies in the checkout, as it is written or once its links are followed.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        let strip = |path: &Path| {
            let inside = path.strip_prefix(self.root()).ok()?;
            let is_plain = inside.components().all(|part| matches!(part, Component::Normal(_)));
            is_plain.then(|| inside.components().collect())
        };
        path.is_absolute().then(|| strip(path).or_else(|| strip(&path.canonicalize().ok()?)))?
    }

    /// The paths in the checkout that a command or a variable's value names.
    pub fn named_in(&self, text: &str) -> Vec<PathBuf> {
        let paths = absolute_paths(text, self.root(), home_dir().as_deref());
        paths.iter().filter_map(|path| self.relative(path)).collect()
    }

    /// The checkout's Python packages in the user's environments, in those at the top of `tree`,
    /// and in those that `command` names.
    pub fn installs(&self, tree: &Path, command: &str) -> Vec<Install> {
        let find = |prefixes| python::installs(prefixes, self);
        let users = self.cache.users_installs.get_or_init(|| find(python::users_prefixes()));
        let local = [".venv", "venv", "env"].map(|name| tree.join(name));
        let paths = absolute_paths(command, self.root(), home_dir().as_deref());
        let named = paths.iter().filter_map(|path| {
            Some(path.parent().filter(|folder| name(folder) == "bin")?.parent()?.to_owned())
        });
        [users.clone(), find(local.into_iter().chain(named).collect())].concat()
    }

    pub async fn untracked(&self) -> Result<&'a Untracked> {
        let list = async || {
            let entries = self.repo.untracked_entries().await?;
            let environments = entries
                .iter()
                .flat_map(|entry| environments_in(self.root().join(entry), 2))
                .filter_map(|path| self.relative(&path))
                .collect();
            Ok(Untracked { entries: entries.into_iter().collect(), environments })
        };
        self.cache.untracked.get_or_try_init(list).await
    }

    pub async fn tracked_symlinks(&self) -> Result<&'a Vec<PathBuf>> {
        self.cache.tracked_symlinks.get_or_try_init(|| self.repo.tracked_symlinks()).await
    }

    /// The ignored files that tools such as setuptools-scm and hatch-vcs write.
    pub async fn version_files(&self) -> Result<&'a Vec<PathBuf>> {
        let list = async || {
            let mut files = Vec::new();
            for path in &self.untracked().await?.entries {
                if matches!(name(path), "_version.py" | "version.py" | "__version__.py")
                    && self.repo.ignores(path).await?
                {
                    files.push(path.clone());
                }
            }
            Ok(files)
        };
        self.cache.version_files.get_or_try_init(list).await
    }

    pub async fn mechanism(&self) -> Mechanism {
        let choose = async || match self.can_redirect().await {
            true => Mechanism::Namespace,
            false if can_confine() => Mechanism::Landlock,
            false => Mechanism::None,
        };
        *self.cache.mechanism.get_or_init(choose).await
    }

    /// Only a trial tells: Ubuntu 24.04 grants the namespace, and then refuses every mount in it.
    async fn can_redirect(&self) -> bool {
        let view = View {
            checkout: self.root().into(),
            worktree: "/".into(),
            visible: vec![".git".into()],
        };
        let trial = Launch {
            argv: ["/bin/sh", "-c", ":"].map(Into::into).into(),
            cwd: "/".into(),
            isolation: Some(Isolation::Redirect(view)),
            ..Launch::default()
        };
        let Ok((mut child, _output)) = trial.spawn_merged() else { return false };
        matches!(awake::timeout(PROBE_TIMEOUT, child.wait()).await, Ok(Ok(exit)) if exit.success())
    }
}

impl Untracked {
    /// The entry that is `path` or holds it.
    pub fn holding<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|ancestor| self.entries.contains(*ancestor))
    }
}

pub fn is_environment(folder: &Path) -> bool {
    matches!(name(folder), "node_modules" | "__pypackages__")
        || name(folder).ends_with(".egg-info")
        || python::is_environment(folder)
}

/// Looks `depth` levels down, as far as `.pixi/envs/default`, at the first entries of each folder.
fn environments_in(path: PathBuf, depth: u32) -> Vec<PathBuf> {
    const MAX_ENTRIES: usize = 32;
    if name(&path) == "__pycache__" || !path.is_dir() {
        Vec::new()
    } else if is_environment(&path) {
        vec![path]
    } else if depth == 0 || path.is_symlink() {
        Vec::new()
    } else {
        entries(&path).take(MAX_ENTRIES).flat_map(|it| environments_in(it, depth - 1)).collect()
    }
}

/// The absolute paths in a command, a variable's value or a program's output. `root` is known
/// whole, even if it has a character that would otherwise end a path.
pub fn absolute_paths(text: &str, root: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    const ROOT: &str = "/\0";
    let mut text = text.to_owned();
    if let Some(home) = home.and_then(Path::to_str) {
        for spelling in ["~/", "$HOME/", "${HOME}/", "\"$HOME\"/"] {
            text = text.replace(spelling, &format!("{home}/"));
        }
    }
    let root = root.to_string_lossy();
    let text = text.replace("file://", " ").replace(&*root, ROOT);
    let words = text.split(|it: char| it.is_whitespace() || "'\"`:;,=()<>|&".contains(it));
    words.filter(|word| word.starts_with('/')).map(|it| it.replace(ROOT, &root).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_commands_and_lists() {
        let find = |text| absolute_paths(text, Path::new("/h/my app"), Some(Path::new("/h")));
        assert_eq!(
            find("sh '/h/my app/a.sh' --in=/data"),
            ["/h/my app/a.sh", "/data"].map(Path::new)
        );
        assert_eq!(find("~/bin:$HOME/my app/bin"), ["/h/bin", "/h/my app/bin"].map(Path::new));
        assert!(find("pytest tests/unit").is_empty());
    }
}
