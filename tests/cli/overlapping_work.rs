//! Work that starts beside a slow step: another task during checks, a spare seat, the next batch, and the lists of the
//! final check. Also that a list of checks which has passed is not run again.

use crate::interruptions::*;
use crate::support::*;

/// A turn long enough that its place is worth lending.
const SLOW_TURN: &str = "sleep 1.1";

/// Every host is open, so no check runs early to learn them.
fn project(script: &str, plan: &str) -> Project {
    let project = Project::new();
    project.script(&format!("{script}{WRITE_OWN_FILE}"));
    project.plan(&format!("workspace.hosts = '*'\ndefaults.prompt = 'Go.'\n{plan}"));
    project
}

/// With `-j 2`, `busy` holds one place until the note `end`. `a` lends the other to `b`, and then fails its check.
fn lender_with_failed_check(b_turn: &str) -> (Project, Running) {
    let script = [
        turn("busy", "", &format!("{}; touch busy.txt", until("end"))),
        noted_turn("a", "a.fixed", "touch a.fixed $NOTES/fixed"),
        noted_turn("a", "", &format!("{SLOW_TURN}; touch a.txt")),
        noted_turn("b", "", &format!("{}; {b_turn}; touch b.txt", hold())),
        noted_turn("c", "", "touch c.txt $NOTES/end"),
    ];
    let plan = "tasks = { busy = {}, a.verify = 'sh check', b = {}, c = {} }";
    let project = project(&script.concat(), plan);
    project.commit("check", &format!("{}; ls a.fixed", until("held")));
    let mut running = project.start_and_hold(&["-j", "2", "--json"]);
    running.await_events("finding_raised", 1);
    (project, running)
}

#[test]
fn a_task_lends_its_place_during_its_checks_and_gets_the_next_free_one() {
    let (project, running) = lender_with_failed_check("test ! -e $NOTES/fixed || exit");
    project.leave_note("go");
    running.finish().expect(0);
    assert_eq!(project.note("turns"), ["a", "b", "a", "c"]);
    assert_eq!(project.landed("b.txt"), "");
    project.assert_nothing_is_left();
}

#[test]
fn a_task_that_has_lent_its_place_can_answer_the_one_that_holds_it() {
    let ask = format!("orchestrate send a 'Touch a.fixed'; {}", until("fixed"));
    let (project, running) = lender_with_failed_check(&ask);
    project.leave_note("go");
    running.finish().expect(0);
}

#[test]
fn a_cancel_reaches_a_task_that_waits_to_get_its_place_back() {
    let (project, running) = lender_with_failed_check("true");
    project.orchestrate(&["cancel", "r"]).expect(0);
    running.finish();
    assert_eq!(project.task("a")["status"], "cancelled");
    project.assert_nothing_is_left();
}

#[test]
fn no_task_starts_during_checks_in_a_serial_run_or_beyond_an_agents_seats() {
    let script = turn("a", "", &format!("{SLOW_TURN}; touch a.txt"));
    let plan = "tasks.a.verify = 'sleep 1.3; echo checked >> $NOTES/turns'
        tasks.b = {}\nmerge.final = 'true'";
    for (jobs, agent_keys) in [("1", ""), ("2", "seats = 1")] {
        let project = project(&script, plan);
        project.agents(agent_keys).run(&["-j", jobs]).expect(0);
        assert_eq!(project.note("turns")[..2], ["checked", "b"]);
    }
}

#[test]
fn seats_are_prepared_for_the_tasks_that_come_next_and_no_more() {
    let plan = "workspace.setup = 'echo >> $NOTES/setups'
        tasks.a = {}\ntasks.b.needs = 'a'\ntasks.c.needs = 'a'\ntasks.d.needs = 'a'
        tasks.e.needs = ['a', 'b']";
    let project = project(&turn("a", "", &format!("{}; touch a.txt", hold())), plan);
    let mut running = project.start_and_hold(&["-j", "8", "--json"]);
    running.await_events("setup_finished", 3);
    project.leave_note("go");
    running.finish().expect(0);
    assert_eq!(project.note("setups").len(), 3);
    project.assert_nothing_is_left();
}

