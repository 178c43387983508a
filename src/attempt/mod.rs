//! Runs one task in a seat: a turn, a snapshot and the checks, repeated while the author may still fix the findings.
//! `dispatcher`, a worker in `cluster`, and the operation that consults a task's agent call `run_attempt`.
//!
//! An attempt knows neither the scheduler nor the store. It takes an [`Assignment`], emits events and questions while
//! it runs, and returns its outcome as one last event.

mod agent_turn;
mod assignment;
mod audit;
mod check_changes_policy;
mod command_turn;
mod for_each;
mod ignored_files;
mod mail_prompt;
mod markdown;
mod planner;
mod prompt;
mod prove;
mod reply;
mod review;
mod shared_folder;
mod snapshot;
mod turn_loop;
mod verify;
mod worktree_setup;

use std::sync::Arc;

pub use assignment::{Assignment, AttemptContext, Handoff};
pub use snapshot::{store_snapshot, store_work};

use crate::event::{AgentEffect, CheckFault, Event, Failure, FailureKind, SeatPurpose, TaskEvent};
use crate::git::Repo;
use crate::ids::Oid;
use crate::plan::{ChangesPolicy, ItemSource, Task, TaskAction, TaskParts, WriteScope};
use crate::pool::Seat;
use crate::process::{LaunchSpec, StepError};
use crate::progress::{AttemptStage, TaskProgress};
use crate::sandbox::{Profile, Role};

/// The state of a running attempt. Each file of this module adds the methods for one step.
struct Attempt<'a> {
    assignment: &'a Assignment,
    task: &'a Task,
    scope: WriteScope,
    progress: TaskProgress,
    seat: &'a mut Seat,
    context: &'a AttemptContext,
    /// `None` in a shared folder.
    git_base: Option<GitBase>,
    /// Whether the work is checked out. A worker's result that has no check to run is audited from its commit alone.
    has_checkout: bool,
    /// The outage that the last reply describes, if that turn did nothing else.
    suspected_outage: Option<FailureKind>,
}

/// The repository that an attempt works in, and the commit that it builds on.
#[derive(Clone)]
struct GitBase {
    repo: Repo,
    /// The commit that the work starts from.
    base: Oid,
}

/// Why a round did not succeed.
enum AttemptError {
    /// The work was rejected, and the author may fix it.
    Finding(Failure),
    /// The author must undo or explain its changes to the checks, which costs no retry.
    UnexplainedCheckChanges(Failure),
    /// A check is red, and that may be the plan's fault.
    BrokenCheck(CheckFault),
    /// No further attempt would help.
    Fatal(Failure),
    /// The task gives up its seat, because it was stopped or its agent cannot go on.
    Interrupted(Option<Failure>),
    /// The agent replied `BLOCKED:`, with this question for the person.
    Blocked(String),
}

/// Runs the assignment in `seat` as far as it can go. Returns the event that says how it ended.
pub async fn run_attempt(
    assignment: &Assignment,
    seat: &mut Seat,
    context: &AttemptContext,
) -> TaskEvent {
    let task = &*assignment.task;
    let is_read_only = assignment.duty != SeatPurpose::Work
        || (assignment.workspace.shared && task.spec.changes == ChangesPolicy::None);
    let scope = if is_read_only {
        WriteScope::read_only()
    } else {
        WriteScope::for_task(task, &assignment.guarded)
    };
    let progress = match assignment.duty {
        SeatPurpose::Review => review::initial_progress(assignment, seat),
        _ => assignment.progress.clone(),
    };
    let has_checks = task.checks().next().is_some()
        || task.spec.prove.is_some()
        || !progress.broken_checks.is_empty();
    seat.workspace.host_log.clear();
    let mut attempt = Attempt {
        has_checkout: !seat.is_check_only || has_checks || assignment.duty != SeatPurpose::Work,
        assignment,
        task,
        scope,
        progress,
        seat,
        context,
        git_base: None,
        suspected_outage: None,
    };
    let outcome = attempt.run_rounds().await;
    if let Err(
        AttemptError::Finding(failure)
        | AttemptError::Fatal(failure)
        | AttemptError::Interrupted(Some(failure)),
    ) = &outcome
    {
        context.log.write(&format!("\n=== Ended: {failure}"));
    }
    attempt.end_session().await;
    outcome.unwrap_or_else(|error| match error {
        AttemptError::BrokenCheck(fault) => {
            match attempt.seat.workspace.machine_fault(&fault.failure) {
                Some(machine_failure) => {
                    TaskEvent::TaskInterrupted { failure: Some(machine_failure) }
                }
                None => TaskEvent::CheckFaulted(CheckFault {
                    failure: attempt.redact(fault.failure),
                    ..fault
                }),
            }
        }
        AttemptError::Finding(failure)
        | AttemptError::UnexplainedCheckChanges(failure)
        | AttemptError::Fatal(failure) => match attempt.seat.workspace.machine_fault(&failure) {
            Some(machine_failure) => TaskEvent::TaskInterrupted { failure: Some(machine_failure) },
            None => TaskEvent::TaskFailed { failure: attempt.redact(failure) },
        },
        AttemptError::Interrupted(failure) => {
            TaskEvent::TaskInterrupted { failure: failure.map(|it| attempt.redact(it)) }
        }
        AttemptError::Blocked(question) => TaskEvent::TaskBlocked { question },
    })
}

