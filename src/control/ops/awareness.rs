//! The chat and the stream of ideas: two inboxes that belong to nobody.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counter::{Counter, Standing};
use super::{Actor, Addressee, QueueAdd};
use crate::control::room::Room;
use crate::control::{Access, Desk, Operation, Refusal, Scope};
use crate::event::{CHAT, Message, QUEUE, STREAM, text};
use crate::mail::Cursor;
use crate::store::{Owner, Watch};

/// Tell the whole team something that needs no answer. It appears in later briefs, and wakes nobody
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct ChatPost {
    /// What to say
    pub text: String,
    /// It is a decision, which briefs keep longest
    #[arg(long)]
    #[serde(default)]
    pub decision: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: Actor,
}

impl Operation for ChatPost {
    const NAME: &str = "chat_post";
    const ACCESS: Access = Access::Speak;
    type Output = Message;

    async fn perform(self, desk: &Desk) -> Result<Message> {
        say(
            desk,
            &self.actor,
            if self.decision { "summary" } else { "broadcast" },
            CHAT,
            &self.text,
        )
        .await
    }
}

async fn say(desk: &Desk, actor: &Actor, kind: &str, channel: &str, text: &str) -> Result<Message> {
    ensure!(!text.trim().is_empty(), "there is nothing to say");
    let room = Room::open(desk, &actor.scope).await?;
    let from = room.speaker(actor.r#as.as_deref())?;
    let mut pen = room.pen()?;
    let message = pen.post(Message::saying(kind, &from, channel, text))?;
    pen.finish().await;
    Ok(message)
}

/// Read the team's chat
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChatHistory {
    /// Only the newest so many [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Serialize, Deserialize)]
pub struct Chat {
    pub messages: Vec<Message>,
}

impl Operation for ChatHistory {
    const NAME: &str = "chat_history";
    const ACCESS: Access = Access::Look;
    type Output = Chat;

    async fn perform(self, desk: &Desk) -> Result<Chat> {
        let room = Room::open(desk, &self.scope).await?;
        let mut messages = std::collections::VecDeque::new();
        room.mail.read(CHAT, |message| {
            messages.push_back(message);
            messages.drain(..messages.len().saturating_sub(self.limit.unwrap_or(50)));
        })?;
        Ok(Chat { messages: messages.into() })
    }
}

impl Desk {
    /// Hands `emit` the chat so far, and then each new message: until a live run ends, or else for good.
    pub async fn watch_chat(&self, scope: &Scope, mut emit: impl FnMut(&Message)) -> Result<()> {
        let room = Room::open(self, scope).await?;
        let mut watch = Watch::new(&room.mail.inboxes());
        let mut cursor = Cursor::default();
        let ending = async {
            match &room.run {
                Some(run) => Owner::await_exit(run, Duration::MAX).await,
                None => std::future::pending().await,
            }
        };
        let mut ending = std::pin::pin!(ending);
        let mut has_ended = false;
        loop {
            let mut lines = Vec::new();
            cursor = room.mail.scan(CHAT, &cursor, |line| {
                lines.push(line);
                ControlFlow::Continue(())
            })?;
            // A last line with no newline is read again next time.
            let whole = lines.iter().filter(|line| has_ended || line.start < cursor.offset);
            whole.flat_map(|line| &line.messages).for_each(&mut emit);
            if has_ended {
                return Ok(());
            }
            tokio::select! {
                _ = watch.changed() => {}
                () = &mut ending => has_ended = true,
            }
        }
    }
}

/// Note an idea that nobody need own or answer
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct StreamAdd {
    /// The idea
    pub text: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: Actor,
}

#[derive(Serialize, Deserialize)]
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
    const ACCESS: Access = Access::Speak;
    type Output = Idea;

    async fn perform(self, desk: &Desk) -> Result<Idea> {
        let message = say(desk, &self.actor, "broadcast", STREAM, &self.text).await?;
        find_idea(&Room::open(desk, &self.actor.scope).await?, &message.id)
    }
}

/// List the ideas, oldest first
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct StreamList {
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Serialize, Deserialize)]
pub struct Ideas {
    pub ideas: Vec<Idea>,
}

impl Operation for StreamList {
    const NAME: &str = "stream_list";
    const ACCESS: Access = Access::Look;
    type Output = Ideas;

    async fn perform(self, desk: &Desk) -> Result<Ideas> {
        Ok(Ideas { ideas: ideas_in(&Room::open(desk, &self.scope).await?)? })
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
    pub actor: Actor,
}

impl Operation for StreamPromote {
    const NAME: &str = "stream_promote";
    const ACCESS: Access = Access::Speak;
    type Output = Standing;

    async fn perform(self, desk: &Desk) -> Result<Standing> {
        let room = Room::open(desk, &self.actor.scope).await?;
        let counter = Counter::open(desk, &room, self.actor.r#as.as_deref())?;
        let Idea { number, id, text, item, .. } = find_idea(&room, &self.idea)?;
        if let Some(item) = item {
            return Err(Refusal::Conflict
                .because(format!("idea {number} is item {item} of the queue already")));
        }
        QueueAdd { text, addressee: self.addressee, ..QueueAdd::default() }
            .file(counter, Some(&id))
            .await
    }
}

fn ideas_in(room: &Room) -> Result<Vec<Idea>> {
    let (mut items, mut ideas) = (HashMap::new(), Vec::new());
    room.mail.read(QUEUE, |step| {
        items.extend(
            step.field("idea")
                .zip(step.field("item"))
                .map(|(idea, item)| (idea.to_owned(), item.to_owned())),
        );
    })?;
    room.mail.read(STREAM, |message| {
        let number = ideas.len() + 1;
        let text = message.text();
        let item = items.remove(&message.id);
        let by = message.token().map(Into::into);
        let Message { id, from, created_at, .. } = message;
        ideas.push(Idea { number, id, from, by, text, created_at, item });
    })?;
    Ok(ideas)
}

fn find_idea(room: &Room, name: &str) -> Result<Idea> {
    let ideas = ideas_in(room)?;
    let hint = format!("the stream has {}", text::count(ideas.len(), "idea"));
    let found = ideas.into_iter().find(|idea| idea.id == name || idea.number.to_string() == name);
    found.ok_or_else(|| {
        Refusal::NotFound
            .because(format!("there is no idea `{}`\nhint: {hint}", text::line(name, 100)))
    })
}
