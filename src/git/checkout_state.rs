//! Records the uncommitted state of the user's checkout, without changing it, so that `runner` can report what
//! changed there during a run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::ids::Oid;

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
}
