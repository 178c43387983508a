//! The run's side of one attempt on a worker: sends the assignment, validates and records the worker's events, and
//! answers its requests. `dispatcher` runs a lease in place of a local attempt.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::{AbortHandle, LocalBoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tempfile::TempPath;
use tokio::sync::watch;
use tokio::time::Instant;

use super::link::NodeLink;
use super::membership::Cluster;
use super::validate;
use super::wire::{LeaseSettings, RemoteOpError, ToRun, ToWorker};
use crate::attempt::{Assignment, AttemptContext};
use crate::event::{Event, Failure, SeatPurpose, TaskEvent};
use crate::git::Repo;
use crate::ids::AgentName;
use crate::job_channel::{PermissionQuestion, StopLevel};
use crate::process::sleep_until_optional;
use crate::progress::TaskMailbox;

/// How long a worker that is told to stop has to save its work and send it.
const STOP_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a worker gets no task after an interruption. By then its next heartbeat has said what is wrong.
const BASE_BACKOFF: Duration = Duration::from_millis(300);
const MAX_OPEN_CALLS: usize = 64;

/// Runs an operation of `ops` on behalf of the task. It takes the folder that the task works in, and the request.
pub type RemoteOpRunner =
    Box<dyn Fn(PathBuf, Value) -> LocalBoxFuture<'static, Result<Value, RemoteOpError>>>;

/// A seat on a worker. It is free again when this is dropped.
pub struct Lease {
    pub(super) cluster: Rc<Cluster>,
    pub(super) node: String,
    pub id: String,
    pub worker: String,
    pub agent: AgentName,
    /// The worker's name for the agent. It differs if `agent` names a pod that no worker had when the plan was read.
    pub(super) offered: AgentName,
}

/// How an attempt on a worker ended.
pub enum LeaseOutcome {
    /// The worker reports success. We have its work, but have not checked it yet.
    ClaimedSuccess,
    /// Any other result, as the event to record.
    Outcome(TaskEvent),
    /// The worker's heartbeats stopped, or it did not stop in time.
    Lost,
    /// One side sent something that the other cannot use, so the attempt is void.
    Void(Failure),
}

/// The state of the message exchange with the worker during one lease.
struct LeaseExchange<'a> {
    lease: &'a Lease,
    link: NodeLink<ToWorker, ToRun>,
    repo: &'a Repo,
    /// Each event that is recorded is also applied to this assignment's progress.
    assignment: &'a mut Assignment,
    context: &'a AttemptContext,
    run_op: RemoteOpRunner,
    mail: watch::Receiver<TaskMailbox>,
    answers: FuturesUnordered<LocalBoxFuture<'a, Option<ToWorker>>>,
    calls: HashMap<u64, AbortHandle>,
}

impl Cluster {
    /// Leases a seat on the named worker, even a busy one. With no name, it chooses the least loaded worker.
    pub fn lease(self: &Rc<Self>, agent: &AgentName, worker: Option<&str>) -> Option<Lease> {
        let mut known_workers = self.known_workers.borrow_mut();
        let now = Instant::now();
        let chosen = worker.map_or_else(
            || known_workers.pick(agent, now),
            |name| known_workers.named(name, agent, now),
        )?;
        let node = chosen.status.node.clone();
        let worker = chosen.status.name.clone();
        let offered = chosen.offered_agent(agent)?.name.clone();
        let id = format!("{node}-{:012x}", fastrand::u64(..1 << 48));
        known_workers.0.get_mut(&node)?.leases.insert(id.clone(), (offered.clone(), now));
        self.used_nodes.borrow_mut().insert(node.clone());
        Some(Lease { cluster: self.clone(), id, node, worker, agent: agent.clone(), offered })
    }
}

