//! Runs one turn of an agent for a job: connects to the agent, sends the prompt, records the reply and the usage, stops
//! what the turn left running, and decides what a failed turn means.

use super::assignment::Assignment;
use super::outcome::AttemptError;
use super::state::Attempt;
use super::turn_loop::{TurnLoop, TurnOutcome};
use super::usage::TurnSpend;
use super::{error_reply, reply, usage};
use crate::acp::AcpClient;
use crate::agents::ModelChoice;
use crate::broker::{Broker, PermissionPolicy, TurnEnvironment};
use crate::event::{
    AgentEffect, DeliveryMethod, Event, Failure, FailureKind, FailureResponse, TaskEvent,
};
use crate::ids::Oid;
use crate::job_channel::StopLevel;
use crate::plan::WriteScope;
use crate::pool::Place;
use crate::process::ProcessSet;
use crate::progress::MailboxEntry;
use crate::sandbox::ProcessRole;
use crate::sandbox::agent::is_vendor_variable;
use crate::workspace::AgentConfinement;

/// What a job asks of one turn.
pub struct TurnRequest<'a> {
    pub prompt: String,
    pub scope: WriteScope,
    /// The files that the agent may put back, even outside `scope`.
    pub restorable: Vec<String>,
    /// The commit on which the job will save the turn's changes, if it will.
    pub saved_on: Option<Oid>,
    /// The mail that the prompt delivers. `None` for an agent that gets no mail, and that mail cannot interrupt.
    pub mail: Option<&'a [MailboxEntry]>,
    pub max_reply_bytes: usize,
}

/// A turn that is over, and has yet to be judged by [`Self::conclude`].
pub struct FinishedTurn {
    outcome: TurnOutcome,
    reply: String,
    used_tools: bool,
}

/// A turn after which the job can go on.
#[derive(Clone, Copy)]
pub enum TurnResult {
    /// `suspected_outage` is the outage that the reply describes, if the turn did nothing else.
    Replied {
        suspected_outage: Option<FailureKind>,
    },
    InterruptedByMail,
}

impl TurnRequest<'_> {
    /// A turn that may change nothing, and gets no mail.
    pub fn read_only(prompt: String) -> Self {
        Self {
            prompt,
            scope: WriteScope::read_only(),
            restorable: Vec::new(),
            saved_on: None,
            mail: None,
            max_reply_bytes: reply::MAX_REPLY_BYTES,
        }
    }
}

/// Starts or restores the agent's session. Returns whether that session already knows the task.
pub async fn connect(attempt: &mut Attempt<'_>) -> Result<bool, AttemptError> {
    usage::require_known_cost(attempt).await?;
    if let Some(place) = &attempt.context.place {
        attempt.report_activity("waiting for a place");
        let reclaimed = attempt.context.stop.run_until(StopLevel::Turns, reclaim(place, attempt));
        reclaimed.await.ok_or(AttemptError::Interrupted(None))?;
    }
    attempt.report_activity("starting the agent");
    let restore = attempt.progress.restorable_session();
    let Assignment { run, workspace, model, effort, .. } = attempt.assignment;
    let connecting = attempt.seat.connect(
        run,
        attempt.task,
        ModelChoice { model: model.as_deref(), effort: effort.as_deref() },
        &workspace.access,
        restore,
        &attempt.context.transcript,
    );
    let Some(connected) = attempt.context.stop.run_until(StopLevel::Turns, connecting).await else {
        attempt.seat.stop_agent().await;
        return Err(AttemptError::Interrupted(None));
    };
    if let Some(note) = attempt.seat.take_version_note() {
        attempt.context.reporter.emit(Event::note(note)).await;
    }
    connected.map_err(|failure| match refuses_task_choice(attempt, &failure) {
        true => AttemptError::Fatal(failure),
        false => AttemptError::Interrupted(Some(failure)),
    })
}

/// Waits for a place, unless another task has written. That task may hold the very place while it waits for a reply.
async fn reclaim(place: &Place, attempt: &Attempt<'_>) {
    let mut mailbox = attempt.context.mailbox.clone();
    let from_task = mailbox.wait_for(|it| it.requiring_turn().any(|entry| entry.is_from_task));
    tokio::select! {
        () = place.reclaim() => {}
        Ok(_) = from_task => place.reclaim_now(),
    }
}

/// Whether `failure` may come from the task's own `model` or `effort`. It then fails only this task, since the agent
/// can still do others.
fn refuses_task_choice(attempt: &Attempt<'_>, failure: &Failure) -> bool {
    let Assignment { model, effort, .. } = attempt.assignment;
    failure.kind == FailureKind::Config && (model.is_some() || effort.is_some())
}

