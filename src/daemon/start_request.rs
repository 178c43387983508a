//! A request to start or resume a run in the background. `ops` offers it as two operations, and sends it to the daemon
//! or to a detached process, where `runner` executes it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::RunId;

/// Start a run from a plan file, a goal or one prompt. It goes on by itself; `status` shows how it stands
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StartRun {
    /// A plan file in the project
    pub plan: Option<PathBuf>,
    /// Instead: one task's prompt
    pub prompt: Option<String>,
    /// Instead: a goal for an agent to split into tasks
    pub goal: Option<String>,
    /// The run's name. If that run exists, nothing is done
    pub id: Option<String>,
    /// If the run `id` exists, continue it with the plan as it now reads
    pub again: bool,
    /// With no `id`: start over, even if the plan's last run is unfinished
    pub new: bool,
    /// For a prompt or goal: the agents, in order of preference
    pub agent: Vec<String>,
    /// For a prompt or goal: commands that must pass
    pub verify: Vec<String>,
    /// For a prompt or goal: the folder that its commands run in [default: the project's root]
    pub dir: Option<String>,
    pub race: bool,
    pub vars: BTreeMap<String, String>,
    /// The most tasks at once
    pub jobs: Option<NonZeroUsize>,
    pub agents_file: Option<PathBuf>,
    pub base: Option<String>,
    pub include_dirty: bool,
    pub limit: Option<NonZeroUsize>,
    pub refresh: bool,
    pub redo: Vec<String>,
    pub remote: Option<String>,
}

/// Continue a paused run
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResumeRun {
    pub run: Option<String>,
    /// Also give failed, blocked and cancelled tasks fresh attempts
    pub retry: bool,
    /// The most tasks at once [default: in the daemon, as many as before]
    pub jobs: Option<NonZeroUsize>,
}

#[derive(Serialize, Deserialize)]
pub enum StartRequest {
    Run(Box<StartRun>),
    Resume(ResumeRun),
}

impl StartRequest {
    pub fn jobs(&self) -> Option<usize> {
        match self {
            Self::Run(run) => run.jobs.map(Into::into),
            Self::Resume(resume) => resume.jobs.map(Into::into),
        }
    }

    pub fn resumed_run(&self) -> Result<Option<RunId>> {
        match self {
            Self::Run(_) => Ok(None),
            Self::Resume(resume) => resume.run.as_deref().map(parse_run_id).transpose(),
        }
    }
}

pub fn parse_run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(anyhow::Error::msg)
}
