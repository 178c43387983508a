//! Tests of the scheduler. They simulate random plans with random outcomes, crashes included, and check the invariants.

mod priority_and_timing;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::event::{
    CheckFault, CheckFaultCause, Event, EventRecord, FailureKind, Receipt, RunEvent, SavedWork,
    SeatPurpose, TaskEvent, WaitReason,
};
use crate::ids::RunId;
use crate::plan::{Check, ForEach, ItemSource, Reviewer, Task, TaskAction};
use crate::progress::{Acceptance, SharedCheckState};

fn task(id: &str, needs: &[&str], agents: &[&str]) -> Task {
    let mut task = Task::new(TaskId::new(id), TaskAction::Prompt("work".into()));
    task.agents = agents.iter().map(|agent| AgentName::new(agent)).collect();
    task.spec.needs = needs.iter().map(|need| TaskId::new(need)).collect();
    task.limits.retries = 1;
    task
}

/// Stands in for the dispatcher, the pool and the merge queue. It keeps its own account of what has landed.
#[derive(Default)]
struct Simulation {
    schedule: Schedule,
    record: Vec<EventRecord>,
    /// The time of the next event.
    second: i64,
    jobs: usize,
    seats: HashMap<AgentName, usize>,
    working: Vec<(TaskId, Option<AgentName>)>,
    landing: Vec<TaskId>,
    checking_tip: bool,
    landed: HashSet<TaskId>,
    started: Vec<TaskId>,
    /// Each lock's holder, from its start until it ends, is blocked or is sent back by a need.
    locks: HashMap<String, TaskId>,
}

impl Simulation {
    fn new(tasks: Vec<Task>, jobs: usize) -> Self {
        let mut simulation = Self { jobs, ..Self::default() };
        simulation
            .emit(RunEvent::RunStarted(RunOrigin { run: RunId::numbered("test", 1), git: None }));
        simulation.load(tasks);
        simulation
    }

    fn load(&mut self, tasks: Vec<Task>) {
        let plan =
            Arc::new(Plan { tasks: tasks.into_iter().map(Arc::new).collect(), ..Plan::default() });
        self.emit(RunEvent::PlanLoaded {
            plan,
            plan_file: "plan.toml".into(),
            agents_file: None,
            options: None,
        });
    }

    fn emit(&mut self, event: impl Into<Event>) {
        let event = event.into();
        if let Event::Task { task, event: TaskEvent::TaskLanded { .. } | TaskEvent::TaskKept } =
            &event
        {
            self.landed.insert(task.clone());
        }
        let at = Timestamp::from_second(self.second).unwrap();
        let record = EventRecord { seq: self.record.len() as u64 + 1, at, event };
        self.schedule.apply(&record);
        self.record.push(record);
        self.locks.retain(|_, holder| {
            let entry = self.schedule.entry(holder).unwrap();
            let is_sent_back = entry.phase() == TaskPhase::Pending && entry.unmet_needs > 0;
            !(entry.phase().has_ended() || entry.phase() == TaskPhase::Blocked || is_sent_back)
        });
    }

    fn take_locks(&mut self, task: &TaskId) {
        let spec = &self.schedule.entry(task).unwrap().task;
        for lock in &self.schedule.entry(spec.public_id()).unwrap().task.gates.locks {
            let holder = self.locks.entry(lock.clone()).or_insert(spec.public_id().clone());
            assert_eq!(holder, spec.public_id(), "the lock {lock} is held twice");
        }
    }

    /// Gives a waiting task what it waits for, or a blocked one its answer, if there is one.
    fn answer_one_request(&mut self, rng: &mut Rng) -> bool {
        let is_open = |entry: &&TaskEntry| {
            entry.is_visible() && matches!(entry.phase(), TaskPhase::Waiting | TaskPhase::Blocked)
        };
        let Some(entry) = rng.choice(self.schedule.entries().filter(is_open).collect::<Vec<_>>())
        else {
            return false;
        };
        let about = |event| Event::task(&entry.task.id, event);
        let event = match entry.wait().map(|wait| wait.reason.clone()) {
            None => about(TaskEvent::TaskAnswered { answer: "!".into() }),
            Some(WaitReason::Signal(name)) => RunEvent::SignalReceived { name, body: None }.into(),
            Some(_) if rng.u8(..10) == 0 => about(TaskEvent::TaskFailed { failure: objection() }),
            Some(WaitReason::Approval) => about(TaskEvent::TaskApproved),
            Some(WaitReason::Review) => about(verdict(rng)),
        };
        self.emit(event);
        true
    }

