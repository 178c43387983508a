//! The event loop: records what happens, and carries out the scheduler's commands.

mod files;
mod jobs;
mod journal;
mod recover;
mod starved;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use files::project_folder;
use jobs::Finished;
pub use journal::{Journal, replay};
pub use recover::{adopt_landings, remove_worktrees, restore_branch, salvage};

use crate::config::Permissions;
use crate::event::{Event, Halt, Report, Reporter, RunEvent, Secrets, Stop, TaskEvent, TaskId};
use crate::land::Lander;
use crate::pool::Pool;
use crate::schedule::{Command, Phase};

/// What holds for one invocation, and is not stored.
pub struct Settings {
    pub permissions: Arc<Permissions>,
    pub secrets: Secrets,
    pub wait_quota: Duration,
    /// When to pause, and the limit as the user gave it.
    pub stop_at: Option<(Instant, Duration)>,
}

/// What `control` asks of a live run.
pub enum Request {
    Halt(Halt),
    CancelTask(TaskId, oneshot::Sender<Result<()>>),
}

pub struct Run<'a> {
    journal: &'a mut Journal,
    pool: Pool,
    settings: Settings,
    reporter: Reporter,
    reports: mpsc::Receiver<Report>,
    jobs: JoinSet<Finished>,
    /// For each task that holds a seat.
    seated: HashMap<TaskId, Seated>,
    /// Absent while it is at work.
    lander: Option<Lander>,
    lander_stop: watch::Sender<Stop>,
    /// Since when no agent has been left to work with.
    starved_since: Option<Instant>,
    time_is_up_at: Option<Instant>,
}

struct Seated {
    stop: watch::Sender<Stop>,
    is_cancelled: bool,
}

impl<'a> Run<'a> {
    pub async fn new(journal: &'a mut Journal, pool: Pool, settings: Settings) -> Result<Self> {
        let (reporter, reports) = Reporter::channel();
        let (lander, lander_stop) = jobs::lander(journal, &pool, &settings, &reporter).await?;
        let schedule = journal.schedule();
        let time_left =
            schedule.plan().budget.time.map(|limit| limit.saturating_sub(schedule.elapsed()));
        Ok(Self {
            journal,
            pool,
            settings,
            reporter,
            reports,
            jobs: JoinSet::new(),
            seated: HashMap::new(),
            lander: Some(lander),
            lander_stop,
            starved_since: None,
            time_is_up_at: time_left.map(|left| Instant::now() + left),
        })
    }

    /// Goes on until the run can end, and gives the event that ends it. No process is left by then.
    pub async fn drive(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<Event> {
        let ending = self.cycle(requests).await;
        self.jobs.shutdown().await;
        self.pool.close().await;
        ending
    }

    async fn cycle(&mut self, requests: &mut mpsc::Receiver<Request>) -> Result<Event> {
        loop {
            while let Ok(request) = requests.try_recv() {
                self.serve(request)?;
            }
            self.watch_clocks()?;
            if let Some(ending) = self.advance()? {
                return Ok(ending);
            }
            let deadline = self.next_deadline();
            tokio::select! {
                Some(request) = requests.recv() => self.serve(request)?,
                Some(report) = self.reports.recv() => self.hear(report)?,
                Some(finished) = self.jobs.join_next() => {
                    self.finish_job(finished.map_err(|error| anyhow!("a job of the run failed: {error}"))?)?;
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    /// Carries out commands until there is none. The last event is handed back, not recorded.
    fn advance(&mut self) -> Result<Option<Event>> {
        while let Some(command) = self.journal.schedule().next(|agent| self.pool.has_seat(agent)) {
            match &command {
                Command::Record(ending @ Event::Run(RunEvent::RunFinished { .. })) => {
                    return Ok(self.jobs.is_empty().then(|| ending.clone()));
                }
                // The lander has settled its last task, and is about to come back.
                Command::Land { .. } | Command::CheckTip if self.lander.is_none() => break,
                _ => self.journal.record_all(command.event())?,
            }
            match command {
                Command::Start { task, agent } => self.start_task(&task, agent.as_ref()),
                Command::Land { tasks } => self.start_landing(&tasks),
                Command::CheckTip => self.start_final_check(),
                Command::AwaitAgents if !self.relieve_starvation()? => break,
                Command::AwaitAgents | Command::Record(_) => {}
            }
        }
        Ok(None)
    }

    fn hear(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Event(event, stored) => {
                self.record([event])?;
                let _ = stored.send(());
            }
            Report::Question(question, answer) => self.journal.view().ask(question, answer),
            Report::Activity(task, activity) => self.journal.view().activity(&task, &activity),
        }
        Ok(())
    }

    fn serve(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Halt(halt) => self.halt(halt)?,
            Request::CancelTask(task, reply) => {
                let phase = self.journal.schedule().entry(&task).map(|entry| entry.phase);
                let allowed = may_cancel(&task, phase);
                match self.seated.get_mut(&task).filter(|_| allowed.is_ok()) {
                    Some(seated) => {
                        seated.is_cancelled = true;
                        seated.stop.send_replace(Stop::Everything);
                    }
                    None if allowed.is_ok() => {
                        self.record([Event::task(&task, TaskEvent::TaskCancelled)])?
                    }
                    None => {}
                }
                let _ = reply.send(allowed);
            }
        }
        Ok(())
    }

    fn halt(&mut self, halt: Halt) -> Result<()> {
        if self.journal.schedule().halt().is_none_or(|current| halt.overrules(current)) {
            self.record([RunEvent::RunStopping { halt }.into()])?;
        }
        Ok(())
    }

    /// Records `events`, and stops what they rule out.
    fn record(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        self.journal.record_all(events)?;
        let schedule = self.journal.schedule();
        let level = match schedule.halt() {
            Some(_) => Stop::Everything,
            None if schedule.spent_budget().is_some() => Stop::Turns,
            None => return Ok(()),
        };
        for stop in self.seated.values().map(|seated| &seated.stop).chain([&self.lander_stop]) {
            stop.send_modify(|current| *current = level.max(*current));
        }
        Ok(())
    }

    fn watch_clocks(&mut self) -> Result<()> {
        let now = Instant::now();
        if let Some((_, limit)) = self.settings.stop_at.take_if(|(moment, _)| *moment <= now) {
            self.halt(Halt::Pause {
                reason: format!("it reached --stop-after {}", humantime::format_duration(limit)),
            })?;
        }
        if self.time_is_up_at.take_if(|moment| *moment <= now).is_some() {
            let reason =
                "the time budget is used up; raise `time` under [budget] in the plan".into();
            self.halt(Halt::Pause { reason })?;
        }
        self.pool.retire_idle();
        self.journal.flush_if_due();
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let stop_at = self.settings.stop_at.map(|(moment, _)| moment);
        let patience_ends = self.starved_since.map(|since| since + self.settings.wait_quota);
        let patience_ends = patience_ends.filter(|_| self.jobs.is_empty());
        let deadlines = [
            stop_at,
            self.time_is_up_at,
            patience_ends,
            self.pool.next_deadline(),
            self.journal.flush_due(),
        ];
        deadlines.into_iter().flatten().min()
    }
}

pub fn may_cancel(task: &TaskId, phase: Option<Phase>) -> Result<()> {
    match phase {
        None => bail!("the run has no task `{task}`\nhint: `orchestrate status` lists its tasks"),
        Some(Phase::Landing) => {
            bail!("task `{task}` is landing, and can no longer be cancelled by itself")
        }
        Some(phase) if phase.is_over() => bail!("task `{task}` has already ended"),
        Some(_) => Ok(()),
    }
}