/// Runs a turn whose changes are thrown away. The agent must be connected.
pub async fn run_unsaved(
    attempt: &mut Attempt<'_>,
    request: TurnRequest<'_>,
) -> Result<TurnResult, AttemptError> {
    let turn = run(attempt, request).await?;
    if let Some(base) = attempt.base() {
        attempt.seat.workspace.worktree().detach(&base).await?;
    }
    turn.conclude(attempt, false)
}

/// Runs a turn. The agent must be connected.
pub async fn run(
    attempt: &mut Attempt<'_>,
    request: TurnRequest<'_>,
) -> anyhow::Result<FinishedTurn> {
    let TurnRequest { prompt, scope, restorable, saved_on, mail, max_reply_bytes } = request;
    let (context, task, agent_pool) = (attempt.context, attempt.task, attempt.agent_pool());
    // An agent with its own sandbox asks for permission only in order to leave that sandbox. The `verify` commands
    // run the agent's code, so they are not approved in advance for such an agent.
    let confinement = attempt.seat.confinement;
    let verify =
        task.check_commands().filter(|_| confinement != AgentConfinement::AgentSandboxWithPolicy);
    let verify = verify.cloned().collect();
    let policy =
        PermissionPolicy { permissions: &context.permissions, scope: &scope, restorable, verify };
    let mut settings = broker_settings(attempt, confinement == AgentConfinement::OurSandbox)?;
    let agent_env = agent_pool.agent.env.iter().filter(|(name, _)| !is_vendor_variable(name));
    settings.launch.env.extend(agent_env.map(|(name, value)| (name.clone(), value.into())));
    let broker = Broker::new(&task.id, policy, settings, &context.reporter, &context.log);

    let mut client = attempt.seat.client.take().expect("the seat is connected");
    attempt.begin_turn(client.session().map(str::to_owned), saved_on).await;
    if let Some(messages) = mail.filter(|messages| !messages.is_empty()) {
        let ids = messages.iter().map(|entry| entry.message.id.clone()).collect();
        let session = client.session().map(str::to_owned);
        let via = DeliveryMethod::Prompt { attempt: attempt.progress.attempts, session };
        attempt.emit(TaskEvent::MailDelivered { ids, via }).await;
    }
    let processes_before = client.process().processes();
    let sandbox = attempt.seat.sandbox.clone();
    let hosts = sandbox.as_ref().and_then(|sandbox| sandbox.host_filter.as_deref());
    hosts.inspect(|hosts| hosts.log().clear());
    let mut turn = TurnLoop {
        attempt: &mut *attempt,
        client: &mut client,
        broker: &broker,
        agent_pool: &agent_pool,
        receives_mail: mail.is_some(),
        spend: TurnSpend::default(),
    };
    let outcome = tokio::select! {
        biased;
        () = broker.serve_hosts(hosts) => unreachable!("it holds a sender of its own requests"),
        outcome = turn.run(prompt) => outcome,
    };
    let mut spend = turn.spend;
    // An agent that died, or ignored a cancel, has not ended its turn.
    spend.add_prompt(client.tokens_so_far());
    let reply = context.log.secrets().redact(error_reply::without_model_warning(client.reply()));
    let reply = reply::for_storage(&reply, max_reply_bytes);
    let last_message =
        context.log.secrets().redact(error_reply::without_model_warning(client.last_message()));
    let outcome = unless_only_an_error(outcome, &last_message);
    record_turn(attempt, &client, &broker, &outcome, spend, &reply).await;
    let used_tools = client.used_tools();
    broker.close().await;
    attempt.seat.client = stop_leftover_processes(
        client,
        processes_before,
        agent_pool.agent.preset.helper_programs,
        &outcome,
    )
    .await;
    Ok(FinishedTurn { outcome, reply, used_tools })
}

/// A turn whose last message is nothing but an error of the API has not finished, whatever it has changed.
fn unless_only_an_error(outcome: TurnOutcome, message: &str) -> TurnOutcome {
    match (outcome, error_reply::bare_error(message)) {
        (TurnOutcome::Finished, Some(kind)) => TurnOutcome::Failed(replied_error(
            kind,
            &reply::for_storage(message, reply::MAX_REPLY_BYTES),
        )),
        (outcome, _) => outcome,
    }
}

fn replied_error(kind: FailureKind, reply: &str) -> Failure {
    Failure::new(kind, format!("the agent replied: {reply}"))
}

impl FinishedTurn {
    /// Whether the turn failed with an outage, or its reply mentions one.
    pub fn may_be_outage(&self) -> bool {
        error_reply::mentioned_outage(&self.reply).is_some()
            || matches!(&self.outcome, TurnOutcome::Failed(failure) if failure.is_outage())
    }

