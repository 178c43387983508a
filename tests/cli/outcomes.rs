//! Outcomes that are not failures: `skip_if`, nothing to change, and a task that is dropped.

use crate::interruptions::*;
use crate::support::*;

fn project(plan: &str, turns: &[String]) -> Project {
    let project = Project::new();
    project.plan(plan).script(&(turns.concat() + WRITE_OWN_FILE));
    project
}

#[test]
fn a_task_whose_skip_if_passes_is_done_with_no_turn() {
    let plan = "
        tasks.t = { prompt = 'Work.', for_each = ['README.md', 'missing'], skip_if = 'test -f {{item}}', review = 'user' }
        tasks.after = { prompt = 'Last.', needs = 't' }";
    let project = project(plan, &[]);
    project.run(&[]).expect(3).says("its `skip_if` passes");
    project.orchestrate(&["approve", "r", "t[missing]"]).expect(0);
    project.run(&[]).expect(0);
    assert_eq!(project.take_turns(), ["after", "t[missing]"]);
    assert_contains(&project.prompts("after")[0], "`skip_if` passed: test -f");

    project
        .plan(&plan.replace("test -f {{item}}", "false").replace("'user'", "false"))
        .run(&[])
        .expect(0);
    assert_eq!(project.take_turns(), ["after", "t[README.md]"]);
}

#[test]
fn the_checks_of_a_skipped_task_still_hold() {
    for keys in ["", "merge.final = 'true'", "deliver.branches = 'per-task'"] {
        let plan = format!(
            "{keys}\ntasks.a = {{ prompt = 'Work.', skip_if = 'true', verify = 'test -f a.txt' }}"
        );
        let project = project(&plan, &[]);
        project.run(&[]).expect(0);
        assert_eq!(project.take_turns(), ["a"], "{keys}");
    }
    project("tasks.a = { run = 'true', skip_if = 'true', verify = 'false' }", &[])
        .run(&[])
        .expect(1);
}

#[test]
fn a_skip_if_that_cannot_run_costs_no_turn() {
    let project = project("tasks.a = { prompt = 'Work.', skip_if = 'no-such-program' }", &[]);
    project.run(&[]).expect(1).says("`skip_if` cannot run");
    assert_eq!(project.take_turns(), [""; 0]);
}

#[test]
fn nothing_to_change_needs_no_proof_and_no_review() {
    let plan = "[defaults]
        changes = 'optional'
        retries = 0
        review = 'user'
        prove = { tests = 'tests/**', run = 'sh tests/new.sh' }
        [tasks]
        honest.prompt = 'Look.'
        unproved.prompt = 'Fix.'";
    let project = project(
        plan,
        &[
            turn("honest", "", "true"),
            turn("unproved", "", "mkdir tests; echo true > tests/new.sh"),
        ],
    );
    project.run(&[]).expect(1).says("passes without the fix");
    assert_eq!(
        (&project.task("honest")["status"], &project.status()["final_check"]["failure"]),
        (&"done".into(), &().into())
    );
}

#[test]
fn a_second_review_sees_the_first_objection() {
    let review = |when: &str, reply: &str| {
        format!("[[turn]]\nwhen = '{when}'\nsteps = [{{ say = \"{reply}\" }}]\n")
    };
    let turns = [
        review("> Name it better.", "VERDICT: approve"),
        review("# Review", "Name it better.\\nVERDICT: changes"),
        steps("{ shell = 'date +%N > a.txt' }"),
    ];
    let project = project("tasks.a = { prompt = 'Work.', review = 'scripted' }", &turns);
    project.run(&[]).expect(0);
    assert_contains(project.prompts("a").pop().unwrap(), "## What earlier reviews asked for");
}

#[test]
fn a_run_ends_green_without_a_dropped_task_and_says_so() {
    let plan = "defaults.retries = 0
        tasks.bad.run = 'test -e $NOTES/able'
        tasks.next = { run = 'touch next', needs = 'bad' }
        tasks.t = { run = 'test {{item}} = good', for_each = ['good', 'bad'] }
        tasks.last = { run = 'touch last', needs = 't' }";
    let project = project(plan, &[]);
    project.run(&[]).expect(1).says("--drop");
    project.orchestrate(&["cancel", "r", "--drop"]).expect(2);
    project.orchestrate(&["cancel", "r", "t[good]", "--drop"]).expect(2).says("is done");
    for task in ["bad", "t[bad]"] {
        project.orchestrate(&["cancel", "r", task, "--drop"]).expect(0);
    }
    let output = project.run(&["--junit", "../junit.xml", "--summary", "../summary.md"]).expect(0);
    output.says("2 of 5 tasks done, 2 dropped").says("Skipped for that reason: next");
    assert_eq!(
        (project.landed_tasks(), &project.task("bad")["status"]),
        (vec!["last".into()], &"dropped".into())
    );
    assert!(!project.sh("cat ../junit.xml").contains("<failure"));
    assert_contains(project.sh("cat ../summary.md"), "Dropped");

    project.leave_note("able");
    project.orchestrate(&["retry", "r", "bad"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0).says("4 of 5 tasks done, 1 dropped");
}

#[test]
fn a_task_can_be_dropped_while_it_works() {
    let project = project(
        "tasks.a.prompt = 'Work.'\ntasks.b.prompt = 'Work.'",
        &[turn("a", "", &format!("touch half; {}", hold()))],
    );
    let running = project.start_and_hold(&[]);
    project.orchestrate(&["cancel", "r", "a", "--drop"]).expect(0);
    running.finish().expect(0).says("1 dropped");
    assert_eq!(
        (project.landed_tasks(), project.saved("a", "half")),
        (vec!["b".into()], String::new())
    );
}
