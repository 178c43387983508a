//! Takes a run that this process has locked from recovery to its last event: serves its socket, restores its branch,
//! runs the dispatcher and cleans up. `start` calls it.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::invocation::HostHooks;
use super::join_workers::{DiscoveredWorkers, join_workers};
use super::rebase_request::RebaseRequest;
use super::{notices, preflight, signals};
use crate::daemon::RunLimits;
use crate::dispatcher::{
    Dispatcher, DispatcherMessage, DispatcherSettings, Journal, LiveActivity, RunWorkers,
};
use crate::event::{Event, GitOrigin, HaltReason, RunEvent, RunOrigin, RunStatus};
use crate::git::{CheckoutState, Repo};
use crate::ids::TaskId;
use crate::ipc::{self, InputContext, OpCaller, SocketServer};
use crate::ops::OpContext;
use crate::plan::{LoadedPlan, TaskParts};
use crate::pool::{Pool, SharedPool};
use crate::project::Project;
use crate::report::{self, StatusReport};
use crate::secrets::Secrets;
use crate::store::{GitRemote, RunLock};
use crate::workspace::{
    CheckLimit, WarmWorkspaces, WorkspaceFactory, WorkspaceLocation, reason_if_moved,
};
use crate::{dispatcher, process};

/// How an invocation of a run ended.
pub struct RunOutcome {
    pub status: StatusReport,
    /// The signal that interrupted the run, if one did.
    pub signal: Option<u8>,
    /// What a planner wrote for the plan's first task.
    pub planned: Option<String>,
}

/// A run that this process has locked and is about to drive.
pub struct LockedRun<'a> {
    pub project: &'a Project,
    /// `None` if the plan works in a shared folder.
    pub repo: Option<&'a Repo>,
    pub run_lock: RunLock,
    pub journal: Journal,
    pub config: LoadedPlan,
    pub limits: RunLimits,
    pub remote: Option<Rc<GitRemote>>,
    pub discovered: Option<DiscoveredWorkers>,
}

/// How this invocation begins.
#[derive(Default)]
pub struct StartContext {
    /// Set for a new run, and `None` for one that is continued.
    pub origin: Option<RunOrigin>,
    /// For a recurring run that is continued by `run`: where its new tasks start from.
    pub todays_base: Option<GitOrigin>,
    /// The refs that a new round has deleted here, and that the remote may still have.
    pub obsolete_refs: Vec<String>,
    /// Set if this invocation is only to rebase the run.
    pub rebase: Option<RebaseRequest>,
    pub retry: bool,
    pub refresh: bool,
    pub redo: Vec<TaskId>,
    pub only_plans: bool,
    /// Whether the run's base lacks the checkout's uncommitted changes, which the user is then told.
    pub omits_uncommitted: bool,
    /// What `run` needs, beside the plan's file and the run's id, to go on in the same way.
    pub run_options: Option<Vec<String>>,
    /// Notes for the user, which are recorded at the start.
    pub notes: Vec<String>,
    pub hooks: Option<Rc<dyn HostHooks>>,
}

