//! Lists the files that differ between two commits, and produces patches. `attempt`, `checks`, `merge_queue` and `ops`
//! call it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use memchr::memmem;

use super::{GitCommand, Repo, lossy, nul_separated};
use crate::event::{Oid, text};

/// The most of a diff that goes into a prompt.
const MAX_EXCERPT_BYTES: usize = 96 << 10;

/// Beyond these limits, it is quicker to let git search a change for conflict markers than to read the files.
const MAX_FILES_READ: usize = 32;
const MAX_FILE_BYTES_READ: usize = 1 << 20;

/// One path in git's raw diff format. A side that lacks the path has the mode `000000`.
#[derive(Debug, PartialEq)]
pub(super) struct TreeChange {
    pub path: PathBuf,
    pub old_mode: String,
    pub new_mode: String,
    pub old_blob: String,
    pub new_blob: String,
}

/// How many lines of a file open or close a conflict (`brackets`), and how many separate its two sides.
#[derive(Default)]
struct MarkerCounts {
    brackets: usize,
    separators: usize,
}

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

impl Repo {
    /// The paths that differ between two commits. A rename counts as both of its paths.
    pub async fn changed_files(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        Ok(self.database().changes(from, to).await?.iter().map(changed_path).collect())
    }

    /// The files that have more conflict markers in `to` than in `from`.
    pub async fn files_with_new_markers(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        self.files_where_markers(from, to, |old, new| new.brackets > old.brackets).await
    }

    /// The files in which a conflict of `merge` has lost its brackets but kept its `=======`.
    pub async fn files_with_stray_separators(&self, merge: &Oid, to: &Oid) -> Result<Vec<String>> {
        self.files_where_markers(merge, to, |old, new| {
            new.separators > old.separators.saturating_sub(old.brackets / 2)
        })
        .await
    }

    /// The patch that leads from one commit to the other. With `include_binary`, it has the contents of binary files.
    pub async fn diff(&self, from: &Oid, to: &Oid, include_binary: bool) -> Result<Vec<u8>> {
        let git = self.git([]).setting("core.quotePath", "false").args([
            "diff-tree",
            "-r",
            "--patch",
            "--find-renames",
        ]);
        git.args(include_binary.then_some("--binary"))
            .args([from.as_str(), to.as_str()])
            .bytes()
            .await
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

    /// The checkout's files that match a pathspec, tracked or not, without the ignored ones.
    pub async fn checkout_files(&self, pathspec: &str) -> Result<Vec<String>> {
        let listing = self.git([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            "--",
            pathspec,
        ]);
        Ok(nul_separated(&listing.bytes().await?).map(lossy).collect())
    }

    pub async fn diff_excerpt(&self, from: &Oid, to: &Oid) -> Result<String> {
        Ok(text::abridge(lossy(&self.diff(from, to, false).await?).trim_end(), MAX_EXCERPT_BYTES))
    }

    /// The tree of `base`, with only those changes of `work` whose path passes `is_selected`.
    pub async fn graft(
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

    /// The files whose old and new marker counts pass `test`. It looks only at files in which a marker was added or
    /// removed.
    async fn files_where_markers(
        &self,
        from: &Oid,
        to: &Oid,
        test: fn(MarkerCounts, MarkerCounts) -> bool,
    ) -> Result<Vec<String>> {
        let mut found = Vec::new();
        if !self.may_have_markers(from, to).await? {
            return Ok(found);
        }
        for change in self.diff_tree(from, to, &["-G^(<{7,}|>{7,}) [^<>]"]).await? {
            let (old, new) = tokio::try_join!(
                self.count_markers(&change.old_blob),
                self.count_markers(&change.new_blob)
            )?;
            found.extend(test(old, new).then(|| changed_path(&change)));
        }
        Ok(found)
    }

    /// A quick test that avoids a search by git for the usual change, which is small and has no marker on either side.
    async fn may_have_markers(&self, from: &Oid, to: &Oid) -> Result<bool> {
        let database = self.database();
        let changes = database.changes(from, to).await?;
        if changes.len() > MAX_FILES_READ {
            return Ok(true);
        }
        let blobs = changes.iter().flat_map(|change| [&change.old_blob, &change.new_blob]);
        for blob in blobs.filter(|blob| !is_absent(blob)).collect::<Vec<_>>() {
            if database.size_of(blob).await?.is_none_or(|size| size > MAX_FILE_BYTES_READ) {
                return Ok(true);
            }
            let contents = &database.read(blob).await?.contents;
            if [b"<<<<<<<", b">>>>>>>"].iter().any(|it| memmem::find(contents, *it).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn count_markers(&self, blob: &str) -> Result<MarkerCounts> {
        if is_absent(blob) {
            return Ok(MarkerCounts::default());
        }
        let contents = &self.database().read(blob).await?.contents;
        let lines = || contents.split(|&byte| byte == b'\n');
        let brackets = lines()
            .filter(|line| line.starts_with(b"<<<<<<<") || line.starts_with(b">>>>>>>"))
            .count();
        Ok(MarkerCounts {
            brackets,
            separators: lines().filter(|line| line.trim_ascii_end() == b"=======").count(),
        })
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

fn is_absent(blob: &str) -> bool {
    blob.bytes().all(|digit| digit == b'0')
}

fn changed_path(change: &TreeChange) -> String {
    change.path.to_string_lossy().into_owned()
}
