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

use super::repo_cache::Cache;
use super::run_resources::Workshop;
use super::settings::Call;
use super::state::Worker;
use super::unstored_events::{Remains, bundle_of};
use crate::attempt::{self, Assignment, Surroundings};
use crate::checks::Baselines;
use crate::event::{
    AgentName, Answer, Event, Failure, FailureKind, Oid, Post, Report, Reporter, Stop, StopSignal,
    TaskEvent, digest, text,
};
use crate::pool::Seat;
use crate::process::{Log, sleep_until_some};
use crate::remote::link;
use crate::remote::wire::{Terms, ToRun, ToWorker};

pub type Link = link::Link<ToRun, ToWorker>;

/// Activity, log and transcript are sent in batches, this far apart.
const PROGRESS_GAP: Duration = Duration::from_millis(100);
const MOST_WAITING: usize = 64;

pub struct Job<'a> {
    worker: &'a Worker,
    link: &'a Link,
    lost: watch::Receiver<bool>,
    stop: watch::Sender<Stop>,
    post: watch::Sender<Post>,
    /// The commits that the run is known to have.
    known: Vec<Oid>,
    /// How many events the run has confirmed as stored.
    stored: usize,
    /// The events that it has not confirmed, each with the channel on which the attempt waits for the confirmation.
    unstored: VecDeque<(TaskEvent, Option<oneshot::Sender<()>>)>,
    /// The number given to the latest question or call.
    asked: u64,
    /// Where the run's answer to each open question or call goes, by its number.
    open: HashMap<u64, oneshot::Sender<ToWorker>>,
    /// One future for each open question or call. It yields the number, and whether the asker left without an answer.
    waiting: FuturesUnordered<LocalBoxFuture<'static, (u64, bool)>>,
    activity: Option<String>,
}

impl<'a> Job<'a> {
    pub fn new(
        worker: &'a Worker,
        link: &'a Link,
        assignment: &Assignment,
        lost: watch::Receiver<bool>,
    ) -> Self {
        Self {
            worker,
            link,
            lost,
            stop: watch::Sender::new(Stop::Nothing),
            post: watch::Sender::new(assignment.progress.post.clone()),
            known: assignment.commits(),
            stored: 0,
            unstored: VecDeque::new(),
            asked: 0,
            open: HashMap::new(),
            waiting: FuturesUnordered::new(),
            activity: None,
        }
    }

    /// Runs the attempt and returns its outcome. An error means that the worker cannot use what it was sent.
    pub async fn work(
        &mut self,
        terms: &Terms,
        agent: &AgentName,
        mut assignment: Assignment,
    ) -> Result<TaskEvent> {
        let interrupted = |failure| Ok(TaskEvent::TaskInterrupted { failure });
        let workshop = match self.workshop(terms, &assignment).await {
            Ok(workshop) => workshop,
            Err(error) => {
                return interrupted(Some(Failure { kind: FailureKind::System, ..error.into() }));
            }
        };
        if !self.fetch(&workshop, terms).await? {
            return interrupted(None);
        }
        let Some(mut seat) = self.await_seat(&workshop, agent).await? else {
            return interrupted(None);
        };
        if let Some(base) = &assignment.base {
            // For commands that name `$ORCHESTRATE_BRANCH`.
            let _ = workshop
                .cache
                .repo
                .set_ref(&format!("refs/heads/{}", assignment.branch), base)
                .await;
        }
        assignment
            .guarded
            .extend(workshop.with_pool(|pool| pool.guarded_folders()).unwrap_or_default());
        let tell = &self.worker.settings.tell;
        let name = text::line(&format!("{}/{}", assignment.run, assignment.task.id), 200);
        tell(&format!("Started {name} on {agent}."));
        let outcome = self.attempt(&workshop, terms, &assignment, &mut seat).await;
        tell(&match *self.lost.borrow() {
            true => format!(
                "Stopped {name}. Its run can fetch the work for as long as this worker runs."
            ),
            false => format!("Finished {name}."),
        });
        workshop.with_pool(|pool| pool.release(seat, false));
        if !self.unstored.is_empty() {
            let remains = Remains {
                lease: self.link.id.clone(),
                name,
                is_delivered: false,
                stored: self.stored,
                events: self.unstored.drain(..).map(|(event, _)| event).collect(),
                repo: workshop.cache.repo.clone(),
                known: self.known.clone(),
            };
            self.worker.keep_unstored(remains);
        }
        outcome
    }

    async fn workshop(&self, terms: &Terms, assignment: &Assignment) -> Result<Rc<Workshop>> {
        let worker = self.worker;
        let base = assignment.base.as_ref().context("the assignment has no base")?;
        let project = digest(format!("{} {}", terms.project, base.as_str().len()).as_bytes());
        let folder = worker.settings.home.join(&project);
        let mut caches = worker.caches.lock().await;
        if !caches.contains_key(&project) || !folder.exists() {
            caches.insert(project.clone(), Rc::new(Cache::open(&folder, base).await?));
        }
        let mut workshops = worker.workshops.borrow_mut();
        if !workshops.contains_key(&self.link.peer) {
            workshops.insert(
                self.link.peer.clone(),
                Rc::new(Workshop::open(
                    &worker.settings,
                    worker.commons.clone(),
                    caches[&project].clone(),
                    &folder,
                    &assignment.run,
                )?),
            );
        }
        let workshop = workshops[&self.link.peer].clone();
        workshop.is_dismissed.set(false);
        Ok(workshop)
    }

