//! `mail init`, `mail send`, `mail check` and `mail ack`: writing and reading mail, in a run or in any folder.

use std::collections::BTreeMap;

use anyhow::Context;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::delivery_status::DeliveryStatus;
use super::mailroom::{MailScope, OpenMailroom};
use crate::dispatcher::ControlRequest;
use crate::event::{MESSAGE_TYPES, Message};
use crate::ids::SHARED_INBOXES;
use crate::ipc::{InputContext, OpAccess, OpErrorKind, OpResult, ensure_valid};
use crate::mail::{BadLine, MailManifest, is_plain_file_name};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::ops::params::parse_duration_param;
use crate::progress::TaskMailbox;
use crate::store::FolderWatcher;
use crate::text;

pub(super) const EVERYONE: &str = "all";
/// How many messages a task is shown when it gives no limit.
const DEFAULT_LIMIT_FOR_TASKS: usize = 20;

/// Make a mailroom, or add members to one. With no run or folder, it is the global one
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct MailInit {
    /// Their names
    #[arg(long, value_name = "NAMES", value_delimiter = ',', required = true)]
    pub members: Vec<String>,
    /// What the room is for
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
pub struct MailroomInfo {
    pub dir: String,
    pub name: String,
    pub members: Vec<String>,
}

impl Operation for MailInit {
    const NAME: &str = "mail_init";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = MailroomInfo;

    async fn perform(mut self, context: &OpContext) -> OpResult<MailroomInfo> {
        let mut members: Vec<&str> = Vec::new();
        for name in self.members.iter().map(|name| name.trim()) {
            ensure_valid!(
                is_plain_file_name(name) && !SHARED_INBOXES.contains(&name),
                "`{}` cannot be the name of a member\n\
                 hint: a name has 1 to 120 bytes, no / \\ or %, and no dot first",
                text::one_line(name, 100)
            );
            members.extend(Some(name).filter(|name| !members.contains(name)));
        }
        ensure_valid!(!members.is_empty(), "a mailroom needs members");
        self.scope.global |= self.scope.run.is_none() && self.scope.dir.is_none();
        let mailroom = OpenMailroom::locate(context, &self.scope).await?;
        ensure_valid!(
            mailroom.run.is_none() || self.name.is_none(),
            "a run's mailroom has the name of its plan"
        );
        let mut writer = mailroom.writer()?;
        if mailroom.mail.manifest_file().exists() {
            let known = mailroom.mail.manifest().invalid_input()?.members;
            members.retain(|name| !known.iter().any(|known| known == name));
            if !members.is_empty() || self.name.is_some() {
                mailroom.classify(mailroom.mail.amend_manifest(
                    self.name.as_deref(),
                    &members,
                    &writer.lock,
                ))?;
            }
        } else {
            let task_id = self.scope.dir.as_deref().map_or("global".into(), task_of_folder);
            let name = self.name.unwrap_or_default();
            let members = members.iter().map(|it| it.to_string());
            mailroom.classify(mailroom.mail.write_manifest(
                &MailManifest { task_id, name, members: members.collect() },
                &writer.lock,
            ))?;
        }
        for member in members {
            mailroom.classify(mailroom.mail.create_inbox(member))?;
            writer.inboxes.push(member.into());
        }
        writer.finish().await;
        let MailManifest { name, members, .. } = mailroom.mail.manifest().invalid_input()?;
        Ok(MailroomInfo { dir: mailroom.mail.dir.to_string_lossy().into(), name, members })
    }
}

/// The task id that a mail folder's path implies: `tasks/TASK-1/babel-tower` is the mailroom of `TASK-1`.
fn task_of_folder(dir: &std::path::Path) -> String {
    let dir = dir.canonicalize().unwrap_or(dir.into());
    let name = dir.iter().rev().find(|part| *part != "babel-tower");
    name.unwrap_or_default().to_string_lossy().into()
}

/// Write to one member, who must hear it. A running task gets it before it may finish
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct MailSend {
    /// A task's id, user, or another member
    #[arg(long, value_name = "MEMBER", allow_hyphen_values = true)]
    pub to: String,
    /// query (the default), handoff, block, unblock, task_report, ack, …
    #[arg(long)]
    pub r#type: Option<String>,
    /// One line
    #[arg(long, allow_hyphen_values = true)]
    pub subject: Option<String>,
    /// The text
    #[arg(long, allow_hyphen_values = true)]
    pub body: Option<String>,
    /// The id of the message that this answers
    #[arg(long, value_name = "ID")]
    pub reply_to: Option<String>,
    /// Files that it points to
    #[arg(long = "artifact", value_name = "PATH", value_delimiter = ',')]
    #[serde(default)]
    pub artifacts: Vec<String>,
    /// P0 to P3
    #[arg(long)]
    pub priority: Option<String>,
    /// The member that you speak for [default: user]
    #[arg(long, value_name = "MEMBER")]
    pub from: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

/// A message and its delivery status.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SentMessage {
    #[serde(flatten)]
    pub delivery: DeliveryStatus,
    #[serde(flatten)]
    pub message: Message,
}

impl SentMessage {
    pub(super) fn new(mut message: Message, delivery: DeliveryStatus) -> Self {
        // The message is flattened beside the status, so another tool's field must not pass for one of ours.
        let ours = ["state", "delivered_at", "carrier", "reply", "reason"];
        message.extra_fields.retain(|key, _| !ours.contains(&key.as_str()));
        Self { delivery, message }
    }
}

impl Operation for MailSend {
    const NAME: &str = "mail_send";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = SentMessage;

    async fn perform(self, context: &OpContext) -> OpResult<SentMessage> {
        let kind = self.r#type.as_deref().unwrap_or("query");
        let priority = self.priority.unwrap_or("P1".into());
        ensure_valid!(
            MESSAGE_TYPES.contains(&kind),
            "there is no type `{}`\nhint: the types are {}",
            text::one_line(kind, 100),
            MESSAGE_TYPES.join(", ")
        );
        ensure_valid!(
            ["P0", "P1", "P2", "P3"].contains(&priority.as_str()),
            "a priority is P0, P1, P2 or P3"
        );
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let from = mailroom.acting_member(self.from.as_deref())?;
        let body = self.body.unwrap_or_default();
        let recipients = match self.to.as_str() {
            EVERYONE if mailroom.run.is_none() && !mailroom.has_member(EVERYONE) => {
                mailroom.members().into_iter().filter(|member| *member != from).collect()
            }
            to => mailroom.require_member(to).map(|()| vec![to.to_owned()])?,
        };
        let message = match self.subject {
            Some(subject) => Message::new(kind, &from, &self.to, &subject, &body),
            None => Message::from_text(kind, &from, &self.to, &body),
        };
        ensure_valid!(!message.text().is_empty(), "a message needs a subject or a body");
        let message = Message { priority, artifacts: self.artifacts, ..message };
        post(&mailroom, &recipients, message.with_field("in_reply_to", self.reply_to)).await
    }
}

pub(super) async fn post(
    mailroom: &OpenMailroom<'_>,
    recipients: &[String],
    message: Message,
) -> OpResult<SentMessage> {
    let mut writer = mailroom.writer()?;
    let message = writer.stamp(message)?;
    recipients.iter().try_for_each(|inbox| writer.append(inbox, &message))?;
    let undeliverable_reason = match writer.finish().await {
        Some(answer) => answer[&message.to].as_str().map(str::to_owned),
        None => {
            mailroom.run.as_ref().and_then(|_| ended_reason_from_state_file(mailroom, &message.to))
        }
    };
    Ok(SentMessage::new(
        message,
        undeliverable_reason.as_deref().map(DeliveryStatus::undeliverable).unwrap_or_default(),
    ))
}

/// The reason why a task will never read its mail, if it has ended. Reading `state.json` spares a replay.
fn ended_reason_from_state_file(mailroom: &OpenMailroom, task: &str) -> Option<String> {
    let state: Value =
        serde_json::from_slice(&std::fs::read(mailroom.mail.dir.join("state.json")).ok()?).ok()?;
    let status =
        state["tasks"].as_array()?.iter().find(|it| it["id"] == task)?["status"].as_str()?;
    let is_over = ["done", "failed", "skipped", "cancelled"].contains(&status);
    is_over.then(|| format!("task `{task}` has ended: it is {status}"))
}

/// Read your mail, or wait for some. What you read is marked as read
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailCheck {
    /// Only what is unread
    #[arg(long)]
    pub unread: bool,
    /// Wait this long for unread mail, such as 45s
    #[arg(long, value_name = "DURATION")]
    pub wait: Option<String>,
    /// Only this message, in full
    #[arg(long)]
    pub id: Option<String>,
    /// Look into every inbox, and mark nothing
    #[arg(long)]
    pub all: bool,
    /// The member that you read for [default: user]
    #[arg(long, conflicts_with = "all")]
    pub member: Option<String>,
    /// Mark nothing as read
    #[arg(long)]
    pub peek: bool,
    /// Mark what is shown as read, even when looking into every inbox
    #[arg(long, conflicts_with = "peek")]
    pub mark_read: bool,
    /// At most this many: the oldest unread, or else the newest
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct InboxContents {
    pub messages: Vec<ReceivedMessage>,
    pub bad_lines: Vec<BadLine>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ReceivedMessage {
    pub inbox: String,
    /// Whether it had been read before this call.
    pub read: bool,
    #[serde(flatten)]
    pub message: Message,
}

impl Operation for MailCheck {
    const NAME: &str = "mail_check";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = InboxContents;

    async fn perform(mut self, context: &OpContext) -> OpResult<InboxContents> {
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let reader = mailroom.acting_member(self.member.as_deref())?;
        if !self.all && context.caller.own_run().is_none() {
            ensure_valid!(
                self.member.is_some() || mailroom.has_member(&reader),
                "say whose mail to read\nhint: give --all, or --member with one of {}",
                text::format_list(mailroom.members(), 30)
            );
            mailroom.require_member(&reader)?;
        }
        if self.mark_read {
            context.caller.require(OpAccess::Control)?;
        }
        let Some(limit) = self.wait.as_deref().map(parse_duration_param).transpose()? else {
            return self.read(context, &mailroom, &reader).await;
        };
        self.unread = true;
        let mut watch = FolderWatcher::new(&mailroom.mail.inboxes_dir());
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let inbox = self.read(context, &mailroom, &reader).await?;
            if !inbox.messages.is_empty()
                || tokio::time::timeout_at(deadline, watch.changed()).await.is_err()
            {
                return Ok(inbox);
            }
        }
    }
}

impl MailCheck {
    async fn read(
        &self,
        context: &OpContext,
        mailroom: &OpenMailroom<'_>,
        reader: &str,
    ) -> OpResult<InboxContents> {
        let marks_read = (self.mark_read || !(self.all || self.peek))
            && context.caller.require(OpAccess::SendMail).is_ok();
        // For a task this call is a delivery, so the run decides what is new, and records it.
        let delivered: Option<Vec<String>> =
            match context.caller.task_identity().zip(mailroom.run.as_ref()) {
                Some((task_identity, run)) if marks_read && self.id.is_none() => {
                    let request = ControlRequest::TakeMail { task: task_identity.task.id.clone() };
                    Some(
                        serde_json::from_value(context.send_to_live_run(run, &request).await?)
                            .unwrap_or_default(),
                    )
                }
                _ => None,
            };
        let (marks, mut inbox) = (mailroom.mail.load_marks(), InboxContents::default());
        for member in if self.all { mailroom.members() } else { vec![reader.into()] } {
            let keep = |mut message: Message, read: bool| {
                let read = delivered.as_ref().map_or(read, |ids| !ids.contains(&message.id));
                if !(read && self.unread) && self.id.as_ref().is_none_or(|id| *id == message.id) {
                    message.extra_fields.retain(|key, _| key != "inbox" && key != "read");
                    inbox.messages.push(ReceivedMessage { inbox: member.clone(), read, message });
                }
            };
            let bad_lines = mailroom.classify(mailroom.mail.read_with_marks(
                &member,
                &marks,
                self.unread && delivered.is_none(),
                keep,
            ))?;
            inbox.bad_lines.extend(bad_lines);
        }
        if let Some(id) = self.id.as_ref().filter(|_| inbox.messages.is_empty() && !self.unread) {
            return Err(OpErrorKind::NotFound
                .with_message(format!("there is no message `{}` here", text::one_line(id, 200))));
        }
        self.trim(&mut inbox.messages, context, delivered.is_some());
        if marks_read && context.caller.own_run().is_none() {
            mark_as_read(mailroom, &inbox.messages)?;
        }
        Ok(inbox)
    }

    fn trim(&self, messages: &mut Vec<ReceivedMessage>, context: &OpContext, is_delivery: bool) {
        if self.all {
            messages.sort_by_cached_key(|it| it.message.time());
        }
        let is_task = context.caller.own_run().is_some();
        let limit = self.limit.or(is_task.then_some(DEFAULT_LIMIT_FOR_TASKS)).unwrap_or(usize::MAX);
        let mut surplus = messages.len().saturating_sub(limit);
        if self.unread && !is_delivery {
            messages.truncate(limit);
        } else {
            // What has been recorded as delivered must be shown.
            messages.retain(|it| {
                let is_dropped = surplus > 0 && (it.read || !is_delivery);
                surplus -= usize::from(is_dropped);
                !is_dropped
            });
        }
        for ReceivedMessage { message, .. } in
            messages.iter_mut().filter(|_| is_task && self.id.is_none())
        {
            message.body = text::truncate_middle(&message.body, TaskMailbox::MAX_BODY_BYTES);
        }
    }
}

/// An offer of work stays unread until it is accepted or declined.
fn mark_as_read(mailroom: &OpenMailroom, messages: &[ReceivedMessage]) -> OpResult<()> {
    let mut read: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ReceivedMessage { inbox, message, .. } in messages.iter().filter(|it| !it.read) {
        if message.field("offer") != Some(inbox) {
            read.entry(inbox.clone()).or_default().push(message.id.clone());
        }
    }
    if !read.is_empty() {
        mailroom
            .mail
            .mark_read(read)
            .context("cannot mark the mail as read\nhint: --peek only looks")
            .invalid_input()?;
    }
    Ok(())
}

/// Tell the sender that you have a message. It wakes nobody
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct MailAck {
    /// The message's id
    pub id: String,
    /// The member that you speak for [default: user]
    #[arg(long, value_name = "MEMBER")]
    pub from: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

impl Operation for MailAck {
    const NAME: &str = "mail_ack";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = SentMessage;

    async fn perform(self, context: &OpContext) -> OpResult<SentMessage> {
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let reader = mailroom.acting_member(self.from.as_deref())?;
        let mut found = None;
        mailroom.read(&reader, |message| {
            found = found.take().or(Some(message).filter(|it| it.id == self.id))
        })?;
        let Some(original) = found else {
            return Err(OpErrorKind::NotFound.with_message(format!(
                "`{reader}` has no message `{}`",
                text::one_line(&self.id, 200)
            )));
        };
        mailroom.classify(
            mailroom.mail.mark_read([(reader.clone(), vec![original.id.clone()])].into()),
        )?;
        let subject = format!("Re: {}", text::one_line(&original.subject, 100));
        let ack = Message::new("ack", &reader, &original.from, &subject, "")
            .with_field("in_reply_to", &original.id);
        // A sender with no inbox finds it in the reader's.
        let inbox =
            if mailroom.has_member(&original.from) { original.from } else { reader.clone() };
        post(&mailroom, &[inbox], ack)
            .await
            .map(|sent| SentMessage { delivery: DeliveryStatus::default(), ..sent })
    }
}
