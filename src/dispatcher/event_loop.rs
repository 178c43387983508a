//! The loop that drives a run. It executes the scheduler's commands, then waits for a job, a report, a control request,
//! new mail or a deadline, and records what happened. `runner` enters it through [`Dispatcher::drive`].

use anyhow::{Result, anyhow};
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{
    Dispatcher, DispatcherMessage, HEARTBEAT_INTERVAL, mail, permission_requests, run_files_dir,
};
use crate::event::{Event, HaltReason, RunEvent, TaskEvent, TaskHook};
use crate::ids::AgentName;
use crate::job_channel::{JobReport, StopLevel};
use crate::process::{awake_clock, sleep_until_optional};
use crate::schedule::{HookCall, ScheduleCommand, TIME_IS_USED_UP};
use crate::store::FolderWatcher;

impl Dispatcher<'_> {
    /// Runs until the run can end, and returns the event that ends it. No process is left by then.
    pub async fn drive(
        mut self,
        requests: &mut mpsc::Receiver<DispatcherMessage>,
    ) -> Result<RunEvent> {
        let mut pusher = JoinSet::new();
        if let Some(remote) = self.settings.remote.clone() {
            pusher.spawn_local(self.pusher.clone().run(remote));
        }
        self.journal.load_durations();
        let ending = self.run_loop(requests).await;
        self.journal.save_durations();
        pusher.shutdown().await;
        self.jobs.shutdown().await;
        self.stop.0.send_replace(StopLevel::Everything);
        while self.host_learners.join_next().await.is_some() {}
        if let Some(prepared) = self.spare_seat.finished().await {
            self.finish_spare_seat(prepared);
        }
        self.release_workspaces().await;
        ending
    }

    /// Errors are left to the removal of the run's worktrees, which meets them again.
    async fn release_workspaces(&mut self) {
        let merge_workspace = self.merge_queue.as_mut().map(|it| it.workspace.get_mut().release());
        let _ = tokio::join!(
            self.pool.close(),
            self.baselines.close(),
            self.early_checks.close(),
            OptionFuture::from(merge_workspace)
        );
        if let Some(warm) = self.pool.workspace_factory().warm.as_ref()
            && let Err(error) = warm.enforce_limits().await
        {
            tracing::warn!("cannot remove old warm workspaces: {error:#}");
        }
    }

    async fn run_loop(
        &mut self,
        requests: &mut mpsc::Receiver<DispatcherMessage>,
    ) -> Result<RunEvent> {
        self.prepare_new_tasks()?;
        self.start_learning();
        let mut inboxes = FolderWatcher::new(
            &run_files_dir(self.journal.root(), &self.journal.dir().id).join("inbox"),
        );
        self.sync_inbox_files(None)?;
        let mut workers = self.settings.workers.as_ref().map(|workers| workers.cluster.changes());
        loop {
            while let Ok(request) = requests.try_recv() {
                self.handle_message(request)?;
            }
            self.check_deadlines()?;
            self.announce_hosts()?;
            if let Some(ending) = self.execute_commands()? {
                if self.sync_inbox_files(None)? {
                    continue;
                }
                let unused = |task| {
                    Event::warning(format!(
                        "--redo {task} did nothing: the run did not come to that task"
                    ))
                };
                self.journal.record_all(self.settings.redo.iter().map(unused))?;
                return Ok(ending);
            }
            self.start_early_check();
            self.prepare_spare_seat_if_due();
            self.record_worker_changes()?;
            self.record_seats_awaited()?;
            self.recall_queued();
            // In this order, an agent's cooldown that ends in between is noticed by one of the two calls.
            let deadline = self.next_deadline();
            self.pool.wake_next_run();
            tokio::select! {
                Some(request) = requests.recv() => self.handle_message(request)?,
                files = inboxes.changed() => self.sync_inbox_files(files).map(drop)?,
                () = self.pool.wait_for_wakeup() => {}
                Some(_) = OptionFuture::from(workers.as_mut().map(watch::Receiver::changed)) => {}
                Ok(()) = self.early_checks.slow_stack.changed() => {}
                Some(prepared) = self.spare_seat.finished() => self.finish_spare_seat(prepared),
                Some(report) = self.reports.recv() => self.handle_report(report)?,
                (id, answer) = permission_requests::next_to_close(&mut self.permissions) => {
                    self.close_permission(id, answer)?
                }
                Some(finished) = self.jobs.join_next() => {
                    let job_failed = |error| anyhow!("a job of the run failed: {error}");
                    self.finish_job(finished.map_err(job_failed)?)?;
                }
                () = sleep_until_optional(deadline) => {}
            }
        }
    }

    /// Executes commands until there is none. The event that ends the run is returned instead of being recorded.
    fn execute_commands(&mut self) -> Result<Option<RunEvent>> {
        while let Some(mut command) = self.next_command() {
            if let (ScheduleCommand::Land { tasks }, Some(_)) = (&mut command, &self.merge_queue) {
                self.early_checks.narrow_batch(tasks);
            }
            match &command {
                ScheduleCommand::Record(Event::Run(ending @ RunEvent::RunFinished { .. })) => {
                    return Ok(self.jobs.is_empty().then(|| ending.clone()));
                }
                // The merge queue has reported its last task, and its job is about to finish.
                ScheduleCommand::Land { .. }
                | ScheduleCommand::RunFinalCheck
                | ScheduleCommand::Replay
                | ScheduleCommand::MoveBranches
                    if self.merge_queue.is_none() =>
                {
                    break;
                }
                // An early check that was given up is about to end.
                ScheduleCommand::RunFinalCheck if self.early_checks.is_running() => break,
                ScheduleCommand::Start { task, .. } => {
                    if let Some(failed) = self.claim_branch(task) {
                        self.record([failed])?;
                        continue;
                    }
                    self.record(command.event())?;
                }
                ScheduleCommand::Record(Event::Task {
                    task,
                    event: TaskEvent::MailReturned { reason, .. },
                }) => {
                    self.notify_senders(task, reason)?;
                    self.record(command.event())?;
                }
                _ => self.record(command.event())?,
            }
            match command {
                ScheduleCommand::Start { task, agent, duty } => {
                    self.sync_task_inbox(&task)?;
                    self.start_task(&task, agent.as_ref(), duty)
                }
                ScheduleCommand::Land { tasks } => self.start_landing(&tasks),
                ScheduleCommand::RunOnTaskHook { task } => self.start_delivery(&task),
                ScheduleCommand::RunHook(HookCall { task, hook: TaskHook::Feedback, .. }) => {
                    self.start_feedback(&task)
                }
                ScheduleCommand::RunHook(call) => self.start_notification(call),
                ScheduleCommand::RunFinalCheck => self.start_final_check(),
                ScheduleCommand::Replay => self.start_replay(),
                ScheduleCommand::MoveBranches => self.start_moving_branches(),
                ScheduleCommand::Record(Event::Task {
                    task,
                    event: TaskEvent::TaskWaiting { r#for },
                }) => self.prompt_for(&task, &r#for),
                ScheduleCommand::AwaitAgents if !self.handle_no_agent_available()? => break,
                ScheduleCommand::AwaitAgents | ScheduleCommand::Record(_) => {}
            }
        }
        Ok(None)
    }

    fn next_command(&mut self) -> Option<ScheduleCommand> {
        let is_attached = self.journal.view().has_person();
        self.pool.clear_wanted_seats();
        let has_seat = |agent: Option<&AgentName>| {
            let on_workers = self.settings.workers.as_ref().zip(agent);
            self.pool.has_seat(agent)
                || on_workers.is_some_and(|(workers, agent)| {
                    workers.has_seat(agent, self.pool.agent_pool(agent).is_some())
                })
        };
        let schedule = self.journal.schedule();
        // Otherwise the seat of a task on the critical path goes to another, just before its successor is ready.
        let holds_seat =
            self.holds_seat_until.is_some() && schedule.is_first_task_about_to_be_ready();
        schedule.next(|agent| !holds_seat && has_seat(agent), is_attached)
    }

    fn handle_report(&mut self, report: JobReport) -> Result<()> {
        match report {
            JobReport::Event(event, stored) => {
                if let Event::Task {
                    task,
                    event: TaskEvent::TurnEnded { .. } | TaskEvent::TaskLanded { .. },
                } = &event
                {
                    self.sync_task_inbox(task)?;
                }
                if matches!(event, Event::Task { event: TaskEvent::TurnStarted { .. }, .. }) {
                    self.spare_seat.note_turn();
                }
                self.close_abandoned_permissions()?;
                let is_spend_of_turn = matches!(
                    event,
                    Event::Task { event: TaskEvent::UsageReported { is_mid_turn: false, .. }, .. }
                );
                self.record([self.journal.schedule().escalate_if_due(event)])?;
                if is_spend_of_turn && self.settings.remote.is_some() {
                    self.confirm_once_pushed(stored);
                } else {
                    let _ = stored.send(());
                }
            }
            JobReport::Question(question, answer) => self.ask_person(question, answer)?,
            JobReport::Activity(task, activity) => {
                self.journal.view().show_activity(&task, &activity);
                if self.seated.contains_key(&task) {
                    self.settings.live_activity.send_modify(|live_activity| {
                        live_activity.set_activity(&task, Some(&activity))
                    });
                }
            }
        }
        Ok(())
    }

    /// Lets a job go on only when the remote has its event, so that the loss of this machine hides no turn's cost.
    fn confirm_once_pushed(&self, stored: oneshot::Sender<()>) {
        let (pusher, stop) = (self.pusher.clone(), self.stop.1.clone());
        tokio::task::spawn_local(async move {
            stop.run_until(StopLevel::Everything, pusher.push_now()).await;
            let _ = stored.send(());
        });
    }

    fn handle_message(&mut self, message: DispatcherMessage) -> Result<()> {
        match message {
            DispatcherMessage::Halt(halt) => self.halt(halt)?,
            DispatcherMessage::Control(request, by, reply) => {
                drop(reply.send(self.handle_control_request(&request, by)?))
            }
            DispatcherMessage::Identify(temp, reply) => {
                drop(reply.send(self.identity_by_temp_dir(&temp)))
            }
        }
        Ok(())
    }

    pub(super) fn halt(&mut self, halt: HaltReason) -> Result<()> {
        if self.journal.schedule().halt().is_none_or(|current| halt.overrides(current)) {
            self.record([RunEvent::RunStopping { halt }.into()])?;
        }
        Ok(())
    }

    /// Records `events`, then stops the jobs and prompts that the new state no longer allows.
    pub(super) fn record(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let events: Vec<_> = events.into_iter().collect();
        let concerns_mail = events.iter().any(mail::concerns_mail);
        self.journal.record_all(events)?;
        if concerns_mail {
            self.publish_mailboxes();
        }
        self.settings.live_activity.send_modify(|live_activity| live_activity.revision += 1);
        self.pusher.note_new_events();
        self.close_prompts();
        self.early_checks.note_phases(self.journal.schedule());
        for loser in
            self.journal.schedule().losers().map(|entry| entry.task.id.clone()).collect::<Vec<_>>()
        {
            self.cancel_seated(&loser, TaskEvent::TaskCancelled);
        }
        self.stop_turns_over_budget();
        let schedule = self.journal.schedule();
        let level = match schedule.halt() {
            Some(_) => StopLevel::Everything,
            None if schedule.spent_budget().is_some() => StopLevel::Turns,
            None => return Ok(()),
        };
        let seated = self.seated.values().map(|seated| &seated.stop);
        for stop in seated.chain([&self.stop.0, &self.early_checks.stop]) {
            stop.send_modify(|current| *current = level.max(*current));
        }
        Ok(())
    }

    /// Stops the turns of each task whose own budget is used up. The work of a finished turn is still checked.
    pub(super) fn stop_turns_over_budget(&self) {
        let schedule = self.journal.schedule();
        for (task, seated) in &self.seated {
            if schedule.entry(task).and_then(|entry| schedule.spent_task_budget(entry)).is_some() {
                seated.stop.send_modify(|level| *level = StopLevel::Turns.max(*level));
            }
        }
    }

    fn check_deadlines(&mut self) -> Result<()> {
        let now = Instant::now();
        if let Some((_, limit)) = self.settings.stop_at.take_if(|(moment, _)| *moment <= now) {
            self.halt(HaltReason::Pause {
                reason: format!("it reached --stop-after {}", humantime::format_duration(limit)),
            })?;
        }
        if self.time_is_up_at.take_if(|moment| *moment <= now).is_some() {
            self.halt(HaltReason::Pause { reason: TIME_IS_USED_UP.into() })?;
        }
        if self.time_is_up_at.is_some() && self.heartbeat_at <= now {
            self.heartbeat_at = now + HEARTBEAT_INTERVAL;
            self.record([RunEvent::Heartbeat.into()])?;
        }
        self.holds_seat_until.take_if(|until| *until <= now);
        self.pool.stop_idle_processes();
        self.journal.flush_if_due();
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let stop_at = self.settings.stop_at.map(|(moment, _)| moment);
        let wait_ends = self.no_agent_since.map(|since| since + self.settings.wait_quota);
        let wait_ends = wait_ends.filter(|_| self.jobs.is_empty());
        let deadlines = [
            stop_at,
            self.time_is_up_at.map(|end| end.min(self.heartbeat_at)),
            wait_ends.map(awake_clock::Instant::next_reading),
            self.pool.next_deadline(),
            self.holds_seat_until,
            self.spare_seat.deadline(),
            self.journal.flush_due(),
        ];
        deadlines.into_iter().flatten().min()
    }
}
