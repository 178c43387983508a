//! The commands and their arguments, as clap parses them for `cli::main`. The doc comments on
//! commands and arguments are the text of `--help`.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use super::commands::check::CheckArgs;
use super::commands::daemon::{DaemonCommand, ServeArgs};

use super::commands::import::ImportArgs;
use super::commands::run::RunArgs;
use super::commands::sandbox::SandboxArgs;
use super::commands::team::TeamCommand;
use super::commands::token::TokenCommand;
use super::commands::workers::{PairArgs, WorkerArgs, WorkersArgs};
use super::report_flags::ReportFlags;
use super::run_args::{RequestTarget, RunAndTask, RunArg, RunFlag};
use super::shared_args::{AgentsFileArg, PlanInputs, Subcommands, WithJson};
use crate::cluster::Nats;
use crate::daemon::{RebaseRun, ResumeRun, RunLimits};
use crate::ids::RunId;
use crate::ops::GraphFormat;

const OVERVIEW: &str = include_str!("overview.txt");
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("ORCHESTRATE_COMMIT"), ")");

#[derive(Parser)]
#[command(version = VERSION, override_help = OVERVIEW, disable_help_subcommand = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Run a plan, a goal or one prompt, and build its branch
    ///
    /// If the plan's latest run is unfinished and HEAD has not moved, that run continues with the
    /// plan as it now reads. Failed and blocked tasks then get fresh attempts.
    #[command(override_usage = "orchestrate run [OPTIONS] <PLAN|--prompt <TEXT>|--goal <TEXT>>")]
    Run(Box<RunArgs>),
    /// Continue a paused or interrupted run
    Resume {
        #[command(flatten)]
        run: RunArg,
        #[command(flatten)]
        options: ResumeRun,
        #[command(flatten)]
        reports: ReportFlags,
        #[command(flatten)]
        nats: Nats,
    },
    /// Move a run onto a newer base, and check it there
    ///
    /// A commit that conflicts or fails a check goes back to its author, and one that the base has
    /// already is left out. The branch moves only if all goes well, and its old tip stays at a ref.
    Rebase {
        #[command(flatten)]
        run: RunArg,
        #[command(flatten)]
        options: RebaseRun,
        #[command(flatten)]
        reports: ReportFlags,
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
        limits: RunLimits,
        #[command(flatten)]
        reports: ReportFlags,
    },
    /// Work out how this project is installed and tested
    ///
    /// It writes those commands to orchestrate.toml, which every run then uses. It also writes an agents.toml and a
    /// starter plan.toml, and replaces no file.
    Init,
    /// Have an agent read the project and split a goal into a plan that you can edit
    Plan {
        goal: String,
        /// A new file, the unedited starter plan of `init`, or - for stdout
        #[arg(short, long, value_name = "FILE", default_value = "plan.toml")]
        output: PathBuf,
        /// The agents that plan, and then do the tasks
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        agent: Vec<String>,
        /// A command that must pass at the end
        #[arg(long, value_name = "COMMAND")]
        verify: Vec<String>,
        #[command(flatten)]
        agents: AgentsFileArg,
    },
    /// Write a plan from a task list of Spec Kit, Kiro, Task Master or Beads
    Import(ImportArgs),
    /// Check a plan and its agents, and show the order of its tasks
    ///
    /// With no plan, it checks the project's orchestrate.toml, which is what `run -p` uses.
    Check(CheckArgs),
    /// List the agents, or install one
    Agents {
        #[command(subcommand)]
        action: Option<AgentsAction>,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        agents: AgentsFileArg,
    },
    /// Check git, the sandbox, and that each agent can work
    ///
    /// Each agent gets one very short prompt, since some show a missing login only then.
    Doctor {
        /// Instead, give this agent two real tasks: does it follow a pointer, and hold a rule?
        #[arg(long, value_name = "AGENT")]
        probe: Option<String>,
        #[command(flatten)]
        agents: AgentsFileArg,
    },
    /// Show what agents and checks may read, write and reach, or run a command under that policy
    Sandbox(SandboxArgs),
    /// Show how a run stands
    Status {
        #[command(flatten)]
        run: RunArg,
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
    /// Show what a task was told, did and replied, and the output of its setup and checks
    ///
    /// With no task, it shows the output of the run's merge checks and final check, and of their setup.
    Logs {
        #[command(flatten)]
        target: RunAndTask,
        /// Show the output of the [deliver] commands instead
        #[arg(long, conflicts_with = "transcript")]
        deliver: bool,
        /// Go on printing until the task or the run ends
        #[arg(short, long)]
        follow: bool,
        /// Show the ACP frames instead, as JSON lines
        #[arg(long)]
        transcript: bool,
    },
    /// Show what a run or one task has changed, as a patch
    Diff {
        #[command(flatten)]
        target: RunAndTask,
        /// Only what the task has changed since you last asked for changes
        #[arg(long)]
        since_review: bool,
    },
    /// Draw the tasks of a plan or a run
    Graph {
        /// A plan file, or a run [default: the latest run]
        #[arg(value_name = "PLAN|RUN", conflicts_with = "run_flag")]
        of: Option<String>,
        #[command(flatten)]
        run: RunFlag,
        #[arg(long, default_value = "mermaid")]
        format: GraphFormat,
        #[command(flatten)]
        inputs: PlanInputs,
    },
    /// Say yes to a task's start, its diff, or its permission request
    #[command(override_usage = "orchestrate approve [OPTIONS] [RUN] <TASK>")]
    Approve(WithJson<RequestTarget>),
    /// Say no to a task's start, its diff, or its permission request
    #[command(override_usage = "orchestrate deny [OPTIONS] [RUN] <TASK> [MESSAGE]")]
    Deny {
        #[command(flatten)]
        target: WithJson<RequestTarget>,
        /// For a diff: what its author must change. With no message, or no author as in a `run` task, the task fails
        message: Option<String>,
        /// The same, as a flag
        #[arg(short, long = "message", value_name = "MESSAGE", allow_hyphen_values = true)]
        message_flag: Option<String>,
    },
    /// Answer the question of a blocked task
    #[command(override_usage = "orchestrate answer [OPTIONS] [RUN] <TASK> <TEXT>")]
    Answer {
        #[command(flatten)]
        target: WithJson<RequestTarget>,
        #[arg(allow_hyphen_values = true)]
        text: Option<String>,
    },
    /// Release the tasks whose `wait_for` names this event; an early one is kept
    #[command(override_usage = "orchestrate signal [OPTIONS] [RUN] <NAME>")]
    Signal {
        /// [default: the only run that is going]
        run: Option<String>,
        #[arg(allow_hyphen_values = true)]
        name: Option<String>,
        #[command(flatten)]
        flag: RunFlag,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Cancel a run, or one task and those that need it; the work is kept
    Cancel {
        #[command(flatten)]
        target: RunAndTask,
        /// Give the task up, also one that has failed, so that the run can succeed without it
        #[arg(long)]
        drop: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give failed, blocked and cancelled tasks fresh attempts, also while the run goes on
    Retry {
        #[command(flatten)]
        target: RunAndTask,
        /// Instead, this task and every other that failed with the same cause
        #[arg(long, value_name = "TASK", allow_hyphen_values = true)]
        like: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Follow a run that another process owns, and exit as it does; Ctrl-C leaves it going
    Attach {
        #[command(flatten)]
        run: RunArg,
        /// Print each event as a line of JSON
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Team(TeamCommand),
    /// Offer the operations as MCP tools, on stdin and stdout
    Mcp,
    /// Run the daemon in the foreground: one pool for many runs, an HTTP API and a dashboard
    Serve(ServeArgs),
    /// Start, stop or install the project's daemon in the background
    Daemon(WithJson<Subcommands<DaemonCommand>>),
    /// Make, list and revoke the daemon's tokens
    Token(WithJson<Subcommands<TokenCommand>>),
    /// Print the command that makes another machine a worker, and wait for it
    Pair(PairArgs),
    /// Lend this machine's agents to runs elsewhere. SIGTERM lets its tasks finish; Ctrl-C hands them back
    Worker(WorkerArgs),
    /// List the workers, or drain one
    Workers(WorkersArgs),
    /// Own the run that stdin describes, with no terminal
    #[command(hide = true)]
    Detached,
    /// Remove the worktrees, work refs and records of finished runs; branches stay
    Clean {
        /// [default: every run whose branches are merged or deleted]
        #[arg(conflicts_with = "run_flag")]
        run: Option<RunId>,
        #[command(flatten)]
        flag: RunFlag,
        /// Also remove paused runs, and work that has not landed. With no run named, also the
        /// project's caches and learned hosts
        #[arg(long)]
        force: bool,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the JSON schema of a plan, agents.toml or orchestrate.toml, for an editor
    Schema {
        #[arg(default_value = "plan")]
        file: SchemaFile,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    Man { dir: PathBuf },
    /// Explain a command, or list them all
    Help {
        command: Vec<String>,
        /// List every command
        #[arg(long, conflicts_with = "command")]
        all: bool,
    },
    /// Be the bundled ACP agent, which replays a script
    #[command(hide = true)]
    Scripted { script: Option<PathBuf> },
}

impl CliCommand {
    /// Whether it has runs going, or follows one, while it prints.
    pub fn shows_live_runs(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Resume { .. }
                | Self::Demo { .. }
                | Self::Plan { .. }
                | Self::Attach { .. }
                | Self::Serve(_)
                | Self::Worker(_)
        )
    }
}

#[derive(Subcommand)]
pub enum AgentsAction {
    /// Install a built-in agent with npm, at a pinned version, in orchestrate's own data folder
    Install { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaFile {
    Plan,
    Agents,
    Project,
}
