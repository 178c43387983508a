//! A task's time in a seat: turn, snapshot and checks, and again while findings may be mended.
//!
//! An attempt knows no scheduler and no store. An [`Assignment`] goes in; events, questions and one
//! last event, its outcome, come out.

mod agent;
mod audit;
mod brief;
mod checks;
mod reply;
mod turn;

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::{Permissions, WriteScope};
use crate::event::{
    Action, Event, Failure, FailureKind, Oid, Progress, Receipt, Reporter, RunId, Stage, Stop,
    StopSignal, Task, TaskEvent, TaskId, Work, Workspace,
};
use crate::git::Repo;
use crate::pool::Seat;
use crate::process::{Launch, Log, Setback, Shell};

/// All that an attempt is told.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub run: RunId,
    pub task: Arc<Task>,
    pub goal: Option<String>,
    pub workspace: Workspace,
    pub reruns: u32,
    pub has_money_budget: bool,
    pub progress: Progress,
    pub handoffs: Vec<Handoff>,
    /// Some of the tasks that run beside this one.
    pub neighbours: Vec<Arc<Task>>,
}

/// What a task that this one needs has left it.
#[derive(Serialize, Deserialize)]
pub struct Handoff {
    pub from: TaskId,
    pub artifacts: Vec<String>,
    pub receipt: Option<Arc<Receipt>>,
}

/// What an attempt uses of the machine that it runs on.
pub struct Surroundings {
    pub permissions: Arc<Permissions>,
    pub reporter: Reporter,
    pub stop: StopSignal,
    pub log: Log,
    pub transcript: Log,
}

struct Attempt<'a> {
    assignment: &'a Assignment,
    task: &'a Task,
    scope: WriteScope,
    progress: Progress,
    seat: &'a mut Seat,
    here: &'a Surroundings,
    repo: Repo,
    /// The commit that the work starts from.
    base: Oid,
    /// The outage that the last reply describes, if that turn did nothing else.
    suspected_outage: Option<FailureKind>,
}

/// Why a round ended with no receipt.
enum Miss {
    /// The author may mend it.
    Finding(Failure),
    /// No further attempt would help.
    Fatal(Failure),
    /// The task gives up its seat: it was stopped, or its agent is not fit to go on.
    Interrupted(Option<Failure>),
    Blocked(String),
}

/// Works on a task until it is ready to land or cannot go on, and gives the event that says which.
pub async fn carry_out(assignment: &Assignment, seat: &mut Seat, here: &Surroundings) -> TaskEvent {
    let repo = seat.workplace.site().repo.clone();
    let tip = match repo.tip(&assignment.run).await {
        Ok(tip) => tip,
        Err(error) => return TaskEvent::TaskFailed { failure: error.into() },
    };
    let (task, progress) = (&*assignment.task, assignment.progress.clone());
    let scope = WriteScope::of(task);
    let mut attempt = Attempt {
        assignment,
        task,
        scope,
        progress,
        seat,
        here,
        repo,
        base: tip,
        suspected_outage: None,
    };
    let outcome = attempt.rounds().await;
    if let Err(Miss::Finding(failure) | Miss::Fatal(failure) | Miss::Interrupted(Some(failure))) =
        &outcome
    {
        here.log.write(&format!("\n=== Ended: {failure}"));
    }
    attempt.leave_session().await;
    match outcome {
        Ok(receipt) => TaskEvent::TaskChecked { receipt: Arc::new(receipt) },
        Err(Miss::Finding(failure) | Miss::Fatal(failure)) => {
            TaskEvent::TaskFailed { failure: attempt.redact(failure) }
        }
        Err(Miss::Interrupted(failure)) => {
            TaskEvent::TaskInterrupted { failure: failure.map(|it| attempt.redact(it)) }
        }
        Err(Miss::Blocked(question)) => TaskEvent::TaskBlocked { question },
    }
}

