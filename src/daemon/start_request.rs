//! The options that start or resume a run. Each is declared once, here, as both a flag of `run` or `resume` and a
//! parameter of `run_start` or `run_resume`. `runner` executes them: in the foreground, in the daemon, or in a detached
//! process.
//!
//! `help` is the text of `--help`, and a doc comment is the parameter's description in the API. `#[arg(skip)]` keeps an
//! option off the command line, and `#[serde(skip)]` keeps it out of the API.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::RunId;
use crate::project::{parse_duration_flag, parse_variable_flag};

const NO_PLAN: &str = "With no plan file";

/// Start a run from a plan file, a goal or one prompt. It goes on by itself; `status` shows how it stands
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
#[command(group = ArgGroup::new("work").args(["plan", "prompt", "goal"]))]
pub struct StartRun {
    /// A plan file in the project
    #[arg(help = "The plan, a TOML file")]
    pub plan: Option<PathBuf>,
    /// The run's name. If that run exists, nothing is done
    #[arg(long, visible_alias = "run", value_parser = check_run_id)]
    #[arg(help = "Name the run; given again, continue it")]
    pub id: Option<String>,
    /// If the run `id` exists, continue it with the plan as it now reads
    #[arg(skip = true)]
    pub again: bool,
    /// With no `id`: start over, even if the plan's last run is unfinished
    #[arg(long, help = "Start a new run, even if one could be continued")]
    pub new: bool,
    #[arg(long, value_name = "REF", help = "Start from this commit instead of HEAD")]
    pub base: Option<String>,
    #[arg(long, conflicts_with = "base")]
    #[arg(help = "Start from the checkout as it is, with its uncommitted changes")]
    pub include_dirty: bool,
    #[arg(long, help = "Fetch the run from this git remote, and push it there as it goes")]
    pub remote: Option<String>,
    #[arg(long = "agents", value_name = "FILE")]
    #[arg(
        help = "The agents file [default: agents.toml beside the plan, in the project, or in your config]"
    )]
    pub agents_file: Option<PathBuf>,
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_variable_flag)]
    #[arg(help = "Set {{vars.NAME}}, over the plan's own [vars]")]
    #[serde(serialize_with = "serialize_pairs", deserialize_with = "deserialize_pairs")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub vars: Vec<(String, String)>,
    #[arg(long, value_name = "N")]
    #[arg(help = "Run only the first N items of each `for_each`; a later run does the rest")]
    pub limit: Option<NonZeroUsize>,
    #[arg(long, help = "Work out the items of each `for_each` again")]
    pub refresh: bool,
    #[arg(long, value_name = "TASK", allow_hyphen_values = true)]
    #[arg(help = "Do a task, an item or a whole group again, though it has landed")]
    pub redo: Vec<String>,
    /// Instead of `plan`: one task's prompt
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(help_heading = NO_PLAN, help = "Run one task with this prompt")]
    pub prompt: Option<String>,
    /// Instead of `plan`: a goal for an agent to split into tasks
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(help_heading = NO_PLAN, help = "Have an agent split this goal into tasks, and run them")]
    pub goal: Option<String>,
    /// For a prompt or goal: the agents, in order of preference
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "plan")]
    #[arg(help_heading = NO_PLAN, help = "The agents, in order of preference")]
    pub agent: Vec<String>,
    /// For a prompt or goal: commands that must pass
    #[arg(long, value_name = "COMMAND", conflicts_with = "plan")]
    #[arg(help_heading = NO_PLAN, help = "A command that must pass [default: `verify` in orchestrate.toml]")]
    pub verify: Vec<String>,
    /// For a prompt or goal: commands that prepare each worktree
    #[arg(long, value_name = "COMMAND", conflicts_with = "plan")]
    #[arg(help_heading = NO_PLAN, help = "A command that prepares each worktree [default: `setup` in orchestrate.toml]")]
    pub setup: Vec<String>,
    /// For a prompt or goal: the folder that these commands run in [default: the project's root]
    #[arg(skip)]
    pub dir: Option<String>,
    #[arg(long, conflicts_with = "plan", requires = "agent")]
    #[arg(help_heading = NO_PLAN, help = "Let every agent try at once; the first to pass lands")]
    pub race: bool,
    /// Pauses once the goal has been split.
    #[arg(skip)]
    #[serde(skip)]
    pub only_plans: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: RunLimits,
}

/// Continue a paused run
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct ResumeRun {
    #[arg(skip)]
    pub run: Option<String>,
    /// Also give failed, blocked and cancelled tasks fresh attempts
    #[arg(long)]
    pub retry: bool,
    #[arg(long = "agents", value_name = "FILE")]
    #[arg(help = "The agents file [default: the one that the run used]")]
    #[serde(skip)]
    pub agents_file: Option<PathBuf>,
    #[arg(long, help = "Fetch the run from this git remote, and push it there as it goes")]
    #[serde(skip)]
    pub remote: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: RunLimits,
}

