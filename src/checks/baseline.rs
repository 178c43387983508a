//! Runs checks on commits other than the work, such as its base, and caches the results. The rest of `checks` uses
//! those results to tell what the work has changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::execute::Execution;
use super::learning::Learner;
use super::outline::Outline;
use super::{Checker, Files};
use crate::event::{Check, CheckKey, Oid, Stop, TaskId};
use crate::git::Repo;
use crate::pool::{Site, Workplace};
use crate::process::Setback;

const MAX_REMEMBERED: usize = 32;

/// The cached results of checks, and the worktrees that produce them. All the tasks of a run share one.
pub struct Baselines {
    pub(super) site: Site,
    /// No agent works here, so no file that one left can change a result. It is made when first needed.
    worktree: Mutex<Option<Workplace>>,
    /// The cache, with the most recently used entry last.
    results: RefCell<VecDeque<(Key, Rc<Execution>)>>,
    pub(super) learner: Mutex<Learner>,
    /// The check that the learner is running.
    pub(super) learning_now: RefCell<Option<CheckKey>>,
}

#[derive(PartialEq)]
struct Key {
    tree: Oid,
    check: CheckKey,
    reports: Vec<String>,
    /// Set only for a check whose result may depend on the task that runs it.
    task: Option<TaskId>,
}

impl Baselines {
    pub fn new(site: &Site) -> Rc<Self> {
        Rc::new(Self {
            site: site.clone(),
            worktree: Mutex::default(),
            results: RefCell::default(),
            learner: Mutex::default(),
            learning_now: RefCell::default(),
        })
    }

    /// Removes the worktrees. This is for a caller that does not remove all the worktrees of the run anyway.
    pub async fn close(&self) -> Result<()> {
        let workplaces =
            [self.worktree.lock().await.take(), self.learner.lock().await.workplace.take()];
        for mut workplace in workplaces.into_iter().flatten() {
            workplace.remove().await?;
        }
        Ok(())
    }

    fn recall(&self, key: &Key) -> Option<Rc<Execution>> {
        let mut results = self.results.borrow_mut();
        let position = results.iter().position(|(known, _)| known == key)?;
        let found = results.remove(position)?;
        let execution = found.1.clone();
        results.push_back(found);
        Some(execution)
    }

    fn store(&self, key: Key, execution: Rc<Execution>) {
        let mut results = self.results.borrow_mut();
        // The first result is kept, so that every task sees the same result for the base.
        if results.iter().all(|(known, _)| *known != key) {
            results.push_back((key, execution));
        }
        if results.len() > MAX_REMEMBERED {
            results.pop_front();
        }
    }
}

impl Checker<'_> {
    /// The repository and the commit that the work started from. `None` in a shared folder.
    pub(super) fn history(&self) -> Option<(&Repo, &Oid)> {
        self.baselines.site.repo().zip(self.base.as_ref())
    }

    /// The result of `check` on the base, without the work. `None` in a shared folder.
    pub(super) async fn on_base(&self, check: &Check) -> Result<Option<Rc<Execution>>, Setback> {
        let Some(base) = &self.base else { return Ok(None) };
        self.on_commit(base, check, "On the base, without the work:").await.map(Some)
    }

    /// The result of `check` on `commit`, from the cache if possible. `heading` says in the log why it runs.
    pub(super) async fn on_commit(
        &self,
        commit: &Oid,
        check: &Check,
        heading: &str,
    ) -> Result<Rc<Execution>, Setback> {
        let (key, outline) = self.key(commit, check).await?;
        if self.untouched_base == Some(commit) {
            self.await_early_result(check).await?;
        }
        if let Some(known) = self.baselines.recall(&key) {
            return Ok(known);
        }
        let turn = self.stop.unless(Stop::Everything, self.baselines.worktree.lock());
        let mut slot = turn.await.ok_or(Setback::Stopped)?;
        // The previous holder of the lock may have run this very check.
        if let Some(known) = self.baselines.recall(&key) {
            return Ok(known);
        }
        self.log.write(heading);
        let workplace = slot.get_or_insert_with(|| self.baselines.site.workplace());
        let execution = match self.prepare(workplace, commit, check.owner.as_ref()).await {
            Ok(()) => self.execute(workplace, check, &outline).await?,
            Err(Setback::Failed(failure)) if !failure.is_ours() => Execution::failed(failure),
            Err(setback) => return Err(setback),
        };
        if let Some(full) = execution.failure.as_ref().and_then(|it| workplace.machines_fault(it)) {
            return Err(full.into());
        }
        let execution = Rc::new(execution);
        self.baselines.store(key, execution.clone());
        Ok(execution)
    }

    /// Like [`Self::on_commit`], but a failed test is confirmed by a second run.
    pub(super) async fn confirmed_on_commit(
        &self,
        commit: &Oid,
        check: &Check,
        heading: &str,
    ) -> Result<Rc<Execution>, Setback> {
        let first = self.on_commit(commit, check, heading).await?;
        if !first.tests.may_be_flaky() {
            return Ok(first);
        }
        self.baselines.results.borrow_mut().retain(|(_, known)| !Rc::ptr_eq(known, &first));
        self.on_commit(commit, check, "Once more, in case a test is flaky:").await
    }

    pub(super) async fn remember(
        &self,
        commit: &Oid,
        check: &Check,
        execution: Rc<Execution>,
    ) -> Result<()> {
        self.baselines.store(self.key(commit, check).await?.0, execution);
        Ok(())
    }

    async fn key(&self, commit: &Oid, check: &Check) -> Result<(Key, Outline)> {
        let repo = self.baselines.site.repo().expect("only a repository has commits");
        let files = Files::Commit(repo, commit);
        let outline = Outline::of(check, files).await?;
        let is_per_task = outline.tells_tasks_apart(files).await?;
        let key = Key {
            tree: repo.tree_of(commit).await?,
            check: check.key(),
            reports: check.tests.report.clone(),
            task: check.owner.clone().filter(|_| is_per_task),
        };
        Ok((key, outline))
    }
}
