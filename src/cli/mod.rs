//! The command-line front end: parses the arguments, runs the command and returns its exit code.
//! `src/main.rs` calls [`main`].

mod args;
mod commands;
mod dispatch;
mod exit_code;
mod op_output;
mod plan_output;
mod report_flags;
mod run_args;
mod shared_args;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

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
        _ => {}
    }
    let outcome = std::panic::catch_unwind(|| match Cli::parse().command {
        CliCommand::Scripted { script } => Ok(scripted::serve(script.as_deref()).invalid_input()?),
        command => {
            start_logging();
            block_on(dispatch::execute(command))
        }
    });
    match outcome {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => report_error(&error.into()),
        // The panic has printed its own message.
        Err(_) => INTERNAL_FAULT.into(),
    }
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
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
}
