//! The event loop of one agent turn, which `agent_turn` runs. It passes the agent's requests to the broker, enforces
//! `timeout` and `idle_timeout`, and cancels the turn when the run stops or the person interrupts it.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::assignment::AttemptContext;
use super::state::Attempt;
use super::usage::{TurnSpend, report_mid_turn};
use crate::acp::{AcpClient, Activity, ClientResponse, Incoming, RequestError, Responder, TurnEnd};
use crate::broker::Broker;
use crate::event::{Failure, FailureKind};
use crate::job_channel::StopLevel;
use crate::pool::AgentPool;
use crate::process::awake_clock::{Instant, sleep_until, timeout, timeout_at};

/// How long a cancelled agent has to end its turn before it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(3);
/// A build can be silent for long, so an open tool call gets this many times `idle_timeout`.
const TOOL_CALL_IDLE_FACTOR: u32 = 6;
/// Some agents end their turn at every denial. They are asked to go on at most this many times.
const MAX_DENIAL_PROMPTS: u32 = 10;
/// A turn runs at least this long before mail interrupts it. A prompt that is cancelled sooner may never enter the
/// session.
const MIN_TIME_BEFORE_INTERRUPT: Duration = Duration::from_secs(1);
/// How often rising spend is recorded.
const SPEND_INTERVAL: Duration = Duration::from_secs(1);
/// Every turn ends with this wait, for an update that was sent along with the answer. The timer rounds it up.
const WAIT_FOR_LATE_UPDATE: Duration = Duration::from_millis(1);
const WAIT_FOR_MISSING_UPDATE: Duration = Duration::from_millis(250);

pub struct TurnLoop<'t, 'a> {
    pub attempt: &'t mut Attempt<'a>,
    pub client: &'t mut AcpClient,
    pub broker: &'t Broker<'t>,
    pub agent_pool: &'t AgentPool,
    /// Whether urgent mail interrupts the turn.
    pub receives_mail: bool,
    pub spend: TurnSpend,
}

pub enum TurnOutcome {
    Finished,
    Stopped,
    /// The person sent a message that interrupts the turn.
    InterruptedByMail,
    Failed(Failure),
}

type BrokerAnswer = Result<ClientResponse, RequestError>;
type PendingAnswers<'t> = Vec<(Responder, LocalBoxFuture<'t, BrokerAnswer>)>;

