//! `ask --wake`: restores a task's session and puts a question to its agent, in a worktree that is thrown away. The run
//! records nothing of it.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{mpsc, watch};

use crate::attempt::{self, AttemptContext};
use crate::checks::Baselines;
use crate::dispatcher;
use crate::event::{Event, TaskEvent, Usage};
use crate::ipc::{
    self, InputContext, OpCaller, OpResult, SocketServer, bail_invalid, ensure_valid,
};
use crate::job_channel::{JobReport, PermissionAnswer, Reporter, StopSignal};
use crate::ops::context::OpContext;
use crate::pool::Pool;
use crate::process::Log;
use crate::project::{Project, WorktreeCleaner};
use crate::schedule::{Schedule, TaskEntry};
use crate::store::{RunDir, RunOwner, short_temp_dir};
use crate::workspace::{WorkspaceFactory, WorkspaceLocation};

/// Asks the agent of the task `entry` a question. Returns its answer, and what the answer cost.
pub(super) async fn ask_agent(
    project: &Project,
    dir: &RunDir,
    schedule: &Schedule,
    entry: &TaskEntry,
    question: &str,
) -> OpResult<(String, Usage)> {
    let id = &entry.task.id;
    let name = entry.progress.agent.as_ref().filter(|_| entry.progress.attempts > 0);
    let name = name
        .with_context(|| format!("no agent has worked on task `{id}`, so there is none to ask"))?;
    ensure_valid!(
        !(entry.phase().is_active() && RunOwner::of(dir).is_some()),
        "task `{id}` is at work\nhint: `orchestrate send --wait` asks it in its live session"
    );
    let agents = Arc::new(project.agents_of_run(dir)?);
    let agent = agents.get(name).with_context(|| format!("agent `{name}` is no longer defined"))?;
    agent.executable().map_err(anyhow::Error::msg)?;

    let repo = project
        .repo_for(schedule.plan())?
        .context("this run works in a shared folder, where a question could change your files")?;
    // The folder gets a random name, since several questions can be open at once.
    let worktrees = WorkspaceFactory::temporary_worktrees_folder(repo)?;
    let temp = short_temp_dir("orchestrate-ask-")?;
    let cleaner = WorktreeCleaner::spawn(repo, &worktrees, temp.path())?;
    let location = WorkspaceLocation::Git {
        repo: repo.clone(),
        worktrees: worktrees.clone(),
        owner: dir.id.clone(),
    };
    let factory = WorkspaceFactory::new(
        location,
        temp.path().canonicalize().context("cannot read the temp folder")?,
    )?;
    factory.sandbox.close_agents_state(agents.iter());
    factory.link_program().context("cannot write in the temp folder")?;
    // No dispatcher is there to identify the calling task, so the agent's tools get read access only.
    let requests = mpsc::channel(1).0;
    let live_activity = watch::channel(Default::default()).1;
    let server = SocketServer::of_run(
        OpContext::new(project.clone(), OpCaller::OWNER).into_handler(),
        dir.id.clone(),
        requests,
        live_activity,
    );
    let mut tools = std::pin::pin!(ipc::serve(&factory.socket(), server)?);

    let assignment = dispatcher::build_question(schedule, id, question);
    let (reporter, mut reports) = Reporter::channel();
    let (_stopper, stop) = StopSignal::channel();
    let copied =
        repo.secrets_in_copied_files(&schedule.plan().workspace.copy).await.invalid_input()?;
    let secrets = agents.secrets().extended_with(copied);
    let log = |name| Log::new(factory.temp.join(name), secrets.clone());
    let attempt_context = AttemptContext {
        place: None,
        permissions: Arc::new(agents.permissions.clone().with_plan_rules(schedule.plan())),
        profile: None,
        baselines: Baselines::new(&factory, None),
        reporter,
        stop,
        mailbox: watch::channel(Default::default()).1,
        log: log("log"),
        transcript: log("transcript"),
        agents: agents.clone(),
    };
    let mut pool = Pool::new(factory.clone(), [agent.clone()].into_iter(), 1);
    let mut seat = pool.grant(Some(name));
    let mut usage = Usage::default();
    let outcome = {
        let mut turn =
            std::pin::pin!(attempt::run_attempt(&assignment, &mut seat, &attempt_context));
        loop {
            tokio::select! {
                outcome = &mut turn => break outcome,
                Some(report) = reports.recv() => handle_report(report, &mut usage),
                () = &mut tools => bail_invalid!("the socket for the agent's tools has closed"),
            }
        }
    };
    seat.stop_agent().await;
    cleaner.clean_up().await.with_context(|| worktrees.display().to_string())?;
    match outcome {
        TaskEvent::TurnEnded { reply } => Ok((reply, usage)),
        TaskEvent::TaskFailed { failure }
        | TaskEvent::TaskInterrupted { failure: Some(failure) } => {
            bail_invalid!("agent `{name}` did not answer: {failure}")
        }
        _ => bail_invalid!("agent `{name}` did not answer"),
    }
}

/// Adds up the usage that the attempt reports, confirms each event without storing it, and answers a permission request
/// as if nobody were attached.
fn handle_report(report: JobReport, total: &mut Usage) {
    match report {
        JobReport::Event(event, stored) => {
            if let Event::Task { event: TaskEvent::UsageReported { usage, .. }, .. } = event {
                *total += usage;
            }
            let _ = stored.send(());
        }
        JobReport::Question(_, answer) => drop(answer.send(PermissionAnswer::NobodyAttached)),
        JobReport::Activity(..) => {}
    }
}
