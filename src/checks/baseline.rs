//! Runs checks on commits other than the work, such as its base, and caches the results. The rest of `checks` uses
//! those results to tell what the work has changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::command_analysis::CommandAnalysis;
use super::execute::Execution;
use super::host_learning::HostLearner;
use super::{Checker, ProjectFiles};
use crate::git::Repo;
use crate::ids::{Oid, TaskId};
use crate::job_channel::StopLevel;
use crate::plan::{Check, CheckKey};
use crate::process::StepError;
use crate::workspace::{Workspace, WorkspaceFactory};

const MAX_CACHED_RESULTS: usize = 32;

/// The cached results of checks, and the worktrees that produce them. All the tasks of a run share one.
pub struct Baselines {
    pub(super) factory: WorkspaceFactory,
    /// No agent works here, so no file that one left can change a result. It is made when first needed.
    worktree: Mutex<Option<Workspace>>,
    /// The cache, with the most recently used entry last.
    results: RefCell<VecDeque<(BaselineKey, Rc<Execution>)>>,
    pub(super) learner: Mutex<HostLearner>,
    /// The check that the learner is running.
    pub(super) check_being_learned: RefCell<Option<CheckKey>>,
}

#[derive(PartialEq)]
struct BaselineKey {
    tree: Oid,
    check: CheckKey,
    reports: Vec<String>,
    /// Set only for a check whose result may depend on the task that runs it.
    task: Option<TaskId>,
}

impl Baselines {
    pub fn new(factory: &WorkspaceFactory) -> Rc<Self> {
        Rc::new(Self {
            factory: factory.clone(),
            worktree: Mutex::default(),
            results: RefCell::default(),
            learner: Mutex::default(),
            check_being_learned: RefCell::default(),
        })
    }

    /// Removes the worktrees. This is for a caller that does not remove all the worktrees of the run anyway.
    pub async fn close(&self) -> Result<()> {
        let workspaces =
            [self.worktree.lock().await.take(), self.learner.lock().await.workspace.take()];
        for mut workspace in workspaces.into_iter().flatten() {
            workspace.remove().await?;
        }
        Ok(())
    }

    fn lookup(&self, key: &BaselineKey) -> Option<Rc<Execution>> {
        let mut results = self.results.borrow_mut();
        let position = results.iter().position(|(cached, _)| cached == key)?;
        let found = results.remove(position)?;
        let execution = found.1.clone();
        results.push_back(found);
        Some(execution)
    }

    fn store(&self, key: BaselineKey, execution: Rc<Execution>) {
        let mut results = self.results.borrow_mut();
        // The first result is kept, so that every task sees the same result for the base.
        if results.iter().all(|(cached, _)| *cached != key) {
            results.push_back((key, execution));
        }
        if results.len() > MAX_CACHED_RESULTS {
            results.pop_front();
        }
    }
}

impl Checker<'_> {
    /// The repository and the commit that the work started from. `None` in a shared folder.
    pub(super) fn repo_and_base(&self) -> Option<(&Repo, &Oid)> {
        self.baselines.factory.repo().zip(self.base.as_ref())
    }

    /// The result of `check` on the base, without the work. `None` in a shared folder.
    pub(super) async fn result_on_base(
        &self,
        check: &Check,
    ) -> Result<Option<Rc<Execution>>, StepError> {
        let Some(base) = &self.base else { return Ok(None) };
        self.result_on_commit(base, check, "On the base, without the work:").await.map(Some)
    }

    /// The result of `check` on `commit`, from the cache if possible. `heading` says in the log why it runs.
    pub(super) async fn result_on_commit(
        &self,
        commit: &Oid,
        check: &Check,
        heading: &str,
    ) -> Result<Rc<Execution>, StepError> {
        let (key, analysis) = self.key(commit, check).await?;
        if self.untouched_base == Some(commit) {
            self.await_early_result(check).await?;
        }
        if let Some(cached) = self.baselines.lookup(&key) {
            return Ok(cached);
        }
        let locking = self.stop.run_until(StopLevel::Everything, self.baselines.worktree.lock());
        let mut slot = locking.await.ok_or(StepError::Stopped)?;
        // The previous holder of the lock may have run this very check.
        if let Some(cached) = self.baselines.lookup(&key) {
            return Ok(cached);
        }
        self.log.write(heading);
        let workspace = slot.get_or_insert_with(|| self.baselines.factory.new_workspace());
        let execution = match self.prepare(workspace, commit, check.owner.as_ref()).await {
            Ok(()) => self.execute(workspace, check, &analysis).await?,
            Err(StepError::Failed(failure)) if !failure.is_internal() => Execution::failed(failure),
            Err(error) => return Err(error),
        };
        if let Some(machine_failure) =
            execution.failure.as_ref().and_then(|it| workspace.machine_fault(it))
        {
            return Err(machine_failure.into());
        }
        let execution = Rc::new(execution);
        self.baselines.store(key, execution.clone());
        Ok(execution)
    }

    /// Like [`Self::result_on_commit`], but a failed test is confirmed by a second run.
    pub(super) async fn confirmed_result_on_commit(
        &self,
        commit: &Oid,
        check: &Check,
        heading: &str,
    ) -> Result<Rc<Execution>, StepError> {
        let first = self.result_on_commit(commit, check, heading).await?;
        if !first.tests.may_be_flaky() {
            return Ok(first);
        }
        self.baselines.results.borrow_mut().retain(|(_, cached)| !Rc::ptr_eq(cached, &first));
        self.result_on_commit(commit, check, "Once more, in case a test is flaky:").await
    }

    pub(super) async fn cache_result(
        &self,
        commit: &Oid,
        check: &Check,
        execution: Rc<Execution>,
    ) -> Result<()> {
        self.baselines.store(self.key(commit, check).await?.0, execution);
        Ok(())
    }

    async fn key(&self, commit: &Oid, check: &Check) -> Result<(BaselineKey, CommandAnalysis)> {
        let repo = self.baselines.factory.repo().expect("only a repository has commits");
        let files = ProjectFiles::Commit(repo, commit);
        let analysis = CommandAnalysis::of(check, files).await?;
        let is_per_task = analysis.depends_on_task(files).await?;
        let key = BaselineKey {
            tree: repo.tree_of(commit).await?,
            check: check.key(),
            reports: check.tests.report.clone(),
            task: check.owner.clone().filter(|_| is_per_task),
        };
        Ok((key, analysis))
    }
}
