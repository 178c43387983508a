//! What a worker keeps for one run: its pool of seats, and the socket through which processes in those seats call
//! the run's operations. `leased_attempt` opens it, and `serve` closes it when the run has gone.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::repo_cache::RepoCache;
use super::settings::{SeatCall, WorkerSettings};
use crate::git::Worktree;
use crate::ids::{AgentName, RunId};
use crate::pool::{Pool, Seat, SharedPool};
use crate::workspace::{WorkspaceFactory, WorkspaceLocation};

/// Where the calls of each workspace in use go, by the workspace's temp folder.
type CallRoutes = Rc<RefCell<HashMap<PathBuf, mpsc::Sender<SeatCall>>>>;

pub struct RunResources {
    pub cache: Rc<RepoCache>,
    /// When the run last answered a heartbeat.
    pub renewed_at: Cell<Instant>,
    /// Whether the run has said that it has ended.
    pub has_run_ended: Cell<bool>,
    /// Whether the cache has the run's branches, tags and ignores.
    pub has_refs_and_ignores: Cell<bool>,
    pub call_routes: CallRoutes,
    run: RunId,
    worktrees: PathBuf,
    /// `None` once [`Self::close`] has been called.
    pool: RefCell<Option<Pool>>,
    _background_tasks: JoinSet<()>,
    _temp: TempDir,
}

impl RunResources {
    pub fn open(
        settings: &WorkerSettings,
        shared_pool: Rc<RefCell<SharedPool>>,
        cache: Rc<RepoCache>,
        run: &RunId,
    ) -> Result<Self> {
        let temp = tempfile::Builder::new().prefix("").rand_bytes(4).tempdir_in(&settings.temp)?;
        let worktrees = WorkspaceFactory::temporary_worktrees_folder(&cache.repo)?;
        let (repo, owner) = (cache.repo.clone(), run.clone());
        let location = WorkspaceLocation::Git { repo, worktrees: worktrees.clone(), owner };
        let mut factory = WorkspaceFactory::new(location, temp.path().into())?;
        factory.check_limit = shared_pool.borrow().check_limit.clone();
        factory.sandbox.close_agents_state(settings.agents.iter());
        factory.link_program()?;
        let (calls, mut incoming) = mpsc::channel::<SeatCall>(16);
        let call_routes = CallRoutes::default();
        let mut background_tasks = JoinSet::new();
        background_tasks.spawn_local((settings.listen_for_calls)(
            &factory.socket(),
            cache.repo.data_dir(),
            calls,
        )?);
        let routes = call_routes.clone();
        background_tasks.spawn_local(async move {
            // Dropping a call tells its caller that no task runs in that workspace.
            while let Some(call) = incoming.recv().await {
                let call_sender = routes.borrow().get(&call.workspace_temp).cloned();
                if let Some(call_sender) = call_sender {
                    let _ = call_sender.try_send(call);
                }
            }
        });
        let pool = Pool::with_shared_pool(
            shared_pool,
            factory,
            settings.offered.iter().cloned(),
            settings.jobs,
        );
        Ok(Self {
            cache,
            renewed_at: Instant::now().into(),
            has_run_ended: false.into(),
            has_refs_and_ignores: false.into(),
            call_routes,
            run: run.clone(),
            worktrees,
            pool: Some(pool).into(),
            _background_tasks: background_tasks,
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
            pool.clear_wanted_seats();
            has_seat.then(|| pool.grant(Some(agent)))
        })?
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.with_pool(|pool| pool.next_deadline())?
    }

    pub fn stop_idle_processes(&self) {
        self.with_pool(Pool::stop_idle_processes);
    }

    /// Ends the run's processes, and removes its worktrees and refs.
    pub async fn close(&self) {
        let pool = self.pool.take();
        if let Some(mut pool) = pool {
            pool.close().await;
        }
        for worktree in Worktree::list_in(&self.cache.repo, &self.worktrees) {
            let _ = worktree.remove().await;
        }
        let _ = std::fs::remove_dir(&self.worktrees);
        let _ = self.cache.repo.delete_work_refs(&self.run).await;
    }
}
