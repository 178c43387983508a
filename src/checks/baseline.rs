//! Runs checks on commits other than the work, such as its base, and caches the results. The rest of `checks` uses
//! those results to tell what the work has changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use serde::Serialize;
use tokio::sync::Mutex;

use super::command_analysis::CommandAnalysis;
use super::execute::Execution;
use super::host_learning::HostLearner;
use super::stored_passes::StoredPasses;
use super::{Checker, ProjectFiles};
use crate::git::Repo;
use crate::ids::{Oid, TaskId};
use crate::job_channel::{Reporter, StopLevel};
use crate::plan::{Check, CheckKey};
use crate::process::StepError;
use crate::workspace::{Reuse, Workspace, WorkspaceFactory};

const MAX_CACHED_RESULTS: usize = 32;

/// The cached results of checks, and the worktrees that produce them. All the tasks of a run share one.
pub struct Baselines {
    pub factory: WorkspaceFactory,
    /// Where the time of each `setup` is reported. `None` outside a run's own process.
    pub(super) reporter: Option<Reporter>,
    /// No agent works here, so no file that one left can change a result. It is made when first needed.
    worktree: Mutex<Option<Workspace>>,
    /// The cache, with the most recently used entry last.
    results: RefCell<VecDeque<(BaselineKey, Rc<Execution>)>>,
    pub(super) learner: Mutex<HostLearner>,
    /// The check that the learner is running.
    pub(super) check_being_learned: RefCell<Option<CheckKey>>,
}

#[derive(PartialEq, Serialize)]
struct BaselineKey {
    tree: Oid,
    check: CheckKey,
    reports: Vec<String>,
    /// Set only for a check whose result may depend on the task that runs it.
    task: Option<TaskId>,
}

impl Baselines {
    pub fn new(factory: &WorkspaceFactory, reporter: Option<Reporter>) -> Rc<Self> {
        Rc::new(Self {
            factory: factory.clone(),
            reporter,
            worktree: Mutex::default(),
            results: RefCell::default(),
            learner: Mutex::default(),
            check_being_learned: RefCell::default(),
        })
    }

    pub async fn close(&self) -> Result<()> {
        self.release_worktree().await?;
        match &mut self.learner.lock().await.workspace.take() {
            Some(workspace) => workspace.remove().await,
            None => Ok(()),
        }
    }

    /// Gives up the worktree, so that the final check can start from what has been built there.
    pub async fn release_worktree(&self) -> Result<()> {
        match &mut self.worktree.lock().await.take() {
            Some(workspace) => workspace.release().await,
            None => Ok(()),
        }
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

    /// Like [`Self::result_on_base`], for comparing the names of the tests with those of `now`. An earlier run's pass
    /// is enough to show that no test has gone. It is not enough to blame anyone, as the machine may have changed.
    pub(super) async fn tests_on_base(
        &self,
        check: &Check,
        now: &Execution,
    ) -> Result<Option<Rc<Execution>>, StepError> {
        let Some(base) = &self.base else { return Ok(None) };
        let (key, _) = self.key(base, check).await?;
        if self.baselines.lookup(&key).is_none()
            && let Some(tests) = self.stored_passes().and_then(|passes| passes.read(&key))
            && now.tests.has_run_all_of(&tests)
        {
            return Ok(Some(Rc::new(Execution::passed(tests))));
        }
        self.result_on_base(check).await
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
        let factory = &self.baselines.factory;
        let workspace = slot.get_or_insert_with(|| factory.new_workspace(Reuse::LandedWork));
        let mut execution = self.prepare_and_execute(workspace, commit, check, &analysis).await?;
        if execution.was_killed {
            // The result is kept for every task, so it must not be an accident.
            self.log.write("Once more, as it was killed:");
            execution = self.prepare_and_execute(workspace, commit, check, &analysis).await?;
        }
        self.log.write(&format!("[end] {}", heading.trim_end_matches(':')));
        if let Some(machine_failure) =
            execution.failure.as_ref().and_then(|it| workspace.machine_fault(it))
        {
            return Err(machine_failure.into());
        }
        let execution = Rc::new(execution);
        self.remember(workspace, key, execution.clone());
        Ok(execution)
    }

    async fn prepare_and_execute(
        &self,
        workspace: &mut Workspace,
        commit: &Oid,
        check: &Check,
        analysis: &CommandAnalysis,
    ) -> Result<Execution, StepError> {
        let prepared = self.prepare(workspace, commit, check.owner.as_ref()).await;
        if !self.is_landed_base(commit).await? {
            workspace.set_reuse(Reuse::TasksWork);
        }
        match prepared {
            Ok(()) => self.execute(workspace, check, analysis).await,
            Err(StepError::Failed(failure)) if !failure.is_internal() => {
                Ok(Execution::failed(failure))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether `commit` is the base, and on the branch. The base of an early check may never land.
    async fn is_landed_base(&self, commit: &Oid) -> Result<bool> {
        let Some((repo, _)) = self.repo_and_base().filter(|(_, base)| *base == commit) else {
            return Ok(false);
        };
        if self.untouched_base == Some(commit) {
            return Ok(true);
        }
        match repo.branch_tip(&self.branch).await? {
            Some(tip) => repo.is_ancestor(commit, &tip).await,
            None => Ok(false),
        }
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
        workspace: &Workspace,
        commit: &Oid,
        check: &Check,
        execution: Rc<Execution>,
    ) -> Result<()> {
        self.remember(workspace, self.key(commit, check).await?.0, execution);
        Ok(())
    }

    fn remember(&self, workspace: &Workspace, key: BaselineKey, execution: Rc<Execution>) {
        // In a seat, an ignored file could have hidden some of the tests.
        let is_trusted = workspace.reuse() != Reuse::TasksWork;
        let has_passed = execution.failure.is_none() && execution.tests.failed().next().is_none();
        if let Some(passes) = self.stored_passes().filter(|_| is_trusted && has_passed) {
            passes.write(&key, &execution.tests);
        }
        self.baselines.store(key, execution);
    }

    fn stored_passes(&self) -> Option<StoredPasses<'_>> {
        let factory = &self.baselines.factory;
        factory.warm.as_ref().map(|_| StoredPasses::of(&factory.sandbox, self.workspace_settings))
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
