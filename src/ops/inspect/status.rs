//! The `status`, `runs`, `diff` and `events` operations.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Record, TaskId, text};
use crate::ipc::Access;
use crate::ops::context::Desk;
use crate::ops::operation::Operation;
use crate::project::{status_of, store_of};
use crate::report::{RunListing, Status};

const LONGEST_DIFF: usize = 2 << 20;
const MOST_EVENTS: usize = 10_000;

/// How a run and each of its tasks stand
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetStatus {
    /// The run [default: the latest]
    pub run: Option<String>,
}

impl Operation for GetStatus {
    const NAME: &str = "status";
    const ACCESS: Access = Access::Look;
    type Output = Status;

    async fn perform(self, desk: &Desk) -> Result<Status> {
        status_of(&desk.run(self.run.as_deref())?)
    }
}

/// List the project's runs, oldest first
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListRuns {}

#[derive(Serialize)]
pub struct Runs {
    pub runs: Vec<RunListing>,
}

impl Operation for ListRuns {
    const NAME: &str = "runs";
    const ACCESS: Access = Access::Look;
    type Output = Runs;

    async fn perform(self, desk: &Desk) -> Result<Runs> {
        let mut runs = desk.project.runs().0;
        runs.retain(|run| desk.caller.own_run().is_none_or(|own| *own == run.id));
        Ok(Runs { runs })
    }
}

/// What a run or one task has changed, as a patch
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetDiff {
    pub run: Option<String>,
    pub task: Option<String>,
}

#[derive(Serialize)]
pub struct Diff {
    pub patch: String,
    pub is_cut: bool,
}

impl Operation for GetDiff {
    const NAME: &str = "diff";
    const ACCESS: Access = Access::Look;
    type Output = Diff;

    async fn perform(self, desk: &Desk) -> Result<Diff> {
        let run = desk.run(self.run.as_deref())?.id;
        let task = self.task.as_deref().map(TaskId::new);
        let patch = desk.project.diff(Some(&run), task.as_ref(), false).await?;
        let patch = String::from_utf8_lossy(&patch);
        Ok(Diff {
            is_cut: patch.len() > LONGEST_DIFF,
            patch: text::head(&patch, LONGEST_DIFF).into(),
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
pub struct Events {
    pub events: Vec<Record>,
    /// The `since` that gives the events after these.
    pub next: u64,
    pub has_more: bool,
}

impl Operation for GetEvents {
    const NAME: &str = "events";
    const ACCESS: Access = Access::Look;
    type Output = Events;

    async fn perform(self, desk: &Desk) -> Result<Events> {
        let store = store_of(&desk.run(self.run.as_deref())?)?;
        let events = store.after(self.since, self.limit.unwrap_or(MOST_EVENTS).min(MOST_EVENTS))?;
        let next = events.last().map_or(self.since, |last| last.seq);
        Ok(Events { events, next, has_more: store.last_seq()? > next })
    }
}
