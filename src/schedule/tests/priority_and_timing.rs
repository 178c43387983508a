//! Tests of the order in which tasks start, of the time breakdown and critical path, and of checkpoints.

use super::*;
use crate::event::CheckResult;
use crate::schedule::timing::TimeTotals;

fn writing(id: &str, glob: &str) -> Task {
    let mut task = task(id, &[], &[]);
    task.spec.writes = Some(vec![glob.into()]);
    task
}

fn turn() -> TaskEvent {
    TaskEvent::TurnStarted { session: None, worktree: "seat".into(), base: None }
}

fn check(seconds: u64) -> CheckResult {
    CheckResult {
        command: "check".into(),
        passed: true,
        flaky: false,
        millis: seconds * 1000,
        known_failures: Vec::new(),
        output: None,
    }
}

fn division([agents, checks, waiting, ours]: [u64; 4]) -> TimeTotals {
    let [agents, checks, waiting, ours] = [agents, checks, waiting, ours].map(Duration::from_secs);
    TimeTotals { agents, checks, setup: Duration::ZERO, waiting, overhead: ours }
}

impl Simulation {
    fn at(&mut self, second: i64, task: &str, event: TaskEvent) {
        self.second = second;
        self.emit(Event::task(&TaskId::new(task), event));
    }

    /// Ends a task's time in its seat, and lands it at once.
    fn finish_at(&mut self, second: i64, task: &str) {
        self.working.retain(|(other, _)| other.as_str() != task);
        self.at(second, task, TaskEvent::TaskChecked { receipt: Arc::default() });
        self.run_commands();
        let task = self.landing.pop().unwrap();
        self.land(&task, true);
        self.run_commands();
    }

    fn path(&self) -> Vec<(String, u64, u64)> {
        let steps = self.schedule.critical_path().into_iter();
        steps
            .map(|it| (it.entry.task.id.to_string(), it.length.as_secs(), it.queued.as_secs()))
            .collect()
    }
}

#[test]
fn earlier_durations_outweigh_the_number_of_tasks_on_a_path() {
    let mut simulation = Simulation::new(
        vec![
            task("a", &[], &[]),
            task("b", &["a"], &[]),
            task("new", &[], &[]),
            task("slow", &[], &[]),
        ],
        3,
    );
    let earlier = [("a", 1), ("b", 1), ("slow", 10)];
    simulation.schedule.set_expected_durations(
        earlier.map(|(id, it)| (TaskId::new(id), Duration::from_secs(it))).into(),
    );
    simulation.run_commands();
    assert_eq!(simulation.started(), "slow new a");

    simulation.finish_at(7, "a");
    let mut next: Vec<_> = simulation.schedule.durations().into_iter().collect();
    next.sort();
    let next: Vec<_> = next.iter().map(|(id, time)| (id.as_str(), time.as_secs())).collect();
    assert_eq!(next, [("a", 7), ("b", 1), ("slow", 10)]);
}

#[test]
fn tasks_whose_writes_overlap_are_kept_apart_but_no_seat_is_left_idle() {
    for (jobs, expected) in [(2, "api docs"), (3, "api docs login")] {
        let tasks = vec![
            writing("api", "src/**"),
            writing("login", "src/login.rs"),
            writing("docs", "docs"),
        ];
        let mut simulation = Simulation::new(tasks, jobs);
        simulation.run_commands();
        assert_eq!(simulation.started(), expected);
    }
}

#[test]
fn each_moment_counts_once_for_agents_checks_waiting_or_us() {
    let mut simulation = Simulation::new(vec![task("a", &[], &[]), task("b", &[], &[])], 2);
    let kind = String::from("execute");
    let subject = String::from("make");
    let ended = || TaskEvent::TurnEnded { reply: String::new() };
    simulation.run_commands();
    simulation.at(1, "a", turn());
    simulation.at(11, "a", ended());
    // The check of `a` runs from 12 to 30, around the turn of `b`.
    simulation.at(15, "b", turn());
    simulation.at(20, "b", ended());
    simulation.at(30, "a", TaskEvent::CheckFinished(check(18)));
    assert_eq!(simulation.schedule.time_breakdown(), division([15, 13, 0, 2]));

    simulation.finish_at(30, "a");
    simulation.at(30, "b", turn());
    simulation.at(
        32,
        "b",
        TaskEvent::PermissionAsked { request: None, kind: kind.clone(), subject: subject.clone() },
    );
    let reason = String::new();
    simulation.at(132, "b", TaskEvent::PermissionDecided { kind, subject, allowed: true, reason });
    assert_eq!(simulation.schedule.time_breakdown(), division([17, 13, 100, 2]));

    let failure = Some(Failure::new(FailureKind::Quota, "later"));
    simulation.at(133, "b", TaskEvent::TaskInterrupted { failure });
    simulation.at(1133, "b", TaskEvent::TaskStarted { agent: None, duty: SeatPurpose::Work });
    simulation.finish_at(1134, "b");
    simulation.second = 1140;
    simulation.emit(RunEvent::BranchChecked { commit: None, result: check(5) });
    assert_eq!(simulation.schedule.time_breakdown(), division([18, 18, 1100, 4]));
    assert_eq!(simulation.schedule.elapsed().as_secs(), 1140);
}

