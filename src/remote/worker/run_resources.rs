//! What a worker keeps for one run: its pool of seats, and the socket through which processes in those seats call
//! the run's operations. `leased_attempt` opens it, and `serve` closes it when the run has gone.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::repo_cache::Cache;
use super::settings::{Call, WorkerSettings};
use crate::event::{AgentName, RunId};
use crate::git::Worktree;
use crate::pool::{Commons, Ground, Pool, Seat, Site};

/// Where the calls of each workspace in use go, by the workspace's temp folder.
type Lines = Rc<RefCell<HashMap<PathBuf, mpsc::Sender<Call>>>>;

pub struct Workshop {
    pub cache: Rc<Cache>,
    /// When the run last answered a heartbeat.
    pub heard_at: Cell<Instant>,
    /// Whether the run has said that it has ended.
    pub is_dismissed: Cell<bool>,
    /// Whether the cache has the run's branches, tags and ignores.
    pub is_furnished: Cell<bool>,
    pub lines: Lines,
    run: RunId,
    worktrees: PathBuf,
    /// `None` once [`Self::close`] has been called.
    pool: RefCell<Option<Pool>>,
    _helpers: JoinSet<()>,
    _temp: TempDir,
}

impl Workshop {
    /// `folder` is the folder that holds `cache`.
    pub fn open(
        settings: &WorkerSettings,
        commons: Rc<RefCell<Commons>>,
        cache: Rc<Cache>,
        folder: &Path,
        run: &RunId,
    ) -> Result<Self> {
        let temp = tempfile::Builder::new().prefix("").rand_bytes(4).tempdir_in(&settings.temp)?;
        let worktrees = folder.join("worktrees").join(format!("{:08x}", fastrand::u32(..)));
        let site = Site::new(
            Ground::Git { repo: cache.repo.clone(), worktrees: worktrees.clone() },
            temp.path().into(),
        )?;
        site.link_program()?;
        let (calls, mut incoming) = mpsc::channel::<Call>(16);
        let lines = Lines::default();
        let mut helpers = JoinSet::new();
        helpers.spawn_local((settings.doorman)(&site.socket(), cache.repo.data_dir(), calls)?);
        let open_lines = lines.clone();
        helpers.spawn_local(async move {
            // Dropping a call tells its caller that no task runs in that workspace.
            while let Some(call) = incoming.recv().await {
                let line = open_lines.borrow().get(&call.workplace).cloned();
                if let Some(line) = line {
                    let _ = line.try_send(call);
                }
            }
        });
        let pool = Pool::sharing(commons, site, settings.offered.iter().cloned(), settings.jobs);
        Ok(Self {
            cache,
            heard_at: Instant::now().into(),
            is_dismissed: false.into(),
            is_furnished: false.into(),
            lines,
            run: run.clone(),
            worktrees,
            pool: Some(pool).into(),
            _helpers: helpers,
            _temp: temp,
        })
    }

    pub fn with_pool<T>(&self, act: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        self.pool.borrow_mut().as_mut().map(act)
    }

    pub fn seat(&self, agent: &AgentName) -> Option<Seat> {
        self.with_pool(|pool| {
            let has_seat = pool.has_seat(Some(agent));
            // Leases do their own waiting, so the pool need not keep this run's place in its queue.
            pool.forget_wants();
            has_seat.then(|| pool.grant(Some(agent)))
        })?
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.with_pool(|pool| pool.next_deadline())?
    }

    pub fn retire_idle(&self) {
        self.with_pool(Pool::retire_idle);
    }

    /// Ends the run's processes, and removes its worktrees and refs.
    pub async fn close(&self) {
        let pool = self.pool.take();
        if let Some(mut pool) = pool {
            pool.close().await;
        }
        for worktree in Worktree::all_in(&self.cache.repo, &self.worktrees) {
            let _ = worktree.remove().await;
        }
        let _ = std::fs::remove_dir(&self.worktrees);
        let _ = self.cache.repo.delete_work_refs(&self.run).await;
    }
}
