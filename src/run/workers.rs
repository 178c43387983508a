//! Runs attempts on workers: chooses which tasks go there, checks their results again on this machine, and recovers
//! what is left of a lease that ended badly. `runner` creates the [`Workers`], and `jobs` starts the attempts.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::jobs::Finished;
use super::{Badge, Journal, Run, Seated, assignment};
use crate::attempt::{self, Assignment, Surroundings};
use crate::event::{
    AgentName, Duty, Event, Failure, FailureKind, Reporter, RunEvent, RunId, Stop, TaskEvent,
    TaskId,
};
use crate::git::Repo;
use crate::pool::{Seat, StandIn};
use crate::remote::{Cluster, Ending, Lease, NoRoom, Operator, Terms};

/// How long a resumed run waits to hear from a worker that held a lease.
const ROLL_CALL: Duration = Duration::from_secs(3);
/// How long it then waits for that worker's events and work.
const RECALL: Duration = Duration::from_secs(60);

/// A run's connection to its workers.
pub struct Workers {
    pub cluster: Rc<Cluster>,
    repo: Repo,
    terms: Terms,
    operator_for: Box<dyn Fn(Badge) -> Operator>,
    /// Limits how many of the workers' results are checked on this machine at once.
    checks: Semaphore,
    /// Idle seats with no agent, in which those results are checked.
    checkers: RefCell<HashMap<AgentName, Vec<Seat>>>,
    /// Jobs that each wait for a lost worker to come back with what it had.
    latecomers: RefCell<JoinSet<()>>,
    /// The leases that were open when the run's last owner ended, and whose worker has not answered.
    unheard: RefCell<Vec<Superseded>>,
    /// The agents that a task has asked for, and that no machine offered.
    missed: RefCell<BTreeSet<AgentName>>,
}

/// A lease that the run has given up on, though its worker may still send results.
struct Superseded {
    task: TaskId,
    lease: String,
    worker: String,
    /// How many of the worker's events are recorded already.
    heard: usize,
}

impl Workers {
    pub fn new(
        cluster: Rc<Cluster>,
        repo: Repo,
        terms: Terms,
        jobs: usize,
        operator_for: Box<dyn Fn(Badge) -> Operator>,
    ) -> Rc<Self> {
        let (checkers, latecomers, unheard, missed) = Default::default();
        Rc::new(Self {
            cluster,
            repo,
            terms,
            operator_for,
            checks: Semaphore::new(jobs),
            checkers,
            latecomers,
            unheard,
            missed,
        })
    }

