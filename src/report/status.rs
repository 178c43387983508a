//! A run's state as `status --json` and `state.json` give it.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{AgentName, Failure, FailureKind, Oid, RunId, RunStatus, TaskId, Usage};
use crate::schedule::{Entry, FinalCheck, Phase, Schedule};
use crate::store::RunDir;

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub id: RunId,
    pub status: RunStatus,
    /// Why it is not done.
    pub reason: Option<String>,
    pub name: String,
    pub branch: String,
    pub base: Oid,
    pub seconds: f64,
    #[serde(flatten)]
    pub usage: Usage,
    pub final_check: Option<FinalStatus>,
    pub warnings: Vec<String>,
    pub tasks: Vec<TaskStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FinalStatus {
    pub commit: Oid,
    pub checks: usize,
    pub failure: Option<Failure>,
    pub log: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskStatus {
    pub id: TaskId,
    pub status: TaskState,
    pub agent: Option<AgentName>,
    pub attempts: u32,
    pub commit: Option<Oid>,
    pub r#ref: Option<String>,
    pub error: Option<String>,
    pub error_kind: Option<FailureKind>,
    #[serde(flatten)]
    pub usage: Usage,
    pub seconds: f64,
    pub unchecked: bool,
    pub open_questions: Vec<String>,
    pub log: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Pending,
    Running,
    Done,
    Failed,
    Blocked,
    Skipped,
    Cancelled,
}

/// A line of `orchestrate runs`.
#[derive(Serialize)]
pub struct RunListing {
    pub id: RunId,
    pub status: RunStatus,
    pub name: String,
    pub branch: String,
    pub started_at: Timestamp,
    pub tasks: usize,
    pub done: usize,
}

impl Status {
    /// `is_owned` says whether a live process has the run.
    pub fn of(schedule: &Schedule, dir: &RunDir, is_owned: bool) -> Self {
        let origin = schedule.origin().expect("the run has started");
        let (status, reason) = match schedule.ending() {
            Some(ending) => ending.clone(),
            None if is_owned => (RunStatus::Running, None),
            None => (RunStatus::Paused, Some("the process that ran it has gone".into())),
        };
        let final_check = match schedule.final_check().clone() {
            FinalCheck::Finished { commit, checks, failure } => {
                Some(FinalStatus { commit, checks, failure, log: dir.merge_log() })
            }
            _ => None,
        };
        let task = |entry: &Entry| {
            let Entry { task, progress, .. } = entry;
            TaskStatus {
                id: task.id.clone(),
                status: TaskState::of(entry.phase, status == RunStatus::Running),
                agent: progress.agent.clone(),
                attempts: progress.attempts,
                commit: progress.commits.last().cloned(),
                r#ref: progress.latest_ref.clone(),
                error: entry.error.clone(),
                error_kind: entry.failure().map(|failure| failure.kind),
                usage: progress.usage,
                seconds: entry.busy.as_secs_f64(),
                unchecked: schedule.plan().leaves_unchecked(task),
                open_questions: progress
                    .receipt
                    .as_ref()
                    .map(|it| it.open_questions.clone())
                    .unwrap_or_default(),
                log: (progress.attempts > 0).then(|| dir.task_log(&task.id)),
            }
        };
        Self {
            version: 1,
            id: origin.run.clone(),
            status,
            reason,
            name: schedule.plan().name.clone(),
            branch: origin.branch.clone(),
            base: origin.base.clone(),
            seconds: schedule.elapsed().as_secs_f64(),
            usage: schedule.usage(),
            final_check,
            warnings: schedule.warnings().to_vec(),
            tasks: schedule.entries().map(task).collect(),
        }
    }

    pub fn count(&self, state: TaskState) -> usize {
        self.tasks.iter().filter(|task| task.status == state).count()
    }

    pub fn listing(self, started_at: Timestamp) -> RunListing {
        let (tasks, done) = (self.tasks.len(), self.count(TaskState::Done));
        RunListing {
            id: self.id,
            status: self.status,
            name: self.name,
            branch: self.branch,
            started_at,
            tasks,
            done,
        }
    }
}

impl TaskState {
    fn of(phase: Phase, run_is_live: bool) -> Self {
        match phase {
            Phase::Working | Phase::Checked | Phase::Landing if run_is_live => Self::Running,
            Phase::Working | Phase::Checked | Phase::Landing | Phase::Pending | Phase::Ready => {
                Self::Pending
            }
            Phase::Done => Self::Done,
            Phase::Failed => Self::Failed,
            Phase::Blocked => Self::Blocked,
            Phase::Skipped => Self::Skipped,
            Phase::Cancelled => Self::Cancelled,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
        }
    }
}
