//! One lease, from the worker's side: the same attempt as on any seat, with its reports carried to the run.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tempfile::TempPath;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::super::link::{self, Parcel};
use super::super::wire::{Terms, ToRun, ToWorker};
use super::{Cache, Call, Holding, Worker, Workshop};
use crate::attempt::{self, Assignment, Surroundings};
use crate::event::{
    AgentName, Answer, Event, Failure, FailureKind, Oid, Post, Report, Reporter, Stop, StopSignal,
    TaskEvent, digest, text,
};
use crate::git::Repo;
use crate::pool::Seat;
use crate::process::Log;

type Link = link::Link<ToRun, ToWorker>;

const MOST_REMAINS: usize = 256;
/// What is said and logged is sent in batches, this far apart.
const PROGRESS_GAP: Duration = Duration::from_millis(100);
/// How long the last notes of a lease wait for NATS to come back.
const LAST_WORDS: Duration = Duration::from_secs(600);

/// The events of a lease that its run has not stored.
pub struct Remains {
    lease: String,
    /// How many came before them.
    stored: usize,
    events: Vec<TaskEvent>,
    repo: Repo,
    /// What the run is known to have.
    known: Vec<Oid>,
}

/// Does what the first note of a link asks for.
pub async fn answer(worker: &Worker, link: Link) {
    let opening = timeout(LAST_WORDS, link.receive()).await.unwrap_or_else(|late| Err(late.into()));
    match opening {
        Ok((ToWorker::Offer { terms, agent, assignment }, _)) => {
            let (is_lost, lost) = watch::channel(false);
            let holding = Holding {
                run: link.peer.clone(),
                agent: agent.clone(),
                renewed_at: Instant::now(),
                is_lost,
                is_over: false,
            };
            worker.leases.borrow_mut().insert(link.id.clone(), holding);
            worker.changed.send_replace(());
            let mut job = Job::new(worker, &link, &assignment, lost);
            let last = job.work(&terms, &agent, *assignment).await;
            link.send(last_note(last));
            worker
                .leases
                .borrow_mut()
                .get_mut(&link.id)
                .into_iter()
                .for_each(|holding| holding.is_over = true);
            worker.changed.send_replace(());
        }
        Ok((ToWorker::Recall { lease, heard }, _)) => {
            let (events, bundle) = give_back(worker, &lease, heard).await.unwrap_or_default();
            link.send_with(ToRun::Remains(events), bundle);
        }
        Ok(_) => {}
        Err(problem) => link.send(ToRun::Spoiled(format!("{problem:#}"))),
    }
    see_off(worker, &link).await;
    worker.leases.borrow_mut().remove(&link.id);
}

/// Waits for NATS to take a link's last notes. A run that has gone takes none, and must not keep a worker from leaving.
async fn see_off(worker: &Worker, link: &Link) {
    let (began, mut changed, mut hopeless_since) =
        (Instant::now(), worker.changed.subscribe(), None);
    loop {
        let is_no_outage = worker.is_draining.get() || worker.node.bus.is_connected();
        hopeless_since = is_no_outage.then(|| hopeless_since.unwrap_or_else(Instant::now));
        let grace = 10 * worker.patience().min(Duration::from_secs(6));
        tokio::select! {
            () = link.flush() => return,
            () = sleep_until(hopeless_since.map_or(began + LAST_WORDS, |since| since + grace)) => return,
            _ = changed.changed() => {}
        }
    }
}

/// This machine's full disk is no fault of the bundle, and costs its task no retry.
fn last_note(outcome: Result<TaskEvent>) -> ToRun {
    match outcome.map_err(Failure::from) {
        Ok(outcome) => ToRun::Outcome(outcome),
        Err(failure) if failure.is_machines_fault() => {
            ToRun::Outcome(TaskEvent::TaskInterrupted { failure: Some(failure) })
        }
        Err(failure) => ToRun::Spoiled(failure.message),
    }
}

async fn give_back(worker: &Worker, lease: &str, heard: usize) -> Result<Parcel<Vec<TaskEvent>>> {
    worker.leases.borrow().get(lease).inspect(|holding| holding.give_up());
    let is_over = |(): &()| worker.leases.borrow().get(lease).is_none_or(|holding| holding.is_over);
    worker.changed.subscribe().wait_for(is_over).await?;
    let (events, repo, known) = {
        let remains = worker.remains.borrow();
        let Remains { stored, events, repo, known, .. } =
            remains.iter().find(|it| it.lease == lease).context("nothing is left of it")?;
        // A run that has lost what it once stored could not make sense of the rest.
        let skipped = heard.checked_sub(*stored).context("the run knows too little")?;
        (events.iter().skip(skipped).cloned().collect::<Vec<_>>(), repo.clone(), known.clone())
    };
    let bundle = bundle_of(worker, &repo, &events, &known).await?;
    Ok((events, bundle))
}

