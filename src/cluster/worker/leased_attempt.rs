//! The worker's side of one lease: fetches the commits, waits for a seat, runs the ordinary `attempt`, and forwards
//! its events, questions and logs to the run. `incoming_link` calls it.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::repo_cache::RepoCache;
use super::run_resources::RunResources;
use super::settings::SeatCall;
use super::state::Worker;
use super::unstored_events::{UnstoredEvents, bundle_work};
use crate::attempt::{self, Assignment, AttemptContext};
use crate::checks::Baselines;
use crate::cluster::link;
use crate::cluster::wire::{LeaseSettings, ToRun, ToWorker};
use crate::event::{Event, Failure, FailureKind, TaskEvent};
use crate::ids::{AgentName, Oid, short_hash};
use crate::job_channel::{JobReport, PermissionAnswer, Reporter, StopLevel, StopSignal};
use crate::pool::Seat;
use crate::process::{Log, sleep_until_optional};
use crate::progress::TaskMailbox;
use crate::text;

pub type RunLink = link::NodeLink<ToRun, ToWorker>;

/// Activity, log and transcript are sent in batches, this far apart.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_OPEN_CALLS: usize = 64;

pub struct LeasedAttempt<'a> {
    worker: &'a Worker,
    link: &'a RunLink,
    lost: watch::Receiver<bool>,
    stop: watch::Sender<StopLevel>,
    mail: watch::Sender<TaskMailbox>,
    /// The commits that the run is known to have.
    known: Vec<Oid>,
    /// How many events the run has confirmed as stored.
    stored: usize,
    /// The events that it has not confirmed, each with the channel on which the attempt waits for the confirmation.
    unstored: VecDeque<(TaskEvent, Option<oneshot::Sender<()>>)>,
    /// The number given to the latest question or call.
    last_request_number: u64,
    /// Where the run's answer to each open question or call goes, by its number.
    open_requests: HashMap<u64, oneshot::Sender<ToWorker>>,
    /// One future for each open question or call. It yields the number, and whether the asker left without an answer.
    waiting: FuturesUnordered<LocalBoxFuture<'static, (u64, bool)>>,
    activity: Option<String>,
}

impl<'a> LeasedAttempt<'a> {
    pub fn new(
        worker: &'a Worker,
        link: &'a RunLink,
        assignment: &Assignment,
        lost: watch::Receiver<bool>,
    ) -> Self {
        Self {
            worker,
            link,
            lost,
            stop: watch::Sender::new(StopLevel::Nothing),
            mail: watch::Sender::new(assignment.progress.mailbox.clone()),
            known: assignment.required_commits(),
            stored: 0,
            unstored: VecDeque::new(),
            last_request_number: 0,
            open_requests: HashMap::new(),
            waiting: FuturesUnordered::new(),
            activity: None,
        }
    }

    /// Runs the attempt and returns its outcome. An error means that the worker cannot use what it was sent.
    pub async fn run(
        &mut self,
        lease_settings: &LeaseSettings,
        agent: &AgentName,
        mut assignment: Assignment,
    ) -> Result<TaskEvent> {
        let interrupted = |failure| Ok(TaskEvent::TaskInterrupted { failure });
        let resources = match self.open_resources(lease_settings, &assignment).await {
            Ok(resources) => resources,
            Err(error) => {
                return interrupted(Some(Failure { kind: FailureKind::System, ..error.into() }));
            }
        };
        if !self.fetch(&resources, lease_settings).await? {
            return interrupted(None);
        }
        let Some(mut seat) = self.wait_for_seat(&resources, agent).await? else {
            return interrupted(None);
        };
        if let Some(base) = &assignment.base {
            // For commands that name `$ORCHESTRATE_BRANCH`.
            let _ = resources
                .cache
                .repo
                .set_ref(&format!("refs/heads/{}", assignment.branch), base)
                .await;
        }
        assignment
            .guarded
            .extend(resources.with_pool(|pool| pool.guarded_folders()).unwrap_or_default());
        let print_status = &self.worker.settings.print_status;
        let name = text::one_line(&format!("{}/{}", assignment.run, assignment.task.id), 200);
        print_status(&format!("Started {name} on {agent}."));
        let outcome = self.run_in_seat(&resources, lease_settings, &assignment, &mut seat).await;
        print_status(&match *self.lost.borrow() {
            true => format!(
                "Stopped {name}. Its run can fetch the work for as long as this worker runs."
            ),
            false => format!("Finished {name}."),
        });
        resources.with_pool(|pool| pool.release(seat, false));
        if !self.unstored.is_empty() {
            let unstored_events = UnstoredEvents {
                lease: self.link.id.clone(),
                name,
                is_delivered: false,
                stored: self.stored,
                events: self.unstored.drain(..).map(|(event, _)| event).collect(),
                repo: resources.cache.repo.clone(),
                known: self.known.clone(),
            };
            self.worker.keep_unstored(unstored_events);
        }
        outcome
    }

