//! The report flags that `run`, `resume` and `demo` share, and what those commands do
//! when the run ends: print the final report, write the report files and choose the exit code.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::exit_code::{FAILED, PAUSED};
use crate::cluster::Nats;
use crate::event::RunStatus;
use crate::report::{self, TerminalView, print, print_stderr};
use crate::runner::{Invocation, RunOutcome};

#[derive(Args)]
pub struct ReportFlags {
    /// Print each event as a line of JSON
    #[arg(long, help_heading = "Reports")]
    pub json: bool,
    /// Write a JUnit report, with a test case for each task
    #[arg(long, value_name = "FILE", value_parser = parse_report_path, help_heading = "Reports")]
    junit: Option<PathBuf>,
    /// Write a Markdown report, for a pull request or a CI step
    #[arg(long, value_name = "FILE", value_parser = parse_report_path, help_heading = "Reports")]
    summary: Option<PathBuf>,
}

impl ReportFlags {
    pub fn invocation(&self, nats: Option<Nats>) -> Invocation {
        Invocation { nats, ..Invocation::local(TerminalView::new(self.json)) }
    }

    /// Prints the final report, writes the `--junit` and `--summary` files, and returns the exit code.
    pub fn finish_run(&self, ended: &RunOutcome) -> ExitCode {
        let code = finish_run(ended, self.json);
        let junit = self.junit.iter().map(|file| (file, report::junit(&ended.status)));
        let summary = self.summary.iter().map(|file| (file, report::markdown(&ended.status)));
        junit.chain(summary).fold(code, |code, (file, contents)| {
            match write_report(file, &contents) {
                Ok(()) => code,
                Err(error) => {
                    print_stderr(&report::format_error(&format!(
                        "cannot write {}: {error}",
                        file.display()
                    )));
                    if code == ExitCode::SUCCESS { FAILED.into() } else { code }
                }
            }
        })
    }
}

/// Prints the final report and returns the run's exit code. With `stdout_is_taken`, the report goes
/// to stderr.
pub fn finish_run(
    RunOutcome { status, signal, .. }: &RunOutcome,
    stdout_is_taken: bool,
) -> ExitCode {
    print_stderr("");
    let summary = report::final_report(status);
    if stdout_is_taken {
        print_stderr(&summary)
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

fn write_report(file: &Path, contents: &str) -> std::io::Result<()> {
    file.parent().map(std::fs::create_dir_all).transpose()?;
    File::create(file)?.write_all(contents.as_bytes())
}

/// Parses the path of a report. It rejects an unwritable path now, rather than after hours of work.
fn parse_report_path(path: &str) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    ensure!(!path.is_dir(), "it is a folder");
    let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
    ensure!(existing == path || existing.is_dir(), "{} is not a folder", existing.display());
    ensure!(
        rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).is_ok(),
        "{} cannot be written",
        existing.display()
    );
    Ok(path)
}
