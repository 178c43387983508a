//! The `run` command: turns its arguments into a run, in this process or in the daemon. Called by
//! `cli::dispatch`. The doc comments on the arguments are the text of `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::detach;
use crate::cli::run_flags::RunFlags;
use crate::cli::shared_args::PlanInputs;
use crate::cluster::Nats;
use crate::ids::RunId;
use crate::ops;
use crate::ops::OpClient;
use crate::project::Project;
use crate::runner::RunOptions;

pub const RUN_EXAMPLES: &str = "\
Examples:
  orchestrate run plan.toml
  orchestrate run plan.toml --limit 3                  Try a `for_each` on three items
  orchestrate run plan.toml --id nightly --remote origin --stop-after 50m --junit report.xml
  orchestrate run --goal \"Add a login page\" --verify \"npm test\"
  orchestrate run -p \"Fix issue 12\" --agent claude,codex --race --verify \"cargo test\"";

#[derive(Args)]
#[command(group = ArgGroup::new("work").required(true).args(["plan", "prompt", "goal"]))]
pub struct RunArgs {
    /// The plan, a TOML file
    plan: Option<PathBuf>,
    /// Name the run; given again, continue it
    #[arg(long)]
    id: Option<RunId>,
    /// Start a new run, even if one could be continued
    #[arg(long)]
    new: bool,
    /// Hand the run to the project's daemon, which is started if need be, and return at once
    #[arg(long, conflicts_with_all = ["junit", "summary", "stop_after", "wait_quota", "nats"])]
    detach: bool,
    /// Start from this commit instead of HEAD
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Start from the checkout as it is, with its uncommitted changes
    #[arg(long, conflicts_with = "base")]
    include_dirty: bool,
    /// Fetch the run from this git remote, and push it there as it goes
    #[arg(long)]
    remote: Option<String>,
    #[command(flatten)]
    inputs: PlanInputs,
    /// Run only the first N items of each `for_each`; a later run does the rest
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Work out the items of each `for_each` again
    #[arg(long)]
    refresh: bool,
    /// Do a task, an item or a whole group again, though it has landed
    #[arg(long, value_name = "TASK", allow_hyphen_values = true)]
    redo: Vec<String>,
    /// Run one task with this prompt
    #[arg(
        short,
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "With no plan file"
    )]
    prompt: Option<String>,
    /// Have an agent split this goal into tasks, and run them
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "With no plan file"
    )]
    goal: Option<String>,
    /// The agents, in order of preference
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "plan",
        help_heading = "With no plan file"
    )]
    agent: Vec<String>,
    /// A command that must pass
    #[arg(
        long,
        value_name = "COMMAND",
        conflicts_with = "plan",
        help_heading = "With no plan file"
    )]
    verify: Vec<String>,
    /// Let every agent try at once; the first to pass lands
    #[arg(long, conflicts_with = "plan", requires = "agent", help_heading = "With no plan file")]
    race: bool,
    #[command(flatten)]
    flags: RunFlags,
    #[command(flatten)]
    nats: Nats,
}

pub async fn run(project: &Project, arguments: RunArgs) -> Result<ExitCode> {
    let flags = arguments.flags;
    let run = ops::StartRun {
        dir: project.subfolder().filter(|_| arguments.plan.is_none()).map(str::to_owned),
        plan: arguments.plan,
        prompt: arguments.prompt,
        goal: arguments.goal,
        id: arguments.id.map(|id| id.to_string()),
        again: true,
        new: arguments.new,
        agent: arguments.agent,
        verify: arguments.verify,
        race: arguments.race,
        vars: arguments.inputs.vars.into_iter().collect(),
        jobs: flags.jobs,
        agents_file: arguments.inputs.agents.file,
        base: arguments.base,
        include_dirty: arguments.include_dirty,
        limit: arguments.limit,
        refresh: arguments.refresh,
        redo: arguments.redo,
        remote: arguments.remote,
    };
    if arguments.detach {
        return detach::run_in_daemon(&OpClient::for_command(project.clone()), run, flags.json)
            .await;
    }
    let options = RunOptions { nats: arguments.nats.if_given(), ..run.into_run_options(project)? };
    Ok(flags.finish_run(&project.run(&options, flags.limits(), flags.view()).await?))
}
