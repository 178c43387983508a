//! What every kind of job works with: its assignment, its seat and the task's progress. The jobs pass it to each step.

use std::rc::Rc;

use super::assignment::{Assignment, AttemptContext};
use super::shared_folder;
use crate::checks::{Checker, enter_dir};
use crate::event::{CostGap, Event, Failure, SeatPurpose, TaskEvent};
use crate::git::Repo;
use crate::ids::Oid;
use crate::plan::{Task, WriteScope};
use crate::pool::{AgentPool, Seat};
use crate::process::{LaunchSpec, Shell, StepError};
use crate::progress::{AttemptStage, TaskProgress};
use crate::sandbox::{ProcessRole, SandboxProfile};

/// An assignment that is running in a seat.
pub struct Attempt<'a> {
    pub assignment: &'a Assignment,
    pub task: &'a Task,
    pub context: &'a AttemptContext,
    pub seat: &'a mut Seat,
    /// Follows the events that the attempt emits.
    pub progress: TaskProgress,
    /// `None` in a shared folder, and until the worktree is set up.
    pub git_base: Option<GitBase>,
    /// Whether the work is checked out. A worker's result that has no check to run is audited from its commit alone.
    pub has_checkout: bool,
    /// What the agent's turns have reported instead of a cost, in this attempt or before.
    pub cost_gap: Option<CostGap>,
}

/// The repository that an attempt works in, and the commit that it builds on.
#[derive(Clone)]
pub struct GitBase {
    pub repo: Repo,
    /// The commit that the work starts from.
    pub base: Oid,
}

impl<'a> Attempt<'a> {
    pub fn new(
        assignment: &'a Assignment,
        seat: &'a mut Seat,
        context: &'a AttemptContext,
    ) -> Self {
        let task = &*assignment.task;
        let progress = match assignment.duty {
            SeatPurpose::Review => {
                let reviewer = seat.agent_pool().map(|agent_pool| agent_pool.agent.name.clone());
                assignment.progress.for_reviewer(reviewer)
            }
            _ => assignment.progress.clone(),
        };
        let has_checks = task.checks().next().is_some()
            || task.spec.prove.is_some()
            || !progress.checks.broken.is_empty();
        let has_checkout =
            !seat.is_check_only || has_checks || assignment.duty != SeatPurpose::Work;
        seat.workspace.host_log.clear();
        let cost_gap = assignment.cost_gap;
        Self { assignment, task, context, seat, progress, git_base: None, has_checkout, cost_gap }
    }

    /// Applies `event` to the attempt's progress and reports it. Of a reviewer's events only the usage is reported,
    /// because the task's recorded progress is that of its author.
    pub async fn emit(&mut self, event: TaskEvent) {
        self.progress.apply(&event);
        let event = match event {
            event if self.assignment.duty != SeatPurpose::Review => event,
            TaskEvent::UsageReported { usage, is_mid_turn, .. } => {
                TaskEvent::UsageReported { usage, session_cost_usd: None, is_mid_turn }
            }
            event @ TaskEvent::CostUnknown { .. } => event,
            _ => return,
        };
        self.context.reporter.emit(Event::task(&self.task.id, event)).await;
    }

    /// Emits the events that start a turn, and a new attempt if one is due. `saved_on` is the commit on which the
    /// turn's changes will be saved, if they will be.
    pub async fn begin_turn(&mut self, session: Option<String>, saved_on: Option<Oid>) {
        if self.progress.stage == AttemptStage::NewAttempt {
            let attempt = self.progress.attempts + 1;
            let title = if self.assignment.duty == SeatPurpose::Review {
                "Review".into()
            } else {
                format!("Attempt {attempt}")
            };
            let agent =
                self.progress.agent.iter().map(|agent| format!(", by {agent}")).collect::<String>();
            self.context.log.write(&format!("\n=== {title}{agent}"));
            self.emit(TaskEvent::AttemptStarted { attempt }).await;
        }
        if self.git_base.is_none() && self.progress.watched_since.is_none() {
            self.emit(TaskEvent::WatchStarted { since: shared_folder::start_watch().await }).await;
        }
        let worktree = self.seat.workspace.path().to_owned();
        self.emit(TaskEvent::TurnStarted { session, worktree, base: saved_on }).await;
    }

