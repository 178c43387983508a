//! `send` and `broadcast`: put a message into the sessions of tasks, and optionally wait for the reply.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::delivery_status::{Fate, Stage, Tracker};
use super::mail::Sent;
use super::mailroom::{Room, Scope};
use crate::event::{AgentName, Event, Message, RunEvent, TaskEvent, TaskId, Voice, text};
use crate::ipc::{Access, Refusal};
use crate::ops::context::Desk;
use crate::ops::control_requests::{is_going, resume_command};
use crate::ops::operation::Operation;
use crate::ops::params::duration;
use crate::project::{Follower, entry_of, schedule_of, store_of};
use crate::run::Order;
use crate::schedule::Entry;
use crate::store::RunDir;

/// Say something in a task's session when its turn ends, and optionally wait for the reply
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct Speak {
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

impl Operation for Speak {
    const NAME: &str = "send";
    const ACCESS: Access = Access::Speak;
    type Output = Sent;

    async fn perform(self, desk: &Desk) -> Result<Sent> {
        let limit = duration(self.timeout.as_deref().unwrap_or("30m"))?;
        let (run, room) = room_of(desk, self.run.as_deref()).await?;
        ensure!(
            !(self.wait && desk.caller.badge().is_some() && desk.caller.name() == self.task),
            "a task cannot wait for its own reply"
        );
        entry_of(&schedule_of(&run)?, &self.task)?;
        let mut since = store_of(&run)?.last_seq()?;
        let mut earlier = None;
        if let Some(key) = &self.key {
            room.mail.read(&self.task, |it| {
                earlier = earlier.take().or(Some(it).filter(|it| it.field("key") == Some(key)))
            })?;
        }
        let is_repeat = earlier.is_some();
        let message = match earlier.inspect(|_| since = 0) {
            Some(message) => message,
            None => {
                let message = Message::saying("query", desk.caller.name(), &self.task, &self.text)
                    .with("key", &self.key);
                deliver(desk, &room, &run, vec![message], self.now, self.follow_up).await?.remove(0)
            }
        };
        let mut tracker = Tracker::new([message.id.clone()]);
        if is_repeat {
            store_of(&run)?.replay(|record| tracker.apply(&record))?;
        }
        let mut fate = tracker.fates[&message.id].clone();
        if fate.state == Stage::Queued && !is_going(&run).await {
            let next_step = desk.carry_on_if(self.follow_up, &run).await?;
            fate.reason = next_step.as_deref().map(not_going);
        }
        if self.wait && fate.reason.is_none() {
            let reply =
                tokio::time::timeout(limit, await_reply(Follower::new(run, since)?, &message))
                    .await;
            fate = reply.map_err(|_| {
                Refusal::Conflict.because(format!(
                    "there is no reply after {}\n\
                     hint: the message stands; see `orchestrate mail outbox`",
                    text::duration(limit)
                ))
            })??;
        }
        Ok(Sent::new(message, fate))
    }
}

fn not_going(next_step: &str) -> String {
    format!("the run is not going; to continue: {next_step}")
}

async fn room_of<'a>(desk: &'a Desk, run: Option<&str>) -> Result<(RunDir, Room<'a>)> {
    let run = desk.run(run)?;
    let room =
        Room::open(desk, &Scope { run: Some(run.id.to_string()), ..Scope::default() }).await?;
    Ok((run, room))
}

/// A person's words are instructions. A task's are mail, which interrupts and reopens nothing.
async fn deliver(
    desk: &Desk,
    room: &Room<'_>,
    run: &RunDir,
    messages: Vec<Message>,
    now: bool,
    follow_up: bool,
) -> Result<Vec<Message>> {
    ensure!(
        messages.iter().all(|message| !message.body.trim().is_empty()),
        "there is nothing to say"
    );
    if now || follow_up {
        desk.caller
            .require(Access::Steer)
            .context("only the user can interrupt a task, or make it go on")?;
    }
    let pen = room.pen()?;
    let messages =
        messages.into_iter().map(|message| pen.stamp(message)).collect::<Result<Vec<_>>>()?;
    drop(pen);
    let voice = match desk.caller.badge() {
        Some(_) => Voice::Mail,
        None if now => Voice::PersonNow,
        None => Voice::Person,
    };
    // An order must fit on the socket.
    let batch = ((1 << 20) / messages.first().map_or(1, |it| it.body.len() + 1000)).max(1);
    for messages in messages.chunks(batch).map(<[_]>::to_vec) {
        desk.order(run, &Order::Speak { messages, voice, follow_up }).await?;
    }
    Ok(messages)
}

