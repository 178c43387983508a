//! Builds trees that differ from a commit in some files, without a worktree. `checks` and `attempt` use it to run a
//! check on part of a change, and `store` to save a run's state.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Repo;
use super::database::TreeChange;
use crate::ids::Oid;

impl Repo {
    /// The tree of `work`, with the files `restored` as they are in `base`, and others `rewritten`.
    pub async fn edit_tree(
        &self,
        work: &Oid,
        base: &Oid,
        restored: impl Fn(&Path) -> bool,
        rewritten: &[(String, String)],
    ) -> Result<Oid> {
        let tree = self.tree_with_selected_changes(work, base, |path| restored(path)).await?;
        if rewritten.is_empty() {
            return Ok(tree);
        }
        let mut entries = String::new();
        for (path, text) in rewritten {
            let blob =
                self.git(["hash-object", "-w", "--stdin"]).input(text.as_str()).oid().await?;
            entries += &format!("100644 {blob}\t{path}\0");
        }
        self.tree_with_entries(&tree, entries.into()).await
    }

    /// The tree of `base`, with only those changes of `work` whose path passes `is_selected`.
    pub async fn tree_with_selected_changes(
        &self,
        base: &Oid,
        work: &Oid,
        is_selected: impl Fn(&PathBuf) -> bool,
    ) -> Result<Oid> {
        let entry = |change: &TreeChange| {
            [
                format!("{} {}\t", change.new_mode, change.new_blob).as_bytes(),
                change.path.as_os_str().as_bytes(),
                b"\0",
            ]
            .concat()
        };
        let changes = self.database().changes(base, work).await?;
        let entries: Vec<_> =
            changes.iter().filter(|change| is_selected(&change.path)).flat_map(entry).collect();
        self.tree_with_entries(base, entries).await
    }

    /// Writes a tree that holds only the file `name`.
    pub async fn single_file_tree(&self, name: &str, contents: Vec<u8>) -> Result<Oid> {
        let blob = self.git(["hash-object", "-w", "--stdin"]).input(contents).oid().await?;
        self.git(["mktree"]).input(format!("100644 blob {blob}\t{name}\n")).oid().await
    }

    /// The tree of `start` with `entries` applied. They are in the format of `git update-index -z --index-info`.
    pub(super) async fn tree_with_entries(&self, start: &Oid, entries: Vec<u8>) -> Result<Oid> {
        let folder = tempfile::tempdir_in(self.scratch_dir()?)?;
        let git = |args: &[&str]| {
            self.git([]).args(args).env("GIT_INDEX_FILE", folder.path().join("index"))
        };
        git(&["read-tree", start.as_str()]).bytes().await?;
        git(&["update-index", "-z", "--index-info"]).input(entries).bytes().await?;
        git(&["write-tree"]).oid().await
    }
}