    pub async fn warn(&self, warning: String) {
        self.context.reporter.emit(Event::warning(warning)).await;
    }

    pub fn report_activity(&self, activity: impl Into<String>) {
        self.context.reporter.report_activity(&self.task.id, activity);
    }

    pub fn redact(&self, failure: Failure) -> Failure {
        let redact = |text: &str| self.context.log.secrets().redact(text).into_owned();
        Failure { message: redact(&failure.message), detail: redact(&failure.detail), ..failure }
    }

    /// The stage from which an author or a command goes on. A turn whose files were never saved is taken again.
    pub fn work_stage(&self) -> AttemptStage {
        let lacks_snapshot = self.git_base.is_some() && self.progress.work.is_none();
        match self.progress.stage {
            AttemptStage::Checks if lacks_snapshot => AttemptStage::Turn,
            stage => stage,
        }
    }

    /// The commit of the saved work. `None` in a shared folder, and before the first snapshot.
    pub fn work_commit(&self) -> Option<Oid> {
        self.progress.work.as_ref().map(|work| work.commit.clone())
    }

    /// The commit that the work starts from. `None` in a shared folder.
    pub fn base(&self) -> Option<Oid> {
        self.git_base.as_ref().map(|it| it.base.clone())
    }

    pub fn agent_pool(&self) -> Rc<AgentPool> {
        self.seat.agent_pool().expect("a task with a prompt has an agent").clone()
    }

    /// Describes how to start a program for this task. With no `profile`, it runs unconfined, as the user.
    pub fn launch(
        &self,
        role: ProcessRole,
        profile: Option<&SandboxProfile>,
    ) -> anyhow::Result<LaunchSpec> {
        self.checker().launch(&self.seat.workspace, Some(self.task.public_id()), role, profile)
    }

    /// The shell for a `run` or `for_each` command in the folder `dir`.
    pub fn command_shell(
        &self,
        dir: Option<&str>,
        runs_as_user: bool,
    ) -> Result<Shell<'_>, StepError> {
        let mut launch =
            self.launch(ProcessRole::Command, self.profile().filter(|_| !runs_as_user))?;
        enter_dir(&mut launch, dir)?;
        Ok(Shell { launch, log: &self.context.log, stop: &self.context.stop })
    }

    /// The sandbox profile for the task's `setup`, commands and checks. `None` in a plan with no agent.
    pub fn profile(&self) -> Option<&SandboxProfile> {
        self.seat
            .agent_pool()
            .map(|agent_pool| &agent_pool.sandbox.command_profile)
            .or(self.context.profile.as_ref())
    }

    pub fn checker(&self) -> Checker<'_> {
        self.checker_with(self.profile())
    }

    /// Like [`Self::checker`], but the result does not borrow the seat, so the caller can still change the seat.
    pub fn checker_with<'p>(&self, profile: Option<&'p SandboxProfile>) -> Checker<'p>
    where
        'a: 'p,
    {
        let assignment = self.assignment;
        Checker {
            run: &assignment.run,
            branch: assignment.branch.clone(),
            base: self.base(),
            workspace_settings: &assignment.workspace,
            untouched_base: assignment.untouched_base.as_ref(),
            profile,
            scope: WriteScope::for_task(self.task, &assignment.guarded),
            reruns: assignment.reruns,
            confirms_in_place: false,
            compares_tests: self.looks_for_changed_checks(),
            baselines: &self.context.baselines,
            log: &self.context.log,
            stop: &self.context.stop,
        }
    }

    /// Whether this attempt looks for changes to the checks. The user's own `run` command may change what it likes,
    /// and a worker's result is compared later, by the run that receives it.
    pub fn looks_for_changed_checks(&self) -> bool {
        self.assignment.duty == SeatPurpose::Work
            && !self.task.is_user_command()
            && self.progress.lease.is_none()
    }
}