    async fn open_resources(
        &self,
        lease_settings: &LeaseSettings,
        assignment: &Assignment,
    ) -> Result<Rc<RunResources>> {
        let worker = self.worker;
        let base = assignment.base.as_ref().context("the assignment has no base")?;
        let project =
            short_hash(format!("{} {}", lease_settings.project, base.as_str().len()).as_bytes());
        let folder = worker.settings.home.join(&project);
        let mut caches = worker.caches.lock().await;
        if !caches.contains_key(&project) || !folder.exists() {
            caches.insert(project.clone(), Rc::new(RepoCache::open(&folder, base).await?));
        }
        let mut runs = worker.runs.borrow_mut();
        if !runs.contains_key(&self.link.peer) {
            runs.insert(
                self.link.peer.clone(),
                Rc::new(RunResources::open(
                    &worker.settings,
                    worker.shared_pool.clone(),
                    caches[&project].clone(),
                    &assignment.run,
                )?),
            );
        }
        let resources = runs[&self.link.peer].clone();
        resources.has_run_ended.set(false);
        Ok(resources)
    }

    /// Gets the assignment's commits into the cache. Returns false if the attempt was stopped first.
    async fn fetch(
        &mut self,
        resources: &RunResources,
        lease_settings: &LeaseSettings,
    ) -> Result<bool> {
        let RunResources { cache, has_refs_and_ignores, .. } = resources;
        let is_ready = |wanted: &[Oid]| has_refs_and_ignores.get() && cache.has_all(wanted);
        if is_ready(&self.known) {
            return Ok(true);
        }
        let Some(_fetching) = self.unless_stopped(cache.fetching.lock()).await? else {
            return Ok(false);
        };
        if is_ready(&self.known) {
            return Ok(true);
        }
        cache.reset_if_shallow_ends_differ(&lease_settings.shallow_ends).await?;
        self.link.send(ToRun::WantCommits {
            known: cache.known(),
            needs_refs_and_ignores: !has_refs_and_ignores.get(),
        });
        let mut lost = self.lost.clone();
        let (refs_and_ignores, bundle) = loop {
            if self.is_stopped() {
                return Ok(false);
            }
            tokio::select! {
                received = self.link.receive() => match received? {
                    (ToWorker::Commits(refs_and_ignores), bundle) => break (refs_and_ignores, bundle),
                    (message, _) => self.handle_message(message),
                },
                _ = lost.changed() => {}
            }
        };
        let bundle = bundle.context("no bundle came")?;
        cache.repo.read_bundle(&bundle, false).await.context("the bundle is corrupt")?;
        cache.repo.set_shallow_boundary(&lease_settings.shallow_ends).await?;
        if cache.repo.existing_commits(&self.known).await?.len() < self.known.len() {
            bail!("the bundle lacks a commit");
        }
        cache.mark_complete(&self.known).await?;
        if let Some(refs_and_ignores) = refs_and_ignores {
            let uses_it = |other: &Rc<RunResources>| {
                Rc::ptr_eq(&other.cache, cache)
                    && other.has_refs_and_ignores.get()
                    && !other.has_run_ended.get()
            };
            let is_shared = self.worker.runs.borrow().values().any(uses_it);
            cache.repo.install_refs_and_ignores(&refs_and_ignores, is_shared).await?;
            has_refs_and_ignores.set(true);
        }
        Ok(true)
    }

