//! `--check-jobs`: how many checks run at once.

use crate::interruptions::*;
use crate::support::*;

/// Four tasks, each with a check that runs `command` between two notes.
fn project(command: &str) -> Project {
    let project = Project::new();
    project.script(WRITE_OWN_FILE).plan(&format!(
        "defaults = {{ prompt = 'Go.', verify = '''echo +$ORCHESTRATE_TASK >> $NOTES/checks
            {command}; echo - >> $NOTES/checks''' }}
        tasks = {{ a = {{}}, b = {{}}, c = {{}}, d = {{}} }}
        workspace = {{ hosts = '*' }}"
    ));
    project
}

fn most_at_once(project: &Project) -> i32 {
    let running = project.note("checks").into_iter().scan(0, |running, line| {
        *running += if line.starts_with('+') { 1 } else { -1 };
        Some(*running)
    });
    running.max().unwrap()
}

#[test]
fn all_seats_work_while_their_checks_take_turns() {
    let project = project("until [ $(wc -l < $NOTES/turns) = 4 ]; do sleep 0.02; done; sleep 0.1");
    project.run(&["-j", "4", "--check-jobs", "1"]).expect(0);
    assert_eq!(most_at_once(&project), 1);
}

#[test]
fn the_limit_can_be_raised_above_the_cores() {
    let project = project("until [ $(grep -c + $NOTES/checks) -ge 4 ]; do sleep 0.02; done");
    project.run(&["-j", "4", "--check-jobs", "4"]).expect(0);
    assert_eq!(most_at_once(&project), 4);
}

#[test]
fn a_check_that_waits_for_its_turn_does_not_hold_up_a_cancel() {
    let project = project(&hold());
    let mut running = project.start_and_hold(&["-j", "4", "--check-jobs", "1", "--json"]);
    running.await_events("work_saved", 4);
    project.orchestrate(&["cancel", "r"]).expect(0);
    running.finish();
    project.assert_nothing_is_left();
}