impl Attempt<'_> {
    async fn rounds(&mut self) -> Result<Receipt, Miss> {
        self.set_up().await?;
        loop {
            let finding = match self.round().await {
                Err(Miss::Finding(failure)) => self.redact(failure),
                outcome => return outcome,
            };
            if let Some(full) = self.seat.workplace.full_disk() {
                return Err(Miss::Interrupted(Some(full)));
            }
            if !self.progress.may_try_again(self.task) {
                return Err(Miss::Fatal(finding));
            }
            self.emit(TaskEvent::FindingRaised { failure: finding.clone() }).await;
            if finding.kind == FailureKind::Crash {
                // The pool decides when the agent restarts, or that the next in the list takes over.
                return Err(Miss::Interrupted(None));
            }
            // The checks' own files are no part of the work.
            self.lay_out_work().await?;
        }
    }

    async fn round(&mut self) -> Result<Receipt, Miss> {
        if self.progress.stage != Stage::Checks {
            match &self.task.action {
                Action::Prompt(_) => self.agent_turn().await?,
                Action::Run(command) => self.command_turn(command).await?,
            }
        }
        if let Some(question) =
            reply::blocked(&self.progress.reply).filter(|_| !self.task.is_command())
        {
            return Err(Miss::Blocked(question));
        }
        let checked = self.check_while_listening().await;
        checked.map_err(|miss| self.unmask_outage(miss))
    }

    /// Resets the seat to the tip, with the task's earlier work on top.
    async fn set_up(&mut self) -> Result<(), Miss> {
        self.here.reporter.activity(&self.task.id, "preparing the worktree");
        let earlier = self.progress.work.clone();
        match &earlier {
            // A finished turn is checked as it stands.
            Some(work) if self.progress.stage == Stage::Checks => self.base = work.base.clone(),
            _ if self.progress.stage == Stage::Checks => self.progress.stage = Stage::Turn,
            _ => {}
        }
        let checkout =
            self.here.stop.unless(Stop::Everything, self.seat.workplace.check_out(&self.base));
        if checkout.await.ok_or(Miss::Interrupted(None))?? {
            self.seat.stop_agent().await;
        }
        self.provision(&self.base.clone()).await.map_err(|miss| match miss {
            Miss::Finding(failure) => Miss::Fatal(Failure { kind: FailureKind::System, ..failure }),
            other => other,
        })?;

        let Some(work) = earlier.filter(|_| self.builds_on_work()) else { return Ok(()) };
        if work.base != self.base {
            let merged = self.repo.merge(&work, &self.base).await?;
            let work = self.store(&merged.tree).await?;
            self.emit(TaskEvent::WorkMerged { work, conflicts: merged.conflicts }).await;
        }
        self.lay_out_work().await
    }

    /// A command runs from a clean start each time, as it may not be safe to repeat.
    fn builds_on_work(&self) -> bool {
        !self.task.is_command() || self.progress.stage == Stage::Checks
    }

    /// Makes the files those that the next turn or check starts from.
    async fn lay_out_work(&mut self) -> Result<(), Miss> {
        let work = self.progress.work.as_ref().filter(|_| self.builds_on_work());
        let files = work.map_or(&self.base, |work| &work.commit);
        let worktree = self.seat.workplace.worktree();
        worktree.check_out(files).await?;
        Ok(worktree.set_head(&self.base, files).await?)
    }

    async fn provision(&mut self, commit: &Oid) -> Result<(), Miss> {
        let shell = Shell { launch: self.launch(), log: &self.here.log, stop: &self.here.stop };
        Ok(self.seat.workplace.provision(&self.assignment.workspace, commit, &shell).await?)
    }

    async fn command_turn(&mut self, command: &str) -> Result<(), Miss> {
        self.begin_turn(None).await;
        self.here.reporter.activity(&self.task.id, command);
        let shell = Shell { launch: self.launch(), log: &self.here.log, stop: &self.here.stop };
        let output = shell.run(command, self.task.timeout).await;
        if let Ok(output) = &output {
            self.emit(TaskEvent::TurnEnded { reply: reply::for_record(output) }).await;
        }
        self.save().await?;
        Ok(output.map(drop)?)
    }

    async fn begin_turn(&mut self, session: Option<String>) {
        if self.progress.stage == Stage::NewAttempt {
            let attempt = self.progress.attempts + 1;
            self.here.log.write(&format!("\n=== Attempt {attempt}"));
            self.emit(TaskEvent::AttemptStarted { attempt }).await;
        }
        let worktree = self.seat.workplace.worktree().path().to_owned();
        self.emit(TaskEvent::TurnStarted { session, worktree, base: self.base.clone() }).await;
    }

    /// Snapshots the worktree to the attempt's ref.
    async fn save(&mut self) -> Result<(), Miss> {
        let worktree = self.seat.workplace.worktree();
        let saving = async {
            worktree.detach(&self.base).await?;
            let work = self.store(&worktree.snapshot().await?).await?;
            anyhow::Ok((work, worktree.changed_submodules().await?))
        };
        let kept = format!("the files are kept in {}", worktree.path().display());
        let (work, submodules) = saving
            .await
            .map_err(|error| error.context(format!("cannot save the work ({kept})")))?;
        if let Some(submodule) = submodules.first() {
            let message = format!(
                "it changed files in the submodule {submodule}, which no commit here can hold; {kept}"
            );
            return Err(Miss::Fatal(Failure::new(FailureKind::Check, message)));
        }
        self.emit(TaskEvent::WorkSaved(work)).await;
        Ok(())
    }

    async fn store(&self, tree: &Oid) -> Result<Work> {
        store_work(
            &self.repo,
            &self.assignment.run,
            &self.task.id,
            &self.progress,
            &self.base,
            tree,
        )
        .await
    }

    /// Starts one of the task's commands.
    fn launch(&self) -> Launch {
        let mut launch = self.seat.workplace.launch(self.seat.writable());
        launch.env.extend(variables(&self.assignment.run, Some(&self.task.id), &self.base));
        launch
    }

    async fn emit(&mut self, event: TaskEvent) {
        self.progress.apply(&event);
        self.here.reporter.emit(Event::task(&self.task.id, event)).await;
    }

    fn redact(&self, failure: Failure) -> Failure {
        let redact = |text: &str| self.here.log.secrets().redact(text).into_owned();
        Failure { message: redact(&failure.message), detail: redact(&failure.detail), ..failure }
    }
}

