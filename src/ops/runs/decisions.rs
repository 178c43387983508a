//! `approve`, `deny`, `answer`, `signal`, `cancel` and `retry`: a person's decisions about a run. Each becomes one
//! control request.

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dispatcher::ControlRequest;
use crate::event::RunStatus;
use crate::ids::{RequestId, TaskId};
use crate::ipc::{OpAccess, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::project::{find_task_entry, load_schedule, load_status, schedule_and_status};
use crate::report::failure_causes;
use crate::schedule::{ExpectedRequest, TaskEntry};
use crate::store::RunDir;
use crate::text;

/// What a control request has done.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ControlOutcome {
    pub run: String,
    pub status: RunStatus,
    pub message: String,
    /// The command that lets a paused run go on.
    pub next_step: Option<String>,
    /// What the run goes on without, or what will stop it again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Delivers a control request, and resumes the run if the request lets it go on and we are in the daemon.
async fn send_decision(
    context: &OpContext,
    run: Option<&str>,
    request: ControlRequest,
    message: String,
) -> OpResult<ControlOutcome> {
    let dir = context.find_run(run)?;
    let warnings = warnings_for(context, &dir, &request).await?;
    context.send_control_request(&dir, &request).await?;
    let mut status = load_status(&dir)?.status;
    let mut next_step = None;
    if status == RunStatus::Paused {
        next_step =
            context.resume_if(!matches!(request, ControlRequest::Cancel { .. }), &dir).await?;
        status = if next_step.is_none() { RunStatus::Running } else { status };
    }
    Ok(ControlOutcome { run: dir.id.to_string(), status, message, next_step, warnings })
}

/// Why a request may not have the effect that its sender expects.
async fn warnings_for(
    context: &OpContext,
    dir: &RunDir,
    request: &ControlRequest,
) -> OpResult<Vec<String>> {
    let schedule = load_schedule(dir)?;
    let is_retry =
        matches!(request, ControlRequest::Retry { .. } | ControlRequest::RetryEach { .. });
    let may_be_held_up =
        request.gives_work(&schedule) && schedule.used_up_budget_of(schedule.plan()).is_some();
    // Reading the plan's file again takes time, so an ordinary answer does without.
    if !is_retry && !may_be_held_up {
        return Ok(Vec::new());
    }
    let check = context.resume_check(dir, &schedule).await?;
    let is_retried = |task: &TaskId| match request {
        ControlRequest::Retry { task: Some(named) } => {
            schedule.parts_or_self(named).any(|part| part.task.id == *task)
        }
        ControlRequest::RetryEach { tasks } => tasks.contains(task),
        _ => is_retry,
    };
    let changes = if is_retry { check.changes() } else { Vec::new() };
    Ok([check.budget_warnings(is_retried), changes].concat())
}

/// Say yes to a task's start, its diff, or its permission request
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approve {
    pub run: Option<String>,
    pub task: String,
    /// The `request` of the item in `attention`. It is refused if that is no longer open. Needed if the task has several
    pub request: Option<RequestId>,
    /// The `text` of the item in `attention`. It is refused if the task now asks something else
    pub expect: Option<String>,
}

impl Operation for Approve {
    const NAME: &str = "approve";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let expected = ExpectedRequest { id: self.request, text: self.expect };
        let request = ControlRequest::Approve { task: TaskId::new(&self.task), expected };
        send_decision(context, self.run.as_deref(), request, format!("Approved {}.", self.task))
            .await
    }
}

/// Say no to a task's start, its diff, or its permission request
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deny {
    pub run: Option<String>,
    pub task: String,
    /// For a diff: what its author must change. With no message, or no author as in a `run` task, the task fails
    pub message: Option<String>,
    /// As for `approve`
    pub request: Option<RequestId>,
    /// As for `approve`
    pub expect: Option<String>,
}

impl Operation for Deny {
    const NAME: &str = "deny";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let expected = ExpectedRequest { id: self.request, text: self.expect };
        let task = TaskId::new(&self.task);
        let request = ControlRequest::Deny {
            task: task.clone(),
            expected,
            message: self.message.unwrap_or_default(),
        };
        let outcome = send_decision(context, self.run.as_deref(), request, String::new()).await?;
        let schedule = load_schedule(&context.find_run(Some(&outcome.run))?)?;
        // A message does not always reach an author, so the effect cannot be told from the request.
        let message = match schedule.entry(&task).and_then(TaskEntry::failure) {
            Some(_) => format!("Denied {task}. It has failed, and goes on only if you retry it."),
            None => format!("Denied {task}. Its agent is told so, and goes on."),
        };
        Ok(ControlOutcome { message, ..outcome })
    }
}

