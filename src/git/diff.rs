//! Lists the files that differ between two commits, and produces patches. `attempt`, `checks`, `merge_queue` and `ops`
//! call it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;

use super::database::TreeChange;
use super::{GitCommand, Repo, lossy, nul_separated};
use crate::ids::Oid;
use crate::text;

/// The most of a diff that goes into a prompt.
const MAX_EXCERPT_BYTES: usize = 96 << 10;

pub(super) async fn raw_changes(git: GitCommand) -> Result<Vec<TreeChange>> {
    let output = git.bytes().await?;
    let mut items = nul_separated(&output);
    let mut next = || {
        let fields = lossy(items.next()?);
        let path = OsStr::from_bytes(items.next()?).into();
        let mut fields = fields.trim_start_matches(':').split(' ').map(str::to_owned);
        Some(TreeChange {
            path,
            old_mode: fields.next()?,
            new_mode: fields.next()?,
            old_blob: fields.next()?,
            new_blob: fields.next()?,
        })
    };
    Ok(std::iter::from_fn(&mut next).collect())
}

/// How a path differs between two commits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathChange {
    Added,
    Modified,
    Deleted,
}

impl Repo {
    /// Each path that differs between two commits or trees.
    pub async fn path_changes(&self, from: &Oid, to: &Oid) -> Result<Vec<(PathBuf, PathChange)>> {
        let changes = self.database().changes(from, to).await?.into_iter();
        let kind = |change: &TreeChange| match (&*change.old_mode, &*change.new_mode) {
            ("000000", _) => PathChange::Added,
            (_, "000000") => PathChange::Deleted,
            _ => PathChange::Modified,
        };
        Ok(changes.map(|change| (change.path.clone(), kind(&change))).collect())
    }

    /// The paths that differ between two commits. A rename counts as both of its paths.
    pub async fn changed_files(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        Ok(self.database().changes(from, to).await?.iter().map(changed_path).collect())
    }

    /// The patch that leads from one commit to the other. With `include_binary`, it has the contents of binary files.
    pub async fn diff(&self, from: &Oid, to: &Oid, include_binary: bool) -> Result<Vec<u8>> {
        self.diff_command(from, to, include_binary).bytes().await
    }

    /// Like [`Self::diff`], for only these files.
    pub async fn diff_of_files(
        &self,
        from: &Oid,
        to: &Oid,
        files: &[String],
        include_binary: bool,
    ) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        for files in files.chunks(500) {
            let git = self.diff_command(from, to, include_binary).args(["--"]).args(files);
            patch.extend(git.env("GIT_LITERAL_PATHSPECS", "1").bytes().await?);
        }
        Ok(patch)
    }

    fn diff_command(&self, from: &Oid, to: &Oid, include_binary: bool) -> GitCommand {
        let git = self.git([]).setting("core.quotePath", "false").args([
            "diff-tree",
            "-r",
            "--patch",
            "--find-renames",
        ]);
        git.args(include_binary.then_some("--binary")).args([from.as_str(), to.as_str()])
    }

    pub async fn diff_excerpt(&self, from: &Oid, to: &Oid) -> Result<String> {
        Ok(text::truncate_middle(
            lossy(&self.diff(from, to, false).await?).trim_end(),
            MAX_EXCERPT_BYTES,
        ))
    }

    pub(super) async fn diff_tree(
        &self,
        from: &Oid,
        to: &Oid,
        filter: &[&str],
    ) -> Result<Vec<TreeChange>> {
        let git = self.git([
            "diff-tree",
            "-r",
            "-z",
            "--raw",
            "--no-renames",
            "--no-textconv",
            "--ignore-submodules=none",
        ]);
        raw_changes(git.args(filter).args([from.as_str(), to.as_str()])).await
    }
}

pub(super) fn changed_path(change: &TreeChange) -> String {
    change.path.to_string_lossy().into_owned()
}