    /// Records what the workers did after the run's last owner ended, so that a turn that finished there is not paid
    /// for again. A new owner calls this.
    pub async fn take_back(&self, journal: &mut Journal) -> Result<()> {
        let schedule = journal.schedule();
        let open =
            schedule.entries().filter_map(|entry| Some((entry, entry.progress.lease.as_ref()?)));
        let recalls = open.map(async |(entry, lease)| {
            let (task, duty) = (&entry.task.id, lease.duty);
            let recalled = match self.cluster.hears_from(&lease.id, ROLL_CALL).await {
                true => timeout(
                    RECALL,
                    self.cluster.take_back(lease, assignment(schedule, task, duty), &self.repo),
                )
                .await
                .ok(),
                false => None,
            };
            let recalled = match recalled {
                // Its lease stays on record, so that a later resume asks again.
                Some(Err(error)) if error.is::<NoRoom>() => return Err(error),
                recalled => recalled.and_then(Result::ok),
            };
            let events = recalled.unwrap_or_else(|| {
                let (lease, worker, heard) = (lease.id.clone(), lease.worker.clone(), lease.heard);
                self.unheard.borrow_mut().push(Superseded {
                    task: task.clone(),
                    lease,
                    worker,
                    heard,
                });
                Vec::new()
            });
            let events = events.into_iter().chain([TaskEvent::LeaseEnded]);
            Ok(events.map(|event| Event::task(task, event)).collect::<Vec<_>>())
        });
        let recalled = futures_util::future::join_all(recalls).await;
        journal.record_all(recalled.iter().flatten().flatten().cloned())?;
        recalled.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    pub(super) fn has_seat(&self, agent: &AgentName, is_here: bool) -> bool {
        if !is_here && self.cluster.outlooks(agent).is_empty() {
            self.missed.borrow_mut().insert(agent.clone());
        }
        self.cluster.has_seat(agent)
    }

    pub async fn leave(&self) {
        self.latecomers.take().shutdown().await;
        self.checkers.take();
        self.cluster.leave().await;
    }

    /// Waits in the background for what the worker still has of a lease. That work is kept at a ref of its own, and
    /// never lands.
    fn await_latecomer(
        &self,
        Superseded { task, lease, worker, heard }: Superseded,
        run: RunId,
        reporter: Reporter,
    ) {
        let cluster = self.cluster.clone();
        let repo = self.repo.clone();
        let mut latecomers = self.latecomers.borrow_mut();
        while latecomers.try_join_next().is_some() {}
        latecomers.spawn_local(async move {
            let events = cluster.recall(&lease, heard, &repo).await.unwrap_or_default();
            for event in &events {
                if let TaskEvent::UsageReported { usage, .. } = *event
                    && usage.cost_usd.is_none_or(|cost| cost >= 0.0)
                {
                    reporter.emit(Event::task(&task, TaskEvent::LateUsageReported { usage })).await;
                }
            }
            let name = run.late_ref(&task, &lease);
            let work = events.iter().filter_map(TaskEvent::work).next_back();
            if let Some(commit) =
                repo.present(work.map(|work| &work.commit)).await.unwrap_or_default().pop()
                && repo.set_ref(&name, &commit).await.is_ok()
            {
                let note = format!(
                    "worker {worker} sent work on `{task}` after its lease had ended. \
                     It will not land, and is kept at {name}"
                );
                reporter.emit(Event::warning(note)).await;
            }
        });
    }

    /// Runs an attempt on the worker that granted `lease`, and returns its outcome.
    async fn carry_out(
        &self,
        lease: Lease,
        mut assignment: Assignment,
        here: &Surroundings,
        badge: Badge,
        stand_in: StandIn,
    ) -> TaskEvent {
        let task = assignment.task.id.clone();
        let emit = async |assignment: &mut Assignment, event: TaskEvent| {
            assignment.progress.apply(&event);
            here.reporter.emit(Event::task(&task, event)).await;
        };
        let base = match self.repo.join(&assignment.starts_from).await {
            Ok(base) => assignment.base.insert(base).clone(),
            Err(error) => return TaskEvent::TaskFailed { failure: error.into() },
        };
        let id = lease.id.clone();
        let worker = lease.worker.clone();
        let duty = assignment.duty;
        emit(
            &mut assignment,
            TaskEvent::TaskLeased { worker: worker.clone(), lease: id.clone(), base, duty },
        )
        .await;
        let ending = lease
            .carry_out(&mut assignment, &self.terms, &self.repo, here, (self.operator_for)(badge))
            .await;
        drop(lease);

        let is_cut_short = match &ending {
            // In these two cases, the lease stays on record, so that the next owner recovers it.
            Ending::Lost if here.stop.has_reached(Stop::Everything) => {
                return TaskEvent::TaskInterrupted { failure: None };
            }
            Ending::Spoiled(failure) if failure.is_machines_fault() => {
                return TaskEvent::TaskInterrupted { failure: Some(failure.clone()) };
            }
            ending => matches!(ending, Ending::Lost | Ending::Spoiled(_)),
        };
        if is_cut_short {
            let heard = assignment.progress.lease.as_ref().map_or(0, |lease| lease.heard);
            let superseded =
                Superseded { task: task.clone(), lease: id, worker: worker.clone(), heard };
            self.await_latecomer(superseded, assignment.run.clone(), here.reporter.clone());
        }
        emit(&mut assignment, TaskEvent::LeaseEnded).await;
        match ending {
            Ending::Outcome(outcome) => outcome,
            Ending::Claimed => self.confirm(&assignment, here, stand_in).await,
            Ending::Lost => TaskEvent::TaskInterrupted {
                failure: Some(Failure::new(
                    FailureKind::System,
                    format!("worker {worker} is no longer heard"),
                )),
            },
            Ending::Spoiled(failure) => match duty {
                Duty::Review => TaskEvent::TaskInterrupted { failure: Some(failure) },
                _ if !assignment.progress.may_try_again(&assignment.task) => {
                    TaskEvent::TaskFailed { failure }
                }
                _ => {
                    emit(&mut assignment, TaskEvent::FindingRaised { failure }).await;
                    TaskEvent::TaskInterrupted { failure: None }
                }
            },
        }
    }

    /// Audits and checks the work here, as if its turn had just ended. A finding goes back to its author.
    async fn confirm(
        &self,
        assignment: &Assignment,
        here: &Surroundings,
        stand_in: StandIn,
    ) -> TaskEvent {
        here.reporter.activity(&assignment.task.id, "checking the worker's result");
        let Some(_turn) = here.stop.unless(Stop::Everything, self.checks.acquire()).await else {
            return TaskEvent::TaskInterrupted { failure: None };
        };
        let warm = self.checkers.borrow_mut().get_mut(stand_in.agent()).and_then(Vec::pop);
        let mut seat = warm.unwrap_or_else(|| stand_in.seat());
        let outcome = attempt::carry_out(assignment, &mut seat, here).await;
        self.checkers.borrow_mut().entry(stand_in.agent().clone()).or_default().push(seat);
        outcome
    }
}

impl Run<'_> {
    /// Leases a seat on a worker, or returns `None` if the task should run on this machine. A task goes back to the
    /// worker that has its session. Otherwise a local seat is preferred.
    pub(super) fn lease_for(
        &self,
        assignment: &Assignment,
        agent: Option<&AgentName>,
    ) -> Option<Lease> {
        let cluster = &self.settings.workers.as_ref()?.cluster;
        let agent = agent?;
        let session = assignment
            .progress
            .session
            .as_ref()
            .filter(|session| session.agent == *agent && assignment.duty != Duty::Review);
        let at_home =
            session.and_then(|session| cluster.lease(agent, Some(session.worker.as_ref()?)));
        at_home
            .or_else(|| (!self.pool.has_seat(Some(agent))).then(|| cluster.lease(agent, None))?)
    }