impl Lease {
    /// Runs the attempt on the worker until it ends. `assignment.base` must be set.
    pub async fn run(
        &self,
        assignment: &mut Assignment,
        lease_settings: &LeaseSettings,
        repo: &Repo,
        context: &AttemptContext,
        run_op: RemoteOpRunner,
    ) -> LeaseOutcome {
        let link = self.cluster.node.link(&self.id, &self.node);
        let is_review = assignment.duty == SeatPurpose::Review;
        link.send(ToWorker::Offer {
            lease_settings: lease_settings.clone(),
            agent: self.offered.clone(),
            assignment: Box::new(assignment.clone()),
        });
        let mail = context.mailbox.clone();
        let answers = FuturesUnordered::new();
        let calls = HashMap::new();
        let mut exchange = LeaseExchange {
            lease: self,
            link,
            repo,
            assignment,
            context,
            run_op,
            mail,
            answers,
            calls,
        };
        let outcome = exchange.run().await.unwrap_or_else(|problem| {
            let void = format!("the attempt on worker {} is void", self.worker);
            LeaseOutcome::Void(problem.context(void).into())
        });
        let (backoff, fault) = match &outcome {
            LeaseOutcome::Outcome(TaskEvent::TaskInterrupted { failure: Some(failure) })
                if failure.is_internal() =>
            {
                (Duration::from_secs(60), Some(failure.clone()))
            }
            // The worker may be busier than its heartbeat says, so the task must not go straight back to it.
            _ if self.cluster.queued.borrow().contains_key(&self.id) => (10 * BASE_BACKOFF, None),
            LeaseOutcome::Outcome(TaskEvent::TaskInterrupted { .. }) | LeaseOutcome::Lost => {
                (BASE_BACKOFF, None)
            }
            // An author's retry limit bounds void attempts. A review has no such limit, so the worker is marked faulty.
            LeaseOutcome::Void(failure) => (10 * BASE_BACKOFF, is_review.then(|| failure.clone())),
            _ => (Duration::ZERO, None),
        };
        if let Some(worker) = self.cluster.known_workers.borrow_mut().0.get_mut(&self.node) {
            worker.backoff_until =
                worker.backoff_until.max((!backoff.is_zero()).then(|| Instant::now() + backoff));
            worker.fault = fault;
        }
        outcome
    }

    fn is_active(&self) -> bool {
        self.cluster
            .known_workers
            .borrow()
            .0
            .get(&self.node)
            .is_some_and(|worker| worker.leases.contains_key(&self.id))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.cluster
            .known_workers
            .borrow_mut()
            .0
            .get_mut(&self.node)
            .map(|worker| worker.leases.remove(&self.id));
        self.cluster.queued.borrow_mut().remove(&self.id);
        self.cluster.changed.send_replace(());
    }
}

