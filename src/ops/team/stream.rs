//! `stream`: noting and listing ideas, and promoting one to the queue. The stream is an inbox that belongs to no
//! member.

use std::collections::HashMap;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chat::post_to_channel;
use super::mailroom::{ActingMember, MailScope, OpenMailroom};
use super::queue::QueueAdd;
use super::queue_transaction::{Addressee, QueueTransaction, UpdatedItem};
use crate::event::Message;
use crate::ids::{QUEUE_INBOX, STREAM_INBOX};
use crate::ipc::{OpAccess, OpErrorKind, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::text;

/// Note an idea that nobody need own or answer
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct StreamAdd {
    /// The idea
    pub text: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Idea {
    /// Its place in the stream, from 1.
    pub number: usize,
    pub id: String,
    pub from: String,
    /// The name of the token that a person added it with.
    pub by: Option<String>,
    pub text: String,
    pub created_at: String,
    /// The item of the queue that it has become.
    pub item: Option<String>,
}

impl Operation for StreamAdd {
    const NAME: &str = "stream_add";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = Idea;

    async fn perform(self, context: &OpContext) -> OpResult<Idea> {
        let message =
            post_to_channel(context, &self.actor, "broadcast", STREAM_INBOX, &self.text).await?;
        find_idea(&OpenMailroom::open(context, &self.actor.scope).await?, &message.id)
    }
}

/// List the ideas, oldest first
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct StreamList {
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Ideas {
    pub ideas: Vec<Idea>,
}

impl Operation for StreamList {
    const NAME: &str = "stream_list";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = Ideas;

    async fn perform(self, context: &OpContext) -> OpResult<Ideas> {
        Ok(Ideas { ideas: ideas_in(&OpenMailroom::open(context, &self.scope).await?)? })
    }
}

/// Make an idea an item of the queue
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct StreamPromote {
    /// Its number or id
    pub idea: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub addressee: Addressee,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for StreamPromote {
    const NAME: &str = "stream_promote";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        let Idea { number, id, text, item, .. } = find_idea(&mailroom, &self.idea)?;
        if let Some(item) = item {
            return Err(OpErrorKind::Conflict
                .with_message(format!("idea {number} is item {item} of the queue already")));
        }
        QueueAdd { text, addressee: self.addressee, ..QueueAdd::default() }
            .add(transaction, Some(&id))
            .await
    }
}

fn ideas_in(mailroom: &OpenMailroom) -> OpResult<Vec<Idea>> {
    let (mut items, mut ideas) = (HashMap::new(), Vec::new());
    mailroom.read(QUEUE_INBOX, |step| {
        items.extend(
            step.field("idea")
                .zip(step.field("item"))
                .map(|(idea, item)| (idea.to_owned(), item.to_owned())),
        );
    })?;
    mailroom.read(STREAM_INBOX, |message| {
        let number = ideas.len() + 1;
        let text = message.text();
        let item = items.remove(&message.id);
        let by = message.sender_token().map(Into::into);
        let Message { id, from, created_at, .. } = message;
        ideas.push(Idea { number, id, from, by, text, created_at, item });
    })?;
    Ok(ideas)
}

fn find_idea(mailroom: &OpenMailroom, name: &str) -> OpResult<Idea> {
    let ideas = ideas_in(mailroom)?;
    let hint = format!("the stream has {}", text::count_noun(ideas.len(), "idea"));
    let found = ideas.into_iter().find(|idea| idea.id == name || idea.number.to_string() == name);
    found.ok_or_else(|| {
        OpErrorKind::NotFound
            .with_message(format!("there is no idea `{}`\nhint: {hint}", text::one_line(name, 100)))
    })
}
