//! Plays random plans against random outcomes, crashes included, and watches the invariants.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::event::{
    Action, Check, Event, FailureKind, Receipt, Record, RunEvent, RunId, Task, TaskEvent,
};

fn task(id: &str, needs: &[&str], agents: &[&str]) -> Task {
    Task {
        needs: needs.iter().map(|need| TaskId::new(need)).collect(),
        agents: agents.iter().map(|agent| AgentName::new(agent)).collect(),
        retries: 1,
        ..Task::new(TaskId::new(id), Action::Prompt("work".into()))
    }
}

/// Stands in for the run, the pool and the lander. It keeps its own account of what has landed.
#[derive(Default)]
struct World {
    schedule: Schedule,
    record: Vec<Record>,
    jobs: usize,
    seats: HashMap<AgentName, usize>,
    working: Vec<(TaskId, Option<AgentName>)>,
    landing: Vec<TaskId>,
    checking_tip: bool,
    landed: HashSet<TaskId>,
    started: Vec<TaskId>,
}

impl World {
    fn new(tasks: Vec<Task>, jobs: usize) -> Self {
        let mut world = Self { jobs, ..Self::default() };
        world.emit(RunEvent::RunStarted(Origin { run: RunId::numbered("test", 1), git: None }));
        world.load(tasks);
        world
    }

    fn load(&mut self, tasks: Vec<Task>) {
        let plan =
            Arc::new(Plan { tasks: tasks.into_iter().map(Arc::new).collect(), ..Plan::default() });
        self.emit(RunEvent::PlanLoaded { plan, plan_file: "plan.toml".into(), agents_file: None });
    }

    fn emit(&mut self, event: impl Into<Event>) {
        let event = event.into();
        if let Event::Task { task, event: TaskEvent::TaskLanded { .. } } = &event {
            self.landed.insert(task.clone());
        }
        let record = Record { seq: self.record.len() as u64 + 1, at: Timestamp::UNIX_EPOCH, event };
        self.schedule.apply(&record);
        self.record.push(record);
    }

    fn has_seat(&self, agent: Option<&AgentName>) -> bool {
        let in_use = self.working.iter().filter(|(_, seated)| seated.as_ref() == agent).count();
        self.working.len() < self.jobs
            && agent.and_then(|name| self.seats.get(name)).is_none_or(|seats| in_use < *seats)
    }

    fn obey(&mut self) {
        while let Some(command) = self.schedule.next(|agent| self.has_seat(agent), false) {
            self.emit(command.event().expect("every agent has a seat when nothing runs"));
            match command {
                Command::Start { task, agent, .. } => {
                    let spec = &self.schedule.entry(&task).unwrap().task;
                    assert!(
                        spec.needs.iter().all(|need| self.landed.contains(need)),
                        "{task} started early"
                    );
                    assert!(self.has_seat(agent.as_ref()), "{task} passed a limit");
                    assert!(
                        agent
                            .as_ref()
                            .map_or(spec.agents.is_empty(), |agent| spec.agents.contains(agent))
                    );
                    assert!(
                        self.working.iter().all(|(other, _)| *other != task),
                        "{task} runs twice"
                    );
                    self.started.push(task.clone());
                    self.working.push((task, agent));
                }
                Command::Land { tasks } => {
                    assert!(self.landing.is_empty() && !self.checking_tip, "two landings at once");
                    self.landing = tasks;
                }
                Command::CheckTip => {
                    assert!(self.working.is_empty() && self.landing.is_empty());
                    self.checking_tip = true;
                }
                Command::Record(_) | Command::Deliver { .. } | Command::AwaitAgents => {}
            }
        }
    }

    fn land(&mut self, task: &TaskId, changes: bool) {
        let spec = self.schedule.entry(task).unwrap().task.spec();
        let commit = changes.then(|| Oid::new(&self.record.len().to_string()));
        self.emit(Event::task(task, TaskEvent::TaskLanded { commit, spec, position: None }));
    }

    fn finish_tip(&mut self, failure: Option<Failure>) {
        self.checking_tip = false;
        self.emit(RunEvent::FinalCheckFinished { commit: None, checks: 1, failure });
    }

    /// Lets everything pass, in the order that it started. The tasks in `idle` change nothing.
    fn succeed(&mut self, idle: &[&str]) {
        loop {
            self.obey();
            if let Some(task) = self.landing.pop() {
                self.land(&task, !idle.contains(&task.as_str()));
            } else if !self.working.is_empty() {
                let (task, _) = self.working.remove(0);
                self.emit(Event::task(&task, TaskEvent::TaskChecked { receipt: Arc::default() }));
            } else if self.checking_tip {
                self.finish_tip(None);
            } else {
                return;
            }
        }
    }