    /// Gets the assignment's commits into the cache. Returns false if the attempt was stopped first.
    async fn fetch(&mut self, workshop: &Workshop, terms: &Terms) -> Result<bool> {
        let Workshop { cache, is_furnished, .. } = workshop;
        let is_ready = |wanted: &[Oid]| is_furnished.get() && cache.has_all(wanted);
        if is_ready(&self.known) {
            return Ok(true);
        }
        let Some(_turn) = self.unless_stopped(cache.fetching.lock()).await? else {
            return Ok(false);
        };
        if is_ready(&self.known) {
            return Ok(true);
        }
        cache.forget_unless_ends_among(&terms.shallow_ends).await?;
        self.link
            .send(ToRun::Want { known: cache.known(), needs_furnishings: !is_furnished.get() });
        let mut lost = self.lost.clone();
        let (furnishings, bundle) = loop {
            if self.is_stopped() {
                return Ok(false);
            }
            tokio::select! {
                parcel = self.link.receive() => match parcel? {
                    (ToWorker::Commits(furnishings), bundle) => break (furnishings, bundle),
                    (note, _) => self.obey(note),
                },
                _ = lost.changed() => {}
            }
        };
        let bundle = bundle.context("no bundle came")?;
        cache.repo.read_bundle(&bundle, false).await.context("the bundle is corrupt")?;
        cache.repo.set_shallow_ends(&terms.shallow_ends).await?;
        if cache.repo.present(&self.known).await?.len() < self.known.len() {
            bail!("the bundle lacks a commit");
        }
        cache.mark_whole(&self.known).await?;
        if let Some(furnishings) = furnishings {
            let uses_it = |other: &Rc<Workshop>| {
                Rc::ptr_eq(&other.cache, cache)
                    && other.is_furnished.get()
                    && !other.is_dismissed.get()
            };
            let is_shared = self.worker.workshops.borrow().values().any(uses_it);
            cache.repo.furnish(&furnishings, is_shared).await?;
            is_furnished.set(true);
        }
        Ok(true)
    }

