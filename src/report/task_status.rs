//! Builds one task's part of a run's status, for `status`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::failure_excerpt::failure_excerpt;
use super::waiting::{AbsentAgents, RequestStatus, open_requests, wait_reason_and_next_step};
use crate::event::{ChangedChecks, Escalation, FailureKind, Receipt, Usage};
use crate::ids::{AgentName, Oid, TaskId};
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::RunDir;
use crate::text;

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TaskStatus {
    pub id: TaskId,
    /// For an item with a long id: that id without the folders that all items of its group share.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub label: Option<String>,
    pub status: TaskState,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub merge_queue: Option<MergeQueueState>,
    pub agent: Option<AgentName>,
    /// The worker that runs the task, or that last ran its author. Absent for this machine.
    pub worker: Option<String>,
    pub attempts: u32,
    pub escalations: Vec<Escalation>,
    pub commit: Option<Oid>,
    pub r#ref: Option<String>,
    pub error: Option<String>,
    pub error_kind: Option<FailureKind>,
    /// The few lines of a failure's output that say what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub error_excerpt: Option<String>,
    #[serde(skip)]
    pub failing_tests: Vec<String>,
    #[serde(flatten)]
    pub usage: Usage,
    pub seconds: f64,
    /// Whether it has an agent that a message could reach.
    pub can_hear: bool,
    pub unchecked: bool,
    /// How the task's work has changed the checks, whether or not that was allowed.
    pub changed_checks: Option<Box<ChangedChecks>>,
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
    Dropped,
}

/// Where checked work is on its way to the branch.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum MergeQueueState {
    Queued,
    /// It is being merged onto the tip, and checked there.
    Landing,
}

impl TaskStatus {
    pub(super) fn of(entry: &TaskEntry, schedule: &Schedule, dir: &RunDir, is_live: bool) -> Self {
        let TaskEntry { task, progress, .. } = entry;
        let (waiting_for, next_step) = wait_reason_and_next_step(entry, &dir.id, is_live);
        let requests = open_requests(entry, &dir.id, is_live);
        let waiting_for = waiting_for
            .or_else(|| AbsentAgents::of(entry, schedule, is_live).map(|it| it.wait_reason()));
        let merge_queue = match entry.phase() {
            TaskPhase::Checked if is_live => Some(MergeQueueState::Queued),
            TaskPhase::Landing if is_live => Some(MergeQueueState::Landing),
            _ => None,
        };
        let failure = entry.failure();
        let is_in_this_round =
            |task: &TaskId| schedule.entry(task).is_none_or(|it| schedule.is_in_this_round(it));
        let needs = task.spec.needs.iter().chain(entry.parts.iter().flatten());
        let is_per_task = schedule.plan().deliver.per_task && !progress.commits.is_empty();
        Self {
            needs: needs
                .flat_map(|need| visible_tasks(schedule, need))
                .filter(is_in_this_round)
                .collect(),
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
            error_kind: failure.map(|failure| failure.kind),
            error_excerpt: failure.map(|failure| failure_excerpt(&failure.detail)),
            failing_tests: failure.map(|it| it.failing_tests.clone()).unwrap_or_default(),
            label: None,
            merge_queue,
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
    }

    /// The value that the task stands for in its group.
    pub(super) fn item(&self) -> Option<&str> {
        let in_brackets = self.id.as_str().strip_prefix(self.group.as_ref()?.as_str())?;
        in_brackets.strip_prefix('[')?.strip_suffix(']')
    }

    /// The task's name for a table, with the part that tells it from the other items of its group.
    pub(super) fn short_name(&self) -> String {
        text::shorten_middle(self.label.as_deref().unwrap_or(self.id.as_str()), 50)
    }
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
            TaskPhase::Dropped => Self::Dropped,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
