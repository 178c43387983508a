//! Runs many runs in the daemon's process, on one pool and one thread, and resumes them after a restart. Other threads
//! send it commands through a [`DaemonHandle`].

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::agent_pool::DaemonPool;
use crate::agents::Agent;
use crate::cluster::Nats;
use crate::daemon::{
    DaemonHandle, DaemonLock, HostCommand, RunLimits, StartRequest, stopping_error,
};
use crate::dispatcher::ControlRequest;
use crate::event::{Event, EventRecord, HaltReason, RunStatus, TaskEvent};
use crate::ids::RunId;
use crate::ipc::{self, OpCaller, OpErrorKind, SocketServer};
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::ops::OpContext;
use crate::pool::SharedPool;
use crate::project::{Project, load_schedule};
use crate::report::{RunView, format_warning, print_stderr};
use crate::runner::{self, HostHooks, Invocation, signals};
use crate::schedule::Schedule;
use crate::text;

const MAX_RUNS: usize = 64;

pub struct RunHost {
    host: Arc<DaemonHandle>,
    project: Project,
    pool: DaemonPool,
    limits: RunLimits,
    /// Set once the daemon is stopping, to the reason that its runs are given.
    shutdown: watch::Sender<Option<HaltReason>>,
    /// Each run holds a receiver while it lasts, so the receivers count the runs.
    open_runs: watch::Sender<()>,
}

impl RunHost {
    /// Returns the daemon's handle, and the future that hosts its runs. That future runs until a signal comes, and ends
    /// when every run has saved its work.
    pub fn open(
        project: &Project,
        lock: Rc<DaemonLock>,
        limits: RunLimits,
        nats: Option<Nats>,
        agents_file: Option<PathBuf>,
        socket: &Path,
    ) -> Result<(Arc<DaemonHandle>, impl Future<Output = Result<()>> + use<>)> {
        project.load_agents(agents_file.as_deref())?;
        let (host, mut commands) = DaemonHandle::open(project, agents_file.clone(), nats)?;
        let hosting = Rc::new(Self {
            host: host.clone(),
            project: project.clone(),
            pool: DaemonPool::new(project.clone(), agents_file, &limits),
            limits,
            shutdown: watch::channel(None).0,
            open_runs: watch::channel(()).0,
        });
        let mut background = JoinSet::new();
        let shutdown = hosting.shutdown.clone();
        background.spawn_local(signals::forward(async move |halt| {
            drop(shutdown.send_replace(Some(halt)))
        })?);
        let context = OpContext {
            host: Some(host.clone()),
            ..OpContext::new(project.clone(), OpCaller::OWNER)
        };
        background
            .spawn_local(ipc::serve(socket, SocketServer::of_daemon(context.into_handler()))?);
        let work = async move {
            hosting.resume_hosted().await?;
            let mut shutdown = hosting.shutdown.subscribe();
            let mut files = hosting.host.feeds.tokens.clone();
            loop {
                tokio::select! {
                    // Without its lock file, nobody could find the daemon or stop it.
                    Ok(()) = files.changed() => if lock.is_lost() {
                        print_stderr(&format_warning("the daemon's files have been removed, so it stops"));
                        let reason = "the daemon's files were removed".into();
                        hosting.shutdown.send_replace(Some(HaltReason::Pause { reason }));
                    },
                    reason = hosting.project.await_move() => {
                        print_stderr(&format_warning("the project has been moved or removed, so the daemon stops"));
                        hosting.shutdown.send_replace(Some(HaltReason::Pause { reason }));
                        break;
                    }
                    Some(command) = commands.recv() => {
                        tokio::task::spawn_local(hosting.clone().execute(command));
                    }
                    () = shutdown.wait_for(Option::is_some).map(drop) => break,
                }
            }
            drop(commands);
            hosting.open_runs.closed().await;
            background.shutdown().await;
            crate::process::kill_our_descendants();
            Ok(())
        };
        Ok((host, work))
    }

    async fn execute(self: Rc<Self>, command: HostCommand) {
        match command {
            HostCommand::Start { start, by, reply } => {
                drop(reply.send(self.start(start, by).await))
            }
            HostCommand::ListAgents { reply } => drop(reply.send(Ok(self.pool.status()))),
            HostCommand::ChangeAgent { name, change, reply } => {
                drop(reply.send(self.pool.change_agent(&name, change)))
            }
        }
    }

