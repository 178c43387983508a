//! The job of a task with a `run` command: the command runs, and its changes are saved and checked. Each try starts
//! from the base, since a command may not be safe to repeat on its own output.

use std::sync::Arc;

use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::attempt::{ignored_files, reply, rounds, snapshot, verify};
use crate::event::{Receipt, TaskEvent};
use crate::process::StepError;
use crate::progress::AttemptStage;

pub async fn run(attempt: &mut Attempt<'_>, command: &str) -> AttemptResult {
    let start = match attempt.progress.stage {
        AttemptStage::Checks => StartingPoint::for_finished_work(&attempt.progress),
        _ => StartingPoint::Tip,
    };
    worktree_setup::set_up(attempt, start).await?;
    worktree_setup::ensure_referenced_files_exist(attempt)?;
    loop {
        match run_round(attempt, command).await {
            Ok(receipt) => return Ok(AttemptOutcome::Checked(Arc::new(receipt))),
            Err(error) => rounds::retry_after(attempt, error).await?,
        }
        worktree_setup::reset_to_base(attempt).await?;
    }
}

async fn run_round(attempt: &mut Attempt<'_>, command: &str) -> Result<Receipt, AttemptError> {
    if attempt.work_stage() != AttemptStage::Checks {
        take_turn(attempt, command).await?;
    }
    let checked = Box::pin(verify::check_work(attempt)).await;
    checked.map_err(|error| rounds::explain_finding(attempt, error, None))
}

/// Runs the command and snapshots its changes, even if it failed. Its output is the task's reply.
async fn take_turn(attempt: &mut Attempt<'_>, command: &str) -> Result<(), AttemptError> {
    ignored_files::remove_for_turn(attempt).await?;
    attempt.begin_turn(None, attempt.base()).await;
    attempt.report_activity(command);
    let output = run_command(attempt, command).await;
    if let Ok(output) = &output {
        attempt
            .emit(TaskEvent::TurnEnded {
                reply: reply::for_storage(output, reply::MAX_REPLY_BYTES),
            })
            .await;
    }
    snapshot::save(attempt).await?;
    Ok(output.map(drop)?)
}

async fn run_command(attempt: &Attempt<'_>, command: &str) -> Result<String, StepError> {
    let workspace = &attempt.seat.workspace;
    let mut shell =
        attempt.command_shell(attempt.task.spec.dir.as_deref(), attempt.task.is_unconfined())?;
    workspace.isolate_if_tests(&mut shell.launch, command).await?;
    let mut output = shell.run(command, attempt.task.limits.timeout).await;
    if let Err(StepError::Failed(failure)) = &mut output
        && let Some(cause) = workspace.explain_isolation_failure(failure)
    {
        failure.detail += &format!("\n{cause}");
    }
    output
}
