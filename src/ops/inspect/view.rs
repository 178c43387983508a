//! `view`: lists the tasks that are busy, stalled or blocked, or the queue items that nobody has claimed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::RunStatus;
use crate::ids::{RunId, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::ops::params::parse_duration_param;
use crate::ops::team::{MailScope, OpenMailroom, current_items};
use crate::project::{fetch_activity, load_status};
use crate::report::{MergeQueueState, TaskState, TaskStatus};
use crate::store::RunDir;
use crate::work_queue::{QueueItem, QueueItemState};

/// List the tasks that are busy, stalled or blocked, or the work that is unclaimed
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct GetView {
    pub which: ViewKind,
    /// A task is stalled once it has been silent this long [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub after: Option<String>,
    /// The run [default: every unfinished run; for `unclaimed`, the latest]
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
    /// A final check belongs to no task.
    pub final_checks: Vec<RunningFinalCheck>,
    /// Those that wait for a person though no task asks anything, as when a budget is used up.
    pub paused_runs: Vec<PausedRun>,
}

#[derive(Serialize, Deserialize)]
pub struct PausedRun {
    pub run: RunId,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RunningFinalCheck {
    pub run: RunId,
    /// How long it has printed nothing.
    pub quiet_seconds: Option<u64>,
}

/// A short summary of what one task is doing.
#[derive(Serialize, Deserialize)]
pub struct TaskActivity {
    pub run: RunId,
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
        let mut selection = ViewResult {
            view: self.which,
            tasks: Vec::new(),
            items: Vec::new(),
            final_checks: Vec::new(),
            paused_runs: Vec::new(),
        };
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
        let runs = match self.run.is_some() || context.caller.own_run().is_some() {
            true => vec![context.find_run(self.run.as_deref())?],
            // In a project with no run, this fails with the reason.
            false => context.find_run(None).map(|_| context.project.unfinished_runs())?,
        };
        for run in runs {
            selection.add_from(&run, stall_threshold).await?;
        }
        Ok(selection)
    }
}

impl ViewResult {
    async fn add_from(&mut self, run: &RunDir, stall_threshold: Duration) -> OpResult<()> {
        let (live_activity, status) = (fetch_activity(run).await, load_status(run)?);
        let view = self.view;
        let wants_running = |quiet: Option<Duration>| {
            view == ViewKind::Busy || (view == ViewKind::Stalled && quiet >= Some(stall_threshold))
        };
        let is_chosen = |task: &TaskStatus| match task.status {
            TaskState::Running => wants_running(idle_time(run, task)),
            TaskState::Blocked | TaskState::Waiting => view == ViewKind::Blocked,
            _ => false,
        };
        let chosen: Vec<_> = status.tasks.into_iter().filter(is_chosen).collect();
        if view == ViewKind::Blocked && status.status == RunStatus::Paused && chosen.is_empty() {
            self.paused_runs.push(PausedRun { run: run.id.clone(), reason: status.reason });
        }
        self.tasks.extend(chosen.into_iter().map(|it| TaskActivity::of(run, it, &live_activity)));
        let quiet = time_since_write(&[run.merge_log()]);
        if status.is_in_final_check && wants_running(quiet) {
            let quiet_seconds = quiet.map(|quiet| quiet.as_secs());
            self.final_checks.push(RunningFinalCheck { run: run.id.clone(), quiet_seconds });
        }
        Ok(())
    }
}

impl TaskActivity {
    pub(super) fn of(
        run: &RunDir,
        task: TaskStatus,
        live_activity: &crate::dispatcher::LiveActivity,
    ) -> Self {
        let is_running = task.status == TaskState::Running;
        let doing = match task.merge_queue {
            Some(MergeQueueState::Queued) => Some("waits in the merge queue".into()),
            Some(MergeQueueState::Landing) => {
                Some(format!("landing; see `orchestrate logs {} --follow`", run.id))
            }
            None => live_activity.activities.get(&task.id).filter(|_| is_running).cloned(),
        };
        let quiet = is_running.then(|| idle_time(run, &task)).flatten();
        Self {
            run: run.id.clone(),
            status: task.status.name().into(),
            agent: task.agent.map(|agent| agent.to_string()),
            activity: task
                .waiting_for
                .map(|wait| format!("waits for {wait}"))
                .or(doing)
                .or(task.error),
            quiet_seconds: quiet.map(|quiet| quiet.as_secs()),
            next_step: task.requests.into_iter().next().map(|request| request.next_step),
            id: task.id,
        }
    }
}

/// How long a task has been silent. Whatever it says or runs is written to its transcript or its log, and its merge
/// checks write to the run's.
fn idle_time(run: &RunDir, task: &TaskStatus) -> Option<Duration> {
    let mut files = vec![run.transcript(&task.id), run.task_log(&task.id)];
    files.extend(task.merge_queue.map(|_| run.merge_log()));
    time_since_write(&files)
}

fn time_since_write(files: &[PathBuf]) -> Option<Duration> {
    files
        .iter()
        .filter_map(|file| {
            Some(file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
        })
        .min()
}
