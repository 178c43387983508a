//! The command line. These comments are its `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use super::daemon::{DaemonCommand, Serve, TokenCommand};
use super::session::Session;
use super::team::{Json, Sub, TeamCommand};
use super::workers::{Pair, Work, Workers};
use crate::event::RunId;
use crate::remote::Nats;

const OVERVIEW: &str = "\
Turns a plan into a tested git branch, using a pool of coding agents

  orchestrate run plan.toml
  orchestrate run -p \"Fix the flaky login test\" --verify \"cargo test\"

Usage: orchestrate <COMMAND>       (orchestrate <COMMAND> --help for more)

Run:
  run          Run a plan, a goal or one prompt, and build its branch
  resume       Continue after Ctrl-C, a crash, a rate limit or a wait

Get started:
  demo         See a whole run, with no agent or account
  init         Write a starter plan.toml and agents.toml for this project
  plan         Have an agent split a goal into a plan that you can edit
  check        Find a plan's mistakes before any agent is paid
  agents       List the agents, or install one
  doctor       Check git, the sandbox, and each agent's start and login

Look:
  status       Show how a run stands
  runs         List the runs
  logs         Show what a task was told, did and replied
  diff         Show what a run or a task has changed
  graph        Draw the tasks, as Mermaid or DOT
  attach       Follow a run that another process owns
  view         List what is busy, stalled, unclaimed or blocked
  capture      Show what a task is saying and doing now
  transcript   Read or search what the tasks said and did
  ask          Find the lines that answer a question, or ask a task's agent

Steer:
  approve      Say yes to a task's start, its diff, or its permission request
  deny         Say no, with a message for the agent
  answer       Answer the question of a blocked task
  signal       Release the tasks that wait for an outside event
  cancel       Cancel a run or one task; the work is kept
  send         Say something in a task's session
  broadcast    Say the same to many tasks of a run

Work as a team:
  mail         Write to one member, and read your own mail
  queue        Keep the work that someone must own
  chat         Tell the whole team; it appears in later briefs
  stream       Keep ideas that nobody owns yet
  whoami       Show who you are to the run
  receipt      File the receipt of the task that you work for
  mcp          Offer these operations to an assistant, as MCP tools

Keep agents at work all day:
  serve        Run the daemon: one pool for many runs, an API and a dashboard
  daemon       Start, stop or install it in the background
  token        Give others a way in

Use more machines:
  pair         Print the command that makes another machine a worker, and wait for it
  worker       Lend this machine's agents to runs elsewhere
  workers      List the workers, or drain one

Tidy and set up:
  clean        Remove what finished runs have left; their branches stay
  schema       Print the JSON schema of plan.toml or agents.toml
  completions  Print completions for a shell

Options:
  -h, --help     Print help
  -V, --version  Print version

Exit codes:
  0 done and checked   1 failed or cancelled   2 bad input   3 paused   130, 143 interrupted
";

const RUN_EXAMPLES: &str = "\
Examples:
  orchestrate run plan.toml
  orchestrate run plan.toml --limit 3                  Try a `for_each` on three items
  orchestrate run plan.toml --id nightly --remote origin --stop-after 50m --junit report.xml
  orchestrate run --goal \"Add a login page\" --verify \"npm test\"
  orchestrate run -p \"Fix issue 12\" --agent claude,codex --race --verify \"cargo test\"";

