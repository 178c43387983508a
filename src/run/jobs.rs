//! Starts attempts and landings, and takes in how they ended.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::{Journal, Run, Seated, Settings};
use crate::attempt::{self, Assignment, Handoff, Surroundings};
use crate::event::{
    AgentName, Duty, Event, Halt, Reporter, RunEvent, Stop, StopSignal, Task, TaskEvent, TaskId,
};
use crate::land::{Candidate, Lander, Line};
use crate::pool::{Pool, Seat};
use crate::process::Log;
use crate::remote::Lease;
use crate::schedule::{Entry, Phase, Schedule};

const MOST_NEIGHBOURS: usize = 10;

pub enum Finished {
    /// A seat on a worker has been given back already.
    Attempt {
        task: TaskId,
        seat: Option<Box<Seat>>,
        outcome: TaskEvent,
    },
    Lander {
        lander: Box<Lander>,
        events: Vec<Event>,
    },
    Other(Event),
}

enum Place {
    Here(Box<Seat>),
    Worker(Lease),
}

pub async fn lander(
    journal: &Journal,
    pool: &Pool,
    settings: &Settings,
    reporter: &Reporter,
    stop: &StopSignal,
) -> Result<Lander> {
    let origin = journal.origin();
    let line = match pool.site().repo().zip(origin.git.as_ref()) {
        Some((repo, git)) => Some(Line {
            repo: repo.clone(),
            base: git.base.clone(),
            tip: repo.tip(&git.branch).await?,
        }),
        None => None,
    };
    Ok(Lander {
        run: origin.run.clone(),
        plan: journal.schedule().plan().clone(),
        line,
        writable: None,
        workplace: pool.site().workplace(),
        remote: settings.remote.clone(),
        reporter: reporter.clone(),
        stop: stop.clone(),
        log: Log::new(journal.dir().merge_log(), settings.secrets.clone()),
        merge_verdict: None,
        green_tips: HashSet::new(),
    })
}