async fn bundle_of(
    worker: &Worker,
    repo: &Repo,
    events: &[TaskEvent],
    known: &[Oid],
) -> Result<Option<TempPath>> {
    let commits: Vec<_> =
        events.iter().filter_map(TaskEvent::work).map(|work| work.commit.clone()).collect();
    if commits.is_empty() {
        return Ok(None);
    }
    let bundle = worker.node.temp_file()?;
    repo.write_bundle(&bundle, &commits, known).await.map(|()| Some(bundle))
}

struct Job<'a> {
    worker: &'a Worker,
    link: &'a Link,
    lost: watch::Receiver<bool>,
    stop: watch::Sender<Stop>,
    post: watch::Sender<Post>,
    /// The commits that the run is known to have.
    known: Vec<Oid>,
    /// How many events the run has stored, and the rest, each with whoever waits for that.
    stored: usize,
    unstored: VecDeque<(TaskEvent, Option<oneshot::Sender<()>>)>,
    /// Numbers the questions and calls.
    asked: u64,
    /// Each takes the run's answer to one of them.
    open: HashMap<u64, oneshot::Sender<ToWorker>>,
    /// Each gives a number when its asker has been answered or has gone, and says which.
    waiting: FuturesUnordered<LocalBoxFuture<'static, (u64, bool)>>,
    activity: Option<String>,
}

