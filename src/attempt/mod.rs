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

pub use assignment::{Assignment, Handoff, Surroundings};
pub use snapshot::{store_snapshot, store_work};

use crate::event::{CheckFault, Duty, Event, Failure, FailureKind, TaskEvent};
use crate::git::Repo;
use crate::ids::Oid;
use crate::plan::{Action, Changes, ItemSource, Parts, Task, WriteScope};
use crate::pool::Seat;
use crate::process::{Launch, Setback};
use crate::progress::{Progress, Stage};
use crate::sandbox::{Profile, Role};

/// The state of a running attempt. Each file of this module adds the methods for one step.
struct Attempt<'a> {
    assignment: &'a Assignment,
    task: &'a Task,
    scope: WriteScope,
    progress: Progress,
    seat: &'a mut Seat,
    context: &'a Surroundings,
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
pub async fn carry_out(
    assignment: &Assignment,
    seat: &mut Seat,
    context: &Surroundings,
) -> TaskEvent {
    let task = &*assignment.task;
    let is_read_only = assignment.duty != Duty::Work
        || (assignment.workspace.shared && task.changes == Changes::None);
    let scope = if is_read_only {
        WriteScope::nothing()
    } else {
        WriteScope::of(task, &assignment.guarded)
    };
    let progress = match assignment.duty {
        Duty::Review => review::initial_progress(assignment, seat),
        _ => assignment.progress.clone(),
    };
    let has_checks =
        task.checks().next().is_some() || task.prove.is_some() || !progress.owed.is_empty();
    seat.workplace.host_log.clear();
    let mut attempt = Attempt {
        has_checkout: !seat.is_stand_in || has_checks || assignment.duty != Duty::Work,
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
            match attempt.seat.workplace.machines_fault(&fault.failure) {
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
        | AttemptError::Fatal(failure) => match attempt.seat.workplace.machines_fault(&failure) {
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
            Duty::List => return self.list_items().await,
            Duty::Recheck => return self.recheck().await,
            Duty::Work | Duty::Plan => self.ensure_referenced_files_exist()?,
            Duty::Review => {}
            Duty::Consult => {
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
                Duty::Review => self.progress.attempts < review::MAX_PROMPTS,
                _ => self.progress.may_try_again(self.task),
            };
            if !may_try_again || self.seat.workplace.machines_fault(&finding).is_some() {
                return Err(AttemptError::Fatal(finding));
            }
            self.emit(TaskEvent::FindingRaised { failure: finding.clone() }).await;
            if finding.kind == FailureKind::Crash && self.assignment.duty != Duty::Review {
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
            if self.has_mail_needing_turn() && self.progress.stage == Stage::Checks {
                self.progress.stage = Stage::Mail;
            }
            match &self.task.action {
                _ if self.progress.stage == Stage::Checks => break,
                Action::Run(command) if self.assignment.duty == Duty::Work => {
                    self.command_turn(command).await?
                }
                // The author is on another machine, and gets its next turn there.
                _ if self.seat.is_stand_in => return Err(AttemptError::Interrupted(None)),
                _ => self.agent_turn().await?,
            }
        }
        let may_block = !self.task.is_command() && self.assignment.duty != Duty::Review;
        if let Some(question) = reply::blocked_question(&self.progress.reply).filter(|_| may_block)
        {
            return Err(AttemptError::Blocked(question));
        }
        let judged = match self.assignment.duty {
            Duty::Review => self.read_verdict(),
            Duty::Plan => self.read_plan().await,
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
        !self.task.is_command() && matches!(self.assignment.duty, Duty::Work | Duty::Plan)
    }

    fn has_mail_needing_turn(&self) -> bool {
        self.receives_mail() && self.context.post.borrow().needs_a_turn()
    }

    /// Emits the events that start a turn, and a new attempt if one is due.
    async fn begin_turn(&mut self, session: Option<String>) {
        if self.progress.stage == Stage::NewAttempt {
            let attempt = self.progress.attempts + 1;
            let title = if self.assignment.duty == Duty::Review {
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
        let worktree = self.seat.workplace.path().to_owned();
        let base = self.git_base_for_saving().map(|it| it.base);
        self.emit(TaskEvent::TurnStarted { session, worktree, base }).await;
    }

    /// The git base, if changes on disk are to be saved. A planner's or reviewer's changes never are.
    fn git_base_for_saving(&self) -> Option<GitBase> {
        self.git_base.clone().filter(|_| self.assignment.duty == Duty::Work)
    }

    /// Describes how to start a program for this task. With no `profile`, it runs unconfined, as the user.
    fn launch(&self, role: Role, profile: Option<&Profile>) -> anyhow::Result<Launch> {
        self.checker().launch(&self.seat.workplace, Some(self.task.public_id()), role, profile)
    }

    /// The sandbox profile for the task's `setup`, commands and checks. `None` in a plan with no agent.
    fn profile(&self) -> Option<&Profile> {
        self.seat
            .station()
            .map(|agent_pool| &agent_pool.sandbox.commands)
            .or(self.context.profile.as_ref())
    }

    fn runs_as_user(&self) -> bool {
        self.task.is_unconfined() || self.lists_items_on_base()
    }

    /// Whether this is a `for_each` command with no `needs`. It sees no agent's work, so it needs no sandbox.
    fn lists_items_on_base(&self) -> bool {
        let source = self.task.for_each.as_ref().map(|for_each| &for_each.source);
        self.assignment.duty == Duty::List
            && matches!(source, Some(ItemSource::Command(_)))
            && self.task.needs.is_empty()
    }

    /// The event that replaces the task by `parts`.
    fn split_into(&self, parts: Parts) -> TaskEvent {
        TaskEvent::TaskSplit { spec: self.task.parts_spec(), parts: Arc::new(parts) }
    }

    fn report_activity(&self, activity: impl Into<String>) {
        self.context.reporter.activity(&self.task.id, activity);
    }

    /// Applies `event` to the attempt's progress and reports it. Of a reviewer's events only the usage is reported,
    /// because the task's recorded progress is that of its author.
    async fn emit(&mut self, event: TaskEvent) {
        self.progress.apply(&event);
        let event = match event {
            event if self.assignment.duty != Duty::Review => event,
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
        Setback::from(error).into()
    }
}

impl From<Setback> for AttemptError {
    fn from(error: Setback) -> Self {
        match error {
            Setback::Stopped => Self::Interrupted(None),
            Setback::Failed(failure) if failure.is_ours() => Self::Fatal(failure),
            Setback::Failed(failure) => Self::Finding(failure),
        }
    }
}