    /// Calls back a task that is queued on a worker, if it could have a seat elsewhere.
    pub(super) fn recall_queued(&self) {
        let Some(workers) = &self.settings.workers else { return };
        for task in workers.cluster.queued() {
            let Some(Seated { agent: Some(agent), stop, .. }) = self.seated.get(&task) else {
                continue;
            };
            if self.pool.has_seat(Some(agent)) || workers.cluster.has_free_seat(agent) {
                stop.send_modify(|level| *level = Stop::Turns.max(*level));
            }
        }
    }

    pub(super) fn start_elsewhere(
        &mut self,
        lease: Lease,
        assignment: Assignment,
        here: Surroundings,
    ) {
        let workers = self.settings.workers.clone().expect("a lease comes from the workers");
        let task = assignment.task.id.clone();
        let stand_in = self.pool.stand_in(&lease.agent, &self.settings.agents);
        let badge = self.badge_of(&task).expect("the task is seated");
        self.jobs.spawn_local(async move {
            let outcome = workers.carry_out(lease, assignment, &here, badge, stand_in).await;
            Finished::Attempt { task, seat: None, outcome }
        });
    }

    /// Records the cluster's warnings and the agents that no worker offers, and starts to wait for unanswered leases.
    pub(super) fn heed_workers(&mut self) -> Result<()> {
        let Some(workers) = self.settings.workers.clone() else { return Ok(()) };
        for lease in workers.unheard.take() {
            workers.await_latecomer(lease, self.journal.dir().id.clone(), self.reporter.clone());
        }
        let mut agents = workers.missed.borrow().clone();
        agents.retain(|agent| workers.cluster.outlooks(agent).is_empty());
        if workers.missed.replace(agents.clone()).len() > agents.len() {
            self.starved_since = None;
        }
        let awaited = (agents != *self.journal.schedule().awaited_agents())
            .then(|| RunEvent::AgentsAwaited { agents }.into());
        let events: Vec<_> = workers
            .cluster
            .take_warnings()
            .into_iter()
            .map(Event::warning)
            .chain(awaited)
            .collect();
        if events.is_empty() { Ok(()) } else { self.record(events) }
    }
}
