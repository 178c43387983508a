//! `worker`: makes this process a worker, which lends its agents to runs on other machines. `cli` calls it, and
//! `cluster` does the work.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{Nats, Worker, WorkerSettings};
use crate::config::xdg_dir;
use crate::ids::RunId;
use crate::ipc::InputContext;
use crate::project::{Project, WORKERS_DIR};
use crate::runner::{host_name, persistent_node_name, preflight};
use crate::store::{AlreadyRunning, RunDir, RunLock, create_private_dir};
use crate::{ipc, text};

pub struct WorkerOptions {
    pub name: Option<String>,
    pub agents_file: Option<PathBuf>,
    pub jobs: usize,
    pub check_jobs: Option<NonZeroUsize>,
    pub heartbeat: Duration,
}

/// Lends this machine's agents until the worker is drained. `log` is given each progress line.
pub async fn serve_as_worker(
    project: &Project,
    nats: &Nats,
    options: WorkerOptions,
    log: fn(&str),
) -> Result<()> {
    let name = options.name.unwrap_or_else(host_name);
    let id = check_worker_name(&name)?;
    let mut agents = project.load_agents(options.agents_file.as_deref())?;
    let mut offered = Vec::new();
    for agent in agents.in_use() {
        match preflight::agent_problem(agent) {
            Some(problem) => log(&format!("Not offered: {problem}")),
            None => offered.push(agent.clone()),
        }
    }
    ensure!(
        !offered.is_empty(),
        "this machine has no agent to offer\n\
             hint: `orchestrate agents install claude`, or name an agents file with --agents"
    );
    // A planner here may name an agent that only its run knows.
    agents.allow_worker_agents(Vec::new());

    let state = xdg_dir("XDG_STATE_HOME", ".local/state")
        .context("there is no home folder\nhint: set XDG_STATE_HOME")?;
    let home = RunDir { path: state.join(WORKERS_DIR).join(&name), id };
    create_private_dir(&home.path)
        .with_context(|| format!("cannot create {}", home.path.display()))?;
    let run_lock =
        RunLock::acquire(&home).await.map_err(|error| match error.is::<AlreadyRunning>() {
            true => anyhow!(
                "a worker named {name} is already running on this machine\n\
                 hint: give this one another --name"
            ),
            false => error,
        })?;
    let offers = text::format_list(offered.iter().map(|agent| &agent.name), 20);
    let settings = WorkerSettings {
        node: format!("worker-{}", persistent_node_name(&home.path.join("node"))?),
        name: name.clone(),
        agents: Arc::new(agents),
        offered,
        jobs: options.jobs,
        check_jobs: options.check_jobs,
        heartbeat: options.heartbeat,
        home: home.path,
        temp: run_lock.owner.temp.clone(),
        listen_for_calls: |path, store, calls| Ok(ipc::relay(path, store, calls)?.boxed_local()),
        print_status: Box::new(log),
    };
    let worker = Worker::connect(nats, settings).await.invalid_input()?;
    let signals = handle_signals(worker.clone())?;
    log(&format!(
        "Worker {name} offers {offers} at {nats}, with {}.",
        text::count_noun(options.jobs, "seat")
    ));
    let outcome = tokio::select! {
        outcome = worker.serve() => outcome.invalid_input().map_err(Into::into),
        () = signals => Err(anyhow!("it was ended before its tasks had saved their work")),
    };
    crate::process::kill_our_descendants();
    outcome
}

/// Checks a worker's name. It names a folder, so it follows the rules of a run's id.
pub fn check_worker_name(name: &str) -> Result<RunId> {
    name.parse().map_err(|_| {
        let name = text::one_line(name, 120);
        anyhow!("`{name}` cannot be a worker's name\nhint: use letters, digits and dashes")
    })
}

/// SIGTERM drains. Ctrl-C, or a second signal, hands the tasks back. The future ends at the signal after that.
fn handle_signals(worker: Rc<Worker>) -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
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
