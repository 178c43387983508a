//! Formats the one-line messages that a run prints as it goes, such as `landed` and `failed`. Called
//! by `terminal_view` for each event.

use anstyle::Style;

use super::style::{BOLD, DIM, GREEN, RED, YELLOW, format_warning, paint};
use super::waiting::{drained_wait_reason, wait_reason_and_next_step};
use crate::event::{
    AgentEffect, CheckFaultCause, Escalation, Event, EventRecord, Failure, HaltReason, RunEvent,
    RunStatus, SeatPurpose, TaskEvent, WaitReason,
};
use crate::ids::{CHAT_INBOX, QUEUE_INBOX, RunId, STREAM_INBOX, USER};
use crate::plan::TaskParts;
use crate::schedule::{Schedule, TaskEntry};
use crate::text;

/// Returns the line for an event, or `None` if it is not worth showing. With `has_progress_bars`,
/// what the bars already show is left out.
pub fn line(record: &EventRecord, schedule: &Schedule, has_progress_bars: bool) -> Option<String> {
    match &record.event {
        Event::Run(event) => run_line(event, schedule),
        Event::Task { event: TaskEvent::TaskStarted { .. }, .. } if has_progress_bars => None,
        Event::Task { task, event } => {
            let (style, verb, rest) =
                task_line(event, schedule.entry_or_removed(task)?, &schedule.origin()?.run)?;
            Some(labelled(style, verb, &format!("{task}{rest}")))
        }
    }
}

