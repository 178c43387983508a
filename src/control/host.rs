//! Many runs in one process, on one pool. They live on the thread that hosts them; a [`Host`] reaches them from any other.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::daemon::Tenure;
use super::feed::Feeds;
use super::follow::schedule_of;
use super::launch::Lodging;
use super::ops::{Resume, Start};
use super::socket::{self, Switchboard};
use super::{Caller, Desk, Limits, Project, Refusal, signals, tokens};
use crate::config::Agent;
use crate::event::{
    AgentName, Answer, Event, Halt, Question, Record, RunId, RunStatus, TaskEvent, Usage, text,
};
use crate::pool::Commons;
use crate::remote::Nats;
use crate::report::{View, comment, warning};
use crate::run::Order;
use crate::schedule::Schedule;
use crate::store::Ledger;

const MOST_RUNS: usize = 64;

type Job = Box<dyn FnOnce(Rc<Hosting>) -> LocalBoxFuture<'static, ()> + Send>;

pub struct Host {
    pub(super) ledger: Ledger,
    pub(super) owners_hash: String,
    /// For the runs that name none.
    pub(super) agents_file: Option<PathBuf>,
    pub(super) nats: Option<Nats>,
    pub feeds: Feeds,
    jobs: mpsc::Sender<Job>,
    /// The requests with an id that are being answered.
    turns: std::sync::Mutex<HashMap<String, Weak<Mutex<()>>>>,
}

pub struct Hosting {
    pub host: Arc<Host>,
    pub(super) project: Project,
    pub(super) commons: Rc<RefCell<Commons>>,
    /// Each agent as a run last defined it, and what it has spent since the daemon started.
    pub(super) agents: RefCell<BTreeMap<AgentName, Arc<Agent>>>,
    pub(super) spent: RefCell<HashMap<AgentName, Usage>>,
    limits: Limits,
    closing: watch::Sender<Option<Halt>>,
    /// Each run holds a receiver while it lasts.
    open_runs: watch::Sender<()>,
}

impl Host {
    /// `work` is carried out even if its caller stops waiting.
    pub(super) async fn call<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        work: impl FnOnce(Rc<Hosting>) -> F + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(|hosting| {
            work(hosting).map(|outcome| drop(reply.send(outcome))).boxed_local()
        });
        let _ = self.jobs.send(job).await;
        answer.await.map_err(|_| stopping())?
    }

    /// What the ledger knows a request by.
    pub(super) fn request(kind: &str, id: &str) -> String {
        tokens::hash(&format!("{kind}\0{id}"))
    }

    /// Does `work` for the first request with this id, and gives the same answer to every later one.
    pub(super) async fn once<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        id: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let request = Self::request(kind, id);
        let turn = {
            let mut turns = self.turns.lock().expect("nothing here panics");
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&request).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(request.clone(), Arc::downgrade(&turn));
            turn
        };
        let _turn = turn.lock().await;
        if let Some(answer) = self.ledger.answer_to(&request)? {
            return Ok(serde_json::from_str(&answer)?);
        }
        let answer = work.await?;
        self.ledger.keep_answer(&request, &serde_json::to_string(&answer)?)?;
        Ok(answer)
    }
}

fn stopping() -> anyhow::Error {
    Refusal::Unavailable.because("the daemon is stopping")
}

impl Hosting {
    /// The future hosts runs until a signal comes, and returns when they have all saved their work.
    pub fn open(
        project: &Project,
        tenure: Rc<Tenure>,
        limits: Limits,
        nats: Option<Nats>,
        agents_file: Option<PathBuf>,
        socket: &Path,
    ) -> Result<(Arc<Host>, impl Future<Output = Result<()>> + use<>)> {
        project.agents(agents_file.as_deref())?;
        let (jobs, mut inbox) = mpsc::channel(64);
        let host = Arc::new(Host {
            ledger: Ledger::open(&project.data_dir)?,
            owners_hash: tokens::hash(&project.daemon_token()?),
            agents_file,
            nats,
            feeds: Feeds::new(project)?,
            jobs,
            turns: Default::default(),
        });
        let hosting = Rc::new(Self {
            host: host.clone(),
            project: project.clone(),
            commons: Commons::new(limits.jobs),
            agents: Default::default(),
            spent: Default::default(),
            limits,
            closing: watch::channel(None).0,
            open_runs: watch::channel(()).0,
        });
        let mut helpers = JoinSet::new();
        let closing = hosting.closing.clone();
        helpers.spawn_local(signals::forward(async move |halt| {
            drop(closing.send_replace(Some(halt)))
        })?);
        helpers.spawn_local(socket::serve(socket, Switchboard::of_daemon(project, &host))?);
        let work = async move {
            hosting.resume_hosted().await?;
            let mut closing = hosting.closing.subscribe();
            let mut files = hosting.host.feeds.tokens.clone();
            loop {
                tokio::select! {
                    // Nobody could find it any more, or stop it.
                    Ok(()) = files.changed() => if tenure.is_lost() {
                        comment(&warning("the daemon's files have been removed, so it stops"));
                        let reason = "the daemon's files were removed".into();
                        hosting.closing.send_replace(Some(Halt::Pause { reason }));
                    },
                    Some(job) = inbox.recv() => drop(tokio::task::spawn_local(job(hosting.clone()))),
                    () = closing.wait_for(Option::is_some).map(drop) => break,
                }
            }
            drop(inbox);
            hosting.open_runs.closed().await;
            helpers.shutdown().await;
            crate::process::kill_our_descendants();
            Ok(())
        };
        Ok((host, work))
    }

