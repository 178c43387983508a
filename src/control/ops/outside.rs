//! What outside systems send: a webhook that releases waiting tasks, and a message for a task.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Speak;
use crate::control::follow::schedule_of;
use crate::control::{Access, Desk, Operation, Refusal};
use crate::event::{RunId, Wait, text};
use crate::run::Order;
use crate::schedule::Phase;
use crate::store::{Ledger, Owner};

/// Release every task whose `wait_for` names this event. If none does, keep it for the first run that will
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Webhook {
    pub name: String,
    /// Shown to the tasks' agents, as data
    pub body: Option<String>,
    /// Only for this run
    pub run: Option<String>,
    /// Given again, this id does nothing
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Released {
    pub status: String,
    pub name: String,
    pub runs: Vec<RunId>,
    /// No run wanted it yet.
    pub kept: bool,
}

impl Operation for Webhook {
    const NAME: &str = "webhook";
    const ACCESS: Access = Access::Steer;
    type Output = Released;

    async fn perform(self, desk: &Desk) -> Result<Released> {
        let is_name = (1..=400).contains(&self.name.len()) && !self.name.contains(char::is_control);
        ensure!(is_name, "a webhook's name is one line of at most 400 bytes");
        let host = desk.daemon()?;
        let releasing = self.release(desk, &host.ledger);
        match &self.id {
            Some(id) => host.once(&format!("webhook {}", self.name), id, releasing).await,
            None => releasing.await,
        }
    }
}

impl Webhook {
    async fn release(&self, desk: &Desk, ledger: &Ledger) -> Result<Released> {
        let (name, body) = (&self.name, self.body.as_deref().and_then(Order::signal_body));
        // Kept before we look, as a run that starts is recorded before it looks: one of the two sees the other.
        let early =
            ledger.keep_early(name, self.run.as_deref(), body.as_deref(), desk.caller.token())?;
        let mut runs = Vec::new();
        for dir in desk.project.unfinished_runs() {
            let schedule =
                Some(&dir).filter(|dir| self.run.as_ref().is_none_or(|run| run == dir.id.as_str()));
            let Some(schedule) =
                schedule.and_then(|dir| schedule_of(dir).ok()).filter(|it| it.awaits_signal(name))
            else {
                continue;
            };
            desk.order(&dir, &Order::Signal { name: name.clone(), body: body.clone() }).await?;
            let wait = Some(Wait::Signal(name.clone()));
            let was_waiting = schedule
                .entries()
                .any(|entry| entry.phase == Phase::Waiting && entry.waits_for == wait);
            desk.carry_on_if(was_waiting && Owner::of(&dir).is_none(), &dir).await?;
            runs.push(dir.id);
        }
        if !runs.is_empty() {
            ledger.forget_early(early)?;
        }
        Ok(Released { status: "accepted".into(), name: name.clone(), kept: runs.is_empty(), runs })
    }
}

/// Deliver a text to a task. One that has ended goes on with it, and the new work is checked and landed
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deliver {
    /// RUN/TASK
    pub conversation: String,
    pub text: String,
    /// Given again, this id does nothing
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub status: String,
    pub id: Option<String>,
    pub run: String,
    pub task: String,
    /// The id of the message in the task's inbox.
    pub message: String,
}

impl Operation for Deliver {
    const NAME: &str = "message";
    const ACCESS: Access = Access::Steer;
    type Output = Delivery;

    async fn perform(self, desk: &Desk) -> Result<Delivery> {
        let Self { conversation, text, id } = self;
        let delivering = async {
            let (run, task) = conversation.split_once('/').with_context(|| {
                Refusal::Invalid.because(format!(
                    "a conversation's id reads RUN/TASK, not `{}`",
                    text::line(&conversation, 100)
                ))
            })?;
            // The key covers a kill between the delivery and the note of its answer.
            let speak = Speak {
                run: Some(run.into()),
                task: task.into(),
                text,
                follow_up: true,
                key: id.clone(),
                ..Speak::default()
            };
            let message = speak.perform(desk).await?.message.id;
            Ok(Delivery {
                status: "accepted".into(),
                id: id.clone(),
                run: run.into(),
                task: task.into(),
                message,
            })
        };
        match &id {
            Some(id) => desk.daemon()?.once("message", id, delivering).await,
            None => delivering.await,
        }
    }
}