    /// Waits for a seat. Returns `None` if the attempt is stopped, or if this worker can no longer offer the agent.
    async fn wait_for_seat(
        &mut self,
        resources: &RunResources,
        agent: &AgentName,
    ) -> Result<Option<Seat>> {
        let worker = self.worker;
        let mut changed = self.worker.changed.subscribe();
        let is_offered = worker.settings.offered.iter().any(|offered| offered.name == *agent);
        let mut is_queued = false;
        while is_offered
            && !worker.is_draining.get()
            && worker.unavailability_of(agent).is_none()
            && !self.is_stopped()
        {
            if let Some(seat) = resources.seat(agent) {
                if is_queued {
                    self.link.send(ToRun::Seat { is_queued: false });
                }
                return Ok(Some(seat));
            }
            if !std::mem::replace(&mut is_queued, true) {
                self.link.send(ToRun::Seat { is_queued });
            }
            self.unless_stopped(changed.changed()).await?;
        }
        Ok(None)
    }

    fn is_stopped(&self) -> bool {
        *self.lost.borrow() || *self.stop.borrow() != StopLevel::Nothing
    }

    /// Waits for `work` while handling the run's messages. Returns `None` if the attempt is stopped first.
    async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<Option<T>> {
        let (mut work, mut lost) = (pin!(work), self.lost.clone());
        while !self.is_stopped() {
            tokio::select! {
                result = &mut work => return Ok(Some(result)),
                received = self.link.receive() => self.handle_message(received?.0),
                _ = lost.changed() => {}
            }
        }
        Ok(None)
    }

    async fn run_in_seat(
        &mut self,
        resources: &RunResources,
        lease_settings: &LeaseSettings,
        assignment: &Assignment,
        seat: &mut Seat,
    ) -> Result<TaskEvent> {
        let agents = &self.worker.settings.agents;
        let (reporter, mut reports) = Reporter::channel();
        let written = Arc::new(Notify::new());
        let log = || Log::in_memory(agents.secrets(), written.clone());
        let context = AttemptContext {
            place: None,
            agents: agents.clone(),
            permissions: Arc::new(
                agents.permissions.clone().with_rules(&lease_settings.deny, &lease_settings.ask),
            ),
            profile: seat.agent_pool().map(|agent_pool| agent_pool.sandbox.command_profile.clone()),
            baselines: Baselines::new(seat.workspace.factory(), None),
            reporter,
            stop: StopSignal::subscribe(&self.stop),
            mailbox: self.mail.subscribe(),
            log: log(),
            transcript: log(),
        };
        let (call_sender, mut calls) = mpsc::channel(16);
        let workspace_temp = seat.workspace.temp().to_owned();
        resources.call_routes.borrow_mut().insert(workspace_temp.clone(), call_sender);
        let mut attempt = pin!(async {
            let outcome = attempt::run_attempt(assignment, seat, &context).await;
            if let Err(error) = context.baselines.close().await {
                tracing::warn!("cannot remove a worktree: {error:#}");
            }
            outcome
        });
        let mut lost = self.lost.clone();
        let mut progress_at = None;
        let mut problem = None;
        let mut has_given_up = false;
        let outcome = loop {
            let can_take_call = self.waiting.len() < MAX_OPEN_CALLS;
            tokio::select! {
                outcome = &mut attempt => break outcome,
                Some(report) = reports.recv() => {
                    let sent = self.forward_report(report, &context, &resources.cache, &written).await;
                    problem = problem.or(sent.err());
                }
                Some(call) = calls.recv(), if can_take_call => self.forward_call(call, &context),
                Some((call, has_gone)) = self.waiting.next() => {
                    if self.open_requests.remove(&call).is_some() && has_gone {
                        self.link.send(ToRun::HangUp { call });
                    }
                }
                received = self.link.receive() => match received {
                    Ok((message, _)) => self.handle_message(message),
                    Err(error) => problem = problem.or(Some(error)),
                },
                () = written.notified(), if progress_at.is_none() => {
                    progress_at = Some(Instant::now() + PROGRESS_INTERVAL);
                }
                () = sleep_until_optional(progress_at) => {
                    // While NATS is unreachable, the logs stay in their own bounded buffers.
                    progress_at = (self.link.backlog() > 4).then(|| Instant::now() + PROGRESS_INTERVAL);
                    if progress_at.is_none() {
                        self.send_progress(&context);
                    }
                }
                _ = lost.changed(), if !has_given_up => {}
            }
            has_given_up |= *lost.borrow() || problem.is_some();
            if has_given_up {
                // No confirmation or answer may ever come, but the attempt must still get as far as saving its work.
                self.stop.send_replace(StopLevel::Everything);
                self.unstored
                    .iter_mut()
                    .filter_map(|(_, stored)| stored.take())
                    .for_each(|stored| _ = stored.send(()));
                self.open_requests.clear();
            }
        };
        resources.call_routes.borrow_mut().remove(&workspace_temp);
        self.send_progress(&context);
        problem.map_or(Ok(outcome), Err)
    }

