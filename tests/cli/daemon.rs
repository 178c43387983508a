//! The daemon's life, and the pool that its runs share.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::daemon::Client;
use crate::support::*;

/// Every task leaves a sign, waits for `$NOTES/go`, and writes its file.
const GATED: &str = r#"turn = [{ steps = [{ shell = 'echo $TASK >> $NOTES/started; until [ -e $NOTES/go ]; do sleep 0.02; done; touch $TASK.txt' }] }]"#;

pub fn tasks(prefix: &str, count: usize) -> String {
    (1..=count).map(|number| format!("[tasks.{prefix}{number}]\nprompt = 'Work.'\n")).collect()
}

fn gated() -> Project {
    let project = Project::new();
    project.script(GATED).write("plan.toml", &tasks("a", 1));
    project
}

#[test]
fn a_daemon_starts_once_keeps_its_token_private_and_stops() {
    let project = gated();
    project.orchestrate(&["daemon", "status"]).expect(1).says("not running");
    let client = Client::of(&project.orchestrate(&["daemon", "start", "--json"]).expect(0).stdout);
    assert!(client.address.starts_with("127.0.0.1:"));
    assert_eq!(client.with_token("").get("health").json["status"], "ok");
    project
        .orchestrate(&["daemon", "start", "-j9"])
        .expect(0)
        .says("already running")
        .says("keeps the options");
    project.orchestrate(&["serve"]).expect(2).says("already running at http://");
    project.orchestrate(&["daemon", "status"]).expect(0).says(&client.address);

    let file = project.repo.join(".git/orchestrate/daemon/token");
    assert_eq!(fs::read_to_string(&file).unwrap().trim(), client.token);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    project.orchestrate(&["daemon", "stop"]).expect(0).says("has stopped");
    project.orchestrate(&["daemon", "stop"]).expect(0).says("not running");
    wait_until("its process to go", || project.processes().is_empty());
    assert_eq!(project.git(&["status", "--porcelain"]), "?? plan.toml");
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    let project = gated();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    project.orchestrate(&["daemon", "start", "--port", &port]).expect(2).says("cannot listen on");
    project.orchestrate(&["serve", "--listen", "0.0.0.0"]).expect(2).says("--allow-remote");
    project.orchestrate(&["serve", "--agents", "missing.toml"]).expect(2).says("missing.toml");
    project.orchestrate(&["serve", "--public-url", "example.com/x"]).expect(2).says("https://NAME");
    let install = ["daemon", "install", "--webhook-secret-file", "missing"];
    project.orchestrate(&install).expect(2).says("cannot read");
    project.orchestrate(&["daemon", "status"]).expect(1);
}

