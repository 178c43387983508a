//! Runs the command that was parsed. Short commands are implemented here, and the others in
//! `commands`. Called by `cli::main`.

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::args::{AgentsAction, CliCommand, SchemaFile};
use super::commands::{
    agents, check, daemon, decisions, demo, detach, diff, doctor, graph, import, init, plan, run,
    runs, sandbox, team, token, workers,
};
use super::help;
use super::op_output::perform_and_print;
use super::report_flags;
use super::shared_args::WithJson;
use crate::ipc::{InputContext, OpCaller};
use crate::ops::{OpClient, OpContext};
use crate::project::{Project, PromptRequest, RunLog};
use crate::report::{self, print, print_json, print_stderr};
use crate::runner::{self, RunOutcome};
use crate::{mcp, ops, setup, text};

pub async fn execute(command: CliCommand) -> Result<ExitCode> {
    let folder = env::current_dir().context("the current folder cannot be read").invalid_input()?;
    let project = Project::open(&folder).await.invalid_input()?;
    // Commands that read or remove the stored record need no live run, so they are performed in this process.
    let local = OpContext::new(project.clone(), OpCaller::OWNER);
    let client = || OpClient::for_command(project.clone());
    match command {
        CliCommand::Run(arguments) => return run::run(&project, *arguments).await,
        CliCommand::Resume { run, mut options, reports, nats } => {
            options.run = run.run().map(|run| run.to_string());
            let ended =
                runner::resume(&project, &options, reports.invocation(nats.if_given())).await?;
            return Ok(reports.finish_run(&ended));
        }
        CliCommand::Rebase { run, mut options, reports, nats } => {
            options.run = run.run().map(|run| run.to_string());
            let ended =
                runner::rebase(&project, &options, reports.invocation(nats.if_given())).await?;
            return Ok(reports.finish_run(&ended));
        }
        CliCommand::Demo { dir, agent, limits, reports } => {
            return demo::run(dir, agent.as_deref(), limits, &reports).await;
        }
        CliCommand::Init => return init::execute(&project).await,
        CliCommand::Plan { goal, output, agent, verify, agents } => {
            let request = PromptRequest {
                text: &goal,
                is_goal: true,
                agents: &agent,
                verify: &verify,
                setup: &[],
                race: false,
                dir: project.subfolder(),
            };
            return plan::execute(&project, &request, agents.file, &output).await;
        }
        CliCommand::Import(arguments) => import::execute(&project, arguments).await?,
        CliCommand::Check(arguments) => return check::execute(&project, arguments).await,
        CliCommand::Agents { action: None, json, agents } => {
            agents::list(&project.load_agents(agents.file.as_deref())?, json)
        }
        CliCommand::Agents { action: Some(AgentsAction::Install { name }), agents, .. } => {
            print(
                &setup::install_agent(&project.load_agents(agents.file.as_deref())?, &name).await?,
            );
        }
        CliCommand::Doctor { probe, agents } => {
            return doctor::execute(
                &project,
                &project.load_agents(agents.file.as_deref())?,
                probe.as_deref(),
            )
            .await;
        }
        CliCommand::Sandbox(arguments) => return sandbox::execute(&project, arguments).await,
        CliCommand::Status { run, json } => {
            let run = run.run().map(|run| run.to_string());
            let status = local.perform(ops::GetStatus { run }).await?;
            if json { print_json(&status) } else { print(&report::final_report(&status)) }
        }
        CliCommand::Runs { json } => runs::print_list(local.perform(ops::ListRuns {}).await?, json),
        CliCommand::Logs { target, deliver, follow, transcript } => {
            let (run, task) = target.resolve_for_reading(&project)?;
            let log = RunLog::choose(task, transcript, deliver)?;
            let mut is_empty = true;
            let emit = |line: &str| {
                is_empty = false;
                print(line)
            };
            project.logs(run.as_ref(), &log, follow, emit).await?;
            if is_empty {
                print_stderr(log.why_empty());
            }
        }
        CliCommand::Diff { target, since_review } => {
            let (run, task) = target.resolve_for_reading(&project)?;
            diff::execute(&project, run.as_ref(), task.as_ref(), since_review).await?
        }
        CliCommand::Graph { of, run, format, inputs } => {
            print(&graph::draw(&local, of, run.value, format, &inputs).await?)
        }
        CliCommand::Approve(target) => return decisions::approve(&client(), target).await,
        CliCommand::Deny { target, message, message_flag } => {
            return decisions::deny(&client(), target, message, message_flag).await;
        }
        CliCommand::Answer { target, text } => {
            return decisions::answer(&client(), target, text).await;
        }
        CliCommand::Signal { run, name, flag, json } => {
            let split = flag.split(&[run, name], &["NAME"])?;
            return decisions::signal(&client(), split, json).await;
        }
        CliCommand::Cancel { target, drop, json } => {
            let (run, task) = target.resolve()?;
            let run = run.map(|run| run.to_string());
            return perform_and_print(&client(), ops::Cancel { run, task, drop }, json).await;
        }
        CliCommand::Retry { target, like, json } => {
            let (run, task) = target.resolve()?;
            let run = run.map(|run| run.to_string());
            return perform_and_print(&client(), ops::Retry { run, task, like }, json).await;
        }
        CliCommand::Attach { run, json } => {
            let status =
                project.attach(run.run().as_ref(), &mut report::TerminalView::new(json)).await?;
            return Ok(report_flags::finish_run(
                &RunOutcome { status, signal: None, planned: None },
                json,
            ));
        }
        CliCommand::Team(command) => return team::execute(&client(), command).await,
        CliCommand::Serve(serve) => daemon::serve(&client(), serve).await?,
        CliCommand::Daemon(WithJson { inner, json }) => {
            return daemon::execute(&client(), inner.command, json).await;
        }
        CliCommand::Token(command) => return token::execute(&client(), command).await,
        CliCommand::Pair(pair) => return workers::pair(pair).await,
        CliCommand::Worker(arguments) => {
            // A worker ends only when it is told to.
            report::stop_waiting_for_readers_at(std::time::Instant::now());
            workers::run_worker(&project, arguments).await?
        }
        CliCommand::Workers(command) => workers::list_or_drain(command).await?,
        CliCommand::Detached => detach::run_detached(&project).await?,
        CliCommand::Mcp => mcp::serve(OpClient::for_mcp_server(project)).await?,
        CliCommand::Clean { run, flag, force, dry_run } => {
            let run = run.or(flag.value).map(|run| run.to_string());
            let lines = local.perform(ops::CleanRuns { run, force, dry_run }).await?.lines;
            print(&if lines.is_empty() {
                "There is nothing to clean.".into()
            } else {
                text::printable(&lines.join("\n"))
            });
        }
        CliCommand::Schema { file: SchemaFile::Plan } => print(crate::plan::PLAN_SCHEMA.trim_end()),
        CliCommand::Schema { file: SchemaFile::Agents } => {
            print(crate::agents::AGENTS_SCHEMA.trim_end())
        }
        CliCommand::Schema { file: SchemaFile::Project } => print(&crate::plan::settings_schema()),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut help::command(), "orchestrate", &mut script);
            print(String::from_utf8_lossy(&script).trim_end());
        }
        CliCommand::Man { dir } => {
            fs_err::create_dir_all(&dir).invalid_input()?;
            clap_mangen::generate_to(help::command().about(env!("CARGO_PKG_DESCRIPTION")), &dir)
                .with_context(|| format!("cannot write the man pages to {}", dir.display()))
                .invalid_input()?;
        }
        CliCommand::Scripted { .. } | CliCommand::Help { .. } => {
            unreachable!("these run without the runtime")
        }
    }
    Ok(ExitCode::SUCCESS)
}
