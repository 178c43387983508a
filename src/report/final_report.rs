//! The report that `cli` prints when a run ends, and for `status`: the table of tasks, what went
//! wrong, and the commands to try next.

use std::collections::BTreeSet;
use std::path::Path;

use anstyle::Style;

use super::agent_rows::ESTIMATE_NOTE;
use super::failure_causes::FailureCause;
use super::failure_excerpt::failure_excerpt;
use super::format::{escalation_line, format_cost, format_seconds, queue_item_line, usage_cells};
use super::left_aside::left_aside;
use super::status::StatusReport;
use super::style::{BOLD, DIM, GREEN, RED, YELLOW, format_warning, paint};
use super::table::table;
use super::task_status::{TaskState, TaskStatus};
use super::waiting::RequestStatus;
use crate::event::{RunStatus, Usage};
use crate::schedule::RequestKind;
use crate::text;

/// In a plan with more tasks than this, those that are done, skipped or yet to start are only counted.
const MAX_ROWS: usize = 60;
const MAX_EXPLAINED_TASKS: usize = 20;
const MAX_DETAIL_LINES: usize = 12;
/// How many of its tasks, and of its tests, a cause of failure names.
const MAX_NAMES: usize = 10;

pub fn final_report(status: &StatusReport) -> String {
    let waiting = status
        .tasks
        .iter()
        .filter(|it| matches!(it.status, TaskState::Blocked | TaskState::Waiting));
    let mut sections = vec![task_table(status)];
    sections.extend(agent_table(status));
    sections.extend(time_spent(status));
    sections.extend(escalations(status));
    sections.extend(failures(status));
    sections.extend(waiting.take(MAX_EXPLAINED_TASKS).map(explain));
    sections.extend(final_failure(status));
    sections.extend(status.tasks.iter().filter_map(changed_checks).take(MAX_EXPLAINED_TASKS));
    sections.extend(open_questions(status));
    sections.extend(open_items(status));
    sections.extend(warnings(status));
    sections
        .extend(Some(text::printable(&left_aside(status).join("\n"))).filter(|it| !it.is_empty()));
    sections.push(outcome_line(status));
    sections.extend(next_steps(status));
    sections.join("\n\n")
}

fn task_table(status: &StatusReport) -> String {
    let is_notable = |task: &&TaskStatus| {
        status.tasks.len() <= MAX_ROWS
            || !matches!(task.status, TaskState::Done | TaskState::Pending | TaskState::Skipped)
    };
    let heading = ["task", "status", "agent", "attempts", "time", "tokens", "cost"]
        .map(|title| paint(DIM, title));
    let mut rows = vec![heading.to_vec()];
    let mut listed: Vec<_> = status.tasks.iter().filter(is_notable).collect();
    if status.tasks.len() > MAX_ROWS {
        listed.sort_by_key(|task| task.status != TaskState::Failed);
    }
    let unlisted = listed.len().saturating_sub(MAX_ROWS);
    rows.extend(listed.into_iter().take(MAX_ROWS).map(|task| {
        let style = match task.status {
            TaskState::Done => GREEN,
            TaskState::Failed => RED,
            TaskState::Blocked | TaskState::Waiting | TaskState::Cancelled | TaskState::Dropped => {
                YELLOW
            }
            _ => Style::new(),
        };
        let unchecked = if task.unchecked && task.status == TaskState::Done {
            paint(YELLOW, ", unchecked")
        } else {
            String::new()
        };
        let started = |cell: String| if task.attempts > 0 { cell } else { "-".into() };
        let mut row = vec![
            task.short_name(),
            paint(style, task.status.name()) + &unchecked,
            task.agent.as_ref().map_or("-".into(), |agent| {
                let worker_suffix =
                    task.worker.as_ref().map(|worker| format!("@{}", text::one_line(worker, 20)));
                text::one_line(agent.as_str(), 20) + &worker_suffix.unwrap_or_default()
            }),
            started(task.attempts.to_string()),
            started(format_seconds(task.seconds)),
        ];
        row.extend(usage_cells(task.usage));
        row
    }));
    if unlisted > 0 {
        let mut row = vec![String::new(); heading.len()];
        row[0] = format!("and {unlisted} more");
        rows.push(row);
    }
    if status.tasks.len() > MAX_ROWS || status.usage != Usage::default() {
        let all = format!("all {}", text::count_noun(status.tasks.len(), "task"));
        let total =
            [all, String::new(), String::new(), String::new(), format_seconds(status.seconds)];
        rows.push(
            total
                .into_iter()
                .chain(usage_cells(status.usage))
                .map(|cell| paint(BOLD, cell))
                .collect(),
        );
    }
    table(&rows, 3)
}

