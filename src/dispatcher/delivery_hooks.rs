//! Runs the `on_task` and `on_finish` hooks of `[deliver]`. The event loop starts the first, and `runner` the second.
//!
//! They are the user's own commands, and usually hold credentials. So they run in the project's
//! folder, unconfined, and never in a worktree, where an agent could have rewritten a script.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::jobs::JobResult;
use super::{Dispatcher, Journal};
use crate::checks::command_env;
use crate::event::{Event, Failure, FailureKind, HaltReason, RunEvent, RunStatus, TaskEvent};
use crate::ids::TaskId;
use crate::job_channel::{StopLevel, StopSignal};
use crate::process::{LaunchSpec, Log, ProcessOrigin, Shell, StepError};
use crate::report::{self, StatusReport};
use crate::secrets::Secrets;

struct DeliveryHook {
    commands: Vec<String>,
    launch: LaunchSpec,
    /// A file to write first, and its contents.
    file: (PathBuf, String),
    log: Log,
    limit: std::time::Duration,
}

impl DeliveryHook {
    fn new(
        journal: &Journal,
        commands: &[String],
        file: (PathBuf, String),
        env: Vec<(String, OsString)>,
        secrets: &Secrets,
    ) -> Self {
        Self {
            commands: commands.to_vec(),
            launch: LaunchSpec {
                cwd: journal.root().into(),
                env,
                origin: ProcessOrigin::External,
                ..LaunchSpec::default()
            },
            file,
            log: Log::new(journal.dir().delivery_log(), secrets.clone()),
            limit: journal.schedule().plan().merge.timeout,
        }
    }

    async fn run(self, stop: &StopSignal) -> Option<Failure> {
        let running = async {
            std::fs::write(&self.file.0, &self.file.1).map_err(anyhow::Error::from)?;
            let shell = Shell { launch: self.launch, log: &self.log, stop };
            for command in &self.commands {
                shell.run(command, self.limit).await?;
            }
            Ok(())
        };
        running.await.err().map(|error| match error {
            StepError::Failed(failure) => failure,
            StepError::Stopped => {
                Failure::new(FailureKind::System, "the run was stopped; a resume runs it again")
            }
        })
    }
}

impl Dispatcher<'_> {
    pub(super) fn start_delivery(&mut self, task: &TaskId) {
        let schedule = self.journal.schedule();
        let origin = self.journal.origin();
        let entry = schedule.entry(task).expect("the scheduler delivers only its own tasks");
        let receipt = self.pool.workspace_factory().temp.join("receipt.md");
        let base = entry
            .progress
            .work
            .as_ref()
            .map(|work| &work.base)
            .or(origin.git.as_ref().map(|git| &git.base));
        let mut env = command_env(
            &origin.run,
            Some(task),
            &schedule.branch_of(task).unwrap_or_default(),
            base,
        )
        .to_vec();
        let commit = entry.progress.commits.last().map(ToString::to_string).unwrap_or_default();
        let more = [
            ("RECEIPT", receipt.clone().into()),
            ("TITLE", entry.task.commit_subject().into()),
            ("COMMIT", commit.into()),
        ];
        env.extend(more.map(|(name, value)| (format!("ORCHESTRATE_{name}"), value)));

        let text = entry.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
        let hook = DeliveryHook::new(
            self.journal,
            &schedule.plan().deliver.on_task,
            (receipt, text),
            env,
            &self.settings.secrets,
        );
        let (task, stop) = (task.clone(), self.stop.1.clone());
        self.jobs.spawn_local(async move {
            JobResult::Other(Event::task(
                &task,
                TaskEvent::DeliveryFinished { failure: hook.run(&stop).await },
            ))
        });
    }
}

/// Runs `on_finish` if the run has finished, and returns the events that end the run. If the hook fails, so does
/// the run.
pub async fn run_on_finish(
    journal: &Journal,
    ending: RunEvent,
    temp: &Path,
    secrets: &Secrets,
    halt: impl Future<Output = HaltReason>,
) -> Result<Vec<Event>> {
    let (schedule, origin) = (journal.schedule(), journal.origin());
    let commands = &schedule.plan().deliver.on_finish;
    let RunEvent::RunFinished { status: status @ (RunStatus::Done | RunStatus::Failed), reason } =
        ending.clone()
    else {
        return Ok(vec![ending.into()]);
    };
    if commands.is_empty()
        || schedule.left_out_count() > 0
        || schedule.on_finish_status() == Some(status)
    {
        return Ok(vec![ending.into()]);
    }
    let summary = temp.join("summary.md");
    let git = origin.git.as_ref();
    let mut env =
        command_env(&origin.run, None, git.map_or("", |git| &git.branch), git.map(|git| &git.base))
            .to_vec();
    env.extend([
        ("ORCHESTRATE_STATUS".into(), status.name().into()),
        ("ORCHESTRATE_SUMMARY".into(), summary.clone().into()),
    ]);
    let text = report::markdown(&StatusReport { status, reason, ..journal.status() });
    let (stop_sender, stop) = StopSignal::channel();
    let mut hook = std::pin::pin!(
        DeliveryHook::new(journal, commands, (summary, text), env, secrets).run(&stop)
    );
    let failure = tokio::select! {
        failure = &mut hook => failure,
        halt = halt => {
            stop_sender.send_replace(StopLevel::Everything);
            hook.await;
            let reason = Some("`on_finish` was interrupted".into());
            let ending = RunEvent::RunFinished { status: RunStatus::Paused, reason };
            return Ok(vec![RunEvent::RunStopping { halt }.into(), ending.into()]);
        }
    };
    Ok(match failure {
        None => vec![RunEvent::RunDelivered { status }.into(), ending.into()],
        Some(failure) => vec![
            Event::warning(format!("`on_finish` failed: {failure}")),
            RunEvent::RunFinished {
                status: RunStatus::Failed,
                reason: Some("`on_finish` failed".into()),
            }
            .into(),
        ],
    })
}
