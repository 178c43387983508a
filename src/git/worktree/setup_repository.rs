//! A temporary git directory that a worktree uses while `workspace` runs the `setup` command.
//!
//! Tools such as pre-commit and husky install hooks and change the config. In a linked worktree
//! both are the user's, so while `setup` runs, the worktree belongs to a repository that borrows
//! the user's objects and has copies of the refs and settings.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err::os::unix::fs::symlink;

use super::Worktree;
use crate::git::config_credentials::config_text;
use crate::git::copy_index::copy_index;
use crate::git::{force_remove, lossy, nul_separated};
use crate::ids::Oid;

/// Settings that describe the user's git directory, or would send hooks there.
const UNCOPIED_SETTINGS: [&str; 6] = [
    "core.bare",
    "core.worktree",
    "core.hookspath",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "extensions.",
];

/// Gives the worktree back to the user's repository when it is dropped.
pub struct SetupRepository<'a> {
    worktree: &'a Worktree,
    git_dir: PathBuf,
}

impl Worktree {
    /// Switches the worktree to a temporary repository until the result is dropped. `commit` must be checked out.
    pub async fn enter_setup_repository(&self, commit: &Oid) -> Result<SetupRepository<'_>> {
        let format = "--format=%(objectname) %(refname)";
        let (refs, settings, hooks) = tokio::try_join!(
            self.repo
                .git(["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"])
                .bytes(),
            self.git(["config", "--local", "--includes", "--list", "-z"]).bytes(),
            self.git(["config", "--show-scope", "--get-all", "core.hooksPath"]).text(),
        )?;
        // It goes inside the user's git directory, so that their `includeIf "gitdir:…"` rules still apply.
        let repository = SetupRepository { worktree: self, git_dir: self.git_dir.join("setup") };
        // Set `core.hooksPath` only to override an inherited one, as pre-commit refuses to install where it is set.
        let is_inherited = |line: &str| line.starts_with("global") || line.starts_with("system");
        let hooks = hooks.lines().any(is_inherited).then(|| repository.git_dir.join("hooks"));
        repository
            .create(commit, &refs, &config(commit, &settings, hooks.as_deref()))
            .with_context(|| format!("cannot create {}", repository.git_dir.display()))?;
        Ok(repository)
    }
}

impl SetupRepository<'_> {
    /// The folders outside the worktree that git writes to.
    pub fn writable(&self) -> [PathBuf; 2] {
        [self.git_dir.clone(), self.worktree.modules_dir()]
    }

    fn create(&self, commit: &Oid, refs: &[u8], config: &str) -> std::io::Result<()> {
        let (git_dir, common_dir) = (&self.git_dir, self.worktree.repo.common_dir());
        force_remove(git_dir)?;
        for folder in ["objects/info", "refs", "hooks", "info"] {
            fs_err::create_dir_all(git_dir.join(folder))?;
        }
        // Git LFS cannot follow a relative path here.
        let alternate = [common_dir.as_os_str().as_bytes(), b"/objects\n"].concat();
        fs_err::write(git_dir.join("objects/info/alternates"), alternate)?;
        fs_err::write(git_dir.join("HEAD"), format!("{commit}\n"))?;
        fs_err::write(git_dir.join("packed-refs"), refs)?;
        fs_err::write(git_dir.join("config"), config)?;
        copy_index(&self.worktree.state_file("index"), &git_dir.join("index"))?;
        for file in ["shallow", "info/exclude", "info/attributes"] {
            if common_dir.join(file).is_file() {
                fs_err::copy(common_dir.join(file), git_dir.join(file))?;
            }
        }
        if common_dir.join("lfs").is_dir() {
            symlink(common_dir.join("lfs"), git_dir.join("lfs"))?;
        }
        fs_err::create_dir_all(self.worktree.modules_dir())?;
        symlink(self.worktree.modules_dir(), git_dir.join("modules"))?;
        self.worktree.point_dot_git_at(git_dir)
    }
}

impl Drop for SetupRepository<'_> {
    fn drop(&mut self) {
        // Should this fail, the next `detach` tries again and reports it.
        let _ = self.worktree.point_dot_git_at(&self.worktree.git_dir);
    }
}

impl Worktree {
    /// Makes the worktree's `.git` point at `git_dir`.
    pub(super) fn point_dot_git_at(&self, git_dir: &Path) -> std::io::Result<()> {
        let file = self.path.join(".git");
        let link = [b"gitdir: ", git_dir.as_os_str().as_bytes(), b"\n"].concat();
        if fs::read(&file).ok().as_ref() != Some(&link) {
            force_remove(&file)?;
            fs_err::write(file, link)?;
        }
        Ok(())
    }
}

/// A config file with `settings`, which are the output of `git config --list -z`.
fn config(commit: &Oid, settings: &[u8], hooks: Option<&Path>) -> String {
    let is_copied = |setting: &String| !UNCOPIED_SETTINGS.iter().any(|it| setting.starts_with(it));
    let hooks = hooks.map(|hooks| format!("core.hookspath\n{}", hooks.display()));
    let mut config = config_text(nul_separated(settings).map(lossy).filter(is_copied).chain(hooks));
    config += "[gc]\nauto = 0\n[maintenance]\nauto = false\n[core]\nbare = false\n";
    config += match commit.as_str().len() {
        64 => "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n",
        _ => "repositoryFormatVersion = 0\n",
    };
    config
}
