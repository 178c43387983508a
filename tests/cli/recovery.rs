//! A run goes on after whatever stopped it, and pays for nothing twice.

use std::fs;

use rustix::process::Signal;

use crate::interruptions::*;
use crate::support::*;

/// With no retry to spend.
const CHAIN: &str = "
[defaults]
retries = 0
verify = 'test -f $ORCHESTRATE_TASK.txt'
[tasks.a]
prompt = 'First.'
[tasks.b]
needs = 'a'
prompt = 'Second.'
";

const STORE: &str = ".git/orchestrate/runs/r/events.db";

/// `a` lands. `b` writes `part.txt` in its first turn only, and holds before it writes `b.txt`.
fn chain_that_holds() -> Project {
    let project = Project::new();
    let part = "[ -e $NOTES/held ] || echo half > part.txt";
    let b = turn("b", "", &format!("{part}; {}; echo b > b.txt", hold()));
    project.plan(CHAIN).script(&(b + WRITE_OWN_FILE));
    project
}

fn finished_chain() -> Project {
    let project = Project::new();
    project.plan(CHAIN).script(WRITE_OWN_FILE).run(&[]).expect(0);
    project
}

#[track_caller]
fn resume(project: &Project) -> Output {
    project.leave_note("go");
    let output = project.orchestrate(&["resume", "--json"]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    assert_eq!(project.note("turns"), ["a"], "a landed task ran again");
    project.assert_nothing_is_left();
    output
}

#[test]
fn after_a_kill_a_task_goes_on_from_its_files_in_its_old_session() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    assert_eq!(project.status()["status"], "paused");
    assert_ne!(project.task("b")["status"], "running");

    resume(&project);
    assert_eq!(project.landed("part.txt"), "half");
    assert_eq!(project.task("b")["attempts"], 1);
    let prompts = project.calls("b", "session/prompt");
    assert_eq!(prompts.len(), 2);
    assert_eq!(prompts[0]["sessionId"], prompts[1]["sessionId"]);
}

#[test]
fn an_agent_that_cannot_restore_a_session_is_briefed_again() {
    let project = chain_that_holds();
    let script = fs::read_to_string(project.top.join("script.toml")).unwrap();
    project.script(&format!("resumable = false\n{script}"));
    project.crash(project.start_and_hold(&[]));

    resume(&project);
    assert_eq!(project.calls("b", "session/new").len(), 2);
    assert_contains(&project.prompts("b")[1], "Second.");
    assert_contains(&project.prompts("b")[1], "part.txt");
}

#[test]
fn a_signal_saves_the_work_and_costs_no_retry() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let project = Project::new();
        let b = "[[turn]]\ntask = 'b'\nwhen = 'part.txt'\nsteps = [{ write = 'b.txt', text = 'b' }]
            [[turn]]\ntask = 'b'
            steps = [{ shell = 'echo half > part.txt; touch $NOTES/held' }, { sleep = 600 }]\n";
        project.plan(CHAIN).script(&format!("{b}{WRITE_OWN_FILE}"));
        let running = project.start_and_hold(&[]);
        running.signal(signal);
        running.finish().expect(code).says("orchestrate resume r");
        project.assert_nothing_is_left();
        assert_eq!(project.status()["status"], "paused");
        assert_eq!(project.calls("b", "session/cancel").len(), 1);
        assert_eq!(project.saved("b", "part.txt"), "half");

        resume(&project);
        assert_eq!(project.task("b")["attempts"], 1);
    }
}

#[test]
fn a_second_ctrl_c_kills_at_once_and_loses_nothing() {
    let project = chain_that_holds();
    let mut running = project.start_and_hold(&[]);
    running.signal(Signal::INT);
    running.await_text("Ctrl-C again");
    running.signal(Signal::INT);
    running.finish().expect(130);
    assert_eq!(project.processes(), []);

    resume(&project);
    assert_eq!(project.landed("part.txt"), "half");
}

#[test]
fn a_finished_turn_is_not_paid_for_twice() {
    for place in ["[defaults]\nverify", "[merge]\nverify", "[merge]\nfinal"] {
        for signal in [Signal::KILL, Signal::INT] {
            let project = Project::new();
            let plan = format!("{place} = '{}'\n[tasks.a]\nprompt = 'Go.'\nretries = 0", hold());
            let running = project.plan(&plan).script(WRITE_OWN_FILE).start_and_hold(&[]);
            running.signal(signal);
            assert!(!running.finish().status.success());
            assert_eq!(project.status()["status"], "paused", "{place}");

            project.leave_note("go");
            project.orchestrate(&["resume"]).expect(0);
            assert_eq!(project.note("turns"), ["a"], "{place}");
            assert_eq!(project.landed_tasks(), ["a"]);
        }
    }
}

