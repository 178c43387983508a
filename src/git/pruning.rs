//! Keeps our commits whole beside a `git gc --prune=now`, which deletes every object that no ref led to when it
//! looked. That can be one that we have just written, and it can go even after our ref is set. `attempt`, `merge_queue`
//! and the recovery of a run call it.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::{GitFailure, Repo};
use crate::ids::Oid;
use crate::process;

/// How often a step is tried while a gc keeps disturbing it.
pub const MAX_TRIES_BESIDE_GC: usize = 20;
/// A gc that takes longer is still packing, and looks at the refs again before it prunes.
const GC_WAIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Tells whether a gc has been at work since some moment.
pub struct GcWatch {
    repo: Repo,
    was_running: bool,
    packs_changed_at: Option<SystemTime>,
}

impl GcWatch {
    pub fn has_seen_gc(&self) -> bool {
        self.was_running
            || self.repo.running_gc().is_some()
            || self.repo.packs_changed_at() != self.packs_changed_at
    }
}

impl Repo {
    pub fn watch_gc(&self) -> GcWatch {
        let was_running = self.running_gc().is_some();
        GcWatch { repo: self.clone(), was_running, packs_changed_at: self.packs_changed_at() }
    }

    /// Points the ref `name` at `commit`, which we have written on top of `base`. If some of it has been pruned, the ref
    /// goes back to what it was, and this fails. After a success, no gc can harm the commit.
    pub async fn set_ref_if_whole(&self, name: &str, commit: &Oid, base: &Oid) -> Result<()> {
        // Held so that one set of git processes serves all the requests.
        let database = self.database();
        let earlier = self.ref_target(name).await?;
        database.set_ref(name, commit).await?;
        self.await_running_gc().await;
        if self.is_whole(commit, base).await? {
            return Ok(());
        }
        match earlier.filter(|earlier| earlier != commit) {
            Some(earlier) => database.set_ref(name, &earlier).await?,
            None => database.delete_ref(name).await?,
        }
        Err(GitFailure(format!("git lacks some objects of the commit {commit}")).into())
    }

    pub async fn delete_ref(&self, name: &str) -> Result<()> {
        self.database().delete_ref(name).await
    }

    /// Whether the repository has `commit`, its first parents back to `base`, and all that each of them adds.
    pub async fn is_whole(&self, commit: &Oid, base: &Oid) -> Result<bool> {
        let (database, mut commit) = (self.database(), commit.clone());
        while commit != *base {
            let Some(parent) = self.first_parent(&commit).await? else { return Ok(false) };
            if !database.has_all_added(&parent, &commit).await? {
                return Ok(false);
            }
            commit = parent;
        }
        Ok(true)
    }

    async fn await_running_gc(&self) {
        let (Some(gc), deadline) = (self.running_gc(), Instant::now() + GC_WAIT_TIMEOUT) else {
            return;
        };
        while self.running_gc() == Some(gc) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The process id of the gc that is at work in the repository.
    fn running_gc(&self) -> Option<u32> {
        let owner = fs::read_to_string(self.common_dir().join("gc.pid")).ok()?;
        owner.split(' ').next()?.parse().ok().filter(|&pid| process::is_alive(pid))
    }

    /// Every gc writes a pack, even one that comes out the same as the last.
    fn packs_changed_at(&self) -> Option<SystemTime> {
        self.common_dir().join("objects/pack").metadata().ok()?.modified().ok()
    }
}