/// Move a run onto a newer base. Its commits are checked again, and one that no longer fits goes back to its author
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct RebaseRun {
    #[arg(skip)]
    pub run: Option<String>,
    /// The new base [default: where the branch that the run started from now is]
    #[arg(long, value_name = "REF")]
    pub onto: Option<String>,
    /// Give up a rebase that has not finished
    #[arg(long, conflicts_with = "onto")]
    pub abort: bool,
    #[arg(long = "agents", value_name = "FILE")]
    #[arg(help = "The agents file [default: the one that the run used]")]
    #[serde(skip)]
    pub agents_file: Option<PathBuf>,
    #[arg(long, help = "Fetch the run from this git remote, and push it there with a lease")]
    #[serde(skip)]
    pub remote: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: RunLimits,
}

impl RebaseRun {
    /// The options that it shares with `resume`.
    pub fn as_resume(&self) -> ResumeRun {
        let (run, agents_file, remote) =
            (self.run.clone(), self.agents_file.clone(), self.remote.clone());
        ResumeRun { run, agents_file, remote, limits: self.limits, ..ResumeRun::default() }
    }
}

// The limits of one invocation of `run` or `resume`. A doc comment here would describe those commands.
#[derive(Args, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunLimits {
    /// The most tasks at once. Without it, a run that the daemon resumes has as many as before
    #[arg(short, long, value_name = "N")]
    #[arg(help_heading = "Limits", help = "The most tasks at once [default: 4]")]
    pub jobs: Option<NonZeroUsize>,
    /// The most checks at once. Without it, the run shares the daemon's limit
    #[arg(long, value_name = "N")]
    #[arg(
        help_heading = "Limits",
        help = "The most checks at once [default: the number of cores]"
    )]
    pub check_jobs: Option<NonZeroUsize>,
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration_flag)]
    #[arg(
        help_heading = "Limits",
        help = "When every agent is rate-limited, wait this long before pausing"
    )]
    #[serde(skip)]
    pub wait_quota: Duration,
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_flag)]
    #[arg(help_heading = "Limits", help = "Pause after this long, with all work saved")]
    #[serde(skip)]
    pub stop_after: Option<Duration>,
}

impl RunLimits {
    pub const DEFAULT_JOBS: usize = 4;

    pub fn jobs(&self) -> usize {
        self.jobs.map_or(Self::DEFAULT_JOBS, NonZeroUsize::get)
    }
}

impl Default for RunLimits {
    fn default() -> Self {
        Self {
            jobs: None,
            check_jobs: None,
            wait_quota: Duration::from_secs(300),
            stop_after: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum StartRequest {
    Run(Box<StartRun>),
    Resume(ResumeRun),
    Rebase(RebaseRun),
}

impl StartRequest {
    /// A request to resume a run as it was.
    pub fn resume(run: &RunId) -> Self {
        Self::Resume(ResumeRun { run: Some(run.to_string()), ..ResumeRun::default() })
    }

    pub fn limits_mut(&mut self) -> &mut RunLimits {
        match self {
            Self::Run(run) => &mut run.limits,
            Self::Resume(resume) => &mut resume.limits,
            Self::Rebase(rebase) => &mut rebase.limits,
        }
    }

    pub fn resumed_run(&self) -> Result<Option<RunId>> {
        match self {
            Self::Run(_) => Ok(None),
            Self::Resume(ResumeRun { run, .. }) | Self::Rebase(RebaseRun { run, .. }) => {
                run.as_deref().map(parse_run_id).transpose()
            }
        }
    }
}

pub fn parse_run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(anyhow::Error::msg)
}

fn check_run_id(id: &str) -> Result<String> {
    parse_run_id(id).map(|id| id.to_string())
}

fn serialize_pairs<S: serde::Serializer>(
    pairs: &[(String, String)],
    to: S,
) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(pairs.iter().cloned()).serialize(to)
}

fn deserialize_pairs<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Vec<(String, String)>, D::Error> {
    BTreeMap::deserialize(from).map(Vec::from_iter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_the_api_lacks_gets_its_default() {
        let run: StartRun = serde_json::from_str(r#"{"jobs": 2, "vars": {"a": "b"}}"#).unwrap();
        assert_eq!((run.limits.jobs(), run.limits.wait_quota.as_secs()), (2, 300));
        assert_eq!(serde_json::json!(run)["vars"], serde_json::json!({"a": "b"}));
    }
}