/// Send a task's diff back to its author, with what must change. Unlike `deny`, it never fails the task
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RequestChanges {
    pub run: Option<String>,
    pub task: String,
    pub message: String,
    /// As for `approve`
    pub request: Option<RequestId>,
}

impl Operation for RequestChanges {
    const NAME: &str = "request_changes";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let request = ControlRequest::RequestChanges {
            task: TaskId::new(&self.task),
            expected: ExpectedRequest { id: self.request, text: None },
            message: self.message,
        };
        let message = format!("Task {} goes back to its author.", self.task);
        send_decision(context, self.run.as_deref(), request, message).await
    }
}

/// Answer the question of a blocked task
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AnswerQuestion {
    pub run: Option<String>,
    pub task: String,
    pub text: String,
    /// As for `approve`
    pub request: Option<RequestId>,
}

impl Operation for AnswerQuestion {
    const NAME: &str = "answer";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let expected = ExpectedRequest { id: self.request, text: None };
        let request =
            ControlRequest::Answer { task: TaskId::new(&self.task), expected, text: self.text };
        send_decision(
            context,
            self.run.as_deref(),
            request,
            format!("Task {} has your answer.", self.task),
        )
        .await
    }
}

/// Release the tasks whose `wait_for` names this event
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SendSignal {
    pub run: Option<String>,
    pub name: String,
    /// Shown to the tasks' agents, as data
    pub body: Option<String>,
}

impl Operation for SendSignal {
    const NAME: &str = "signal";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let run = context.find_run(self.run.as_deref())?.id;
        let message = format!("Run {run} has the signal {}.", self.name);
        send_decision(
            context,
            Some(run.as_str()),
            ControlRequest::Signal {
                name: self.name,
                body: self.body.as_deref().and_then(ControlRequest::signal_body),
            },
            message,
        )
        .await
    }
}

/// Cancel a run, or one task and those that need it. The work is kept
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cancel {
    pub run: Option<String>,
    pub task: Option<String>,
    /// Give the task up, also one that has failed, so that the run can succeed without it
    #[serde(default)]
    pub drop: bool,
}

impl Operation for Cancel {
    const NAME: &str = "cancel";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        ensure_valid!(
            !self.drop || self.task.is_some(),
            "only a task can be dropped\nhint: name one"
        );
        let request = match self.task.as_deref().map(TaskId::new) {
            Some(task) if self.drop => ControlRequest::Drop { task },
            task => ControlRequest::Cancel { task },
        };
        let outcome = send_decision(context, self.run.as_deref(), request, String::new()).await?;
        let ControlOutcome { run, status, .. } = &outcome;
        let message = match self.task {
            Some(task) if self.drop => {
                format!("Task {task} of run {run} is dropped; its work is kept.")
            }
            Some(task) => format!("Task {task} of run {run} is cancelled; its work is kept."),
            None if *status == RunStatus::Running => format!("Run {run} is still stopping."),
            None => format!("Run {run} is {}; its work is kept.", status.name()),
        };
        Ok(ControlOutcome { message, ..outcome })
    }
}

/// Give failed, blocked and cancelled tasks fresh attempts, also while the rest of the run goes on
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    pub run: Option<String>,
    /// [default: all of them]
    pub task: Option<String>,
    /// Instead, this task and every other that failed with the same cause
    pub like: Option<String>,
}

impl Operation for Retry {
    const NAME: &str = "retry";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        if let Some(like) = &self.like {
            ensure_valid!(self.task.is_none(), "give only one of `task` and `like`");
            let dir = context.find_run(self.run.as_deref())?;
            let tasks = failed_like(&dir, like)?;
            let message = format!("Fresh attempts for {}.", text::count_noun(tasks.len(), "task"));
            let request = ControlRequest::RetryEach { tasks };
            return send_decision(context, Some(dir.id.as_str()), request, message).await;
        }
        let request = ControlRequest::Retry { task: self.task.as_deref().map(TaskId::new) };
        let message = match self.task {
            Some(task) => format!("Task {task} has fresh attempts."),
            None => "Every failed, blocked or cancelled task has fresh attempts.".into(),
        };
        send_decision(context, self.run.as_deref(), request, message).await
    }
}

/// The tasks that failed with the same cause as `task`, which is among them.
fn failed_like(dir: &RunDir, task: &str) -> OpResult<Vec<TaskId>> {
    let (schedule, status) = schedule_and_status(dir)?;
    let id = &find_task_entry(&schedule, task)?.task.id;
    let cause = failure_causes(&status.tasks).into_iter().find(|it| it.tasks.contains(id));
    Ok(cause.with_context(|| format!("task `{id}` has not failed"))?.tasks)
}
