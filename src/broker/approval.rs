//! Acts on a verdict for the broker: asks a person if the rules say so, and records the decision in the log and as an
//! event.

use super::Broker;
use super::policy::RuleVerdict;
use crate::acp::{RequestError, ToolUse};
use crate::event::{Event, TaskEvent};
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::process::awake_clock::{Instant, timeout};
use crate::text;

/// An agent may first ask for permission, and then perform the action through us. A person is asked only once.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestPhase {
    Permission,
    Action,
}

impl Broker<'_> {
    /// Asks a person if the verdict requires it, and records the decision. A denial is returned as an error.
    pub(super) async fn apply_verdict(
        &self,
        tool_use: &ToolUse,
        verdict: RuleVerdict,
        phase: RequestPhase,
    ) -> Result<(), RequestError> {
        let (allowed, reason) = match verdict {
            RuleVerdict::Allow(reason) => (true, reason),
            RuleVerdict::Deny(reason) => (false, reason),
            RuleVerdict::Ask(reason) => {
                let (allowed, outcome) = self.ask(tool_use, phase).await;
                (allowed, format!("{reason}, and {outcome}"))
            }
        };
        self.record(tool_use, phase, allowed, reason).await
    }

    async fn ask(&self, tool_use: &ToolUse, phase: RequestPhase) -> (bool, String) {
        let kind = kind_of(tool_use);
        let subject = self.subject(tool_use);
        let key = (kind.clone(), subject.clone());
        let earlier = self.approved.borrow().iter().position(|approved| *approved == key);
        if let Some(earlier) = earlier.filter(|_| phase == RequestPhase::Action) {
            self.approved.borrow_mut().swap_remove(earlier);
            return (true, "the user has just allowed it".into());
        }
        let too_long = || (false, "it is too long to show to a person".into());
        if tool_use.is_incomplete {
            return too_long();
        }
        let _timer = QuestionTimer::begin(self);
        let question = PermissionQuestion { task: self.task.clone(), request: None, kind, subject };
        match timeout(self.policy.permissions.ask_timeout, self.reporter.ask(question)).await {
            Ok(PermissionAnswer::Allow) => {
                self.approved
                    .borrow_mut()
                    .extend((phase == RequestPhase::Permission).then_some(key));
                (true, "the user allowed it".into())
            }
            Ok(PermissionAnswer::Deny(why)) if why.is_empty() => {
                (false, "the user denied it".into())
            }
            Ok(PermissionAnswer::Deny(why)) => (false, format!("the user denied it: {why}")),
            Ok(PermissionAnswer::NobodyAttached) => (false, "nobody is attached to ask".into()),
            Ok(PermissionAnswer::TooLong) => too_long(),
            Err(_) => (false, "nobody answered in time".into()),
        }
    }

    async fn record(
        &self,
        tool_use: &ToolUse,
        phase: RequestPhase,
        allowed: bool,
        reason: String,
    ) -> Result<(), RequestError> {
        let kind = kind_of(tool_use);
        let subject = text::one_line(&self.subject(tool_use), 400);
        let reason = text::one_line(&self.log.secrets().redact(&reason), 400);
        let summary = format!("{kind} `{subject}`: {reason}");
        let line = format!("[{}] {summary}", if allowed { "allowed" } else { "denied" });
        let is_permission = phase == RequestPhase::Permission;
        let previous = self.last_permission_line.replace(is_permission.then(|| line.clone()));
        // An action that follows its own permission request would read as a second action.
        if is_permission || previous.as_ref() != Some(&line) {
            self.log.write(&line);
        }
        let event = TaskEvent::PermissionDecided { kind, subject, allowed, reason };
        self.reporter.emit(Event::task(self.task, event)).await;
        if allowed {
            return Ok(());
        }
        self.last_denial.replace(Some(summary.clone()));
        Err(RequestError::Failed(format!("Permission denied: {summary}")))
    }

    /// Describes what a request is about. Control characters are escaped and not dropped, because a person must see
    /// all that they approve.
    fn subject(&self, tool_use: &ToolUse) -> String {
        let paths = tool_use
            .paths
            .iter()
            .map(|path| path.strip_prefix(&self.launch.cwd).unwrap_or(path).to_string_lossy());
        let paths: std::collections::BTreeSet<_> = paths.collect();
        let paths = (!paths.is_empty()).then(|| text::format_list(paths, usize::MAX));
        let command = tool_use.command.clone().filter(|_| tool_use.kind == "execute");
        let subject =
            command.or(tool_use.target.clone()).or(paths).unwrap_or(tool_use.title.clone());
        text::escape_unprintable(&self.log.secrets().redact(&subject))
    }
}

fn kind_of(tool_use: &ToolUse) -> String {
    if tool_use.kind.is_empty() { "other".into() } else { text::one_line(&tool_use.kind, 40) }
}

/// A guard that counts the time for which a question is open, however the question ends.
struct QuestionTimer<'b, 'a>(&'b Broker<'a>);

impl<'b, 'a> QuestionTimer<'b, 'a> {
    fn begin(broker: &'b Broker<'a>) -> Self {
        if broker.open_questions.replace(broker.open_questions.get() + 1) == 0 {
            broker.asking_since.set(Some(Instant::now()));
        }
        Self(broker)
    }
}

impl Drop for QuestionTimer<'_, '_> {
    fn drop(&mut self) {
        let broker = self.0;
        if broker.open_questions.replace(broker.open_questions.get() - 1) == 1 {
            broker.time_waiting_for_person.set(broker.time_waiting_for_person());
            broker.asking_since.set(None);
        }
    }
}
