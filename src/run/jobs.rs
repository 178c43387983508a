//! Starts attempts and landings, and takes in how they ended.

use anyhow::Result;
use tokio::sync::watch;

use super::{Journal, Run, Seated, Settings};
use crate::attempt::{self, Assignment, Handoff, Surroundings};
use crate::event::{
    AgentName, Event, Halt, Reporter, RunEvent, Stop, StopSignal, TaskEvent, TaskId,
};
use crate::land::{Candidate, Lander};
use crate::pool::{Pool, Seat};
use crate::process::Log;
use crate::schedule::{Entry, Phase, Schedule};

const MOST_NEIGHBOURS: usize = 10;

pub enum Finished {
    Attempt { task: TaskId, seat: Box<Seat>, outcome: TaskEvent },
    Lander { lander: Box<Lander>, events: Vec<Event> },
}

pub async fn lander(
    journal: &Journal,
    pool: &Pool,
    settings: &Settings,
    reporter: &Reporter,
) -> Result<(Lander, watch::Sender<Stop>)> {
    let (stopper, stop) = StopSignal::channel();
    let origin = journal.origin();
    let lander = Lander {
        run: origin.run.clone(),
        plan: journal.schedule().plan().clone(),
        base: origin.base.clone(),
        tip: pool.site().repo.tip(&origin.run).await?,
        writable: pool.writable_for_all(),
        workplace: pool.site().workplace(),
        reporter: reporter.clone(),
        stop,
        log: Log::new(journal.dir().merge_log(), settings.secrets.clone()),
        merge_verdict: None,
    };
    Ok((lander, stopper))
}

impl Run<'_> {
    pub(super) fn start_task(&mut self, task: &TaskId, agent: Option<&AgentName>) {
        let mut seat = Box::new(self.pool.grant(agent));
        let assignment = assignment(self.journal.schedule(), task);
        let (stopper, stop) = StopSignal::channel();
        self.seated.insert(task.clone(), Seated { stop: stopper, is_cancelled: false });
        let log = |path| Log::new(path, self.settings.secrets.clone());
        let here = Surroundings {
            permissions: self.settings.permissions.clone(),
            reporter: self.reporter.clone(),
            stop,
            log: log(self.journal.dir().task_log(task)),
            transcript: log(self.journal.dir().transcript(task)),
        };
        self.jobs.spawn_local(async move {
            let outcome = attempt::carry_out(&assignment, &mut seat, &here).await;
            Finished::Attempt { task: assignment.task.id.clone(), seat, outcome }
        });
    }

    pub(super) fn start_landing(&mut self, tasks: &[TaskId]) {
        let batch: Vec<_> = tasks
            .iter()
            .filter_map(|task| self.journal.schedule().entry(task))
            .map(candidate)
            .collect();
        self.start_lander(async move |lander| lander.land(&batch).await);
    }

    pub(super) fn start_final_check(&mut self) {
        let landed = self.journal.schedule().entries().filter(|entry| entry.phase == Phase::Done);
        let landed: Vec<_> = landed.map(candidate).collect();
        self.start_lander(async move |lander| lander.check_tip(&landed).await);
    }

    fn start_lander(&mut self, work: impl AsyncFnOnce(&mut Lander) -> Vec<Event> + 'static) {
        let mut lander = Box::new(self.lander.take().expect("the lander does one thing at a time"));
        self.jobs.spawn_local(async move {
            let events = work(&mut lander).await;
            Finished::Lander { lander, events }
        });
    }

    pub(super) fn finish_job(&mut self, finished: Finished) -> Result<()> {
        let (task, seat, outcome) = match finished {
            Finished::Attempt { task, seat, outcome } => (task, seat, outcome),
            Finished::Lander { lander, events } => {
                self.lander = Some(*lander);
                return self.record(events);
            }
        };
        let is_cancelled = self.seated.remove(&task).is_some_and(|seated| seated.is_cancelled);
        match &outcome {
            TaskEvent::TaskInterrupted { failure: Some(failure) } if failure.is_full_disk() => {
                let reason = format!("the disk is full; free some space. {}", failure.message);
                self.record([RunEvent::RunStopping { halt: Halt::Pause { reason } }.into()])?;
            }
            TaskEvent::TaskInterrupted { .. } => {}
            _ => self.starved_since = None,
        }
        self.record([Event::task(
            &task,
            if is_cancelled { TaskEvent::TaskCancelled } else { outcome },
        )])?;
        // Only now, with the outcome stored, may the worktree be reset for another task.
        let unsaved =
            self.journal.schedule().entry(&task).and_then(|entry| entry.progress.unsaved.as_ref());
        let holds_work = unsaved.is_some_and(|(worktree, _)| seat.workplace.is_at(worktree));
        self.pool.release(*seat, holds_work);
        Ok(())
    }
}

fn assignment(schedule: &Schedule, task: &TaskId) -> Assignment {
    let entry = schedule.entry(task).expect("the scheduler starts only its own tasks");
    let plan = schedule.plan();
    let handoff = |need: &Entry| Handoff {
        from: need.task.id.clone(),
        artifacts: need.task.outputs.clone(),
        receipt: need.progress.receipt.clone(),
    };
    let neighbours =
        schedule.in_hand().filter(|other| other.task.id != *task).take(MOST_NEIGHBOURS);
    Assignment {
        run: schedule.origin().expect("the run has started").run.clone(),
        task: entry.task.clone(),
        goal: plan.goal.clone(),
        workspace: plan.workspace.clone(),
        reruns: plan.merge.reruns,
        has_money_budget: plan.budget.usd.is_some(),
        progress: entry.progress.clone(),
        handoffs: entry
            .task
            .needs
            .iter()
            .filter_map(|need| schedule.entry(need))
            .map(handoff)
            .collect(),
        neighbours: neighbours.map(|other| other.task.clone()).collect(),
    }
}

fn candidate(entry: &Entry) -> Candidate {
    Candidate { task: entry.task.clone(), progress: entry.progress.clone() }
}
