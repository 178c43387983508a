//! Validates the events and outcomes that a worker reports, before `lease` records them. It does no I/O.
//!
//! A worker is not trusted, so nothing that it reports can land work without the run's own checks.

use anyhow::{Result, bail, ensure};

use crate::attempt::Assignment;
use crate::event::{Failure, FailureKind, SavedWork, SeatPurpose, TaskEvent};
use crate::progress::AttemptStage;
use crate::text;

/// Rejects an event that a worker may not send, and replaces the values that the run must choose itself.
pub fn event(event: TaskEvent, assignment: &Assignment, worker: &str) -> Result<TaskEvent> {
    let Assignment { run, task, duty, progress, .. } = assignment;
    let may_report = match duty {
        SeatPurpose::Review => {
            matches!(
                event,
                TaskEvent::UsageReported { .. }
                    | TaskEvent::CostUnknown { .. }
                    | TaskEvent::PermissionDecided { .. }
            )
        }
        _ => {
            event.is_reported_by_attempt()
                && (*duty == SeatPurpose::Work || event.saved_work().is_none())
        }
    };
    ensure!(may_report, "it sent an event that is not a worker's to send");
    let validate_work = |work: SavedWork| {
        let bases = [assignment.base.as_ref(), progress.work.as_ref().map(|earlier| &earlier.base)];
        ensure!(
            bases.contains(&Some(&work.base)),
            "its work starts from a commit that it was not given"
        );
        ensure!(work.commit.is_hash(), "its work names no commit");
        Ok(SavedWork { r#ref: run.work_ref(task.public_id(), progress.ref_number()), ..work })
    };
    Ok(match event {
        TaskEvent::WorkSaved(work) => TaskEvent::WorkSaved(validate_work(work)?),
        TaskEvent::WorkMerged { work, conflicts } => {
            TaskEvent::WorkMerged { work: validate_work(work)?, conflicts }
        }
        TaskEvent::AttemptStarted { .. } => {
            TaskEvent::AttemptStarted { attempt: progress.attempts + 1 }
        }
        // Prefix the worker's name, so that the path is never mistaken for a local one.
        TaskEvent::TurnStarted { session, worktree, base } => TaskEvent::TurnStarted {
            session,
            worktree: format!("{worker}:{}", worktree.display()).into(),
            base,
        },
        TaskEvent::UsageReported { usage, .. } if usage.cost_usd.is_some_and(|cost| cost < 0.0) => {
            bail!("it reported a negative cost")
        }
        // The agents file that the message names is the worker's.
        TaskEvent::CostUnknown { reported, message, .. } => TaskEvent::CostUnknown {
            model: assignment.model.clone(),
            reported,
            message: format!(
                "on worker {worker}: {}",
                text::head(&text::printable(&message), 2000)
            ),
        },
        event => event,
    })
}

/// Returns the outcome to record. It is `None` if the worker claims a success or a broken check, since the run must
/// verify those itself.
pub fn outcome(
    outcome: TaskEvent,
    assignment: &Assignment,
    worker: &str,
) -> Result<Option<TaskEvent>> {
    let Assignment { duty, progress, .. } = assignment;
    let with_worker_name = |failure: Failure| {
        // The worker's full disk is no reason to pause the run.
        let kind = if failure.is_machine_fault() { FailureKind::System } else { failure.kind };
        let prefix =
            if failure.is_internal() || matches!(kind, FailureKind::Config | FailureKind::Budget) {
                format!("on worker {worker}: ")
            } else {
                String::new()
            };
        Failure::new(kind, format!("{prefix}{}", failure.message))
            .with_detail(&failure.detail)
            .with_failing_tests(&failure.failing_tests)
    };
    Ok(Some(match (outcome, duty) {
        (TaskEvent::TaskChecked { .. } | TaskEvent::CheckFaulted(_), SeatPurpose::Work)
        | (TaskEvent::TaskSplit { .. }, SeatPurpose::Plan) => {
            let is_saved = *duty == SeatPurpose::Plan
                || (progress.work.is_some() && progress.unsaved_worktree.is_none());
            ensure!(
                progress.stage == AttemptStage::Checks && is_saved,
                "it claimed a result that it has not sent"
            );
            return Ok(None);
        }
        (verdict @ TaskEvent::ReviewFinished { .. }, SeatPurpose::Review) => verdict,
        (TaskEvent::TaskBlocked { question }, SeatPurpose::Work | SeatPurpose::Plan) => {
            TaskEvent::TaskBlocked { question: text::truncate_middle(&question, 16 << 10) }
        }
        (TaskEvent::TaskFailed { failure }, _) => {
            TaskEvent::TaskFailed { failure: with_worker_name(failure) }
        }
        (TaskEvent::TaskInterrupted { failure }, _) => {
            TaskEvent::TaskInterrupted { failure: failure.map(with_worker_name) }
        }
        _ => bail!("it sent an outcome that is not a worker's to send"),
    }))
}
