//! What a person or a task can ask of a run, and the events that each request results in. It does no I/O.
//! `ops` builds the requests, and sends them to the live run or records their events itself.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::event::{
    DeliveryMethod, Event, Failure, FailureKind, HaltReason, MAX_MESSAGE_BYTES, Message,
    MessageAuthority, Receipt, RunEvent, TaskEvent, WaitReason,
};
use crate::ids::TaskId;
use crate::progress::TaskMailbox;
use crate::schedule::{ExpectedRequest, Schedule, TaskEntry, TaskPhase};
use crate::text;

/// How many messages one `mail_check` call delivers.
const MAX_MESSAGES_PER_CHECK: usize = 20;
/// The `reviewer` in the event of a review that a person made.
pub const PERSON_AS_REVIEWER: &str = "the user";

/// A request to change a run. It is sent over the run's socket as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ControlRequest {
    Approve {
        task: TaskId,
        #[serde(default)]
        expected: ExpectedRequest,
    },
    Deny {
        task: TaskId,
        #[serde(default)]
        expected: ExpectedRequest,
        message: String,
    },
    /// Sends work back to its author. Unlike [`Self::Deny`], it never fails the task.
    RequestChanges {
        task: TaskId,
        expected: ExpectedRequest,
        message: String,
    },
    Answer {
        task: TaskId,
        #[serde(default)]
        expected: ExpectedRequest,
        text: String,
    },
    Signal {
        name: String,
        body: Option<String>,
    },
    /// Cancels a task, or the whole run if no task is named.
    Cancel {
        task: Option<TaskId>,
    },
    /// Gives a task up, so that the run can succeed without it.
    Drop {
        task: TaskId,
    },
    /// Retries a task, or every failed, blocked or cancelled task if none is named.
    Retry {
        task: Option<TaskId>,
    },
    /// Retries those of these tasks that can be retried.
    RetryEach {
        tasks: Vec<TaskId>,
    },
    /// Pauses a live run.
    Pause {
        reason: String,
    },
    /// Messages with the person's authority, each for one task. With `follow_up`, a task that has ended goes on.
    #[serde(rename = "speak")]
    SendMessages {
        messages: Vec<Message>,
        voice: MessageAuthority,
        follow_up: bool,
    },
    /// Tells the run that these inboxes have new lines or new members, or have been deleted.
    #[serde(rename = "collect")]
    SyncInboxes {
        inboxes: Vec<String>,
    },
    /// A task in a seat reads its mail. The reply has the ids of the messages that were delivered.
    TakeMail {
        task: TaskId,
    },
    FileReceipt {
        task: TaskId,
        receipt: Box<Receipt>,
    },
}

impl ControlRequest {
    /// Shortens the body of a webhook or signal to what a run keeps. `None` if it is empty.
    pub fn signal_body(text: &str) -> Option<String> {
        Some(text::truncate_middle(text.trim(), 16 << 10)).filter(|body| !body.is_empty())
    }

    /// The event that records who made this request. `None` if `by` is absent, or the request needs no such event.
    pub fn attribution_event(&self, by: Option<String>) -> Option<Event> {
        let (order, about) = match self {
            Self::Approve { task, .. } => ("approve", Some(task)),
            Self::Deny { task, .. } | Self::RequestChanges { task, .. } => ("deny", Some(task)),
            Self::Answer { task, .. } => ("answer", Some(task)),
            Self::Signal { .. } => ("signal", None),
            Self::Cancel { task } => ("cancel", task.as_ref()),
            Self::Drop { task } => ("drop", Some(task)),
            Self::Retry { task } => ("retry", task.as_ref()),
            Self::RetryEach { .. } => ("retry", None),
            Self::Pause { .. } => ("pause", None),
            // A message names its own sender.
            _ => return None,
        };
        Some(RunEvent::OrderGiven { by: by?, order: order.into(), about: about.cloned() }.into())
    }

    /// Whether this request would give a stopped run something to do.
    pub fn gives_work(&self, schedule: &Schedule) -> bool {
        match self {
            Self::Approve { .. } | Self::Deny { .. } | Self::Answer { .. } | Self::Retry { .. } => {
                true
            }
            Self::RequestChanges { .. } | Self::RetryEach { .. } | Self::Drop { .. } => true,
            Self::SendMessages { follow_up, .. } => *follow_up,
            Self::Signal { name, .. } => schedule
                .entries()
                .any(|entry| entry.is_waiting_for(&WaitReason::Signal(name.clone()))),
            _ => false,
        }
    }