#[test]
fn the_critical_path_follows_the_need_that_landed_last() {
    let tasks = vec![
        task("first", &[], &[]),
        task("second", &[], &[]),
        task("third", &[], &[]),
        task("join", &["first", "second", "third"], &[]),
    ];
    let mut simulation = Simulation::new(tasks, 2);
    simulation.run_commands();
    simulation.finish_at(2, "first");
    simulation.finish_at(5, "second");
    simulation.finish_at(9, "third");
    simulation.at(10, "join", turn());
    assert_eq!(simulation.path(), [("third".into(), 9, 2), ("join".into(), 1, 0)]);
    simulation.finish_at(13, "join");
    simulation.second = 20;
    simulation.finish_tip(None);
    assert_eq!(simulation.path(), [("third".into(), 9, 2), ("join".into(), 4, 0)]);
}

#[test]
fn a_goals_planning_comes_before_its_parts_and_a_wait_is_told_from_work() {
    let mut goal = task("goal", &[], &["x"]);
    goal.spec.action = TaskAction::Goal { goal: "all".into(), verify: Vec::new() };
    goal.gates.approve = true;
    let spec = goal.parts_hash();
    let mut simulation = Simulation::new(vec![goal], 2);
    simulation.at(0, "goal", TaskEvent::TaskWaiting { r#for: WaitReason::Approval });
    simulation.at(10, "goal", TaskEvent::TaskApproved);
    simulation.run_commands();
    simulation.working.clear();
    let parts = TaskParts::Planned { tasks: vec![task("part", &[], &[])], toml: String::new() };
    simulation.at(15, "goal", TaskEvent::TaskSplit { spec, parts: Arc::new(parts) });
    simulation.run_commands();
    simulation.finish_at(16, "part");
    assert_eq!(simulation.path(), [("goal".into(), 15, 0), ("part".into(), 1, 0)]);
    assert_eq!(simulation.schedule.critical_path()[0].waited.as_secs(), 10);
}

#[test]
fn our_own_start_is_no_queue_and_another_runs_seats_are() {
    for (is_shared, queued, shares) in [(false, 0, [0, 0, 0, 5]), (true, 5, [0, 0, 5, 0])] {
        let mut simulation = Simulation::new(vec![task("a", &[], &[])], 1);
        simulation.emit(RunEvent::SeatsAwaited { drained: BTreeSet::new(), is_idle: is_shared });
        simulation.second = 5;
        simulation.run_commands();
        assert_eq!(simulation.path(), [("a".into(), 5, queued)]);
        assert_eq!(simulation.schedule.time_breakdown(), division(shares));
    }
}

#[test]
fn a_checkpoint_and_the_later_events_add_up_to_the_whole_record() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut simulation = random_simulation(&mut rng);
        run_to_end(&mut simulation, &mut rng);
        let (earlier, later) = simulation.record.split_at(rng.usize(..simulation.record.len()));
        let mut schedule = Schedule::default();
        earlier.iter().for_each(|record| schedule.apply(record));
        schedule = serde_json::from_str(&serde_json::to_string(&schedule).unwrap()).unwrap();
        later.iter().for_each(|record| schedule.apply(record));
        assert!(
            serde_json::json!(schedule) == serde_json::json!(simulation.schedule),
            "seed {seed}"
        );

        let TimeTotals { agents, checks, setup, waiting, overhead: ours } =
            schedule.time_breakdown();
        assert_eq!(agents + checks + setup + waiting + ours, schedule.elapsed(), "seed {seed}");
    }
}
