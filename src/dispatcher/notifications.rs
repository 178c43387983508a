//! Runs the `on_fail` and `on_wait` hooks of `[deliver]`, which tell a person. The event loop starts those for a task,
//! and `runner` the one for a run that pauses. A failure of either is only a warning.

use super::hook_command::HookCommands;
use super::jobs::JobResult;
use super::{Dispatcher, Journal};
use crate::event::{Event, HaltReason, TaskEvent, TaskHook};
use crate::job_channel::{StopLevel, StopSignal};
use crate::report::{self, Notice};
use crate::schedule::HookCall;
use crate::secrets::Secrets;

impl Dispatcher<'_> {
    pub(super) fn start_notification(&mut self, HookCall { task, hook, request }: HookCall) {
        let (schedule, secrets) = (self.journal.schedule(), &self.settings.secrets);
        let (deliver, run) = (&schedule.plan().deliver, &self.journal.origin().run);
        let entry = schedule.entry(&task).expect("the scheduler has hooks only for its own tasks");
        let commands = if hook == TaskHook::OnFail { &deliver.on_fail } else { &deliver.on_wait };
        // There is nothing to tell if someone has dealt with it in the meantime.
        let commands = report::task_notice(entry, run, request).map(|notice| {
            with_notice(
                HookCommands::for_task(self.journal, entry, commands, secrets),
                &notice,
                secrets,
            )
        });
        let stop = self.stop.1.clone();
        self.jobs.spawn_local(async move {
            let failure = match commands {
                Some(commands) => commands.run(&stop).await,
                None => None,
            };
            JobResult::Other(Event::task(&task, TaskEvent::HookFinished { hook, failure }))
        });
    }
}

/// Runs `on_wait` for a run that pauses with `reason`, unless its tasks or the person know that already. Returns the
/// warning to record if the hook fails.
pub async fn announce_pause(
    journal: &Journal,
    reason: &str,
    secrets: &Secrets,
    halt: impl Future<Output = HaltReason>,
) -> Option<Event> {
    let schedule = journal.schedule();
    let commands = &schedule.plan().deliver.on_wait;
    let is_interrupted = matches!(schedule.halt(), Some(HaltReason::Signal { .. }));
    if commands.is_empty() || is_interrupted || schedule.is_pause_for_tasks(reason) {
        return None;
    }
    let commands = commands.iter().map(|it| it.filled(&schedule.plan().vars, None)).collect();
    let notice = report::pause_notice(&journal.status(), reason);
    let hook = with_notice(HookCommands::for_run(journal, commands, secrets), &notice, secrets);
    let (stop_sender, stop) = StopSignal::channel();
    let mut hook = std::pin::pin!(hook.run(&stop));
    let failure = tokio::select! {
        failure = &mut hook => failure,
        _ = halt => {
            stop_sender.send_replace(StopLevel::Everything);
            hook.await
        }
    };
    failure.map(|failure| Event::warning(format!("`on_wait` failed: {failure}")))
}

fn with_notice(commands: HookCommands, notice: &Notice, secrets: &Secrets) -> HookCommands {
    commands
        .with("STATUS", notice.status)
        .with("REASON", &secrets.redact(&notice.reason))
        .with("NEXT_STEP", &notice.next_step)
}