/// Commits `tree` at the ref of the task's current attempt.
pub async fn store_work(
    repo: &Repo,
    run: &RunId,
    task: &TaskId,
    progress: &Progress,
    base: &Oid,
    tree: &Oid,
) -> Result<Work> {
    let r#ref = run.work_ref(task, progress.attempts);
    // What the ref held before stays reachable, as a second parent.
    let replaced =
        progress.work.as_ref().filter(|work| work.r#ref == r#ref).map(|work| &work.commit);
    let parents: Vec<_> = [base].into_iter().chain(replaced).collect();
    let commit = repo
        .commit(tree, &parents, &format!("Work on {task}, attempt {}\n", progress.attempts))
        .await?;
    repo.set_ref(&r#ref, &commit).await?;
    Ok(Work { base: base.clone(), commit, r#ref })
}

/// What every command of the plan finds in its environment.
pub fn variables(run: &RunId, task: Option<&TaskId>, base: &Oid) -> [(String, OsString); 4] {
    let task = task.map_or("", TaskId::as_str);
    [("RUN", run.as_str()), ("TASK", task), ("BRANCH", &run.branch()), ("BASE", base.as_str())]
        .map(|(name, value)| (format!("ORCHESTRATE_{name}"), value.into()))
}

impl From<anyhow::Error> for Miss {
    fn from(error: anyhow::Error) -> Self {
        Setback::from(error).into()
    }
}

impl From<Setback> for Miss {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Stopped => Self::Interrupted(None),
            Setback::Failed(failure) if failure.is_full_disk() => Self::Interrupted(Some(failure)),
            Setback::Failed(failure) if failure.kind == FailureKind::System => Self::Fatal(failure),
            Setback::Failed(failure) => Self::Finding(failure),
        }
    }
}