    /// The events that this request results in. Fails, with the reason, if the run's state does not allow it.
    pub fn events(&self, schedule: &Schedule) -> Result<Vec<Event>> {
        let (task, event) = match self {
            Self::Cancel { task: None } => {
                return Ok(vec![RunEvent::RunStopping { halt: HaltReason::Cancel }.into()]);
            }
            Self::Cancel { task: Some(task) } => return cancel(schedule, task),
            Self::Drop { task } => return drop_task(schedule, task),
            Self::Retry { task } => return retry(schedule, task.as_ref()),
            Self::RetryEach { tasks } => return retry_each(schedule, tasks),
            Self::Pause { reason } => {
                let halt = HaltReason::Pause { reason: reason.clone() };
                return Ok(vec![RunEvent::RunStopping { halt }.into()]);
            }
            Self::Signal { name, body } => return signal(schedule, name, body.clone()),
            Self::SendMessages { messages, voice, follow_up } => {
                let each =
                    messages.iter().map(|it| message_events(schedule, it, *voice, *follow_up));
                return Ok(each.collect::<Result<Vec<_>>>()?.concat());
            }
            Self::SyncInboxes { .. } => return Ok(Vec::new()),
            Self::TakeMail { task } => {
                let unread = find_task(schedule, task)?
                    .progress
                    .mailbox
                    .unread
                    .iter()
                    .take(MAX_MESSAGES_PER_CHECK);
                let ids: Vec<_> = unread.map(|received| received.message.id.clone()).collect();
                if ids.is_empty() {
                    return Ok(Vec::new());
                }
                let via = DeliveryMethod::ToolCall { tool: "mail_check".into() };
                (task, TaskEvent::MailDelivered { ids, via })
            }
            Self::FileReceipt { task, receipt } => {
                (task, TaskEvent::ReceiptFiled { receipt: Arc::new((**receipt).clone()) })
            }
            Self::Approve { task, expected } => {
                (task, approve(task_still_asking(schedule, task, expected)?)?)
            }
            Self::Deny { task, expected, message } => {
                (task, deny(task_still_asking(schedule, task, expected)?, check_size(message)?)?)
            }
            Self::RequestChanges { task, expected, message } => {
                (task, request_changes(task_still_asking(schedule, task, expected)?, message)?)
            }
            Self::Answer { task, expected, text } => {
                ensure!(
                    task_still_asking(schedule, task, expected)?.phase() == TaskPhase::Blocked,
                    "task `{task}` is not blocked on a question"
                );
                ensure!(!text.trim().is_empty(), "the answer is empty");
                (task, TaskEvent::TaskAnswered { answer: check_size(text)?.to_owned() })
            }
        };
        Ok(vec![Event::task(task, event)])
    }
}

fn message_events(
    schedule: &Schedule,
    message: &Message,
    voice: MessageAuthority,
    follow_up: bool,
) -> Result<Vec<Event>> {
    let task = TaskId::new(&message.to);
    let entry = find_task(schedule, &task)?;
    ensure!(entry.has_own_agent(), "task `{task}` has no agent of its own to speak to");
    // A request is repeated if its run was killed before it could reply.
    let TaskMailbox { unread, delivered, .. } = &entry.progress.mailbox;
    if unread.iter().chain(delivered).any(|received| received.message.id == message.id) {
        return Ok(Vec::new());
    }
    // A task that has ended must be woken first, or its mail would be returned at once.
    let mut events = Vec::new();
    if let Some(reason) = entry.undeliverable_reason() {
        ensure!(entry.phase() != TaskPhase::Skipped, "not delivered: {reason}");
        ensure!(
            follow_up,
            "not delivered: {reason}\n\
             hint: --follow-up makes it go on with this; `orchestrate ask --wake` only asks it"
        );
        events.push(Event::task(&task, TaskEvent::TaskWoken));
    }
    let inbox = message.to.clone();
    let message = Arc::new(message.clone());
    events.push(RunEvent::MailPosted { inbox, message, voice }.into());
    Ok(events)
}

