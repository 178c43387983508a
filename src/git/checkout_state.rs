//! Records the uncommitted state of the user's checkout, without changing it, so that `runner` can report what
//! changed there during a run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::generated_files::is_dependency_folder;
use super::paths::{PathSet, ancestors_top_down, argument_batches, path_from};
use super::worktree::copy_index;
use super::{Repo, lossy, nul_separated};
use crate::event::{Oid, text};

/// The files that a git directory holds while a merge, or a command that merges, is unfinished.
const UNFINISHED_MERGE_FILES: [&str; 6] =
    ["MERGE_HEAD", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

/// Enough of the checkout's state to tell, later, what has changed in it.
pub struct CheckoutState {
    head: Option<Oid>,
    uncommitted: BTreeMap<String, FileState>,
}

#[derive(PartialEq)]
struct FileState {
    /// The two status letters of `git status`. `stamp` is the file's modification time and size, if it exists.
    code: Vec<u8>,
    stamp: Option<(SystemTime, u64)>,
}

impl CheckoutState {
    pub fn uncommitted(&self) -> impl Iterator<Item = &str> {
        self.uncommitted.keys().map(String::as_str)
    }

    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> Vec<&'a str> {
        let no_longer_changed =
            earlier.uncommitted().filter(|path| !self.uncommitted.contains_key(*path));
        let differs = |path: &&str| self.uncommitted.get(*path) != earlier.uncommitted.get(*path);
        let head = (self.head != earlier.head).then_some("HEAD");
        head.into_iter()
            .chain(self.uncommitted().filter(differs))
            .chain(no_longer_changed)
            .collect()
    }
}

impl Repo {
    pub async fn checkout_state(&self) -> Result<CheckoutState> {
        let status =
            self.git(["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]);
        let (status, head) = tokio::try_join!(status.supervised().bytes(), self.resolve("HEAD"))?;
        let entry = |line: &[u8]| {
            let (code, path) = line.split_at_checked(3)?;
            let metadata = self.root().join(OsStr::from_bytes(path)).symlink_metadata().ok();
            let stamp =
                metadata.and_then(|metadata| Some((metadata.modified().ok()?, metadata.len())));
            Some((lossy(path), FileState { code: code.to_owned(), stamp }))
        };
        Ok(CheckoutState { head, uncommitted: nul_separated(&status).filter_map(entry).collect() })
    }

    /// The short name of the branch that `revision` names, if it names one.
    pub async fn branch_named(&self, revision: &str) -> Result<Option<String>> {
        let git = self.git([
            "rev-parse",
            "--verify",
            "--quiet",
            "--symbolic-full-name",
            "--end-of-options",
        ]);
        let name = git.args([revision]).text_or_none().await?.unwrap_or_default();
        Ok(name.strip_prefix("refs/heads/").map(str::to_owned))
    }

    /// A commit on `head` that holds the uncommitted changes, or `head` if there are none.
    /// It leaves out nested repositories, and the untracked files that the globs `copied` match.
    pub async fn commit_uncommitted(&self, head: &Oid, copied: &[String]) -> Result<Oid> {
        let folder = tempfile::tempdir()?;
        let index = folder.path().join("index");
        let git =
            |args: &[&str]| self.git([]).args(args).env("GIT_INDEX_FILE", &index).supervised();
        if copy_index(&self.0.git_dir.join("index"), &index).is_err() {
            git(&["read-tree", head.as_str()]).bytes().await?;
        }
        let unmerged = git(&["diff-files", "--name-only", "--diff-filter=U", "-z"]).bytes().await?;
        refuse_conflicts(
            &nul_separated(&unmerged).map(lossy).collect::<Vec<_>>(),
            "resolve it and `git add` the files",
        )?;

        let listing = git(&["ls-files", "--others", "--exclude-standard", "-z"]).bytes().await?;
        let mut new: Vec<_> =
            nul_separated(&listing).filter(|path| !path.ends_with(b"/")).map(path_from).collect();
        if !copied.is_empty() {
            let copied: PathSet = self.untracked_matching(copied).await?.into_iter().collect();
            new.retain(|path| !copied.contains(path));
        }
        self.refuse_dependencies(head, &new).await?;
        git(&["add", "--update"]).bytes().await?;
        for batch in argument_batches(&new) {
            git(&["update-index", "--add", "--remove", "--replace", "--"])
                .args(batch)
                .bytes()
                .await?;
        }
        let tree = git(&["write-tree"]).oid().await?;
        if tree == self.tree_of(head).await? {
            return Ok(head.clone());
        }
        let message = "Include the changes that were uncommitted when the run started\n";
        let commit = self.commit(&tree, &[head], message).await?;
        // `git add` marks a conflict as resolved whatever the file holds.
        if UNFINISHED_MERGE_FILES.iter().any(|name| self.0.git_dir.join(name).exists()) {
            let marked = self.files_with_new_markers(head, &commit).await?;
            refuse_conflicts(&marked, "conflict markers remain there; remove them")?;
        }
        self.refuse_large_files(head, &commit).await?;
        Ok(commit)
    }

    async fn refuse_dependencies(&self, head: &Oid, new_files: &[PathBuf]) -> Result<()> {
        let folders: PathSet =
            new_files.iter().flat_map(|file| ancestors_top_down(file)).map(Into::into).collect();
        for folder in
            folders.iter().filter(|folder| is_dependency_folder(&self.root().join(folder)))
        {
            let name = folder.to_string_lossy();
            ensure!(
                self.database().has_path(head, &name).await?,
                "--include-dirty would commit the installed dependencies in {name}\n\
                 hint: add that folder to .gitignore"
            );
        }
        Ok(())
    }

    async fn refuse_large_files(&self, head: &Oid, commit: &Oid) -> Result<()> {
        let database = self.database();
        for change in database.changes(head, commit).await? {
            ensure!(
                !database.is_too_large(&change.new_blob).await?
                    || database.is_too_large(&change.old_blob).await?,
                "--include-dirty would commit {}, and a file over 100 MiB cannot be pushed\n\
                 hint: add it to .gitignore, or track it with Git LFS",
                change.path.display()
            );
        }
        Ok(())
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

fn refuse_conflicts(files: &[String], hint: &str) -> Result<()> {
    ensure!(
        files.is_empty(),
        "--include-dirty cannot take along an unresolved merge conflict, in {}\n\
         hint: {hint}, abort the merge, or start without --include-dirty",
        text::list(files.iter().collect::<std::collections::BTreeSet<_>>(), 5)
    );
    Ok(())
}

/// Converts globs to pathspecs that also match everything inside a matching folder.
pub(super) fn pathspecs(globs: &[String]) -> impl Iterator<Item = String> {
    globs.iter().flat_map(|glob| [format!(":(glob){glob}"), format!(":(glob){glob}/**")])
}
