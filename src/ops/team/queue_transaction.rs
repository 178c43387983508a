//! One change to the queue, made under the mailroom's lock: what may be done to an item, and who is told. The `queue`
//! operations and `stream promote` call it.

use anyhow::Context;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mailroom::{MailWriter, OpenMailroom};
use crate::dispatcher::task_from_queue_item;
use crate::event::Message;
use crate::ids::{QUEUE_INBOX, TaskId, USER};
use crate::ipc::{OpErrorKind, OpResult, bail_invalid, ensure_valid};
use crate::ops::context::OpContext;
use crate::project::load_schedule;
use crate::report::item_with_current_state;
use crate::schedule::Schedule;
use crate::work_queue::{QueueItem, QueueItemState, WorkQueue};
use crate::{ids, text};

/// Who gets an item. With neither, anyone may claim it.
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
#[schemars(description = "")]
pub struct Addressee {
    /// Offer it to this member, or give it to this agent or pod
    #[arg(long, value_name = "NAME")]
    pub to: Option<String>,
    /// Make it a task of the run, for this agent or pod
    #[arg(long, value_name = "NAME", conflicts_with = "to")]
    pub agent: Option<String>,
}

pub(super) struct QueueTransaction<'a> {
    pub context: &'a OpContext,
    mailroom: &'a OpenMailroom<'a>,
    writer: MailWriter<'a>,
    schedule: Option<Schedule>,
    queue: WorkQueue,
    /// The items in their present state, which takes the state of their tasks into account.
    pub items: Vec<QueueItem>,
    pub actor: String,
}

/// An item after a change.
#[derive(Serialize, Deserialize)]
pub struct UpdatedItem {
    #[serde(flatten)]
    pub item: QueueItem,
    /// The command that starts the item's task, if the run is not running.
    pub next_step: Option<String>,
}

pub(in crate::ops) fn current_items(mailroom: &OpenMailroom) -> OpResult<Vec<QueueItem>> {
    let queue = read(mailroom)?;
    let run = mailroom.run.as_ref().filter(|_| !queue.items().is_empty());
    Ok(with_task_states(&queue, run.map(load_schedule).transpose()?.as_ref()))
}

fn read(mailroom: &OpenMailroom) -> OpResult<WorkQueue> {
    let mut queue = WorkQueue::default();
    mailroom.read(QUEUE_INBOX, |message| queue.apply(&message))?;
    Ok(queue)
}

fn with_task_states(queue: &WorkQueue, schedule: Option<&Schedule>) -> Vec<QueueItem> {
    queue.items().iter().map(|item| item_with_current_state(item, schedule)).collect()
}

impl<'a> QueueTransaction<'a> {
    pub fn open(
        context: &'a OpContext,
        mailroom: &'a OpenMailroom<'a>,
        acts_as: Option<&str>,
    ) -> OpResult<Self> {
        let actor = mailroom.acting_member(acts_as)?;
        let schedule = mailroom.run.as_ref().map(load_schedule).transpose()?;
        let (writer, queue) = (mailroom.writer()?, read(mailroom)?);
        Ok(Self {
            context,
            mailroom,
            writer,
            items: with_task_states(&queue, schedule.as_ref()),
            schedule,
            queue,
            actor,
        })
    }

    pub fn item(&self, id: &str) -> OpResult<&QueueItem> {
        self.items.iter().find(|item| item.id == id).ok_or_else(|| {
            let open = self.items.iter().filter(|item| item.state != QueueItemState::Done);
            let hint = match text::format_list(open.map(|item| &item.id), 20) {
                list if list.is_empty() => "it has none that is open".into(),
                list => format!("its items are {list}"),
            };
            OpErrorKind::NotFound.with_message(format!(
                "the queue has no item `{}`\nhint: {hint}",
                text::one_line(id, 100)
            ))
        })
    }

    pub fn new_id(&self, wanted: Option<String>) -> OpResult<String> {
        let is_task = |id: &str| {
            self.schedule.as_ref().is_some_and(|run| run.entry(&TaskId::new(id)).is_some())
        };
        let is_free = |id: &String| self.item(id).is_err() && !is_task(id);
        let Some(id) = wanted else {
            return Ok((self.items.len() + 1..)
                .map(|number| format!("q{number}"))
                .find(is_free)
                .context("no id is free")?);
        };
        ids::validate_task_id(&id).map_err(anyhow::Error::msg)?;
        if !is_free(&id) {
            return Err(OpErrorKind::Conflict
                .with_message(format!("there is an item or a task `{id}` already")));
        }
        Ok(id)
    }

