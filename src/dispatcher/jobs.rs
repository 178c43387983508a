//! Starts attempts, landings and the final check as background jobs for the event loop, and records their outcomes.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::Instant;

use super::assignment::{
    build_assignment, build_branch_moves, build_candidate, build_replay_batch,
};
use super::{Dispatcher, DispatcherSettings, Journal, SEAT_HOLD, SeatedTask};
use crate::attempt::{self, Assignment, AttemptContext};
use crate::checks::Baselines;
use crate::cluster::Lease;
use crate::event::{
    Event, Failure, FailureKind, FailureResponse, HaltReason, RunEvent, SeatPurpose, TaskEvent,
};
use crate::ids::{AgentName, TaskId};
use crate::job_channel::{Reporter, StopLevel, StopSignal};
use crate::merge_queue::{MergeQueue, RunBranch};
use crate::pool::{Pool, Seat};
use crate::process::Log;
use crate::progress::{PassedLists, TaskMailbox};
use crate::sandbox::SandboxProfile;
use crate::schedule::{TaskEntry, TaskPhase};
use crate::workspace::Reuse;

/// What a background job returns to the event loop.
pub enum JobResult {
    /// `seat` is `None` for an attempt on a worker, whose seat has been released already.
    Attempt {
        task: TaskId,
        seat: Option<Box<Seat>>,
        outcome: TaskEvent,
    },
    MergeQueue {
        merge_queue: Box<MergeQueue>,
        events: Vec<Event>,
    },
    /// Holds the copy of the merge queue that the check has used.
    EarlyCheck(Box<MergeQueue>),
    Other(Event),
    /// What the `feedback` command has printed for a task.
    Feedback {
        task: TaskId,
        output: Result<String, Failure>,
    },
}

enum SeatLocation {
    Local(Box<Seat>),
    Worker(Lease),
}

pub async fn new_merge_queue(
    journal: &Journal,
    pool: &Pool,
    settings: &DispatcherSettings,
    baselines: Rc<Baselines>,
    reporter: &Reporter,
    stop: &StopSignal,
) -> Result<MergeQueue> {
    let origin = journal.origin();
    let schedule = journal.schedule();
    let branch = schedule.landing_branch(None).zip(schedule.working_base());
    let run_branch = match pool.workspace_factory().repo().zip(branch) {
        Some((repo, (name, base))) => {
            let tip = repo.require_branch_tip(&name).await?;
            Some(RunBranch { repo: repo.clone(), name, base: base.clone(), tip })
        }
        None => None,
    };
    Ok(MergeQueue {
        run: origin.run.clone(),
        plan: journal.schedule().plan().clone(),
        run_branch,
        profile: None,
        workspace: pool.workspace_factory().new_workspace(Reuse::TasksWork).into(),
        baselines,
        compares_tests: true,
        remote: settings.remote.clone(),
        reporter: reporter.clone(),
        stop: stop.clone(),
        log: Log::new(journal.dir().merge_log(), settings.secrets.clone()),
        last_merge_verify: None,
        passed_tips: HashSet::new(),
        failed_landings: 0,
        passed_lists: PassedLists::default(),
        machine_key: Rc::default(),
        is_serial: pool.is_serial() || pool.workspace_factory().check_limit.size() == 1,
        slow_stack: watch::Sender::default(),
    })
}

