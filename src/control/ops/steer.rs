//! A person's decisions about a run, and the one thing that a task says of itself.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::runs::status_of;
use crate::control::{Access, Desk, Operation};
use crate::event::{Receipt, RequestId, RunStatus, TaskId, text};
use crate::run::Order;
use crate::schedule::Expected;

/// What an order has done.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub run: String,
    pub status: RunStatus,
    pub message: String,
    /// The command that lets a paused run go on.
    pub next_step: Option<String>,
}

async fn give(desk: &Desk, run: Option<&str>, order: Order, message: String) -> Result<Outcome> {
    let dir = desk.run(run)?;
    desk.order(&dir, &order).await?;
    let mut status = status_of(&dir)?.status;
    let mut next_step = None;
    if status == RunStatus::Paused {
        next_step = desk.carry_on_if(!matches!(order, Order::Cancel { .. }), &dir).await?;
        status = if next_step.is_none() { RunStatus::Running } else { status };
    }
    Ok(Outcome { run: dir.id.to_string(), status, message, next_step })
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
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let expected = Expected { id: self.request, text: self.expect };
        let order = Order::Approve { task: TaskId::new(&self.task), expected };
        give(desk, self.run.as_deref(), order, format!("Approved {}.", self.task)).await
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
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let expected = Expected { id: self.request, text: self.expect };
        let order = Order::Deny {
            task: TaskId::new(&self.task),
            expected,
            message: self.message.unwrap_or_default(),
        };
        give(desk, self.run.as_deref(), order, format!("Denied {}.", self.task)).await
    }
}

/// Answer the question of a blocked task
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub run: Option<String>,
    pub task: String,
    pub text: String,
    /// As for `approve`
    pub request: Option<RequestId>,
}

impl Operation for Answer {
    const NAME: &str = "answer";
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let expected = Expected { id: self.request, text: None };
        let order = Order::Answer { task: TaskId::new(&self.task), expected, text: self.text };
        give(desk, self.run.as_deref(), order, format!("Task {} has your answer.", self.task)).await
    }
}

/// Release the tasks whose `wait_for` names this event
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Signal {
    pub run: Option<String>,
    pub name: String,
    /// Shown to the tasks' agents, as data
    pub body: Option<String>,
}

impl Operation for Signal {
    const NAME: &str = "signal";
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let run = desk.run(self.run.as_deref())?.id;
        let message = format!("Run {run} has the signal {}.", self.name);
        give(
            desk,
            Some(run.as_str()),
            Order::Signal {
                name: self.name,
                body: self.body.as_deref().and_then(Order::signal_body),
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
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let order = Order::Cancel { task: self.task.as_deref().map(TaskId::new) };
        let outcome = give(desk, self.run.as_deref(), order, String::new()).await?;
        let Outcome { run, status, .. } = &outcome;
        let message = match self.task {
            Some(task) => format!("Task {task} of run {run} is cancelled; its work is kept."),
            None if *status == RunStatus::Running => format!("Run {run} is still stopping."),
            None => format!("Run {run} is {}; its work is kept.", status.name()),
        };
        Ok(Outcome { message, ..outcome })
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
    const ACCESS: Access = Access::Steer;
    type Output = Outcome;

    async fn perform(self, desk: &Desk) -> Result<Outcome> {
        let order = Order::Retry { task: self.task.as_deref().map(TaskId::new) };
        let message = match self.task {
            Some(task) => format!("Task {task} has fresh attempts."),
            None => "Every failed, blocked or cancelled task has fresh attempts.".into(),
        };
        give(desk, self.run.as_deref(), order, message).await
    }
}

/// File your task's receipt for the tasks that need it. We add the files and our own checks
#[derive(clap::Args, Serialize, Deserialize, JsonSchema)]
pub struct FileReceipt {
    /// What you did, and what the next task must know
    #[arg(long, allow_hyphen_values = true)]
    pub summary: String,
    /// What is undecided
    #[arg(long = "open-question", value_name = "TEXT")]
    #[serde(default)]
    pub open_questions: Vec<String>,
    /// Checks that you ran yourself; shown as claims
    #[arg(long, value_name = "TEXT")]
    #[serde(default)]
    pub verified: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Filed {
    pub task: String,
}

impl Operation for FileReceipt {
    const NAME: &str = "receipt";
    const ACCESS: Access = Access::Task;
    type Output = Filed;

    async fn perform(self, desk: &Desk) -> Result<Filed> {
        ensure!(!self.summary.trim().is_empty(), "a receipt needs a summary");
        let badge = desk.caller.badge().context("only a task has a receipt")?;
        let lines =
            |all: &[String]| all.iter().take(20).map(|line| text::line(line, 400)).collect();
        let receipt = Box::new(Receipt {
            summary: text::abridge(text::printable(&self.summary).trim(), 4 << 10),
            open_questions: lines(&self.open_questions),
            claims: lines(&self.verified),
            ..Receipt::default()
        });
        desk.tell_owner(
            &desk.run(None)?,
            &Order::FileReceipt { task: badge.task.id.clone(), receipt },
        )
        .await?;
        Ok(Filed { task: desk.caller.name().into() })
    }
}
