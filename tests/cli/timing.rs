//! What a run learns from earlier ones, and what it tells of its own time.

use serde_json::Value;

use crate::interruptions::*;
use crate::support::*;

fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_report_and_status_say_where_the_time_went() {
    let project = Project::new();
    project.plan(
        "[tasks.first]\nprompt = 'Go.'\nverify = 'sleep 0.2'
        [tasks.second]\nprompt = 'Go.'\nneeds = 'first'",
    );
    project.script(&(turn("second", "", "sleep 0.3; touch second") + WRITE_OWN_FILE));
    let report = project.run(&["--summary", "../summary.md"]).expect(0).text();
    let summary = std::fs::read_to_string(project.top.join("summary.md")).unwrap();
    for text in [report, summary, project.orchestrate(&["status", "r"]).expect(0).text()] {
        assert_contains(&text, "Time: agents ");
        assert_contains(&text, "Critical path: first ");
    }

    let status = project.status();
    let [agents, checks, waiting, ours] =
        ["agents", "checks", "waiting", "orchestrate"].map(|key| seconds(&status["time"][key]));
    // The check runs in the seat, and again at the end.
    assert!(agents >= 0.299 && checks >= 0.39 && waiting == 0.0, "{status}");
    assert!((agents + checks + ours - seconds(&status["seconds"])).abs() < 1e-6, "{status}");
    let path = status["critical_path"].as_array().unwrap();
    assert_eq!(path.iter().map(|step| &step["task"]).collect::<Vec<_>>(), ["first", "second"]);
    assert!(seconds(&path[1]["seconds"]) >= 0.299, "{status}");
}

#[test]
fn the_clocks_of_a_live_run_go_on_between_its_events() {
    let project = Project::new();
    project.plan(&format!("[tasks.a]\nrun = '{}'", until("go")));
    let mut running = project.start(&["--json"]);
    running.await_events("turn_started", 1);
    let clocks = || {
        let status = project.status();
        [&status["seconds"], &status["time"]["agents"], &status["tasks"][0]["seconds"]].map(seconds)
    };
    let before = clocks();
    wait_until("each clock", || clocks().iter().zip(before).all(|(now, then)| *now > then));
    project.leave_note("go");
    running.finish().expect(0);
}

#[test]
fn a_long_critical_path_is_shown_by_its_ends() {
    let project = Project::new();
    let link = |n: usize| format!("[tasks.t{n}]\nrun = 'true'\nneeds = 't{}'\n", n - 1);
    project.plan(&format!("[tasks.t0]\nrun = 'true'\n{}", (1..10).map(link).collect::<String>()));
    project.run(&[]).expect(0).says("Critical path: t0 ").says("-> (4 more, ").says("-> t9 ");
    assert_eq!(project.status()["critical_path"].as_array().unwrap().len(), 10);
}

#[test]
fn the_next_run_starts_with_the_task_that_took_longer() {
    let project = Project::new();
    // They start together, and `b` ends only once `a` has landed.
    project.plan(&format!("[tasks.a]\nrun = 'true'\n[tasks.b]\nrun = '{}'", until("go")));
    let mut first = project.start(&["--json"]);
    first.await_events("task_landed", 1);
    project.leave_note("go");
    assert_eq!(first.finish().expect(0).events("task_started")[0]["task"], "a");

    let first_of = |id| {
        let output = project.orchestrate(&["run", "../plan.toml", "--id", id, "-j1", "--json"]);
        output.expect(0).events("task_started")[0]["task"].clone()
    };
    assert_eq!(first_of("second"), "b");
    project.sh("for file in .git/orchestrate/durations/*; do echo damaged > $file; done");
    assert_eq!(first_of("third"), "a");
}

#[test]
fn status_reads_only_the_events_after_a_checkpoint_and_says_the_same() {
    let project = Project::new();
    let edits = "{ write = 'file', text = 'x' }, ".repeat(700);
    project.plan("[tasks.only]\nprompt = 'Go.'");
    project.script(&format!("[[turn]]\nsteps = [{edits}{{ say = 'Done.' }}]")).run(&[]).expect(0);
    let status = project.status();

    let store = project.repo.join(".git/orchestrate/runs/r/events.db");
    let store = rusqlite::Connection::open(store).unwrap();
    let change = |sql| assert!(store.execute(sql, []).unwrap() > 0, "{sql}");
    change("UPDATE events SET body = 'x' || body WHERE seq = 100");
    assert_eq!(project.status(), status);

    change("UPDATE checkpoint SET state = 'damaged'");
    project.orchestrate(&["status", "r"]).expect(70).says("cannot read");
    change("UPDATE events SET body = substr(body, 2) WHERE seq = 100");
    assert_eq!(project.status(), status);
}
