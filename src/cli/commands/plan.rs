//! The `plan` command: has an agent split a goal into a plan file. Called by `cli::dispatch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cli::report_flags::finish_run;
use crate::ipc::InputContext;
use crate::project::{Project, PromptRequest};
use crate::report::{TerminalView, print};

use crate::setup::{self, write_new};
use crate::text;

pub async fn execute(
    project: &Project,
    request: &PromptRequest<'_>,
    agents_file: Option<PathBuf>,
    output: &Path,
) -> Result<ExitCode> {
    let to_stdout = output == Path::new("-");
    let output_name = text::shell_quote(&output.to_string_lossy());
    ensure!(
        to_stdout || !output.exists(),
        "{output_name} exists already\nhint: name another file with --output"
    );

    let plan =
        match setup::draft_plan(project, request, agents_file, TerminalView::new(false)).await? {
            Ok(plan) => plan,
            Err(ended) => return Ok(finish_run(&ended, true)),
        };
    if to_stdout {
        print(plan.trim_end());
    } else {
        // The plan cost agent time, so print it if the file cannot be written.
        write_new(output, &plan)
            .inspect_err(|_| print(&plan))
            .with_context(|| format!("cannot write {output_name}"))
            .invalid_input()?;
        print(&format!("Wrote {output_name}. Read it, then: orchestrate run {output_name}"));
    }
    Ok(ExitCode::SUCCESS)
}