#[derive(Parser)]
#[command(version, override_help = OVERVIEW)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a plan, a goal or one prompt, and build its branch
    ///
    /// If the plan's latest run is unfinished and HEAD has not moved, that run continues with the
    /// plan as it now reads. Failed and blocked tasks then get fresh attempts.
    #[command(after_help = RUN_EXAMPLES)]
    Run(Box<RunArgs>),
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
        /// Fetch the run from this git remote, and push it there as it goes
        #[arg(long)]
        remote: Option<String>,
        #[command(flatten)]
        session: Session,
        #[command(flatten)]
        nats: Nats,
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
    /// Write a starter plan.toml and agents.toml for this project
    Init,
    /// Have an agent read the project and split a goal into a plan that you can edit
    #[command(
        after_help = "Example:\n  orchestrate plan \"Add a login page\" && $EDITOR plan.toml && orchestrate run plan.toml"
    )]
    Plan {
        goal: String,
        /// A file that does not exist yet, or - for stdout
        #[arg(short, long, value_name = "FILE", default_value = "plan.toml")]
        output: PathBuf,
        /// The agents that plan, and then do the tasks
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        agent: Vec<String>,
        /// A command that must pass at the end
        #[arg(long, value_name = "COMMAND")]
        verify: Vec<String>,
        #[command(flatten)]
        agents: AgentsFile,
    },
    /// Check a plan and its agents, and show the order of its tasks
    Check {
        /// The plan, a TOML file
        plan: PathBuf,
        #[command(flatten)]
        inputs: PlanInputs,
        #[command(flatten)]
        nats: Nats,
    },
    /// List the agents, or install one
    Agents {
        #[command(subcommand)]
        action: Option<AgentsAction>,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        agents: AgentsFile,
    },
    /// Check git, the sandbox, and each agent's start and login
    ///
    /// Each agent gets one very short prompt, since some show a missing login only then.
    Doctor {
        /// Instead, give this agent two real tasks: does it follow a pointer, and hold a rule?
        #[arg(long, value_name = "AGENT")]
        probe: Option<String>,
        #[command(flatten)]
        agents: AgentsFile,
    },
    /// Show how a run stands
    Status {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List this project's runs
    Runs {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show what a task was told, did and replied, and its checks' output
    Logs {
        #[command(flatten)]
        target: Target,
        /// Go on printing until the task ends
        #[arg(short, long)]
        follow: bool,
        /// Show the ACP frames instead, as JSON lines
        #[arg(long)]
        transcript: bool,
    },
    /// Show what a run or one task has changed, as a patch
    Diff {
        /// [default: the latest run]
        run: Option<RunId>,
        #[arg(allow_hyphen_values = true)]
        task: Option<String>,
    },
    /// Draw the tasks of a plan or a run
    Graph {
        /// A plan file, or a run [default: the latest run]
        #[arg(value_name = "PLAN|RUN")]
        of: Option<String>,
        #[arg(long, default_value = "mermaid")]
        format: GraphFormat,
        #[command(flatten)]
        inputs: PlanInputs,
    },
    /// Say yes to a task's start, its diff, or its permission request
    Approve(Json<Target>),
    /// Say no to a task's start, its diff, or its permission request
    Deny {
        #[command(flatten)]
        target: Json<Target>,
        /// For a diff: what its author must change. With no message, the task fails
        #[arg(conflicts_with = "message_flag")]
        message: Option<String>,
        /// The same, as a flag
        #[arg(short, long = "message", value_name = "MESSAGE", allow_hyphen_values = true)]
        message_flag: Option<String>,
    },
    /// Answer the question of a blocked task
    Answer {
        #[command(flatten)]
        target: Json<Target>,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Release the tasks whose `wait_for` names this event; an early one is kept
    Signal {
        run: RunId,
        #[arg(allow_hyphen_values = true)]
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Cancel a run, or one task of it; the work is kept
    Cancel {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Only this task, and with it those that need it
        #[arg(allow_hyphen_values = true)]
        task: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Follow a run that another process owns, and exit as it does; Ctrl-C leaves it going
    Attach {
        /// [default: the latest run]
        run: Option<RunId>,
        /// Print each event as a line of JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Team(TeamCommand),
    /// Offer the operations as MCP tools, on stdin and stdout
    Mcp,
    /// Run the daemon in the foreground: one pool for many runs, an HTTP API and a dashboard
    Serve(Serve),
    /// Start, stop or install the project's daemon in the background
    Daemon(Json<Sub<DaemonCommand>>),
    /// Make, list and revoke the daemon's tokens
    Token(Json<Sub<TokenCommand>>),
    /// Print the command that makes another machine a worker, and wait for it
    Pair(Pair),
    /// Lend this machine's agents to runs elsewhere. SIGTERM lets its tasks finish; Ctrl-C hands them back
    Worker(Work),
    /// List the workers, or drain one
    Workers(Workers),
    /// Own the run that stdin describes, with no terminal
    #[command(hide = true)]
    Detached,
    /// Remove the worktrees, work refs and records of finished runs; branches stay
    Clean {
        /// [default: every run]
        run: Option<RunId>,
        /// Also remove paused runs, and work that has not landed
        #[arg(long)]
        force: bool,
    },
    /// Print the JSON schema of plan.toml or agents.toml, for an editor
    Schema {
        #[arg(default_value = "plan")]
        file: SchemaFile,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Be the bundled ACP agent, which replays a script
    #[command(hide = true)]
    Scripted { script: Option<PathBuf> },
}

#[derive(Args)]
#[command(group = ArgGroup::new("work").required(true).args(["plan", "prompt", "goal"]))]
pub struct RunArgs {
    /// The plan, a TOML file
    pub plan: Option<PathBuf>,
    /// Name the run; given again, continue it
    #[arg(long)]
    pub id: Option<RunId>,
    /// Start a new run, even if one could be continued
    #[arg(long)]
    pub new: bool,
    /// Hand the run to the project's daemon, which is started if need be, and return at once
    #[arg(long, conflicts_with_all = ["junit", "summary", "stop_after", "wait_quota", "nats"])]
    pub detach: bool,
    /// Start from this commit instead of HEAD
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// Start from the checkout as it is, with its uncommitted changes
    #[arg(long, conflicts_with = "base")]
    pub include_dirty: bool,
    /// Fetch the run from this git remote, and push it there as it goes
    #[arg(long)]
    pub remote: Option<String>,
    #[command(flatten)]
    pub inputs: PlanInputs,
    /// Run only the first N items of each `for_each`; a later run does the rest
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Work out the items of each `for_each` again
    #[arg(long)]
    pub refresh: bool,
    /// Do a task, an item or a whole group again, though it has landed
    #[arg(long, value_name = "TASK", allow_hyphen_values = true)]
    pub redo: Vec<String>,
    /// Run one task with this prompt
    #[arg(
        short,
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "With no plan file"
    )]
    pub prompt: Option<String>,
    /// Have an agent split this goal into tasks, and run them
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "With no plan file"
    )]
    pub goal: Option<String>,
    /// The agents, in order of preference
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "plan",
        help_heading = "With no plan file"
    )]
    pub agent: Vec<String>,
    /// A command that must pass
    #[arg(
        long,
        value_name = "COMMAND",
        conflicts_with = "plan",
        help_heading = "With no plan file"
    )]
    pub verify: Vec<String>,
    /// Let every agent try at once; the first to pass lands
    #[arg(long, conflicts_with = "plan", requires = "agent", help_heading = "With no plan file")]
    pub race: bool,
    #[command(flatten)]
    pub session: Session,
    #[command(flatten)]
    pub nats: Nats,
}

#[derive(Args)]
pub struct PlanInputs {
    #[command(flatten)]
    pub agents: AgentsFile,
    /// Set {{vars.NAME}}, over the plan's own [vars]
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub vars: Vec<(String, String)>,
}

#[derive(Args)]
pub struct AgentsFile {
    /// The agents file [default: agents.toml beside the plan, in the project, or in your config]
    #[arg(long = "agents", value_name = "FILE")]
    pub file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    pub run: RunId,
    #[arg(allow_hyphen_values = true)]
    pub task: String,
}

#[derive(Subcommand)]
pub enum AgentsAction {
    /// Install a built-in agent with npm, at a pinned version, in orchestrate's own data folder
    Install { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Mermaid,
    Dot,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaFile {
    Plan,
    Agents,
}

fn variable(assignment: &str) -> Result<(String, String), &'static str> {
    let (name, value) = assignment
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("it must read NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_overview_lists_every_command() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(
                OVERVIEW.contains(&format!("\n  {} ", command.get_name())),
                "{}",
                command.get_name()
            );
        }
    }
}
