//! `mail summary` and `mail outbox`: an overview of a whole mailroom, and what has become of the messages that one
//! member sent.

use std::collections::{BTreeMap, HashMap, HashSet};

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::delivery_status::{DeliveryState, DeliveryStatus, DeliveryTracker};
use super::mail::{EVERYONE, ReceivedMessage, SentMessage};
use super::mailroom::{MailScope, OpenMailroom};
use crate::event::{DeliveryMethod, Message};
use crate::ids::{TaskId, USER};
use crate::ipc::{OpAccess, OpResult};
use crate::mail::BadLine;
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::open_store;
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::RunDir;
use crate::text;

const MAX_BODY_BYTES: usize = 2000;

/// Sum up a mailroom: members, counts, timeline, and the queries and blocks that are still open
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailSummary {
    /// The length of the timeline [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct MailroomSummary {
    pub name: String,
    pub task_id: String,
    pub total: usize,
    pub members: Vec<MemberCounts>,
    pub by_type: BTreeMap<String, usize>,
    pub timeline: Vec<Message>,
    pub open_queries: Vec<Message>,
    pub open_blocks: Vec<Message>,
    pub bad_lines: Vec<BadLine>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct MemberCounts {
    pub name: String,
    pub sent: usize,
    pub received: usize,
    pub unread: usize,
}

impl Operation for MailSummary {
    const NAME: &str = "mail_summary";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = MailroomSummary;

    async fn perform(self, context: &OpContext) -> OpResult<MailroomSummary> {
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let (all, bad_lines) = all_messages(&mailroom, mailroom.members())?;
        let mut counts: HashMap<&str, MemberCounts> = HashMap::new();
        let mut by_type = BTreeMap::new();
        let mut seen = HashSet::new();
        let mut messages = Vec::new();
        for ReceivedMessage { inbox, read, message } in &all {
            let reader = counts.entry(inbox).or_default();
            (reader.received, reader.unread) =
                (reader.received + 1, reader.unread + usize::from(!read));
            // A message to everyone is in every inbox, and counts only once.
            if seen.insert(message.dedup_key(&message.to)) {
                counts.entry(&message.from).or_default().sent += 1;
                *by_type.entry(message.r#type.clone()).or_default() += 1;
                messages.push(message);
            }
        }
        let member = |name: String| MemberCounts {
            name: name.clone(),
            ..counts.remove(name.as_str()).unwrap_or_default()
        };
        let mut open = still_open(&messages);
        if let Some(run) = &mailroom.run {
            update_from_events(run, &messages, &mut open)?;
        }
        let (open_queries, open_blocks) =
            open.into_iter().cloned().partition(|it| it.r#type == "query");
        let latest = &messages[messages.len().saturating_sub(self.limit.unwrap_or(50))..];
        Ok(MailroomSummary {
            members: mailroom.members().into_iter().map(member).collect(),
            name: mailroom.manifest.name,
            task_id: mailroom.manifest.task_id,
            total: messages.len(),
            by_type,
            timeline: latest.iter().copied().cloned().collect(),
            open_queries,
            open_blocks,
            bad_lines,
        })
    }
}

/// The queries that have no answer, and the blocks that have not been lifted. `messages` are in order.
///
/// A reply that names its message settles that one. A reply that names none settles every open message between the two
/// members.
fn still_open<'a>(messages: &[&'a Message]) -> Vec<&'a Message> {
    let mut open: Vec<&Message> = Vec::new();
    for later in messages {
        let is_settled = |earlier: &Message| {
            let was_asked = later.from == earlier.to || earlier.to == EVERYONE;
            let is_to_asker = was_asked && later.to == earlier.from;
            let is_about =
                |is_related: bool| later.in_reply_to().map_or(is_related, |id| id == earlier.id);
            match (earlier.r#type.as_str(), later.r#type.as_str()) {
                ("block", "unblock" | "close") => {
                    is_about(later.to == earlier.from || later.from == earlier.from)
                }
                ("block", _) => false,
                (_, "query" | "block") => is_about(false),
                // An empty `ack` only says that the question has arrived.
                (_, "ack") if later.body.is_empty() && later.in_reply_to().is_some() => false,
                _ => is_about(is_to_asker && !later.is_derived()),
            }
        };
        if later.r#type != "query" || later.in_reply_to().is_some() {
            open.retain(|earlier| !is_settled(earlier));
        }
        let asks = later.r#type == "query" && later.in_reply_to().is_none();
        open.extend(Some(*later).filter(|_| asks || later.r#type == "block"));
    }
    open
}

/// Corrects `open` from the run's events, which say more than its inboxes. A task answers the user's `send` by the
/// reply of its turn, and a task that is blocked has said so in its last report.
fn update_from_events<'a>(
    run: &RunDir,
    messages: &[&'a Message],
    open: &mut Vec<&'a Message>,
) -> OpResult<()> {
    let asked = open.iter().filter(|it| it.r#type == "query" && it.from == USER);
    let (tracker, schedule) = track(Some(run), asked.map(|it| it.id.clone()))?;
    open.retain(|it| {
        tracker.statuses.get(&it.id).is_none_or(|it| it.state != DeliveryState::Acknowledged)
    });
    for entry in schedule.entries().filter(|entry| entry.phase() == TaskPhase::Blocked) {
        let subject = format!("{}: blocked", entry.task.id);
        open.extend(messages.iter().rfind(|it| it.is_derived() && it.subject == subject));
    }
    Ok(())
}

fn track(
    run: Option<&RunDir>,
    ids: impl Iterator<Item = String>,
) -> OpResult<(DeliveryTracker, Schedule)> {
    let mut tracker = DeliveryTracker::new(ids);
    let mut schedule = Schedule::default();
    if let Some(run) = run {
        open_store(run)?.replay(|record| {
            tracker.apply(&record);
            schedule.apply(&record);
        })?;
    }
    Ok((tracker, schedule))
}

/// The messages of these inboxes in the order of time. A long body is cut, and its message gets the field `is_cut`.
fn all_messages(
    mailroom: &OpenMailroom,
    inboxes: Vec<String>,
) -> OpResult<(Vec<ReceivedMessage>, Vec<BadLine>)> {
    let marks = mailroom.mail.load_marks();
    let mut all = Vec::new();
    let mut bad_lines = Vec::new();
    for inbox in inboxes {
        bad_lines.extend(mailroom.classify(mailroom.mail.read_with_marks(
            &inbox,
            &marks,
            false,
            |message, read| {
                let is_cut = (message.body.len() > MAX_BODY_BYTES).then_some(true);
                let body = text::truncate_middle(&message.body, MAX_BODY_BYTES);
                let message = Message { body, ..message }.with_field("is_cut", is_cut);
                all.push(ReceivedMessage { inbox: inbox.clone(), read, message });
            },
        ))?);
    }
    all.sort_by_cached_key(|it| it.message.sort_key());
    Ok((all, bad_lines))
}

/// See whether what you sent is queued, delivered, acknowledged or undeliverable, and the replies
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailOutbox {
    /// The sender [default: user]
    #[arg(long, value_name = "MEMBER")]
    pub from: Option<String>,
    /// Only what was sent to this member
    #[arg(long, value_name = "MEMBER", allow_hyphen_values = true)]
    pub to: Option<String>,
    /// Only the newest so many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Outbox {
    pub messages: Vec<SentMessage>,
    pub bad_lines: Vec<BadLine>,
}

impl Operation for MailOutbox {
    const NAME: &str = "mail_outbox";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = Outbox;

    async fn perform(self, context: &OpContext) -> OpResult<Outbox> {
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let sender = mailroom.acting_member(self.from.as_deref())?;
        let is_reader = |inbox: &String| self.to.as_ref().is_none_or(|to| to == inbox);
        self.to.iter().try_for_each(|to| mailroom.require_member(to))?;
        let mut inboxes = mailroom.members();
        // The sender's own inbox has the replies.
        inboxes.retain(|inbox| is_reader(inbox) || *inbox == sender);
        let (all, bad_lines) = all_messages(&mailroom, inboxes)?;
        let answers: HashMap<_, _> = all
            .iter()
            .filter_map(|it| Some(((it.message.in_reply_to()?, &it.message.from), &it.message)))
            .collect();
        let own: Vec<_> =
            all.iter().filter(|it| it.message.from == sender && is_reader(&it.inbox)).collect();
        let own = &own[own.len().saturating_sub(self.limit.unwrap_or(usize::MAX))..];

        // With nothing sent, the run's events need not be read.
        let run = mailroom.run.as_ref().filter(|_| !own.is_empty());
        let (tracker, schedule) = track(run, own.iter().map(|it| it.message.id.clone()))?;
        let sent = |ReceivedMessage { inbox, read, message }: &ReceivedMessage| {
            let mut delivery = tracker.statuses[&message.id].clone();
            match schedule
                .entry(&TaskId::new(inbox))
                .filter(|_| !message.is_derived())
                .map(TaskEntry::undeliverable_reason)
            {
                _ if delivery.state != DeliveryState::Queued => {}
                Some(Some(reason)) => delivery = DeliveryStatus::undeliverable(&reason),
                None if *read => {
                    let carrier = (!message.is_derived())
                        .then(|| DeliveryMethod::ToolCall { tool: "mail_check".into() });
                    delivery =
                        DeliveryStatus { state: DeliveryState::Delivered, carrier, ..delivery };
                }
                _ => {}
            }
            // A bare `ack` says less than a turn's reply.
            let adds_information =
                |answer: &&&Message| !answer.body.is_empty() || delivery.reply.is_none();
            if let Some(answer) =
                answers.get(&(message.id.as_str(), inbox)).filter(adds_information)
            {
                delivery.acknowledge(&answer.text());
            }
            SentMessage::new(Message { to: inbox.clone(), ..message.clone() }, delivery)
        };
        Ok(Outbox { messages: own.iter().copied().map(sent).collect(), bad_lines })
    }
}
