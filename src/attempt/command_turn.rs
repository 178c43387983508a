//! Runs the turn of a task that has a `run` command and no agent, for the attempt's main loop.

use super::{Attempt, AttemptError, reply};
use crate::checks::enter_dir;
use crate::event::TaskEvent;
use crate::process::{Shell, StepError};
use crate::sandbox::Role;

impl Attempt<'_> {
    /// Runs the command and snapshots its changes, even if it failed. Its output is the task's reply.
    pub(super) async fn command_turn(&mut self, command: &str) -> Result<(), AttemptError> {
        self.prepare_turn().await?;
        self.begin_turn(None).await;
        self.report_activity(command);
        let output = self.run_command(command).await;
        if let Ok(output) = &output {
            self.emit(TaskEvent::TurnEnded {
                reply: reply::for_storage(output, reply::MAX_REPLY_BYTES),
            })
            .await;
        }
        self.save_snapshot().await?;
        Ok(output.map(drop)?)
    }

    async fn run_command(&self, command: &str) -> Result<String, StepError> {
        let workspace = &self.seat.workspace;
        let mut shell = self.command_shell(self.task.spec.dir.as_deref())?;
        workspace.isolate_if_tests(&mut shell.launch, command).await?;
        let mut output = shell.run(command, self.task.limits.timeout).await;
        if let Err(StepError::Failed(failure)) = &mut output
            && let Some(cause) = workspace.explain_isolation_failure(failure)
        {
            failure.detail += &format!("\n{cause}");
        }
        output
    }

    /// The shell for a `run` or `for_each` command in the folder `dir`.
    pub(super) fn command_shell(&self, dir: Option<&str>) -> Result<Shell<'_>, StepError> {
        let mut launch =
            self.launch(Role::Command, self.profile().filter(|_| !self.runs_as_user()))?;
        enter_dir(&mut launch, dir)?;
        Ok(self.context.shell(launch))
    }
}
