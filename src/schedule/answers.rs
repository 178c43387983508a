//! Lists what a task is asking a person, and finds the request that an answer is for. The `dispatcher` checks
//! `approve`, `deny` and `answer` with it, and `report` shows the list.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::task_phase::{PhaseState, TaskWait};
use super::{OpenRequest, RequestKind, TaskEntry};
use crate::event::WaitReason;
use crate::ids::{RequestId, TaskId};
use crate::plan::TaskAction;
use crate::text;

/// Names the request that an answer is meant for. If both fields are absent, it is for the only open request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExpectedRequest {
    pub id: Option<RequestId>,
    pub text: Option<String>,
}

/// The request that an answer was meant for is no longer open.
#[derive(Debug)]
pub struct StaleAnswer {
    task: TaskId,
    open: Vec<OpenRequest>,
}

impl TaskEntry {
    /// The task's open requests, oldest first. Permission requests end with the run's process, so they count only
    /// if `is_live`.
    pub fn open_requests(&self, is_live: bool) -> Vec<OpenRequest> {
        let (id, kind, text) = match self.state() {
            PhaseState::Working { permissions } if is_live => return permissions.clone(),
            PhaseState::Blocked { question, request } => {
                (request, RequestKind::Blocked, question.clone())
            }
            PhaseState::Waiting(TaskWait { reason, request }) => match reason {
                WaitReason::Approval => (request, RequestKind::Approval, self.approval_text()),
                WaitReason::Review => (request, RequestKind::Review, self.review_text()),
                WaitReason::Signal(name) => {
                    return vec![OpenRequest {
                        id: None,
                        kind: RequestKind::Signal,
                        text: name.clone(),
                    }];
                }
            },
            _ => return Vec::new(),
        };
        vec![OpenRequest { id: Some(*id), kind, text: text::escape_unprintable(&text) }]
    }

    /// The request that an answer is for. `None` if the answer names none and none is open, as
    /// when a start is approved in advance.
    pub fn request_for(
        &self,
        expected: &ExpectedRequest,
        is_live: bool,
    ) -> Result<Option<OpenRequest>> {
        let (task, mut open) = (&self.task.id, self.open_requests(is_live));
        if expected.id.is_none() && expected.text.is_none() {
            if open.len() > 1 {
                bail!(
                    "task `{task}` has {} open requests\n{}\nhint: name one with `--request ID`",
                    open.len(),
                    format_requests(&open)
                );
            }
            return Ok(open.pop());
        }
        let is_expected = |request: &OpenRequest| {
            expected.id.is_none_or(|id| request.id == Some(id))
                && expected.text.as_ref().is_none_or(|text| request.text == *text)
        };
        match open.iter().position(is_expected) {
            Some(position) => Ok(Some(open.swap_remove(position))),
            None => Err(StaleAnswer { task: task.clone(), open }.into()),
        }
    }

    /// What a person is asked to approve. It includes a `run` task's command, as the one-line subject is too little.
    pub fn approval_text(&self) -> String {
        let subject = self.task.commit_subject();
        match &self.task.spec.action {
            TaskAction::Run(command) if !subject.ends_with(command.trim()) => {
                format!("{subject}\nIt runs:\n{}", command.trim_end())
            }
            _ => subject,
        }
    }

    /// What a person is asked to review. The text differs in each round, so that an answer can name its round by it.
    fn review_text(&self) -> String {
        let round = match &self.progress.work {
            Some(work) => format!("at {}", work.commit.short()),
            None => format!("attempt {}", self.progress.attempts),
        };
        let changed =
            self.progress.checks.changed.as_ref().filter(|_| self.asks_to_change_checks());
        let changes =
            changed.map(|it| format!("\nIt changes its checks:\n{}", it.lines().join("\n")));
        format!("{} ({round}){}", self.task.commit_subject(), changes.unwrap_or_default())
    }
}

fn format_requests(requests: &[OpenRequest]) -> String {
    let line = |request: &OpenRequest| {
        Some(format!("  request {}: {}", request.id?, request.text_with_margin()))
    };
    requests.iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

impl fmt::Display for StaleAnswer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "task `{}` no longer asks that", self.task)?;
        match format_requests(&self.open) {
            open if open.is_empty() => Ok(()),
            open => write!(out, "\nhint: it now asks:\n{open}"),
        }
    }
}

impl std::error::Error for StaleAnswer {}