impl LeaseExchange<'_> {
    async fn run(&mut self) -> Result<LeaseOutcome> {
        let mut changes = self.lease.cluster.changes();
        let mut stop_sent = StopLevel::Nothing;
        let mut deadline = None;
        changes.mark_changed();
        loop {
            let next_stop = if stop_sent == StopLevel::Nothing {
                StopLevel::Turns
            } else {
                StopLevel::Everything
            };
            tokio::select! {
                biased;
                () = self.context.stop.reached(next_stop), if stop_sent != StopLevel::Everything => {
                    stop_sent = next_stop;
                    self.link.send(ToWorker::Stop(stop_sent));
                    deadline = (stop_sent == StopLevel::Everything).then(|| Instant::now() + STOP_TIMEOUT);
                }
                () = sleep_until_optional(deadline) => return Ok(LeaseOutcome::Lost),
                received = self.link.receive() => {
                    let (message, bundle) = received?;
                    if let Some(outcome) = self.handle_message(message, bundle).await? {
                        return Ok(outcome);
                    }
                }
                Some(answer) = self.answers.next() => {
                    answer.into_iter().for_each(|answer| self.send(answer));
                }
                Ok(()) = self.mail.changed() => self.send_mail(),
                _ = changes.changed() => if !self.lease.is_active() { return Ok(LeaseOutcome::Lost) },
            }
        }
    }

    /// Sends a message, preceded by any new mail. An attempt relies on its mail being as recent as any other message.
    fn send(&mut self, message: ToWorker) {
        if self.mail.has_changed().unwrap_or(false) {
            self.send_mail();
        }
        self.link.send(message);
    }

    fn send_mail(&mut self) {
        self.link.send(ToWorker::Mail(self.mail.borrow_and_update().clone().into()));
    }

    async fn handle_message(
        &mut self,
        message: ToRun,
        bundle: Option<TempPath>,
    ) -> Result<Option<LeaseOutcome>> {
        let context = self.context;
        let task = self.assignment.task.id.clone();
        let worker = &self.lease.worker;
        match message {
            ToRun::WantCommits { known, needs_refs_and_ignores } => {
                let refs_and_ignores =
                    match self.assignment.base.as_ref().filter(|_| needs_refs_and_ignores) {
                        Some(base) => Some(self.repo.refs_and_ignores(base).await?),
                        None => None,
                    };
                // An annotated tag is an object of its own.
                let tags = refs_and_ignores.iter().flat_map(|it| it.refs.values().cloned());
                let tags: Vec<_> = tags.collect();
                let known = &known[..known.len().min(100)];
                let bundle = self.lease.cluster.node.temp_file()?;
                self.repo
                    .write_bundle(&bundle, &self.assignment.required_commits(), &tags, known)
                    .await?;
                self.link.send_with(ToWorker::Commits(refs_and_ignores), Some(bundle));
            }
            ToRun::Seat { is_queued: true } => {
                context
                    .reporter
                    .report_activity(&task, format!("waiting for a seat on worker {worker}"));
                let session = self.assignment.progress.session.as_ref();
                let has_session_there = self.assignment.duty != SeatPurpose::Review
                    && session.is_some_and(|session| session.worker.as_ref() == Some(worker));
                if !has_session_there {
                    self.lease.cluster.queued.borrow_mut().insert(self.lease.id.clone(), task);
                    self.lease.cluster.changed.send_replace(());
                }
            }
            ToRun::Seat { is_queued: false } => {
                self.lease.cluster.queued.borrow_mut().remove(&self.lease.id);
            }
            ToRun::Event(event) => {
                let event = validate::event(event, self.assignment, worker)?;
                import_bundle(self.repo, bundle).await?;
                set_work_ref(self.repo, &event).await?;
                if self.assignment.duty != SeatPurpose::Review {
                    self.assignment.progress.apply(&event);
                }
                context.reporter.emit(Event::task(&task, event)).await;
                self.send(ToWorker::Stored);
            }
            ToRun::Question { .. } | ToRun::Call { .. }
                if self.answers.len() >= 2 * MAX_OPEN_CALLS =>
            {
                return Err(anyhow!("it asks too much at once"));
            }
            ToRun::Question { question, asked } => {
                let asking =
                    context.reporter.ask(PermissionQuestion { task, request: None, ..asked });
                self.start_answer(
                    question,
                    asking.map(move |answer| ToWorker::Answer { question, answer }).boxed_local(),
                );
            }
            ToRun::Call { call, folder, request } => {
                let calling = (self.run_op)(folder, request);
                self.start_answer(
                    call,
                    calling.map(move |reply| ToWorker::Reply { call, reply }).boxed_local(),
                );
            }
            ToRun::HangUp { call } => self.calls.remove(&call).iter().for_each(AbortHandle::abort),
            ToRun::Progress { activity, log, transcript } => {
                activity
                    .into_iter()
                    .for_each(|activity| context.reporter.report_activity(&task, activity));
                for (file, text) in [(&context.log, log), (&context.transcript, transcript)]
                    .into_iter()
                    .filter(|(_, text)| !text.is_empty())
                {
                    file.write(&text);
                }
            }
            ToRun::Outcome(outcome) => {
                return Ok(Some(
                    validate::outcome(outcome, self.assignment, worker)?
                        .map_or(LeaseOutcome::ClaimedSuccess, LeaseOutcome::Outcome),
                ));
            }
            ToRun::Unreadable(problem) => {
                return Err(anyhow!("it cannot read what it was sent: {problem}"));
            }
            ToRun::UnstoredEvents(_) => {}
        }
        Ok(None)
    }
}

impl<'a> LeaseExchange<'a> {
    fn start_answer(&mut self, number: u64, answer: LocalBoxFuture<'a, ToWorker>) {
        if self.answers.is_empty() {
            self.calls.clear();
        }
        let (answer, handle) = abortable(answer);
        self.calls.insert(number, handle);
        self.answers.push(answer.map(Result::ok).boxed_local());
    }
}

pub(super) async fn import_bundle(repo: &Repo, bundle: Option<TempPath>) -> Result<()> {
    match bundle {
        Some(bundle) => repo
            .read_bundle(&bundle, true)
            .await
            .context("its bundle is corrupt, or git takes a file in it for unsafe"),
        None => Ok(()),
    }
}

/// Points the ref of the event's saved work at its commit, if the event has any.
pub(super) async fn set_work_ref(repo: &Repo, event: &TaskEvent) -> Result<()> {
    let Some(work) = event.saved_work() else { return Ok(()) };
    ensure!(!repo.existing_commits([&work.commit]).await?.is_empty(), "its bundle lacks the work");
    repo.set_ref(&work.r#ref, &work.commit).await
}
