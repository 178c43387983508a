//! `--remote`: a run goes on from another machine, and pays for nothing twice.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

const REMOTE: &[&str] = &["--remote", "origin"];

const CHAIN: &str = "
name = 'chain'
defaults.verify = 'test -f $ORCHESTRATE_TASK.txt'
tasks.a = { prompt = 'First.' }
tasks.b = { prompt = 'Second.', needs = 'a' }
";

/// A project whose repository is bare.
struct Origin(Project);

impl Origin {
    fn new() -> Self {
        let project = Project::new();
        project.commit("older.txt", "So that a shallow clone lacks something\n");
        project.sh("mv .git ../bare; rm *; mv ../bare/* .; git config core.bare true");
        Self(project)
    }

    /// A shallow clone, with a home and notes of its own, as a CI job has.
    fn machine(&self, plan: &str, script: &str) -> Project {
        let project = Project::new();
        let url = format!("file://{}", self.0.repo.display());
        project.sh(&format!("rm -rf .git README.md; git clone --quiet --depth 1 '{url}' ."));
        project.plan(plan).script(script);
        project
    }

    /// Lands `a` of [`CHAIN`] on a machine that is then lost, in the middle of `b`.
    fn with_half_a_run() -> Self {
        let origin = Self::new();
        let first = origin.machine(CHAIN, &(turn("b", "", &hold()) + WRITE_OWN_FILE));
        first.crash(first.start_and_hold(REMOTE));
        origin
    }

    fn refuse_pushes(&self) {
        self.0.write("hooks/pre-receive", "#!/bin/sh\necho closed for repairs; exit 1\n");
        self.0.sh("chmod +x hooks/pre-receive");
    }

    fn accept_pushes(&self) {
        self.0.sh("rm hooks/pre-receive");
    }
}

#[test]
fn of_200_items_none_that_landed_is_repeated_in_a_new_clone() {
    let plan = |prompt: &str| {
        let items = Vec::from_iter(1..=200);
        format!("[tasks.m]\nfor_each = {items:?}\nprompt = '{prompt} {{{{item}}}}.'\nretries = 0")
    };
    let broken = ["m[120]", "m[160]", "m[200]", "m[40]", "m[80]"];
    let idle = broken.map(|item| turn(item, "", "echo \"$TASK\" >> $NOTES/turns")).concat();
    let script = idle + WRITE_OWN_FILE;
    let origin = Origin::new();

    let first = origin.machine(&plan("Migrate"), &(turn("m[150]", "", &hold()) + &script));
    let mut running = first.start(&["--remote", "origin", "--json"]);
    running.await_events("task_landed", 95);
    let seen = running.events_so_far("task_landed");
    first.crash(running);
    drop(first);
    let landed = origin.0.landed_tasks();
    assert!(seen.iter().all(|event| landed.iter().any(|task| event["task"] == **task)));

    let second = origin.machine(&plan("Migrate"), &script);
    second.run(&["--remote", "origin", "--junit", "../report.xml"]).expect(1).says("195 of 200");
    let repeated =
        Vec::from_iter(second.note("turns").into_iter().filter(|it| landed.contains(it)));
    assert_eq!(repeated, [""; 0]);
    let mut tasks = sorted(origin.0.landed_tasks());
    assert_eq!(tasks.len(), 195);
    tasks.dedup();
    assert_eq!(tasks.len(), 195);
    let report = fs::read_to_string(second.top.join("report.xml")).unwrap();
    let failed = Vec::from_iter(report.split("<testcase ").filter(|it| it.contains("<failure ")));
    assert_eq!(failed.len(), 5);
    assert!(broken.iter().all(|item| failed.iter().any(|case| case.contains(item))), "{failed:?}");

    let third = origin.machine(&plan("Please migrate"), WRITE_OWN_FILE);
    third.run(REMOTE).expect(0);
    assert_eq!(sorted(third.note("turns")), broken);
    assert_eq!(origin.0.landed_tasks().len(), 200);
}

#[test]
fn planned_tasks_items_and_spend_travel() {
    let plan = "
        tasks.g = { goal = 'Build it.' }
        tasks.each = { needs = 'g', prompt = 'Do {{item}}.', for_each.command = 'cat $NOTES/items' }
        tasks.last = { needs = 'each', prompt = 'End.', wait_for = 'monday' }";
    let script = r#"
        [[turn]]
        when = "Split this goal"
        steps = [{ tokens = 1000 }, { say = "```toml\n[tasks.part]\nprompt = 'A part.'\n```" }]
        [[turn]]
        steps = [{ tokens = 10, usd = 0.25 }, { shell = 'echo "$TASK" >> $NOTES/turns; echo "$TASK" >> log' }]"#;
    let origin = Origin::new();
    let first = origin.machine(plan, script);
    first.beside("notes/items", "x\n").run(REMOTE).expect(3);
    assert_eq!(first.status()["tokens"], 1020);

    let second = origin.machine(plan, script);
    second.beside("notes/items", "y\nz\n").run(REMOTE).expect(3);
    second.orchestrate(&["signal", "r", "monday"]).expect(0);
    second.run(REMOTE).expect(0);
    assert_eq!(second.note("turns"), ["last"]);
    let status = second.status();
    assert_eq!((&status["tokens"], &status["cost_usd"]), (&1030.into(), &0.75.into()));
    assert_eq!(second.task("each[x]")["status"], "done");
}

