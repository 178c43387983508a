//! `capture`, `transcript` and `ask`: read and search what agents have said and done. Only `ask --wake` starts an
//! agent.

use std::collections::VecDeque;

use anyhow::Context;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ask_wake::ask_agent;
use super::view::TaskActivity;
use crate::acp::{TranscriptItem, TranscriptItemKind};
use crate::event::Usage;
use crate::ids::TaskId;
use crate::ipc::{OpAccess, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::project::{
    MAX_PENDING_REMARKS, RECENT_BYTES, fetch_activity, find_task_entry, load_schedule, read_remarks,
};
use crate::report::StatusReport;
use crate::schedule::Schedule;
use crate::store::{RunDir, RunOwner, SearchIndex};
use crate::text;

const MAX_LINE_BYTES: usize = 1000;

/// See what a task is saying and doing now. It disturbs nobody
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct Capture {
    /// The task
    pub task: String,
    /// How many of its latest remarks [default: 10]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct CaptureResult {
    #[serde(flatten)]
    pub task: TaskActivity,
    pub remarks: Vec<TranscriptItem>,
}

impl Operation for Capture {
    const NAME: &str = "capture";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = CaptureResult;

    async fn perform(self, context: &OpContext) -> OpResult<CaptureResult> {
        let run = context.find_run(self.run.as_deref())?;
        let live_activity = fetch_activity(&run).await;
        let schedule = load_schedule(&run)?;
        let id = find_task_entry(&schedule, &self.task)?.task.public_id();
        let mut tasks =
            StatusReport::of(&schedule, &run, RunOwner::of(&run).is_some()).into_all_tasks();
        let task = tasks
            .find(|task| task.id == *id)
            .context("a group has no agent; name one of its items")?;
        let mut remarks = VecDeque::new();
        read_remarks(
            &run,
            id,
            is_command(&schedule, id),
            RECENT_BYTES,
            &mut |remark: TranscriptItem| {
                if remark.kind != TranscriptItemKind::Prompt {
                    remarks.push_back(TranscriptItem {
                        text: text::tail(&remark.text, 4 << 10).into(),
                        ..remark
                    });
                    remarks.drain(..remarks.len().saturating_sub(self.limit.unwrap_or(10)));
                }
            },
        );
        Ok(CaptureResult {
            task: TaskActivity::of(&run, task, &live_activity),
            remarks: remarks.into(),
        })
    }
}

/// Read what a task or the whole run was told, said and did, or find exact words in it
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadTranscript {
    /// The task [default: every task]
    pub task: Option<String>,
    /// Only the lines that hold this text, in any case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub search: Option<String>,
    /// Only the newest so many [default: 200; for a task, 30]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TranscriptLines {
    pub lines: Vec<TranscriptLine>,
    /// How many there are without the limit.
    pub total: usize,
}

#[derive(Serialize, Deserialize)]
pub struct TranscriptLine {
    pub task: TaskId,
    #[serde(flatten)]
    pub remark: TranscriptItem,
}

impl Operation for ReadTranscript {
    const NAME: &str = "transcript";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = TranscriptLines;

    async fn perform(self, context: &OpContext) -> OpResult<TranscriptLines> {
        // An agent pays in tokens for all that it is shown, so it gets less.
        let (default_limit, max_bytes) = match context.caller.own_run() {
            Some(_) => (30, 2 * MAX_LINE_BYTES),
            None => (200, usize::MAX),
        };
        let needle = self.search.map(|text| text.to_lowercase());
        let limit = self.limit.unwrap_or(default_limit).min(100_000);
        let keep_newest = |lines: &mut Vec<TranscriptLine>| {
            lines.sort_by_key(|line| line.remark.at);
            lines.drain(..lines.len().saturating_sub(limit));
        };
        let mut found = TranscriptLines::default();
        read_run(&context.find_run(self.run.as_deref())?, self.task.as_deref(), |task, remark| {
            let texts = match &needle {
                Some(needle) => {
                    remark.text.lines().filter_map(|line| excerpt_around(line, needle)).collect()
                }
                None => vec![text::truncate_middle(&remark.text, max_bytes)],
            };
            found.total += texts.len();
            found
                .lines
                .extend(texts.into_iter().map(|text| TranscriptLine::new(task, &remark, text)));
            if found.lines.len() > 2 * limit + MAX_PENDING_REMARKS {
                keep_newest(&mut found.lines);
            }
        })?;
        keep_newest(&mut found.lines);
        Ok(found)
    }
}

/// The part of a line that holds `needle`, which is in lower case.
fn excerpt_around(line: &str, needle: &str) -> Option<String> {
    let position = line.to_lowercase().find(needle)?;
    let skipped = text::head(
        line,
        if line.len() > MAX_LINE_BYTES { position.saturating_sub(200) } else { 0 },
    );
    Some(text::head(&line[skipped.len()..], MAX_LINE_BYTES).trim().into())
}

impl TranscriptLine {
    fn new(task: &TaskId, remark: &TranscriptItem, text: String) -> Self {
        let TranscriptItem { at, kind, call, status, .. } = remark;
        Self {
            task: task.clone(),
            remark: TranscriptItem {
                at: *at,
                kind: *kind,
                text,
                call: call.clone(),
                status: status.clone(),
            },
        }
    }
}

/// Find the lines of the run's transcripts that best match a question. It calls no model
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct Ask {
    /// In any words
    pub question: String,
    /// Search only this task
    #[arg(long, conflicts_with = "wake")]
    pub task: Option<String>,
    /// Instead, restore this task's session and ask its agent, read-only
    #[arg(long, value_name = "TASK")]
    pub wake: Option<String>,
    /// How many lines [default: 10]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct AskResult {
    /// The matching lines, best first.
    pub matches: Vec<TranscriptLine>,
    /// The agent's answer, for `--wake`.
    pub answer: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Operation for Ask {
    const NAME: &str = "ask";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = AskResult;

    async fn perform(self, context: &OpContext) -> OpResult<AskResult> {
        ensure_valid!(self.question.contains(char::is_alphanumeric), "the question has no words");
        let run = context.find_run(self.run.as_deref())?;
        if let Some(task) = &self.wake {
            context.caller.require(OpAccess::Control).context("only the user can wake a task")?;
            let schedule = load_schedule(&run)?;
            let (answer, usage) = ask_agent(
                &context.project,
                &run,
                &schedule,
                find_task_entry(&schedule, task)?,
                &self.question,
            )
            .await?;
            return Ok(AskResult { answer: Some(answer), usage, ..AskResult::default() });
        }
        let index = SearchIndex::new()?;
        let schedule = load_schedule(&run)?;
        let mut failure = Ok(());
        read_run(&run, self.task.as_deref(), |task, remark| {
            // Most of a prompt is our own wording, the same for every task, so only the task's own lines are indexed.
            let entry = schedule.entry(task).filter(|_| remark.kind == TranscriptItemKind::Prompt);
            let is_task_specific = |line: &&str| {
                entry.is_none_or(|entry| {
                    let mut received = entry
                        .progress
                        .mailbox
                        .delivered
                        .iter()
                        .map(|mail| mail.message.body.as_str());
                    entry.task.spec.action.text().contains(line)
                        || received.any(|body| body.contains(line))
                })
            };
            let lines = remark.text.lines().map(|line| line.trim_start_matches("> ").trim());
            for line in lines.filter(|line| !line.is_empty()).filter(is_task_specific) {
                let indexed =
                    TranscriptLine::new(task, &remark, text::head(line, MAX_LINE_BYTES).into());
                failure = std::mem::replace(&mut failure, Ok(()))
                    .and_then(|()| index.add(line, &indexed));
            }
        })?;
        failure?;
        Ok(AskResult {
            matches: index.search(&self.question, self.limit.unwrap_or(10))?,
            ..AskResult::default()
        })
    }
}

fn read_run(
    run: &RunDir,
    only: Option<&str>,
    mut visit: impl FnMut(&TaskId, TranscriptItem),
) -> OpResult<()> {
    let schedule = load_schedule(run)?;
    let entries: Vec<_> = match only.map(|task| find_task_entry(&schedule, task)).transpose()? {
        Some(entry) if entry.parts.is_some() => {
            [entry].into_iter().chain(schedule.parts_or_self(&entry.task.id)).collect()
        }
        Some(entry) => vec![entry],
        None => schedule.entries().filter(|entry| entry.is_visible()).collect(),
    };
    for task in entries.iter().map(|entry| entry.task.public_id()) {
        read_remarks(run, task, is_command(&schedule, task), u64::MAX, &mut |remark| {
            visit(task, remark)
        });
    }
    Ok(())
}

fn is_command(schedule: &Schedule, task: &TaskId) -> bool {
    schedule.entry(task).is_some_and(|entry| entry.task.is_command())
}