impl<'t> TurnLoop<'t, '_> {
    /// Sends `prompt` and runs the turn to its end. If a denial ends it, asks the agent to go on.
    pub async fn run(&mut self, mut prompt: String) -> TurnOutcome {
        let (context, task) = (self.attempt.context, self.attempt.task);
        let deadline = Instant::now() + task.limits.timeout;
        for _ in 0..=MAX_DENIAL_PROMPTS {
            context.log.write(&format!("--- Prompt\n{prompt}\n---"));
            context.reporter.report_activity(&task.id, "thinking");
            self.client.prompt(prompt);
            match self.run_until_end(deadline).await {
                Ok(TurnEnd::Finished) => {
                    self.drain_trailing_updates().await;
                    return TurnOutcome::Finished;
                }
                Ok(TurnEnd::Failed(failure)) => return TurnOutcome::Failed(failure),
                Ok(TurnEnd::Cancelled) => match self.broker.take_last_denial() {
                    Some(denial) => prompt = super::prompt::after_denial_prompt(&denial),
                    None => {
                        return TurnOutcome::Failed(Failure::new(
                            FailureKind::Agent,
                            "the agent cancelled its own turn",
                        ));
                    }
                },
                Err(outcome) => return outcome,
            }
        }
        TurnOutcome::Failed(Failure::new(
            FailureKind::Agent,
            "the agent kept ending its turn because a request was denied",
        ))
    }

    /// Handles the agent's messages until the turn ends. Returns `Err` if it was cut short or the connection failed.
    async fn run_until_end(&mut self, deadline: Instant) -> Result<TurnEnd, TurnOutcome> {
        let (context, task) = (self.attempt.context, self.attempt.task);
        let mut pending: PendingAnswers<'t> = Vec::new();
        let mut last_activity = Instant::now();
        let mut asking_at_last_activity = self.broker.time_waiting_for_person();
        let spend_of = |client: &AcpClient| (client.cost_usd(), client.tokens_so_far());
        let mut spend_seen = spend_of(self.client);
        let mut report_due = None;
        let started = last_activity;
        let receives_mail = self.receives_mail;
        let cut_short = loop {
            let deadline = deadline + self.broker.time_waiting_for_person();
            let idle_timeout = task.limits.idle_timeout
                * if self.client.has_open_tool_call() { TOOL_CALL_IDLE_FACTOR } else { 1 };
            // An agent that waits for our answer is not idle.
            let asking =
                self.broker.time_waiting_for_person().saturating_sub(asking_at_last_activity);
            let idle_deadline = pending.is_empty().then(|| last_activity + idle_timeout + asking);
            let now = Instant::now();
            if now >= deadline {
                break self.timed_out(format!(
                    "the attempt timed out after {}",
                    humantime::format_duration(task.limits.timeout)
                ));
            } else if idle_deadline.is_some_and(|deadline| now >= deadline) {
                break self.timed_out(format!(
                    "the agent timed out: idle for {}",
                    humantime::format_duration(idle_timeout)
                ));
            } else if report_due.take_if(|due| now >= *due).is_some() {
                report_mid_turn(self.attempt, self.client, &mut self.spend).await;
            }
            let wake =
                [idle_deadline, report_due].into_iter().flatten().fold(deadline, Instant::min);

            // The deadline moves on while a person is being asked, so a minimum sleep keeps this loop from spinning.
            let wake = wake.max(now + Duration::from_millis(20));
            tokio::select! {
                biased;
                () = context.stop.reached(StopLevel::Turns) => break TurnOutcome::Stopped,
                () = wait_for_interrupting_mail(context, started), if receives_mail => {
                    break TurnOutcome::InterruptedByMail;
                }
                (responder, answer) = first_answer(&mut pending) => {
                    self.client.respond(&responder, answer)
                }
                incoming = self.client.next() => {
                    let incoming = incoming.map_err(TurnOutcome::Failed)?;
                    if let Some(end) = self.handle_incoming(incoming, &mut pending) {
                        return Ok(end);
                    }
                }
                () = sleep_until(wake) => continue,
            }
            (last_activity, asking_at_last_activity) =
                (Instant::now(), self.broker.time_waiting_for_person());
            if std::mem::replace(&mut spend_seen, spend_of(self.client)) != spend_seen {
                report_due.get_or_insert(last_activity + SPEND_INTERVAL);
            }
        };
        drop(pending);
        self.cancel().await;
        Err(cut_short)
    }

    /// Handles one message from the agent. Returns how the turn ended, if this message ends it.
    fn handle_incoming(
        &mut self,
        incoming: Incoming,
        pending: &mut PendingAnswers<'t>,
    ) -> Option<TurnEnd> {
        match incoming {
            Incoming::Update(None) => {}
            Incoming::Update(Some(Activity::Doing(activity))) => self.report_activity(&activity),
            Incoming::Update(Some(Activity::Completed(tool_use))) => self.broker.observe(&tool_use),
            Incoming::Request(responder, request) => {
                let answer = self.broker.answer(*request, responder.can_allow());
                pending.push((responder, answer.boxed_local()));
            }
            Incoming::RequestWithdrawn => {
                pending.retain(|(responder, _)| self.client.is_awaiting(responder))
            }
            Incoming::TurnEnded { end, tokens } => {
                self.spend.add_prompt(tokens);
                return Some(end);
            }
        }
        None
    }

    /// Asks the agent to cancel, and waits briefly for it. Whatever it then answers, the turn counts as cut short.
    async fn cancel(&mut self) {
        self.client.cancel();
        let deadline = Instant::now() + CANCEL_GRACE;
        while Instant::now() < deadline
            && let Ok(Ok(incoming)) = timeout_at(deadline, self.client.next()).await
        {
            if let Incoming::TurnEnded { tokens, .. } = incoming {
                return self.spend.add_prompt(tokens);
            }
        }
    }

    /// Reads the updates that arrive after the end of a turn. Waits longer while the reply is still empty, or while
    /// there is nothing yet that a `usd` budget could count.
    async fn drain_trailing_updates(&mut self) {
        let deadline = Instant::now() + Duration::from_millis(500);
        while Instant::now() < deadline {
            let awaits_cost = self.attempt.assignment.has_usd_budget()
                && self.agent_pool.agent.price.is_none()
                && self.client.cost_usd().is_none();
            let is_incomplete = self.client.reply().is_empty() || awaits_cost;
            let quiet = if is_incomplete { WAIT_FOR_MISSING_UPDATE } else { WAIT_FOR_LATE_UPDATE };
            if !matches!(timeout(quiet, self.client.next()).await, Ok(Ok(_))) {
                return;
            }
        }
    }

    fn report_activity(&self, activity: &str) {
        let Attempt { context, task, .. } = *self.attempt;
        if self.client.used_tools() {
            self.agent_pool.model_answered();
        }
        if self.client.has_open_tool_call() {
            context.log.write(&format!("[tool] {activity}"));
        }
        context.reporter.report_activity(&task.id, context.log.secrets().redact(activity));
    }

    fn timed_out(&self, message: String) -> TurnOutcome {
        TurnOutcome::Failed(self.client.failure(FailureKind::Timeout, message))
    }
}

/// Resolves when the mailbox holds a message that interrupts the turn.
async fn wait_for_interrupting_mail(context: &AttemptContext, turn_started: Instant) {
    if context.mailbox.clone().wait_for(|mailbox| mailbox.should_interrupt_turn()).await.is_err() {
        return std::future::pending().await;
    }
    sleep_until(turn_started + MIN_TIME_BEFORE_INTERRUPT).await;
}

/// Waits for the first pending answer that is ready. Polls them in the order in which the requests came.
async fn first_answer(pending: &mut PendingAnswers<'_>) -> (Responder, BrokerAnswer) {
    poll_fn(|context| {
        for position in 0..pending.len() {
            if let Poll::Ready(answer) = pending[position].1.poll_unpin(context) {
                return Poll::Ready((pending.remove(position).0, answer));
            }
        }
        Poll::Pending
    })
    .await
}