    async fn resume_hosted(self: &Rc<Self>) -> Result<()> {
        for run in self.host.ledger.hosted()? {
            match self.resume_one(&run).await {
                Err(error) if self.closing.borrow().is_none() => {
                    comment(&warning(&format!("run {run} was not resumed: {error:#}")));
                    self.host.ledger.stop_hosting(&run)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn resume_one(self: &Rc<Self>, run: &RunId) -> Result<()> {
        let dir = self.project.find(Some(run))?;
        let schedule = schedule_of(&dir)?;
        match (schedule.ending(), schedule.halt()) {
            (None, Some(Halt::Cancel)) => {
                let desk = Desk::new(self.project.clone(), Caller::OWNER);
                desk.order(&dir, &Order::Cancel { task: None }).await?;
            }
            (None | Some((RunStatus::Paused, _)), _) => {
                let resume = Resume { run: Some(run.to_string()), ..Resume::default() };
                return self.clone().start(Start::Resume(resume), None).await.map(drop);
            }
            // It came to its end while we were away.
            _ => {}
        }
        self.host.ledger.stop_hosting(run)
    }

    /// Returns once the run is under way, or has been refused.
    pub(super) async fn start(self: Rc<Self>, start: Start, by: Option<String>) -> Result<RunId> {
        if self.closing.borrow().is_some() {
            return Err(stopping());
        }
        // A run that is resumed has been promised its work already.
        if matches!(start, Start::Run(_)) && self.open_runs.receiver_count() >= MOST_RUNS {
            return Err(Refusal::TooMany.because(format!(
                "the daemon has {MOST_RUNS} runs going; try again when one has ended"
            )));
        }
        let jobs = match (start.jobs(), start.resumed_run()?) {
            (None, Some(run)) => self.host.ledger.jobs_of(&run)?,
            (jobs, _) => jobs,
        };
        let open = self.open_runs.subscribe();
        let (started, mut outcome) = mpsc::channel(2);
        let lodger =
            Rc::new(Lodger { hosting: self.clone(), jobs, by, run: RefCell::default(), started });
        tokio::task::spawn_local(async move {
            let limits = Limits { jobs: lodger.jobs.unwrap_or(self.limits.jobs), ..self.limits };
            let view = Box::new(Lobby { hosting: self.clone(), questions: Vec::new() });
            let ended = start.carry_out(&self.project, limits, view, Some(lodger.clone())).await;
            // A run that we interrupted stays ours.
            if let Some(run) = lodger
                .run
                .take()
                .filter(|_| !ended.as_ref().is_ok_and(|ended| ended.signal.is_some()))
            {
                let _ = self.host.ledger.stop_hosting(&run);
            }
            match ended {
                Ok(ended) => comment(&text::printable(&format!(
                    "Run {} is {}.",
                    ended.status.id,
                    ended.status.status.name()
                ))),
                Err(error) => drop(lodger.started.try_send(Err(error))),
            }
            drop(open);
        });
        outcome.recv().await.unwrap_or_else(|| Err(stopping()))
    }
}

/// One run's place with its host.
struct Lodger {
    hosting: Rc<Hosting>,
    jobs: Option<usize>,
    by: Option<String>,
    run: RefCell<Option<RunId>>,
    started: mpsc::Sender<Result<RunId>>,
}

impl Lodging for Lodger {
    fn commons(&self) -> Rc<RefCell<Commons>> {
        self.hosting.commons.clone()
    }

    fn closing(&self) -> watch::Receiver<Option<Halt>> {
        self.hosting.closing.subscribe()
    }

    fn nats(&self) -> Option<Nats> {
        self.hosting.host.nats.clone()
    }

    fn started_by(&self) -> Option<String> {
        self.by.clone()
    }

    fn admit(&self, run: &RunId) -> Result<()> {
        self.run.replace(Some(run.clone()));
        self.hosting.host.ledger.host(run, self.jobs)
    }

    fn has_started(&self, run: &RunId, agents: Vec<Arc<Agent>>) {
        self.hosting
            .agents
            .borrow_mut()
            .extend(agents.into_iter().map(|agent| (agent.name.clone(), agent)));
        comment(&text::printable(&format!("Run {run} is running.")));
        let _ = self.started.try_send(Ok(run.clone()));
    }
}

/// A hosted run always has a person: one who may come to the dashboard.
struct Lobby {
    hosting: Rc<Hosting>,
    /// Only an order answers these. One that is dropped would read as a denial.
    questions: Vec<oneshot::Sender<Answer>>,
}

impl View for Lobby {
    fn show(&mut self, record: &Record, schedule: &Schedule) {
        if let Event::Task { task, event: TaskEvent::UsageReported { usage, .. } } = &record.event
            && let Some(agent) = schedule.entry(task).and_then(|entry| entry.seated_agent.clone())
        {
            *self.hosting.spent.borrow_mut().entry(agent).or_default() += *usage;
        }
    }

    fn has_person(&self) -> bool {
        true
    }

    fn ask(&mut self, _: Question, answer: oneshot::Sender<Answer>) {
        self.questions.retain(|open| !open.is_closed());
        self.questions.push(answer);
    }
}