impl Attempt<'_> {
    /// Prepares the worktree, then repeats rounds until the work passes or no further try is allowed.
    async fn run_rounds(&mut self) -> Result<TaskEvent, AttemptError> {
        self.set_up_worktree().await?;
        match self.assignment.duty {
            SeatPurpose::List => return self.list_items().await,
            SeatPurpose::Recheck => return self.recheck().await,
            SeatPurpose::Work | SeatPurpose::Plan => self.ensure_referenced_files_exist()?,
            SeatPurpose::Review => {}
            SeatPurpose::Consult => {
                self.agent_turn().await?;
                return Ok(TaskEvent::TurnEnded { reply: self.progress.reply.clone() });
            }
        }
        loop {
            let finding = match self.run_round().await {
                Ok(TaskEvent::TaskChecked { .. }) if self.has_mail_needing_turn() => {
                    self.check_out_work().await?;
                    continue;
                }
                Err(AttemptError::UnexplainedCheckChanges(failure)) => {
                    self.emit(TaskEvent::ExplanationAsked { failure: self.redact(failure) }).await;
                    self.check_out_work().await?;
                    continue;
                }
                Err(AttemptError::Finding(failure)) => self.redact(failure),
                outcome => return outcome,
            };
            let may_try_again = match self.assignment.duty {
                SeatPurpose::Review => self.progress.attempts < review::MAX_PROMPTS,
                _ => self.progress.may_fix_finding(self.task),
            };
            if !may_try_again || self.seat.workspace.machine_fault(&finding).is_some() {
                return Err(AttemptError::Fatal(finding));
            }
            self.emit(TaskEvent::FindingRaised { failure: finding.clone() }).await;
            if finding.kind.policy().agent == AgentEffect::Restart
                && self.assignment.duty != SeatPurpose::Review
            {
                // The pool decides when the agent restarts, or that the next in the list takes over.
                return Err(AttemptError::Interrupted(None));
            }
            // Files that the checks wrote are not part of the work.
            self.check_out_work().await?;
        }
    }

    /// Runs turns until one is ready to be judged, and then judges its result.
    async fn run_round(&mut self) -> Result<TaskEvent, AttemptError> {
        loop {
            if self.has_mail_needing_turn() && self.progress.stage == AttemptStage::Checks {
                self.progress.stage = AttemptStage::Mail;
            }
            match &self.task.spec.action {
                _ if self.progress.stage == AttemptStage::Checks => break,
                TaskAction::Run(command) if self.assignment.duty == SeatPurpose::Work => {
                    self.command_turn(command).await?
                }
                // The author is on another machine, and gets its next turn there.
                _ if self.seat.is_check_only => return Err(AttemptError::Interrupted(None)),
                _ => self.agent_turn().await?,
            }
        }
        let may_block = !self.task.is_command() && self.assignment.duty != SeatPurpose::Review;
        if let Some(question) = reply::blocked_question(&self.progress.reply).filter(|_| may_block)
        {
            return Err(AttemptError::Blocked(question));
        }
        let judged = match self.assignment.duty {
            SeatPurpose::Review => self.read_verdict(),
            SeatPurpose::Plan => self.read_plan().await,
            _ => self.check_while_draining_agent().await,
        };
        judged.map_err(|error| match self.reclassify_as_outage(error) {
            AttemptError::Finding(failure) => {
                AttemptError::Finding(self.seat.explain(failure, &self.progress.reply))
            }
            error => error,
        })
    }

    /// Whether the task's mail is delivered to this attempt. It is for the author or planner, never for a reviewer.
    fn receives_mail(&self) -> bool {
        !self.task.is_command()
            && matches!(self.assignment.duty, SeatPurpose::Work | SeatPurpose::Plan)
    }

    fn has_mail_needing_turn(&self) -> bool {
        self.receives_mail() && self.context.mailbox.borrow().needs_turn()
    }

    /// Emits the events that start a turn, and a new attempt if one is due.
    async fn begin_turn(&mut self, session: Option<String>) {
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
        let base = self.git_base_for_saving().map(|it| it.base);
        self.emit(TaskEvent::TurnStarted { session, worktree, base }).await;
    }

    /// The git base, if changes on disk are to be saved. A planner's or reviewer's changes never are.
    fn git_base_for_saving(&self) -> Option<GitBase> {
        self.git_base.clone().filter(|_| self.assignment.duty == SeatPurpose::Work)
    }

    /// Describes how to start a program for this task. With no `profile`, it runs unconfined, as the user.
    fn launch(&self, role: Role, profile: Option<&Profile>) -> anyhow::Result<LaunchSpec> {
        self.checker().launch(&self.seat.workspace, Some(self.task.public_id()), role, profile)
    }

    /// The sandbox profile for the task's `setup`, commands and checks. `None` in a plan with no agent.
    fn profile(&self) -> Option<&Profile> {
        self.seat
            .agent_pool()
            .map(|agent_pool| &agent_pool.sandbox.commands)
            .or(self.context.profile.as_ref())
    }

    fn runs_as_user(&self) -> bool {
        self.task.is_unconfined() || self.lists_items_on_base()
    }

    /// Whether this is a `for_each` command with no `needs`. It sees no agent's work, so it needs no sandbox.
    fn lists_items_on_base(&self) -> bool {
        let source = self.task.for_each.as_ref().map(|for_each| &for_each.source);
        self.assignment.duty == SeatPurpose::List
            && matches!(source, Some(ItemSource::Command(_)))
            && self.task.spec.needs.is_empty()
    }

    /// The event that replaces the task by `parts`.
    fn split_into(&self, parts: TaskParts) -> TaskEvent {
        TaskEvent::TaskSplit { spec: self.task.parts_hash(), parts: Arc::new(parts) }
    }

    fn report_activity(&self, activity: impl Into<String>) {
        self.context.reporter.report_activity(&self.task.id, activity);
    }

    /// Applies `event` to the attempt's progress and reports it. Of a reviewer's events only the usage is reported,
    /// because the task's recorded progress is that of its author.
    async fn emit(&mut self, event: TaskEvent) {
        self.progress.apply(&event);
        let event = match event {
            event if self.assignment.duty != SeatPurpose::Review => event,
            TaskEvent::UsageReported { usage, .. } => {
                TaskEvent::UsageReported { usage, session_cost_usd: None }
            }
            _ => return,
        };
        self.context.reporter.emit(Event::task(&self.task.id, event)).await;
    }

    fn redact(&self, failure: Failure) -> Failure {
        let redact = |text: &str| self.context.log.secrets().redact(text).into_owned();
        Failure { message: redact(&failure.message), detail: redact(&failure.detail), ..failure }
    }
}

impl From<anyhow::Error> for AttemptError {
    fn from(error: anyhow::Error) -> Self {
        StepError::from(error).into()
    }
}

impl From<StepError> for AttemptError {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Stopped => Self::Interrupted(None),
            StepError::Failed(failure) if failure.is_internal() => Self::Fatal(failure),
            StepError::Failed(failure) => Self::Finding(failure),
        }
    }
}
