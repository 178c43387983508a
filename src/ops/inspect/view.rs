//! `view`: lists the tasks that are busy, stalled or blocked, or the queue items that nobody has claimed.

use std::time::Duration;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::ops::params::parse_duration_param;
use crate::ops::team::{MailScope, OpenMailroom, current_items};
use crate::project::{fetch_activity, load_status};
use crate::report::{TaskState, TaskStatus};
use crate::store::RunDir;
use crate::work_queue::{QueueItem, QueueItemState};

/// List the tasks that are busy, stalled or blocked, or the work that is unclaimed
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct GetView {
    pub which: ViewKind,
    /// A task is stalled once it has been silent this long [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub after: Option<String>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ViewKind {
    Busy,
    Stalled,
    Unclaimed,
    Blocked,
}

#[derive(Serialize, Deserialize)]
pub struct ViewResult {
    pub view: ViewKind,
    pub tasks: Vec<TaskActivity>,
    pub items: Vec<QueueItem>,
}

/// A short summary of what one task is doing.
#[derive(Serialize, Deserialize)]
pub struct TaskActivity {
    pub id: TaskId,
    pub status: String,
    pub agent: Option<String>,
    /// What it is doing, asks, or waits for.
    pub activity: Option<String>,
    /// For a running task: how long it has said and done nothing.
    pub quiet_seconds: Option<u64>,
    pub next_step: Option<String>,
}

impl Operation for GetView {
    const NAME: &str = "view";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = ViewResult;

    async fn perform(self, context: &OpContext) -> OpResult<ViewResult> {
        let stall_threshold = parse_duration_param(self.after.as_deref().unwrap_or("2m"))?;
        let mut selection = ViewResult { view: self.which, tasks: Vec::new(), items: Vec::new() };
        if self.which == ViewKind::Unclaimed {
            selection.items = current_items(
                &OpenMailroom::open(context, &MailScope { run: self.run, ..MailScope::default() })
                    .await?,
            )?;
            selection.items.retain(|item| {
                matches!(item.state, QueueItemState::Open | QueueItemState::Offered)
            });
            return Ok(selection);
        }
        let run = context.find_run(self.run.as_deref())?;
        let live_activity = fetch_activity(&run).await;
        for task in load_status(&run)?.tasks {
            let is_chosen = match (self.which, task.status) {
                (ViewKind::Busy, TaskState::Running)
                | (ViewKind::Blocked, TaskState::Blocked | TaskState::Waiting) => true,
                (ViewKind::Stalled, TaskState::Running) => {
                    idle_time(&run, &task.id) >= Some(stall_threshold)
                }
                _ => false,
            };
            selection.tasks.extend(is_chosen.then(|| TaskActivity::of(&run, task, &live_activity)));
        }
        Ok(selection)
    }
}

impl TaskActivity {
    pub(super) fn of(
        run: &RunDir,
        task: TaskStatus,
        live_activity: &crate::dispatcher::LiveActivity,
    ) -> Self {
        let is_running = task.status == TaskState::Running;
        let doing = live_activity.activities.get(&task.id).filter(|_| is_running).cloned();
        Self {
            status: task.status.name().into(),
            agent: task.agent.map(|agent| agent.to_string()),
            activity: task
                .waiting_for
                .map(|wait| format!("waits for {wait}"))
                .or(doing)
                .or(task.error),
            quiet_seconds: is_running
                .then(|| idle_time(run, &task.id))
                .flatten()
                .map(|quiet| quiet.as_secs()),
            next_step: task.requests.into_iter().next().map(|request| request.next_step),
            id: task.id,
        }
    }
}

/// How long a task has been silent. Whatever it says or runs is written to its transcript or its log.
fn idle_time(run: &RunDir, task: &TaskId) -> Option<Duration> {
    let files = [run.transcript(task), run.task_log(task)];
    files
        .iter()
        .filter_map(|file| {
            Some(file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
        })
        .min()
}
