//! The job of running a task's `skip_if` on the tip, with no agent.

use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::event::{Failure, FailureKind};
use crate::process::CommandPurpose;

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    let task = attempt.task;
    let command = task.gates.skip_if.as_ref().expect("only a task with `skip_if` has this job");
    worktree_setup::set_up(attempt, StartingPoint::Tip).await?;
    attempt.report_activity(format!("skip_if: {command}"));
    let mut shell = attempt.command_shell(task.spec.dir.as_deref(), task.is_unconfined())?;
    attempt.seat.workspace.isolate_if_tests(&mut shell.launch, command).await?;
    let outcome = shell.execute(command, CommandPurpose::Check, task.limits.timeout).await?;
    let passed = match outcome.failure {
        // Such a command says nothing about the task, and would have every task paid for.
        Some(failure) if !outcome.missing_programs.is_empty() => {
            let message = format!("`skip_if` cannot run: {}", failure.message);
            return Err(AttemptError::Fatal(Failure {
                kind: FailureKind::Config,
                message,
                ..failure
            }));
        }
        Some(_) => false,
        // A task's outputs must be there, whatever the command says.
        None => task.spec.outputs.iter().all(|path| worktree_setup::is_on_disk(attempt, path)),
    };
    Ok(AttemptOutcome::SkipChecked { command: command.clone(), passed, base: attempt.base() })
}
