//! The `status`, `runs`, `graph`, `diff` and `events` operations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::is_test_file;
use crate::event::EventRecord;
use crate::ids::TaskId;
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::{Project, last_review_round, load_schedule, open_store, schedule_and_status};
use crate::report::{Graph, RunListing, StatusReport};
use crate::store::RunDir;
use crate::text;

const MAX_DIFF_BYTES: usize = 2 << 20;
const MAX_EVENTS: usize = 10_000;

/// How a run and each of its tasks stand
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetStatus {
    /// The run [default: the latest]
    pub run: Option<String>,
}

impl Operation for GetStatus {
    const NAME: &str = "status";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = StatusReport;

    async fn perform(self, context: &OpContext) -> OpResult<StatusReport> {
        let (schedule, status) = schedule_and_status(&context.find_run(self.run.as_deref())?)?;
        // The record can be read even where git cannot compare the branches.
        let moved_base = context.project.moved_base(&schedule).await.unwrap_or_default();
        Ok(StatusReport { moved_base, ..status })
    }
}

/// List the project's runs, oldest first
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListRuns {}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunList {
    pub runs: Vec<RunListing>,
    /// Why each run that is left out could not be read.
    #[serde(skip)]
    pub unreadable: Vec<anyhow::Error>,
}

impl Operation for ListRuns {
    const NAME: &str = "runs";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = RunList;

    async fn perform(self, context: &OpContext) -> OpResult<RunList> {
        let (mut runs, unreadable) = context.project.list_runs().await;
        runs.retain(|run| context.caller.own_run().is_none_or(|own| *own == run.id));
        Ok(RunList { runs, unreadable })
    }
}

/// A drawing of a run's tasks and their needs
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetGraph {
    pub run: Option<String>,
    #[serde(default)]
    pub format: GraphFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GraphFormat {
    #[default]
    Mermaid,
    Dot,
}

impl GraphFormat {
    pub fn draw(self, graph: &Graph) -> String {
        match self {
            Self::Mermaid => graph.mermaid(),
            Self::Dot => graph.dot(),
        }
    }
}

#[derive(Serialize)]
pub struct GraphDrawing {
    pub text: String,
}

impl Operation for GetGraph {
    const NAME: &str = "graph";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = GraphDrawing;

    async fn perform(self, context: &OpContext) -> OpResult<GraphDrawing> {
        let status = GetStatus { run: self.run }.perform(context).await?;
        Ok(GraphDrawing { text: self.format.draw(&Graph::of_run(&status, false)) })
    }
}

/// What a run or one task has changed, as a patch
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetDiff {
    pub run: Option<String>,
    pub task: Option<String>,
    /// If the user has asked for changes to the task, only what it has changed since
    #[serde(default)]
    pub since_review: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunDiff {
    pub patch: String,
    pub is_cut: bool,
    /// What the user asked for, if the patch has only the changes since then.
    pub since_request: Option<String>,
    /// The tests among the files of a task's latest work.
    pub test_files: Vec<String>,
}

impl Operation for GetDiff {
    const NAME: &str = "diff";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = RunDiff;

    async fn perform(self, context: &OpContext) -> OpResult<RunDiff> {
        let (project, dir) = (&context.project, context.find_run(self.run.as_deref())?);
        let task = self.task.as_deref().map(TaskId::new);
        let round = match &task {
            Some(task) if self.since_review => last_review_round(&dir, task)?,
            _ => None,
        };
        let patch = match &round {
            Some(round) => project.diff_since(round, false).await?,
            None => project.diff(&dir, task.as_ref(), false).await?,
        };
        let test_files = match &task {
            Some(task) => changed_tests(project, &dir, task).await?,
            None => Vec::new(),
        };
        let patch = String::from_utf8_lossy(&patch);
        Ok(RunDiff {
            is_cut: patch.len() > MAX_DIFF_BYTES,
            patch: text::head(&patch, MAX_DIFF_BYTES).into(),
            since_request: round.map(|round| round.request),
            test_files,
        })
    }
}

async fn changed_tests(project: &Project, dir: &RunDir, task: &TaskId) -> OpResult<Vec<String>> {
    let work = load_schedule(dir)?.entry(task).and_then(|entry| entry.progress.work.clone());
    let Some(work) = work else { return Ok(Vec::new()) };
    // A run that came from another machine may lack the snapshot of a task that has landed.
    let files = project.require_repo()?.changed_files(&work.base, &work.commit).await;
    Ok(files.into_iter().flatten().filter(|file| is_test_file(file, false)).collect())
}

/// A run's events, in order
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetEvents {
    pub run: Option<String>,
    /// Only those after this `seq`
    #[serde(default)]
    pub since: u64,
    /// At most this many, and never more than 10,000
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub struct EventPage {
    pub events: Vec<EventRecord>,
    /// The `since` that gives the events after these.
    pub next: u64,
    pub has_more: bool,
}

impl Operation for GetEvents {
    const NAME: &str = "events";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = EventPage;

    async fn perform(self, context: &OpContext) -> OpResult<EventPage> {
        let store = open_store(&context.find_run(self.run.as_deref())?)?;
        let events =
            store.page_after(self.since, self.limit.unwrap_or(MAX_EVENTS).min(MAX_EVENTS))?;
        let next = events.last().map_or(self.since, |last| last.seq);
        Ok(EventPage { events, next, has_more: store.last_seq()? > next })
    }
}