    /// Resumes the runs that the previous daemon was hosting when it ended.
    async fn resume_hosted(self: &Rc<Self>) -> Result<()> {
        for run in self.host.ledger.hosted_runs()? {
            match self.resume_one(&run).await {
                Err(error) if self.shutdown.borrow().is_none() => {
                    print_stderr(&format_warning(&format!("run {run} was not resumed: {error:#}")));
                    self.host.ledger.stop_hosting(&run)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn resume_one(self: &Rc<Self>, run: &RunId) -> Result<()> {
        let dir = self.project.find_run(Some(run))?;
        let schedule = load_schedule(&dir)?;
        match (schedule.ending(), schedule.halt()) {
            (None, Some(HaltReason::Cancel)) => {
                let context = OpContext::new(self.project.clone(), OpCaller::OWNER);
                context.send_control_request(&dir, &ControlRequest::Cancel { task: None }).await?;
            }
            (None | Some((RunStatus::Paused, _)), _) => {
                return self.clone().start(StartRequest::resume(run), None).await.map(drop);
            }
            // The run ended while no daemon was running.
            _ => {}
        }
        self.host.ledger.stop_hosting(run)
    }

    /// Starts or resumes a run. Returns once it is under way, or has failed to start.
    async fn start(self: Rc<Self>, mut start: StartRequest, by: Option<String>) -> Result<RunId> {
        if self.shutdown.borrow().is_some() {
            return Err(stopping_error().into());
        }
        // The limit applies only to new runs, because a run that is resumed was accepted earlier.
        if matches!(start, StartRequest::Run(_)) && self.open_runs.receiver_count() >= MAX_RUNS {
            return Err(OpErrorKind::TooMany
                .with_message(format!(
                    "the daemon has {MAX_RUNS} runs going; try again when one has ended"
                ))
                .into());
        }
        let jobs = match (start.limits_mut().jobs.map(usize::from), start.resumed_run()?) {
            (None, Some(run)) => self.host.ledger.jobs_of(&run)?,
            (jobs, _) => jobs,
        };
        *start.limits_mut() = RunLimits {
            jobs: jobs.and_then(NonZeroUsize::new).or(self.limits.jobs),
            check_jobs: start.limits_mut().check_jobs,
            ..self.limits
        };
        let open = self.open_runs.subscribe();
        let (started, mut outcome) = mpsc::channel(2);
        let hosted = Rc::new(HostedRun {
            hosting: self.clone(),
            jobs,
            by,
            run: RefCell::default(),
            started,
        });
        tokio::task::spawn_local(async move {
            let view = Box::new(HostedRunView { hosting: self.clone(), questions: Vec::new() });
            let invocation = Invocation { view, nats: None, hooks: Some(hosted.clone()) };
            let ended = runner::execute(&self.project, &start, invocation).await;
            // A run that a signal interrupted stays on the hosted list, so that the next daemon resumes it.
            if let Some(run) = hosted
                .run
                .take()
                .filter(|_| !ended.as_ref().is_ok_and(|ended| ended.signal.is_some()))
            {
                let _ = self.host.ledger.stop_hosting(&run);
            }
            match ended {
                Ok(ended) => print_stderr(&text::printable(&format!(
                    "Run {} is {}.",
                    ended.status.id,
                    ended.status.status.name()
                ))),
                Err(error) => drop(hosted.started.try_send(Err(error))),
            }
            drop(open);
        });
        // The run's task always answers, unless it panics.
        let panicked =
            || OpErrorKind::Internal.with_message("the run failed while it was starting");
        outcome.recv().await.ok_or_else(panicked)?
    }
}

/// The hooks through which one run reaches the daemon that hosts it.
struct HostedRun {
    hosting: Rc<RunHost>,
    jobs: Option<usize>,
    by: Option<String>,
    run: RefCell<Option<RunId>>,
    started: mpsc::Sender<Result<RunId>>,
}

impl HostHooks for HostedRun {
    fn shared_pool(&self) -> Rc<RefCell<SharedPool>> {
        self.hosting.pool.shared_pool.clone()
    }

    fn shutdown(&self) -> watch::Receiver<Option<HaltReason>> {
        self.hosting.shutdown.subscribe()
    }

    fn nats(&self) -> Option<Nats> {
        self.hosting.host.nats.clone()
    }

    fn started_by(&self) -> Option<String> {
        self.by.clone()
    }

    fn register(&self, run: &RunId) -> Result<()> {
        self.run.replace(Some(run.clone()));
        self.hosting.host.ledger.start_hosting(run, self.jobs)
    }

    fn on_started(&self, run: &RunId, agents: Vec<Arc<Agent>>) {
        self.hosting
            .pool
            .agents
            .borrow_mut()
            .extend(agents.into_iter().map(|agent| (agent.name.clone(), agent)));
        print_stderr(&text::printable(&format!("Run {run} is running.")));
        let _ = self.started.try_send(Ok(run.clone()));
    }
}

/// The view of a hosted run. It counts what agents spend, and it always reports that a person is attached, since one
/// may open the dashboard.
struct HostedRunView {
    hosting: Rc<RunHost>,
    /// The open permission requests. Only a control request answers them, and dropping one would count as a denial.
    questions: Vec<oneshot::Sender<PermissionAnswer>>,
}

impl RunView for HostedRunView {
    fn show(&mut self, record: &EventRecord, schedule: &Schedule) {
        if let Event::Task { task, event: TaskEvent::UsageReported { usage, .. } } = &record.event
            && let Some(agent) =
                schedule.entry(task).and_then(|entry| entry.seated_agent().cloned())
        {
            *self.hosting.pool.spent.borrow_mut().entry(agent).or_default() += *usage;
        }
    }

    fn has_person(&self) -> bool {
        true
    }

    fn ask(&mut self, _: PermissionQuestion, answer: oneshot::Sender<PermissionAnswer>) {
        self.questions.retain(|open| !open.is_closed());
        self.questions.push(answer);
    }
}