#[test]
fn unfinished_work_travels() {
    let origin = Origin::new();
    let b = "[[turn]]\ntask = 'b'
        steps = [{ shell = 'echo half > part.txt; touch $NOTES/held' }, { sleep = 600 }]\n";
    let first = origin.machine(CHAIN, &format!("{b}{WRITE_OWN_FILE}"));
    let running = first.start_and_hold(REMOTE);
    running.signal(rustix::process::Signal::TERM);
    running.finish().expect(143);
    drop(first);

    let second = origin.machine(CHAIN, &turn("b", "Second.", "cp part.txt b.txt"));
    second.run(REMOTE).expect(0);
    assert_eq!(origin.0.landed("b.txt"), "half");
    assert_eq!(second.task("b")["attempts"], 1);
}

/// The record on the remote lags, so by the time of a kill the seat may have gone to another task.
#[test]
fn a_new_clone_on_the_same_disk_takes_nothing_from_the_old_ones_worktrees() {
    let origin = Origin::new();
    let b = turn("b", "", &format!("pwd > $NOTES/seat; {}", hold()));
    let first = origin.machine(CHAIN, &(b + WRITE_OWN_FILE));
    let running = first.start_and_hold(REMOTE);
    let record = || origin.0.git(&["log", "--patch", "refs/orchestrate/_state/r"]);
    let is_turn_of_b = |line: &str| line.contains("turn_started") && line.contains(r#""b""#);
    wait_until("the turn to be pushed", || record().replace('\\', "").lines().any(is_turn_of_b));
    first.crash(running);
    first.sh("touch \"$(cat $NOTES/seat)/anothers.txt\"");

    origin.machine(CHAIN, WRITE_OWN_FILE).run(REMOTE).expect(0);
    assert_eq!(origin.0.landed_files(), ["README.md", "a.txt", "b.txt", "older.txt"]);
}

#[test]
fn resume_needs_only_the_runs_name() {
    let origin = Origin::with_half_a_run();
    let second = origin.machine("", WRITE_OWN_FILE);
    second.write(
        "agents.toml",
        "[agents.scripted]\nscript = '../script.toml'\nwritable = '../notes'",
    );
    second.orchestrate(&["resume", "other", "--remote", "origin"]).expect(2).says("other");
    second.orchestrate(&["resume", "r", "--remote", "origin"]).expect(0);
    assert_eq!(second.note("turns"), ["b"]);
    assert_eq!(origin.0.landed_tasks(), ["a", "b"]);
}

#[test]
fn with_no_id_each_machine_arrives_at_the_same_run() {
    let origin = Origin::new();
    let run = ["run", "../plan.toml", "--remote", "origin"];
    origin.machine(CHAIN, &(turn("b", "", "true") + WRITE_OWN_FILE)).orchestrate(&run).expect(1);
    let second = origin.machine(CHAIN, WRITE_OWN_FILE);
    second.orchestrate(&run).expect(0);
    assert_eq!(second.note("turns"), ["b"]);
    assert_eq!(origin.0.git(&["branch", "--list", "orchestrate/*"]).lines().count(), 1);
}

#[test]
fn a_run_keeps_its_base_when_main_has_moved_on() {
    let origin = Origin::with_half_a_run();
    let base = origin.0.git(&["rev-parse", "main"]);
    origin.machine("", "").commit("newer.txt", "").git(&["push", "--quiet"]);
    let main = origin.0.git(&["rev-parse", "main"]);

    let second = origin.machine(CHAIN, WRITE_OWN_FILE);
    second.run(REMOTE).expect(0);
    assert_eq!(second.note("turns"), ["b"]);
    assert_eq!(origin.0.git(&["rev-parse", "orchestrate/r~2"]), base);
    assert_eq!(origin.0.git(&["rev-parse", "main"]), main);
    assert_eq!(second.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_commit_that_a_person_pushed_to_the_branch_is_kept() {
    let origin = Origin::with_half_a_run();
    let second = origin.machine(CHAIN, &turn("b", "", &format!("{}; touch b.txt", hold())));
    let running = second.start_and_hold(REMOTE);
    let person = origin.machine("", "");
    person.sh("git fetch -q origin orchestrate/r; git checkout -q FETCH_HEAD");
    person.commit("mine.txt", "mine").git(&["push", "--quiet", "origin", "HEAD:orchestrate/r"]);
    second.leave_note("go");
    if !running.finish().status.success() {
        second.run(REMOTE).expect(0);
    }
    assert_eq!(origin.0.landed("mine.txt"), "mine");
    assert_eq!(origin.0.landed_tasks(), ["a", "b"]);
}

#[test]
fn a_machine_that_fell_behind_does_not_erase_what_another_has_spent() {
    let script = "[[turn]]\nsteps = [{ tokens = 10 }, { shell = 'touch $TASK.txt' }]";
    let plan = CHAIN.replace("needs = 'a'", "needs = 'a', approve = true");
    let origin = Origin::new();
    let [first, second] = [(); 2].map(|()| origin.machine(&plan, script));
    first.run(REMOTE).expect(3);
    second.run(REMOTE).expect(3);
    for machine in [&second, &first] {
        machine.orchestrate(&["approve", "r", "b"]).expect(0);
        machine.run(REMOTE).expect(0);
    }
    assert_eq!(origin.0.landed_tasks(), ["a", "b"]);
    assert_eq!(first.status()["tokens"], 20);
}

#[test]
fn branches_of_tasks_travel_and_are_pushed_before_on_task_runs() {
    let plan = format!(
        "deliver.branches = 'per-task'
        deliver.on_task = 'git ls-remote --exit-code origin $ORCHESTRATE_BRANCH && echo $ORCHESTRATE_TASK >> $NOTES/delivered'
        {CHAIN}"
    );
    let origin = Origin::new();
    let first = origin.machine(&plan, &(turn("b", "", "true") + WRITE_OWN_FILE));
    first.run(REMOTE).expect(1);
    let second = origin.machine(&plan, WRITE_OWN_FILE);
    second.run(REMOTE).expect(0);
    assert_eq!([first.note("delivered"), second.note("delivered")], [["a"], ["b"]]);
    assert_eq!(second.note("turns"), ["b"]);
    assert_eq!(origin.0.git(&["show", "orchestrate-task/r/b:a.txt"]), "a");
}

#[test]
fn a_finished_run_is_not_delivered_again_by_the_next_machine() {
    let plan = format!(
        "deliver.on_task = 'echo task >> $NOTES/hooks'
        deliver.on_finish = 'echo finish >> $NOTES/hooks'
        {CHAIN}"
    );
    let origin = Origin::new();
    origin.machine(&plan, WRITE_OWN_FILE).run(REMOTE).expect(0);
    let second = origin.machine(&plan, WRITE_OWN_FILE);
    second.run(REMOTE).expect(0);
    assert_eq!([second.note("turns"), second.note("hooks")].concat(), [""; 0]);
}

#[test]
fn a_remote_that_is_missing_or_closed_is_found_before_any_agent_is_paid() {
    let origin = Origin::new();
    let project = origin.machine(CHAIN, WRITE_OWN_FILE);
    project.run(&["--remote", "nowhere"]).expect(2).says("nowhere");
    project.orchestrate(&["runs"]).expect(0).says("no runs");
    origin.refuse_pushes();
    project.run(REMOTE).expect(2).says("closed for repairs");
    assert_eq!(project.note("turns"), [""; 0]);
    origin.accept_pushes();
    project.run(REMOTE).expect(0);
}

#[test]
fn work_that_could_not_be_pushed_is_no_success_and_is_pushed_later() {
    let origin = Origin::new();
    let b = turn("b", "", &format!("{}; echo b >> $NOTES/turns; touch b.txt", hold()));
    let plan = format!("deliver.on_finish = 'touch $NOTES/finished'\n{CHAIN}");
    let project = origin.machine(&plan, &(b + WRITE_OWN_FILE));
    let running = project.start_and_hold(REMOTE);
    origin.refuse_pushes();
    project.leave_note("go");
    let output = running.finish().expect(3).says("closed for repairs");
    assert!(!project.notes.join("finished").exists());

    origin.accept_pushes();
    let hint = output.stdout.lines().find_map(|line| line.split_once("continue:")).unwrap().1;
    project.orchestrate(&Vec::from_iter(hint.split_whitespace().skip(1))).expect(0);
    assert_eq!(origin.0.landed_tasks(), ["a", "b"], "after `{hint}`");
    assert_eq!(project.note("turns"), ["a", "b"]);
}

#[test]
fn a_failed_turn_still_counts_after_its_machine_is_lost() {
    let origin = Origin::new();
    let plan = "budget.usd = 3\ntasks.a = { prompt = 'Go.', verify = 'false', retries = 9 }";
    let paid_turn =
        steps("{ shell = 'echo a | tee -a $NOTES/turns >> a.txt' }, { tokens = 1, usd = 2.0 }");
    let first = origin.machine(plan, &(turn("a", "not accepted", &hold()) + &paid_turn));
    first.crash(first.start_and_hold(REMOTE));

    let second = origin.machine(plan, &format!("resumable = false\n{paid_turn}"));
    second.run(REMOTE).expect(3).says("$4 of $3");
    assert_eq!(second.note("turns"), ["a"]);
}