#[test]
fn a_run_does_not_wait_for_a_seat_that_it_no_longer_needs() {
    let plan = format!(
        "workspace.setup = 'if ! mkdir $NOTES/first; then {}; fi'
        tasks.a.verify = 'false'\ntasks.a.retries = 0\ntasks.b.needs = 'a'\ntasks.c.needs = 'a'",
        hold()
    );
    let script = turn("a", "", &format!("{}; rmdir $NOTES/first; touch a.txt", until("held")));
    let project = project(&script, &plan);
    project.run(&[]).expect(1);
    project.assert_nothing_is_left();
}

/// `b` ends while `a` is in its merge check, which waits until one of `a` and `b` together has started.
fn two_batches(verdict: &str) -> Project {
    let script = turn("b", "", &format!("{}; touch b.txt", until("first")));
    let check = format!(
        "echo *.txt >> $NOTES/checks
        if [ -e a.txt -a -e b.txt ]; then touch $NOTES/second
        elif [ -e a.txt ]; then touch $NOTES/first; {}; fi
        {verdict}",
        until("second")
    );
    let plan = format!(
        "tasks = {{ a = {{ retries = 0 }}, b = {{ retries = 0 }} }}
        [merge]\nverify = '''{check}'''\nfinal = 'true'"
    );
    project(&script, &plan)
}

#[test]
fn the_next_batch_is_checked_beside_this_one_and_not_again() {
    let project = two_batches("true");
    project.run(&["--check-jobs", "2"]).expect(0);
    assert_eq!(project.note("checks"), ["a.txt", "a.txt b.txt"]);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    project.assert_nothing_is_left();
}

#[test]
fn an_early_pass_on_work_that_does_not_land_counts_for_nothing() {
    // Only the base passes, and both tasks together.
    let project = two_batches("test -e a.txt -a -e b.txt || test ! -e a.txt -a ! -e b.txt");
    project.run(&["--check-jobs", "2"]).expect(1);
    assert_eq!(project.landed_tasks(), [""; 0]);
    project.assert_nothing_is_left();
}

#[test]
fn an_early_failure_is_judged_by_the_landing() {
    let project = two_batches("test ! -e b.txt");
    project.run(&["--check-jobs", "2"]).expect(1);
    assert_eq!(project.landed_tasks(), ["a"]);
    assert_contains(&project.task("b")["error"], "test ! -e b.txt");
}

#[test]
fn an_early_check_ends_with_its_cancelled_task() {
    let (never, go) = (until("never"), until("go"));
    let project = two_batches(&format!("if [ -e b.txt ]; then {never}; else {go}; fi"));
    let running = project.start(&["--check-jobs", "2"]);
    project.await_note("second");
    project.orchestrate(&["cancel", "r", "b"]).expect(0);
    project.leave_note("go");
    running.finish().expect(1);
    assert_eq!(project.landed_tasks(), ["a"]);
    project.assert_nothing_is_left();
}

#[test]
fn with_one_check_at_a_time_the_lists_of_two_batches_do_not_mix() {
    let script = turn("b", "", &format!("{}; touch b.txt", until("database")));
    let plan = "tasks = { a = {}, b = {} }\nmerge.final = 'true'
        merge.verify = ['ls > $NOTES/database; test -e b.txt || sleep 1.5', 'ls | cmp - $NOTES/database']";
    let output = project(&script, plan).run(&["--check-jobs", "1", "--json"]).expect(0);
    assert!(output.events("branch_checked").iter().all(|it| it["passed"] == true));
}

