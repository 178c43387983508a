//! Runs one task in a seat: a turn, a snapshot and the checks, repeated while the author may still fix the findings.
//! `dispatcher`, a worker in `cluster`, and the operation that consults a task's agent call `run_attempt`.
//!
//! An attempt knows neither the scheduler nor the store. It takes an [`Assignment`], emits events and questions while
//! it runs, and returns its outcome as one last event.

mod agent_turn;
mod audit;
mod check_changes_policy;
mod ignored_files;
mod mail_prompt;
mod planner;
mod prompt;
mod prove;
mod reply;
mod review;
mod shared_folder;
mod turn_loop;
mod verify;
mod worktree_setup;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use worktree_setup::{store_snapshot, store_work};

use crate::checks::{Baselines, enter_dir};
use crate::config::{Agents, Permissions, WriteScope};
use crate::event::{
    Action, Changes, Check, CheckFault, CheckKey, CheckStanding, Duty, Event, Failure, FailureKind,
    ItemSource, Message, Oid, Post, Progress, Receipt, Reporter, RunId, Stage, StopSignal, Task,
    TaskEvent, TaskId, Workspace,
};
use crate::git::Repo;
use crate::pool::Seat;
use crate::process::{Launch, Log, Setback, Shell};
use crate::sandbox::{Profile, Role};

/// The input of an attempt. It is serialized when the attempt runs on a worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: Arc<Task>,
    pub duty: Duty,
    /// The branch that the work is for. Empty in a shared folder.
    pub branch: String,
    /// The branches that the work starts from. Empty in a shared folder.
    pub starts_from: Vec<String>,
    /// For a worker, which has no branches: the commit that `starts_from` resolves to.
    pub base: Option<Oid>,
    /// The commit that the run started from.
    #[serde(default)]
    pub untouched_base: Option<Oid>,
    /// Folders that are protected unless the task's `writes` names them.
    pub guarded: Vec<String>,
    pub goal: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub workspace: Workspace,
    pub reruns: u32,
    pub check_standings: Vec<(CheckKey, CheckStanding)>,
    /// The checks of `[merge]` and of other tasks, which its work must not weaken either.
    pub guarded_checks: Vec<Check>,
    pub has_money_budget: bool,
    pub progress: Progress,
    pub handoffs: Vec<Handoff>,
    /// The signals that the task waited for, each with its name and its body.
    pub signals: Vec<(String, String)>,
    /// The latest chat messages.
    pub remarks: Vec<Arc<Message>>,
    /// The user's question, when the task's agent is being consulted.
    pub question: Option<String>,
    /// Some of the tasks that run beside this one.
    pub neighbours: Vec<Arc<Task>>,
    /// In a shared folder: every task that could be changing it at the same time.
    pub sharers: Vec<Arc<Task>>,
}

impl Assignment {
    /// The commits that another machine needs in order to run this assignment.
    pub fn commits(&self) -> Vec<Oid> {
        let Progress { work, conflicted_merge, commits, .. } = &self.progress;
        let work = work.iter().flat_map(|work| [&work.base, &work.commit]);
        let mut all: Vec<_> = self
            .base
            .iter()
            .chain(work)
            .chain(conflicted_merge)
            .chain(commits.last())
            .cloned()
            .collect();
        all.sort();
        all.dedup();
        all
    }
}

/// The results of one task that this task needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handoff {
    pub from: TaskId,
    pub artifacts: Vec<String>,
    pub receipt: Option<Arc<Receipt>>,
}

/// The services and settings that an attempt uses on the machine where it runs.
pub struct Surroundings {
    pub agents: Arc<Agents>,
    pub permissions: Arc<Permissions>,
    /// The sandbox profile for commands in a seat with no agent. `None` in a plan with no agent.
    pub profile: Option<Profile>,
    pub baselines: Rc<Baselines>,
    pub reporter: Reporter,
    pub stop: StopSignal,
    /// The task's mail, as of the latest event that has been stored.
    pub post: tokio::sync::watch::Receiver<Post>,
    pub log: Log,
    pub transcript: Log,
}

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

    async fn command_turn(&mut self, command: &str) -> Result<(), AttemptError> {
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

    async fn run_command(&self, command: &str) -> Result<String, Setback> {
        let workspace = &self.seat.workplace;
        let mut shell = self.command_shell(self.task.dir.as_deref())?;
        workspace.isolate_if_tests(&mut shell.launch, command).await?;
        let mut output = shell.run(command, self.task.timeout).await;
        if let Err(Setback::Failed(failure)) = &mut output
            && let Some(cause) = workspace.checkout_fault(failure)
        {
            failure.detail += &format!("\n{cause}");
        }
        output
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

    /// The shell for a `run` or `for_each` command in the folder `dir`.
    fn command_shell(&self, dir: Option<&str>) -> Result<Shell<'_>, Setback> {
        let mut launch =
            self.launch(Role::Command, self.profile().filter(|_| !self.runs_as_user()))?;
        enter_dir(&mut launch, dir)?;
        Ok(self.context.shell(launch))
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

impl Surroundings {
    fn shell(&self, launch: Launch) -> Shell<'_> {
        Shell { launch, log: &self.log, stop: &self.stop }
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