fn agent_table(status: &StatusReport) -> Option<String> {
    let heading = ["agent", "tasks", "landed", "first time", "tokens", "cost", "per landed"];
    let mut rows = vec![heading.map(|title| paint(DIM, title)).to_vec()];
    rows.extend(status.agents.iter().map(|agent| agent.cells().to_vec()));
    let note = status.usage.cost_is_estimate.then(|| format!("\n{}", paint(DIM, ESTIMATE_NOTE)));
    (!status.agents.is_empty()).then(|| table(&rows, 1) + &note.unwrap_or_default())
}

fn escalations(status: &StatusReport) -> Option<String> {
    let mut all = status
        .tasks
        .iter()
        .flat_map(|task| task.escalations.iter().map(|it| escalation_line(&task.id, it)));
    let mut lines: Vec<_> =
        all.by_ref().take(MAX_EXPLAINED_TASKS).map(|line| format!("  {line}")).collect();
    if let more @ 1.. = all.count() {
        lines.push(format!("  and {more} more, in `orchestrate status --json`"));
    }
    (!lines.is_empty()).then(|| format!("{}\n{}", paint(BOLD, "Escalated:"), lines.join("\n")))
}

fn time_spent(status: &StatusReport) -> Option<String> {
    let lines =
        status.spent.lines().into_iter().chain(budget_line(status)).chain(estimate_line(status));
    let lines: Vec<_> =
        lines.map(|(label, text)| format!("{} {text}", paint(DIM, label))).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn budget_line(status: &StatusReport) -> Option<(&'static str, String)> {
    let (budget, usage) = (&status.budget, status.usage);
    let [tokens, cost] = usage_cells(usage);
    let parts = [
        budget.usd.map(|limit| format!("{cost} of {}", format_cost(Some(limit), false))),
        budget.tokens.map(|limit| format!("{tokens} of {limit} tokens")),
        budget
            .seconds
            .map(|it| format!("{} of {}", format_seconds(status.seconds), format_seconds(it))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| ("Budget:", parts.join(", ")))
}

fn estimate_line(status: &StatusReport) -> Option<(&'static str, String)> {
    let left = status.estimate.as_ref()?;
    let cost = left.cost_usd.map(|usd| format!(" and {}", format_cost(Some(usd), false)));
    let line = format!(
        "about {}{} for {}, judging by the {} done",
        format_seconds(left.seconds),
        cost.unwrap_or_default(),
        text::count_noun(left.tasks_left, "task"),
        left.tasks_done
    );
    Some(("Left:", line))
}

/// A section for each cause of failure, the commonest first.
fn failures(status: &StatusReport) -> Vec<String> {
    let causes = &status.failures[..status.failures.len().min(MAX_EXPLAINED_TASKS)];
    let section = |cause: &FailureCause| {
        let first = status.tasks.iter().find(|task| task.id == cause.tasks[0])?;
        Some(if cause.tasks.len() == 1 {
            explain(first)
        } else {
            shared_cause(status, cause, first)
        })
    };
    let mut sections: Vec<_> = causes.iter().filter_map(section).collect();
    let explained: usize = causes.iter().map(|cause| cause.tasks.len()).sum();
    if let more @ 1.. = status.count(TaskState::Failed) - explained {
        sections
            .push(format!("{more} more failed for other causes, in `orchestrate status --json`"));
    }
    sections
}

fn shared_cause(status: &StatusReport, cause: &FailureCause, first: &TaskStatus) -> String {
    let heading = format!("{} tasks failed with the same cause:", cause.tasks.len());
    let names = text::printable(&text::format_list(&cause.tasks, MAX_NAMES));
    let mut lines = vec![format!("{} {names}", paint(RED.bold(), heading)), explain(first)];
    if !cause.failing_tests.is_empty() {
        let tests = text::format_list(&cause.failing_tests, MAX_NAMES);
        lines.push(format!("  failing tests: {}", text::printable(&tests)));
    }
    let [run, like] = [status.id.as_str(), first.id.as_str()].map(text::shell_quote);
    lines.push(text::printable(&format!("  retry them: orchestrate retry {run} --like {like}")));
    lines.join("\n")
}

fn explain(task: &TaskStatus) -> String {
    let (style, verb) = match task.status {
        TaskState::Blocked => (YELLOW, "is blocked:"),
        TaskState::Waiting => (YELLOW, "waits for"),
        _ => (RED, "failed:"),
    };
    let reason = task.error.as_ref().or(task.waiting_for.as_ref()).map_or("", String::as_str);
    let lead = paint(style.bold(), format!("{} {verb}", text::one_line(task.id.as_str(), 200)));
    let mut lines = Vec::new();
    // What a person is asked to allow is never shortened.
    for RequestStatus { request, next_step } in &task.requests {
        lines.push(match request.kind {
            RequestKind::Permission => {
                format!("{lead} permission to {}", request.text_with_margin())
            }
            RequestKind::Approval => format!("{lead} {reason}: {}", request.text_with_margin()),
            _ => with_error_lines(lead.clone(), reason),
        });
        lines.push(format!("  next: {}", text::printable(next_step)));
    }
    if lines.is_empty() {
        lines.push(with_error_lines(lead, reason));
    }
    lines.extend(task.log.iter().map(|log| format!("  log:  {}", relative_path(log))));
    lines.extend(task.r#ref.iter().map(|work| format!("  work: {work}")));
    lines.join("\n")
}

fn changed_checks(task: &TaskStatus) -> Option<String> {
    let lines = task.changed_checks.as_ref()?.lines().join("\n");
    let heading = format!("{} changed its checks:", text::one_line(task.id.as_str(), 200));
    Some(format!(
        "{}\n{}",
        paint(YELLOW.bold(), heading),
        text::prefix_lines("  ", &text::printable(&lines))
    ))
}

fn final_failure(status: &StatusReport) -> Option<String> {
    let check = status.final_check.as_ref()?;
    let message = with_error_lines(
        paint(RED.bold(), "The final check failed:"),
        &check.failure.as_ref()?.to_string(),
    );
    Some(format!("{message}\n  log:  {}", relative_path(&check.log)))
}

/// Formats `lead` and the first line of `error`, followed by those of its other lines that say most.
fn with_error_lines(lead: String, error: &str) -> String {
    let error = text::printable(error);
    let (message, detail) = error.split_once('\n').unwrap_or((&error, ""));
    let is_short = detail.lines().count() <= MAX_DETAIL_LINES;
    let detail = if is_short { detail.into() } else { failure_excerpt(detail) };
    detail.lines().fold(format!("{lead} {message}"), |all, line| {
        format!("{all}\n  {} {}", paint(DIM, "|"), text::head(line, 400))
    })
}

fn open_questions(status: &StatusReport) -> Option<String> {
    let questions = status
        .tasks
        .iter()
        .flat_map(|task| task.open_questions.iter().map(move |question| (&task.id, question)));
    let mut lines: Vec<_> = questions
        .map(|(task, question)| text::printable(&format!("  {task}: {question}")))
        .collect();
    if lines.len() > MAX_ROWS {
        let more = lines.split_off(MAX_ROWS).len();
        lines.push(format!("  and {more} more, in `orchestrate status --json`"));
    }
    (!lines.is_empty()).then(|| format!("{}\n{}", paint(BOLD, "Open questions:"), lines.join("\n")))
}

fn open_items(status: &StatusReport) -> Option<String> {
    let mut lines: Vec<_> =
        status.queue.iter().take(MAX_ROWS).map(|it| format!("  {}", queue_item_line(it))).collect();
    if let Some(more @ 1..) = status.queue.len().checked_sub(MAX_ROWS) {
        lines.push(format!("  and {more} more, in `orchestrate queue list`"));
    }
    (!lines.is_empty())
        .then(|| format!("{}\n{}", paint(BOLD, "Still in the queue:"), lines.join("\n")))
}

fn warnings(status: &StatusReport) -> Option<String> {
    let mut lines: Vec<_> = status
        .warnings
        .iter()
        .map(|text| format_warning(&text::truncate_middle(text, 2000)))
        .collect();
    if status.left_out > 0 {
        let tasks = text::count_noun(status.left_out, "task");
        lines.push(format_warning(&format!(
            "this is a sample: --limit left out {tasks}; \
             run it again without --limit to do the rest"
        )));
    }
    let unpriced = status.agents.iter().filter(|row| row.usage.cost_usd.is_none());
    let names = text::format_list(unpriced.map(|row| &row.agent), 10);
    if status.usage.cost_usd.is_some() && !names.is_empty() {
        lines.push(format_warning(&format!(
            "the total cost leaves out {names}, which reported no cost"
        )));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn outcome_line(status: &StatusReport) -> String {
    let landed = format!(
        "{} of {} done",
        status.count(TaskState::Done),
        text::count_noun(status.tasks.len(), "task")
    );
    let check = match status.final_check.as_ref().filter(|check| check.failure.is_none()) {
        Some(check) if check.checks > 0 && status.base.is_some() && status.branch.is_none() => {
            "; each branch passed its checks"
        }
        Some(check) if check.checks > 0 => "; the final check passed",
        Some(_) if status.count(TaskState::Done) == 0 => "",
        Some(_) => "; the plan has no final check",
        None => "",
    };
    let (style, state) = match status.status {
        RunStatus::Done => (GREEN, "is done"),
        RunStatus::Running => (Style::new(), "is running"),
        RunStatus::Paused => (YELLOW, "is paused"),
        RunStatus::Failed => (RED, "failed"),
        RunStatus::Cancelled => (RED, "was cancelled"),
    };
    let subject = status.round.map_or("Run".into(), |round| format!("Round {round} of"));
    let dropped = match status.count(TaskState::Dropped) {
        0 => String::new(),
        count => format!(", {count} dropped"),
    };
    let headline = paint(style.bold(), format!("{subject} {} {state}", status.id));
    let headline = format!("{headline} ({landed}{dropped}{check})");
    match status.reason.as_ref().filter(|_| status.status == RunStatus::Paused) {
        Some(reason) => {
            format!("{headline}:\n{}", text::prefix_lines("  ", &text::printable(reason)))
        }
        None => headline,
    }
}

fn next_steps(status: &StatusReport) -> Option<String> {
    let id = text::shell_quote(status.id.as_str());
    let final_check_failed =
        status.final_check.as_ref().is_some_and(|check| check.failure.is_some());
    let mut steps = Vec::new();
    let has_commits =
        status.rebase.is_none() && status.tasks.iter().any(|task| task.commit.is_some());
    if let Some(base) = status.base.as_ref().filter(|_| has_commits) {
        match status.branch.as_deref().map(text::shell_quote) {
            Some(branch) => {
                steps.push(("inspect:", format!("git log --stat {}..{branch}", base.short())));
                let may_merge = !final_check_failed && status.status != RunStatus::Running;
                steps.extend(may_merge.then(|| ("merge:", format!("git merge {branch}"))));
            }
            None => {
                steps.push(("branches:", format!("git branch --list {}", branch_patterns(status))))
            }
        }
    }
    if status.moved_base.is_some() && status.status != RunStatus::Running {
        steps.push(("rebase:", format!("orchestrate rebase {id}")));
    }
    let has = |state| status.count(state) > 0;
    let retry =
        if has(TaskState::Failed) && status.status != RunStatus::Paused { " --retry" } else { "" };
    let rerun = match status.is_from_prompt {
        // Its plan file would keep the old flags.
        true => "give the same prompt or goal again".into(),
        false => text::printable(status.rerun_command.as_deref().unwrap_or_default()),
    };
    let has_error = |start: &str| {
        status.tasks.iter().filter_map(|task| task.error.as_ref()).any(|it| it.starts_with(start))
    };
    match status.status {
        RunStatus::Failed | RunStatus::Paused | RunStatus::Cancelled if status.rebase.is_some() => {
            steps.push(("continue:", format!("orchestrate rebase {id}")));
            steps.push(("or give up:", format!("orchestrate rebase {id} --abort")));
        }
        // Suggest a new `run`, since `resume` would keep the plan's broken check.
        RunStatus::Paused if status.has_broken_check => {
            steps.push(("fix the check, then:", rerun));
            if let Some(branch) = status.branch.as_deref().map(text::shell_quote) {
                steps.push((
                    "or fix the project:",
                    format!("commit the fix to {branch}, and run the same"),
                ));
            }
        }
        RunStatus::Failed if has_error("the setup ") => {
            steps.push(("fix `setup`, then:", rerun));
            steps.push(("or retry as it is:", format!("orchestrate resume {id} --retry")));
        }
        RunStatus::Failed if has(TaskState::Failed) || has(TaskState::Cancelled) => {
            steps.extend(
                has_error("agent `").then(|| ("test the agent:", "orchestrate doctor".into())),
            );
            steps.push(("retry:", format!("orchestrate resume {id} --retry")));
            let label =
                if status.is_from_prompt { "or change the settings:" } else { "or edit the plan:" };
            steps.push((label, rerun));
            steps.push(("or give one up:", format!("orchestrate cancel {id} TASK --drop")));
        }
        RunStatus::Failed if final_check_failed => steps
            .push(("fix:", format!("commit a fix to the branch, then: orchestrate resume {id}"))),
        RunStatus::Failed | RunStatus::Paused | RunStatus::Cancelled => {
            steps.push(("continue:", format!("orchestrate resume {id}{retry}")))
        }
        RunStatus::Running if has(TaskState::Failed) => {
            steps.push(("retry:", format!("orchestrate retry {id}")));
        }
        RunStatus::Done | RunStatus::Running => {}
    }
    let rows: Vec<_> = steps
        .into_iter()
        .map(|(label, command)| vec![format!("  {}", paint(DIM, label)), command])
        .collect();
    (!rows.is_empty()).then(|| table(&rows, usize::MAX))
}

/// Patterns that match the tasks' own branches: for each, what comes before the last `/` of its name.
fn branch_patterns(status: &StatusReport) -> String {
    let pattern = |branch: &String| match branch.rsplit_once('/') {
        Some((folder, _)) => text::shell_quote(&format!("{folder}/*")),
        None => text::shell_quote(branch),
    };
    let patterns: BTreeSet<_> =
        status.tasks.iter().flat_map(|task| &task.branch).map(pattern).collect();
    Vec::from_iter(patterns.into_iter().take(MAX_EXPLAINED_TASKS)).join(" ")
}

/// Formats a path relative to the current folder, if it lies within that.
fn relative_path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    text::printable(&path.strip_prefix(here).unwrap_or(path).to_string_lossy())
}
