//! Finds the files in which a commit has left merge conflict markers. The audit in `attempt` and `--include-dirty`
//! call it.

use anyhow::Result;
use memchr::memmem;

use super::Repo;
use super::diff::changed_path;
use crate::ids::Oid;

/// Beyond these limits, it is quicker to let git search a change for conflict markers than to read the files.
const MAX_FILES_READ: usize = 32;
const MAX_FILE_BYTES_READ: usize = 1 << 20;

/// How many lines of a file open or close a conflict (`brackets`), and how many separate its two sides.
#[derive(Default)]
struct MarkerCounts {
    brackets: usize,
    separators: usize,
}

impl Repo {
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
}

fn is_absent(blob: &str) -> bool {
    blob.bytes().all(|digit| digit == b'0')
}
