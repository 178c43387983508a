//! The command-line front end: parses the arguments, runs the command and returns its exit code.
//! `src/main.rs` calls [`main`].

mod args;
mod commands;
mod op_output;
mod run_flags;

use std::env;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use args::{AgentsAction, Cli, CliCommand, GraphFormat, PlanInputs, RequestTarget, SchemaFile};
use commands::{daemon, demo, detach, run, sandbox, setup, team, token, workers};
use team::{WithJson, perform_and_print};

use crate::config::{self, Diagnostics};
use crate::control::{Door, Ended, Project, Refusal, Request, ResumeOptions, doctor, ops};
use crate::event::{RunId, TaskId, text};
use crate::report::{self, Graph, comment, print, print_json};
use crate::{mcp, process, scripted};

/// A task or the final check failed, the run was cancelled, or the operation conflicted with
/// someone else's.
const FAILED: u8 = 1;
/// Bad usage or input; nothing was started.
const BAD_INPUT: u8 = 2;
/// The run needs a person, a login, quota or budget, and can be resumed.
const PAUSED: u8 = 3;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(exit) = crate::checks::run_shim() {
        return exit;
    }
    let mut arguments = env::args_os().skip(1);
    match arguments.next().unwrap_or_default().to_str() {
        Some(process::SUPERVISE) => return process::supervise(arguments),
        Some(crate::control::TIDY) => {
            return block_on(crate::control::tidy(arguments)).unwrap_or(FAILED.into());
        }
        _ => {}
    }
    let outcome = match Cli::parse().command {
        CliCommand::Scripted { script } => scripted::serve(script.as_deref()),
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
        if Refusal::of(&error) == Refusal::Conflict { FAILED } else { BAD_INPUT }.into()
    })
}