/// Looks up a task. If there is none, the error lists the run's tasks.
pub fn find_task<'a>(schedule: &'a Schedule, task: &TaskId) -> Result<&'a TaskEntry> {
    let ids = || schedule.entries().filter(|entry| entry.is_visible()).map(|entry| &entry.task.id);
    schedule.entry(task).with_context(|| {
        format!(
            "the run has no task `{task}`\nhint: its tasks are {}",
            text::format_list(ids(), 20)
        )
    })
}

/// Looks up a task, and fails unless it still asks what the answer expects. Permission requests are left out, because
/// only a live run can answer them.
fn task_still_asking<'a>(
    schedule: &'a Schedule,
    task: &TaskId,
    expected: &ExpectedRequest,
) -> Result<&'a TaskEntry> {
    let entry = find_task(schedule, task)?;
    entry.request_for(expected, false).map(|_| entry)
}

fn check_size(message: &str) -> Result<&str> {
    ensure!(message.len() <= MAX_MESSAGE_BYTES, "the message is larger than the limit of 1 MiB");
    Ok(message)
}

fn awaits_review(entry: &TaskEntry) -> bool {
    entry.is_waiting_for(&WaitReason::Review)
}

/// A start can be approved or denied before its needs have landed.
fn awaits_approval(entry: &TaskEntry) -> bool {
    entry.task.gates.approve
        && entry.progress.attempts == 0
        && entry.parts.is_none()
        && !entry.phase().has_ended()
        || entry.is_waiting_for(&WaitReason::Approval)
}

fn approve(entry: &TaskEntry) -> Result<TaskEvent> {
    if awaits_review(entry) {
        return Ok(TaskEvent::ReviewFinished {
            reviewer: PERSON_AS_REVIEWER.into(),
            objection: None,
        });
    }
    ensure!(awaits_approval(entry), "task `{}` is not waiting for an approval", entry.task.id);
    Ok(TaskEvent::TaskApproved)
}

fn deny(entry: &TaskEntry, message: &str) -> Result<TaskEvent> {
    let denial = |what: &str| match message.lines().next() {
        Some(first_line) => {
            Failure::new(FailureKind::Review, format!("the user {what}: {first_line}"))
                .with_detail(message)
        }
        None => Failure::new(FailureKind::Review, format!("the user {what}")),
    };
    if awaits_review(entry) {
        ensure!(
            message.is_empty() || !message.trim().is_empty(),
            "the message is blank\nhint: say what must change, or give no message to fail the task"
        );
        // With no feedback, or no agent to act on it, another attempt would only repeat the first.
        return Ok(match message.is_empty() || entry.task.is_command() {
            true => TaskEvent::TaskFailed { failure: denial("denied the work") },
            false => TaskEvent::ReviewFinished {
                reviewer: PERSON_AS_REVIEWER.into(),
                objection: Some(denial("asked for changes")),
            },
        });
    }
    ensure!(
        awaits_approval(entry) && !entry.phase().is_active(),
        "task `{}` is not waiting for an approval",
        entry.task.id
    );
    Ok(TaskEvent::TaskFailed { failure: denial("denied its start") })
}

fn request_changes(entry: &TaskEntry, message: &str) -> Result<TaskEvent> {
    let task = &entry.task.id;
    ensure!(awaits_review(entry), "task `{task}` is not waiting for a review");
    ensure!(
        !entry.task.is_command(),
        "task `{task}` is a command, so it has no author to ask\nhint: approve it, or deny it"
    );
    ensure!(!message.trim().is_empty(), "say what must change");
    ensure!(
        message.len() <= Failure::MAX_DETAIL_BYTES,
        "the request is longer than the 8 KiB that its author would be shown\n\
         hint: shorten it, and keep the rest for the next round"
    );
    deny(entry, message.trim())
}

/// The events for a signal. It is accepted before its task waits for it, but not if no task ever could.
fn signal(schedule: &Schedule, name: &str, body: Option<String>) -> Result<Vec<Event>> {
    let names: std::collections::BTreeSet<_> =
        schedule.entries().flat_map(|entry| &entry.task.gates.wait_for).collect();
    // What a group or goal will wait for is not known until it is split.
    let may_be_needed = schedule.entries().any(|entry| {
        entry.parts.is_none()
            && entry.task.has_parts()
            && (entry.task.is_goal() || !entry.task.gates.wait_for.is_empty())
    });
    if !may_be_needed && !schedule.awaits_signal(name) && !names.iter().any(|known| *known == name)
    {
        let hint = if names.is_empty() {
            "no task has `wait_for`".into()
        } else {
            format!("they wait for {}", text::format_list(names, 20))
        };
        bail!("no task waits for the signal `{name}`\nhint: {hint}");
    }
    Ok(Vec::from_iter(
        (!schedule.has_signal(name))
            .then(|| RunEvent::SignalReceived { name: name.into(), body }.into()),
    ))
}

