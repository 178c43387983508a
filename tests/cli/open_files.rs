//! Runs and the daemon with few file descriptors.

use std::net::TcpStream;

use serde_json::json;

use crate::interruptions::*;
use crate::support::*;

const RUN: [&str; 5] = ["run", "../plan.toml", "--id", "r", "-j4"];

fn many_tasks(count: usize, verify: &str) -> Project {
    let project = Project::new();
    let items = Vec::from_iter(0..count);
    let task = format!("prompt = 'Go.'\nfor_each = {items:?}\nretries = 0\nverify = '{verify}'");
    project.script(WRITE_OWN_FILE).plan(&format!("[tasks.each]\n{task}"));
    project
}

#[test]
fn a_low_soft_limit_is_raised_for_us_and_not_for_the_tasks() {
    let project = many_tasks(8, "test $(ulimit -Sn) = 56");
    project.spawn(&mut project.limited("ulimit -Sn 56", &RUN)).finish().expect(0);
}

#[test]
fn a_low_hard_limit_pauses_the_run_and_fails_no_task() {
    for limit in [40, 56] {
        let project = many_tasks(8, "true");
        let limits = format!("ulimit -n {limit}");
        let output = project.spawn(&mut project.limited(&limits, &RUN)).finish();
        output.expect(3).says("Too many open files");
        project.orchestrate(&["resume", "r"]).expect(0);
        assert_eq!(project.landed_tasks().len(), 8);
    }
}

#[test]
fn silent_connections_take_nothing_from_runs_or_from_other_clients() {
    let project = many_tasks(8, "true");
    let serve = ["serve", "--json", "--agents", "../agents.toml"];
    let daemon = project.serve_with(&mut project.limited("ulimit -n 256", &serve));
    let connect = || TcpStream::connect(&daemon.address).unwrap();
    let mut silent: Vec<_> = (0..300).map(|_| connect()).collect();
    project.sh("cp ../plan.toml .");
    daemon.start("r", "plan.toml");
    let mut status = json!("running");
    wait_until("the run", || {
        silent.drain(..20);
        silent.extend((0..20).map(|_| connect()));
        status = daemon.get("runs/r").json["status"].take();
        status != "running" && !status.is_null()
    });
    assert_eq!(status, "done");
}