    async fn forward_report(
        &mut self,
        report: JobReport,
        context: &AttemptContext,
        cache: &RepoCache,
        written: &Notify,
    ) -> Result<()> {
        match report {
            JobReport::Event(Event::Task { event, .. }, stored) => {
                self.send_progress(context);
                self.forward_event(event, stored, cache).await?;
            }
            JobReport::Event(Event::Run(_), stored) => _ = stored.send(()),
            JobReport::Question(asked, asker) => {
                let question = self.register_request(asker, |message| match message {
                    ToWorker::Answer { answer, .. } => answer,
                    _ => PermissionAnswer::NobodyAttached,
                });
                self.link.send(ToRun::Question { question, asked });
            }
            JobReport::Activity(_, activity) => {
                self.activity = Some(activity);
                written.notify_one();
            }
        }
        Ok(())
    }

    fn forward_call(
        &mut self,
        SeatCall { folder, request, reply, .. }: SeatCall,
        context: &AttemptContext,
    ) {
        let call = self.register_request(reply, |message| match message {
            ToWorker::Reply { reply, .. } => reply,
            _ => Ok(serde_json::Value::Null),
        });
        let request = context.agents.secrets().redact_json(request);
        self.link.send(ToRun::Call { call, folder, request });
    }

    async fn forward_event(
        &mut self,
        event: TaskEvent,
        stored: oneshot::Sender<()>,
        cache: &RepoCache,
    ) -> Result<()> {
        self.unstored.push_back((event.clone(), Some(stored)));
        let bundle =
            bundle_work(&self.worker.node, &cache.repo, std::slice::from_ref(&event), &self.known)
                .await?;
        let work = event.saved_work().map(|work| work.commit.clone());
        self.link.send_with(ToRun::Event(event), bundle);
        cache.mark_complete(work.as_slice()).await
    }

    /// Arranges for the run's answer to reach `asker`, and returns the number to send with the request.
    fn register_request<T: 'static>(
        &mut self,
        mut asker: oneshot::Sender<T>,
        read: fn(ToWorker) -> T,
    ) -> u64 {
        self.last_request_number += 1;
        let number = self.last_request_number;
        let (sender, answer) = oneshot::channel();
        self.open_requests.insert(number, sender);
        self.waiting.push(
            async move {
                tokio::select! {
                    answer = answer => drop(answer.map(|message| asker.send(read(message)))),
                    () = asker.closed() => return (number, true),
                }
                (number, false)
            }
            .boxed_local(),
        );
        number
    }

    fn send_progress(&mut self, context: &AttemptContext) {
        let activity = self.activity.take();
        let log = context.log.take();
        let transcript = context.transcript.take();
        if activity.is_some() || !log.is_empty() || !transcript.is_empty() {
            self.link.send(ToRun::Progress { activity, log, transcript });
        }
    }

    fn handle_message(&mut self, message: ToWorker) {
        match message {
            ToWorker::Stored => {
                let Some((event, waiter)) = self.unstored.pop_front() else { return };
                self.stored += 1;
                self.known.extend(event.saved_work().map(|work| work.commit.clone()));
                waiter.map(|waiter| waiter.send(()));
            }
            ToWorker::Answer { question: number, .. } | ToWorker::Reply { call: number, .. } => {
                drop(self.open_requests.remove(&number).map(|open| open.send(message)))
            }
            ToWorker::Mail(mailbox) => drop(self.mail.send_replace(*mailbox)),
            ToWorker::Stop(level) => {
                self.stop.send_modify(|current| *current = level.max(*current))
            }
            ToWorker::Offer { .. } | ToWorker::Commits(_) | ToWorker::Recall { .. } => {}
        }
    }
}
