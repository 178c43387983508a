//! What `on_fail` and `on_wait` tell a person: what has happened, and the command that deals with it. `dispatcher` calls
//! it.

use super::status::StatusReport;
use super::waiting::{RequestStatus, command_line, open_requests};
use crate::ids::{RequestId, RunId};
use crate::schedule::{RequestKind, TaskEntry};
use crate::text;

pub struct Notice {
    pub status: &'static str,
    pub reason: String,
    pub next_step: String,
}

/// The notice of a task's open `request`, or with `None` of its failure. `None` if that is over.
pub fn task_notice(entry: &TaskEntry, run: &RunId, request: Option<RequestId>) -> Option<Notice> {
    if request.is_none() {
        let next_step = command_line("retry", run, entry.task.id.as_str(), None);
        return Some(Notice { status: "failed", reason: entry.failure()?.to_string(), next_step });
    }
    let mut open = open_requests(entry, run, true).into_iter();
    let RequestStatus { request, next_step, .. } = open.find(|it| it.request.id == request)?;
    let (status, lead) = match request.kind {
        RequestKind::Blocked => ("blocked", ""),
        RequestKind::Permission => ("waiting", "permission to "),
        RequestKind::Approval => ("waiting", "approval to start "),
        RequestKind::Review => ("waiting", "review of "),
        RequestKind::Signal => return None,
    };
    Some(Notice { status, reason: format!("{lead}{}", request.text), next_step })
}

pub fn pause_notice(status: &StatusReport, reason: &str) -> Notice {
    // `resume` would keep the plan's broken check.
    let rerun = status.rerun_command.clone().filter(|_| status.has_broken_check);
    let resume = || format!("orchestrate resume {}", text::shell_quote(status.id.as_str()));
    Notice { status: "paused", reason: reason.into(), next_step: rerun.unwrap_or_else(resume) }
}