    /// Decides whether the job can go on, and tells the agent's pool how the turn went. `has_changed_files` matters
    /// only if the turn [may be an outage](Self::may_be_outage).
    pub fn conclude(
        self,
        attempt: &Attempt,
        has_changed_files: bool,
    ) -> Result<TurnResult, AttemptError> {
        let Self { outcome, reply, used_tools } = self;
        let suspected_outage =
            error_reply::mentioned_outage(&reply).filter(|_| !(has_changed_files || used_tools));
        match outcome {
            TurnOutcome::Finished => {
                if suspected_outage.is_none() {
                    attempt.agent_pool().turn_finished();
                }
                Ok(TurnResult::Replied { suspected_outage })
            }
            TurnOutcome::InterruptedByMail => Ok(TurnResult::InterruptedByMail),
            TurnOutcome::Stopped => Err(AttemptError::Interrupted(None)),
            TurnOutcome::Failed(failure) => {
                let evidence = format!("{}\n{}\n{reply}", failure.message, failure.detail);
                Err(classify_failure(attempt, attempt.seat.explain(failure, &evidence)))
            }
        }
    }
}

/// Handles a reply that is taken for an outage of the agent's service.
pub fn outage(attempt: &Attempt, kind: FailureKind, reply: &str) -> AttemptError {
    classify_failure(attempt, replied_error(kind, reply))
}

/// Decides how the attempt reacts to a failed turn. Also reports outages and crashes to the agent's pool.
fn classify_failure(attempt: &Attempt<'_>, failure: Failure) -> AttemptError {
    let policy = failure.kind.policy();
    if policy.agent != AgentEffect::Unaffected && !refuses_task_choice(attempt, &failure) {
        attempt.agent_pool().turn_failed(&attempt.task.id, &failure);
    }
    match policy.response {
        FailureResponse::Retry | FailureResponse::SendBack => AttemptError::Finding(failure),
        FailureResponse::FailOver | FailureResponse::PauseRun => {
            AttemptError::Interrupted(Some(failure))
        }
        FailureResponse::FailTask => AttemptError::Fatal(failure),
    }
}

/// What the broker needs in order to run terminal commands and answer file requests for this task.
pub fn broker_settings(
    attempt: &Attempt<'_>,
    agent_is_confined: bool,
) -> anyhow::Result<TurnEnvironment> {
    let (agent_pool, workspace) = (attempt.agent_pool(), &attempt.seat.workspace);
    Ok(TurnEnvironment {
        launch: attempt.launch(ProcessRole::Agent, Some(&agent_pool.sandbox.terminal_profile))?,
        temp: workspace.temp().into(),
        writable: agent_pool.agent.access.writable.clone(),
        agent_is_confined,
        read_first: attempt.task.spec.read_first.clone(),
        host_answers: workspace.factory().host_answers.clone(),
    })
}

/// Logs the reply, and emits the events of the finished turn.
async fn record_turn(
    attempt: &mut Attempt<'_>,
    client: &AcpClient,
    broker: &Broker<'_>,
    outcome: &TurnOutcome,
    spend: TurnSpend,
    reply: &str,
) {
    attempt.context.log.write(&format!("--- Reply\n{reply}\n---"));
    let is_finished = matches!(outcome, TurnOutcome::Finished);
    let has_answered = is_finished && error_reply::mentioned_outage(reply).is_none();
    // Usage is recorded before the turn's end. A kill between the two may repeat a turn, but never hides its cost.
    usage::report_turn(attempt, client, spend, has_answered).await;
    for path in broker.read_first_seen() {
        if !attempt.progress.receipt_notes.pointers_read.contains(&path) {
            attempt.emit(TaskEvent::PointerRead { path }).await;
        }
    }
    if is_finished {
        attempt.emit(TaskEvent::TurnEnded { reply: reply.into() }).await;
    }
}

/// Stops whatever the turn left running, so that nothing writes after the snapshot.
/// Returns the client, unless the agent itself had to be stopped.
async fn stop_leftover_processes(
    mut client: AcpClient,
    mut processes_before: ProcessSet,
    helpers: &[&str],
    outcome: &TurnOutcome,
) -> Option<AcpClient> {
    let mut has_leftovers = client.process().has_grown_since(&processes_before);
    if has_leftovers {
        processes_before.add_helpers(client.process(), helpers);
        has_leftovers = client.process().has_grown_since(&processes_before);
    }
    let needs_restart = |failure: &Failure| failure.kind.policy().agent == AgentEffect::Restart;
    let crashed = matches!(outcome, TurnOutcome::Failed(failure) if needs_restart(failure));
    let mut must_stop = crashed || client.is_in_turn();
    if !must_stop && (client.has_running_command() || has_leftovers) {
        if client.can_close() && client.can_restore() {
            // The next prompt restores the session, which restarts any helper process that is killed here.
            must_stop = client.close_session().await.is_err();
        } else {
            must_stop = client.has_running_command();
        }
        client.process().kill_all_but(&processes_before);
    }
    if must_stop {
        client.stop().await;
        return None;
    }
    Some(client)
}
