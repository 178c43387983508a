//! Time that a run spends suspended counts toward no timeout.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

/// Longer than each timeout of these tests.
const SUSPENSION: Duration = Duration::from_secs(7);

/// Goes on a little after it is released, so that a timeout which is due comes first.
fn wait_for_release(name: &str) -> String {
    format!("touch $NOTES/{name}; until test -e $NOTES/go; do sleep 0.05; done; sleep 0.3")
}

fn suspend(running: &Running) {
    running.signal(Signal::STOP);
    sleep(SUSPENSION);
    running.signal(Signal::CONT);
}

#[test]
fn turns_commands_and_checks_outlast_a_suspension() {
    let project = Project::new();
    let write = "{ write = '{task}.txt', text = 'done' }";
    project.script(&format!(
        "[[turn]]\ntask = 'check'\nsteps = [{write}]\n\
         [[turn]]\nsteps = [{{ shell = '{}' }}, {write}]",
        wait_for_release("{task}")
    ));
    project.plan(&format!(
        "[defaults]\nretries = 0\n\
         [tasks.turn]\nprompt = 'p'\ntimeout = '6s'\n\
         [tasks.idle]\nprompt = 'p'\nidle_timeout = '6s'\n\
         [tasks.check]\nprompt = 'p'\ntimeout = '6s'\nverify = '{}'\n\
         [tasks.command]\ntimeout = '6s'\nrun = '{}'",
        wait_for_release("check"),
        wait_for_release("command"),
    ));
    let running = project.start(&["-j", "4", "--json"]);
    for task in ["turn", "idle", "check", "command"] {
        project.await_note(task);
    }
    suspend(&running);
    project.leave_note("go");
    let output = running.finish().expect(0);
    assert!(!output.text().contains("timed out"), "{}", output.text());
}

#[test]
fn a_timeout_still_ends_a_command_after_a_suspension() {
    let project = Project::new();
    project.plan(&format!("[tasks.t]\ntimeout = '3s'\nrun = '{}'", wait_for_release("t")));
    let running = project.start(&[]);
    project.await_note("t");
    suspend(&running);
    running.finish().expect(1).says("timed out after 3s");
}

#[test]
fn the_wait_for_a_quota_outlasts_a_suspension() {
    let project = Project::new();
    let limit = "{ error = { code = -32603, message = 'API Error: 429 rate_limit_error' } }";
    project.plan("[tasks.t]\nprompt = 'p'").script(&format!("[[turn]]\nsteps = [{limit}]"));
    let mut running = project.start(&["--wait-quota", "6s"]);
    running.await_text("trying again");
    suspend(&running);
    let continued = Instant::now();
    running.finish().expect(3).says("--wait-quota");
    assert!(continued.elapsed() > Duration::from_secs(3), "it gave up as soon as it was continued");
}
