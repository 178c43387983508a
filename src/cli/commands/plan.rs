//! The `plan` command: has an agent split a goal into a plan file. Called by `cli::dispatch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::plan_output::PlanOutput;
use crate::cli::report_flags::finish_run;
use crate::project::{Project, PromptRequest};
use crate::report::{TerminalView, describe_usage, print, print_stderr};
use crate::setup::{self, DraftPlan};

pub async fn execute(
    project: &Project,
    request: &PromptRequest<'_>,
    agents_file: Option<PathBuf>,
    output: &Path,
) -> Result<ExitCode> {
    let output = PlanOutput::new(output)?;

    let DraftPlan { text: plan, usage } =
        match setup::draft_plan(project, request, agents_file, TerminalView::new(false)).await? {
            Ok(plan) => plan,
            Err(ended) => return Ok(finish_run(&ended, true)),
        };
    print_stderr(&format!("Planning took {}.", describe_usage(usage)));
    // The plan cost agent time, so print it if the file cannot be written.
    output.write(&plan, "").inspect_err(|_| print(&plan))?;
    Ok(ExitCode::SUCCESS)
}