/// Whether an event is worth calling a person back to the terminal for.
pub fn rings_bell(record: &EventRecord, schedule: &Schedule) -> bool {
    match &record.event {
        Event::Run(RunEvent::RunFinished { status, .. }) => {
            matches!(status, RunStatus::Failed | RunStatus::Paused)
                && !matches!(schedule.halt(), Some(HaltReason::Signal { .. }))
        }
        Event::Run(_) => false,
        Event::Task { task, event } => match event {
            TaskEvent::TaskFailed { .. } | TaskEvent::TaskBlocked { .. } => {
                schedule.entry(task).is_some_and(|entry| entry.task.parent_race().is_none())
            }
            TaskEvent::TaskWaiting { r#for } => !matches!(r#for, WaitReason::Signal(_)),
            event => matches!(event, TaskEvent::PermissionAsked { .. }),
        },
    }
}

fn labelled(style: Style, label: &str, rest: &str) -> String {
    format!("{} {}", paint(style.bold(), format!("{label:>9}")), text::one_line(rest, 800))
}

fn run_line(event: &RunEvent, schedule: &Schedule) -> Option<String> {
    let origin = schedule.origin()?;
    Some(match event {
        RunEvent::PlanLoaded { plan, .. } => {
            let target = match &origin.git {
                Some(git) if plan.deliver.per_task => {
                    format!("each on a branch from {}", git.base.short())
                }
                Some(git) => format!("on {} from {}", git.branch, git.base.short()),
                None => "in place, with no branch".into(),
            };
            format!(
                "{}: {}, {target}",
                paint(BOLD, format!("Run {}", origin.run)),
                text::count_noun(plan.tasks.len(), "task")
            )
        }
        RunEvent::AgentsAwaited { agents } if !agents.is_empty() => labelled(
            YELLOW,
            "waiting",
            &format!("for a worker that offers {}", text::format_list(agents, 10)),
        ),
        RunEvent::SeatsAwaited { drained, .. } if !drained.is_empty() => {
            labelled(YELLOW, "waiting", &format!("for {}", drained_wait_reason(drained)))
        }
        RunEvent::RebaseStarted(plan) => {
            let commits = text::count_noun(plan.steps.len(), "commit");
            labelled(Style::new(), "rebasing", &format!("{commits} onto {}", plan.onto.short()))
        }
        RunEvent::RebaseFailed { failure } => labelled(RED, "failed", &failure.message),
        RunEvent::RebaseFinished => {
            let (base, kept) = (schedule.working_base()?.short(), origin.run.old_tips_prefix());
            labelled(GREEN, "rebased", &format!("onto {base}; the old tips are kept under {kept}"))
        }
        RunEvent::RebaseAbandoned => labelled(YELLOW, "abandoned", "the unfinished rebase"),
        RunEvent::SignalReceived { name, .. } => labelled(GREEN, "signal", name),
        RunEvent::MailPosted { inbox, message, .. } => {
            let body = text::one_line(&message.text(), 200);
            let from = &message.from;
            let item = message.field("item").unwrap_or(&message.id);
            match inbox.as_str() {
                CHAT_INBOX => labelled(DIM, "chat", &format!("{from}: {body}")),
                STREAM_INBOX => labelled(DIM, "idea", &format!("{from}: {body}")),
                QUEUE_INBOX => {
                    let item = schedule.queue().items().iter().rfind(|it| it.id == item)?;
                    labelled(
                        DIM,
                        "queue",
                        &format!("{} is {}: {}", item.id, item.describe_state(), item.subject),
                    )
                }
                _ => labelled(
                    if inbox == USER { YELLOW } else { DIM },
                    "mail",
                    &format!("{from} to {inbox}: {body}"),
                ),
            }
        }
        RunEvent::Note { text } => labelled(DIM, "note", text),
        RunEvent::Warning { text } => format_warning(text),
        RunEvent::BranchChecked { commit: Some(commit), result } if !result.passed => {
            labelled(YELLOW, "red", &format!("{}: `{}` fails", commit.short(), result.command))
        }
        RunEvent::FinalCheckFinished { failure: Some(failure), .. } => {
            labelled(RED, "red", &format!("the final check: {}", failure.message))
        }
        RunEvent::FinalCheckFinished { commit: Some(commit), checks: checks @ 1.., .. } => {
            labelled(
                GREEN,
                "checked",
                &format!(
                    "{} in a clean worktree: {} passed",
                    commit.short(),
                    text::count_noun(*checks, "check")
                ),
            )
        }
        RunEvent::RunStopping { halt: HaltReason::Signal { .. } } => {
            labelled(YELLOW, "stopping", "and saving the work; Ctrl-C again kills at once")
        }
        RunEvent::RunStopping { .. }
            if schedule.entries().any(|entry| entry.phase().is_active()) =>
        {
            labelled(YELLOW, "stopping", "and saving the work")
        }
        _ => return None,
    })
}

fn task_line(
    event: &TaskEvent,
    entry: &TaskEntry,
    run: &RunId,
) -> Option<(Style, &'static str, String)> {
    let because = |failure: &Failure| format!(": {}", failure.message);
    Some(match event {
        TaskEvent::TaskStarted { agent, duty } => {
            let verb = match duty {
                SeatPurpose::Work if entry.progress.attempts == 0 => "started",
                SeatPurpose::Work => "continued",
                SeatPurpose::Plan => "planning",
                SeatPurpose::Review => "reviewing",
                SeatPurpose::List
                | SeatPurpose::Recheck
                | SeatPurpose::SkipCheck
                | SeatPurpose::Consult => return None,
            };
            (
                Style::new(),
                verb,
                agent
                    .as_ref()
                    .filter(|_| entry.is_visible())
                    .map(|agent| format!(" on {agent}"))
                    .unwrap_or_default(),
            )
        }
        TaskEvent::TaskLeased { worker, .. } => (DIM, "sent", format!(" to worker {worker}")),
        TaskEvent::TaskSplit { parts, .. } => match &**parts {
            TaskParts::Items(items) => {
                (GREEN, "listed", format!(": {}", text::count_noun(items.len(), "item")))
            }
            TaskParts::Planned { tasks, .. } => (
                GREEN,
                "planned",
                format!(": {}", text::format_list(tasks.iter().map(|task| &task.id), 20)),
            ),
        },
        TaskEvent::TaskWaiting { .. } => {
            let (wait, step) = wait_reason_and_next_step(entry, run, true);
            (YELLOW, "waiting", format!(" for {}; to go on: {}", wait?, step?))
        }
        TaskEvent::ReviewFinished { reviewer, objection: None } => {
            (GREEN, "approved", format!(" by {reviewer}"))
        }
        TaskEvent::ReviewFinished { objection: Some(failure), .. }
        | TaskEvent::TaskReopened { failure: Some(failure) } => {
            (YELLOW, "reopened", because(failure))
        }
        TaskEvent::TaskEscalated(Escalation { to, failure, .. }) => {
            (YELLOW, "escalated", format!(" to {}{}", text::format_list(to, 5), because(failure)))
        }
        TaskEvent::TaskRetried => (YELLOW, "reopened", " for fresh attempts".into()),
        TaskEvent::TaskWoken => (YELLOW, "woken", " for a follow-up".into()),
        TaskEvent::RaceWon { .. } => {
            (GREEN, "won", format!(" by {}", entry.progress.agent.as_ref()?))
        }
        TaskEvent::DeliveryFinished { failure: None } => (GREEN, "delivered", String::new()),
        TaskEvent::TaskLanded { commit: None, .. } if entry.duty == SeatPurpose::Recheck => {
            (GREEN, "checked", String::new())
        }
        TaskEvent::TaskSkipped { .. } if !entry.is_visible() => return None,
        TaskEvent::PermissionDecided { allowed: false, kind, subject, reason } => {
            (YELLOW, "denied", format!(": {kind} `{}` ({reason})", text::one_line(subject, 100)))
        }
        TaskEvent::FindingRaised { failure } | TaskEvent::TaskBlamed { failure, .. } => {
            (YELLOW, "retrying", because(failure))
        }
        TaskEvent::ExplanationAsked { failure } => (YELLOW, "returned", because(failure)),
        TaskEvent::CheckFaulted(fault) if fault.cause == CheckFaultCause::RedOnOldBase => {
            (DIM, "moved", " onto what has landed, as a check fails on its old base".into())
        }
        TaskEvent::CheckFaulted(fault) => (YELLOW, "held", because(&fault.failure)),
        TaskEvent::SkipChecked { passed: true, .. } => {
            (GREEN, "unneeded", ": its `skip_if` passes".into())
        }
        TaskEvent::FeedbackReceived { ids } => {
            (YELLOW, "feedback", format!(": {}", text::count_noun(ids.len(), "new comment")))
        }
        TaskEvent::HookFinished { hook, failure: Some(failure) } => {
            (YELLOW, "warning", format!(": `{hook}` failed{}", because(failure)))
        }
        TaskEvent::BranchClosed { is_merged: true } => (GREEN, "merged", String::new()),
        TaskEvent::BranchClosed { .. } => (DIM, "closed", ": its branch has been deleted".into()),
        TaskEvent::TaskDropped => (YELLOW, "dropped", String::new()),
        TaskEvent::TaskReturned { failure, .. } | TaskEvent::ReplayReturned { failure, .. } => {
            (YELLOW, "repairing", because(failure))
        }
        TaskEvent::TaskInterrupted { failure: Some(failure) } => {
            let verb = match failure.kind.policy().agent {
                AgentEffect::Rest => "limited",
                _ => "held up",
            };
            (
                YELLOW,
                verb,
                entry.progress.agent.iter().map(|agent| format!(" on {agent}")).collect::<String>()
                    + &because(failure),
            )
        }
        TaskEvent::WorkLost { .. } => (
            YELLOW,
            "lost",
            ": its last changes are no longer on disk, so that turn is taken again".into(),
        ),
        TaskEvent::TaskLanded { commit: Some(commit), .. } => {
            (GREEN, "landed", format!(" as {}", commit.short()))
        }
        TaskEvent::TaskLanded { commit: None, .. } => (
            GREEN,
            "done",
            if entry.progress.work.is_some() {
                ", with nothing to commit".into()
            } else {
                String::new()
            },
        ),
        TaskEvent::TaskUnlanded { commit } => {
            (YELLOW, "missing", format!(": the branch no longer holds {}", commit.short()))
        }
        TaskEvent::TaskFailed { failure } => (RED, "failed", because(failure)),
        TaskEvent::TaskBlocked { question } => (YELLOW, "blocked", format!(": {question}")),
        TaskEvent::TaskSkipped { need } => (DIM, "skipped", format!(": it needs {need}")),
        TaskEvent::TaskCancelled if entry.progress.attempts > 0 => {
            (YELLOW, "cancelled", String::new())
        }
        _ => return None,
    })
}