    fn has_seat(&self, agent: Option<&AgentName>) -> bool {
        let in_use = self.working.iter().filter(|(_, seated)| seated.as_ref() == agent).count();
        self.working.len() < self.jobs
            && agent.and_then(|name| self.seats.get(name)).is_none_or(|seats| in_use < *seats)
    }

    fn run_commands(&mut self) {
        while let Some(command) = self.schedule.next(|agent| self.has_seat(agent), false) {
            // A person may approve some work during the final check; it lands after that.
            if self.checking_tip && matches!(command, ScheduleCommand::Land { .. }) {
                return;
            }
            self.emit(command.event().expect("every agent has a seat when nothing runs"));
            match command {
                ScheduleCommand::Start { task, agent, duty } => {
                    let TaskEntry { task: spec, progress, .. } =
                        self.schedule.entry(&task).unwrap();
                    let escalations = progress.escalations.len();
                    let agents = match duty {
                        SeatPurpose::Work if escalations > 0 => &spec.escalate[escalations - 1],
                        SeatPurpose::Work | SeatPurpose::Plan => &spec.agents,
                        SeatPurpose::Review => spec.reviewers(),
                        SeatPurpose::List
                        | SeatPurpose::Recheck
                        | SeatPurpose::SkipCheck
                        | SeatPurpose::Consult => &[],
                    };
                    assert!(
                        spec.gates.wait_for.iter().all(|name| self.schedule.has_signal(name)),
                        "{task} did not wait"
                    );
                    assert!(
                        spec.spec.needs.iter().all(|need| self.landed.contains(need)),
                        "{task} started early"
                    );
                    assert!(self.has_seat(agent.as_ref()), "{task} passed a limit");
                    assert!(
                        agent.as_ref().map_or(agents.is_empty(), |agent| agents.contains(agent))
                    );
                    assert!(
                        self.working.iter().all(|(other, _)| *other != task),
                        "{task} runs twice"
                    );
                    if duty != SeatPurpose::List {
                        self.take_locks(&task);
                    }
                    self.started.push(task.clone());
                    self.working.push((task, agent));
                }
                ScheduleCommand::RunHook(_)
                | ScheduleCommand::Replay
                | ScheduleCommand::MoveBranches => {
                    unreachable!("these plans have no such hook, and are not rebased")
                }
                ScheduleCommand::Land { tasks } => {
                    assert!(self.landing.is_empty() && !self.checking_tip, "two landings at once");
                    for entry in tasks.iter().map(|task| self.schedule.entry(task).unwrap()) {
                        assert!(entry.task.parent_race().is_none(), "an entrant lands by itself");
                        assert!(
                            entry.task.gates.review.is_none()
                                || entry.progress.checks.acceptance == Acceptance::Approved
                        );
                    }
                    self.landing = tasks;
                }
                ScheduleCommand::Record(Event::Task { task, event: TaskEvent::RaceStarted }) => {
                    self.take_locks(&task)
                }
                ScheduleCommand::RunFinalCheck => {
                    assert!(self.working.is_empty() && self.landing.is_empty());
                    self.checking_tip = true;
                }
                ScheduleCommand::Record(_)
                | ScheduleCommand::RunOnTaskHook { .. }
                | ScheduleCommand::AwaitAgents => {}
            }
        }
    }

