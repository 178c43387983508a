//! `chat`: posting to, reading and watching the team's chat, which is an inbox that belongs to no member.

use std::ops::ControlFlow;
use std::time::Duration;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mailroom::{ActingMember, MailScope, OpenMailroom};
use crate::event::Message;
use crate::ids::CHAT_INBOX;
use crate::ipc::{OpAccess, OpResult, ensure_valid};
use crate::mail::InboxCursor;
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::store::{FolderWatcher, RunOwner};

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
    pub actor: ActingMember,
}

impl Operation for ChatPost {
    const NAME: &str = "chat_post";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = Message;

    async fn perform(self, context: &OpContext) -> OpResult<Message> {
        post_to_channel(
            context,
            &self.actor,
            if self.decision { "summary" } else { "broadcast" },
            CHAT_INBOX,
            &self.text,
        )
        .await
    }
}

pub(super) async fn post_to_channel(
    context: &OpContext,
    actor: &ActingMember,
    kind: &str,
    channel: &str,
    text: &str,
) -> OpResult<Message> {
    ensure_valid!(!text.trim().is_empty(), "there is nothing to say");
    let mailroom = OpenMailroom::open(context, &actor.scope).await?;
    let from = mailroom.acting_member(actor.r#as.as_deref())?;
    let mut writer = mailroom.writer()?;
    let message = writer.post(Message::from_text(kind, &from, channel, text))?;
    writer.finish().await;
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
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChatMessages {
    pub messages: Vec<Message>,
    /// How many there are without the limit.
    pub total: usize,
}

impl Operation for ChatHistory {
    const NAME: &str = "chat_history";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = ChatMessages;

    async fn perform(self, context: &OpContext) -> OpResult<ChatMessages> {
        let mailroom = OpenMailroom::open(context, &self.scope).await?;
        let (mut messages, mut total) = (std::collections::VecDeque::new(), 0);
        mailroom.read(CHAT_INBOX, |message| {
            total += 1;
            messages.push_back(message);
            messages.drain(..messages.len().saturating_sub(self.limit.unwrap_or(50)));
        })?;
        Ok(ChatMessages { messages: messages.into(), total })
    }
}

impl OpContext {
    /// Passes the chat so far to `emit`, and then each new message. In a run's chat it returns when the run has no
    /// owner, and otherwise it never does.
    pub async fn watch_chat(
        &self,
        scope: &MailScope,
        mut emit: impl FnMut(&Message),
    ) -> OpResult<()> {
        let mailroom = OpenMailroom::open(self, scope).await?;
        let mut watch = FolderWatcher::new(&mailroom.mail.inboxes_dir());
        let mut cursor = InboxCursor::default();
        let ending = async {
            match &mailroom.run {
                Some(run) => RunOwner::await_exit(run, Duration::MAX).await,
                None => std::future::pending().await,
            }
        };
        let mut ending = std::pin::pin!(ending);
        let mut has_ended = false;
        loop {
            let mut lines = Vec::new();
            cursor = mailroom.classify(mailroom.mail.scan(CHAT_INBOX, &cursor, |line| {
                lines.push(line);
                ControlFlow::Continue(())
            }))?;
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
