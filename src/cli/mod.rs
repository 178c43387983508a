//! The command-line front end: parses the arguments, runs the command and returns its exit code.
//! `src/main.rs` calls [`main`].

mod args;
mod commands;
mod dispatch;
mod exit_code;
mod help;
mod op_output;
mod plan_output;
mod report_flags;
mod run_args;
mod shared_args;

use std::env;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow};
use clap::FromArgMatches;
use signal_hook::consts::{SIGINT, SIGTERM};

use args::{Cli, CliCommand};
use exit_code::{FAILED, INTERNAL_FAULT};

use crate::ipc::{InputContext, OpError};
use crate::report::{self, print_stderr};
use crate::{process, scripted};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(exit) = crate::checks::run_shim() {
        return exit;
    }
    let mut arguments = env::args_os().skip(1);
    match arguments.next().unwrap_or_default().to_str() {
        Some(process::SUPERVISE_ARG) => return process::supervise(arguments),
        Some(crate::project::CLEANUP_COMMAND) => {
            return block_on(crate::project::cleanup_main(arguments)).unwrap_or(FAILED.into());
        }
        // Clap would suggest `serve`, for its spelling.
        Some("merge") => {
            let error = anyhow!(
                "there is no command `merge`\n\
                 hint: a run's work is on a git branch, so use `git merge orchestrate/RUN`"
            );
            return report_error(&error.into());
        }
        _ => {}
    }
    let command = match help::command().try_get_matches().and_then(|it| Cli::from_arg_matches(&it))
    {
        Ok(cli) => cli.command,
        Err(error) if error.use_stderr() => error.exit(),
        Err(help) => {
            report::print(help.render().ansi().to_string().trim_end());
            return unless_results_were_cut(ExitCode::SUCCESS);
        }
    };
    let shows_runs = command.shows_live_runs();
    let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| match command {
        CliCommand::Scripted { script } => Ok(scripted::serve(script.as_deref()).invalid_input()?),
        CliCommand::Help { command, all } => {
            report::print(help::text(&command, all)?.trim_end());
            Ok(ExitCode::SUCCESS)
        }
        command => {
            start_logging();
            process::open_files::raise_limit();
            if !matches!(command, CliCommand::Serve(_)) {
                process::allocator::share_one_heap();
            }
            if shows_runs {
                report::write_in_background().context("cannot start a thread")?;
            }
            block_on(dispatch::execute(command))
        }
    }));
    let code = match outcome {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => report_error(&error.into()),
        // The panic has printed its own message.
        Err(_) => INTERNAL_FAULT.into(),
    };
    if shows_runs {
        exit_at_next_signal();
    }
    unless_results_were_cut(code)
}

/// The handlers of a run that has ended would ignore a signal, while we wait for the reader of its output.
fn exit_at_next_signal() {
    for signal in [SIGINT, SIGTERM] {
        let always = Arc::new(AtomicBool::new(true));
        let _ = signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, always);
    }
}

/// Waits until all output is written. A command whose results could not be written has failed.
fn unless_results_were_cut(code: ExitCode) -> ExitCode {
    if !report::finish_background_writes() {
        return code;
    }
    let Some(error) = report::stdout_error() else { return code };
    print_stderr(&report::format_error(&format!("cannot write to stdout: {error}")));
    report::finish_background_writes();
    if code == ExitCode::SUCCESS { FAILED.into() } else { code }
}

fn report_error(error: &OpError) -> ExitCode {
    let text = error.to_string();
    print_stderr(&if error.is_diagnostics { text } else { report::format_error(&text) });
    exit_code::of_error(error.kind).into()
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
        tracing_subscriber::fmt().with_max_level(level).with_writer(|| report::LogWriter).init();
    }
}
