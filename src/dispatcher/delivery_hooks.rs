//! Runs the `on_task` and `on_finish` hooks of `[deliver]`. The event loop starts the first, and `runner` the second.

use std::path::Path;

use anyhow::Result;

use super::hook_command::HookCommands;
use super::jobs::JobResult;
use super::{Dispatcher, Journal};
use crate::event::{Event, HaltReason, RunEvent, RunStatus, TaskEvent};
use crate::ids::TaskId;
use crate::job_channel::{StopLevel, StopSignal};
use crate::report::{self, StatusReport};
use crate::secrets::Secrets;

impl Dispatcher<'_> {
    pub(super) fn start_delivery(&mut self, task: &TaskId) {
        let schedule = self.journal.schedule();
        let entry = schedule.entry(task).expect("the scheduler delivers only its own tasks");
        let (commands, secrets) = (&schedule.plan().deliver.on_task, &self.settings.secrets);
        let receipt = entry.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
        let hook = HookCommands::for_task(self.journal, entry, commands, secrets).with_file(
            "RECEIPT",
            &self.pool.workspace_factory().temp.join("receipt.md"),
            secrets.redact(&receipt).into_owned(),
        );
        let pusher = self.settings.remote.as_ref().map(|_| self.pusher.clone());
        let (task, stop) = (task.clone(), self.stop.1.clone());
        self.jobs.spawn_local(async move {
            // Once a pull request is open, its branch can be merged and deleted, so the next machine must know of it.
            if let Some(pusher) = pusher {
                stop.run_until(StopLevel::Everything, pusher.push_now()).await;
            }
            let failure = hook.run(&stop).await;
            JobResult::Other(Event::task(&task, TaskEvent::DeliveryFinished { failure }))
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
    let schedule = journal.schedule();
    let commands = &schedule.plan().deliver.on_finish;
    let RunEvent::RunFinished { status: status @ (RunStatus::Done | RunStatus::Failed), reason } =
        ending.clone()
    else {
        return Ok(vec![ending.into()]);
    };
    if commands.is_empty()
        || schedule.left_out_count() > 0
        || schedule.rebase().is_some()
        || schedule.on_finish_status() == Some(status)
    {
        return Ok(vec![ending.into()]);
    }
    let summary = report::markdown(&StatusReport { status, reason, ..journal.status() });
    let hook = HookCommands::for_run(journal, Ok(commands.clone()), secrets)
        .with("STATUS", status.name())
        .with_file("SUMMARY", &temp.join("summary.md"), summary);
    let (stop_sender, stop) = StopSignal::channel();
    let mut hook = std::pin::pin!(hook.run(&stop));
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
