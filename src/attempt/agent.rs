//! Runs one turn of an agent for the attempt's main loop: connects to the agent, sends the prompt, records the reply
//! and the usage, stops what the turn left running, and saves the work.

use std::rc::Rc;

use super::brief::{self, Situation};
use super::turn::{Ending, Turn};
use super::{Assignment, Attempt, Miss, mail, reply};
use crate::acp::Client;
use crate::broker::{Broker, Policy, Setting};
use crate::event::{
    Carrier, Duty, Event, Failure, FailureKind, Letter, Oid, Stage, Stop, TaskEvent, Usage,
};
use crate::pool::{Confiner, Station};
use crate::process::Census;
use crate::sandbox::Role;
use crate::sandbox::agent::is_vendor_variable;

impl Attempt<'_> {
    /// Runs one turn and snapshots its changes. `Ok` means that the attempt can go on, to the checks or to more mail.
    pub(super) async fn agent_turn(&mut self) -> Result<(), Miss> {
        let here = self.here;
        let task = self.task;
        let station = self.station();
        let remembers = self.connect().await?;
        let changed = self.changed_files().await?;
        self.progress.post = here.post.borrow().clone();
        let letters =
            if self.takes_mail() { mail::next_letters(&self.progress.post) } else { Vec::new() };
        let mut prompt = self.prompt(&changed, &letters, remembers).await?;
        prompt.extend(self.prepare_turn().await?.map(|notice| format!("\n\n{notice}")));

        let scope = self.scope.clone();
        let restorable = if self.footing_for_work().is_some() { changed } else { Vec::new() };
        // An agent with its own sandbox asks for permission only in order to leave that sandbox. The `verify` commands
        // run the agent's code, so they are not approved in advance for such an agent.
        let confiner = self.seat.confiner;
        let verify = task.check_commands().filter(|_| confiner != Confiner::OwnWithPolicy);
        let verify = verify.cloned().collect();
        let policy = Policy { permissions: &here.permissions, scope: &scope, restorable, verify };
        let mut setting = self.setting(confiner == Confiner::Ours)?;
        let env = station.agent.env.iter().filter(|(name, _)| !is_vendor_variable(name));
        setting.launch.env.extend(env.map(|(name, value)| (name.clone(), value.into())));
        let broker = Broker::new(&task.id, policy, setting, &here.reporter, &here.log);

        let mut client = self.seat.client.take().expect("the seat is connected");
        self.begin_turn(client.session().map(str::to_owned)).await;
        if !letters.is_empty() {
            let ids = letters.iter().map(|letter| letter.message.id.clone()).collect();
            let attempt = self.progress.attempts;
            let session = client.session().map(str::to_owned);
            self.emit(TaskEvent::MailDelivered {
                ids,
                carrier: Carrier::Prompt { attempt, session },
            })
            .await;
        }
        let before = client.process().census();
        let sandbox = self.seat.sandbox.clone();
        let hosts = sandbox.as_ref().and_then(|sandbox| sandbox.hosts.as_deref());
        hosts.inspect(|hosts| hosts.log().clear());
        let mut turn = Turn {
            attempt: self,
            client: &mut client,
            broker: &broker,
            station: &station,
            tokens: None,
        };
        let ending = tokio::select! {
            biased;
            () = broker.serve_hosts(hosts) => unreachable!("it holds a sender of its own requests"),
            ending = turn.take(prompt) => ending,
        };
        let tokens = turn.tokens;
        let reply = self.record_turn(&client, &broker, &ending, tokens).await;
        let used_tools = client.used_tools();
        broker.close().await;
        self.seat.client = quiesce(client, before, station.agent.preset.helpers, &ending).await;

        let started_from = self.progress.work.as_ref().map(|work| work.commit.clone());
        self.save().await?;
        let named = reply::outage_named(&reply);
        let is_error = reply::is_only_an_error(&reply);
        let may_be_outage =
            named.is_some() || matches!(&ending, Ending::Failed(failure) if failure.is_outage());
        let has_worked = may_be_outage && self.has_changed_since(started_from).await?;
        self.seat.made_progress |= has_worked && self.footing.is_some();
        self.suspected_outage = named.filter(|_| is_error || !(has_worked || used_tools));
        match (ending, self.suspected_outage) {
            (Ending::Finished, Some(kind)) if is_error && !has_worked => {
                Err(self.assess(outage(kind, &reply)))
            }
            (Ending::Finished, Some(_)) => Ok(()),
            (Ending::Finished, None) => {
                station.turn_finished();
                Ok(())
            }
            (Ending::Redirected, _) => {
                self.progress.stage = Stage::Mail;
                Ok(())
            }
            (Ending::Stopped, _) => Err(Miss::Interrupted(None)),
            (Ending::Failed(failure), _) => {
                let evidence = format!("{}\n{}\n{reply}", failure.message, failure.detail);
                Err(self.assess(self.seat.explain(failure, &evidence)))
            }
        }
    }

    /// Starts or restores the agent's session. Returns whether that session already knows the task.
    async fn connect(&mut self) -> Result<bool, Miss> {
        self.show("starting the agent");
        let restore = self.progress.restorable_session();
        let Assignment { run, workspace, .. } = self.assignment;
        let connecting =
            self.seat.connect(run, self.task, &workspace.access, restore, &self.here.transcript);
        let Some(connected) = self.here.stop.unless(Stop::Turns, connecting).await else {
            self.seat.stop_agent().await;
            return Err(Miss::Interrupted(None));
        };
        connected.map_err(|failure| Miss::Interrupted(Some(failure)))
    }

    /// Builds the prompt for the next turn of an author, a planner, a reviewer or a consulted agent.
    async fn prompt(
        &self,
        changed: &[String],
        letters: &[Letter],
        remembers: bool,
    ) -> Result<String, Miss> {
        let landed_diff = match self.footing.as_ref().zip(self.progress.commits.last()) {
            _ if self.assignment.duty == Duty::Review => {
                return self.review_prompt(remembers).await;
            }
            _ if self.assignment.duty == Duty::Consult => {
                return Ok(brief::question(self.assignment, self.seat.workplace.path(), remembers));
            }
            Some((footing, commit)) => {
                Some(footing.repo.diff_excerpt(&commit.parent(), commit).await?)
            }
            None => None,
        };
        let planning_rules = (self.assignment.duty == Duty::Plan).then(|| self.planning_rules());
        let station = &self.station();
        let worktree = self.seat.workplace.path();
        let situation = Situation {
            station,
            worktree,
            changed,
            letters,
            landed_diff,
            planning_rules,
            remembers,
        };
        Ok(brief::prompt(self.assignment, &self.progress, &situation))
    }

    pub(super) fn setting(&self, agent_is_confined: bool) -> anyhow::Result<Setting> {
        /// What the broker needs in order to run terminal commands and answer file requests for this task.
        let (station, workplace) = (self.station(), &self.seat.workplace);
        Ok(Setting {
            launch: self.launch(Role::Agent, Some(&station.sandbox.terminals))?,
            temp: workplace.temp().into(),
            writable: station.agent.access.writable.clone(),
            agent_is_confined,
            pointers: self.task.read_first.clone(),
            host_answers: workplace.site().host_answers.clone(),
        })
    }

    /// Logs the reply, and emits the events of the finished turn. Returns the reply as it is stored.
    async fn record_turn(
        &mut self,
        client: &Client,
        broker: &Broker<'_>,
        ending: &Ending,
        tokens: Option<u64>,
    ) -> String {
        let length = if self.assignment.duty == Duty::Plan {
            reply::PLAN_LENGTH
        } else {
            reply::USUAL_LENGTH
        };
        let reply = reply::for_record(&self.here.log.secrets().redact(client.reply()), length);
        self.here.log.write(&format!("--- Reply\n{reply}\n---"));
        // Usage is recorded before the turn's end. A kill between the two may repeat a turn, but never hides its cost.
        self.report_usage(client, tokens).await;
        for path in broker.pointers_read() {
            if !self.progress.pointers_read.contains(&path) {
                self.emit(TaskEvent::PointerRead { path }).await;
            }
        }
        if matches!(ending, Ending::Finished) {
            self.emit(TaskEvent::TurnEnded { reply: reply.clone() }).await;
        }
        reply
    }

    /// Whether the work differs from the snapshot `earlier`, or from the base if there was none.
    async fn has_changed_since(&self, earlier: Option<Oid>) -> anyhow::Result<bool> {
        let changed = match (&self.footing, earlier, &self.progress.work) {
            (Some(footing), Some(earlier), Some(work)) => {
                footing.repo.changed_files(&earlier, &work.commit).await?
            }
            _ => self.changed_files().await?,
        };
        Ok(!changed.is_empty())
    }

    /// Decides how the attempt reacts to a failed turn. Also reports outages and crashes to the agent's pool.
    fn assess(&self, failure: Failure) -> Miss {
        if failure.is_outage() || failure.kind == FailureKind::Crash {
            self.station().turn_failed(&self.task.id, &failure);
        }
        match failure.kind {
            _ if failure.is_outage() => Miss::Interrupted(Some(failure)),
            FailureKind::Refusal => Miss::Fatal(failure),
            _ => Miss::Finding(failure),
        }
    }

    /// Turns a finding into an outage if the last reply looked like a quota or login error.
    ///
    /// Some agents give such an error as their reply. It is believed only here, where the turn has failed anyway.
    pub(super) fn unmask_outage(&self, miss: Miss) -> Miss {
        match (self.suspected_outage, miss) {
            (Some(kind), Miss::Finding(_)) => self.assess(outage(kind, &self.progress.reply)),
            (_, miss) => miss,
        }
    }

    /// Reports what has been spent since the last report.
    pub(super) async fn report_usage(&mut self, client: &Client, tokens: Option<u64>) {
        let counted = self.progress.session.as_ref().map_or(0.0, |session| session.cost_usd);
        // The total is for the whole session. If it fell, the agent has started counting again.
        let more = client
            .cost_usd()
            .map(|total| if total < counted - 1e-9 { total } else { total - counted });
        let is_news = |more: &f64| *more > 1e-9 || self.progress.usage.cost_usd.is_none();
        let usage = Usage { tokens, cost_usd: more.filter(is_news) };
        if usage != Usage::default() {
            self.emit(TaskEvent::UsageReported { usage, session_cost_usd: client.cost_usd() })
                .await;
        }
    }

    /// Reports the last usage and disconnects from the session. Warns if a `usd` budget could not count its cost.
    pub(super) async fn leave_session(&mut self) {
        if let Some(client) = self.seat.client.take() {
            // A cost can come after its turn has ended.
            self.report_usage(&client, None).await;
            self.seat.client = Some(client);
        }
        self.seat.disconnect().await;
        let wants_cost = self.assignment.has_money_budget && self.progress.usage.cost_usd.is_none();
        if let Some(agent) =
            self.progress.agent.as_ref().filter(|_| wants_cost && self.progress.session.is_some())
        {
            let warning = format!(
                "agent `{agent}` reported no cost, so the `usd` budget cannot count its work"
            );
            self.here.reporter.emit(Event::warning(warning)).await;
        }
    }

    fn station(&self) -> Rc<Station> {
        self.seat.station().expect("a task with a prompt has an agent").clone()
    }
}

fn outage(kind: FailureKind, reply: &str) -> Failure {
    Failure::new(kind, format!("the agent replied: {reply}"))
}

/// Stops whatever the turn left running, so that nothing writes after the snapshot.
/// Returns the client, unless the agent itself had to be stopped.
async fn quiesce(
    mut client: Client,
    mut before: Census,
    helpers: &[&str],
    ending: &Ending,
) -> Option<Client> {
    if client.process().has_grown_since(&before) {
        before.add_helpers(client.process(), helpers);
    }
    let crashed = matches!(ending, Ending::Failed(failure) if failure.kind == FailureKind::Crash);
    let mut must_go = crashed || client.is_in_turn();
    if !must_go && (client.has_running_command() || client.process().has_grown_since(&before)) {
        if client.can_close() && client.can_restore() {
            // The next prompt restores the session, which restarts any helper process that is killed here.
            must_go = client.close_session().await.is_err();
        } else {
            must_go = client.has_running_command();
        }
        client.process().kill_all_but(&before);
    }
    if must_go {
        client.stop().await;
        return None;
    }
    Some(client)
}