    /// Builds the message for a step that only the item's holder may take. The user may take it for anyone.
    pub fn step(&self, kind: &str, verb: &str, id: &str, body: &str) -> OpResult<Message> {
        let item = self.item(id)?;
        let is_allowed = match item.state {
            QueueItemState::Done | QueueItemState::Task => false,
            _ if self.actor == USER => true,
            QueueItemState::Open => kind == "block" || item.from == self.actor,
            QueueItemState::Offered | QueueItemState::Claimed => {
                item.owner.as_ref() == Some(&self.actor)
            }
        };
        if !is_allowed {
            let hint =
                if item.state == QueueItemState::Open { "\nhint: claim it first" } else { "" };
            return Err(OpErrorKind::Conflict
                .with_message(format!("item {id} is {}{hint}", item.describe_state())));
        }
        Ok(Message::new(
            kind,
            &self.actor,
            QUEUE_INBOX,
            &format!("{verb} {id}: {}", item.subject),
            body,
        ))
    }

    /// Adds the addressee to a step. A name that fits both a member and an agent means the member.
    pub fn address(
        &self,
        message: Message,
        Addressee { to, agent }: &Addressee,
    ) -> OpResult<Message> {
        ensure_valid!(to.is_none() || agent.is_none(), "give only one of `to` and `agent`");
        let Some(name) = to.as_ref().or(agent.as_ref()) else { return Ok(message) };
        if agent.is_none() && self.mailroom.has_member(name) {
            let entry = self.schedule.as_ref().and_then(|run| run.entry(&TaskId::new(name)));
            if let Some(reason) = entry.and_then(|entry| entry.undeliverable_reason()) {
                bail_invalid!("it cannot be offered: {reason}");
            }
            return Ok(message.with_field("offer", name));
        }
        let Some(run) = &self.mailroom.run else {
            ensure_valid!(
                agent.is_none(),
                "only the queue of a run can give an item to an agent\nhint: name one with --run"
            );
            return self.mailroom.require_member(name).map(|()| message);
        };
        let agents = self.context.project.agents_of_run(run)?;
        if !agents.has_name(name) {
            return Err(OpErrorKind::NotFound.with_message(format!(
                "there is no member, agent or pod `{}`\n\
                 hint: the members are {}; the agents and pods are {}",
                text::one_line(name, 100),
                text::format_list(self.mailroom.members(), 20),
                text::format_list(agents.names(), 20)
            )));
        }
        Ok(message.with_field("agent", name))
    }

    /// Appends a step to the queue, and notifies the members whom it concerns.
    pub async fn commit(mut self, id: &str, message: Message) -> OpResult<UpdatedItem> {
        let message = self.writer.stamp(message.with_field("item", id))?;
        self.queue.apply(&message);
        let item = self
            .queue
            .items()
            .iter()
            .find(|item| item.id == id)
            .context("the item has gone")?
            .clone();
        let becomes_task = self
            .mailroom
            .run
            .as_ref()
            .zip(self.schedule.as_ref())
            .filter(|_| item.state == QueueItemState::Task);
        if let Some((run, schedule)) = becomes_task {
            task_from_queue_item(&item, schedule, &self.context.project.agents_of_run(run)?)?;
        }
        self.writer.append(QUEUE_INBOX, &message)?;
        let lapsed_offers = self.offers_of(id)?;
        if let Some(notice) = self.notice(&item, &message) {
            self.writer.post(notice.with_field("item", id))?;
        }
        let is_live = self.writer.finish().await.is_some();
        if let Some(lapsed) = lapsed_offers {
            self.mailroom.classify(self.mailroom.mail.mark_read([lapsed].into()))?;
        }
        let next_step = match becomes_task.filter(|_| !is_live) {
            Some((run, _)) => self.context.resume_if(true, run).await?,
            None => None,
        };
        Ok(UpdatedItem { item, next_step })
    }

    /// The member that the item was offered to before this step, and the messages that told them.
    fn offers_of(&self, id: &str) -> OpResult<Option<(String, Vec<String>)>> {
        let offered = self.item(id).ok().filter(|item| item.state == QueueItemState::Offered);
        let Some(member) = offered.and_then(|item| item.owner.clone()) else { return Ok(None) };
        let mut ids = Vec::new();
        self.mailroom
            .read(&member, |it| ids.extend((it.field("item") == Some(id)).then_some(it.id)))?;
        Ok(Some((member, ids)))
    }

    /// The mail that a step causes: an offer to a member, or a report to whoever filed the item.
    fn notice(&self, item: &QueueItem, step: &Message) -> Option<Message> {
        let QueueItem { id, subject, body, from, .. } = item;
        if let Some(member) = step.field("offer") {
            let note = item.note.as_ref().map(|note| format!("\n\n{note}")).unwrap_or_default();
            let body = text::truncate_middle(body, 64 << 10);
            let body = format!(
                "{body}{note}\n\n\
                 This is item {id} of the queue. Answer with `queue claim` or `queue decline`."
            );
            return Some(
                Message::new("task_assign", &self.actor, member, subject, &body)
                    .with_field("offer", member),
            );
        }
        let has_ended = ["block", "close"].contains(&step.r#type.as_str());
        (has_ended && *from != self.actor && self.mailroom.has_member(from))
            .then(|| Message::new("task_report", &self.actor, from, &step.subject, &step.body))
    }
}