async fn execute(command: CliCommand) -> Result<ExitCode> {
    let project =
        Project::open(&env::current_dir().context("the current folder cannot be read")?).await?;
    let id = TaskId::new;
    let client = || Door::for_command(project.clone());
    match command {
        CliCommand::Run(arguments) => return run::run(&project, *arguments).await,
        CliCommand::Resume { run, retry, agents, remote, flags, nats } => {
            let options = ResumeOptions {
                run,
                retry,
                agents_file: agents,
                remote,
                nats: nats.if_given(),
                lodging: None,
            };
            return Ok(
                flags.finish_run(&project.resume(&options, flags.limits(), flags.view()).await?)
            );
        }
        CliCommand::Demo { dir, agent, flags } => {
            return demo::run(dir, agent.as_deref(), &flags).await;
        }
        CliCommand::Init => setup::init(&project)?,
        CliCommand::Plan { goal, output, agent, verify, agents } => {
            let request = Request {
                text: &goal,
                is_goal: true,
                agents: &agent,
                verify: &verify,
                race: false,
                dir: project.subfolder(),
            };
            return setup::plan(&project, &request, agents.file, &output).await;
        }
        CliCommand::Check { plan, inputs, nats } => {
            let (config, warnings) = project
                .check(&plan, inputs.agents.file.as_deref(), &inputs.vars, nats.if_given())
                .await?;
            print(&report::outline(&config.plan));
            warnings.iter().for_each(|warning| comment(&report::warning(warning)));
        }
        CliCommand::Agents { action: None, json, agents } => {
            setup::list_agents(&project.agents(agents.file.as_deref())?, json)
        }
        CliCommand::Agents { action: Some(AgentsAction::Install { name }), agents, .. } => {
            print(&doctor::install(&project.agents(agents.file.as_deref())?, &name).await?);
        }
        CliCommand::Doctor { probe, agents } => {
            return setup::doctor(
                &project,
                &project.agents(agents.file.as_deref())?,
                probe.as_deref(),
            )
            .await;
        }
        CliCommand::Sandbox(arguments) => return sandbox::execute(&project, arguments).await,
        CliCommand::Status { run, json: true } => print_json(&project.status(run.as_ref())?),
        CliCommand::Status { run, json: false } => {
            print(&report::final_report(&project.status(run.as_ref())?))
        }
        CliCommand::Runs { json } => list_runs(&project, json),
        CliCommand::Logs { target, follow, transcript } => {
            project.logs(&target.run, &id(&target.task), transcript, follow, print).await?
        }
        CliCommand::Diff { run, task } => {
            print_diff(&project, run.as_ref(), task.as_deref().map(id).as_ref()).await?
        }
        CliCommand::Graph { of, format, inputs } => {
            print(&graph(&project, of.as_deref(), format, &inputs)?)
        }
        CliCommand::Approve(WithJson { inner: RequestTarget { run, task, request }, json }) => {
            return perform_and_print(
                &client(),
                ops::Approve { run: Some(run.to_string()), task, request, expect: None },
                json,
            )
            .await;
        }
        CliCommand::Deny {
            target: WithJson { inner: RequestTarget { run, task, request }, json },
            message,
            message_flag,
        } => {
            let run = Some(run.to_string());
            let message = message.or(message_flag);
            return perform_and_print(
                &client(),
                ops::Deny { run, task, message, request, expect: None },
                json,
            )
            .await;
        }
        CliCommand::Answer {
            target: WithJson { inner: RequestTarget { run, task, request }, json },
            text,
        } => {
            return perform_and_print(
                &client(),
                ops::Answer { run: Some(run.to_string()), task, text, request },
                json,
            )
            .await;
        }
        CliCommand::Signal { run, name, json } => {
            return perform_and_print(
                &client(),
                ops::Signal { run: Some(run.to_string()), name, body: None },
                json,
            )
            .await;
        }
        CliCommand::Cancel { run, task, json } => {
            return perform_and_print(
                &client(),
                ops::Cancel { run: run.map(|run| run.to_string()), task },
                json,
            )
            .await;
        }
        CliCommand::Retry { run, task, json } => {
            let run = run.map(|run| run.to_string());
            return perform_and_print(&client(), ops::Retry { run, task }, json).await;
        }
        CliCommand::Attach { run, json } => {
            let status = project.attach(run.as_ref(), &mut report::Terminal::new(json)).await?;
            return Ok(run_flags::finish_run(&Ended { status, signal: None, planned: None }, json));
        }
        CliCommand::Team(command) => return team::execute(&client(), command).await,
        CliCommand::Serve(serve) => daemon::serve(&client(), serve).await?,
        CliCommand::Daemon(WithJson { inner, json }) => {
            return daemon::execute(&client(), inner.command, json).await;
        }
        CliCommand::Token(command) => return token::execute(&client(), command).await,
        CliCommand::Pair(pair) => return workers::pair(pair).await,
        CliCommand::Worker(arguments) => workers::run_worker(&project, arguments).await?,
        CliCommand::Workers(command) => workers::list_or_drain(command).await?,
        CliCommand::Detached => detach::run_detached(&project).await?,
        CliCommand::Mcp => mcp::serve(Door::for_server(project)).await?,
        CliCommand::Clean { run, force } => {
            let lines = project.clean(run.as_ref(), force).await?;
            print(&if lines.is_empty() {
                "There is nothing to clean.".into()
            } else {
                text::printable(&lines.join("\n"))
            });
        }
        CliCommand::Schema { file: SchemaFile::Plan } => print(config::PLAN_SCHEMA.trim_end()),
        CliCommand::Schema { file: SchemaFile::Agents } => print(config::AGENTS_SCHEMA.trim_end()),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "orchestrate", &mut script);
            print(String::from_utf8_lossy(&script).trim_end());
        }
        CliCommand::Scripted { .. } => unreachable!("the agent runs without the runtime"),
    }
    Ok(ExitCode::SUCCESS)
}

fn list_runs(project: &Project, json: bool) {
    let (runs, errors) = project.runs();
    errors.iter().for_each(|error| comment(&report::warning(&format!("{error:#}"))));
    match json {
        true => print_json(&runs),
        false if runs.is_empty() => comment("This project has no runs."),
        false => print(&report::run_list(&runs)),
    }
}

fn graph(
    project: &Project,
    of: Option<&str>,
    format: GraphFormat,
    inputs: &PlanInputs,
) -> Result<String> {
    let graph = match of
        .map(Path::new)
        .filter(|path| path.is_file() || path.extension() == Some("toml".as_ref()))
    {
        Some(file) => {
            Graph::of_plan(&project.load(file, inputs.agents.file.as_deref(), &inputs.vars)?.plan)
        }
        None => Graph::of_run(
            &project
                .status(of.map(str::parse).transpose().map_err(anyhow::Error::msg)?.as_ref())?,
            false,
        ),
    };
    Ok(match format {
        GraphFormat::Mermaid => graph.mermaid(),
        GraphFormat::Dot => graph.dot(),
    })
}

/// Prints the patch. Into a pipe it is written byte for byte, so that `git apply` accepts it.
async fn print_diff(project: &Project, run: Option<&RunId>, task: Option<&TaskId>) -> Result<()> {
    let is_piped = !std::io::stdout().is_terminal();
    let patch = project.diff(run, task, is_piped).await?;
    if is_piped {
        let _ = std::io::stdout().write_all(&patch);
    } else {
        print(text::spelled_out(&String::from_utf8_lossy(&patch)).trim_end());
    }
    Ok(())
}

fn block_on(future: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, future);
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
