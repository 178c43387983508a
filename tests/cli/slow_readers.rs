//! Output that is not read, or cannot be written.

use std::io::Read;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::interruptions::*;
use crate::pty::Pty;
use crate::support::*;

/// A plan whose first events are larger than a pipe and the output queue together. `last` is the command of its
/// last task, and `keys` are that task's other keys.
fn long_plan(last: &str, keys: &str) -> Project {
    let project = Project::new();
    let goal = "word ".repeat(150_000);
    let tasks =
        format!("[tasks.first]\nrun = 'true'\n[tasks.last]\nneeds = 'first'\nrun = '{last}'");
    project.plan(&format!("goal = '{goal}'\n{tasks}\n{keys}"));
    project
}

fn start_unread(project: &Project, flags: &[&str]) -> Child {
    let mut command = project.command(BINARY);
    command.args(["run", "../plan.toml", "--id", "r", "--json"]).args(flags);
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn await_status(project: &Project, status: &str) {
    let text = format!(r#""status":"{status}""#);
    let head = || project.orchestrate(&["status", "r", "--json"]).stdout;
    wait_until(status, || head().split(r#""tasks""#).next().unwrap().contains(&text));
}

#[test]
fn a_run_ends_while_nobody_reads_its_events_and_then_none_is_lost() {
    let project = long_plan("touch $NOTES/ran", "");
    let mut child = start_unread(&project, &[]);
    project.await_note("ran");
    await_status(&project, "done");
    let mut printed = String::new();
    child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(printed == project.orchestrate(&["attach", "r", "--json"]).expect(0).stdout);
}

#[test]
fn a_run_that_nobody_reads_can_be_stopped_in_every_way() {
    std::thread::scope(|scope| {
        for (way, code) in [("signal", 143), ("cancel", 1), ("--stop-after=1s", 3)] {
            scope.spawn(move || {
                let project = long_plan(&hold(), "");
                let flags = Vec::from_iter(way.starts_with("--").then_some(way));
                let mut child = start_unread(&project, &flags);
                if flags.is_empty() {
                    project.await_note("held");
                }
                match way {
                    "signal" => signal(child.id().cast_signed(), Signal::TERM),
                    "cancel" => drop(project.orchestrate(&["cancel", "r"]).expect(0)),
                    _ => {}
                }
                wait_until(way, || child.try_wait().unwrap().is_some());
                assert_eq!(child.wait().unwrap().code(), Some(code), "{way}");
            });
        }
    });
}

#[test]
fn a_task_times_out_while_nobody_reads() {
    let project = long_plan(&hold(), "timeout = '1s'\nretries = 0");
    let mut child = start_unread(&project, &[]);
    await_status(&project, "failed");
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_contains(&project.task("last")["error"], "timed out");
}

#[test]
fn a_signal_ends_the_wait_for_the_reader_of_a_finished_run() {
    let project = long_plan("touch $NOTES/ran", "");
    let mut child = start_unread(&project, &[]);
    project.await_note("ran");
    await_status(&project, "done");
    wait_until("the end", || {
        signal(child.id().cast_signed(), Signal::TERM);
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(project.status()["status"], "done");
}

#[test]
fn a_run_goes_on_while_its_terminal_is_stopped() {
    let project = Project::new();
    let after = "[tasks.after]\nneeds = 'first'\nrun = 'touch made'";
    project.plan(&format!("[tasks.first]\nrun = '{}'\n{after}", hold()));
    let mut pty = Pty::start(&project);
    project.await_note("held");
    pty.press("\x13");
    project.leave_note("go");
    await_status(&project, "done");
    assert!(!pty.screen().contains("git merge"));
    pty.press("\x11");
    assert_contains(pty.finish(0), "git merge orchestrate/r");
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_an_error_unless_its_reader_has_left() {
    let project = Project::new();
    project.plan("[tasks.a]\nrun = 'echo text | tee file'").run(&[]).expect(0);
    let run = "run ../plan.toml --id other --json";
    for command in ["diff r", "status r --json", "logs r a", "runs", "attach r", "--help", run] {
        let args: Vec<_> = command.split(' ').collect();
        let output = project.spawn(&mut project.limited("exec >/dev/full", &args)).finish();
        output.expect(1).says("cannot write to stdout: No space left");

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = project.command(BINARY).args(&args).stdout(writer).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !stderr.contains("error"), "{command}: {stderr}");
    }
}