impl Run<'_> {
    pub(super) fn start_task(&mut self, task: &TaskId, agent: Option<&AgentName>, duty: Duty) {
        let mut assignment = assignment(self.journal.schedule(), task, duty);
        assignment.guarded = self.pool.guarded_folders();
        let place = match self.lease_for(&assignment, agent) {
            Some(lease) => Place::Worker(lease),
            None => Place::Here(Box::new(self.pool.grant(agent))),
        };
        let (stopper, stop) = StopSignal::channel();
        let (postman, post) = tokio::sync::watch::channel(assignment.progress.post.clone());
        let temp = match &place {
            Place::Here(seat) => Some(seat.workplace.temp().into()),
            Place::Worker(_) => None,
        };
        let agent = agent.cloned();
        let seated =
            Seated { stop: stopper, post: postman, is_cancelled: false, agent, duty, temp };
        self.seated.insert(task.clone(), seated);
        let log = |path| Log::new(path, self.settings.secrets.clone());
        let (dir, id) = (self.journal.dir(), assignment.task.public_id());
        let here = Surroundings {
            agents: self.settings.agents.clone(),
            permissions: self.settings.permissions.clone(),
            writable: self.writable_for_all(),
            reporter: self.reporter.clone(),
            stop,
            post,
            log: log(dir.task_log(id)),
            transcript: log(dir.transcript(id)),
        };
        let mut seat = match place {
            Place::Worker(lease) => return self.start_elsewhere(lease, assignment, here),
            Place::Here(seat) => seat,
        };
        self.jobs.spawn_local(async move {
            let outcome = attempt::carry_out(&assignment, &mut seat, &here).await;
            Finished::Attempt { task: assignment.task.id.clone(), seat: Some(seat), outcome }
        });
    }

    /// Says whether the task holds a seat.
    pub(super) fn cancel_seated(&mut self, task: &TaskId) -> bool {
        let Some(seated) = self.seated.get_mut(task) else { return false };
        seated.is_cancelled = true;
        seated.stop.send_replace(Stop::Everything);
        true
    }

    pub(super) fn start_landing(&mut self, tasks: &[TaskId]) {
        let schedule = self.journal.schedule();
        let batch: Vec<_> = tasks
            .iter()
            .filter_map(|task| schedule.entry(task))
            .map(|entry| candidate(schedule, entry))
            .collect();
        self.start_lander(async move |lander| lander.land(&batch).await);
    }

    pub(super) fn start_final_check(&mut self) {
        let schedule = self.journal.schedule();
        let is_landed = |entry: &&Entry| {
            entry.phase == Phase::Done && entry.is_visible() && entry.task.for_each.is_none()
        };
        let landed: Vec<_> =
            schedule.entries().filter(is_landed).map(|entry| candidate(schedule, entry)).collect();
        self.start_lander(async move |lander| lander.check_tip(&landed).await);
    }

    fn start_lander(&mut self, work: impl AsyncFnOnce(&mut Lander) -> Vec<Event> + 'static) {
        let mut lander = Box::new(self.lander.take().expect("the lander does one thing at a time"));
        lander.writable = self.writable_for_all();
        self.jobs.spawn_local(async move {
            let events = work(&mut lander).await;
            Finished::Lander { lander, events }
        });
    }

    fn writable_for_all(&self) -> Option<Vec<PathBuf>> {
        self.pool.writable_for_all(self.journal.schedule().authors().iter(), &self.settings.agents)
    }

    pub(super) fn finish_job(&mut self, finished: Finished) -> Result<()> {
        let (task, seat, outcome) = match finished {
            Finished::Attempt { task, seat, outcome } => (task, seat, outcome),
            Finished::Lander { lander, events } => {
                self.lander = Some(*lander);
                return self.record(events);
            }
            Finished::Other(event) => return self.record([event]),
        };
        self.collect_for(&task)?;
        self.settings.pulse.send_modify(|pulse| pulse.note(&task, None));
        let is_cancelled = self.seated.remove(&task).is_some_and(|seated| seated.is_cancelled);
        match &outcome {
            TaskEvent::TaskInterrupted { failure: Some(failure) }
                if failure.is_machines_fault() =>
            {
                self.halt(Halt::Pause {
                    reason: format!("this machine needs attention: {}", failure.message),
                })?;
            }
            TaskEvent::TaskInterrupted { .. }
                if !seat.as_ref().is_some_and(|seat| seat.made_progress) => {}
            _ => self.starved_since = None,
        }
        match outcome {
            _ if is_cancelled => self.record([Event::task(&task, TaskEvent::TaskCancelled)])?,
            TaskEvent::TaskSplit { spec, parts } => {
                self.record(super::parts::fit(self.journal.schedule(), &task, spec, &parts))?;
                self.welcome_tasks()?;
                if self.settings.only_plans {
                    self.record([RunEvent::RunStopping {
                        halt: Halt::Pause { reason: "the plan is written".into() },
                    }
                    .into()])?;
                }
            }
            TaskEvent::TaskFailed { failure } => {
                self.record(super::parts::fail(self.journal.schedule(), &task, failure))?
            }
            outcome => self.record([Event::task(&task, outcome)])?,
        }
        let Some(seat) = seat else { return Ok(()) };
        // Only now, with the outcome stored, may the worktree be reset for another task.
        let unsaved =
            self.journal.schedule().entry(&task).and_then(|entry| entry.progress.unsaved.as_ref());
        let holds_work = unsaved.is_some_and(|(worktree, _)| seat.workplace.is_at(worktree));
        self.pool.release(*seat, holds_work);
        Ok(())
    }
}

