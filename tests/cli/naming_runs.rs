//! A command takes its run as a word, as `--run`, or by default.

use serde_json::Value;

use crate::api::served;
use crate::support::*;

const WAITS: &str = "[tasks]
    gate = { run = 'true', approve = true }
    other = { run = 'true', approve = true }
    later = { run = 'true', wait_for = 'deployed' }
    unsure = { prompt = 'Work.' }";

const ASKS: &str = "turn = [
    { when = 'Port 80', steps = [{ write = 'port.txt', text = '80' }] },
    { steps = [{ say = 'BLOCKED: Which port?' }] },
]";

fn run_line(project: &Project, line: &str) -> Output {
    project.orchestrate(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn every_command_takes_its_run_as_a_flag() {
    let project = Project::new();
    project.plan(WAITS).script(ASKS);
    run_line(&project, "run ../plan.toml --run r").expect(3);
    run_line(&project, "run ../plan.toml --id newer").expect(3);

    run_line(&project, "approve --run r gate").expect(0);
    run_line(&project, "deny --run r other No").expect(0);
    run_line(&project, "signal deployed --run r").expect(0);
    project.orchestrate(&["answer", "unsure", "Port 80", "--run", "r"]).expect(0);
    run_line(&project, "resume --run r").expect(1);
    run_line(&project, "status --run r").expect(0).says("denied its start: No");
    run_line(&project, "attach --run r").expect(1);
    run_line(&project, "logs --run r unsure").expect(0).says("Port 80");
    run_line(&project, "diff --run r unsure").expect(0).says("port.txt");
    run_line(&project, "graph --run r").expect(0).says("#cf222e");
    run_line(&project, "retry --run r other").expect(0).says("resume r");
    run_line(&project, "cancel --run r other").expect(0).says("Task other of run r");
    run_line(&project, "clean --run r --force").expect(0).says("removed r");

    let newer: Value = serde_json::from_str(&run_line(&project, "status --json").stdout).unwrap();
    let tasks = newer["tasks"].as_array().unwrap();
    assert!(tasks.iter().all(|task| task["status"] == "waiting" || task["status"] == "blocked"));
    run_line(&project, "approve newer gate --run newer").expect(2).says("leave out RUN");
    run_line(&project, "status newer --run newer").expect(2);
    run_line(&project, "answer --run newer unsure").expect(2).says("TEXT is missing");
}

#[test]
fn a_command_that_reads_defaults_to_the_latest_run() {
    let project = Project::new();
    project.plan("tasks.build.run = 'echo built | tee made.txt'").run(&[]).expect(0);
    run_line(&project, "logs build").expect(0).says("built");
    run_line(&project, "diff build").expect(0).says("made.txt");
    run_line(&project, "logs biuld").expect(2).says("there is no run `biuld`");
}

#[test]
fn a_command_that_decides_defaults_only_to_the_one_live_run() {
    let (project, daemon) = served(WAITS);
    project.script(ASKS);
    daemon.start("r", "plan.toml");
    daemon.start("newer", "plan.toml");
    for line in ["approve gate", "signal deployed", "broadcast Hello"] {
        run_line(&project, line).expect(2).says("several runs are going").says("newer, r");
    }
    run_line(&project, "cancel newer").expect(0);
    run_line(&project, "approve gate").expect(0);
    run_line(&project, "signal deployed").expect(0).says("Run r ");
    run_line(&project, "broadcast Hello").expect(0).says("of run r");
    wait_until("the approved task", || project.task("gate")["status"] == "done");

    run_line(&project, "cancel r").expect(0);
    run_line(&project, "approve other").expect(2).says("no run is going");
}
