//! Joins a run to the workers, and makes this process one of them.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::socket::{self, Operate};
use super::{Caller, Desk, Project, Refusal, preflight};
use crate::config::{Config, Offered, xdg_dir};
use crate::event::{Plan, RunId, digest, text};
use crate::remote::{Cluster, Nats, Operator, Refused, Roll, Terms, Worker, WorkerSettings};
use crate::run::{Badge, Workers};
use crate::store::{Ownership, RunDir, Taken, create_private_dir, replace_file};

/// What a run keeps, so that `resume` finds the same workers.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    nats: Nats,
    /// What they offered when the run last started.
    offered: Offered,
}

pub struct WorkerOptions {
    pub name: Option<String>,
    pub agents_file: Option<PathBuf>,
    pub jobs: usize,
    pub heartbeat: Duration,
}

/// The workers that a run is about to use.
pub(super) struct Muster {
    nats: Nats,
    pub roll: Roll,
}

impl Muster {
    pub async fn call(nats: Option<Nats>) -> Result<Option<Self>> {
        let Some(nats) = nats else { return Ok(None) };
        Ok(Some(Self { roll: Roll::call_for_a_run(&nats).await?, nats }))
    }
}

/// Why a plan's tasks cannot go to another machine, if they cannot.
pub(super) fn reason_to_stay(plan: &Plan) -> Option<&'static str> {
    let workspace = &plan.workspace;
    let reasons = [
        (workspace.shared, "a shared folder is on this machine only"),
        (!workspace.copy.is_empty(), "the files of [workspace] `copy` never leave this machine"),
        (workspace.submodules, "a worker is not sent submodules"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

pub(super) fn stored_workers(dir: &RunDir) -> Option<(Nats, Offered)> {
    serde_json::from_slice::<Stored>(&std::fs::read(dir.nats_file()).ok()?)
        .ok()
        .map(|stored| (stored.nats, stored.offered))
}

/// A random name that `file` keeps from one process to the next.
fn lasting_name(file: &Path) -> Result<String> {
    let stored = std::fs::read_to_string(file)
        .ok()
        .filter(|name| name.len() == 16 && name.chars().all(|it| it.is_ascii_hexdigit()));
    let name = stored.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    replace_file(file, name.as_bytes())
        .with_context(|| format!("cannot write {}", file.display()))?;
    // A folder that was copied, with a machine's image or otherwise, is not the original.
    Ok(digest(format!("{name} {} {}", host_name(), file.display()).as_bytes()))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Project {
    pub(super) async fn join_workers(
        &self,
        muster: Option<Muster>,
        dir: &RunDir,
        config: &Config,
        temp: &Path,
        jobs: usize,
    ) -> Result<Option<Rc<Workers>>> {
        let cannot_write = || format!("cannot write {}", dir.nats_file().display());
        let Some(Muster { nats, roll }) = muster else {
            return crate::git::remove(&dir.nats_file()).map(|()| None).with_context(cannot_write);
        };
        let stored = serde_json::to_vec(&Stored { version: 1, nats, offered: roll.agents() })?;
        replace_file(&dir.nats_file(), &stored).with_context(cannot_write)?;
        let (repo, permissions) = (
            self.require_repo()?.clone(),
            config.agents.permissions.clone().tightened_by(&config.plan),
        );
        let [deny, ask] = [permissions.deny, permissions.ask]
            .map(|rules| rules.iter().map(ToString::to_string).collect());
        let terms = Terms {
            project: format!("{} {}", host_name(), repo.common_dir().display()),
            shallow_ends: repo.shallow_ends(),
            deny,
            ask,
        };
        let cluster = Cluster::join(
            roll,
            format!("run-{}", lasting_name(&dir.path.join("node"))?),
            temp.into(),
        )
        .await?;
        let project = self.clone();
        Ok(Some(Workers::new(
            cluster,
            repo,
            terms,
            jobs,
            Box::new(move |badge| operator(project.clone(), badge)),
        )))
    }

    /// Lends this machine's agents until it is drained. `tell` takes each line for whoever watches.
    pub async fn work(&self, nats: &Nats, options: WorkerOptions, tell: fn(&str)) -> Result<()> {
        let name = options.name.unwrap_or_else(host_name);
        let id = check_worker_name(&name)?;
        let mut agents = self.agents(options.agents_file.as_deref())?;
        let mut offered = Vec::new();
        for agent in agents.in_use() {
            match preflight::problem_of(agent) {
                Some(problem) => tell(&format!("Not offered: {problem}")),
                None => offered.push(agent.clone()),
            }
        }
        ensure!(
            !offered.is_empty(),
            "this machine has no agent to offer\nhint: `orchestrate agents install claude`, or name an agents file with --agents"
        );
        // A planner here may name an agent that only its run knows.
        agents.admit_others(Vec::new());

        let state = xdg_dir("XDG_STATE_HOME", ".local/state")
            .context("there is no home folder\nhint: set XDG_STATE_HOME")?;
        let home = RunDir { path: state.join("orchestrate/workers").join(&name), id };
        create_private_dir(&home.path)
            .with_context(|| format!("cannot create {}", home.path.display()))?;
        let ownership = Ownership::take(&home).map_err(|error| match error.is::<Taken>() {
            true => anyhow!("a worker named {name} is already running on this machine\nhint: give this one another --name"),
            false => error,
        })?;
        let offers = text::list(offered.iter().map(|agent| &agent.name), 20);
        let settings = WorkerSettings {
            node: format!("worker-{}", lasting_name(&home.path.join("node"))?),
            name: name.clone(),
            agents: Arc::new(agents),
            offered,
            jobs: options.jobs,
            heartbeat: options.heartbeat,
            home: home.path,
            temp: ownership.owner.temp.clone(),
            doorman: |path, store, calls| Ok(socket::relay(path, store, calls)?.boxed_local()),
            tell: Box::new(tell),
        };
        let worker = Worker::connect(nats, settings).await?;
        let signals = heed_signals(worker.clone())?;
        tell(&format!(
            "Worker {name} offers {offers} at {nats}, with {}.",
            text::count(options.jobs, "seat")
        ));
        let outcome = tokio::select! {
            outcome = worker.serve() => outcome,
            () = signals => Err(anyhow!("it was ended before its tasks had saved their work")),
        };
        crate::process::kill_our_descendants();
        outcome
    }
}

/// It names a folder, as a run's id does.
pub fn check_worker_name(name: &str) -> Result<RunId> {
    name.parse().map_err(|_| {
        let name = text::line(name, 120);
        anyhow!("`{name}` cannot be a worker's name\nhint: use letters, digits and dashes")
    })
}

/// SIGTERM drains. Ctrl-C, or a second signal, hands the tasks back. The future ends at the signal after that.
fn heed_signals(worker: Rc<Worker>) -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        let mut is_terminate =
            async || tokio::select! { _ = interrupt.recv() => false, _ = terminate.recv() => true };
        if is_terminate().await {
            worker.drain();
            is_terminate().await;
        }
        worker.stop();
        is_terminate().await;
    })
}

/// A process on a worker is its task, and has no more rights than one here.
fn operator(project: Project, badge: Badge) -> Operator {
    Box::new(move |worktree, request| {
        let desk = Desk::new(project.clone(), Caller::Task { badge: badge.clone(), worktree });
        let performing =
            async move { serde_json::from_value::<Operate>(request)?.perform(desk).await };
        performing
            .map(|outcome| {
                outcome
                    .map_err(|error| Refused(Refusal::of(&error) as i64, Refusal::explain(&error)))
            })
            .boxed_local()
    })
}
