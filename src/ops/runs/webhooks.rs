//! The operations that outside systems call through the daemon: `webhook` releases waiting tasks, and `message`
//! delivers a text to a task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::DaemonHandle;
use crate::dispatcher::ControlRequest;
use crate::ids::RunId;
use crate::ipc::{OpAccess, OpErrorKind, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::ops::team::SendToTask;
use crate::project::load_schedule;
use crate::store::{self, EarlyWebhook, Ledger, RunDir};
use crate::text;

/// Release every task whose `wait_for` names this event. If none does, keep it for the first run that will
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceiveWebhook {
    pub name: String,
    /// Shown to the tasks' agents, as data
    pub body: Option<String>,
    /// Only for this run
    pub run: Option<String>,
    /// Given again, this id does nothing
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WebhookOutcome {
    pub status: String,
    pub name: String,
    pub runs: Vec<RunId>,
    /// Whether it was stored for later, because no run waits for it yet.
    pub kept: bool,
}

impl Operation for ReceiveWebhook {
    const NAME: &str = "webhook";
    const ACCESS: OpAccess = OpAccess::Control;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = WebhookOutcome;

    async fn perform(self, context: &OpContext) -> OpResult<WebhookOutcome> {
        let is_name = (1..=400).contains(&self.name.len()) && !self.name.contains(char::is_control);
        ensure_valid!(is_name, "a webhook's name is one line of at most 400 bytes");
        let host = context.require_daemon()?;
        let kind = format!("webhook {}\n{}", self.name, self.run.as_deref().unwrap_or_default());
        let request_key = self.id.as_ref().map(|id| DaemonHandle::request_key(&kind, id));
        let assigning = async { self.assign_runs(context, &host.ledger, request_key) };
        let released = match &self.id {
            Some(id) => host.run_once(&kind, id, assigning).await?,
            None => assigning.await?,
        };
        // A repeated request is delivered too, since the first may have been cut short. A failure for one run does not
        // stop delivery to the others.
        let mut outcome = Ok(());
        for run in &released.runs {
            outcome = outcome.and(self.deliver(context, &host.ledger, run).await);
        }
        outcome.map(|()| released)
    }
}

impl ReceiveWebhook {
    /// Decides and stores which runs the webhook is for, so that a repeat after a kill cannot go to another run.
    fn assign_runs(
        &self,
        context: &OpContext,
        ledger: &Ledger,
        request_key: Option<String>,
    ) -> OpResult<WebhookOutcome> {
        let body = self.body.as_deref().and_then(ControlRequest::signal_body);
        let webhook = store::IncomingWebhook { name: &self.name, body, by: context.caller.token() };
        let (mut runs, mut kept) = (self.waiting_runs(context), None);
        if runs.is_empty() {
            // A run records its new tasks before it looks for stored webhooks, so one of the two sees the other.
            kept = Some(ledger.save_early_webhook(&webhook, self.run.as_deref())?);
            runs = self.waiting_runs(context);
        }
        let (status, name) = ("accepted".into(), self.name.clone());
        let released = WebhookOutcome { status, name, kept: runs.is_empty(), runs };
        if !released.kept {
            let answer = serde_json::to_string(&released)?;
            ledger.assign_early_webhook(
                &webhook,
                &released.runs,
                kept,
                request_key.map(|it| [it, answer]),
            )?;
        }
        Ok(released)
    }

    fn waiting_runs(&self, context: &OpContext) -> Vec<RunId> {
        let wants = |dir: &RunDir| {
            self.run.as_ref().is_none_or(|run| run == dir.id.as_str())
                && load_schedule(dir).is_ok_and(|schedule| schedule.awaits_signal(&self.name))
        };
        context.project.unfinished_runs().into_iter().filter(wants).map(|dir| dir.id).collect()
    }

    async fn deliver(&self, context: &OpContext, ledger: &Ledger, run: &RunId) -> OpResult<()> {
        let is_this = |stored: &EarlyWebhook| stored.is_addressed && stored.name == self.name;
        let Some(EarlyWebhook { row_id: number, name, body, .. }) =
            ledger.early_webhooks_for(run)?.into_iter().find(is_this)
        else {
            return Ok(());
        };
        let dir = context.find_run(Some(run.as_str()))?;
        let has_new_work =
            context.send_control_request(&dir, &ControlRequest::Signal { name, body }).await?;
        ledger.remove_early_webhook(number)?;
        context.resume_if(has_new_work, &dir).await.map(drop)
    }
}

/// Deliver a text to a task. One that has ended goes on with it, and the new work is checked and landed
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeliverMessage {
    /// RUN/TASK
    pub conversation: String,
    pub text: String,
    /// Given again, this id does nothing
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct MessageAccepted {
    pub status: String,
    pub id: Option<String>,
    pub run: String,
    pub task: String,
    /// The id of the message in the task's inbox.
    pub message: String,
}

impl Operation for DeliverMessage {
    const NAME: &str = "message";
    const ACCESS: OpAccess = OpAccess::Control;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = MessageAccepted;

    async fn perform(self, context: &OpContext) -> OpResult<MessageAccepted> {
        let Self { conversation, text, id } = self;
        let delivering = async {
            let (run, task) = conversation.split_once('/').ok_or_else(|| {
                OpErrorKind::Invalid.with_message(format!(
                    "a conversation's id reads RUN/TASK, not `{}`",
                    text::one_line(&conversation, 100)
                ))
            })?;
            // The key prevents a second message after a kill between the delivery and the storing of its answer.
            let send = SendToTask {
                run: Some(run.into()),
                task: task.into(),
                text,
                follow_up: true,
                key: id.clone(),
                ..SendToTask::default()
            };
            let message = send.perform(context).await?.message.id;
            Ok(MessageAccepted {
                status: "accepted".into(),
                id: id.clone(),
                run: run.into(),
                task: task.into(),
                message,
            })
        };
        match &id {
            Some(id) => context.require_daemon()?.run_once("message", id, delivering).await,
            None => delivering.await,
        }
    }
}