/// A chain of two tasks and a last one. Each `final` command runs only in the final check, after a shared `build`.
fn two_lists(final_a: &str, final_b: &str, keys: &str) -> Project {
    let list = |task: &str, command: &str| {
        format!(
            "tasks.{task}.verify = ['touch built', '''test -e built
            if [ -e last.txt ]; then echo {task} >> $NOTES/finals; {command}; fi''']\n"
        )
    };
    let needs = "tasks.b.needs = 'a'\ntasks.last.needs = 'b'\n";
    let project = project("", &[&list("a", final_a), &list("b", final_b), needs, keys].concat());
    project.commit(".gitignore", "built\n");
    project
}

#[test]
fn the_final_check_runs_the_lists_of_different_tasks_side_by_side() {
    let project = two_lists(&until("b"), "touch $NOTES/b", "");
    project.run(&["--check-jobs", "2"]).expect(0).says("3 checks passed");
    assert_eq!(project.note("finals"), ["a", "b"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_failure_in_a_second_worktree_fails_the_final_check() {
    let project = two_lists(&until("b"), "touch $NOTES/b; false", "defaults.retries = 0");
    project.run(&["--check-jobs", "2"]).expect(1).says("the final check");
    project.assert_nothing_is_left();
}

#[test]
fn a_serial_run_and_a_lock_keep_the_final_checks_apart() {
    let alone = "mkdir $NOTES/busy; sleep 1.3; rmdir $NOTES/busy";
    for (keys, jobs) in [("", "1"), ("tasks.b.locks = 'database'", "4")] {
        let project = two_lists(alone, "test ! -e $NOTES/busy", keys);
        project.run(&["-j", jobs, "--check-jobs", "2"]).expect(0);
        assert_eq!(project.note("finals"), ["a", "b"]);
    }
}

#[test]
fn a_resume_repeats_only_the_lists_that_had_not_passed() {
    let project = two_lists("true", &hold(), "");
    project.crash(project.start_and_hold(&["-j", "1"]));
    project.leave_note("go");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.note("finals"), ["a", "b", "b"]);

    project
        .sh("git switch -q orchestrate/r; git commit -q --allow-empty -m More; git switch -q main");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.note("finals")[3..], ["a", "b"]);
}

#[test]
fn no_pass_from_before_a_failure_is_trusted_after_a_resume() {
    let project = two_lists("true", "true", "merge.verify = 'test -e $NOTES/go'");
    project.run(&["-j", "1"]).expect(1);
    project.beside("notes/finals", "").leave_note("go");
    project.orchestrate(&["resume", "r", "-j", "1"]).expect(0);
    assert_eq!(project.note("finals"), ["a", "b"]);
}

#[test]
fn a_pass_does_not_outlast_a_change_to_a_copied_file() {
    let plan = "workspace.copy = '.env'\ntasks.a = {}\nmerge.final = 'grep good .env'";
    let project = project("", plan);
    project.commit(".gitignore", ".env\n").write(".env", "MODE=good\n").run(&[]).expect(0);
    let resumed = project.orchestrate(&["resume", "r", "--json"]).expect(0);
    assert_eq!(resumed.events("branch_checked").len(), 0);
    project.write(".env", "MODE=bad\n").orchestrate(&["resume", "r"]).expect(1);
}

#[test]
fn a_pass_does_not_outlast_a_task_that_runs_again_and_commits_nothing() {
    let project = Project::new();
    project.plan(
        "tasks.migrate.run = 'echo >> $NOTES/database'
        merge.final = 'test $(wc -l < $NOTES/database) = 1'",
    );
    project.run(&[]).expect(0);
    project.run(&["--redo", "migrate"]).expect(1).says("the final check");
}

#[test]
fn a_slow_landing_does_not_keep_a_seat_for_the_task_that_follows_it() {
    let plan = format!(
        "tasks = {{ a = {{}}, b.needs = 'a', other = {{}} }}\nmerge.verify = '{}'",
        until("other")
    );
    let project = project(&turn("other", "", "touch other.txt $NOTES/other"), &plan);
    project.agents("seats = 1").run(&[]).expect(0);
}
