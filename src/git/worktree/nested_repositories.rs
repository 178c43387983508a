//! Handles repositories inside a worktree: its submodules, and any that an agent has made. `workspace` checks out the
//! submodules, and a snapshot decides here what to do with the others.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;

use super::Worktree;
use super::select_files::{FileSelection, path_string};
use super::status::WorktreeStatus;
use crate::git::database::TreeChange;
use crate::git::generated_files::is_dependency_folder;
use crate::git::paths::{PathSet, ancestors_top_down, path_from};
use crate::git::{GitCommand, RefusedPath, force_remove, lossy, nul_separated};
use crate::ids::Oid;

const MAX_COMPARED_BYTES: u64 = 16 << 20;
const GITLINK_MODE: &str = "160000";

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
        let git = GitCommand::new(&self.path).setting("submodule.active", ".").supervised();
        let git = git.env("GIT_COMMON_DIR", self.repo.common_dir());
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
    /// One that `.gitmodules` lists is left out too. Any other repository that an agent created becomes a plain
    /// folder.
    pub(super) async fn status_without_repositories(
        &self,
        base: &Oid,
        selection: &mut FileSelection,
    ) -> Result<WorktreeStatus> {
        let mut copies = PathSet::default();
        loop {
            let mut status = self.status(base.byte_length()).await?;
            let is_repository = |path: &&PathBuf| {
                ancestors_top_down(path).all(|part| !self.path.join(part).is_symlink())
                    && self.path.join(path).join(".git").symlink_metadata().is_ok()
            };
            // A repository may have taken the place of a tracked file.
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
                let mut above = ancestors_top_down(folder)
                    .filter(|part| is_dependency_folder(&self.path.join(part)));
                if let Some(dependencies) = above.next()
                    && !self.tracks(base, dependencies).await?
                {
                    // A repository among installed dependencies is left as the package manager made it.
                    copies.extend([folder.clone()]);
                } else if self.declared_submodules(None).await?.contains(folder) {
                    copies.extend([folder.clone()]);
                    selection.refused.push(RefusedPath::Submodule(path_string(folder)));
                } else if self.is_copy_of_project(folder).await? {
                    copies.extend([folder.clone()]);
                    let changes = self.own_changes(folder).await?;
                    if !changes.is_empty() {
                        selection.refused.push(RefusedPath::ProjectCopy(path_string(folder)));
                    }
                    selection.in_clones.extend(changes);
                } else {
                    found.push(folder);
                }
            }
            if found.is_empty() {
                status.untracked.retain(|path| !copies.contains(path));
                return Ok(status);
            }
            for folder in found {
                force_remove(&self.path.join(folder).join(".git"))?;
            }
        }
    }

    /// The paths in `.gitmodules` that `changes` to `base` leave with no submodule.
    pub(super) async fn lost_submodules(
        &self,
        base: &Oid,
        changes: &[TreeChange],
    ) -> Result<Vec<PathBuf>> {
        let is_any_deleted =
            changes.iter().any(|it| it.old_mode == GITLINK_MODE && it.new_mode != GITLINK_MODE);
        if !is_any_deleted && !changes.iter().any(|it| it.path == Path::new(".gitmodules")) {
            return Ok(Vec::new());
        }
        let (declared, gitlinks) = (self.declared_submodules(None).await?, self.gitlinks().await?);
        // An entry that was stale before is not this task's fault.
        let already_stale = if is_any_deleted {
            PathSet::default()
        } else {
            self.declared_submodules(Some(base)).await?
        };
        let is_lost = |path: &&PathBuf| !gitlinks.contains(path) && !already_stale.contains(path);
        Ok(declared.iter().filter(is_lost).cloned().collect())
    }

    /// The paths that `.gitmodules` lists, in `commit` or else on disk.
    async fn declared_submodules(&self, commit: Option<&Oid>) -> Result<PathSet> {
        let source = match commit {
            Some(commit) => format!("--blob={commit}:.gitmodules"),
            None if self.path.join(".gitmodules").is_file() => "--file=.gitmodules".into(),
            None => return Ok(PathSet::default()),
        };
        let git = self.git(["config", &source, "-z", "--get-regexp", r"^submodule\..*\.path$"]);
        // A file that is missing or malformed lists nothing.
        let settings = git.output_allowing(&[1, 128]).await?.stdout;
        let values =
            nul_separated(&settings).filter_map(|it| it.splitn(2, |&byte| byte == b'\n').nth(1));
        let paths = values.map(path_from);
        Ok(paths.filter(|path| crate::config::stays_in_project(&path_string(path))).collect())
    }

    /// Whether the history of the repository in `folder` starts with a commit that ours has.
    async fn is_copy_of_project(&self, folder: &Path) -> Result<bool> {
        // An agent wrote this repository's config, so git must not fetch from anywhere that it names.
        let roots = GitCommand::new(&self.path.join(folder))
            .env("GIT_DIR", ".git")
            .env("GIT_ALLOW_PROTOCOL", "")
            .args(["rev-list", "--max-parents=0", "HEAD", "--"]);
        // It fails for a repository with no commit.
        let roots = lossy(&roots.output_allowing(&[128]).await?.stdout);
        let roots: Vec<_> = roots.lines().map(Oid::new).collect();
        Ok(!self.repo.existing_commits(&roots).await?.is_empty())
    }

    /// The new and changed files of the copy of the project in `folder` that we do not have.
    async fn own_changes(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let copy = self.path.join(folder);
        let listing = GitCommand::new(&copy)
            .setting("core.excludesFile", self.state_file("ignore"))
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_WORK_TREE", &copy)
            .env("GIT_INDEX_FILE", self.state_file("index"))
            .args(["ls-files", "--modified", "--others", "--exclude-standard", "-z"])
            .supervised();
        let size =
            |file: &Path| file.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        let differs = |path: &&PathBuf| {
            let (theirs, ours) = (copy.join(path), self.path.join(path));
            match size(&theirs) {
                None => false,
                Some(bytes) if bytes > MAX_COMPARED_BYTES || size(&ours) != Some(bytes) => true,
                Some(_) => fs::read(theirs).ok() != fs::read(ours).ok(),
            }
        };
        let listed = PathSet::parse(&listing.bytes().await?);
        Ok(listed.iter().filter(differs).map(|path| folder.join(path)).collect())
    }

    /// Takes the worktrees that an agent added inside this one off the repository's list.
    pub(super) fn unregister_nested_worktrees(&self) -> io::Result<()> {
        let registered = fs::read_dir(self.repo.common_dir().join("worktrees"));
        for git_dir in registered.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let link = fs::read(git_dir.join("gitdir")).unwrap_or_default();
            if Path::new(OsStr::from_bytes(&link)).starts_with(&self.path) {
                force_remove(&git_dir)?;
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
            .filter(|entry| entry.starts_with(GITLINK_MODE.as_bytes()))
            .filter_map(path)
            .collect())
    }
}