impl<'a> Job<'a> {
    fn new(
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

    /// Gives the outcome. An error means that what it was sent is of no use.
    async fn work(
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
        if !self.fetch(&workshop.cache, terms).await? {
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
        let (tell, name) = (
            &self.worker.settings.tell,
            text::line(&format!("{}/{}", assignment.run, assignment.task.id), 200),
        );
        tell(&format!("Started {name} on {agent}."));
        let outcome = self.attempt(&workshop, terms, &assignment, &mut seat).await;
        tell(&match *self.lost.borrow() {
            true => format!("Stopped {name}, and saved its work for its run."),
            false => format!("Finished {name}."),
        });
        workshop.with_pool(|pool| pool.release(seat, false));
        if !self.unstored.is_empty() {
            let (events, repo) = (
                self.unstored.drain(..).map(|(event, _)| event).collect(),
                workshop.cache.repo.clone(),
            );
            let mut remains = self.worker.remains.borrow_mut();
            remains.truncate(MOST_REMAINS);
            remains.push_front(Remains {
                lease: self.link.id.clone(),
                stored: self.stored,
                events,
                repo,
                known: self.known.clone(),
            });
        }
        outcome
    }

    async fn workshop(&self, terms: &Terms, assignment: &Assignment) -> Result<Rc<Workshop>> {
        let (worker, base) =
            (self.worker, assignment.base.as_ref().context("the assignment has no base")?);
        let project = digest(format!("{} {}", terms.project, base.as_str().len()).as_bytes());
        let (folder, mut caches) =
            (worker.settings.home.join(&project), worker.caches.lock().await);
        if !caches.contains_key(&project) || !folder.exists() {
            caches.insert(project.clone(), Rc::new(Cache::open(&folder, base).await?));
        }
        let mut workshops = worker.workshops.borrow_mut();
        if !workshops.contains_key(&self.link.peer) {
            workshops.insert(
                self.link.peer.clone(),
                Rc::new(Workshop::open(
                    worker,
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

    /// Says whether the cache has the assignment's commits, or else the attempt was called off.
    async fn fetch(&mut self, cache: &Cache, terms: &Terms) -> Result<bool> {
        if cache.has_all(&self.known) {
            return Ok(true);
        }
        let Some(_turn) = self.unless_stopped(cache.fetching.lock()).await? else {
            return Ok(false);
        };
        if !cache.has_all(&self.known) {
            self.link.send(ToRun::Want { known: cache.known() });
            let bundle = loop {
                let mut lost = self.lost.clone();
                tokio::select! {
                    parcel = self.link.receive() => match parcel? {
                        (ToWorker::Commits, bundle) => break bundle.context("no bundle came")?,
                        (note, _) => self.obey(note),
                    },
                    _ = lost.wait_for(|is_lost| *is_lost) => return Ok(false),
                }
            };
            cache.repo.read_bundle(&bundle, false).await.context("the bundle is corrupt")?;
            cache.repo.add_shallow_ends(&terms.shallow_ends).await?;
            if cache.repo.present(&self.known).await?.len() < self.known.len() {
                bail!("the bundle lacks a commit");
            }
            cache.mark_whole(&self.known).await?;
        }
        Ok(true)
    }

    /// `None` if this worker will not give one after all.
    async fn await_seat(&mut self, workshop: &Workshop, agent: &AgentName) -> Result<Option<Seat>> {
        let (worker, mut changed) = (self.worker, self.worker.changed.subscribe());
        let is_offered = worker.settings.offered.iter().any(|offered| offered.name == *agent);
        while is_offered
            && !worker.is_draining.get()
            && worker.trouble_of(agent).is_none()
            && !self.is_stopped()
        {
            if let Some(seat) = workshop.seat(agent) {
                return Ok(Some(seat));
            }
            self.unless_stopped(changed.changed()).await?;
        }
        Ok(None)
    }

    fn is_stopped(&self) -> bool {
        *self.lost.borrow() || *self.stop.borrow() != Stop::Nothing
    }

    /// Listens to the run meanwhile.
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
        let (agents, (reporter, mut reports), written) =
            (&self.worker.settings.agents, Reporter::channel(), Arc::new(Notify::new()));
        let log = || Log::in_memory(agents.secrets(), written.clone());
        let here = Surroundings {
            agents: agents.clone(),
            permissions: Arc::new(agents.permissions.clone().tightened(&terms.deny, &terms.ask)),
            writable: seat.station().and_then(|station| station.sandbox.commands.clone()),
            reporter,
            stop: StopSignal::of(&self.stop),
            post: self.post.subscribe(),
            log: log(),
            transcript: log(),
        };
        let ((line, mut calls), workplace) = (mpsc::channel(16), seat.workplace.temp().to_owned());
        workshop.lines.borrow_mut().insert(workplace.clone(), line);
        let (mut attempt, mut lost) =
            (pin!(attempt::carry_out(assignment, seat, &here)), self.lost.clone());
        let (mut progress_at, mut problem, mut has_given_up) = (None, None, false);
        let outcome = loop {
            tokio::select! {
                outcome = &mut attempt => break outcome,
                Some(report) = reports.recv() => match report {
                    Report::Event(Event::Task { event, .. }, stored) => {
                        self.send_progress(&here);
                        problem = problem.or(self.report(event, stored, &workshop.cache).await.err());
                    }
                    Report::Event(Event::Run(_), stored) => { let _ = stored.send(()); },
                    Report::Question(asked, answer) => {
                        let question = self.await_answer(answer, |note| if let ToWorker::Answer { answer, .. } = note { answer } else { Answer::NobodyAttached });
                        self.link.send(ToRun::Question { question, asked });
                    }
                    Report::Activity(_, activity) => {
                        self.activity = Some(activity);
                        written.notify_one();
                    }
                },
                Some(Call { folder, request, reply, .. }) = calls.recv(), if self.waiting.len() < 64 => {
                    let call = self.await_answer(reply, |note| if let ToWorker::Reply { reply, .. } = note { reply } else { Ok(serde_json::Value::Null) });
                    self.link.send(ToRun::Call { call, folder, request: agents.secrets().redact_json(request) });
                }
                Some((call, has_gone)) = self.waiting.next() => if self.open.remove(&call).is_some() && has_gone {
                    self.link.send(ToRun::HangUp { call });
                },
                parcel = self.link.receive() => match parcel {
                    Ok((note, _)) => self.obey(note),
                    Err(error) => problem = problem.or(Some(error)),
                },
                () = written.notified(), if progress_at.is_none() => progress_at = Some(Instant::now() + PROGRESS_GAP),
                () = sleep_until(progress_at.unwrap_or_else(Instant::now)), if progress_at.is_some() => {
                    // While NATS is away, the logs wait in their own bounded buffers.
                    progress_at = (self.link.backlog() > 4).then(|| Instant::now() + PROGRESS_GAP);
                    if progress_at.is_none() {
                        self.send_progress(&here);
                    }
                }
                _ = lost.changed(), if !has_given_up => {}
            }
            has_given_up |= *lost.borrow() || problem.is_some();
            if has_given_up {
                // Nobody may confirm or answer, and the attempt must still get as far as saving its work.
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

    async fn report(
        &mut self,
        event: TaskEvent,
        stored: oneshot::Sender<()>,
        cache: &Cache,
    ) -> Result<()> {
        self.unstored.push_back((event.clone(), Some(stored)));
        let bundle =
            bundle_of(self.worker, &cache.repo, std::slice::from_ref(&event), &self.known).await?;
        let work = event.work().map(|work| work.commit.clone());
        self.link.send_with(ToRun::Event(event), bundle);
        cache.mark_whole(work.as_slice()).await
    }

    /// Gives the number under which the run's answer will reach `asker`.
    fn await_answer<T: 'static>(
        &mut self,
        mut asker: oneshot::Sender<T>,
        read: fn(ToWorker) -> T,
    ) -> u64 {
        self.asked += 1;
        let (number, (sender, answer)) = (self.asked, oneshot::channel());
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
        let (activity, log, transcript) =
            (self.activity.take(), here.log.take(), here.transcript.take());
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
            ToWorker::Offer { .. } | ToWorker::Commits | ToWorker::Recall { .. } => {}
        }
    }
}
