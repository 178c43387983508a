//! What a person can tell a run, and the events that each order comes to. Pure.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::event::{Event, Failure, FailureKind, RunEvent, TaskEvent, TaskId, Wait, text};
use crate::schedule::{Entry, Phase, Schedule};

const LONGEST_MESSAGE: usize = 1 << 20;

/// On the control socket, each is a method with these parameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
pub enum Order {
    Approve {
        task: TaskId,
    },
    Deny {
        task: TaskId,
        message: String,
    },
    Answer {
        task: TaskId,
        text: String,
    },
    Signal {
        name: String,
    },
    /// The whole run, if no task is named.
    Cancel {
        task: Option<TaskId>,
    },
}

impl Order {
    pub const METHODS: [&str; 5] = ["approve", "deny", "answer", "signal", "cancel"];

    /// Fails, with the reason, if the order makes no sense as the run stands.
    pub fn events(&self, schedule: &Schedule) -> Result<Vec<Event>> {
        let (task, event) = match self {
            Self::Cancel { task: None } => {
                return Ok(vec![RunEvent::RunStopping { halt: crate::event::Halt::Cancel }.into()]);
            }
            Self::Cancel { task: Some(task) } => return cancel(schedule, task),
            Self::Signal { name } => return signal(schedule, name),
            Self::Approve { task } => (task, approve(find(schedule, task)?)?),
            Self::Deny { task, message } => (task, deny(find(schedule, task)?, bounded(message)?)?),
            Self::Answer { task, text } => {
                ensure!(
                    find(schedule, task)?.phase == Phase::Blocked,
                    "task `{task}` is not blocked on a question"
                );
                ensure!(!text.trim().is_empty(), "the answer is empty");
                (task, TaskEvent::TaskAnswered { answer: bounded(text)?.to_owned() })
            }
        };
        Ok(vec![Event::task(task, event)])
    }
}

fn find<'a>(schedule: &'a Schedule, task: &TaskId) -> Result<&'a Entry> {
    let ids = || schedule.entries().filter(|entry| entry.is_visible()).map(|entry| &entry.task.id);
    schedule.entry(task).with_context(|| {
        format!("the run has no task `{task}`\nhint: its tasks are {}", text::list(ids(), 20))
    })
}

fn bounded(message: &str) -> Result<&str> {
    ensure!(message.len() <= LONGEST_MESSAGE, "the message is larger than the limit of 1 MiB");
    Ok(message)
}

fn awaits_review(entry: &Entry) -> bool {
    entry.phase == Phase::Waiting && entry.waits_for == Some(Wait::Review)
}

/// A start can be approved or denied before its needs have landed.
fn awaits_approval(entry: &Entry) -> bool {
    entry.task.approve
        && entry.progress.attempts == 0
        && entry.parts.is_none()
        && !entry.phase.is_over()
        || entry.phase == Phase::Waiting && entry.waits_for == Some(Wait::Approval)
}

fn approve(entry: &Entry) -> Result<TaskEvent> {
    if awaits_review(entry) {
        return Ok(TaskEvent::ReviewFinished { reviewer: "the user".into(), objection: None });
    }
    ensure!(awaits_approval(entry), "task `{}` is not waiting for an approval", entry.task.id);
    Ok(TaskEvent::TaskApproved)
}

fn deny(entry: &Entry, message: &str) -> Result<TaskEvent> {
    let refusal = |what: &str| match message.lines().next() {
        Some(first_line) => {
            Failure::new(FailureKind::Review, format!("the user {what}: {first_line}"))
                .with_detail(message)
        }
        None => Failure::new(FailureKind::Review, format!("the user {what}")),
    };
    if awaits_review(entry) {
        // With nothing to go on, or no author, another attempt would only repeat the first.
        return Ok(match message.trim().is_empty() || entry.task.is_command() {
            true => TaskEvent::TaskFailed { failure: refusal("denied the work") },
            false => TaskEvent::ReviewFinished {
                reviewer: "the user".into(),
                objection: Some(refusal("asked for changes")),
            },
        });
    }
    ensure!(
        awaits_approval(entry) && !entry.phase.is_active(),
        "task `{}` is not waiting for an approval",
        entry.task.id
    );
    Ok(TaskEvent::TaskFailed { failure: refusal("denied its start") })
}

/// A signal that comes early is kept.
fn signal(schedule: &Schedule, name: &str) -> Result<Vec<Event>> {
    let names: std::collections::BTreeSet<_> =
        schedule.entries().flat_map(|entry| &entry.task.wait_for).collect();
    // What a group or goal will wait for is not known until it is split.
    let may_come_up = schedule.entries().any(|entry| {
        entry.parts.is_none()
            && entry.task.has_parts()
            && (entry.task.is_goal() || !entry.task.wait_for.is_empty())
    });
    if !may_come_up && !names.iter().any(|known| *known == name) {
        let hint = if names.is_empty() {
            "no task has `wait_for`".into()
        } else {
            format!("they wait for {}", text::list(names, 20))
        };
        bail!("no task waits for the signal `{name}`\nhint: {hint}");
    }
    Ok(Vec::from_iter(
        (!schedule.has_signal(name)).then(|| RunEvent::SignalReceived { name: name.into() }.into()),
    ))
}

/// A group or goal is cancelled through its parts.
fn cancel(schedule: &Schedule, task: &TaskId) -> Result<Vec<Event>> {
    let entry = find(schedule, task)?;
    ensure!(
        entry.phase != Phase::Landing,
        "task `{task}` is landing, and can no longer be cancelled by itself"
    );
    let parts = entry.parts.iter().flatten().filter_map(|part| schedule.entry(part));
    let open = [entry]
        .into_iter()
        .chain(parts.rev())
        .filter(|entry| !entry.phase.is_over() && entry.phase != Phase::Landing);
    let events: Vec<_> =
        open.map(|entry| Event::task(&entry.task.id, TaskEvent::TaskCancelled)).collect();
    ensure!(!events.is_empty(), "task `{task}` has already ended");
    Ok(events)
}