#[test]
fn an_interrupted_command_starts_again_from_clean_files() {
    let project = Project::new();
    project.plan(&format!("[tasks.a]\nretries = 0\nrun = 'echo line >> log.txt; {}'", hold()));
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.landed("log.txt"), "line");
}

#[test]
fn the_files_that_git_clean_removes_are_written_again() {
    for is_live in [false, true] {
        let project = chain_that_holds();
        let running = project.start_and_hold(&[]);
        let before = project.inbox("b");
        // The run may be writing `state.json` just then.
        let clean = "until git clean -fdxq; do :; done";
        if is_live {
            project.sh(clean);
            project.leave_note("go");
            running.finish().expect(0);
        } else {
            project.crash(running);
            project.sh(clean);
            resume(&project);
        }
        assert_eq!(project.inbox("b"), before);
        assert_contains(project.sh("cat .orchestrate/runs/r/state.json"), "done");
        assert_eq!(project.git(&["status", "--porcelain"]), "");
    }
}

#[test]
fn a_task_whose_worktree_was_deleted_takes_its_turn_again() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    fs::remove_dir_all(project.worktree_home()).unwrap();
    assert_eq!(resume(&project).events("work_lost").len(), 1);
}

#[test]
fn what_a_dead_git_left_behind_does_not_stop_a_resume() {
    for damage in [
        "rm -r .git/worktrees",
        "touch .git/refs/heads/orchestrate/r.lock
         mkdir -p .git/refs/orchestrate/_work/r/b; touch .git/refs/orchestrate/_work/r/b/1.lock
         for seat in .git/worktrees/*; do touch $seat/index.lock $seat/HEAD.lock; done
         for index in ~/orchestrate-worktrees/*/*.index; do touch $index.lock; done",
        "printf '{\"id\":\"msg_' >> .orchestrate/runs/r/inbox/orchestrator.jsonl
         : > .orchestrate/runs/r/state.json; : > .git/orchestrate/runs/r/lock; rm -r $TMPDIR/*",
    ] {
        let project = chain_that_holds();
        project.crash(project.start_and_hold(&[]));
        project.sh(damage);
        resume(&project);
        assert_eq!(project.landed("part.txt"), "half", "{damage}");
    }
}

#[test]
fn a_run_that_cannot_write_stops_and_goes_on_when_there_is_room() {
    let project = Project::new();
    project.plan(CHAIN).script(WRITE_OWN_FILE);
    // Its store outgrows this many blocks part-way. Without the signal, a write fails as on a full disk.
    let limited = "trap '' XFSZ; ulimit -f 200; exec \"$0\" run ../plan.toml --id r";
    let output = project.spawn(project.command("sh").args(["-c", limited, BINARY])).finish();
    output.expect(3).says("orchestrate resume r");
    assert_eq!(project.processes(), []);

    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_second_process_on_a_live_run_is_refused() {
    let project = chain_that_holds();
    let running = project.start_and_hold(&[]);
    project.run(&[]).expect(2).says("already running").says(&running.pid().to_string());
    project.orchestrate(&["resume"]).expect(2).says("already running");
    project.orchestrate(&["run", "../plan.toml"]).expect(2).says("already running");
    project.orchestrate(&["clean", "--force"]).expect(0).says("kept r");
    assert_eq!(project.status()["status"], "running");
    project.leave_note("go");
    running.finish().expect(0);
}

#[test]
fn clean_keeps_the_files_of_a_killed_run_unless_forced() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    project.orchestrate(&["clean"]).expect(0).says("kept r");
    assert_eq!(project.sh("cat ~/orchestrate-worktrees/*/*/part.txt"), "half\n");
    project.orchestrate(&["clean", "--force"]).expect(0).says("removed r");
    project.assert_nothing_is_left();
    assert_eq!(project.landed_tasks(), ["a"]);
}

#[test]
fn without_its_store_a_run_goes_on_from_its_branch() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    project.sh("rm -r .git/orchestrate; touch $NOTES/go");
    project.run(&[]).expect(0);
    assert_eq!(project.note("turns"), ["a"]);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    let handoffs = project.inbox("b").into_iter().filter(|mail| mail["type"] == "handoff");
    assert_eq!(handoffs.count(), 1);
    project.assert_nothing_is_left();
}

