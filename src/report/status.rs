//! Builds a run's status from its schedule. This is the format of `status --json`, `state.json` and
//! the API, and the input of the other reports. `dispatcher`, `project` and `ops` build it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::agent_rows::AgentRow;
use super::time_spent::TimeSpent;
use super::waiting::{
    RequestStatus, drained_wait_reason, next_step_command, open_requests, wait_reason_and_next_step,
};
use crate::event::{ChangedChecks, Escalation, Failure, FailureKind, Receipt, RunStatus, Usage};
use crate::ids::{AgentName, Oid, RunId, TaskId};
use crate::schedule::{FinalCheck, RequestKind, Schedule, TaskEntry, TaskPhase};
use crate::store::RunDir;
use crate::text;
use crate::work_queue::{QueueItem, QueueItemState};

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StatusReport {
    pub version: u32,
    pub id: RunId,
    pub status: RunStatus,
    /// Why the run is not done.
    pub reason: Option<String>,
    pub name: String,
    /// Absent in a shared folder, and when each task has a branch of its own.
    pub branch: Option<String>,
    pub base: Option<Oid>,
    /// How many tasks `--limit` has left for a later run.
    pub left_out: usize,
    pub seconds: f64,
    #[serde(flatten)]
    pub spent: TimeSpent,
    #[serde(flatten)]
    pub usage: Usage,
    pub agents: Vec<AgentRow>,
    pub final_check: Option<FinalCheckStatus>,
    pub warnings: Vec<String>,
    /// The items of the queue that are not done.
    pub queue: Vec<QueueItem>,
    /// The name of the token that the run was started with, if any.
    pub started_by: Option<String>,
    pub tasks: Vec<TaskStatus>,
    /// The command that continues the run with an edited plan.
    #[serde(skip)]
    pub rerun_command: Option<String>,
    #[serde(skip)]
    pub has_broken_check: bool,
}

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct FinalCheckStatus {
    pub commit: Option<Oid>,
    pub checks: usize,
    pub failure: Option<Failure>,
    pub log: PathBuf,
}

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TaskStatus {
    pub id: TaskId,
    pub status: TaskState,
    pub agent: Option<AgentName>,
    /// The worker that runs the task, or that last ran its author. Absent for this machine.
    pub worker: Option<String>,
    pub attempts: u32,
    pub escalations: Vec<Escalation>,
    pub commit: Option<Oid>,
    pub r#ref: Option<String>,
    pub error: Option<String>,
    pub error_kind: Option<FailureKind>,
    #[serde(flatten)]
    pub usage: Usage,
    pub seconds: f64,
    /// Whether it has an agent that a message could reach.
    pub can_hear: bool,
    pub unchecked: bool,
    /// How the task's work has changed the checks, whether or not that was allowed.
    pub changed_checks: Option<ChangedChecks>,
    pub open_questions: Vec<String>,
    pub log: Option<PathBuf>,
    pub needs: Vec<TaskId>,
    /// The task whose `for_each` this is an item of.
    pub group: Option<TaskId>,
    /// The task's own branch, once it has one. Only with `branches = "per-task"`.
    pub branch: Option<String>,
    pub waiting_for: Option<String>,
    /// The command that lets a waiting or blocked task go on.
    pub next_step: Option<String>,
    pub requests: Vec<RequestStatus>,
    #[serde(skip)]
    pub receipt: Option<Arc<Receipt>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskState {
    Pending,
    Running,
    Waiting,
    Done,
    Failed,
    Blocked,
    Skipped,
    Cancelled,
}

/// A line of `orchestrate runs`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunListing {
    pub id: RunId,
    pub status: RunStatus,
    pub name: String,
    pub branch: Option<String>,
    #[cfg_attr(test, ts(as = "String"))]
    pub started_at: Timestamp,
    pub tasks: usize,
    pub done: usize,
}