    fn something_happens(&mut self, rng: &mut Rng) {
        let failure = Failure::new(FailureKind::Check, "red");
        let file = |rng: &mut Rng| vec![rng.u8(..2).to_string()];
        if rng.u8(..40) == 0 {
            // A crash: the next owner knows only the record.
            self.schedule = Schedule::default();
            self.record.iter().for_each(|record| self.schedule.apply(record));
            (self.working, self.landing, self.checking_tip) = (vec![], vec![], false);
            self.emit(RunEvent::RunResumed { retry: rng.bool() });
        } else if self.checking_tip {
            let done = self.schedule.entries().filter(|entry| entry.phase == Phase::Done);
            let culprit = rng
                .choice(done.collect::<Vec<_>>())
                .filter(|entry| entry.progress.may_retry(&entry.task));
            let culprit = culprit.map(|entry| entry.task.id.clone());
            let is_red = rng.u8(..4) == 0;
            self.finish_tip(is_red.then(|| failure.clone()));
            if let Some(task) = culprit.filter(|_| is_red) {
                let check = Check {
                    command: "check".into(),
                    owner: None,
                    is_trusted: false,
                    timeout: Duration::MAX,
                };
                self.emit(Event::task(
                    &task,
                    TaskEvent::TaskBlamed { failure, check, has_landed: true },
                ));
            }
        } else if !self.landing.is_empty() && (self.working.is_empty() || rng.bool()) {
            let task = self.landing.swap_remove(rng.usize(..self.landing.len()));
            match rng.u8(..5) {
                0 if self.schedule.entry(&task).unwrap().progress.may_repair() => {
                    self.emit(Event::task(
                        &task,
                        TaskEvent::TaskReturned { failure, conflicts: file(rng) },
                    ));
                }
                _ => self.land(&task, rng.bool()),
            }
        } else {
            assert!(!self.working.is_empty(), "nothing runs, yet the run has not ended");
            let (task, _) = self.working.swap_remove(rng.usize(..self.working.len()));
            let outcome = match rng.u8(..40) {
                0 => TaskEvent::TaskFailed { failure },
                1 => TaskEvent::TaskBlocked { question: "?".into() },
                2 => TaskEvent::TaskCancelled,
                3..8 => TaskEvent::TaskInterrupted { failure: None },
                _ => TaskEvent::TaskChecked {
                    receipt: Arc::new(Receipt { files: file(rng), ..Receipt::default() }),
                },
            };
            self.emit(Event::task(&task, outcome));
        }
    }

    fn started(&mut self) -> String {
        self.started.drain(..).map(|task| task.to_string()).collect::<Vec<_>>().join(" ")
    }
}

fn random_world(rng: &mut Rng) -> World {
    let ids: Vec<_> = (0..rng.usize(1..25)).map(|number| format!("t{number}")).collect();
    let tasks = ids.iter().enumerate().map(|(position, id)| {
        let needs: Vec<_> =
            ids[..position].iter().filter(|_| rng.u8(..6) == 0).map(String::as_str).collect();
        task(id, &needs, rng.choice([&[][..], &["a"], &["b"], &["b", "a"]]).unwrap())
    });
    let mut world = World::new(tasks.collect(), rng.usize(1..6));
    world.seats = ["a", "b"].map(|name| (AgentName::new(name), rng.usize(1..4))).into();
    world
}

#[test]
fn random_runs_respect_needs_and_limits_and_always_end() {
    let mut endings = HashSet::new();
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut world = random_world(&mut rng);
        world.obey();
        while world.schedule.ending().is_none() {
            assert!(world.record.len() < 10_000, "seed {seed} does not end");
            let could_start = |entry: &Entry| match &entry.task.agents[..] {
                _ if entry.progress.is_repairing() => false,
                [] => world.has_seat(None),
                agents => agents.iter().any(|agent| world.has_seat(Some(agent))),
            };
            assert!(!world.schedule.ready().any(could_start), "seed {seed} leaves a seat idle");
            world.something_happens(&mut rng);
            world.obey();
        }

        let (schedule, status) = (&world.schedule, world.schedule.ending().unwrap().0);
        for entry in schedule.entries() {
            let mut needs = entry.task.needs.iter().map(|need| schedule.entry(need).unwrap().phase);
            match entry.phase {
                Phase::Skipped => assert!(needs.any(Phase::is_dead_end), "seed {seed}"),
                Phase::Pending => {
                    assert!(needs.any(|need| matches!(need, Phase::Blocked | Phase::Pending)))
                }
                Phase::Done => assert!(world.landed.contains(&entry.task.id), "seed {seed}"),
                phase => assert!(phase.is_over() || phase == Phase::Blocked, "seed {seed}"),
            }
        }
        let is_green = matches!(schedule.final_check(), FinalCheck::Finished { failure: None, .. });
        let is_done = is_green && schedule.entries().all(|entry| entry.phase == Phase::Done);
        assert_eq!(status == RunStatus::Done, is_done, "seed {seed}");
        assert_eq!(
            status == RunStatus::Paused,
            schedule.entries().any(|entry| entry.phase == Phase::Blocked)
        );
        endings.insert(status.name());
    }
    assert_eq!(endings, ["done", "failed", "paused"].into());
}

#[test]
fn the_longest_remaining_path_goes_first() {
    let tasks = vec![
        task("lone", &[], &[]),
        task("a", &[], &["x"]),
        task("b", &["a"], &[]),
        task("c", &["b"], &[]),
    ];
    let mut world = World::new(tasks, 1);
    world.obey();
    assert_eq!(world.started(), "a");
}

#[test]
fn an_edited_task_reruns_and_its_dependants_only_if_it_changed_something() {
    let plan = |prompt: &str| {
        let edited = Task { action: Action::Prompt(prompt.into()), ..task("a", &[], &[]) };
        vec![edited, task("b", &["a"], &[]), task("c", &["b"], &[]), task("other", &[], &[])]
    };
    let mut world = World::new(plan("one"), 1);
    world.succeed(&[]);
    world.started();
    for (prompt, idle, expected) in
        [("one", "", ""), ("two", "a", "a"), ("three", "b", "a b"), ("four", "", "a b c")]
    {
        world.emit(RunEvent::RunResumed { retry: true });
        world.load(plan(prompt));
        world.succeed(&[idle]);
        assert_eq!(world.started(), expected);
        assert_eq!(world.schedule.ending().unwrap().0, RunStatus::Done);
    }
}
