//! Decides what to do when tasks are ready and no agent can take them: wait (`--wait-quota`), fail the tasks, or pause
//! the run. The event loop calls it when the scheduler answers `AwaitAgents`.

use std::collections::BTreeSet;

use anyhow::Result;
use tokio::time::Instant;

use super::Dispatcher;
use crate::event::{Event, Failure, FailureKind, HaltReason, RunEvent, TaskEvent};
use crate::ids::AgentName;
use crate::pool::Unavailability;
use crate::process::awake_clock;
use crate::text;

impl Dispatcher<'_> {
    /// Returns whether the run's state has changed. If not, the caller must wait, as for an agent's cooldown to end.
    pub(super) fn handle_no_agent_available(&mut self) -> Result<bool> {
        self.record_worker_changes()?;
        let failures = self.tasks_with_only_broken_agents();
        if !failures.is_empty() {
            return self.record(failures).map(|()| true);
        }
        if self.pool.is_waiting_for_seat() {
            self.no_agent_since = None;
            return Ok(false);
        }
        let schedule = self.journal.schedule();
        let wanted: BTreeSet<_> =
            schedule.waiting_for_seat().flat_map(|entry| schedule.agents_for(entry)).collect();
        let (mut limits, mut logins) = (Vec::new(), Vec::new());
        for agent in wanted {
            match self.unavailability(agent) {
                Some(Unavailability::Restarting) => {
                    self.no_agent_since = None;
                    return Ok(false);
                }
                Some(Unavailability::Limited(failure)) => {
                    limits.push(describe_limit(agent, &failure))
                }
                Some(Unavailability::LoggedOut(failure)) => {
                    logins.push(self.describe_login(agent, &failure))
                }
                None if self.pool.agent_pool(agent).is_none()
                    && self.settings.workers.is_some() =>
                {
                    limits.push(format!(
                        "no worker offers the agent `{agent}`; `orchestrate pair` adds one"
                    ))
                }
                None if self.pool.agent_pool(agent).is_none() => {
                    logins.push(format!("agent `{agent}` is not installed, or no longer defined"))
                }
                Some(Unavailability::Broken(_)) | None => {}
            }
        }
        let now = awake_clock::Instant::now();
        let max_wait = self.settings.wait_quota;
        if !limits.is_empty() {
            if self.no_agent_since.is_none() && !max_wait.is_zero() {
                let note = format!(
                    "no agent is available; trying again for up to {}",
                    text::format_duration(max_wait)
                );
                self.record([Event::note(note)])?;
            }
            if now < *self.no_agent_since.get_or_insert(now) + max_wait {
                // Cooldowns are shortened so that even a short wait has room for a few tries.
                self.pool.shorten_rests(Instant::now() + max_wait / 4);
                return Ok(false);
            }
            let remedy = match self.journal.schedule().awaited_agents().is_empty() {
                true => "wait for the limit to lift",
                false => "start such a worker",
            };
            limits.push(format!("{remedy}, or allow more time with --wait-quota"));
        }
        logins.extend(limits);
        self.halt(HaltReason::Pause {
            reason: self.settings.secrets.redact(&logins.join("\n")).into(),
        })
        .map(|()| true)
    }

    /// Records that the run is held up by the pool that it shares, so that its status can say so.
    pub(super) fn record_seats_awaited(&mut self) -> Result<()> {
        let mut drained = self.pool.drained();
        if let Some(workers) = &self.settings.workers {
            drained.retain(|agent| workers.cluster.unavailabilities(agent).is_empty());
        }
        let is_idle = self.seated.is_empty() && self.pool.is_waiting_for_seat();
        let schedule = self.journal.schedule();
        if drained == *schedule.drained_agents()
            && (!is_idle || schedule.is_waiting_for_shared_pool())
        {
            return Ok(());
        }
        self.record([RunEvent::SeatsAwaited { drained, is_idle }.into()])
    }

    /// The best state that an agent is in, on this machine or on any worker.
    fn unavailability(&self, agent: &AgentName) -> Option<Unavailability> {
        let on_workers = self
            .settings
            .workers
            .iter()
            .flat_map(|workers| workers.cluster.unavailabilities(agent));
        self.pool
            .unavailability(agent)
            .into_iter()
            .chain(on_workers)
            .min_by_key(Unavailability::severity)
    }

    fn tasks_with_only_broken_agents(&self) -> Vec<Event> {
        let failure_if_broken = |agent: &AgentName| match self.unavailability(agent)? {
            Unavailability::Broken(failure) => {
                let message = format!("agent `{agent}` cannot work: {}", failure.message);
                Some(Failure { message: self.settings.secrets.redact(&message).into(), ..failure })
            }
            _ => None,
        };
        let failures = self.journal.schedule().waiting_for_seat().filter_map(|entry| {
            let failure = self
                .journal
                .schedule()
                .agents_for(entry)
                .iter()
                .map(failure_if_broken)
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .next()?;
            Some(Event::task(&entry.task.id, TaskEvent::TaskFailed { failure }))
        });
        failures.collect()
    }

    fn describe_login(&self, agent: &AgentName, failure: &Failure) -> String {
        let hint =
            self.pool.agent_pool(agent).and_then(|agent_pool| agent_pool.agent.preset.login_hint);
        let hint = hint.unwrap_or("log in with the agent's own command, or set its key in `env`");
        format!("agent `{agent}` needs a login: {hint} ({})", failure.message)
    }
}

fn describe_limit(agent: &AgentName, failure: &Failure) -> String {
    let state = match failure.kind {
        FailureKind::Quota => "has hit a rate limit or its quota",
        FailureKind::System => "has no worker that is fit to run it",
        _ => "has an overloaded or failing service",
    };
    format!("agent `{agent}` {state} ({})", failure.message)
}