impl LockedRun<'_> {
    /// Drives the run until it ends or pauses. An error means that nothing was started.
    pub async fn drive(mut self, start: StartContext) -> Result<RunOutcome> {
        let dir = self.journal.dir();
        let temp = &self.run_lock.owner.temp;
        let workers = join_workers(
            self.project,
            self.discovered.take(),
            dir,
            &self.config,
            temp,
            self.limits.jobs(),
        )
        .await?;
        let ended = self.drive_with_workers(start, workers.clone()).await;
        OptionFuture::from(workers.as_deref().map(RunWorkers::leave)).await;
        ended
    }

    async fn drive_with_workers(
        &mut self,
        start: StartContext,
        workers: Option<Rc<RunWorkers>>,
    ) -> Result<RunOutcome> {
        let stop_at = self.limits.stop_after.map(|limit| (Instant::now() + limit, limit));
        stop_at.inspect(|(moment, _)| report::stop_waiting_for_readers_at(moment.into_std()));
        let (requests, mut inbox) = mpsc::channel(16);
        let (live_activity, activity_receiver) = watch::channel(LiveActivity::default());
        let project = self.project.clone();
        let run = self.journal.dir().id.clone();
        let server = SocketServer::of_run(
            OpContext::new(project, OpCaller::OWNER).into_handler(),
            run,
            requests.clone(),
            activity_receiver,
        );
        let mut background = JoinSet::new();
        let halts = requests.clone();
        let halt = async move |halt| drop(halts.send(DispatcherMessage::Halt(halt)).await);
        if let Some(hooks) = &start.hooks {
            hooks.register(&self.journal.dir().id)?;
            let mut shutdown = hooks.shutdown();
            background.spawn_local(async move {
                if let Ok(Some(reason)) =
                    shutdown.wait_for(Option::is_some).await.map(|it| it.clone())
                {
                    halt(reason).await;
                }
            });
        } else {
            background.spawn_local(signals::forward(halt)?);
        }
        let (project, halts) = (self.project.clone(), requests.clone());
        background.spawn_local(async move {
            let reason = project.await_move().await;
            let _ = halts.send(DispatcherMessage::Halt(HaltReason::Pause { reason })).await;
        });
        background.spawn_local(ipc::serve(&self.run_lock.owner.socket(), server)?);

        OptionFuture::from(workers.as_ref().map(|it| it.recover_leases(&mut self.journal)))
            .await
            .transpose()
            .invalid_input()?;
        let secrets = self.secrets().await?;
        let history = self.recover(&start, &secrets).await?;
        let checkout = self.checkout_state().await;
        let pool = self.pool(start.hooks.as_deref())?;
        let mut events: Vec<_> = start.notes.into_iter().map(Event::note).collect();
        events.extend(notices::at_start(&self.config, &pool, self.journal.view().has_person()));
        let omitted = checkout.as_ref().filter(|_| start.omits_uncommitted);
        events.extend(omitted.and_then(|checkout| {
            notices::uncommitted_note(&self.config, self.journal.root(), checkout)
        }));
        self.journal.record_all(events)?;
        if let Some(hooks) = &start.hooks {
            hooks.on_started(
                &self.journal.dir().id,
                pool.agent_pools().map(|it| it.agent.clone()).collect(),
            );
        }

        let LoadedPlan { agents, plan, .. } = &self.config;
        let settings = DispatcherSettings {
            permissions: Arc::new(agents.permissions.clone().with_plan_rules(plan)),
            secrets: secrets.clone(),
            agents: Arc::new(agents.clone()),
            wait_quota: self.limits.wait_quota,
            stop_at,
            history,
            redo: start.redo,
            remote: self.remote.clone(),
            is_plan_only: start.only_plans,
            workers,
            live_activity: live_activity.clone(),
        };
        let stop_at = stop_at.map(|(moment, _)| moment);
        let outcome = async {
            let ending = Dispatcher::new(&mut self.journal, pool, settings, requests)
                .await?
                .drive(&mut inbox)
                .await?;
            self.finish(ending, checkout, &secrets, &mut inbox, stop_at).await
        };
        let outcome = outcome.await;
        if let Err(error) = &outcome {
            let _ = self.announce_pause(&format!("{error:#}"), &secrets, &mut inbox, stop_at).await;
        }
        if start.hooks.is_none() {
            process::kill_our_descendants();
        }
        Ok(self.build_outcome(outcome).await)
    }

    /// The secret values in the environment, in the agents' `env` and in the copied files.
    async fn secrets(&self) -> Result<Secrets> {
        let LoadedPlan { plan, agents, .. } = &self.config;
        let copied = self.repo.map(|repo| repo.secrets_in_copied_files(&plan.workspace.copy));
        let copied = OptionFuture::from(copied).await.transpose().invalid_input()?;
        Ok(agents.secrets().extended_with(copied.unwrap_or_default()))
    }

    async fn checkout_state(&self) -> Option<CheckoutState> {
        self.repo?.checkout_state().await.ok()
    }

    fn pool(&self, hooks: Option<&dyn HostHooks>) -> Result<Pool> {
        let LoadedPlan { plan, agents, .. } = &self.config;
        let location = match self.repo {
            Some(repo) => WorkspaceLocation::Git {
                repo: repo.clone(),
                worktrees: WorkspaceFactory::worktrees_folder(repo)?,
                owner: self.journal.dir().id.clone(),
            },
            None => WorkspaceLocation::SharedFolder(self.journal.root().into()),
        };
        // A planner may give a task to any agent.
        let has_goal = plan.tasks.iter().any(|task| task.is_goal());
        let named = preflight::agents_used_by(plan);
        let wanted = agents.iter().filter(|agent| has_goal || named.contains(&agent.name));
        let usable = wanted.filter(|agent| preflight::agent_problem(agent).is_none());
        let mut factory = WorkspaceFactory::new(location, self.run_lock.owner.temp.clone())?;
        factory.sandbox.close_agents_state(agents.iter());
        factory.link_program().context("cannot write in the temp folder")?;
        let has_agents = !named.is_empty() || !self.journal.schedule().authors().is_empty();
        factory.warm = WarmWorkspaces::new(&plan.workspace, has_agents).map(Rc::new);
        let shared_pool =
            hooks.map_or_else(|| SharedPool::new(self.limits.jobs(), None), HostHooks::shared_pool);
        factory.check_limit = match self.limits.check_jobs {
            Some(checks) => CheckLimit::new(Some(checks)),
            None => shared_pool.borrow().check_limit.clone(),
        };
        Ok(Pool::with_shared_pool(shared_pool, factory, usable.cloned(), self.limits.jobs()))
    }

    /// Removes the worktrees, records the closing notices and the run's last event, and pushes to the remote.
    async fn finish(
        &mut self,
        mut ending: RunEvent,
        checkout_before: Option<CheckoutState>,
        secrets: &Secrets,
        inbox: &mut mpsc::Receiver<DispatcherMessage>,
        stop_at: Option<Instant>,
    ) -> Result<()> {
        if let Some(repo) = self.repo {
            let removed =
                dispatcher::remove_worktrees(repo, &self.journal.dir().id, self.journal.schedule())
                    .await;
            let mut events =
                notices::at_end(self.project, repo, self.journal.schedule(), checkout_before)
                    .await?;
            events.extend(removed.err().map(|error| {
                Event::warning(format!("a worktree could not be removed: {error:#}"))
            }));
            self.journal.record_all(events)?;
        }
        if let Some((remote, repo)) = self.remote.as_ref().zip(self.repo) {
            let refused = dispatcher::push_branches(repo, &mut self.journal, remote).await?;
            let work = remote.refused_work().await;
            self.journal
                .record_all((!work.is_empty()).then(|| Event::warning(remote.describe(&work))))?;
            // The record is pushed with the pause, so that the next machine sees that this invocation has ended.
            if !refused.is_empty() {
                let reason = Some(remote.describe(&refused));
                ending = RunEvent::RunFinished { status: RunStatus::Paused, reason };
            }
        }
        if let RunEvent::RunFinished { status: RunStatus::Paused, reason: Some(reason) } = &ending {
            self.announce_pause(reason, secrets, inbox, stop_at).await?;
        }
        let events = dispatcher::run_on_finish(
            &self.journal,
            ending,
            &self.run_lock.owner.temp,
            secrets,
            next_halt(inbox, stop_at),
        )
        .await?;
        self.journal.record_all(events)?;
        match &self.remote {
            Some(remote) => remote.push(&[]).await.map(drop),
            None => Ok(()),
        }
    }

    /// Runs `on_wait` for a pause. One that `--stop-after` has caused needs no person.
    async fn announce_pause(
        &mut self,
        reason: &str,
        secrets: &Secrets,
        inbox: &mut mpsc::Receiver<DispatcherMessage>,
        stop_at: Option<Instant>,
    ) -> Result<()> {
        if stop_at.is_some_and(|moment| moment <= Instant::now()) {
            return Ok(());
        }
        let halt = next_halt(inbox, stop_at);
        let warning = dispatcher::announce_pause(&self.journal, reason, secrets, halt).await;
        self.journal.record_all(warning)
    }

    async fn build_outcome(&mut self, outcome: Result<()>) -> RunOutcome {
        let mut status = self.journal.status();
        if let Err(error) = outcome {
            // The stored events are valid up to here, as after a kill, so the run can be resumed.
            let reason = reason_if_moved(&self.project.root).or(Some(format!("{error:#}")));
            let _ = self.journal.record(RunEvent::RunFinished {
                status: RunStatus::Paused,
                reason: reason.clone(),
            });
            status = StatusReport {
                status: RunStatus::Paused,
                reason,
                ..StatusReport::of(self.journal.schedule(), self.journal.dir(), false)
            };
        }
        self.journal.final_flush(true).await;
        let schedule = self.journal.schedule();
        status.moved_base = self.project.moved_base(schedule).await.unwrap_or_default();
        let signal = match schedule.halt() {
            Some(HaltReason::Signal { number }) if status.status == RunStatus::Paused => {
                Some(*number)
            }
            _ => None,
        };
        let planned =
            match schedule.plan().tasks.first().and_then(|task| schedule.stored_parts(&task.id)) {
                Some(TaskParts::Planned { toml, .. }) => Some(toml.clone()),
                _ => None,
            };
        RunOutcome { status, signal, planned }
    }
}

/// Waits for a signal, or for the end of `--stop-after`. A control request that arrives meanwhile is dropped, which
/// tells its sender that the run is ending.
async fn next_halt(
    inbox: &mut mpsc::Receiver<DispatcherMessage>,
    stop_at: Option<Instant>,
) -> HaltReason {
    loop {
        tokio::select! {
            Some(request) = inbox.recv() => if let DispatcherMessage::Halt(halt) = request { return halt },
            () = process::sleep_until_optional(stop_at) => {
                return HaltReason::Pause { reason: "it reached --stop-after".into() };
            }
        }
    }
}
