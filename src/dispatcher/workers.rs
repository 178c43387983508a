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

use super::jobs::JobResult;
use super::{Dispatcher, Journal, SeatedTask, TaskIdentity, build_assignment};
use crate::attempt::{self, Assignment, AttemptContext};
use crate::cluster::{
    Cluster, Lease, LeaseOutcome, LeaseSettings, NatsStorageFull, RemoteOpRunner,
};
use crate::event::{Event, Failure, FailureKind, RunEvent, SeatPurpose, TaskEvent};
use crate::git::Repo;
use crate::ids::{AgentName, RunId, TaskId};
use crate::job_channel::{Reporter, StopLevel};
use crate::pool::{CheckSeatFactory, Seat};

/// How long a resumed run waits to hear from a worker that held a lease.
const WORKER_REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it then waits for that worker's events and work.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// A run's connection to its workers.
pub struct RunWorkers {
    pub cluster: Rc<Cluster>,
    repo: Repo,
    lease_settings: LeaseSettings,
    operator_for: Box<dyn Fn(TaskIdentity) -> RemoteOpRunner>,
    /// Limits how many of the workers' results are checked on this machine at once.
    check_permits: Semaphore,
    /// Idle seats with no agent, in which those results are checked.
    check_seats: RefCell<HashMap<AgentName, Vec<Seat>>>,
    /// Jobs that each wait for a lost worker to come back with what it had.
    late_result_jobs: RefCell<JoinSet<()>>,
    /// The leases that were open when the run's last owner ended, and whose worker has not answered.
    unanswered_leases: RefCell<Vec<AbandonedLease>>,
    /// The agents that a task has asked for, and that no machine offered.
    missing_agents: RefCell<BTreeSet<AgentName>>,
}

/// A lease that the run has given up on, though its worker may still send results.
struct AbandonedLease {
    task: TaskId,
    agent: Option<AgentName>,
    lease: String,
    worker: String,
    /// How many of the worker's events are recorded already.
    recorded_events: usize,
}

impl RunWorkers {
    pub fn new(
        cluster: Rc<Cluster>,
        repo: Repo,
        lease_settings: LeaseSettings,
        jobs: usize,
        operator_for: Box<dyn Fn(TaskIdentity) -> RemoteOpRunner>,
    ) -> Rc<Self> {
        let (check_seats, late_result_jobs, unanswered_leases, missing_agents) = Default::default();
        Rc::new(Self {
            cluster,
            repo,
            lease_settings,
            operator_for,
            check_permits: Semaphore::new(jobs),
            check_seats,
            late_result_jobs,
            unanswered_leases,
            missing_agents,
        })
    }

