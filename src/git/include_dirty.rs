//! Implements `--include-dirty`: makes a commit of the uncommitted changes in the user's checkout, without changing the
//! checkout. `runner` calls it when a run starts.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::copy_index::copy_index;
use super::generated_files::is_dependency_folder;
use super::paths::{PathSet, ancestors_top_down, argument_batches, path_from};
use super::{Repo, lossy, nul_separated};
use crate::ids::Oid;
use crate::text;

/// The files that a git directory holds while a merge, or a command that merges, is unfinished.
const UNFINISHED_MERGE_FILES: [&str; 6] =
    ["MERGE_HEAD", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

impl Repo {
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
        let commit = self.commit_for_branch(&tree, &[head], message).await?;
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
}

fn refuse_conflicts(files: &[String], hint: &str) -> Result<()> {
    ensure!(
        files.is_empty(),
        "--include-dirty cannot take along an unresolved merge conflict, in {}\n\
         hint: {hint}, abort the merge, or start without --include-dirty",
        text::format_list(files.iter().collect::<std::collections::BTreeSet<_>>(), 5)
    );
    Ok(())
}
