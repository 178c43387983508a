//! Reads and lists the files of a commit without checking it out. `checks`, `attempt` and `ops` call it.

use std::path::Path;

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::event::Oid;

/// A larger file is unlikely to be a script, a manifest or a hand-written test.
const MAX_TEXT_SIZE: usize = 2 << 20;

/// A file that differs between two commits.
#[derive(Clone, Debug)]
pub struct ChangedFile {
    pub path: String,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
}

impl Repo {
    /// The files that differ between two commits, with the blob on each side. Submodules are left out.
    pub async fn changed_blobs(&self, from: &Oid, to: &Oid) -> Result<Vec<ChangedFile>> {
        let blob = |mode: &str, hash: &str| {
            (!["000000", "160000"].contains(&mode)).then(|| Oid::new(hash))
        };
        let changes = self.database().changes(from, to).await?;
        let files = changes.iter().map(|change| ChangedFile {
            path: change.path.to_string_lossy().into_owned(),
            old: blob(&change.old_mode, &change.old_blob),
            new: blob(&change.new_mode, &change.new_blob),
        });
        Ok(files.filter(|file| file.old.is_some() || file.new.is_some()).collect())
    }

    /// The text of a blob, or `None` if it is too large or is not text.
    pub async fn blob_text(&self, blob: &Oid) -> Result<Option<String>> {
        let database = self.database();
        if database.find(blob.as_str()).await?.is_none_or(|header| header.size > MAX_TEXT_SIZE) {
            return Ok(None);
        }
        let object = database.read(blob.as_str()).await?;
        let is_text = object.kind == "blob" && !object.contents.contains(&0);
        Ok(is_text.then(|| lossy(&object.contents)))
    }

    /// Like [`Self::blob_text`], and `None` if `commit` has no file at `path`.
    pub async fn text_at(&self, commit: &Oid, path: &str) -> Result<Option<String>> {
        match self.database().entry_at(commit, path).await? {
            Some(entry) => self.blob_text(&entry).await,
            None => Ok(None),
        }
    }

    /// The text files of `commit` that hold `text`.
    pub async fn files_containing(&self, commit: &Oid, text: &str) -> Result<Vec<String>> {
        let grep = self.git(["grep", "-l", "-z", "-I", "-F", "--no-color", "-e", text]);
        let found = grep.args([commit.as_str(), "--"]).output_allowing(&[1]).await?.stdout;
        let path = |entry: String| Some(entry.split_once(':')?.1.to_owned());
        Ok(nul_separated(&found).map(lossy).filter_map(path).collect())
    }

    /// The tree of `work`, with the files `restored` as they are in `base`, and others `rewritten`.
    pub async fn edit_tree(
        &self,
        work: &Oid,
        base: &Oid,
        restored: impl Fn(&Path) -> bool,
        rewritten: &[(String, String)],
    ) -> Result<Oid> {
        let tree = self.graft(work, base, |path| restored(path)).await?;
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

    /// The tree of `start` with `entries` applied. They are in the format of `git update-index -z --index-info`.
    pub(super) async fn tree_with_entries(&self, start: &Oid, entries: Vec<u8>) -> Result<Oid> {
        let folder = tempfile::tempdir()?;
        let git = |args: &[&str]| {
            self.git([]).args(args).env("GIT_INDEX_FILE", folder.path().join("index"))
        };
        git(&["read-tree", start.as_str()]).bytes().await?;
        git(&["update-index", "-z", "--index-info"]).input(entries).bytes().await?;
        git(&["write-tree"]).oid().await
    }
}