/// The events that cancel a task. A group or goal is cancelled together with its parts.
fn cancel(schedule: &Schedule, task: &TaskId) -> Result<Vec<Event>> {
    let entry = find_task(schedule, task)?;
    ensure!(
        entry.phase() != TaskPhase::Landing,
        "task `{task}` is landing, and can no longer be cancelled by itself"
    );
    let parts = entry.parts.iter().flatten().filter_map(|part| schedule.entry(part));
    let open = [entry]
        .into_iter()
        .chain(parts.rev())
        .filter(|entry| !entry.phase().has_ended() && entry.phase() != TaskPhase::Landing);
    let events: Vec<_> =
        open.map(|entry| Event::task(&entry.task.id, TaskEvent::TaskCancelled)).collect();
    ensure!(!events.is_empty(), "task `{task}` has already ended");
    Ok(events)
}

/// The events that drop a task. A group or goal is dropped together with its parts that are not done.
fn drop_task(schedule: &Schedule, task: &TaskId) -> Result<Vec<Event>> {
    let entry = find_task(schedule, task)?;
    ensure!(
        !schedule.open_repairs().any(|repair| repair.task.id == *task),
        "task `{task}` is being rebased, and its commit cannot be left out\n\
         hint: `orchestrate rebase --abort` gives the rebase up"
    );
    match entry.phase() {
        TaskPhase::Done => bail!("task `{task}` is done, so there is nothing to give up"),
        TaskPhase::Dropped => bail!("task `{task}` has been dropped already"),
        TaskPhase::Landing => bail!("task `{task}` is landing, and can no longer be dropped"),
        _ => {}
    }
    let parts = entry.parts.iter().flatten().filter_map(|part| schedule.entry(part));
    let is_open = |it: &&TaskEntry| {
        !matches!(it.phase(), TaskPhase::Done | TaskPhase::Dropped | TaskPhase::Landing)
    };
    let open = [entry].into_iter().chain(parts.rev()).filter(is_open);
    Ok(open.map(|entry| Event::task(&entry.task.id, TaskEvent::TaskDropped)).collect())
}

fn retry_each(schedule: &Schedule, tasks: &[TaskId]) -> Result<Vec<Event>> {
    let may_retry = |task: &&TaskId| schedule.entry(task).is_some_and(|it| schedule.may_retry(it));
    let events: Vec<_> =
        tasks.iter().filter(may_retry).map(|it| Event::task(it, TaskEvent::TaskRetried)).collect();
    ensure!(!events.is_empty(), "none of those tasks is failed, blocked or cancelled");
    Ok(events)
}

/// The events that retry a task, or all tasks. A group or goal is retried together with its parts.
fn retry(schedule: &Schedule, task: Option<&TaskId>) -> Result<Vec<Event>> {
    let named = task.map(|task| find_task(schedule, task)).transpose()?;
    let is_selected = |entry: &&TaskEntry| {
        let is_dropped = |it: &TaskEntry| it.phase() == TaskPhase::Dropped;
        // What was dropped, or failed in an earlier round, is retried only when it is named.
        let is_usual = !is_dropped(entry) && schedule.is_in_this_round(entry);
        named.map_or(is_usual, |named| {
            let is_part = named.parts.iter().flatten().any(|it| *it == entry.task.id);
            named.task.id == entry.task.id || (is_part && (is_dropped(named) || !is_dropped(entry)))
        })
    };
    let retryable =
        schedule.entries().filter(|entry| schedule.may_retry(entry)).filter(is_selected);
    let events: Vec<_> =
        retryable.map(|entry| Event::task(&entry.task.id, TaskEvent::TaskRetried)).collect();
    match named {
        _ if !events.is_empty() => Ok(events),
        Some(entry) if entry.phase() == TaskPhase::Skipped => bail!(
            "task `{}` was skipped: {}\nhint: retry that one",
            entry.task.id,
            entry.error().unwrap_or_default()
        ),
        Some(entry) => bail!("task `{}` is not failed, blocked or cancelled", entry.task.id),
        None => bail!("no task is failed, blocked or cancelled"),
    }
}
