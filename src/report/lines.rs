//! One line for each event that a person wants to hear of.

use anstyle::Style;

use super::{BAD, BOLD, DIM, GOOD, WARY, paint, warning};
use crate::event::{Event, Failure, FailureKind, Halt, Record, RunEvent, TaskEvent, text};
use crate::schedule::{Entry, Schedule};

/// With `is_live`, what the progress display already shows is left out.
pub fn line(record: &Record, schedule: &Schedule, is_live: bool) -> Option<String> {
    match &record.event {
        Event::Run(event) => run_line(event, schedule),
        Event::Task { event: TaskEvent::TaskStarted { .. }, .. } if is_live => None,
        Event::Task { task, event } => {
            let (style, verb, rest) = task_line(event, schedule.entry(task)?)?;
            Some(labelled(style, verb, &format!("{task}{rest}")))
        }
    }
}

fn labelled(style: Style, label: &str, rest: &str) -> String {
    format!("{} {}", paint(style.bold(), format!("{label:>9}")), text::line(rest, 800))
}

fn run_line(event: &RunEvent, schedule: &Schedule) -> Option<String> {
    let origin = schedule.origin()?;
    Some(match event {
        RunEvent::PlanLoaded { plan, .. } => {
            let tasks = text::count(plan.tasks.len(), "task");
            format!(
                "{}: {tasks}, on {} from {}",
                paint(BOLD, format!("Run {}", origin.run)),
                origin.branch,
                origin.base.short()
            )
        }
        RunEvent::Note { text } => labelled(DIM, "note", text),
        RunEvent::Warning { text } => warning(text),
        RunEvent::BranchChecked { commit, result } if !result.passed => {
            labelled(WARY, "red", &format!("{}: `{}` fails", commit.short(), result.command))
        }
        RunEvent::FinalCheckFinished { failure: Some(failure), .. } => {
            labelled(BAD, "red", &format!("the final check: {}", failure.message))
        }
        RunEvent::FinalCheckFinished { commit, checks: checks @ 1.., .. } => labelled(
            GOOD,
            "checked",
            &format!(
                "{} in a clean worktree: {} passed",
                commit.short(),
                text::count(*checks, "check")
            ),
        ),
        RunEvent::RunStopping { halt: Halt::Signal { .. } } => {
            labelled(WARY, "stopping", "and saving the work; Ctrl-C again kills at once")
        }
        RunEvent::RunStopping { .. } => labelled(WARY, "stopping", "and saving the work"),
        _ => return None,
    })
}

fn task_line(event: &TaskEvent, entry: &Entry) -> Option<(Style, &'static str, String)> {
    let because = |failure: &Failure| format!(": {}", failure.message);
    Some(match event {
        TaskEvent::TaskStarted { agent } => {
            let verb = if entry.progress.attempts == 0 { "started" } else { "continued" };
            (
                Style::new(),
                verb,
                agent.as_ref().map(|agent| format!(" on {agent}")).unwrap_or_default(),
            )
        }
        TaskEvent::PermissionDecided { allowed: false, kind, subject, reason } => {
            (WARY, "denied", format!(": {kind} `{}` ({reason})", text::line(subject, 100)))
        }
        TaskEvent::FindingRaised { failure } | TaskEvent::TaskBlamed { failure, .. } => {
            (WARY, "retrying", because(failure))
        }
        TaskEvent::TaskReturned { failure, .. } => (WARY, "repairing", because(failure)),
        TaskEvent::TaskInterrupted { failure: Some(failure) } => {
            let verb = match failure.kind {
                FailureKind::Quota | FailureKind::Overload => "limited",
                _ => "held up",
            };
            (
                WARY,
                verb,
                entry.progress.agent.iter().map(|agent| format!(" on {agent}")).collect::<String>()
                    + &because(failure),
            )
        }
        TaskEvent::WorkLost { .. } => (
            WARY,
            "lost",
            ": its last changes are no longer on disk, so that turn is taken again".into(),
        ),
        TaskEvent::TaskLanded { commit: Some(commit), .. } => {
            (GOOD, "landed", format!(" as {}", commit.short()))
        }
        TaskEvent::TaskLanded { commit: None, .. } => {
            (GOOD, "done", ", with nothing to commit".into())
        }
        TaskEvent::TaskUnlanded { commit } => {
            (WARY, "missing", format!(": the branch no longer holds {}", commit.short()))
        }
        TaskEvent::TaskFailed { failure } => (BAD, "failed", because(failure)),
        TaskEvent::TaskBlocked { question } => (WARY, "blocked", format!(": {question}")),
        TaskEvent::TaskSkipped { need } => (DIM, "skipped", format!(": it needs {need}")),
        TaskEvent::TaskCancelled if entry.progress.attempts > 0 => {
            (WARY, "cancelled", String::new())
        }
        _ => return None,
    })
}