#[test]
fn what_the_branch_has_lost_lands_again_without_a_new_turn() {
    for loss in ["git branch -f orchestrate/r orchestrate/r^", "git branch -D orchestrate/r"] {
        let project = finished_chain();
        project.sh(loss);
        project.orchestrate(&["resume"]).expect(0);
        assert_eq!(project.landed_tasks(), ["a", "b"], "{loss}");
        assert_eq!(project.landed_files(), ["README.md", "a.txt", "b.txt"]);
        assert_eq!(project.note("turns"), ["a", "b"], "{loss}");
    }
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let project = finished_chain();
    let database = rusqlite::Connection::open(project.repo.join(STORE)).unwrap();
    database.pragma_update(None, "user_version", 999).unwrap();
    drop(database);
    let state = || project.sh("find .git .orchestrate -type f | sort | xargs cksum");
    let before = state();
    project.run(&[]).expect(2).says("newer version");
    for command in [&["resume", "r"][..], &["status", "r"], &["clean", "r", "--force"]] {
        project.orchestrate(command).expect(2).says("newer version");
    }
    assert_eq!(state(), before);
}

#[test]
fn a_run_that_is_done_does_nothing_more() {
    let project = finished_chain();
    let tip = project.git(&["rev-parse", "orchestrate/r"]);
    project.run(&[]).expect(0);
    project.orchestrate(&["resume", "--retry"]).expect(0);
    assert_eq!(project.git(&["rev-parse", "orchestrate/r"]), tip);
    assert_eq!(project.note("turns"), ["a", "b"]);
}

#[test]
fn without_an_id_the_unfinished_run_continues_unless_head_moved_or_new_is_given() {
    let project = Project::new();
    project.plan("name = 'p'\n[tasks.a]\nretries = 0\nrun = 'test -e $NOTES/go'");
    let run = |flags: &[&str]| project.orchestrate(&[&["run", "../plan.toml"], flags].concat());
    run(&[]).expect(1).says("Run p-1");
    run(&[]).expect(1).says("continuing").says("Run p-1");
    run(&["--new"]).expect(1).says("Run p-2");
    project.commit("moved.txt", "").leave_note("go");
    run(&[]).expect(0).says("Run p-3");
    run(&[]).expect(0).says("Run p-4");
}

#[test]
fn resume_retries_a_failed_task_only_when_told_to() {
    let project = Project::new();
    project.plan(CHAIN).script(&turn("a", "", "echo wrong > wrong.txt")).run(&[]).expect(1);
    project.script(WRITE_OWN_FILE).orchestrate(&["resume"]).expect(1).says("--retry");
    assert_eq!(project.prompts("a").len(), 1);
    assert_eq!(project.task("b")["status"], "skipped");

    project.orchestrate(&["resume", "--retry"]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    assert_eq!(project.git(&["show", "refs/orchestrate/_work/r/a/1:wrong.txt"]), "wrong");
}

#[test]
fn run_takes_up_an_edited_plan_and_resume_does_not() {
    let project = finished_chain();
    let edited = CHAIN.replace("Second.", "Other.") + "[tasks.c]\nneeds = 'b'\nprompt = 'Third.'";
    project.plan(&edited).script(&(turn("b", "Other.", "echo other > b.txt") + WRITE_OWN_FILE));
    project.orchestrate(&["resume"]).expect(0).says("plan file has changed");
    assert_eq!(project.landed_tasks(), ["a", "b"]);

    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b", "b", "c"]);
    assert_eq!(project.landed("b.txt"), "other");
    assert_eq!(project.note("turns"), ["a", "b", "c"]);
}

#[test]
fn a_plan_edited_after_a_kill_drops_and_adds_tasks() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    project.plan(&CHAIN.replace("tasks.b", "tasks.c")).run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "c"]);
    assert_eq!(project.git(&["show", "refs/orchestrate/_work/r/b/1:part.txt"]), "half");
    project.assert_nothing_is_left();
}

#[test]
fn resume_needs_neither_the_plan_file_nor_the_agents_file() {
    let project = chain_that_holds();
    project.crash(project.start_and_hold(&[]));
    project.sh("rm ../plan.toml ../agents.toml");
    resume(&project);
}
