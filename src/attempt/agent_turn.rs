//! Runs one turn of an agent for the attempt's main loop: connects to the agent, sends the prompt, records the reply
//! and the usage, stops what the turn left running, and saves the work.

use std::rc::Rc;

use super::prompt::{self, PromptInputs};
use super::turn_loop::{TurnLoop, TurnOutcome};
use super::{Assignment, Attempt, AttemptError, mail_prompt, reply};
use crate::acp::AcpClient;
use crate::broker::{Broker, PermissionPolicy, TurnEnvironment};
use crate::event::{
    AgentEffect, DeliveryMethod, Event, Failure, FailureKind, FailureResponse, SeatPurpose,
    TaskEvent, Usage,
};
use crate::ids::Oid;
use crate::job_channel::StopLevel;
use crate::pool::AgentPool;
use crate::process::ProcessSet;
use crate::progress::{AttemptStage, MailboxEntry};
use crate::sandbox::Role;
use crate::sandbox::agent::is_vendor_variable;
use crate::workspace::AgentConfinement;

impl Attempt<'_> {
    /// Runs one turn and snapshots its changes. `Ok` means that the attempt can go on, to the checks or to more mail.
    pub(super) async fn agent_turn(&mut self) -> Result<(), AttemptError> {
        let context = self.context;
        let task = self.task;
        let agent_pool = self.agent_pool();
        let session_knows_task = self.connect().await?;
        let changed = self.changed_files().await?;
        self.progress.mailbox = context.mailbox.borrow().clone();
        let messages = if self.receives_mail() {
            mail_prompt::next_messages(&self.progress.mailbox)
        } else {
            Vec::new()
        };
        let mut prompt = self.prompt(&changed, &messages, session_knows_task).await?;
        prompt.extend(self.prepare_turn().await?.map(|notice| format!("\n\n{notice}")));

        let scope = self.scope.clone();
        let restorable = if self.git_base_for_saving().is_some() { changed } else { Vec::new() };
        // An agent with its own sandbox asks for permission only in order to leave that sandbox. The `verify` commands
        // run the agent's code, so they are not approved in advance for such an agent.
        let confiner = self.seat.confinement;
        let verify =
            task.check_commands().filter(|_| confiner != AgentConfinement::AgentSandboxWithPolicy);
        let verify = verify.cloned().collect();
        let policy = PermissionPolicy {
            permissions: &context.permissions,
            scope: &scope,
            restorable,
            verify,
        };
        let mut settings = self.broker_settings(confiner == AgentConfinement::OurSandbox)?;
        let agent_env = agent_pool.agent.env.iter().filter(|(name, _)| !is_vendor_variable(name));
        settings.launch.env.extend(agent_env.map(|(name, value)| (name.clone(), value.into())));
        let broker = Broker::new(&task.id, policy, settings, &context.reporter, &context.log);

        let mut client = self.seat.client.take().expect("the seat is connected");
        self.begin_turn(client.session().map(str::to_owned)).await;
        if !messages.is_empty() {
            let ids = messages.iter().map(|entry| entry.message.id.clone()).collect();
            let attempt = self.progress.attempts;
            let session = client.session().map(str::to_owned);
            self.emit(TaskEvent::MailDelivered {
                ids,
                via: DeliveryMethod::Prompt { attempt, session },
            })
            .await;
        }
        let processes_before = client.process().processes();
        let sandbox = self.seat.sandbox.clone();
        let hosts = sandbox.as_ref().and_then(|sandbox| sandbox.hosts.as_deref());
        hosts.inspect(|hosts| hosts.log().clear());
        let mut turn = TurnLoop {
            attempt: self,
            client: &mut client,
            broker: &broker,
            agent_pool: &agent_pool,
            tokens: None,
        };
        let outcome = tokio::select! {
            biased;
            () = broker.serve_hosts(hosts) => unreachable!("it holds a sender of its own requests"),
            outcome = turn.run(prompt) => outcome,
        };
        let tokens = turn.tokens;
        let reply = self.record_turn(&client, &broker, &outcome, tokens).await;
        let used_tools = client.used_tools();
        broker.close().await;
        self.seat.client = stop_leftover_processes(
            client,
            processes_before,
            agent_pool.agent.preset.helper_programs,
            &outcome,
        )
        .await;

        let started_from = self.progress.work.as_ref().map(|work| work.commit.clone());
        self.save_snapshot().await?;
        let mentioned_outage = reply::mentioned_outage(&reply);
        let is_error = reply::is_only_an_error(&reply);
        let may_be_outage = mentioned_outage.is_some()
            || matches!(&outcome, TurnOutcome::Failed(failure) if failure.is_outage());
        let has_worked = may_be_outage && self.has_changed_since(started_from).await?;
        self.seat.made_progress |= has_worked && self.git_base.is_some();
        self.suspected_outage =
            mentioned_outage.filter(|_| is_error || !(has_worked || used_tools));
        match (outcome, self.suspected_outage) {
            (TurnOutcome::Finished, Some(kind)) if is_error && !has_worked => {
                Err(self.classify_failure(outage_failure(kind, &reply)))
            }
            (TurnOutcome::Finished, Some(_)) => Ok(()),
            (TurnOutcome::Finished, None) => {
                agent_pool.turn_finished();
                Ok(())
            }
            (TurnOutcome::InterruptedByMail, _) => {
                self.progress.stage = AttemptStage::Mail;
                Ok(())
            }
            (TurnOutcome::Stopped, _) => Err(AttemptError::Interrupted(None)),
            (TurnOutcome::Failed(failure), _) => {
                let evidence = format!("{}\n{}\n{reply}", failure.message, failure.detail);
                Err(self.classify_failure(self.seat.explain(failure, &evidence)))
            }
        }
    }

    /// Starts or restores the agent's session. Returns whether that session already knows the task.
    async fn connect(&mut self) -> Result<bool, AttemptError> {
        self.report_activity("starting the agent");
        let restore = self.progress.restorable_session();
        let Assignment { run, workspace, .. } = self.assignment;
        let connecting =
            self.seat.connect(run, self.task, &workspace.access, restore, &self.context.transcript);
        let Some(connected) = self.context.stop.run_until(StopLevel::Turns, connecting).await
        else {
            self.seat.stop_agent().await;
            return Err(AttemptError::Interrupted(None));
        };
        connected.map_err(|failure| AttemptError::Interrupted(Some(failure)))
    }

    /// Builds the prompt for the next turn of an author, a planner, a reviewer or a consulted agent.
    async fn prompt(
        &self,
        changed: &[String],
        messages: &[MailboxEntry],
        session_knows_task: bool,
    ) -> Result<String, AttemptError> {
        let landed_diff = match self.git_base.as_ref().zip(self.progress.commits.last()) {
            _ if self.assignment.duty == SeatPurpose::Review => {
                return self.review_prompt(session_knows_task).await;
            }
            _ if self.assignment.duty == SeatPurpose::Consult => {
                return Ok(prompt::consult_prompt(
                    self.assignment,
                    self.seat.workspace.path(),
                    session_knows_task,
                ));
            }
            Some((git_base, commit)) => {
                Some(git_base.repo.diff_excerpt(&commit.parent(), commit).await?)
            }
            None => None,
        };
        let planning_rules =
            (self.assignment.duty == SeatPurpose::Plan).then(|| self.planning_rules());
        let agent_pool = &self.agent_pool();
        let worktree = self.seat.workspace.path();
        let inputs = PromptInputs {
            agent_pool,
            worktree,
            changed,
            messages,
            landed_diff,
            planning_rules,
            session_knows_task,
        };
        Ok(prompt::task_prompt(self.assignment, &self.progress, &inputs))
    }

    /// What the broker needs in order to run terminal commands and answer file requests for this task.
    pub(super) fn broker_settings(
        &self,
        agent_is_confined: bool,
    ) -> anyhow::Result<TurnEnvironment> {
        let (agent_pool, workspace) = (self.agent_pool(), &self.seat.workspace);
        Ok(TurnEnvironment {
            launch: self.launch(Role::Agent, Some(&agent_pool.sandbox.terminals))?,
            temp: workspace.temp().into(),
            writable: agent_pool.agent.access.writable.clone(),
            agent_is_confined,
            read_first: self.task.spec.read_first.clone(),
            host_answers: workspace.factory().host_answers.clone(),
        })
    }

    /// Logs the reply, and emits the events of the finished turn. Returns the reply as it is stored.
    async fn record_turn(
        &mut self,
        client: &AcpClient,
        broker: &Broker<'_>,
        outcome: &TurnOutcome,
        tokens: Option<u64>,
    ) -> String {
        let max_bytes = if self.assignment.duty == SeatPurpose::Plan {
            reply::MAX_PLAN_REPLY_BYTES
        } else {
            reply::MAX_REPLY_BYTES
        };
        let reply =
            reply::for_storage(&self.context.log.secrets().redact(client.reply()), max_bytes);
        self.context.log.write(&format!("--- Reply\n{reply}\n---"));
        // Usage is recorded before the turn's end. A kill between the two may repeat a turn, but never hides its cost.
        self.report_usage(client, tokens).await;
        for path in broker.read_first_seen() {
            if !self.progress.pointers_read.contains(&path) {
                self.emit(TaskEvent::PointerRead { path }).await;
            }
        }
        if matches!(outcome, TurnOutcome::Finished) {
            self.emit(TaskEvent::TurnEnded { reply: reply.clone() }).await;
        }
        reply
    }

    /// Whether the work differs from the snapshot `earlier`, or from the base if there was none.
    async fn has_changed_since(&self, earlier: Option<Oid>) -> anyhow::Result<bool> {
        let changed = match (&self.git_base, earlier, &self.progress.work) {
            (Some(git_base), Some(earlier), Some(work)) => {
                git_base.repo.changed_files(&earlier, &work.commit).await?
            }
            _ => self.changed_files().await?,
        };
        Ok(!changed.is_empty())
    }

    /// Decides how the attempt reacts to a failed turn. Also reports outages and crashes to the agent's pool.
    fn classify_failure(&self, failure: Failure) -> AttemptError {
        let policy = failure.kind.policy();
        if policy.agent != AgentEffect::Unaffected {
            self.agent_pool().turn_failed(&self.task.id, &failure);
        }
        match policy.response {
            FailureResponse::Retry | FailureResponse::SendBack => AttemptError::Finding(failure),
            FailureResponse::FailOver | FailureResponse::PauseRun => {
                AttemptError::Interrupted(Some(failure))
            }
            FailureResponse::FailTask => AttemptError::Fatal(failure),
        }
    }

    /// Turns a finding into an outage if the last reply looked like a quota or login error.
    ///
    /// Some agents give such an error as their reply. It is believed only here, where the turn has failed anyway.
    pub(super) fn reclassify_as_outage(&self, error: AttemptError) -> AttemptError {
        match (self.suspected_outage, error) {
            (Some(kind), AttemptError::Finding(_)) => {
                self.classify_failure(outage_failure(kind, &self.progress.reply))
            }
            (_, error) => error,
        }
    }

    /// Reports what has been spent since the last report.
    pub(super) async fn report_usage(&mut self, client: &AcpClient, tokens: Option<u64>) {
        let reported_cost = self.progress.session.as_ref().map_or(0.0, |session| session.cost_usd);
        // The total is for the whole session. If it fell, the agent has started counting again.
        let new_cost = client
            .cost_usd()
            .map(|total| if total < reported_cost - 1e-9 { total } else { total - reported_cost });
        let is_new_cost =
            |new_cost: &f64| *new_cost > 1e-9 || self.progress.usage.cost_usd.is_none();
        let usage = Usage { tokens, cost_usd: new_cost.filter(is_new_cost) };
        if usage != Usage::default() {
            self.emit(TaskEvent::UsageReported { usage, session_cost_usd: client.cost_usd() })
                .await;
        }
    }

    /// Reports the last usage and disconnects from the session. Warns if a `usd` budget could not count its cost.
    pub(super) async fn end_session(&mut self) {
        if let Some(client) = self.seat.client.take() {
            // A cost can come after its turn has ended.
            self.report_usage(&client, None).await;
            self.seat.client = Some(client);
        }
        self.seat.disconnect().await;
        let lacks_cost = self.assignment.has_money_budget && self.progress.usage.cost_usd.is_none();
        if let Some(agent) =
            self.progress.agent.as_ref().filter(|_| lacks_cost && self.progress.session.is_some())
        {
            let warning = format!(
                "agent `{agent}` reported no cost, so the `usd` budget cannot count its work"
            );
            self.context.reporter.emit(Event::warning(warning)).await;
        }
    }

    fn agent_pool(&self) -> Rc<AgentPool> {
        self.seat.agent_pool().expect("a task with a prompt has an agent").clone()
    }
}

fn outage_failure(kind: FailureKind, reply: &str) -> Failure {
    Failure::new(kind, format!("the agent replied: {reply}"))
}

/// Stops whatever the turn left running, so that nothing writes after the snapshot.
/// Returns the client, unless the agent itself had to be stopped.
async fn stop_leftover_processes(
    mut client: AcpClient,
    mut processes_before: ProcessSet,
    helpers: &[&str],
    outcome: &TurnOutcome,
) -> Option<AcpClient> {
    if client.process().has_grown_since(&processes_before) {
        processes_before.add_helpers(client.process(), helpers);
    }
    let crashed = matches!(outcome, TurnOutcome::Failed(failure) if failure.kind.policy().agent == AgentEffect::Restart);
    let mut must_stop = crashed || client.is_in_turn();
    if !must_stop
        && (client.has_running_command() || client.process().has_grown_since(&processes_before))
    {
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
