//! The `task` and `log` operations: one task's prompt, checks and receipt, and the ends of its log and of the run's.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{CheckResult, Event, EventRecord, Receipt, TaskEvent};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::{find_task_entry, open_store, schedule_and_status};
use crate::report::TaskStatus;
use crate::schedule::TaskEntry;
use crate::text;

const LOG_TAIL_BYTES: u64 = 32 << 10;

/// One task: its prompt, checks and receipt
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetTask {
    pub run: Option<String>,
    pub task: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TaskDetail {
    #[serde(flatten)]
    pub status: TaskStatus,
    pub title: String,
    pub prompt: String,
    pub outputs: Vec<String>,
    pub receipt: Option<Arc<Receipt>>,
    pub checks: Vec<TimedCheck>,
    pub log_tail: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TimedCheck {
    #[cfg_attr(test, ts(as = "String"))]
    pub at: Timestamp,
    #[serde(flatten)]
    pub result: CheckResult,
}

impl Operation for GetTask {
    const NAME: &str = "task";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = TaskDetail;

    async fn perform(self, context: &OpContext) -> OpResult<TaskDetail> {
        let run = context.find_run(self.run.as_deref())?;
        let (schedule, status) = schedule_and_status(&run)?;
        let is_this = |entry: &TaskEntry| entry.task.public_id().as_str() == self.task;
        let mut checks = Vec::new();
        open_store(&run)?.replay_type("check_finished", |EventRecord { at, event, .. }| {
            if let Event::Task { task, event: TaskEvent::CheckFinished(result) } = event
                && schedule.entry(&task).is_some_and(is_this)
            {
                checks.push(TimedCheck { at, result });
            }
        })?;
        let TaskEntry { task, progress, .. } = find_task_entry(&schedule, &self.task)?;
        let status = status.into_all_tasks().find(|it| it.id == task.id);
        Ok(TaskDetail {
            status: status.context("that is a group; name one of its items")?,
            title: task.commit_subject(),
            prompt: task.spec.action.text().into(),
            outputs: task.spec.outputs.clone(),
            receipt: progress.receipt.clone(),
            checks,
            log_tail: tail_of(run.task_log(&task.id)).unwrap_or_default(),
        })
    }
}

/// The end of what a run's merge checks, final check and `[deliver]` commands have printed
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetLog {
    pub run: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunLogTails {
    pub merge: String,
    pub deliver: String,
}

impl Operation for GetLog {
    const NAME: &str = "log";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = RunLogTails;

    async fn perform(self, context: &OpContext) -> OpResult<RunLogTails> {
        let run = context.find_run(self.run.as_deref())?;
        let [merge, deliver] =
            [run.merge_log(), run.delivery_log()].map(|log| tail_of(log).unwrap_or_default());
        Ok(RunLogTails { merge, deliver })
    }
}

fn tail_of(log: PathBuf) -> Option<String> {
    let file = std::fs::File::open(log).ok()?;
    let length = file.metadata().ok()?.len();
    let mut bytes = vec![0; length.min(LOG_TAIL_BYTES) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(LOG_TAIL_BYTES)).ok()?;
    Some(text::printable(&String::from_utf8_lossy(&bytes)))
}