#[test]
fn a_detached_run_outlives_its_command_and_a_stop_of_the_daemon() {
    let project = gated();
    project.plan("[tasks.a]\nnonsense = 1").run(&["--detach"]).expect(2).says("nonsense");
    project.orchestrate(&["daemon", "status"]).expect(1);
    project.plan(&tasks("a", 2)).run(&["--detach"]).expect(0).says("orchestrate attach r");
    project.run(&["--detach"]).expect(2).says("already running");
    project.run(&["--detach", "--junit", "report.xml"]).expect(2);
    project.await_note("started");

    project.orchestrate(&["daemon", "stop"]).expect(0);
    assert_eq!(project.status()["status"], "paused");
    wait_until("every process to go", || project.processes().is_empty());
    project.leave_note("go");
    project.orchestrate(&["daemon", "start"]).expect(0);
    project.orchestrate(&["attach", "r"]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a1.txt", "a2.txt"]);
}

#[test]
fn after_a_kill_all_three_runs_finish_and_a_client_sees_each_event_once() {
    let project = gated();
    let quick =
        "{ task = 'first', steps = [{ shell = 'echo >> $NOTES/paid; touch first.txt' }] }, ";
    project.script(&GATED.replacen("[", &format!("[{quick}"), 1));
    project.write(
        "plan.toml",
        &format!(
            "[tasks.first]\nprompt = 'Work.'\n{}",
            tasks("a", 2).replace("prompt", "needs = 'first'\nprompt")
        ),
    );
    let daemon = project.serve(&["--jobs", "6"]);
    let runs = ["one", "two", "three"];
    runs.iter().for_each(|run| daemon.start(run, "plan.toml"));
    let sockets = runs.map(|run| daemon.subscribe("events", json!({"run": run})));
    wait_until("six tasks to be at work", || project.note("started").len() == 6);
    daemon.process.signal(Signal::KILL);
    let before = sockets.map(|mut socket| socket.until(|_| false));
    let token = daemon.token.clone();
    daemon.process.finish();

    project.leave_note("go");
    let daemon = project.serve(&[]);
    assert_eq!(daemon.token, token);
    for (run, mut seen) in runs.into_iter().zip(before) {
        let since = seen.last().map_or(0, |last| last["seq"].as_u64().unwrap());
        seen.extend(
            daemon
                .subscribe("events", json!({"run": run, "since": since}))
                .until(|it| it["type"] == "run_finished"),
        );
        daemon.await_end(run, "done");
        assert_eq!(json!(seen), daemon.get(&format!("runs/{run}/events")).json["events"]);
        assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
        assert_eq!(project.git(&["rev-list", "--count", &format!("main..orchestrate/{run}")]), "3");
    }
    assert_eq!(project.note("paid").len(), 3);
}

#[test]
fn a_small_run_is_not_starved_by_a_large_one() {
    let project = gated();
    project.write("large.toml", &tasks("large", 1000)).write("small.toml", &tasks("small", 3));
    let daemon = project.serve(&["--jobs", "2"]);
    daemon.start("large", "large.toml");
    wait_until("both seats to be taken", || project.note("started").len() == 2);
    daemon.start("small", "small.toml");
    assert_eq!(daemon.call("agents", json!({}))["busy"], 2);
    project.leave_note("go");
    daemon.await_end("small", "done");
    // The large run never holds both seats again while the small one waits.
    let spans =
        |run| daemon.call("timeline", json!({"run": run}))["spans"].as_array().unwrap().clone();
    let time = |time: &Value| time.as_str().map(|time| time.parse::<jiff::Timestamp>().unwrap());
    let last_start = time(&spans("small")[2]["start"]);
    let later = spans("large").into_iter().skip(2).filter(|span| time(&span["start"]) < last_start);
    let later: Vec<_> = later.collect();
    assert!(
        later
            .windows(2)
            .all(|pair| time(&pair[0]["end"])
                .is_some_and(|end| Some(end) <= time(&pair[1]["start"]))),
        "{later:?}"
    );
    assert_eq!(daemon.call("cancel", json!({"run": "large"}))["status"], "cancelled");
}

#[test]
fn an_agents_seats_are_counted_over_all_runs() {
    let project = gated();
    let alone = "mkdir $NOTES/seat || touch $NOTES/clash; echo $TASK >> $NOTES/started; until [ -e $NOTES/go ]; do sleep 0.02; done; touch $TASK.txt; rmdir $NOTES/seat";
    project
        .agents("seats = 1")
        .script(&format!("turn = [{{ steps = [{{ shell = '{alone}' }}] }}]"))
        .write("plan.toml", &tasks("a", 2));
    let daemon = project.serve(&[]);
    let runs = ["one", "two", "three"];
    runs.iter().for_each(|run| daemon.start(run, "plan.toml"));
    project.await_note("started");
    let crew = daemon.call("agents", json!({}));
    assert_eq!((&crew["agents"][0]["seats"], &crew["agents"][0]["busy"]), (&json!(1), &json!(1)));
    project.leave_note("go");
    runs.iter().for_each(|run| drop(daemon.await_end(run, "done")));
    assert!(!project.notes.join("clash").exists());
}

#[test]
fn a_runs_own_limit_on_seats_holds_when_the_daemon_resumes_it() {
    let project = gated();
    let waiting = format!("defaults.wait_for = 'start'\n{}", tasks("a", 3));
    project.write("plan.toml", &waiting);
    let daemon = project.serve(&[]);
    daemon.call("run_start", json!({"id": "r", "plan": "plan.toml", "jobs": 1}));
    daemon.call("cancel", json!({"run": "r"}));
    daemon.call("run_resume", json!({"run": "r", "retry": true}));
    daemon.call("signal", json!({"run": "r", "name": "start"}));
    project.await_note("started");
    // Any other task would have been given its seat in the same step.
    assert_eq!(daemon.call("agents", json!({}))["busy"], 1);
    project.leave_note("go");
    daemon.await_end("r", "done");
}

#[test]
fn a_variable_that_is_not_text_does_not_trouble_the_daemon() {
    let project = gated();
    let mut command = project.command(BINARY);
    command.env("LEGACY_TOKEN", OsStr::from_bytes(b"caf\xe9-secret"));
    let daemon = project.serve_with(command.args(["serve", "--json", "--agents=../agents.toml"]));
    assert_eq!(daemon.call("agents", json!({}))["agents"][0]["health"], "ready");
    project.leave_note("go");
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
}

#[test]
fn an_idle_process_of_one_run_makes_room_for_another() {
    let project = gated();
    project.agents("seats = 1").write(
        "waits.toml",
        &format!("{}[tasks.b]\nprompt = 'Work.'\nwait_for = 'later'", tasks("w", 1)),
    );
    project.leave_note("go");
    let daemon = project.serve(&[]);
    daemon.start("waits", "waits.toml");
    daemon.await_result("agents", json!({}), |crew| crew["agents"][0]["idle"] == 1);
    fs::remove_file(project.notes.join("go")).unwrap();
    daemon.start("r", "plan.toml");
    let crew = daemon.await_result("agents", json!({}), |crew| crew["busy"] == 1);
    assert_eq!(crew["agents"][0]["idle"], 0);
}

#[test]
fn a_rest_holds_for_every_run_until_a_restart_lifts_it() {
    let project = gated();
    let limit = "{ task = 'limited', when = '', steps = [{ shell = 'touch limited.txt; test ! -e $NOTES/go' }, { error = { code = -32603, message = 'API Error: 429 rate limit' } }] }, ";
    project
        .script(&GATED.replacen("[", &format!("[{limit}"), 1))
        .write("limited.toml", "[tasks.limited]\nprompt = 'Work.'");
    let daemon = project.serve(&["--wait-quota", "10h"]);
    daemon.start("limited", "limited.toml");
    let resting = daemon.await_result("agents", json!({}), |crew| {
        crew["agents"][0]["health"] == "resting" && crew["busy"] == 0
    });
    assert_contains(&resting["agents"][0]["trouble"], "429");
    let rests_until: jiff::Timestamp =
        resting["agents"][0]["rests_until"].as_str().unwrap().parse().unwrap();
    project.leave_note("go");
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    let started: jiff::Timestamp =
        daemon.call("timeline", json!({"run": "r"}))["spans"][0]["start"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
    assert!(
        started.as_millisecond() + 50 >= rests_until.as_millisecond(),
        "{started} is before {rests_until}"
    );
}

#[test]
fn a_drained_agent_finishes_its_task_and_takes_the_next_after_a_restart() {
    let project = gated();
    project
        .script(&GATED.replace("steps = [", "steps = [{ tokens = 7 }, "))
        .write("plan.toml", &format!("{}needs = 'a1'", tasks("a", 2)));
    let daemon = project.serve(&[]);
    daemon.start("r", "plan.toml");
    project.await_note("started");
    assert_eq!(daemon.rpc("agent_drain", json!({"name": "nobody"})).json["error"]["code"], 404);
    assert_eq!(
        daemon.call("agent_drain", json!({"name": "scripted"}))["agents"][0]["health"],
        "draining"
    );
    project.leave_note("go");
    let status =
        daemon.await_result("status", json!({}), |it| it["tasks"][1]["status"] == "waiting");
    assert_eq!(status["tasks"][0]["status"], "done");
    assert_eq!(status["tasks"][1]["waiting_for"], "an admin to restart scripted, after a drain");
    daemon.await_result("status", json!({}), |it| it["time"]["waiting"].as_f64() > Some(0.0));
    assert_eq!(daemon.call("agents", json!({}))["agents"][0]["idle"], 0);
    daemon.call("agent_restart", json!({"name": "scripted"}));
    daemon.await_end("r", "done");
    assert_eq!(daemon.call("agents", json!({}))["agents"][0]["tokens"], 14);
}

#[test]
fn a_task_gets_no_token_and_cannot_use_the_daemon() {
    let project = gated();
    let daemon = project.serve(&[]);
    let token = daemon.token.clone();
    daemon.process.signal(Signal::TERM);
    daemon.process.finish().expect(0);

    let tries = "env > $NOTES/env; for it in \"daemon status\" \"daemon stop\" \"token create x --role admin\" \"run --detach -p x\"; do orchestrate $it 2>> $NOTES/refusals; done; touch a.txt";
    project.script(&format!("turn = [{{ steps = [{{ shell = '{tries}' }}] }}]"));
    let mut serve = project.command(BINARY);
    serve
        .args(["serve", "--json", "--agents", "../agents.toml"])
        .env("ANY_NAME", &token)
        .env("HEADER", format!("Bearer {token}"));
    let daemon = project.serve_with(&mut serve);
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    assert!(project.note("env").len() > 5 && !project.note("env").concat().contains(&token));
    assert_eq!(
        project.note("refusals").iter().filter(|line| line.contains("a task cannot")).count(),
        4
    );
}

#[test]
fn an_autostart_entry_is_written_shown_and_removed() {
    let project = gated();
    project.write("a&<b>.toml", "");
    let units = project.home.join(".config/systemd/user");
    let systemd = |words: &[&str]| {
        project.orchestrate(&[&["daemon"], words, &["--format", "systemd"]].concat()).expect(0)
    };
    let shown = systemd(&["install", "--print", "--port", "7777"]).says("\"--port=7777\"").stdout;
    assert!(!units.exists());
    let entry: Value =
        serde_json::from_str(&systemd(&["install", "--port", "7777", "--json"]).stdout).unwrap();
    let file = std::path::Path::new(entry["file"].as_str().unwrap());
    let link = units.join("default.target.wants").join(file.file_name().unwrap());
    assert_eq!(fs::read_to_string(&link).unwrap(), shown);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    systemd(&["uninstall", "--print"]);
    assert!(file.exists());
    systemd(&["uninstall"]).says("Removed");
    assert!(!file.exists() && !link.is_symlink());
    systemd(&["uninstall"]).says("no autostart entry");

    let plist = project.orchestrate(&[
        "daemon",
        "install",
        "--print",
        "--format",
        "launchd",
        "--agents",
        "a&<b>.toml",
    ]);
    plist.expect(0).says("a&amp;&lt;b&gt;.toml</string>");
}