    /// Records what the workers did after the run's last owner ended, so that a turn that finished there is not paid
    /// for again. A new owner calls this.
    pub async fn recover_leases(&self, journal: &mut Journal) -> Result<()> {
        let schedule = journal.schedule();
        let open =
            schedule.entries().filter_map(|entry| Some((entry, entry.progress.lease.as_ref()?)));
        let recalls = open.map(async |(entry, lease)| {
            let (task, duty) = (&entry.task.id, lease.duty);
            let recalled = match self.cluster.wait_for_worker(&lease.id, WORKER_REPLY_TIMEOUT).await
            {
                true => timeout(
                    RECOVERY_TIMEOUT,
                    self.cluster.recover_events(
                        lease,
                        build_assignment(schedule, task, duty),
                        &self.repo,
                    ),
                )
                .await
                .ok(),
                false => None,
            };
            let recalled = match recalled {
                // Its lease stays on record, so that a later resume asks again.
                Some(Err(error)) if error.is::<NatsStorageFull>() => return Err(error),
                recalled => recalled.and_then(Result::ok),
            };
            let events = recalled.unwrap_or_else(|| {
                let (lease, worker, recorded_events) =
                    (lease.id.clone(), lease.worker.clone(), lease.events_stored);
                self.unanswered_leases.borrow_mut().push(AbandonedLease {
                    task: task.clone(),
                    agent: entry.seated_agent().cloned(),
                    lease,
                    worker,
                    recorded_events,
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

    pub(super) fn has_seat(&self, agent: &AgentName, is_local: bool) -> bool {
        if !is_local && self.cluster.unavailabilities(agent).is_empty() {
            self.missing_agents.borrow_mut().insert(agent.clone());
        }
        self.cluster.has_seat(agent)
    }

    pub async fn leave(&self) {
        self.late_result_jobs.take().shutdown().await;
        self.check_seats.take();
        self.cluster.leave().await;
    }

    /// Waits in the background for what the worker still has of a lease. That work is kept at a ref of its own, and
    /// never lands.
    fn await_late_results(
        &self,
        AbandonedLease { task, agent, lease, worker, recorded_events }: AbandonedLease,
        run: RunId,
        reporter: Reporter,
    ) {
        let cluster = self.cluster.clone();
        let repo = self.repo.clone();
        let mut late_result_jobs = self.late_result_jobs.borrow_mut();
        while late_result_jobs.try_join_next().is_some() {}
        late_result_jobs.spawn_local(async move {
            let events = cluster.recall(&lease, recorded_events, &repo).await.unwrap_or_default();
            for event in &events {
                if let TaskEvent::UsageReported { usage, .. } = *event
                    && usage.cost_usd.is_none_or(|cost| cost >= 0.0)
                {
                    let late = TaskEvent::LateUsageReported { agent: agent.clone(), usage };
                    reporter.emit(Event::task(&task, late)).await;
                }
            }
            let name = run.late_work_ref(&task, &lease);
            let work = events.iter().filter_map(TaskEvent::saved_work).next_back();
            if let Some(commit) =
                repo.existing_commits(work.map(|work| &work.commit)).await.unwrap_or_default().pop()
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
    async fn run_attempt(
        &self,
        lease: Lease,
        mut assignment: Assignment,
        context: &AttemptContext,
        identity: TaskIdentity,
        stand_in: CheckSeatFactory,
    ) -> TaskEvent {
        let task = assignment.task.id.clone();
        let emit = async |assignment: &mut Assignment, event: TaskEvent| {
            assignment.progress.apply(&event);
            context.reporter.emit(Event::task(&task, event)).await;
        };
        let base = match self.repo.merge_branches(&assignment.starts_from).await {
            Ok(base) => assignment.base.insert(base).clone(),
            Err(error) => return TaskEvent::TaskFailed { failure: error.into() },
        };
        let (id, agent) = (lease.id.clone(), lease.agent.clone());
        let worker = lease.worker.clone();
        let duty = assignment.duty;
        emit(
            &mut assignment,
            TaskEvent::TaskLeased { worker: worker.clone(), lease: id.clone(), base, duty },
        )
        .await;
        let ending = lease
            .run(
                &mut assignment,
                &self.lease_settings,
                &self.repo,
                context,
                (self.operator_for)(identity),
            )
            .await;
        drop(lease);

        let is_cut_short = match &ending {
            // In these two cases, the lease stays on record, so that the next owner recovers it.
            LeaseOutcome::Lost if context.stop.has_reached(StopLevel::Everything) => {
                return TaskEvent::TaskInterrupted { failure: None };
            }
            LeaseOutcome::Void(failure) if failure.is_machine_fault() => {
                return TaskEvent::TaskInterrupted { failure: Some(failure.clone()) };
            }
            ending => matches!(ending, LeaseOutcome::Lost | LeaseOutcome::Void(_)),
        };
        if is_cut_short {
            let recorded_events =
                assignment.progress.lease.as_ref().map_or(0, |lease| lease.events_stored);
            let abandoned = AbandonedLease {
                task: task.clone(),
                agent: Some(agent),
                lease: id,
                worker: worker.clone(),
                recorded_events,
            };
            self.await_late_results(abandoned, assignment.run.clone(), context.reporter.clone());
        }
        emit(&mut assignment, TaskEvent::LeaseEnded).await;
        match ending {
            LeaseOutcome::Outcome(outcome) => outcome,
            LeaseOutcome::ClaimedSuccess => {
                self.verify_locally(&assignment, context, stand_in).await
            }
            LeaseOutcome::Lost => TaskEvent::TaskInterrupted {
                failure: Some(Failure::new(
                    FailureKind::System,
                    format!("worker {worker} is no longer heard"),
                )),
            },
            LeaseOutcome::Void(failure) => match duty {
                SeatPurpose::Review => TaskEvent::TaskInterrupted { failure: Some(failure) },
                _ if !assignment.progress.tries.may_fix_finding(&assignment.task) => {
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
    async fn verify_locally(
        &self,
        assignment: &Assignment,
        context: &AttemptContext,
        stand_in: CheckSeatFactory,
    ) -> TaskEvent {
        context.reporter.report_activity(&assignment.task.id, "checking the worker's result");
        let Some(_permit) =
            context.stop.run_until(StopLevel::Everything, self.check_permits.acquire()).await
        else {
            return TaskEvent::TaskInterrupted { failure: None };
        };
        let idle = self.check_seats.borrow_mut().get_mut(stand_in.agent()).and_then(Vec::pop);
        let mut seat = idle.unwrap_or_else(|| stand_in.seat());
        let outcome = attempt::run_attempt(assignment, &mut seat, context).await;
        self.check_seats.borrow_mut().entry(stand_in.agent().clone()).or_default().push(seat);
        outcome
    }
}

impl Dispatcher<'_> {
    /// Leases a seat on a worker, or returns `None` if the task should run on this machine. A task goes back to the
    /// worker that has its session. Otherwise a local seat is preferred.
    pub(super) fn lease_for(
        &self,
        assignment: &Assignment,
        agent: Option<&AgentName>,
    ) -> Option<Lease> {
        let cluster = &self.settings.workers.as_ref()?.cluster;
        let agent = agent?;
        let session =
            assignment.progress.session.as_ref().filter(|session| {
                session.agent == *agent && assignment.duty != SeatPurpose::Review
            });
        let with_session =
            session.and_then(|session| cluster.lease(agent, Some(session.worker.as_ref()?)));
        with_session
            .or_else(|| (!self.pool.has_seat(Some(agent))).then(|| cluster.lease(agent, None))?)
    }

    /// Calls back a task that is queued on a worker, if it could have a seat elsewhere.
    pub(super) fn recall_queued(&self) {
        let Some(workers) = &self.settings.workers else { return };
        for task in workers.cluster.queued() {
            let Some(SeatedTask { agent: Some(agent), stop, .. }) = self.seated.get(&task) else {
                continue;
            };
            if self.pool.has_seat(Some(agent)) || workers.cluster.has_free_seat(agent) {
                stop.send_modify(|level| *level = StopLevel::Turns.max(*level));
            }
        }
    }

    pub(super) fn start_on_worker(
        &mut self,
        lease: Lease,
        assignment: Assignment,
        context: AttemptContext,
    ) {
        let workers = self.settings.workers.clone().expect("a lease comes from the workers");
        let task = assignment.task.id.clone();
        let stand_in = self.pool.check_seat_factory(&lease.agent, &self.settings.agents);
        let identity = self.identity_of(&task).expect("the task is seated");
        self.jobs.spawn_local(async move {
            let outcome =
                workers.run_attempt(lease, assignment, &context, identity, stand_in).await;
            JobResult::Attempt { task, seat: None, outcome }
        });
    }

    /// Records the cluster's warnings and the agents that no worker offers, and starts to wait for unanswered leases.
    pub(super) fn record_worker_changes(&mut self) -> Result<()> {
        let Some(workers) = self.settings.workers.clone() else { return Ok(()) };
        for lease in workers.unanswered_leases.take() {
            workers.await_late_results(lease, self.journal.dir().id.clone(), self.reporter.clone());
        }
        let mut agents = workers.missing_agents.borrow().clone();
        agents.retain(|agent| workers.cluster.unavailabilities(agent).is_empty());
        if workers.missing_agents.replace(agents.clone()).len() > agents.len() {
            self.no_agent_since = None;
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
