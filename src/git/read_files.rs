//! Reads and lists the files of a commit without checking it out. `checks`, `attempt` and `ops` call it.

use std::collections::HashSet;

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::ids::Oid;

/// A larger file is unlikely to be a script, a manifest or a hand-written test.
const MAX_TEXT_SIZE: usize = 2 << 20;

/// For more paths than this, one git process is quicker than looking up each path in the tree.
const MAX_PATH_LOOKUPS: usize = 16;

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
        Ok(is_text.then(|| crate::text::decode(&object.contents).into_owned()))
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

    /// The size of a file in a commit, and its first `max_bytes` bytes. A folder reads as the names in it.
    pub async fn file_at(
        &self,
        commit: &Oid,
        path: &str,
        max_bytes: usize,
    ) -> Result<(u64, Vec<u8>)> {
        const MAX_READ_BYTES: u64 = 64 << 20;
        let name = format!("{commit}:{path}");
        let size = lossy(&self.git(["cat-file", "-s", &name]).bytes().await?).trim().parse()?;
        if self.git(["cat-file", "-t", &name]).text().await?.trim() == "tree" {
            let mut names = self.git(["ls-tree", "-r", "--name-only", "-z", &name]).bytes().await?;
            names.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'\n');
            let size = names.len() as u64;
            names.truncate(max_bytes);
            return Ok((size, names));
        }
        let mut bytes = match size > MAX_READ_BYTES {
            true => Vec::new(),
            false => self.git(["cat-file", "-p", &name]).bytes().await?,
        };
        bytes.truncate(max_bytes);
        Ok((size, bytes))
    }

    pub async fn files_in(&self, commit: &Oid) -> Result<Vec<String>> {
        let listing =
            self.git(["ls-tree", "-r", "-z", "--name-only", commit.as_str()]).bytes().await?;
        Ok(nul_separated(&listing).map(lossy).collect())
    }

    /// Those of `paths` that `commit` does not hold.
    pub async fn paths_missing_from(&self, commit: &Oid, paths: &[String]) -> Result<Vec<String>> {
        if paths.len() <= MAX_PATH_LOOKUPS {
            let (database, mut missing) = (self.database(), Vec::new());
            for path in paths {
                missing.extend((!database.has_path(commit, path).await?).then(|| path.clone()));
            }
            return Ok(missing);
        }
        let git =
            self.git(["ls-tree", "-z", "-t", "--name-only", commit.as_str(), "--"]).args(paths);
        let listing = git.env("GIT_LITERAL_PATHSPECS", "1").bytes().await?;
        let present: HashSet<_> = nul_separated(&listing).map(lossy).collect();
        Ok(paths.iter().filter(|path| !present.contains(*path)).cloned().collect())
    }
}
