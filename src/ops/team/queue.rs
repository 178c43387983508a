//! `queue`: adding, claiming, declining, handing off and closing work items. Each step is checked and appended under
//! the mailroom's lock, so exactly one claimant wins.

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mailroom::{ActingMember, MailScope, OpenMailroom};
use super::queue_transaction::{Addressee, QueueTransaction, UpdatedItem, current_items};
use crate::event::Message;
use crate::ids::QUEUE_INBOX;
use crate::ipc::{InputContext, OpAccess, OpErrorKind, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::ops::params::parse_duration_param;
use crate::work_queue::{QueueItem, QueueItemState};

/// File work that someone must own. For an agent or pod it becomes a task, checked and landed
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct QueueAdd {
    /// What is to be done
    pub text: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub addressee: Addressee,
    /// Its name, and its task's [default: q1, q2, …]
    #[arg(long)]
    pub id: Option<String>,
    /// Tasks that must land before its task starts
    #[arg(long, value_name = "TASKS", value_delimiter = ',')]
    #[serde(default)]
    pub needs: Vec<String>,
    /// Commands that its task must pass, beside the plan's defaults
    #[arg(long, value_name = "COMMAND")]
    #[serde(default)]
    pub verify: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for QueueAdd {
    const NAME: &str = "queue_add";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        self.add(transaction, None).await
    }
}

impl QueueAdd {
    /// Adds the item to the queue. `idea` is the id of the stream's message that it comes from, if any.
    pub(super) async fn add(
        self,
        transaction: QueueTransaction<'_>,
        idea: Option<&str>,
    ) -> OpResult<UpdatedItem> {
        ensure_valid!(!self.text.trim().is_empty(), "the item is empty");
        if !self.verify.is_empty() {
            transaction
                .context
                .caller
                .require(OpAccess::Control)
                .context("only the user can give an item its own `verify`")?;
        }
        let id = transaction.new_id(self.id)?;
        let message =
            Message::from_text("task_assign", &transaction.actor, QUEUE_INBOX, &self.text);
        let message = message
            .with_field("needs", self.needs)
            .with_field("verify", self.verify)
            .with_field("idea", idea);
        let message = transaction.address(message, &self.addressee)?;
        transaction.commit(&id, message).await
    }
}

/// List the work that is not done
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueList {
    /// Also what is done
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct QueueItems {
    pub items: Vec<QueueItem>,
}

impl Operation for QueueList {
    const NAME: &str = "queue_list";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = QueueItems;

    async fn perform(self, context: &OpContext) -> OpResult<QueueItems> {
        let mut items = current_items(&OpenMailroom::open(context, &self.scope).await?)?;
        items.retain(|item| self.all || item.state != QueueItemState::Done);
        Ok(QueueItems { items })
    }
}

/// Take an item, or accept one that you were offered. Exactly one claimant wins
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueClaim {
    /// The item [default: the oldest that you can have]
    pub id: Option<String>,
    /// It returns to the queue after this long [default: 1h; for a task, when the task ends]
    #[arg(long, value_name = "DURATION")]
    pub lease: Option<String>,
    /// It also returns when this process ends
    #[arg(long)]
    pub pid: Option<u32>,
    /// Extend a claim that you hold
    #[arg(long)]
    pub renew: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for QueueClaim {
    const NAME: &str = "queue_claim";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let ends_with_task = context.caller.task_identity().is_some() && mailroom.run.is_some();
        let lease = self
            .lease
            .as_deref()
            .or((!ends_with_task).then_some("1h"))
            .map(parse_duration_param)
            .transpose()?;
        ensure_valid!(
            self.pid.is_none_or(crate::process::is_alive),
            "there is no process {}",
            self.pid.unwrap_or(0)
        );
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        let is_own = |item: &QueueItem, state| {
            item.state == state && item.owner.as_ref() == Some(&transaction.actor)
        };
        let item = match &self.id {
            Some(id) => transaction.item(id)?,
            None => {
                let wanted =
                    if self.renew { QueueItemState::Claimed } else { QueueItemState::Offered };
                let own = transaction.items.iter().find(|item| is_own(item, wanted));
                let open = || {
                    transaction
                        .items
                        .iter()
                        .find(|item| item.state == QueueItemState::Open && !self.renew)
                };
                own.or_else(open).ok_or_else(|| {
                    OpErrorKind::Conflict.with_message("there is nothing to claim")
                })?
            }
        };
        let is_free = item.state == QueueItemState::Open || is_own(item, QueueItemState::Offered);
        let is_renewal = self.renew && is_own(item, QueueItemState::Claimed);
        if !is_free && !is_renewal {
            return Err(OpErrorKind::Conflict.with_message(format!(
                "item {} is {}",
                item.id,
                item.describe_state()
            )));
        }
        let until =
            lease.map(|lease| Timestamp::now().checked_add(lease)).transpose().invalid_input()?;
        let claim = Message::new(
            "ack",
            &transaction.actor,
            QUEUE_INBOX,
            &format!("Claimed {}", item.id),
            "",
        );
        let id = item.id.clone();
        let pid = self.pid.or(item.pid).or(context.claim_pid);
        transaction.commit(&id, claim.with_field("until", until).with_field("pid", pid)).await
    }
}

/// Refuse an item that you were offered, or give one back
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct QueueDecline {
    /// The item
    pub id: String,
    /// Why
    #[arg(long, allow_hyphen_values = true)]
    pub reason: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for QueueDecline {
    const NAME: &str = "queue_decline";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        ensure_valid!(!self.reason.trim().is_empty(), "a decline needs a reason");
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        let message = transaction.step("block", "Declined", &self.id, &self.reason)?;
        transaction.commit(&self.id, message).await
    }
}

/// Pass an item that you hold to another member, or to an agent
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct QueueHandoff {
    /// The item
    pub id: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub addressee: Addressee,
    /// How far it has come
    #[arg(long, allow_hyphen_values = true)]
    pub note: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for QueueHandoff {
    const NAME: &str = "queue_handoff";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        let Addressee { to, agent } = &self.addressee;
        ensure_valid!(
            to.is_some() || agent.is_some(),
            "a handoff needs `to` or `agent`\nhint: `queue decline` gives an item back"
        );
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        let message =
            transaction.step("handoff", "Handed off", &self.id, &self.note.unwrap_or_default())?;
        let message = transaction.address(message, &self.addressee)?;
        transaction.commit(&self.id, message).await
    }
}

/// Close an item that you hold
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct QueueDone {
    /// The item
    pub id: String,
    /// What came of it
    #[arg(long, allow_hyphen_values = true)]
    pub note: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub actor: ActingMember,
}

impl Operation for QueueDone {
    const NAME: &str = "queue_done";
    const ACCESS: OpAccess = OpAccess::SendMail;
    type Output = UpdatedItem;

    async fn perform(self, context: &OpContext) -> OpResult<UpdatedItem> {
        let mailroom = OpenMailroom::open(context, &self.actor.scope).await?;
        let transaction = QueueTransaction::open(context, &mailroom, self.actor.r#as.as_deref())?;
        let message =
            transaction.step("close", "Done", &self.id, &self.note.unwrap_or_default())?;
        transaction.commit(&self.id, message).await
    }
}
