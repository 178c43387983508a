//! `approve`, `deny`, `answer`, `signal`, `cancel` and `retry`: a person's decisions about a run. Each becomes one
//! control request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dispatcher::ControlRequest;
use crate::event::RunStatus;
use crate::ids::{RequestId, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::project::load_status;
use crate::schedule::ExpectedRequest;

/// What a control request has done.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ControlOutcome {
    pub run: String,
    pub status: RunStatus,
    pub message: String,
    /// The command that lets a paused run go on.
    pub next_step: Option<String>,
}

/// Delivers a control request, and resumes the run if the request lets it go on and we are in the daemon.
async fn send_decision(
    context: &OpContext,
    run: Option<&str>,
    request: ControlRequest,
    message: String,
) -> OpResult<ControlOutcome> {
    let dir = context.find_run(run)?;
    context.send_control_request(&dir, &request).await?;
    let mut status = load_status(&dir)?.status;
    let mut next_step = None;
    if status == RunStatus::Paused {
        next_step =
            context.resume_if(!matches!(request, ControlRequest::Cancel { .. }), &dir).await?;
        status = if next_step.is_none() { RunStatus::Running } else { status };
    }
    Ok(ControlOutcome { run: dir.id.to_string(), status, message, next_step })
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
    /// For a diff: what its author must change. With no message, the task fails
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
        let request = ControlRequest::Deny {
            task: TaskId::new(&self.task),
            expected,
            message: self.message.unwrap_or_default(),
        };
        send_decision(context, self.run.as_deref(), request, format!("Denied {}.", self.task)).await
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
}

impl Operation for Cancel {
    const NAME: &str = "cancel";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let request = ControlRequest::Cancel { task: self.task.as_deref().map(TaskId::new) };
        let outcome = send_decision(context, self.run.as_deref(), request, String::new()).await?;
        let ControlOutcome { run, status, .. } = &outcome;
        let message = match self.task {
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
}

impl Operation for Retry {
    const NAME: &str = "retry";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = ControlOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<ControlOutcome> {
        let request = ControlRequest::Retry { task: self.task.as_deref().map(TaskId::new) };
        let message = match self.task {
            Some(task) => format!("Task {task} has fresh attempts."),
            None => "Every failed, blocked or cancelled task has fresh attempts.".into(),
        };
        send_decision(context, self.run.as_deref(), request, message).await
    }
}
