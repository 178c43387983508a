//! Arguments in, exit code out.

mod args;
mod demo;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use args::{Cli, Command};

use crate::config::Diagnostics;
use crate::control::{self, Ended, Project, RunOptions};
use crate::event::{RunStatus, TaskId, text};
use crate::report::{self, Terminal, comment, print, print_json};
use crate::{process, scripted};

/// A task or the final check failed, or the run was cancelled.
const FAILED: u8 = 1;
/// Bad usage or input; nothing was started.
const BAD_INPUT: u8 = 2;
/// The run needs a person, a login, quota or budget, and can be resumed.
const PAUSED: u8 = 3;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == process::SUPERVISE) {
        return process::supervise(arguments);
    }
    let outcome = match Cli::parse().command {
        Command::Scripted { script } => scripted::serve(script.as_deref()),
        command => {
            start_logging();
            block_on(execute(command))
        }
    };
    outcome.unwrap_or_else(|error| {
        match error.downcast_ref::<Diagnostics>() {
            Some(diagnostics) => comment(&diagnostics.to_string()),
            None => comment(&report::error(&format!("{error:#}"))),
        }
        BAD_INPUT.into()
    })
}

async fn execute(command: Command) -> Result<ExitCode> {
    let here = env::current_dir().context("the current folder cannot be read")?;
    let project = || Project::open(&here);
    match command {
        Command::Run { plan, id, new, base, include_dirty, agents, session } => {
            let options =
                RunOptions { plan_file: plan, agents_file: agents, id, new, base, include_dirty };
            let ended = project()
                .await?
                .run(&options, session.limits(), Box::new(Terminal::new(session.json)))
                .await?;
            return Ok(conclude(&ended, session.json));
        }
        Command::Resume { run, retry, agents, session } => {
            let view = Box::new(Terminal::new(session.json));
            let ended = project()
                .await?
                .resume(run.as_ref(), retry, agents.as_deref(), session.limits(), view)
                .await?;
            return Ok(conclude(&ended, session.json));
        }
        Command::Demo { dir, agent, session } => {
            return demo::run(dir, agent.as_deref(), &session).await;
        }
        Command::Check { plan, agents } => {
            let (config, warnings) = control::check(&here, &plan, agents.as_deref()).await?;
            print(&report::outline(&config.plan));
            warnings.iter().for_each(|warning| comment(&report::warning(warning)));
        }
        Command::Status { run, json } => {
            let status = project().await?.status(run.as_ref())?;
            if json { print_json(&status) } else { print(&report::summary(&status)) }
        }
        Command::Runs { json } => {
            let (runs, errors) = project().await?.runs();
            errors.iter().for_each(|error| comment(&report::warning(&format!("{error:#}"))));
            match json {
                true => print_json(&runs),
                false if runs.is_empty() => comment("This repository has no runs."),
                false => print(&report::run_list(&runs)),
            }
        }
        Command::Logs { run, task, follow, transcript } => {
            project().await?.logs(&run, &TaskId::new(&task), transcript, follow, print).await?;
        }
        Command::Cancel { run, task } => {
            let status = project()
                .await?
                .cancel(run.as_ref(), task.as_deref().map(TaskId::new).as_ref())
                .await?;
            print(&match task {
                Some(task) => text::printable(&format!(
                    "Task {task} of run {} is cancelled; its work is kept.",
                    status.id
                )),
                None if status.status == RunStatus::Running => {
                    format!("Run {} is still stopping.", status.id)
                }
                None => format!("Run {} is {}; its work is kept.", status.id, status.status.name()),
            });
        }
        Command::Clean { run, force } => {
            let lines = project().await?.clean(run.as_ref(), force).await?;
            print(&if lines.is_empty() {
                "There is nothing to clean.".into()
            } else {
                text::printable(&lines.join("\n"))
            });
        }
        Command::Scripted { .. } => unreachable!("the agent runs without the runtime"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the final report, and gives the run's exit code.
fn conclude(Ended { status, signal }: &Ended, stdout_is_json: bool) -> ExitCode {
    comment("");
    let summary = report::summary(status);
    if stdout_is_json {
        comment(&summary)
    } else {
        print(&summary)
    }
    match (signal, status.status) {
        (Some(number), _) => 128 + number,
        (None, RunStatus::Done) => 0,
        (None, RunStatus::Failed | RunStatus::Cancelled) => FAILED,
        (None, RunStatus::Paused | RunStatus::Running) => PAUSED,
    }
    .into()
}

fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A thread that waits for a lock must not keep us from exiting.
    runtime.shutdown_background();
    outcome
}

fn start_logging() {
    if let Some(level) =
        env::var("ORCHESTRATE_LOG").ok().and_then(|level| level.parse::<tracing::Level>().ok())
    {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
}
