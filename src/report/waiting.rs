//! Describes what a task waits for, and the command that lets it go on. Called by `status` and
//! `event_lines`.

use serde::Serialize;

use crate::ids::{AgentName, RequestId, RunId};
use crate::schedule::{OpenRequest, RequestKind, Schedule, TaskEntry};
use crate::text;

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RequestStatus {
    #[serde(flatten)]
    pub request: OpenRequest,
    /// The command that answers this request and no other.
    pub next_step: String,
}

/// Returns what a task waits for, and the command that lets it go on. With several open requests, it
/// describes the oldest.
pub(super) fn wait_reason_and_next_step(
    entry: &TaskEntry,
    run: &RunId,
    is_live: bool,
) -> (Option<String>, Option<String>) {
    let requests = open_requests(entry, run, is_live);
    let Some(RequestStatus { request, next_step }) = requests.into_iter().next() else {
        return (None, None);
    };
    let diff = || command_line("diff", run, entry.task.id.as_str(), None);
    let wait = match request.kind {
        RequestKind::Blocked => return (None, Some(next_step)),
        RequestKind::Permission => format!("permission to {}", request.text),
        RequestKind::Approval => "your approval to start".into(),
        RequestKind::Review if entry.progress.work.is_none() => "your review".into(),
        RequestKind::Review if entry.asks_to_change_checks() => {
            format!("your review of the checks that it changed, in `{}`", diff())
        }
        RequestKind::Review => format!("your review of `{}`", diff()),
        RequestKind::Signal => format!("the signal `{}`", request.text),
    };
    (Some(wait), Some(next_step))
}

/// Why none of its agents can take a task that is ready.
pub enum AbsentAgents<'a> {
    /// An admin has drained them.
    Drained(&'a [AgentName]),
    /// Neither this machine nor any worker has them.
    NotOffered(&'a [AgentName]),
}

impl<'a> AbsentAgents<'a> {
    pub fn of(entry: &'a TaskEntry, schedule: &'a Schedule, is_live: bool) -> Option<Self> {
        let lacks = |absent| schedule.has_only_absent_agents(entry, absent);
        let agents = schedule.agents_for(entry);
        if lacks(schedule.awaited_agents()) {
            return Some(Self::NotOffered(agents));
        }
        (is_live && lacks(schedule.drained_agents())).then_some(Self::Drained(agents))
    }

    pub fn wait_reason(&self) -> String {
        match *self {
            Self::Drained(agents) => drained_wait_reason(agents),
            Self::NotOffered(agents) => {
                format!("a worker that offers {}", text::format_list(agents, 5))
            }
        }
    }
}

/// Describes what a task waits for when all of its agents have been drained.
pub(super) fn drained_wait_reason<'a>(agents: impl IntoIterator<Item = &'a AgentName>) -> String {
    format!("an admin to restart {}, after a drain", text::format_list(agents, 5))
}

pub(super) fn open_requests(entry: &TaskEntry, run: &RunId, is_live: bool) -> Vec<RequestStatus> {
    let with_step = |request: OpenRequest| RequestStatus {
        next_step: next_step_command(entry, run, &request),
        request,
    };
    entry.open_requests(is_live).into_iter().map(with_step).collect()
}

fn next_step_command(entry: &TaskEntry, run: &RunId, request: &OpenRequest) -> String {
    let (task, id) = (entry.task.id.as_str(), request.id);
    match request.kind {
        RequestKind::Signal => command_line("signal", run, &request.text, None),
        RequestKind::Blocked => command_line("answer", run, task, id) + " 'YOUR ANSWER'",
        _ => command_line("approve", run, task, id),
    }
}

pub(super) fn command_line(
    verb: &str,
    run: &RunId,
    name: &str,
    request: Option<RequestId>,
) -> String {
    let (run, word) = (text::shell_quote(run.as_str()), text::shell_quote(name));
    let flag = request.map(|id| format!(" --request {id}")).unwrap_or_default();
    match name.starts_with('-') {
        true => format!("orchestrate {verb} {run}{flag} -- {word}"),
        false => format!("orchestrate {verb} {run} {word}{flag}"),
    }
}
