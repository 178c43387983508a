//! Starts runs that outlive the command that asked for them: `run --detach`, called by the `run`
//! command, and the hidden `detached` command, called by `cli::dispatch`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::daemon::ensure_caller_is_not_task;
use crate::daemon::{self, RunLimits, StartRequest, StartRun};
use crate::event::{Event, EventRecord, RunEvent};
use crate::ipc::{InputContext, OpError, OpErrorKind};
use crate::ops::OpClient;
use crate::project::Project;
use crate::report::{RunView, print, print_json, print_stderr};
use crate::runner::{self, Invocation};
use crate::schedule::Schedule;
use crate::text;

/// Implements `run --detach`: gives the run to the daemon, and starts the daemon if there is none.
pub async fn run_in_daemon(client: &OpClient, mut run: StartRun, json: bool) -> Result<ExitCode> {
    ensure_caller_is_not_task(client).await?;
    for file in [&mut run.plan, &mut run.agents_file].into_iter().flatten() {
        *file = std::path::absolute(&file).invalid_input()?;
    }
    let project = &client.context.project;
    // A mistake in the plan should not leave a daemon behind.
    if let Some(plan) = run.plan.as_ref().filter(|_| daemon::address(project).is_none()) {
        project.load_config(plan, run.agents_file.as_deref(), &run.vars)?;
    }
    let jobs = run.limits.jobs().max(RunLimits::DEFAULT_JOBS);
    let (address, is_new) = daemon::start(project, &[format!("--jobs={jobs}")]).await?;
    ensure!(
        address.checkout == daemon::checkout_name(project),
        "the daemon serves another checkout of this repository, {}\n\
         hint: run without --detach, or end that one with `orchestrate daemon stop`",
        address.checkout
    );
    if is_new {
        print_stderr(
            "Started the daemon. `orchestrate daemon status` shows its dashboard, \
             and `orchestrate daemon stop` ends it.",
        );
    }
    let accepted = address.perform(run).await.map_err(|error| match error.kind {
        // A run that is already going exits as it does without `--detach`.
        OpErrorKind::Conflict => OpError { kind: OpErrorKind::Invalid, ..error },
        _ => error,
    })?;
    let id = text::shell_quote(&accepted.id);
    match json {
        true => print_json(&accepted),
        false => print(&text::printable(&format!(
            "The daemon has run {}. To follow it: orchestrate attach {id}",
            accepted.id
        ))),
    }
    Ok(ExitCode::SUCCESS)
}

/// Owns a run that an MCP client has started, in a process of its own. It reads the request from
/// stdin, and prints the run's id once the plan is loaded.
pub async fn run_detached(project: &Project) -> Result<()> {
    struct RunIdPrinter;
    impl RunView for RunIdPrinter {
        fn show(&mut self, record: &EventRecord, schedule: &Schedule) {
            if let (Event::Run(RunEvent::PlanLoaded { .. }), Some(origin)) =
                (&record.event, schedule.origin())
            {
                print(origin.run.as_str());
            }
        }
    }
    let start: StartRequest = serde_json::from_reader(std::io::stdin()).invalid_input()?;
    rustix::process::setsid()?;
    runner::execute(project, &start, Invocation::local(RunIdPrinter)).await.map(drop)
}
