//! Finds the user's other checkouts of a repository, without starting git. `workspace` uses it to keep commands out
//! of them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::repo::{Repo, RepoInner};

impl Repo {
    /// The main checkout and the linked worktrees, except for this one and those of tasks.
    pub fn other_checkouts(&self) -> Vec<Self> {
        let common_dir = self.common_dir();
        // A bare repository has no index.
        let has_main = common_dir.ends_with(".git") && common_dir.join("index").exists();
        let main = common_dir.parent().filter(|_| has_main);
        let registered = fs::read_dir(common_dir.join("worktrees")).into_iter().flatten().flatten();
        let linked = registered.filter_map(|it| Some((linked_root(&it.path())?, it.path())));
        main.map(|root| (root.to_owned(), common_dir.to_owned()))
            .into_iter()
            .chain(linked.filter(|(root, _)| !root.iter().any(is_task_worktree_name)))
            .filter(|(root, _)| root != self.root())
            .map(|(root, git_dir)| {
                let (common_dir, database) = (common_dir.into(), Default::default());
                let git_version = self.0.git_version;
                Self(Arc::new(RepoInner { root, git_dir, common_dir, git_version, database }))
            })
            .collect()
    }

    pub fn is_main_checkout(&self) -> bool {
        self.0.git_dir == self.0.common_dir
    }
}

/// The root of the linked worktree that `git_dir` belongs to, or `None` if it is gone. Git may have recorded the path
/// as a relative one.
fn linked_root(git_dir: &Path) -> Option<PathBuf> {
    let record = fs::read(git_dir.join("gitdir")).ok()?;
    let link = git_dir.join(OsStr::from_bytes(record.trim_ascii_end()));
    link.is_file().then(|| link.parent()?.canonicalize().ok())?
}

fn is_task_worktree_name(name: &OsStr) -> bool {
    let id = name.as_bytes().strip_prefix(b"seat-");
    id.is_some_and(|id| id.len() == 8 && id.iter().all(u8::is_ascii_hexdigit))
}
