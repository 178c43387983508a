//! A plan as it is recorded: checked, with defaults applied and prompt files read.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AgentName, TaskId, digest, text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub goal: Option<String>,
    /// Every task comes after those that it needs.
    pub tasks: Vec<Arc<Task>>,
    pub merge: Merge,
    pub workspace: Workspace,
    pub budget: Budget,
    /// Permission rules that tighten those of `agents.toml`.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub title: Option<String>,
    pub action: Action,
    pub needs: Vec<TaskId>,
    /// In order of preference, with pods expanded. Empty for a `run` task.
    pub agents: Vec<AgentName>,
    pub outputs: Vec<String>,
    pub verify: Vec<String>,
    pub changes: Changes,
    /// `None` lets the task change anything that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
    pub read_first: Vec<String>,
    pub retries: u32,
    pub timeout: Duration,
    pub idle_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Prompt(String),
    Run(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changes {
    Required,
    Optional,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub verify: Option<Vec<String>>,
    pub r#final: Option<Vec<String>>,
    pub reruns: u32,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub copy: Vec<String>,
    pub setup: Vec<String>,
    pub setup_when: Vec<String>,
    pub submodules: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
}

/// A shell command that must succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// The task whose `verify` this is. Absent for the commands of `[merge]`.
    pub owner: Option<TaskId>,
    pub timeout: Duration,
}

impl Action {
    pub fn text(&self) -> &str {
        let (Self::Prompt(text) | Self::Run(text)) = self;
        text
    }
}

impl Task {
    /// A hash of what decides the task's result.
    ///
    /// The title, agents and limits are left out, so that changing them repeats no landed work.
    pub fn spec(&self) -> String {
        let Self { action, needs, outputs, verify, changes, writes, protect, read_first, .. } =
            self;
        let spec = serde_json::json!([
            action, needs, outputs, verify, changes, writes, protect, read_first
        ]);
        digest(spec.to_string().as_bytes())
    }

    /// One line that says what the task does: the subject of its commit.
    pub fn subject(&self) -> String {
        if let Some(title) = &self.title {
            return text::line(title, 200);
        }
        let first_line = self.action.text().trim_start().lines().next().unwrap_or_default();
        text::line(&format!("{}: {first_line}", self.id), 72)
    }

    pub fn is_command(&self) -> bool {
        matches!(self.action, Action::Run(_))
    }

    pub fn checks(&self) -> impl Iterator<Item = Check> {
        self.verify.iter().map(|command| Check {
            command: command.clone(),
            owner: Some(self.id.clone()),
            timeout: self.timeout,
        })
    }
}

impl Plan {
    /// Whether nothing that we run can tell if `task` did its job.
    pub fn leaves_unchecked(&self, task: &Task) -> bool {
        let merge_checks = self.merge.verify.iter().chain(&self.merge.r#final).flatten().count();
        !task.is_command() && task.verify.is_empty() && merge_checks == 0
    }
}
