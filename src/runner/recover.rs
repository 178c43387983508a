//! Records the start or the resumption of a run that this process has locked, and makes the record agree with what an
//! earlier owner or a person has left: unsaved work, the branches, the remote and a rebase. `lifecycle` calls it.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::lifecycle::{LockedRun, StartContext};
use super::rebase_request;
use crate::dispatcher;
use crate::event::{Event, RunEvent};
use crate::git::{BranchCommit, RefUpdate, Repo};
use crate::ipc::InputContext;
use crate::plan::LoadedPlan;
use crate::secrets::Secrets;
use crate::store::replace_file;

impl LockedRun<'_> {
    /// Returns the commits of the run's branches.
    pub(super) async fn recover(
        &mut self,
        start: &StartContext,
        secrets: &Secrets,
    ) -> Result<Vec<BranchCommit>> {
        if let Some((_, text)) = &self.config.agents.file {
            replace_file(&self.journal.dir().agents_copy(), text.as_bytes())
                .context("cannot store the agents file")?;
        }
        let mut events = self.opening_events(start);
        // A new run is recorded before its branch exists. An old one is recovered before its resumption is recorded.
        if start.origin.is_some() {
            self.journal.record_all(events.drain(..))?;
        }
        let Some(repo) = self.repo else {
            self.journal.record_all(events)?;
            self.journal.flush();
            return Ok(Vec::new());
        };
        events.extend(dispatcher::save_interrupted_work(repo, &mut self.journal, secrets).await?);
        let mut history = self.restore_branches(repo, start).await?;
        let journal = &mut self.journal;
        dispatcher::remove_worktrees(repo, &journal.dir().id, journal.schedule()).await?;
        journal.record_all(events)?;
        if let Some(remote) = &self.remote {
            remote.set_secrets(secrets.clone()).await;
            let refused = dispatcher::push_branches(repo, journal, remote).await.invalid_input()?;
            journal.record_all(
                (!refused.is_empty()).then(|| Event::note(remote.describe(&refused))),
            )?;
            let deletions: Vec<_> =
                start.obsolete_refs.iter().map(|name| RefUpdate::forced(name, None)).collect();
            if !deletions.is_empty() {
                // What the remote keeps is fetched and deleted again by a later round.
                remote.push(&deletions).await.invalid_input()?;
            }
        }
        if let Some(request) = &start.rebase {
            // The landings on the old branches must not be adopted later, in the place of their copies.
            dispatcher::adopt_landings(journal, &std::mem::take(&mut history))?;
            rebase_request::begin_or_continue(repo, journal, request).await?;
        }
        journal.flush();
        Ok(history)
    }

    fn opening_events(&self, start: &StartContext) -> Vec<Event> {
        let LoadedPlan { plan, plan_file, agents } = &self.config;
        let loaded = RunEvent::PlanLoaded {
            plan: Arc::new(plan.clone()),
            plan_file: plan_file.clone(),
            agents_file: agents.file.as_ref().map(|(path, _)| path.clone()),
            options: start.run_options.clone(),
        };
        let (first, order) = match &start.origin {
            Some(origin) => (RunEvent::RunStarted(origin.clone()), "run"),
            None if start.rebase.is_some() => (RunEvent::RunResumed { retry: false }, "rebase"),
            None => (RunEvent::RunResumed { retry: start.retry }, "resume"),
        };
        let by = start.hooks.as_ref().and_then(|hooks| hooks.started_by());
        let attribution =
            by.map(|by| RunEvent::OrderGiven { by, order: order.into(), about: None });
        // An item's repair in a rebase needs the item in the graph.
        let refreshes = start.refresh && self.journal.schedule().rebase().is_none();
        let events = [first, loaded].into_iter().chain(attribution);
        events.chain(refreshes.then_some(RunEvent::ItemsRefreshed)).map(Event::Run).collect()
    }

    async fn restore_branches(
        &mut self,
        repo: &Repo,
        start: &StartContext,
    ) -> Result<Vec<BranchCommit>> {
        let (journal, remote) = (&mut self.journal, self.remote.as_deref());
        if let Some(remote) = remote {
            remote.fetch_branches(&journal.schedule().named_branches()).await.invalid_input()?;
        }
        if let Some(request) = &start.rebase {
            rebase_request::abandon_if_outdated(repo, journal, request).await?;
        }
        if let Some(today) = &start.todays_base {
            dispatcher::move_base(repo, journal, today).await?;
        }
        dispatcher::close_finished_branches(repo, journal, remote).await?;
        dispatcher::restore_branch(repo, journal).await
    }
}