impl Dispatcher<'_> {
    pub(super) fn start_task(
        &mut self,
        task: &TaskId,
        agent: Option<&AgentName>,
        duty: SeatPurpose,
    ) {
        let mut assignment = build_assignment(self.journal.schedule(), task, duty);
        assignment.guarded = self.pool.guarded_folders();
        let location = match self.lease_for(&assignment, agent) {
            Some(lease) => SeatLocation::Worker(lease),
            None => SeatLocation::Local(Box::new(self.pool.grant(agent))),
        };
        let (stop_sender, stop) = StopSignal::channel();
        let (mailbox_sender, mailbox) = watch::channel(assignment.progress.mailbox.clone());
        let temp = match &location {
            SeatLocation::Local(seat) => Some(seat.workspace.temp().into()),
            SeatLocation::Worker(_) => None,
        };
        let agent = agent.cloned();
        let seated = SeatedTask {
            stop: stop_sender,
            mailbox: mailbox_sender,
            cancellation: None,
            agent,
            duty,
            temp,
        };
        self.seated.insert(task.clone(), seated);
        self.stop_turns_over_budget();
        let mut context = self.attempt_context(&assignment, stop, mailbox);
        let mut seat = match location {
            SeatLocation::Worker(lease) => {
                return self.start_on_worker(lease, assignment, context);
            }
            SeatLocation::Local(seat) => seat,
        };
        context.place = self.pool.lendable_place(&seat);
        // Nothing may run beside a serial run's task, and hosts can be learned in a shared folder only while it is
        // untouched. In both cases, the attempt waits until the hosts are learned.
        let learns_first = self.pool.is_serial() || assignment.workspace.shared;
        let hosts = self.pool.workspace_factory().sandbox.learned_hosts.clone();
        self.jobs.spawn_local(async move {
            if learns_first {
                context.stop.run_until(StopLevel::Everything, hosts.wait_for_learning(None)).await;
            }
            let outcome = attempt::run_attempt(&assignment, &mut seat, &context).await;
            JobResult::Attempt { task: assignment.task.id.clone(), seat: Some(seat), outcome }
        });
    }

    pub(super) fn attempt_context(
        &self,
        assignment: &Assignment,
        stop: StopSignal,
        mailbox: watch::Receiver<TaskMailbox>,
    ) -> AttemptContext {
        let log = |path| Log::new(path, self.settings.secrets.clone());
        let (dir, task) = (self.journal.dir(), assignment.task.public_id());
        AttemptContext {
            place: None,
            agents: self.settings.agents.clone(),
            permissions: self.settings.permissions.clone(),
            profile: self.profile_for_all(),
            baselines: self.baselines.clone(),
            reporter: self.reporter.clone(),
            stop,
            mailbox,
            log: log(dir.task_log(task)),
            transcript: log(dir.transcript(task)),
        }
    }

    /// Stops a task if it holds a seat, so that it ends with `ending`. Returns whether it holds one.
    pub(super) fn cancel_seated(&mut self, task: &TaskId, ending: TaskEvent) -> bool {
        let Some(seated) = self.seated.get_mut(task) else { return false };
        seated.cancellation = Some(ending);
        seated.stop.send_replace(StopLevel::Everything);
        true
    }

    pub(super) fn start_landing(&mut self, tasks: &[TaskId]) {
        let schedule = self.journal.schedule();
        let batch: Vec<_> = tasks
            .iter()
            .filter_map(|task| schedule.entry(task))
            .map(|entry| build_candidate(schedule, entry))
            .collect();
        let early_result = self.early_checks.take_result();
        self.start_merge_queue_job(async move |merge_queue| {
            if let Some(early_result) = early_result {
                merge_queue.adopt(early_result).await;
            }
            merge_queue.land(&batch).await
        });
    }

    pub(super) fn start_final_check(&mut self) {
        let schedule = self.journal.schedule();
        let is_landed = |entry: &&TaskEntry| {
            entry.phase() == TaskPhase::Done
                && entry.is_visible()
                && entry.task.for_each.is_none()
                && schedule.is_in_this_round(entry)
        };
        let landed: Vec<_> = schedule
            .entries()
            .filter(is_landed)
            .map(|entry| build_candidate(schedule, entry))
            .collect();
        self.start_merge_queue_job(async move |merge_queue| {
            merge_queue.run_final_check(&landed).await
        });
    }

    pub(super) fn start_replay(&mut self) {
        let schedule = self.journal.schedule();
        let batch = build_replay_batch(schedule, schedule.rebase().expect("a rebase has begun"));
        self.start_merge_queue_job(async move |merge_queue| merge_queue.replay(&batch).await);
    }

    pub(super) fn start_moving_branches(&mut self) {
        let schedule = self.journal.schedule();
        let moves = build_branch_moves(schedule, schedule.rebase().expect("a rebase has begun"));
        self.start_merge_queue_job(async move |merge_queue| {
            merge_queue.move_branches(&moves).await
        });
    }

    fn start_merge_queue_job(
        &mut self,
        work: impl AsyncFnOnce(&mut MergeQueue) -> Vec<Event> + 'static,
    ) {
        let mut merge_queue =
            Box::new(self.merge_queue.take().expect("the merge queue does one thing at a time"));
        merge_queue.profile = self.profile_for_all();
        merge_queue.passed_lists.clone_from(self.journal.schedule().passed_lists());
        self.jobs.spawn_local(async move {
            let events = work(&mut merge_queue).await;
            JobResult::MergeQueue { merge_queue, events }
        });
    }

    /// The sandbox profile for commands that run on the work of all the run's authors.
    pub(super) fn profile_for_all(&self) -> Option<SandboxProfile> {
        self.pool
            .merged_check_profile(self.journal.schedule().authors().iter(), &self.settings.agents)
    }

    /// A task that gave up its seat because its own budget allows no further turn has failed.
    fn fail_if_stopped_for_budget(&self, task: &TaskId, outcome: TaskEvent) -> TaskEvent {
        let schedule = self.journal.schedule();
        let spent = schedule.entry(task).and_then(|entry| schedule.spent_task_budget(entry));
        match (outcome, spent) {
            (TaskEvent::TaskInterrupted { failure: None }, Some(failure))
                if schedule.halt().is_none() =>
            {
                TaskEvent::TaskFailed { failure }
            }
            (outcome, _) => outcome,
        }
    }

    pub(super) fn finish_job(&mut self, finished: JobResult) -> Result<()> {
        let (task, seat, outcome) = match finished {
            JobResult::Attempt { task, seat, outcome } => (task, seat, outcome),
            JobResult::MergeQueue { merge_queue, events } => {
                self.early_checks.note_tip(merge_queue.tip());
                self.merge_queue = Some(*merge_queue);
                let schedule = self.journal.schedule();
                let events: Vec<_> =
                    events.into_iter().map(|event| schedule.escalate_if_due(event)).collect();
                return self.record(events);
            }
            JobResult::EarlyCheck(merge_queue) => {
                self.early_checks.merge_queue = Some(merge_queue);
                return Ok(());
            }
            JobResult::Other(event) => return self.record([event]),
            JobResult::Feedback { task, output } => return self.finish_feedback(&task, output),
        };
        self.sync_task_inbox(&task)?;
        self.settings
            .live_activity
            .send_modify(|live_activity| live_activity.set_activity(&task, None));
        let cancellation = self.seated.remove(&task).and_then(|seated| seated.cancellation);
        let outcome = self.fail_if_stopped_for_budget(&task, outcome);
        match &outcome {
            TaskEvent::TaskInterrupted { failure: Some(failure) }
                if failure.kind.policy().response == FailureResponse::PauseRun =>
            {
                let reason = match failure.kind {
                    FailureKind::FullNats => failure.message.clone(),
                    _ => format!("this machine needs attention: {}", failure.message),
                };
                self.halt(HaltReason::Pause { reason })?;
            }
            TaskEvent::TaskInterrupted { .. }
                if !seat.as_ref().is_some_and(|seat| seat.made_progress) => {}
            _ => self.no_agent_since = None,
        }
        if matches!(outcome, TaskEvent::TaskChecked { .. }) {
            self.holds_seat_until = Some(Instant::now() + SEAT_HOLD);
        }
        match cancellation.unwrap_or(outcome) {
            TaskEvent::TaskSplit { spec, parts } => {
                self.record(super::splits::split_events(
                    self.journal.schedule(),
                    &task,
                    spec,
                    &parts,
                ))?;
                self.prepare_new_tasks()?;
                self.start_learning();
                if self.settings.is_plan_only {
                    self.record([RunEvent::RunStopping {
                        halt: HaltReason::Pause { reason: "the plan is written".into() },
                    }
                    .into()])?;
                }
            }
            TaskEvent::TaskFailed { failure } => {
                self.record(super::splits::failure_events(self.journal.schedule(), &task, failure))?
            }
            outcome => self.record([Event::task(&task, outcome)])?,
        }
        let Some(seat) = seat else { return Ok(()) };
        // Only now, with the outcome stored, may the worktree be reset for another task.
        let unsaved = self
            .journal
            .schedule()
            .entry(&task)
            .and_then(|entry| entry.progress.unsaved_worktree.as_ref());
        let holds_work = unsaved.is_some_and(|worktree| seat.workspace.is_at(&worktree.path));
        self.pool.release(*seat, holds_work);
        Ok(())
    }
}
