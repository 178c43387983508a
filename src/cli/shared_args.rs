//! Arguments and value parsers that several commands share. `args` and the files of `commands` use
//! them. The doc comments on the arguments are the text of `--help`; one on a struct would be too.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

#[derive(Args)]
pub struct PlanInputs {
    #[command(flatten)]
    pub agents: AgentsFileArg,
    /// Set {{vars.NAME}}, over the plan's own [vars]
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_variable)]
    pub vars: Vec<(String, String)>,
}

#[derive(Args)]
pub struct AgentsFileArg {
    /// The agents file [default: agents.toml beside the plan, in the project, or in your config]
    #[arg(long = "agents", value_name = "FILE")]
    pub file: Option<PathBuf>,
}

// A command's own arguments, and `--json`.
#[derive(Args)]
#[group(skip)]
pub struct WithJson<T: Args> {
    #[command(flatten)]
    pub inner: T,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

// Makes an enum of subcommands usable as arguments, so that `WithJson` can wrap it.
#[derive(Args)]
pub struct Subcommands<T: Subcommand> {
    #[command(subcommand)]
    pub command: T,
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    crate::config::parse_duration(text)
        .ok_or_else(|| "a duration reads 90s, 30m or \"1h 30m\"".into())
}

fn parse_variable(assignment: &str) -> Result<(String, String), &'static str> {
    let (name, value) = assignment
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("it must read NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
