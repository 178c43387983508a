//! Arguments that several commands share. `args` and the files of `commands` use
//! them. The doc comments on the arguments are the text of `--help`; one on a struct would be too.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::project::parse_variable_flag;

#[derive(Args)]
pub struct PlanInputs {
    #[command(flatten)]
    pub agents: AgentsFileArg,
    /// Set {{vars.NAME}}, over the plan's own [vars]
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_variable_flag)]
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
