//! The `sandbox` command: shows the sandbox policy, or runs a command under it. Called by
//! `cli::dispatch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use crate::cli::shared_args::PlanInputs;
use crate::ipc::InputContext;
use crate::plan::{LoadedPlan, load_settings_alone};
use crate::project::Project;
use crate::report::{self, print, print_stderr};
use crate::setup::{self, SandboxOptions};

#[derive(Args)]
pub struct SandboxArgs {
    /// Take this agent's policy [default: that of checks and `run` tasks]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Add what this plan's [workspace] says to what orchestrate.toml does
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    inputs: PlanInputs,
    /// Run this under the policy, in a worktree of HEAD that is then removed
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn execute(project: &Project, args: SandboxArgs) -> Result<ExitCode> {
    let SandboxArgs { agent, plan, inputs, command } = args;
    ensure!(plan.is_some() || inputs.vars.is_empty(), "--var needs --plan");
    let agents_file = inputs.agents.file.as_deref();
    let LoadedPlan { plan, agents, .. } = match plan {
        Some(file) => project.load_config(&file, agents_file, &inputs.vars)?,
        None => load_settings_alone(agents_file, &[], &project.root, None).invalid_input()?,
    };
    let options = SandboxOptions { agents, agent, plan };
    if command.is_empty() {
        print(&setup::describe_sandbox(project, &options).await?);
        return Ok(ExitCode::SUCCESS);
    }
    let trial = setup::try_in_sandbox(project, &options, command).await?;
    trial.denials.iter().for_each(|denial| print_stderr(&report::format_warning(denial)));
    Ok(trial.exit_code.into())
}
