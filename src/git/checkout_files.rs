//! Lists files of the user's checkout, such as untracked files, `.env` files and links, and reads its ignore rules.
//! `workspace` uses it to copy files into worktrees and to decide what a command may see.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::generated_files::DEPENDENCY_FOLDERS;
use super::paths::pathspecs;
use super::{Repo, lossy, nul_separated};

/// The list is limited because each file becomes an argument of every confined command.
const MAX_ENV_FILES: usize = 1000;

impl Repo {
    /// What git does not track, ignored or not. A folder with no tracked file is one entry.
    pub async fn untracked_entries(&self) -> Result<Vec<PathBuf>> {
        let listing = self.git(["ls-files", "--others", "--directory", "-z"]).bytes().await?;
        Ok(nul_separated(&listing).map(path).collect())
    }

    /// The real paths of the `.env*` files that git does not track, outside installed dependencies.
    pub async fn untracked_env_files(&self) -> Result<Vec<PathBuf>> {
        let large = DEPENDENCY_FOLDERS.iter().chain(&["target", ".venv", ".orchestrate"]);
        let list = self
            .git(["ls-files", "--others", "-z"])
            .args(large.map(|it| format!("--exclude={it}/")));
        let listing = list.args(["--", ":(glob)**/.env*"]).bytes().await?;
        let files = nul_separated(&listing).map(|name| self.root().join(path(name)));
        let real = files.filter_map(|file| file.canonicalize().ok()).filter(|file| file.is_file());
        Ok(real.take(MAX_ENV_FILES).collect())
    }

    pub async fn tracked_symlinks(&self) -> Result<Vec<PathBuf>> {
        let format = "--format=%(objectmode) %(path)";
        let listing = self.git(["ls-files", "-z", format]).bytes().await?;
        Ok(nul_separated(&listing).filter_map(|it| it.strip_prefix(b"120000 ")).map(path).collect())
    }

    pub async fn is_ignored(&self, file: &Path) -> Result<bool> {
        let check = self.git(["check-ignore", "--quiet", "--"]).args([Path::new(".").join(file)]);
        Ok(check.text_or_none().await?.is_some())
    }

    /// The checkout's files that match a pathspec, tracked or not, without the ignored ones.
    pub async fn checkout_files(&self, pathspec: &str) -> Result<Vec<String>> {
        let listing = self.git([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            "--",
            pathspec,
        ]);
        Ok(nul_separated(&listing.bytes().await?).map(lossy).collect())
    }

    /// The untracked files, ignored or not, that `globs` match or that lie in a folder that they match.
    pub async fn untracked_matching(&self, globs: &[String]) -> Result<Vec<PathBuf>> {
        let listing =
            self.git(["ls-files", "--others", "-z", "--"]).args(pathspecs(globs)).bytes().await?;
        Ok(nul_separated(&listing).map(|path| OsStr::from_bytes(path).into()).collect())
    }

    /// The user's global ignore patterns, which apply in every repository.
    pub(super) async fn global_ignore_patterns(&self) -> Result<Vec<u8>> {
        let configured = self.git(["config", "--path", "core.excludesFile"]).text_or_none().await?;
        let usual =
            || Some(crate::config::xdg_dir("XDG_CONFIG_HOME", ".config")?.join("git/ignore"));
        let file = configured.map(|path| self.root().join(path)).or_else(usual);
        Ok(file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default())
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes.strip_suffix(b"/").unwrap_or(bytes)).into()
}