    fn land(&mut self, task: &TaskId, changes: bool) {
        let spec = self.schedule.entry(task).unwrap().task.spec.hash();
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
            self.run_commands();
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

    fn apply_random_event(&mut self, rng: &mut Rng) {
        let failure = Failure::new(FailureKind::Check, "red");
        let file = |rng: &mut Rng| vec![rng.u8(..2).to_string()];
        self.second += 1;
        if rng.u8(..40) == 0 {
            // A crash: the next owner knows only the record.
            self.schedule = Schedule::default();
            self.record.iter().for_each(|record| self.schedule.apply(record));
            (self.working, self.landing, self.checking_tip) = (vec![], vec![], false);
            self.emit(RunEvent::RunResumed { retry: rng.bool() });
        } else if rng.u8(..10) == 0 {
            self.answer_one_request(rng);
        } else if rng.u8(..20) == 0 {
            let retryable = self.schedule.entries().filter(|entry| self.schedule.may_retry(entry));
            if let Some(entry) = rng.choice(retryable.collect::<Vec<_>>()) {
                self.emit(Event::task(&entry.task.id, TaskEvent::TaskRetried));
            }
        } else if self.checking_tip {
            let done = self.schedule.entries().filter(|entry| {
                entry.phase() == TaskPhase::Done && entry.is_visible() && !entry.task.has_parts()
            });
            let culprit = rng
                .choice(done.collect::<Vec<_>>())
                .filter(|entry| entry.progress.tries.may_retry(&entry.task));
            let culprit = culprit.map(|entry| entry.task.id.clone());
            let is_red = rng.u8(..4) == 0;
            self.finish_tip(is_red.then(|| failure.clone()));
            if let Some(task) = culprit.filter(|_| is_red) {
                let check = Check {
                    dir: None,
                    tests: Default::default(),
                    command: "check".into(),
                    owner: None,
                    is_unconfined: false,
                    is_from_user: false,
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
                0 if self.schedule.entry(&task).unwrap().progress.tries.may_repair() => {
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
            let entry = self.schedule.entry(&task).unwrap();
            let outcome = match rng.u8(..40) {
                _ if self.schedule.losers().any(|loser| loser.task.id == task) => {
                    TaskEvent::TaskCancelled
                }
                0 => TaskEvent::TaskFailed { failure },
                1 if entry.duty == SeatPurpose::Work => {
                    TaskEvent::TaskBlocked { question: "?".into() }
                }
                2 => TaskEvent::TaskCancelled,
                3..8 => TaskEvent::TaskInterrupted { failure: None },
                8..12 if entry.duty == SeatPurpose::Work && !entry.task.spec.verify.is_empty() => {
                    let check = rng.choice(entry.task.check_keys().collect::<Vec<_>>()).unwrap();
                    match self
                        .schedule
                        .check_states(&entry.task)
                        .contains(&(check.clone(), SharedCheckState::Shared))
                    {
                        true => TaskEvent::CheckFaulted(CheckFault {
                            check,
                            cause: CheckFaultCause::RedOnBase,
                            failure,
                        }),
                        false => TaskEvent::TaskFailed { failure },
                    }
                }
                _ if entry.duty == SeatPurpose::Review => verdict(rng),
                _ if entry.duty == SeatPurpose::List => TaskEvent::TaskSplit {
                    spec: entry.task.parts_hash(),
                    parts: Arc::new(TaskParts::Items((0..rng.u8(..4)).map(Into::into).collect())),
                },
                _ if entry.duty == SeatPurpose::Recheck && rng.bool() => {
                    TaskEvent::TaskReopened { failure: Some(failure) }
                }
                _ if entry.duty == SeatPurpose::Recheck => return self.land(&task, false),
                _ => TaskEvent::TaskChecked {
                    receipt: Arc::new(Receipt { files: file(rng), ..Receipt::default() }),
                },
            };
            if matches!(outcome, TaskEvent::TaskChecked { .. }) {
                let turn =
                    TaskEvent::TurnStarted { session: None, worktree: "seat".into(), base: None };
                let work =
                    SavedWork { base: Oid::new("0"), commit: Oid::new("1"), r#ref: "ref".into() };
                self.emit(Event::task(&task, turn));
                self.emit(Event::task(&task, TaskEvent::WorkSaved(work)));
            }
            self.emit(self.schedule.escalate_if_due(Event::task(&task, outcome)));
        }
    }

    fn started(&mut self) -> String {
        self.started.drain(..).map(|task| task.to_string()).collect::<Vec<_>>().join(" ")
    }
}

fn objection() -> Failure {
    Failure::new(FailureKind::Review, "no")
}

fn verdict(rng: &mut Rng) -> TaskEvent {
    let objection = (rng.u8(..4) == 0).then(objection);
    TaskEvent::ReviewFinished { reviewer: "someone".into(), objection }
}

/// Randomly makes a task a group or a race, or gives it a review, locks or waits.
fn randomize(mut task: Task, rng: &mut Rng) -> Task {
    let mut rarely = || rng.u8(..5) == 0;
    let mut some_of =
        |names: [&str; 2]| names.into_iter().filter(|_| rarely()).map(str::to_owned).collect();
    let locks = some_of(["db", "cache"]);
    let wait_for = some_of(["ci", "deploy"]);
    let verify = some_of(["test", "lint"]);
    let source = ItemSource::Command("list".into());
    let reviewer =
        if rarely() { Reviewer::User } else { Reviewer::Agents(vec![AgentName::new("a")]) };
    task.for_each = rarely().then_some(ForEach { source, key: None, allow_empty: true });
    task.race = !rarely();
    task.gates.review = (rarely() || rarely()).then_some(reviewer);
    task.gates.approve = rarely();
    if rarely() || rarely() {
        task.escalate = ["b", "a"].map(|name| vec![AgentName::new(name)]).into();
    }
    (task.gates.locks, task.gates.wait_for, task.spec.verify) = (locks, wait_for, verify);
    task
}

fn random_simulation(rng: &mut Rng) -> Simulation {
    let ids: Vec<_> = (0..rng.usize(1..20)).map(|number| format!("t{number}")).collect();
    let is_plain = rng.u8(..4) == 0;
    let tasks = ids.iter().enumerate().map(|(position, id)| {
        let needs: Vec<_> =
            ids[..position].iter().filter(|_| rng.u8(..6) == 0).map(String::as_str).collect();
        let task = task(id, &needs, rng.choice([&[][..], &["a"], &["b"], &["b", "a"]]).unwrap());
        if is_plain { task } else { randomize(task, rng) }
    });
    let mut simulation = Simulation::new(tasks.collect(), rng.usize(1..6));
    simulation.seats = ["a", "b"].map(|name| (AgentName::new(name), rng.usize(1..4))).into();
    simulation
}

/// Simulates until the run ends, checks the final state, and returns the run's status.
fn run_to_end(simulation: &mut Simulation, rng: &mut Rng) -> RunStatus {
    let is_locked_out = |simulation: &Simulation, entry: &TaskEntry| {
        let holders = entry.task.gates.locks.iter().filter_map(|lock| simulation.locks.get(lock));
        holders.into_iter().any(|holder| *holder != entry.task.id)
    };
    simulation.run_commands();
    while simulation.schedule.ending().is_none() {
        assert!(simulation.record.len() < 20_000, "the run does not end");
        let could_start = |entry: &TaskEntry| match simulation.schedule.agents_for(entry) {
            _ if entry.progress.tries.is_repairing() || is_locked_out(simulation, entry) => false,
            _ if simulation.schedule.is_held_by_a_check(entry) => false,
            [] => simulation.has_seat(None),
            agents => agents.iter().any(|agent| simulation.has_seat(Some(agent))),
        };
        assert!(!simulation.schedule.ready().any(could_start), "a seat is left idle");
        simulation.apply_random_event(rng);
        simulation.run_commands();
    }

    let schedule = &simulation.schedule;
    let status = simulation.schedule.ending().unwrap().0;
    let tasks = || schedule.entries().filter(|entry| entry.task.parent_race().is_none());
    let has_broken_check = !schedule.broken_checks().is_empty();
    let needs_a_person = has_broken_check
        || tasks().any(|entry| matches!(entry.phase(), TaskPhase::Blocked | TaskPhase::Waiting));
    for entry in tasks() {
        let id = &entry.task.id;
        let mut needs = schedule.needs_of(schedule.nodes[&entry.task.id]);
        match entry.phase() {
            TaskPhase::Skipped => {
                assert!(needs.any(|need| need.phase().has_ended_unlanded()), "{id}")
            }
            TaskPhase::Pending => assert!(needs.any(|need| !need.phase().has_ended()), "{id}"),
            TaskPhase::Ready | TaskPhase::Racing if has_broken_check => {}
            TaskPhase::Ready => {
                assert!(needs_a_person && is_locked_out(simulation, entry), "{id} is stuck")
            }
            TaskPhase::Done => assert!(simulation.landed.contains(id), "{id}"),
            phase => assert!(!phase.is_active(), "{id}"),
        }
    }
    let is_green = matches!(schedule.final_check(), FinalCheck::Finished { failure: None, .. });
    let is_done = is_green && tasks().all(|entry| entry.phase() == TaskPhase::Done);
    assert_eq!(status == RunStatus::Done, is_done);
    assert_eq!(status == RunStatus::Paused, needs_a_person);
    status
}

#[test]
fn random_runs_respect_needs_limits_and_locks_and_always_end() {
    let mut endings = HashSet::new();
    for seed in 0..2000 {
        let result = std::panic::catch_unwind(|| {
            let mut rng = Rng::with_seed(seed);
            let mut simulation = random_simulation(&mut rng);
            let mut endings = vec![run_to_end(&mut simulation, &mut rng).name()];
            while simulation.answer_one_request(&mut rng) {
                while rng.u8(..4) > 0 && simulation.answer_one_request(&mut rng) {}
                simulation.emit(RunEvent::RunResumed { retry: false });
                endings.push(run_to_end(&mut simulation, &mut rng).name());
            }
            endings
        });
        endings.extend(result.unwrap_or_else(|_| panic!("with seed {seed}")));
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
    let mut simulation = Simulation::new(tasks, 1);
    simulation.run_commands();
    assert_eq!(simulation.started(), "a");
}

#[test]
fn a_checked_task_announces_a_dependant_only_if_that_would_go_first() {
    for (ids, expected) in [(["b", "lone"], true), (["lone", "b"], false)] {
        let others = ids.map(|id| task(id, if id == "b" { &["a"] } else { &[] }, &[]));
        let mut simulation = Simulation::new([&[task("a", &[], &[])], &others[..]].concat(), 1);
        simulation.run_commands();
        assert!(!simulation.schedule.is_first_task_about_to_be_ready());
        let checked = TaskEvent::TaskChecked { receipt: Arc::default() };
        simulation.emit(Event::task(&TaskId::new("a"), checked));
        assert_eq!(simulation.schedule.is_first_task_about_to_be_ready(), expected);
    }
}

#[test]
fn an_edited_task_reruns_and_its_dependants_only_if_it_changed_something() {
    let plan = |prompt: &str| {
        let mut edited = task("a", &[], &[]);
        edited.spec.action = TaskAction::Prompt(prompt.into());
        vec![edited, task("b", &["a"], &[]), task("c", &["b"], &[]), task("other", &[], &[])]
    };
    let mut simulation = Simulation::new(plan("one"), 1);
    simulation.succeed(&[]);
    simulation.started();
    for (prompt, idle, expected) in
        [("one", "", ""), ("two", "a", "a"), ("three", "b", "a b"), ("four", "", "a b c")]
    {
        simulation.emit(RunEvent::RunResumed { retry: true });
        simulation.load(plan(prompt));
        simulation.succeed(&[idle]);
        assert_eq!(simulation.started(), expected);
        assert_eq!(simulation.schedule.ending().unwrap().0, RunStatus::Done);
    }
}

#[test]
fn a_lost_race_ends_as_its_entrants_did() {
    use FailureKind::{Check, Config, Crash, Timeout};
    // `None` stands for a task that was cancelled.
    for (entrants, expected) in [
        ([Some(Timeout), Some(Timeout)], Some(Timeout)),
        ([Some(Crash), Some(Config)], Some(Crash)),
        ([Some(Config), Some(Check)], Some(Check)),
        ([None, Some(Timeout)], Some(Timeout)),
        ([None, None], None),
    ] {
        let mut simulation =
            Simulation::new(vec![Task { race: true, ..task("a", &[], &["x", "y"]) }], 2);
        simulation.run_commands();
        for ((entrant, _), kind) in std::mem::take(&mut simulation.working).iter().zip(entrants) {
            let outcome = kind.map_or(TaskEvent::TaskCancelled, |kind| TaskEvent::TaskFailed {
                failure: Failure::new(kind, "no").with_detail(&format!("{kind:?}")),
            });
            simulation.emit(Event::task(entrant, outcome));
        }
        simulation.run_commands();
        let race = simulation.schedule.entry(&TaskId::new("a")).unwrap();
        assert!(race.phase().has_ended_unlanded());
        assert_eq!(
            race.failure().map(|failure| (failure.kind, failure.detail.clone())),
            expected.map(|kind| (kind, format!("{kind:?}")))
        );
    }
}