pub fn assignment(schedule: &Schedule, task: &TaskId, duty: Duty) -> Assignment {
    let entry = schedule.entry(task).expect("the scheduler starts only its own tasks");
    let (plan, origin) = (schedule.plan(), schedule.origin().expect("the run has started"));
    let handoff = |need: &Entry| Handoff {
        from: need.task.id.clone(),
        artifacts: if need.task.for_each.is_some() {
            Vec::new()
        } else {
            need.task.outputs.clone()
        },
        receipt: need.progress.receipt.clone(),
    };
    let mut starts_from = Vec::from_iter(origin.git.as_ref().map(|git| git.branch.clone()));
    if plan.deliver.per_task {
        let has_branch = |entry: &Entry| !entry.progress.commits.is_empty();
        let built_on = [entry]
            .into_iter()
            .chain(ancestors(schedule, entry, has_branch))
            .filter(|entry| has_branch(entry));
        starts_from.extend(built_on.map(|entry| origin.run.task_branch(entry.task.public_id())));
    }
    let is_neighbour = |other: &&Entry| {
        other.task.public_id() != entry.task.public_id() && !other.task.has_parts()
    };
    Assignment {
        run: origin.run.clone(),
        task: entry.task.clone(),
        duty,
        branch: schedule.branch_of(entry.task.public_id()).unwrap_or_default(),
        starts_from,
        base: None,
        guarded: Vec::new(),
        sharers: if plan.workspace.shared {
            possible_neighbours(schedule, task)
        } else {
            Vec::new()
        },
        signals: (entry.task.wait_for.iter())
            .filter_map(|name| Some((name.clone(), schedule.signal_body(name)?.into())))
            .collect(),
        remarks: schedule.remarks().to_vec(),
        question: None,
        goal: plan.goal.clone(),
        vars: if duty == Duty::List { plan.vars.clone() } else { Default::default() },
        workspace: plan.workspace.clone(),
        reruns: plan.merge.reruns,
        has_money_budget: plan.budget.usd.is_some(),
        progress: entry.progress.clone(),
        handoffs: entry
            .task
            .needs
            .iter()
            .flat_map(|need| schedule.doers(need))
            .map(handoff)
            .collect(),
        neighbours: schedule
            .in_hand()
            .filter(is_neighbour)
            .take(MOST_NEIGHBOURS)
            .map(|other| other.task.clone())
            .collect(),
    }
}

/// All that a task builds on, going no further back than those that `suffices`.
fn ancestors<'a>(
    schedule: &'a Schedule,
    entry: &'a Entry,
    suffices: impl Fn(&Entry) -> bool,
) -> Vec<&'a Entry> {
    let (mut found, mut seen, mut unvisited) = (Vec::new(), HashSet::new(), vec![entry]);
    while let Some(entry) = unvisited.pop() {
        let needs = entry.task.needs.iter().chain(entry.parts.iter().flatten());
        for need in needs.filter(|need| seen.insert(*need)).filter_map(|need| schedule.entry(need))
        {
            found.push(need);
            unvisited.extend((!suffices(need)).then_some(need));
        }
    }
    found
}

fn candidate(schedule: &Schedule, entry: &Entry) -> Candidate {
    let held = if schedule.plan().deliver.per_task {
        ancestors(schedule, entry, |_| false)
    } else {
        Vec::new()
    };
    let inherited = held
        .into_iter()
        .filter(|need| need.task.for_each.is_none())
        .flat_map(|need| need.task.checks());
    Candidate {
        task: entry.task.clone(),
        progress: entry.progress.clone(),
        inherited: inherited.collect(),
    }
}

/// The tasks that can be at work while this one is: all that are not done, and do not wait for it.
fn possible_neighbours(schedule: &Schedule, task: &TaskId) -> Vec<Arc<Task>> {
    let mut later = HashSet::from([task]);
    let others = schedule
        .entries()
        .filter(|entry| entry.phase != Phase::Done && entry.is_visible())
        .filter(|entry| {
            let waits = entry.task.needs.iter().any(|need| {
                later.contains(need) || schedule.doers(need).any(|it| later.contains(&it.task.id))
            });
            later.extend(waits.then_some(&entry.task.id));
            !later.contains(&entry.task.id) && entry.parts.is_none()
        });
    others.map(|entry| entry.task.clone()).collect()
}