    /// Waits for a seat. Returns `None` if the attempt is stopped, or if this worker can no longer offer the agent.
    async fn await_seat(&mut self, workshop: &Workshop, agent: &AgentName) -> Result<Option<Seat>> {
        let worker = self.worker;
        let mut changed = self.worker.changed.subscribe();
        let is_offered = worker.settings.offered.iter().any(|offered| offered.name == *agent);
        let mut is_queued = false;
        while is_offered
            && !worker.is_draining.get()
            && worker.trouble_of(agent).is_none()
            && !self.is_stopped()
        {
            if let Some(seat) = workshop.seat(agent) {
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
        *self.lost.borrow() || *self.stop.borrow() != Stop::Nothing
    }

    /// Waits for `work` while handling the run's messages. Returns `None` if the attempt is stopped first.
    async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<Option<T>> {
        let (mut work, mut lost) = (pin!(work), self.lost.clone());
        while !self.is_stopped() {
            tokio::select! {
                result = &mut work => return Ok(Some(result)),
                parcel = self.link.receive() => self.obey(parcel?.0),
                _ = lost.changed() => {}
            }
        }
        Ok(None)
    }

    async fn attempt(
        &mut self,
        workshop: &Workshop,
        terms: &Terms,
        assignment: &Assignment,
        seat: &mut Seat,
    ) -> Result<TaskEvent> {
        let agents = &self.worker.settings.agents;
        let (reporter, mut reports) = Reporter::channel();
        let written = Arc::new(Notify::new());
        let log = || Log::in_memory(agents.secrets(), written.clone());
        let here = Surroundings {
            agents: agents.clone(),
            permissions: Arc::new(agents.permissions.clone().tightened(&terms.deny, &terms.ask)),
            profile: seat.station().map(|station| station.sandbox.commands.clone()),
            baselines: Baselines::new(seat.workplace.site()),
            reporter,
            stop: StopSignal::of(&self.stop),
            post: self.post.subscribe(),
            log: log(),
            transcript: log(),
        };
        let (line, mut calls) = mpsc::channel(16);
        let workplace = seat.workplace.temp().to_owned();
        workshop.lines.borrow_mut().insert(workplace.clone(), line);
        let mut attempt = pin!(async {
            let outcome = attempt::carry_out(assignment, seat, &here).await;
            if let Err(error) = here.baselines.close().await {
                tracing::warn!("cannot remove a worktree: {error:#}");
            }
            outcome
        });
        let mut lost = self.lost.clone();
        let mut progress_at = None;
        let mut problem = None;
        let mut has_given_up = false;
        let outcome = loop {
            let has_room = self.waiting.len() < MOST_WAITING;
            tokio::select! {
                outcome = &mut attempt => break outcome,
                Some(report) = reports.recv() => {
                    let sent = self.pass_on(report, &here, &workshop.cache, &written).await;
                    problem = problem.or(sent.err());
                }
                Some(call) = calls.recv(), if has_room => self.relay(call, &here),
                Some((call, has_gone)) = self.waiting.next() => {
                    if self.open.remove(&call).is_some() && has_gone {
                        self.link.send(ToRun::HangUp { call });
                    }
                }
                parcel = self.link.receive() => match parcel {
                    Ok((note, _)) => self.obey(note),
                    Err(error) => problem = problem.or(Some(error)),
                },
                () = written.notified(), if progress_at.is_none() => {
                    progress_at = Some(Instant::now() + PROGRESS_GAP);
                }
                () = sleep_until_some(progress_at) => {
                    // While NATS is unreachable, the logs stay in their own bounded buffers.
                    progress_at = (self.link.backlog() > 4).then(|| Instant::now() + PROGRESS_GAP);
                    if progress_at.is_none() {
                        self.send_progress(&here);
                    }
                }
                _ = lost.changed(), if !has_given_up => {}
            }
            has_given_up |= *lost.borrow() || problem.is_some();
            if has_given_up {
                // No confirmation or answer may ever come, but the attempt must still get as far as saving its work.
                self.stop.send_replace(Stop::Everything);
                self.unstored
                    .iter_mut()
                    .filter_map(|(_, stored)| stored.take())
                    .for_each(|stored| _ = stored.send(()));
                self.open.clear();
            }
        };
        workshop.lines.borrow_mut().remove(&workplace);
        self.send_progress(&here);
        problem.map_or(Ok(outcome), Err)
    }

    async fn pass_on(
        &mut self,
        report: Report,
        here: &Surroundings,
        cache: &Cache,
        written: &Notify,
    ) -> Result<()> {
        match report {
            Report::Event(Event::Task { event, .. }, stored) => {
                self.send_progress(here);
                self.report(event, stored, cache).await?;
            }
            Report::Event(Event::Run(_), stored) => _ = stored.send(()),
            Report::Question(asked, asker) => {
                let question = self.await_answer(asker, |note| match note {
                    ToWorker::Answer { answer, .. } => answer,
                    _ => Answer::NobodyAttached,
                });
                self.link.send(ToRun::Question { question, asked });
            }
            Report::Activity(_, activity) => {
                self.activity = Some(activity);
                written.notify_one();
            }
        }
        Ok(())
    }

    fn relay(&mut self, Call { folder, request, reply, .. }: Call, here: &Surroundings) {
        let call = self.await_answer(reply, |note| match note {
            ToWorker::Reply { reply, .. } => reply,
            _ => Ok(serde_json::Value::Null),
        });
        let request = here.agents.secrets().redact_json(request);
        self.link.send(ToRun::Call { call, folder, request });
    }

    async fn report(
        &mut self,
        event: TaskEvent,
        stored: oneshot::Sender<()>,
        cache: &Cache,
    ) -> Result<()> {
        self.unstored.push_back((event.clone(), Some(stored)));
        let bundle =
            bundle_of(&self.worker.node, &cache.repo, std::slice::from_ref(&event), &self.known)
                .await?;
        let work = event.work().map(|work| work.commit.clone());
        self.link.send_with(ToRun::Event(event), bundle);
        cache.mark_whole(work.as_slice()).await
    }

    /// Arranges for the run's answer to reach `asker`, and returns the number to send with the request.
    fn await_answer<T: 'static>(
        &mut self,
        mut asker: oneshot::Sender<T>,
        read: fn(ToWorker) -> T,
    ) -> u64 {
        self.asked += 1;
        let number = self.asked;
        let (sender, answer) = oneshot::channel();
        self.open.insert(number, sender);
        self.waiting.push(
            async move {
                tokio::select! {
                    answer = answer => drop(answer.map(|note| asker.send(read(note)))),
                    () = asker.closed() => return (number, true),
                }
                (number, false)
            }
            .boxed_local(),
        );
        number
    }

    fn send_progress(&mut self, here: &Surroundings) {
        let activity = self.activity.take();
        let log = here.log.take();
        let transcript = here.transcript.take();
        if activity.is_some() || !log.is_empty() || !transcript.is_empty() {
            self.link.send(ToRun::Progress { activity, log, transcript });
        }
    }

    fn obey(&mut self, note: ToWorker) {
        match note {
            ToWorker::Stored => {
                let Some((event, waiter)) = self.unstored.pop_front() else { return };
                self.stored += 1;
                self.known.extend(event.work().map(|work| work.commit.clone()));
                waiter.map(|waiter| waiter.send(()));
            }
            ToWorker::Answer { question: number, .. } | ToWorker::Reply { call: number, .. } => {
                drop(self.open.remove(&number).map(|open| open.send(note)))
            }
            ToWorker::Post(post) => drop(self.post.send_replace(*post)),
            ToWorker::Stop(level) => {
                self.stop.send_modify(|current| *current = level.max(*current))
            }
            ToWorker::Offer { .. } | ToWorker::Commits(_) | ToWorker::Recall { .. } => {}
        }
    }
}
