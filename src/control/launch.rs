//! Owns a run in this process, from recovery to its last event.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{preflight, socket};
use crate::config::{Config, Otherwise};
use crate::event::{Event, Halt, Origin, RunEvent, RunStatus, text};
use crate::git::{CheckoutState, Repo};
use crate::pool::{Pool, Site};
use crate::process;
use crate::report::{self, Status};
use crate::run::{self, Journal, Request, Run, Settings};
use crate::store::{Ownership, replace_file};

/// The limits of one invocation.
pub struct Limits {
    pub jobs: usize,
    pub wait_quota: Duration,
    pub stop_after: Option<Duration>,
}

pub struct Ended {
    pub status: Status,
    /// The signal that interrupted the run, if one did.
    pub signal: Option<u8>,
}

pub(super) struct Launch<'a> {
    pub repo: &'a Repo,
    pub ownership: Ownership,
    pub journal: Journal,
    pub config: Config,
    pub limits: Limits,
    /// To tell the user at the start.
    pub notes: Vec<String>,
}

impl Launch<'_> {
    /// `origin` is given for a new run. An error means that nothing was started.
    pub async fn go(
        mut self,
        origin: Option<Origin>,
        retry: bool,
        warn_of_uncommitted: bool,
    ) -> Result<Ended> {
        let stop_at = self.limits.stop_after.map(|limit| (Instant::now() + limit, limit));
        let (requests, mut inbox) = mpsc::channel(16);
        let mut helpers = JoinSet::new();
        helpers.spawn_local(forward_signals(requests.clone())?);
        helpers.spawn_local(socket::serve(&self.ownership.owner.socket(), requests)?);

        let is_new = origin.is_some();
        self.take_over(origin, retry).await?;
        let checkout = self.repo.checkout_state().await.ok();
        let pool = self.pool()?;
        self.announce(&pool, checkout.as_ref().filter(|_| is_new && warn_of_uncommitted))?;

        let Config { agents, plan, .. } = &self.config;
        let permissions = Arc::new(agents.permissions.clone().tightened_by(plan));
        let settings = Settings {
            permissions,
            secrets: agents.secrets(),
            wait_quota: self.limits.wait_quota,
            stop_at,
        };
        let outcome = async {
            let ending =
                Run::new(&mut self.journal, pool, settings).await?.drive(&mut inbox).await?;
            self.wrap_up(ending, checkout).await
        };
        let outcome = outcome.await;
        process::kill_our_descendants();

        let mut status = self.journal.status();
        if let Err(error) = outcome {
            // The record is sound up to here, as after a kill.
            let reason = Some(format!("{error:#}"));
            let _ = self.journal.record(RunEvent::RunFinished {
                status: RunStatus::Paused,
                reason: reason.clone(),
            });
            status = Status { status: RunStatus::Paused, reason, ..self.journal.status() };
        }
        self.journal.flush();
        let signal = match self.journal.schedule().halt() {
            Some(Halt::Signal { number }) if status.status == RunStatus::Paused => Some(*number),
            _ => None,
        };
        Ok(Ended { status, signal })
    }

    async fn take_over(&mut self, origin: Option<Origin>, retry: bool) -> Result<()> {
        let (repo, journal) = (self.repo, &mut self.journal);
        let Config { plan, plan_file, agents } = &self.config;
        if let Some((_, text)) = &agents.file {
            replace_file(&journal.dir().agents_copy(), text.as_bytes())
                .context("cannot store the agents file")?;
        }
        let agents_file = agents.file.as_ref().map(|(path, _)| path.clone());
        let loaded = RunEvent::PlanLoaded {
            plan: Arc::new(plan.clone()),
            plan_file: plan_file.clone(),
            agents_file,
        };
        let history = match origin {
            Some(origin) => {
                journal.record_all([RunEvent::RunStarted(origin).into(), loaded.into()])?;
                run::restore_branch(repo, journal).await?
            }
            None => {
                run::salvage(repo, journal).await?;
                let history = run::restore_branch(repo, journal).await?;
                journal.record_all([RunEvent::RunResumed { retry }.into(), loaded.into()])?;
                history
            }
        };
        run::adopt_landings(journal, history)?;
        run::remove_worktrees(repo, &journal.dir().id, journal.schedule()).await?;
        journal.flush();
        Ok(())
    }

    fn pool(&self) -> Result<Pool> {
        let Config { plan, agents, .. } = &self.config;
        let worktrees = Site::worktrees_of(self.repo, &self.journal.dir().id)?;
        let site =
            Site { repo: self.repo.clone(), worktrees, temp: self.ownership.owner.temp.clone() };
        let problems = preflight::agent_problems(plan, agents);
        let usable =
            preflight::agents_of(plan).into_iter().filter(|name| !problems.contains_key(name));
        Ok(Pool::new(site, usable.filter_map(|name| agents.get(name).cloned()), self.limits.jobs))
    }

    /// Says what confines each agent, and what the user might wrongly assume.
    fn announce(&mut self, pool: &Pool, checkout: Option<&CheckoutState>) -> Result<()> {
        let Config { plan, agents, .. } = &self.config;
        let mut events: Vec<_> = self.notes.drain(..).map(Event::note).collect();
        let asks_in_vain =
            agents.permissions.otherwise != Otherwise::Allow && !self.journal.view().has_person();
        for station in preflight::agents_of(plan).into_iter().filter_map(|name| pool.station(name))
        {
            let mut note = format!("agent {}: {}", station.agent.name, station.sandbox.describe());
            if asks_in_vain && !station.sandbox.confines_agent() {
                note +=
                    "; nobody is attached, so commands outside `allow` and `verify` will be denied";
            }
            events.push(Event::note(note));
        }
        events.extend(preflight::agent_problems(plan, agents).into_values().map(Event::warning));
        events.extend(report::unchecked_warning(plan).map(Event::warning));

        let own_files = [Some(&self.config.plan_file), agents.file.as_ref().map(|(path, _)| path)];
        let is_work = |path: &&str| !own_files.contains(&Some(&self.repo.root().join(path)));
        let uncommitted: Vec<_> =
            checkout.iter().flat_map(|state| state.uncommitted()).filter(is_work).collect();
        if !uncommitted.is_empty() {
            let files = text::list(uncommitted, 5);
            events.push(Event::note(format!("tasks cannot see your uncommitted changes ({files}); --include-dirty takes them along")));
        }
        self.journal.record_all(events)
    }

    async fn wrap_up(
        &mut self,
        ending: Event,
        checkout_before: Option<CheckoutState>,
    ) -> Result<()> {
        let (repo, origin) = (self.repo, self.journal.origin().clone());
        let mut events = Vec::new();
        if let Err(error) = run::remove_worktrees(repo, &origin.run, self.journal.schedule()).await
        {
            events.push(Event::warning(format!("a worktree could not be removed: {error:#}")));
        }
        if let Some((before, after)) = checkout_before.zip(repo.checkout_state().await.ok()) {
            let changed = after.changes_since(&before);
            if !changed.is_empty() {
                let changed = text::list(changed, 10);
                events.push(Event::warning(format!(
                    "your checkout changed during the run, by you or by an agent: {changed}"
                )));
            }
        }
        if let Some(source) = &origin.source_branch
            && let (Some(moved_to), Some(tip)) =
                (repo.branch_tip(source).await?, repo.branch_tip(&origin.branch).await?)
            && moved_to != origin.source_commit
            && !repo.is_ancestor(&moved_to, &tip).await?
        {
            events.push(Event::warning(format!("{source} has moved on since the run started; the checks did not see its new commits")));
        }
        self.journal.record_all(events.into_iter().chain([ending]))
    }
}

/// The first signal stops the run politely. The second kills everything at once.
fn forward_signals(requests: mpsc::Sender<Request>) -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    };
    Ok(async move {
        let number: u8 = next().await;
        let _ = requests.send(Request::Halt(Halt::Signal { number })).await;
        let number = next().await;
        process::kill_our_descendants();
        std::process::exit(128 + i32::from(number));
    })
}
