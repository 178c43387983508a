//! The list of a project's runs, and its table for the `runs` command.

use jiff::Timestamp;
use serde::Serialize;

use super::format::format_cost;
use super::status::StatusReport;
use super::style::{DIM, paint};
use super::table::table;
use super::task_status::TaskState;
use crate::event::{RunStatus, Usage};
use crate::ids::RunId;
use crate::text;

/// A line of `orchestrate runs`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunListing {
    pub id: RunId,
    pub status: RunStatus,
    /// Why the run is not done.
    pub reason: Option<String>,
    pub name: String,
    /// Relative to the project's root, if it is in the project.
    pub plan_file: String,
    pub branch: Option<String>,
    /// Absent while the run is going, and if it has no commit.
    pub merged: Option<Merged>,
    #[cfg_attr(test, ts(as = "String"))]
    pub started_at: Timestamp,
    pub tasks: usize,
    pub done: usize,
    #[serde(flatten)]
    pub usage: Usage,
}

/// Whether a run's work is on the branch that the run started from.
#[derive(Clone, Copy, Serialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Merged {
    Yes,
    /// The work of only some tasks is.
    Partly,
    No,
}

impl RunListing {
    pub fn of(
        status: StatusReport,
        started_at: Timestamp,
        plan_file: String,
        merged: Option<Merged>,
    ) -> Self {
        let (tasks, done) = (status.tasks.len(), status.count(TaskState::Done));
        let StatusReport { id, status, reason, name, branch, usage, .. } = status;
        Self { id, status, reason, name, plan_file, branch, merged, started_at, tasks, done, usage }
    }
}

pub fn run_list(runs: &[RunListing]) -> String {
    let heading = ["run", "status", "plan", "started", "done", "cost", "merged", "why it stopped"];
    let mut rows = vec![heading.map(|title| paint(DIM, title)).to_vec()];
    rows.extend(runs.iter().map(|run| {
        let started = run.started_at.to_zoned_datetime(jiff::tz::TimeZone::system());
        vec![
            run.id.to_string(),
            run.status.name().into(),
            text::one_line(&run.name, 40),
            started.strftime("%Y-%m-%d %H:%M").to_string(),
            format!("{}/{}", run.done, run.tasks),
            format_cost(run.usage.cost_usd, run.usage.cost_is_estimate),
            run.merged.map_or("-", Into::into).into(),
            text::one_line(run.reason.as_deref().unwrap_or_default(), 80),
        ]
    }));
    table(&rows, usize::MAX)
}
