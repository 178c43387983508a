//! The `results` and `artifact` operations: a run's branch, its summary, and the files that its tasks name in
//! `outputs`.

use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::ipc::{InputContext, OpAccess, OpErrorKind, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::{load_schedule, schedule_and_status};
use crate::schedule::{Schedule, TaskPhase};
use crate::{report, text};

const MAX_ARTIFACT_BYTES: usize = 1 << 20;

/// A run's branch, summary and artifacts
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetResults {
    pub run: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunResults {
    pub branch: Option<String>,
    /// With `branches = "per-task"`, the branch of each task that has landed.
    pub task_branches: Vec<TaskBranch>,
    /// In Markdown.
    pub summary: String,
    pub artifacts: Vec<Artifact>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TaskBranch {
    pub task: TaskId,
    pub branch: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Artifact {
    pub task: TaskId,
    pub path: String,
}

impl Operation for GetResults {
    const NAME: &str = "results";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = RunResults;

    async fn perform(self, context: &OpContext) -> OpResult<RunResults> {
        let run = context.find_run(self.run.as_deref())?;
        let (schedule, status) = schedule_and_status(&run)?;
        Ok(RunResults {
            summary: report::markdown(&status),
            branch: status.branch,
            task_branches: (status.tasks.into_iter())
                .filter_map(|task| Some(TaskBranch { task: task.id, branch: task.branch? }))
                .collect(),
            artifacts: artifacts_of(&schedule).collect(),
        })
    }
}

fn artifacts_of(schedule: &Schedule) -> impl Iterator<Item = Artifact> {
    let landed =
        schedule.entries().filter(|entry| entry.is_visible() && entry.phase() == TaskPhase::Done);
    landed.flat_map(|entry| {
        entry
            .task
            .spec
            .outputs
            .iter()
            .map(|path| Artifact { task: entry.task.id.clone(), path: path.clone() })
    })
}

/// One of a run's artifacts, as the run's branch has it
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetArtifact {
    pub run: Option<String>,
    pub path: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ArtifactContents {
    pub path: String,
    /// Absent if it is not text.
    pub text: Option<String>,
    pub bytes: u64,
    pub is_cut: bool,
}

impl Operation for GetArtifact {
    const NAME: &str = "artifact";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = ArtifactContents;

    async fn perform(self, context: &OpContext) -> OpResult<ArtifactContents> {
        let schedule = load_schedule(&context.find_run(self.run.as_deref())?)?;
        let unknown = || {
            OpErrorKind::NotFound.with_message(format!(
                "`{}` is not among the run's artifacts",
                text::one_line(&self.path, 200)
            ))
        };
        let Artifact { task, path } =
            artifacts_of(&schedule).find(|it| it.path == self.path).ok_or_else(unknown)?;
        let (bytes, start) = match schedule.branch_of(&task) {
            // For a symlink, git gives the name of its target, so nothing outside the project is ever read.
            Some(branch) => {
                let repo = context.project.require_repo()?;
                let tip = repo.require_branch_tip(&branch).await?;
                // A later task may have deleted it.
                if !repo.paths_missing_from(&tip, std::slice::from_ref(&path)).await?.is_empty() {
                    return Err(unknown());
                }
                repo.file_at(&tip, &path, MAX_ARTIFACT_BYTES).await?
            }
            None => {
                let root = &context.project.root;
                let file = root
                    .join(&path)
                    .canonicalize()
                    .ok()
                    .filter(|file| file.starts_with(root) && file.is_file());
                let file = fs_err::File::open(file.ok_or_else(unknown)?).invalid_input()?;
                let mut start = Vec::new();
                (&file).take(MAX_ARTIFACT_BYTES as u64).read_to_end(&mut start).invalid_input()?;
                (file.metadata().invalid_input()?.len(), start)
            }
        };
        let text = (!start.contains(&0)).then(|| String::from_utf8_lossy(&start).into());
        Ok(ArtifactContents { path, text, bytes, is_cut: bytes > start.len() as u64 })
    }
}
