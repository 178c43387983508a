//! The command line. These comments are its `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::control::Limits;
use crate::event::RunId;

const EXAMPLES: &str = "\
Examples:
  orchestrate demo               See a whole run, with no agent or account
  orchestrate check plan.toml    Find mistakes before any agent is paid
  orchestrate run plan.toml      Build the branch orchestrate/<run>
  orchestrate resume             Continue after Ctrl-C, a crash or a rate limit

Exit codes:
  0 done and checked   1 failed or cancelled   2 bad input   3 paused   130, 143 interrupted";

/// Turns a plan into a tested git branch, using a pool of coding agents
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a plan, and build its branch
    ///
    /// If the plan's latest run is unfinished and HEAD has not moved, that run continues with the
    /// plan as it now reads. Failed and blocked tasks then get fresh attempts.
    Run {
        /// The plan, a TOML file
        plan: PathBuf,
        /// Name the run; given again, continue it
        #[arg(long)]
        id: Option<RunId>,
        /// Start a new run, even if one could be continued
        #[arg(long)]
        new: bool,
        /// Start from this commit instead of HEAD
        #[arg(long, value_name = "REF")]
        base: Option<String>,
        /// Start from the checkout as it is, with its uncommitted changes
        #[arg(long, conflicts_with = "base")]
        include_dirty: bool,
        /// The agents file [default: agents.toml beside the plan, in the project, or in your config]
        #[arg(long, value_name = "FILE")]
        agents: Option<PathBuf>,
        #[command(flatten)]
        session: Session,
    },
    /// Check a plan and its agents, and show the order of its tasks
    Check {
        /// The plan, a TOML file
        plan: PathBuf,
        /// The agents file [default: as for `run`]
        #[arg(long, value_name = "FILE")]
        agents: Option<PathBuf>,
    },
    /// Build a login module in a new, small repository
    Demo {
        /// A new or empty folder [default: a new one in the temp folder]
        dir: Option<PathBuf>,
        /// Give the plan to a real agent, such as claude or codex
        #[arg(long)]
        agent: Option<String>,
        #[command(flatten)]
        session: Session,
    },
    /// Show how a run stands
    Status {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Continue a paused or interrupted run
    Resume {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Also give failed, blocked and cancelled tasks fresh attempts
        #[arg(long)]
        retry: bool,
        /// The agents file [default: the one that the run used]
        #[arg(long, value_name = "FILE")]
        agents: Option<PathBuf>,
        #[command(flatten)]
        session: Session,
    },
    /// Cancel a run, or one task of it; the work is kept
    Cancel {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Only this task, and with it those that need it
        #[arg(allow_hyphen_values = true)]
        task: Option<String>,
    },
    /// List this repository's runs
    Runs {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show what a task was told, did and replied, and its checks' output
    Logs {
        run: RunId,
        #[arg(allow_hyphen_values = true)]
        task: String,
        /// Go on printing until the task ends
        #[arg(short, long)]
        follow: bool,
        /// Show the ACP frames instead, as JSON lines
        #[arg(long)]
        transcript: bool,
    },
    /// Remove the worktrees, work refs and records of finished runs; branches stay
    Clean {
        /// [default: every run]
        run: Option<RunId>,
        /// Also remove paused runs, and work that has not landed
        #[arg(long)]
        force: bool,
    },
    /// Be the bundled ACP agent, which replays a script
    #[command(hide = true)]
    Scripted { script: Option<PathBuf> },
}

// The options of every command that drives a run.
#[derive(Args)]
pub struct Session {
    /// The most tasks at once
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// Print each event as a line of JSON
    #[arg(long)]
    pub json: bool,
    /// When every agent is rate-limited, wait this long before pausing
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    wait_quota: Duration,
    /// Pause after this long, with all work saved
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    stop_after: Option<Duration>,
}

impl Session {
    pub fn limits(&self) -> Limits {
        Limits { jobs: self.jobs.get(), wait_quota: self.wait_quota, stop_after: self.stop_after }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    crate::config::parse_duration(text)
        .ok_or_else(|| "a duration reads 90s, 30m or \"1h 30m\"".into())
}