impl StatusReport {
    /// Builds the status. `is_owned` says whether a live process owns the run.
    pub fn of(schedule: &Schedule, dir: &RunDir, is_owned: bool) -> Self {
        let origin = schedule.origin().expect("the run has started");
        let (status, reason) = match schedule.ending() {
            Some(ending) => ending.clone(),
            None if is_owned => (RunStatus::Running, None),
            None => (RunStatus::Paused, Some("the process that ran it has gone".into())),
        };
        let final_check = match schedule.final_check().clone() {
            FinalCheck::Finished { commit, checks, failure } => {
                Some(FinalCheckStatus { commit, checks, failure, log: dir.merge_log() })
            }
            _ => None,
        };
        let task = |entry: &TaskEntry| {
            let TaskEntry { task, progress, .. } = entry;
            let is_live = status == RunStatus::Running;
            let (waiting_for, _) = wait_reason_and_next_step(entry, &origin.run, is_live);
            let requests = open_requests(entry, &origin.run, is_live);
            // Scripts rely on this field as 0.1.0 wrote it, so it names a request's id only where several can be open.
            let next_step = requests.first().map(|RequestStatus { request, .. }| {
                let id = request.id.filter(|_| request.kind == RequestKind::Permission);
                next_step_command(entry, &origin.run, request, id)
            });
            let agents = schedule.agents_for(entry);
            let lacks = |absent| schedule.has_only_absent_agents(entry, absent);
            let waiting_for = match waiting_for {
                None if lacks(schedule.awaited_agents()) => {
                    Some(format!("a worker that offers {}", text::format_list(agents, 5)))
                }
                None if is_live && lacks(schedule.drained_agents()) => {
                    Some(drained_wait_reason(agents))
                }
                wait => wait,
            };
            let needs = task.spec.needs.iter().chain(entry.parts.iter().flatten());
            let is_per_task = schedule.plan().deliver.per_task && !progress.commits.is_empty();
            TaskStatus {
                needs: needs.flat_map(|need| visible_tasks(schedule, need)).collect(),
                group: task.parent_group().cloned(),
                branch: schedule.branch_of(&task.id).filter(|_| is_per_task),
                receipt: progress.receipt.clone(),
                next_step,
                requests,
                id: task.id.clone(),
                status: if waiting_for.is_some() {
                    TaskState::Waiting
                } else {
                    TaskState::of(entry.phase(), is_live)
                },
                waiting_for,
                agent: progress.agent.clone(),
                worker: progress
                    .lease
                    .as_ref()
                    .map(|lease| lease.worker.clone())
                    .or(progress.worker.clone()),
                attempts: progress.attempts,
                escalations: progress.escalations.clone(),
                commit: progress.commits.last().cloned(),
                r#ref: progress.latest_ref.clone(),
                error: entry.error(),
                error_kind: entry.failure().map(|failure| failure.kind),
                usage: progress.usage,
                seconds: schedule.time_in_seat(entry).as_secs_f64(),
                can_hear: entry.has_own_agent(),
                unchecked: schedule.plan().has_no_checks_for(task),
                changed_checks: progress.checks.changed.clone(),
                open_questions: progress
                    .receipt
                    .as_ref()
                    .map(|it| it.open_questions.clone())
                    .unwrap_or_default(),
                log: (progress.attempts > 0 || !entry.past_seat_time().is_zero())
                    .then(|| dir.task_log(&task.id)),
            }
        };
        Self {
            version: 1,
            id: origin.run.clone(),
            status,
            reason,
            name: schedule.plan().name.clone(),
            branch: origin
                .git
                .as_ref()
                .filter(|_| !schedule.plan().deliver.per_task)
                .map(|git| git.branch.clone()),
            base: origin.git.as_ref().map(|git| git.base.clone()),
            left_out: schedule.left_out_count(),
            seconds: schedule.elapsed().as_secs_f64(),
            spent: TimeSpent::of(schedule),
            usage: schedule.usage(),
            agents: AgentRow::all_of(schedule),
            final_check,
            warnings: schedule.warnings().to_vec(),
            queue: schedule
                .queue()
                .items()
                .iter()
                .map(|item| item_with_current_state(item, Some(schedule)))
                .filter(|item| item.state != QueueItemState::Done)
                .collect(),
            rerun_command: schedule.rerun_command(),
            has_broken_check: !schedule.broken_checks().is_empty(),
            started_by: schedule.started_by().map(str::to_owned),
            tasks: schedule.entries().filter(|entry| entry.is_visible()).map(task).collect(),
        }
    }

    pub fn count(&self, state: TaskState) -> usize {
        self.tasks.iter().filter(|task| task.status == state).count()
    }

    pub fn into_listing(self, started_at: Timestamp) -> RunListing {
        let tasks = self.tasks.len();
        let done = self.count(TaskState::Done);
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

/// Returns a queue item with its current state. `schedule` is that of the run whose queue it is, if any.
pub fn item_with_current_state(item: &QueueItem, schedule: Option<&Schedule>) -> QueueItem {
    let has_landed = |task: &str| {
        let phase = schedule?.entry(&TaskId::new(task))?.phase();
        phase.has_ended().then_some(phase == TaskPhase::Done)
    };
    item.with_current_state(Timestamp::now(), has_landed, crate::process::is_alive)
}

/// Returns the tasks that the status shows for `task`: a group's items, or else the task itself.
fn visible_tasks(schedule: &Schedule, task: &TaskId) -> Vec<TaskId> {
    match schedule.entry(task).filter(|entry| !entry.is_visible()) {
        Some(group) => group.parts.clone().unwrap_or_default(),
        None => vec![task.clone()],
    }
}

impl TaskState {
    fn of(phase: TaskPhase, run_is_live: bool) -> Self {
        match phase {
            TaskPhase::Working | TaskPhase::Racing | TaskPhase::Checked | TaskPhase::Landing
                if run_is_live =>
            {
                Self::Running
            }
            TaskPhase::Working
            | TaskPhase::Racing
            | TaskPhase::Checked
            | TaskPhase::Landing
            | TaskPhase::Pending
            | TaskPhase::Ready => Self::Pending,
            TaskPhase::Waiting => Self::Waiting,
            TaskPhase::Done => Self::Done,
            TaskPhase::Failed => Self::Failed,
            TaskPhase::Blocked => Self::Blocked,
            TaskPhase::Skipped => Self::Skipped,
            TaskPhase::Cancelled => Self::Cancelled,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
