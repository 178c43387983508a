//! Repositories inside a worktree: its submodules, and any that an agent has made.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use super::select::Status;
use crate::event::Oid;
use crate::git::generated::is_dependency_folder;
use crate::git::paths::{PathSet, path_from, top_down};
use crate::git::{Git, Refused, lossy, nul_separated, remove};

const MAX_COMPARED_BYTES: u64 = 16 << 20;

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
        let gitlinks = self.gitlinks().await?;
        let changed = nul_separated(&changed).filter(|path| gitlinks.contains(&path_from(path)));
        let mut changed: Vec<_> = changed.map(lossy).collect();
        // Git does not look into a submodule that was never checked out.
        changed.extend(gitlinks.iter().filter_map(|link| {
            let folder = self.path.join(link);
            let has_files = fs::read_dir(&folder).ok()?.next().is_some();
            (has_files && !folder.join(".git").exists()).then(|| link.display().to_string())
        }));
        Ok(changed)
    }

    /// The status, with no repository in it that git would store as a new gitlink.
    ///
    /// A worktree or clone of the project is left out, and refused if it has changes of its own.
    /// Any other repository that an agent created becomes a plain folder.
    pub(super) async fn status_without_repositories(
        &self,
        base: &Oid,
    ) -> Result<(Status, Vec<Refused>)> {
        let (mut copies, mut refused) = (PathSet::default(), Vec::new());
        loop {
            let mut status = self.status().await?;
            let is_repository = |path: &&PathBuf| {
                top_down(path).all(|part| !self.path.join(part).is_symlink())
                    && self.path.join(path).join(".git").symlink_metadata().is_ok()
            };
            // One may have taken the place of a tracked file.
            let mut found: Vec<_> =
                status.modified.iter().chain(&status.deleted).filter(is_repository).collect();
            if !found.is_empty() {
                let submodules = self.gitlinks().await?;
                found.retain(|path| !submodules.contains(path));
            }
            for folder in status.untracked.iter().filter(is_repository) {
                if copies.contains(folder) {
                    continue;
                }
                let mut above =
                    top_down(folder).filter(|part| is_dependency_folder(&self.path.join(part)));
                if let Some(dependencies) = above.next()
                    && !self.tracks(base, dependencies).await?
                {
                    // It is left as the package manager made it.
                    copies.extend([folder.clone()]);
                } else if self.is_copy_of_project(folder).await? {
                    copies.extend([folder.clone()]);
                    if self.has_own_changes(folder).await? {
                        refused.push(Refused::ProjectCopy(folder.to_string_lossy().into_owned()));
                    }
                } else {
                    found.push(folder);
                }
            }
            if found.is_empty() {
                status.untracked.retain(|path| !copies.contains(path));
                return Ok((status, refused));
            }
            for folder in found {
                remove(&self.path.join(folder).join(".git"))?;
            }
        }
    }

    /// Whether the history of the repository in `folder` starts with a commit that ours has.
    async fn is_copy_of_project(&self, folder: &Path) -> Result<bool> {
        // Its settings are an agent's, so git may not fetch what they name.
        let roots = Git::new(&self.path.join(folder))
            .env("GIT_DIR", ".git")
            .env("GIT_ALLOW_PROTOCOL", "")
            .args(["rev-list", "--max-parents=0", "HEAD", "--"]);
        // It fails for a repository with no commit.
        let roots = lossy(&roots.allowing(&[128]).await?.stdout);
        let roots: Vec<_> = roots.lines().map(Oid::new).collect();
        Ok(!self.repo.present(&roots).await?.is_empty())
    }

    /// Whether the copy of the project in `folder` has a new or changed file that we do not have.
    async fn has_own_changes(&self, folder: &Path) -> Result<bool> {
        let copy = self.path.join(folder);
        let listing = Git::new(&copy)
            .setting("core.excludesFile", self.beside("ignore"))
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_WORK_TREE", &copy)
            .env("GIT_INDEX_FILE", self.beside("index"))
            .args(["ls-files", "--modified", "--others", "--exclude-standard", "-z"])
            .supervised();
        let size =
            |file: &Path| file.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        Ok(PathSet::parse(&listing.bytes().await?).iter().any(|path| {
            let (theirs, ours) = (copy.join(path), self.path.join(path));
            match size(&theirs) {
                None => false,
                Some(bytes) if bytes > MAX_COMPARED_BYTES || size(&ours) != Some(bytes) => true,
                Some(_) => fs::read(theirs).ok() != fs::read(ours).ok(),
            }
        }))
    }

    /// Takes the worktrees that an agent added inside this one off the repository's list.
    pub(super) fn unregister_nested_worktrees(&self) -> io::Result<()> {
        let registered = fs::read_dir(self.repo.common_dir().join("worktrees"));
        for git_dir in registered.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let link = fs::read(git_dir.join("gitdir")).unwrap_or_default();
            if Path::new(OsStr::from_bytes(&link)).starts_with(&self.path) {
                remove(&git_dir)?;
            }
        }
        Ok(())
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
