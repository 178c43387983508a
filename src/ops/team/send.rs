//! `send` and `broadcast`: put a message into the sessions of tasks, and optionally wait for the reply.

use anyhow::Context;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::delivery_status::{DeliveryState, DeliveryStatus, DeliveryTracker};
use super::mail::SentMessage;
use super::mailroom::{MailScope, OpenMailroom};
use crate::dispatcher::ControlRequest;
use crate::event::{Event, Message, MessageAuthority, RunEvent, TaskEvent};
use crate::ids::{AgentName, TaskId};
use crate::ipc::{OpAccess, OpErrorKind, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::control_requests::{is_running, resume_command};
use crate::ops::operation::Operation;
use crate::ops::params::parse_duration_param;
use crate::project::{Follower, find_task_entry, load_schedule, open_store};
use crate::schedule::TaskEntry;
use crate::store::RunDir;
use crate::text;

/// Say something in a task's session when its turn ends, and optionally wait for the reply
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct SendToTask {
    /// The task
    pub task: String,
    /// What to say
    pub text: String,
    /// Interrupt the turn; the work so far is kept
    #[arg(long)]
    #[serde(default)]
    pub now: bool,
    /// Wait for the reply
    #[arg(long)]
    #[serde(default)]
    pub wait: bool,
    /// The longest to wait [default: 30m]
    #[arg(long, value_name = "DURATION", requires = "wait")]
    pub timeout: Option<String>,
    /// If the task has ended, make it go on; the new work is checked and landed
    #[arg(long)]
    #[serde(default)]
    pub follow_up: bool,
    /// Given again, this key sends nothing more
    #[arg(long)]
    pub key: Option<String>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

impl Operation for SendToTask {
    const NAME: &str = "send";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = SentMessage;

    async fn perform(self, context: &OpContext) -> OpResult<SentMessage> {
        let limit = parse_duration_param(self.timeout.as_deref().unwrap_or("30m"))?;
        let (run, mailroom) = open_run_mailroom(context, self.run.as_deref()).await?;
        ensure_valid!(
            !(self.wait
                && context.caller.task_identity().is_some()
                && context.caller.name() == self.task),
            "a task cannot wait for its own reply"
        );
        find_task_entry(&load_schedule(&run)?, &self.task)?;
        let mut since = open_store(&run)?.last_seq()?;
        let (mut earlier, mut key_lock) = (None, None);
        if let Some(key) = &self.key {
            let is_busy =
                || OpErrorKind::Conflict.with_message("another `send` with a key has not finished");
            key_lock = Some(run.lock_keyed_send().await?.ok_or_else(is_busy)?);
            mailroom.read(&self.task, |it| {
                earlier = earlier.take().or(Some(it).filter(|it| it.field("key") == Some(key)))
            })?;
        }
        let is_repeat = earlier.is_some();
        let message = match earlier.inspect(|_| since = 0) {
            Some(message) => message,
            None => {
                let message =
                    Message::from_text("query", context.caller.name(), &self.task, &self.text)
                        .with_field("key", &self.key);
                deliver(context, &mailroom, &run, vec![message], self.now, self.follow_up)
                    .await?
                    .remove(0)
            }
        };
        drop(key_lock);
        let mut tracker = DeliveryTracker::new([message.id.clone()]);
        if is_repeat {
            open_store(&run)?.replay(|record| tracker.apply(&record))?;
        }
        let mut delivery = tracker.statuses[&message.id].clone();
        if delivery.state == DeliveryState::Queued && !is_running(&run).await {
            let next_step = context.resume_if(self.follow_up, &run).await?;
            delivery.reason = next_step.as_deref().map(not_running_reason);
        }
        if self.wait && delivery.reason.is_none() {
            let reply =
                tokio::time::timeout(limit, await_reply(Follower::new(run, since)?, &message))
                    .await;
            delivery = reply.map_err(|_| {
                OpErrorKind::Conflict.with_message(format!(
                    "there is no reply after {}\n\
                     hint: the message stands; see `orchestrate mail outbox`",
                    text::format_duration(limit)
                ))
            })??;
        }
        Ok(SentMessage::new(message, delivery))
    }
}

fn not_running_reason(next_step: &str) -> String {
    format!("the run is not going; to continue: {next_step}")
}

async fn open_run_mailroom<'a>(
    context: &'a OpContext,
    run: Option<&str>,
) -> OpResult<(RunDir, OpenMailroom<'a>)> {
    let run = context.find_run(run)?;
    let mailroom = OpenMailroom::open(
        context,
        &MailScope { run: Some(run.id.to_string()), ..MailScope::default() },
    )
    .await?;
    Ok((run, mailroom))
}

/// Sends messages to the run's tasks. A person's messages are instructions. A task's are only mail, which never
/// interrupts a turn or reopens a task.
async fn deliver(
    context: &OpContext,
    mailroom: &OpenMailroom<'_>,
    run: &RunDir,
    messages: Vec<Message>,
    now: bool,
    follow_up: bool,
) -> OpResult<Vec<Message>> {
    ensure_valid!(
        messages.iter().all(|message| !message.body.trim().is_empty()),
        "there is nothing to say"
    );
    if now || follow_up {
        context
            .caller
            .require(OpAccess::Control)
            .context("only the user can interrupt a task, or make it go on")?;
    }
    let writer = mailroom.writer()?;
    let messages =
        messages.into_iter().map(|message| writer.stamp(message)).collect::<OpResult<Vec<_>>>()?;
    drop(writer);
    let voice = match context.caller.task_identity() {
        Some(_) => MessageAuthority::Mail,
        None if now => MessageAuthority::PersonNow,
        None => MessageAuthority::Person,
    };
    // Each control request must fit in one socket message.
    let batch = ((1 << 20) / messages.first().map_or(1, |it| it.body.len() + 1000)).max(1);
    for messages in messages.chunks(batch).map(<[_]>::to_vec) {
        context
            .send_control_request(run, &ControlRequest::SendMessages { messages, voice, follow_up })
            .await?;
    }
    Ok(messages)
}

/// Waits until the turn that carries the message ends, or until it is clear that no turn will.
async fn await_reply(mut follower: Follower, message: &Message) -> OpResult<DeliveryStatus> {
    let mut tracker = DeliveryTracker::new([message.id.clone()]);
    let task = TaskId::new(&message.to);
    let (mut answer, mut has_ended) = (None, false);
    loop {
        let is_owned = follower.catch_up(|record| {
            tracker.apply(&record);
            match &record.event {
                Event::Run(RunEvent::MailPosted { message: reply, .. })
                    if reply.from == message.to
                        && reply.in_reply_to() == Some(&message.id)
                        && !reply.body.is_empty() =>
                {
                    answer = Some(reply.body.clone());
                }
                Event::Task {
                    task: ended,
                    event: TaskEvent::TaskFailed { .. } | TaskEvent::TaskCancelled,
                } => {
                    has_ended |= *ended == task;
                }
                Event::Task {
                    task: started,
                    event: TaskEvent::TaskWoken | TaskEvent::TaskStarted { .. },
                } => has_ended &= *started != task,
                _ => {}
            }
        })?;
        let mut delivery = tracker.statuses[&message.id].clone();
        answer.iter().for_each(|answer| delivery.acknowledge(answer));
        match delivery.state {
            DeliveryState::Acknowledged | DeliveryState::Undeliverable => return Ok(delivery),
            _ if has_ended => {
                return Ok(DeliveryStatus {
                    reason: Some("the task ended before it replied".into()),
                    ..delivery
                });
            }
            _ if !is_owned => {
                let reason = not_running_reason(&resume_command(&follower.dir.id));
                return Ok(DeliveryStatus { reason: Some(reason), ..delivery });
            }
            _ => follower.wait().await,
        }
    }
}

/// Say the same to every unfinished task of a run, of a pod, or of a list. Each takes a turn for it
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct Broadcast {
    /// What to say
    pub text: String,
    /// The run [default: the only one that is going]
    #[arg(long)]
    pub run: Option<String>,
    /// Only the tasks of this pod or agent
    #[arg(long)]
    pub pod: Option<String>,
    /// Only these tasks
    #[arg(long, value_delimiter = ',')]
    #[serde(default)]
    pub tasks: Vec<String>,
    /// Interrupt their turns; the work so far is kept
    #[arg(long)]
    #[serde(default)]
    pub now: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct BroadcastResult {
    pub run: String,
    pub recipients: Vec<String>,
}

impl Operation for Broadcast {
    const NAME: &str = "broadcast";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = BroadcastResult;

    async fn perform(self, context: &OpContext) -> OpResult<BroadcastResult> {
        let run = match self.run {
            None if context.caller.own_run().is_none() => {
                Some(context.project.only_live_run()?.id.to_string())
            }
            named => named,
        };
        let (run, mailroom) = open_run_mailroom(context, run.as_deref()).await?;
        let schedule = load_schedule(&run)?;
        let pod = self.pod.as_deref().map(|pod| agents_in(context, &run, pod)).transpose()?;
        let mut chosen: Vec<&TaskEntry> = Vec::new();
        for task in &self.tasks {
            chosen.extend(schedule.parts_or_self(&find_task_entry(&schedule, task)?.task.id));
        }
        if self.tasks.is_empty() {
            chosen.extend(schedule.entries().filter(|entry| entry.is_visible()));
        }
        let is_in_pod = |entry: &TaskEntry| {
            let own =
                entry.progress.agent.as_ref().map_or(&entry.task.agents[..], std::slice::from_ref);
            pod.as_ref().is_none_or(|pod| own.iter().any(|agent| pod.contains(agent)))
        };
        let is_sender = |entry: &TaskEntry| {
            context
                .caller
                .task_identity()
                .is_some_and(|task_identity| *task_identity.task.public_id() == entry.task.id)
        };
        chosen.retain(|entry| {
            entry.has_own_agent()
                && !entry.phase().has_ended()
                && is_in_pod(entry)
                && !is_sender(entry)
        });
        let mut recipients: Vec<_> = chosen.iter().map(|entry| entry.task.id.to_string()).collect();
        recipients.sort();
        recipients.dedup();
        ensure_valid!(
            !recipients.is_empty(),
            "nobody would hear it: no such task of run {} is unfinished",
            run.id
        );
        let message =
            |to: &String| Message::from_text("broadcast", context.caller.name(), to, &self.text);
        deliver(
            context,
            &mailroom,
            &run,
            recipients.iter().map(message).collect(),
            self.now,
            false,
        )
        .await?;
        Ok(BroadcastResult { run: run.id.to_string(), recipients })
    }
}

fn agents_in(context: &OpContext, run: &RunDir, pod: &str) -> OpResult<Vec<AgentName>> {
    let agents = context.project.agents_of_run(run)?;
    Some(agents.resolve(pod)).filter(|_| agents.has_name(pod)).ok_or_else(|| {
        let pod = text::one_line(pod, 100);
        let names = text::format_list(agents.names(), 20);
        OpErrorKind::NotFound
            .with_message(format!("there is no pod or agent `{pod}`\nhint: there are {names}"))
    })
}