/// Until the turn that carries the message ends, or it is clear that none will.
async fn await_reply(mut follower: Follower, message: &Message) -> Result<Fate> {
    let mut tracker = Tracker::new([message.id.clone()]);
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
                    task: going,
                    event: TaskEvent::TaskWoken | TaskEvent::TaskStarted { .. },
                } => has_ended &= *going != task,
                _ => {}
            }
        })?;
        let mut fate = tracker.fates[&message.id].clone();
        answer.iter().for_each(|answer| fate.acknowledge(answer));
        match fate.state {
            Stage::Acknowledged | Stage::Undeliverable => return Ok(fate),
            _ if has_ended => {
                return Ok(Fate {
                    reason: Some("the task ended before it replied".into()),
                    ..fate
                });
            }
            _ if !is_owned => {
                let reason = not_going(&resume_command(&follower.dir.id));
                return Ok(Fate { reason: Some(reason), ..fate });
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
    /// The run, which must be named
    #[arg(long, required = false)]
    pub run: Option<String>,
    /// Only the tasks of this pod or agent
    #[arg(long)]
    pub pod: Option<String>,
    /// Only these tasks
    #[arg(long, alias = "task", value_delimiter = ',')]
    #[serde(default)]
    pub tasks: Vec<String>,
    /// Interrupt their turns; the work so far is kept
    #[arg(long)]
    #[serde(default)]
    pub now: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Broadcasted {
    pub run: String,
    pub recipients: Vec<String>,
}

impl Operation for Broadcast {
    const NAME: &str = "broadcast";
    const ACCESS: Access = Access::Speak;
    type Output = Broadcasted;

    async fn perform(self, desk: &Desk) -> Result<Broadcasted> {
        if self.run.is_none() && desk.caller.own_run().is_none() {
            let runs = desk.project.started_runs();
            let hint = match text::list(runs.iter().rev().map(|(_, dir)| &dir.id), 10) {
                list if list.is_empty() => "this project has none".into(),
                list => format!("give --run; the runs are {list}"),
            };
            bail!("a broadcast must name its run\nhint: {hint}");
        }
        let (run, room) = room_of(desk, self.run.as_deref()).await?;
        let schedule = schedule_of(&run)?;
        let pod = self.pod.as_deref().map(|pod| agents_in(desk, &run, pod)).transpose()?;
        let mut chosen: Vec<&Entry> = Vec::new();
        for task in &self.tasks {
            chosen.extend(schedule.doers(&entry_of(&schedule, task)?.task.id));
        }
        if self.tasks.is_empty() {
            chosen.extend(schedule.entries().filter(|entry| entry.is_visible()));
        }
        let is_in_pod = |entry: &Entry| {
            let own =
                entry.progress.agent.as_ref().map_or(&entry.task.agents[..], std::slice::from_ref);
            pod.as_ref().is_none_or(|pod| own.iter().any(|agent| pod.contains(agent)))
        };
        let is_sender = |entry: &Entry| {
            desk.caller.badge().is_some_and(|badge| *badge.task.public_id() == entry.task.id)
        };
        chosen.retain(|entry| {
            entry.can_hear() && !entry.phase.is_over() && is_in_pod(entry) && !is_sender(entry)
        });
        let mut recipients: Vec<_> = chosen.iter().map(|entry| entry.task.id.to_string()).collect();
        recipients.sort();
        recipients.dedup();
        ensure!(
            !recipients.is_empty(),
            "nobody would hear it: no such task of run {} is unfinished",
            run.id
        );
        let message =
            |to: &String| Message::saying("broadcast", desk.caller.name(), to, &self.text);
        deliver(desk, &room, &run, recipients.iter().map(message).collect(), self.now, false)
            .await?;
        Ok(Broadcasted { run: run.id.to_string(), recipients })
    }
}

fn agents_in(desk: &Desk, run: &RunDir, pod: &str) -> Result<Vec<AgentName>> {
    let agents = desk.project.agents_of_run(run)?;
    Some(agents.resolve(pod)).filter(|_| agents.knows(pod)).ok_or_else(|| {
        let pod = text::line(pod, 100);
        let names = text::list(agents.names(), 20);
        Refusal::NotFound
            .because(format!("there is no pod or agent `{pod}`\nhint: there are {names}"))
    })
}
