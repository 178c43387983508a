//! The `status`, `runs`, `diff` and `events` operations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::EventRecord;
use crate::ids::TaskId;
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::project::{load_status, open_store};
use crate::report::{RunListing, StatusReport};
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
        Ok(load_status(&context.find_run(self.run.as_deref())?)?)
    }
}

/// List the project's runs, oldest first
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListRuns {}

#[derive(Serialize)]
pub struct RunList {
    pub runs: Vec<RunListing>,
}

impl Operation for ListRuns {
    const NAME: &str = "runs";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = RunList;

    async fn perform(self, context: &OpContext) -> OpResult<RunList> {
        let mut runs = context.project.list_runs().0;
        runs.retain(|run| context.caller.own_run().is_none_or(|own| *own == run.id));
        Ok(RunList { runs })
    }
}

/// What a run or one task has changed, as a patch
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetDiff {
    pub run: Option<String>,
    pub task: Option<String>,
}

#[derive(Serialize)]
pub struct RunDiff {
    pub patch: String,
    pub is_cut: bool,
}

impl Operation for GetDiff {
    const NAME: &str = "diff";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = RunDiff;

    async fn perform(self, context: &OpContext) -> OpResult<RunDiff> {
        let run = context.find_run(self.run.as_deref())?.id;
        let task = self.task.as_deref().map(TaskId::new);
        let patch = context.project.diff(Some(&run), task.as_ref(), false).await?;
        let patch = String::from_utf8_lossy(&patch);
        Ok(RunDiff {
            is_cut: patch.len() > MAX_DIFF_BYTES,
            patch: text::head(&patch, MAX_DIFF_BYTES).into(),
        })
    }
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
    type Output = EventPage;

    async fn perform(self, context: &OpContext) -> OpResult<EventPage> {
        let store = open_store(&context.find_run(self.run.as_deref())?)?;
        let events =
            store.page_after(self.since, self.limit.unwrap_or(MAX_EVENTS).min(MAX_EVENTS))?;
        let next = events.last().map_or(self.since, |last| last.seq);
        Ok(EventPage { events, next, has_more: store.last_seq()? > next })
    }
}
