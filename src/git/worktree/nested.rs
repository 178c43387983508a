//! Repositories inside a worktree: its submodules, and any that an agent has made.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;

use super::Worktree;
use crate::git::{Git, lossy, nul_separated, remove};

impl Worktree {
    /// Where git keeps this worktree's submodules.
    pub fn modules_dir(&self) -> PathBuf {
        self.git_dir.join("modules")
    }

    /// Checks out the submodules, without registering them in the user's config.
    pub async fn update_submodules(&self) -> Result<()> {
        if !self.path.join(".gitmodules").exists() {
            return Ok(());
        }
        let git = Git::new(&self.path).setting("submodule.active", ".").supervised();
        git.args(["submodule", "update", "--recursive", "--force", "--checkout"])
            .bytes()
            .await
            .map(drop)
    }

    /// The submodules in which something has changed. A snapshot cannot hold that work.
    pub async fn changed_submodules(&self) -> Result<Vec<String>> {
        if !self.path.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let changed = self
            .git(["diff-files", "--name-only", "-z", "--ignore-submodules=none"])
            .bytes()
            .await?;
        let mut changed: Vec<_> = nul_separated(&changed).map(lossy).collect();
        // Git does not look into a submodule that was never checked out.
        changed.extend(self.gitlinks().await?.iter().filter_map(|link| {
            let folder = self.path.join(link);
            let has_files = fs::read_dir(&folder).ok()?.next().is_some();
            (has_files && !folder.join(".git").exists()).then(|| link.display().to_string())
        }));
        Ok(changed)
    }

    /// Turns repositories that an agent created into plain folders, whose files git would
    /// otherwise leave out. Says whether there were any.
    pub(super) async fn flatten_repositories(&self) -> Result<bool> {
        let untracked =
            self.git(["ls-files", "--others", "--exclude-standard", "-z"]).bytes().await?;
        let untracked =
            nul_separated(&untracked).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let mut found = false;
        for folder in untracked.chain(self.gitlinks().await?) {
            // In a true submodule `.git` is a file.
            let git_dir = self.path.join(&folder).join(".git");
            if git_dir.is_dir() {
                remove(&git_dir)?;
                self.git(["update-index", "--force-remove", "--"])
                    .args([folder.components().as_path()])
                    .bytes()
                    .await?;
                found = true;
            }
        }
        Ok(found)
    }

    async fn gitlinks(&self) -> Result<Vec<PathBuf>> {
        let index = self.git(["ls-files", "--stage", "-z"]).bytes().await?;
        let path = |entry: &[u8]| {
            Some(OsStr::from_bytes(entry.splitn(2, |&byte| byte == b'\t').nth(1)?).into())
        };
        Ok(nul_separated(&index)
            .filter(|entry| entry.starts_with(b"160000"))
            .filter_map(path)
            .collect())
    }
}
