//! Builds a run's status from its schedule. This is the format of `status --json`, `state.json` and
//! the API, and the input of the other reports. `dispatcher`, `project` and `ops` build it.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::agent_rows::AgentRow;
use super::estimate::Estimate;
use super::failure_causes::{FailureCause, failure_causes};
use super::failure_excerpt::failure_excerpt;
use super::item_labels::label_items;
use super::task_status::{TaskState, TaskStatus};
use super::time_spent::TimeSpent;
use crate::event::{Failure, RunStatus, Usage};
use crate::ids::{Oid, RunId, TaskId};
use crate::schedule::{FinalCheck, Schedule, TaskPhase};
use crate::store::RunDir;
use crate::work_queue::{QueueItem, QueueItemState};

const MAX_FAILURE_CAUSES: usize = 50;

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
    pub budget: BudgetLimits,
    pub estimate: Option<Estimate>,
    /// The failed tasks by cause, the commonest first.
    pub failures: Vec<FailureCause>,
    pub final_check: Option<FinalCheckStatus>,
    pub is_in_final_check: bool,
    pub warnings: Vec<String>,
    /// The items of the queue that are not done.
    pub queue: Vec<QueueItem>,
    /// The name of the token that the run was started with, if any.
    pub started_by: Option<String>,
    pub tasks: Vec<TaskStatus>,
    /// For a recurring run: the number of the round that all else here is about.
    pub round: Option<u32>,
    /// The tasks that earlier rounds have left, and that this one has not taken up.
    pub earlier_tasks: Vec<TaskStatus>,
    /// The rebase that has begun and not finished.
    pub rebase: Option<RebaseStatus>,
    /// The branch that the run started from, if that has moved on. Only git can tell, so the record leaves it absent.
    pub moved_base: Option<String>,
    /// The command that continues the run with an edited plan.
    #[serde(skip)]
    pub rerun_command: Option<String>,
    #[serde(skip)]
    pub has_broken_check: bool,
    /// Whether it was started with a prompt or a goal, so that the user has no plan file to edit.
    #[serde(skip)]
    pub is_from_prompt: bool,
}

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RebaseStatus {
    pub onto: Oid,
    pub commits: usize,
    pub replayed: usize,
    pub failure: Option<Failure>,
}

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct FinalCheckStatus {
    pub commit: Option<Oid>,
    pub checks: usize,
    pub failure: Option<Failure>,
    /// The few lines of the failure's output that say what went wrong.
    pub excerpt: Option<String>,
    pub log: PathBuf,
}

/// The limits of the plan's `[budget]`.
#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct BudgetLimits {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub seconds: Option<f64>,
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
                let excerpt = failure.as_ref().map(|failure| failure_excerpt(&failure.detail));
                Some(FinalCheckStatus { commit, checks, failure, excerpt, log: dir.merge_log() })
            }
            _ => None,
        };
        let is_live = status == RunStatus::Running;
        let visible = schedule.entries().filter(|entry| entry.is_visible());
        let (current, earlier): (Vec<_>, Vec<_>) =
            visible.partition(|it| schedule.is_in_this_round(it));
        let [mut tasks, earlier_tasks]: [Vec<_>; 2] = [current, earlier].map(|entries| {
            entries.into_iter().map(|entry| TaskStatus::of(entry, schedule, dir, is_live)).collect()
        });
        label_items(&mut tasks);
        let mut failures = failure_causes(&tasks);
        failures.truncate(MAX_FAILURE_CAUSES);
        let (spent, seconds) = (TimeSpent::of(schedule), schedule.elapsed().as_secs_f64());
        let budget = &schedule.plan().budget;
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
            budget: BudgetLimits {
                usd: budget.spend.usd,
                tokens: budget.spend.tokens,
                seconds: budget.time.map(|limit| limit.as_secs_f64()),
            },
            estimate: Estimate::of(&tasks, seconds - spent.time.waiting),
            failures,
            seconds,
            spent,
            is_in_final_check: is_live && matches!(schedule.final_check(), FinalCheck::Running),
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
            is_from_prompt: schedule.plan_file().starts_with(RunDir::drafts_dir(dir.data_dir())),
            has_broken_check: !schedule.broken_checks().is_empty(),
            started_by: schedule.started_by().map(str::to_owned),
            tasks,
            round: schedule.round(),
            earlier_tasks,
            rebase: schedule.rebase().map(|rebase| RebaseStatus {
                onto: rebase.plan.onto.clone(),
                commits: rebase.plan.steps.len(),
                replayed: rebase.replayed,
                failure: rebase.failure.clone(),
            }),
            moved_base: None,
        }
    }

    /// The tasks of this round, and those that earlier rounds have left.
    pub fn into_all_tasks(self) -> impl Iterator<Item = TaskStatus> {
        self.tasks.into_iter().chain(self.earlier_tasks)
    }

    pub fn count(&self, state: TaskState) -> usize {
        self.tasks.iter().filter(|task| task.status == state).count()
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
