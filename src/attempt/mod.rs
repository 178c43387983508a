//! Runs one task in a seat. `dispatcher`, a worker in `cluster`, and the operation that consults a task's agent call
//! [`run_attempt`].
//!
//! An attempt knows neither the scheduler nor the store. It takes an [`Assignment`], emits events and questions while
//! it runs, and returns its outcome as one last event. Each kind of job has a file in `jobs`, and the other files are
//! the steps that the jobs share.

mod agent_turn;
mod assignment;
mod cost;
mod error_reply;
mod ignored_files;
mod jobs;
mod mail_prompt;
mod markdown;
mod outcome;
mod prompt;
mod reply;
mod rounds;
mod shared_folder;
mod snapshot;
mod state;
mod turn_loop;
mod usage;
mod verify;
mod worktree_setup;

pub use assignment::{Assignment, AttemptContext, Handoff};
pub use cost::CostSource;
pub use snapshot::WorkStore;

use crate::event::{FailureKind, SeatPurpose, TaskEvent};
use crate::git::{MAX_TRIES_BESIDE_GC, Repo};
use crate::plan::TaskAction;
use crate::pool::Seat;
use outcome::{AttemptError, AttemptResult};
use state::Attempt;

/// Runs the assignment in `seat` as far as it can go. Returns the event that says how it ended.
pub async fn run_attempt(
    assignment: &Assignment,
    seat: &mut Seat,
    context: &AttemptContext,
) -> TaskEvent {
    let attempt = &mut Attempt::new(assignment, seat, context);
    let mut tries_left = MAX_TRIES_BESIDE_GC;
    let result = loop {
        let gc = attempt.seat.workspace.factory().repo().map(Repo::watch_gc);
        let result = run_job(attempt).await;
        tries_left -= 1;
        // A gc can prune what a step has just written. The job then goes on from its saved work, as after a resume.
        let has_git_failed = matches!(&result, Err(AttemptError::Fatal(failure))
            if failure.kind == FailureKind::System && failure.message.contains("git"));
        let can_go_on = tries_left > 0 && attempt.progress.unsaved_worktree.is_none();
        if !(has_git_failed && can_go_on && gc.is_some_and(|gc| gc.has_seen_gc())) {
            break result;
        }
    };
    if let Some(failure) = result.as_ref().err().and_then(|error| error.failure_to_log()) {
        context.log.write(&format!("\n=== Ended: {failure}"));
    }
    usage::end_session(attempt).await;
    match result {
        Ok(outcome) => outcome.into_event(&assignment.task),
        Err(error) => error.into_event(attempt),
    }
}

/// Checks out the assignment's `base` in `seat` and runs `setup`, ahead of the task. Returns whether that has worked.
pub async fn prepare_seat(
    assignment: &Assignment,
    seat: &mut Seat,
    context: &AttemptContext,
) -> bool {
    let attempt = &mut Attempt::new(assignment, seat, context);
    worktree_setup::set_up(attempt, worktree_setup::StartingPoint::Tip).await.is_ok()
}

async fn run_job(attempt: &mut Attempt<'_>) -> AttemptResult {
    let assignment = attempt.assignment;
    match (assignment.duty, &assignment.task.spec.action) {
        (SeatPurpose::Work, TaskAction::Run(command)) => jobs::command::run(attempt, command).await,
        (SeatPurpose::Work, _) => jobs::author::run(attempt).await,
        (SeatPurpose::Plan, _) => jobs::plan::run(attempt).await,
        (SeatPurpose::List, _) => jobs::list::run(attempt).await,
        (SeatPurpose::Review, _) => jobs::review::run(attempt).await,
        (SeatPurpose::Recheck, _) => jobs::recheck::run(attempt).await,
        (SeatPurpose::SkipCheck, _) => jobs::skip_check::run(attempt).await,
        (SeatPurpose::Consult, _) => jobs::consult::run(attempt).await,
    }
}
