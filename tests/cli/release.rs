//! What the first release stored still opens and resumes. See tests/fixtures/v1/README.md.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");
/// The folder in which the fixture was generated.
const GENERATED_IN: &str = "/tmp/orchestrate-v1";
const RUNS: [&str; 7] = ["r", "repaired", "stopped", "branches", "leased", "hosted", "shared"];

/// Every event type of the release. A later type does not belong here.
const EVENT_TYPES: &str = "
    run_started run_resumed plan_loaded items_refreshed signal_received order_given task_added
    seats_awaited note warning heartbeat run_stopping run_delivered run_finished branch_adopted
    landing_started branch_checked final_check_started final_check_abandoned final_check_finished
    mail_posted mail_delivered mail_returned task_waiting task_approved task_answered task_started
    task_split race_started race_won agents_awaited task_leased lease_ended late_usage_reported
    attempt_started watch_started turn_started permission_asked permission_decided pointer_read
    usage_reported receipt_filed turn_ended work_saved work_merged work_lost check_finished
    finding_raised task_checked review_finished task_interrupted task_returned task_blamed
    task_reopened task_woken task_retried task_unlanded task_landed task_kept task_failed
    task_blocked task_skipped task_cancelled delivery_started delivery_finished";

/// The tasks of the run `r` that have yet to land a commit, in alphabetical order.
const UNFINISHED: [&str; 4] = ["blocked", "failing", "skipped", "unapproved"];

#[test]
fn every_event_type_is_read_with_all_its_values() {
    let mut types = BTreeSet::new();
    for run in RUNS {
        let project = project_with(run);
        let printed = json_lines(&project.orchestrate(&["attach", run, "--json"]).stdout);
        let stored = stored_events(&project, run);
        assert_eq!(printed.len(), stored.len(), "the events of {run}");
        for (index, (printed, stored)) in printed.iter().zip(&stored).enumerate() {
            assert_includes(printed, stored, &format!("{run}[{index}]"));
            types.insert(stored["type"].as_str().unwrap().to_owned());
        }
    }
    assert_eq!(types, EVENT_TYPES.split_whitespace().map(str::to_owned).collect());
}

#[test]
fn every_run_has_the_status_that_the_release_gave_it() {
    for run in RUNS {
        assert_status_is_unchanged(&project_with(run), run);
    }
}

#[test]
fn the_status_is_the_same_without_the_checkpoint() {
    let project = restored();
    assert_eq!(database(&project, "r").execute("DELETE FROM checkpoint", []).unwrap(), 1);
    assert_status_is_unchanged(&project, "r");
}

#[test]
fn runs_logs_and_diffs_are_shown() {
    let project = restored();
    let runs = printed_json(&project, &["runs"]);
    let listed: BTreeSet<_> =
        runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect();
    assert_eq!(listed, RUNS.into_iter().filter(|run| *run != "shared").collect());

    project.orchestrate(&["logs", "r", "schema"]).expect(0).says("The schema is written.");
    assert_contains(&project.prompts("schema")[0], "Design the schema of items.");
    let found = project.orchestrate(&["transcript", "schema", "--run", "r", "--search", "written"]);
    found.expect(0).says("The schema is written.");

    project.orchestrate(&["diff", "r"]).expect(0).says("+++ b/back.txt");
    project.orchestrate(&["diff", "r", "schema"]).expect(0).says("+schema");
    project.orchestrate(&["diff", "r", "failing"]).expect(0).says("+draft");
}

#[test]
fn mail_keeps_its_members_and_read_marks() {
    let project = restored();
    let scopes: [&[&str]; 2] =
        [&["--run", "r", "--member", "lead"], &["--global", "--member", "dev"]];
    for scope in scopes {
        let check = |flags: &[&str]| {
            project.orchestrate(&[&["mail", "check", "--peek"], scope, flags].concat()).expect(0)
        };
        check(&[]).says("Read already.").says("Not read yet.");
        let unread = check(&["--unread"]).says("Not read yet.").text();
        assert!(!unread.contains("Read already."), "{unread}");
    }
    // `lead` has no global inbox yet, so only the manifest makes it a member.
    let reply = ["mail", "send", "--global", "--from", "dev", "--to", "lead", "--body", "Thanks."];
    project.orchestrate(&reply).expect(0);

    let shown = |args: &[&str]| project.orchestrate(&[args, &["--run", "r"]].concat()).expect(0);
    shown(&["mail", "outbox"]).says("undeliverable");
    shown(&["queue", "list"]).says("Tidy the docs.");
    shown(&["chat", "history"]).says("We use SQLite.");
    shown(&["stream", "list"]).says("Cache the schema.");
}

#[test]
fn resume_finishes_the_paused_run() {
    let project = restored();
    let tip = project.git(&["rev-parse", "orchestrate/r"]);
    project.orchestrate(&["resume", "r"]).expect(3);
    assert_eq!(project.git(&["rev-parse", "orchestrate/r"]), tip);
    assert!(project.note("turns").is_empty());

    release_waiting_tasks(&project);
    project.orchestrate(&["resume", "r", "--retry"]).expect(0);
    assert_only_unfinished_tasks_ran(&project, &tip);
    assert_eq!(sorted(project.note("delivered")), [&UNFINISHED[..], &["unsignalled"]].concat());
    assert_eq!(project.note("finished"), ["done"]);
    // The run remembers its remote.
    let pushed = project.git(&["-C", "../origin.git", "rev-parse", "orchestrate/r"]);
    assert_eq!(pushed, project.git(&["rev-parse", "orchestrate/r"]));
}

#[test]
fn the_unchanged_plan_finishes_the_paused_run() {
    let project = restored();
    let tip = project.git(&["rev-parse", "orchestrate/r"]);
    release_waiting_tasks(&project);
    let output = project.run(&["--json"]).expect(0);
    assert_only_unfinished_tasks_ran(&project, &tip);
    assert!(output.events("task_split").is_empty(), "a group or goal was split again");
}

#[test]
fn a_new_clone_finishes_the_run_from_its_remote_copy() {
    let project = cloned();
    let tip = project.git(&["rev-parse", "origin/orchestrate/r"]);
    project
        .orchestrate(&["resume", "r", "--remote", "origin", "--agents", "../agents.toml"])
        .expect(3);
    assert!(project.note("turns").is_empty());
    assert_eq!(project.status()["tokens"], released_status(&project, "r")["tokens"]);
    project.orchestrate(&["diff", "r", "failing"]).expect(0).says("+draft");

    release_waiting_tasks(&project);
    project.run(&["--remote", "origin"]).expect(0);
    assert_only_unfinished_tasks_ran(&project, &tip);
}

/// This fails if the hash in `Orchestrate-Spec` changes for a task that has not.
#[test]
fn the_trailers_alone_say_what_has_landed() {
    let project = cloned();
    let tip = project.git(&["rev-parse", "origin/orchestrate/r"]);
    project.git(&["branch", "--no-track", "orchestrate/r", &tip]);
    project.leave_note("mended");
    project.run(&[]).expect(3);
    release_waiting_tasks(&project);
    project.run(&[]).expect(0);
    assert_only_unfinished_tasks_ran(&project, &tip);
}

#[test]
fn a_finished_run_and_a_cancelled_one_repeat_nothing() {
    for run in ["repaired", "stopped"] {
        let project = restored();
        project.leave_note("mended");
        let branch = format!("orchestrate/{run}");
        let tip = project.git(&["rev-parse", &branch]);
        let plan = format!("../{run}.toml");
        for args in [&["resume", run, "--json"][..], &["run", &plan, "--id", run, "--json"]] {
            assert!(project.orchestrate(args).expect(0).events("turn_started").is_empty());
            assert_eq!(project.git(&["rev-parse", &branch]), tip);
        }
    }
}

#[test]
fn a_run_with_a_branch_for_each_task_resumes() {
    let project = restored();
    let landed = project.git(&["rev-parse", "orchestrate-task/branches/landed"]);
    project.orchestrate(&["approve", "branches", "waiting"]).expect(0);
    project.orchestrate(&["run", "../branches.toml", "--id", "branches"]).expect(0);
    assert_eq!(project.note("turns"), ["waiting"]);
    assert_eq!(project.git(&["rev-parse", "orchestrate-task/branches/waiting~"]), landed);
}

#[test]
fn a_run_in_a_shared_folder_resumes() {
    let project = project_with("shared");
    project.orchestrate(&["approve", "shared", "waiting"]).expect(0);
    project.orchestrate(&["run", "../shared.toml", "--id", "shared"]).expect(0);
    assert_eq!(project.note("turns"), ["waiting"]);
}

#[test]
fn a_run_that_lost_its_worker_resumes() {
    let project = restored();
    project.orchestrate(&["resume", "leased"]).expect(0);
    assert_eq!(project.note("turns"), ["waiting"]);
    assert_eq!(printed_json(&project, &["status", "leased"])["tokens"], 700);
}

#[test]
#[cfg(feature = "nats")]
fn resume_connects_to_the_stored_nats_server() {
    let project = restored();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap().to_string();
    let options = read_relocated(&project, "inputs/nats.json").replace("ADDRESS", &address);
    project.write(".git/orchestrate/runs/leased/nats.json", &options);

    let mut resume = project.spawn(project.command(BINARY).args(["resume", "leased"]));
    wait_until("a connection", || {
        let has_connected = server.accept().is_ok();
        assert!(has_connected || !resume.has_ended(), "it went on alone:\n{}", resume.stderr());
        has_connected
    });
    drop(server);
    resume.finish().expect(2).says(&address);
}

#[test]
fn stored_durations_order_the_tasks() {
    for (is_kept, expected) in [(true, ["long", "brief"]), (false, ["brief", "long"])] {
        let project = restored();
        if !is_kept {
            fs::remove_dir_all(project.repo.join(".git/orchestrate/durations")).unwrap();
        }
        project.orchestrate(&["run", "../timed.toml", "--jobs", "1"]).expect(0);
        assert_eq!(project.note("order"), expected);
    }
}

#[test]
fn a_held_lock_names_its_owner() {
    let project = restored();
    let path = project.repo.join(".git/orchestrate/runs/hosted/lock");
    let owner: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let lock = fs::File::open(&path).unwrap();
    lock.lock().unwrap();
    let refusal = project.orchestrate(&["resume", "hosted"]).expect(2);
    refusal.says(&format!("process {}", owner["pid"]));
}

#[test]
fn the_daemon_keeps_its_tokens() {
    let project = restored();
    let listed = project.orchestrate(&["token", "list"]).expect(0);
    listed.says("nightly").says("operator");

    let daemon = project.serve(&["--port", "0"]);
    assert_eq!(daemon.token, read_stored(&project, "store/daemon/token").trim());
    let operator = daemon.with_token(&read_stored(&project, "operator-token"));
    assert_eq!(operator.get("runs/r").status, 200);
    assert_eq!(operator.rpc("token_list", json!({})).json["error"]["code"], 403);
    assert_eq!(daemon.with_token("wrong").get("runs/r").status, 401);
}

#[test]
fn the_daemon_keeps_its_run_its_answers_and_an_early_webhook() {
    let project = restored();
    let daemon = project.serve(&["--port", "0"]);
    // The release answered this id, so the plan is not looked for.
    daemon.start("hosted", "missing.toml");
    let repeated =
        daemon.request("POST /api/v1/webhooks/built", &[("Idempotency-Key", "first")], "{}");
    assert_eq!(repeated.json["runs"], json!(["hosted"]));

    daemon.await_result("status", json!({"run": "hosted"}), |it| it["status"] == "running");
    assert_eq!(daemon.post("webhooks/deployed", &json!({})).status, 202);
    assert_eq!(daemon.await_end("hosted", "done")["started_by"], "nightly");
    assert_eq!(project.note("turns"), ["last"]);

    project.write("later.toml", "[tasks.a]\nrun = 'true'\nwait_for = 'published'");
    daemon.start("later", "later.toml");
    daemon.await_end("later", "done");
}

/// Gives each unfinished task of the run `r` what it needs.
fn release_waiting_tasks(project: &Project) {
    project.leave_note("mended");
    project.orchestrate(&["answer", "r", "blocked", "Use SQLite."]).expect(0);
    project.orchestrate(&["approve", "r", "unapproved"]).expect(0);
    project.orchestrate(&["signal", "r", "late"]).expect(0);
}

#[track_caller]
fn assert_only_unfinished_tasks_ran(project: &Project, old_tip: &str) {
    assert_eq!(sorted(project.note("turns")), UNFINISHED);
    project.git(&["merge-base", "--is-ancestor", old_tip, "orchestrate/r"]);
    let format = "--format=%(trailers:key=Orchestrate-Task,valueonly,separator=)";
    let log = project.git(&["log", format, &format!("{old_tip}..orchestrate/r")]);
    assert_eq!(sorted(log.lines().map(str::to_owned).collect()), UNFINISHED);
}

/// Leaves out sentences, which may be reworded, and times, which may be divided differently.
#[track_caller]
fn assert_status_is_unchanged(project: &Project, run: &str) {
    let mut released = released_status(project, run);
    let remove = |value: &mut Value, keys: &[&str]| {
        value.as_object_mut().unwrap().retain(|key, _| !keys.contains(&key.as_str()));
    };
    remove(&mut released, &["reason", "warnings", "seconds", "time", "critical_path"]);
    for task in released["tasks"].as_array_mut().unwrap() {
        remove(task, &["waiting_for", "next_step", "error", "seconds", "log"]);
    }
    assert_includes(&printed_json(project, &["status", run]), &released, run);
}

/// `actual` must equal `expected`, except that its objects may have more fields.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                let actual = actual.get(key).unwrap_or_else(|| panic!("{path}.{key} is missing"));
                assert_includes(actual, expected, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_includes(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "at {path}"),
    }
}

fn project_with(run: &str) -> Project {
    if run != "shared" {
        return restored();
    }
    let mut project = with_inputs();
    project.repo = project.top.join("folder");
    restore(&project, "stored/folder", &project.repo);
    restore(&project, "stored/folder-state", &project.repo.join(".orchestrate"));
    project
}

/// The project as the release left it.
fn restored() -> Project {
    let project = with_inputs();
    let bundle = format!("{FIXTURE}/stored/repo.bundle");
    project.git(&["fetch", "--quiet", "--update-head-ok", &bundle, "+refs/*:refs/*"]);
    project.git(&["reset", "--quiet", "--hard"]);
    restore(&project, "stored/store", &project.repo.join(".git/orchestrate"));
    restore(&project, "stored/mail", &project.repo.join(".orchestrate"));
    project.write(".orchestrate/.gitignore", "*\n");
    // The stored remote copy names the old paths, and would replace the relocated record.
    project.git(&["init", "--quiet", "--bare", "../origin.git"]);
    project.git(&["remote", "add", "origin", "../origin.git"]);
    project
}

/// A new clone of the remote that the release pushed to.
fn cloned() -> Project {
    let mut project = with_inputs();
    let bundle = format!("{FIXTURE}/stored/origin.bundle");
    project.git(&["clone", "--quiet", "--mirror", &bundle, "../origin.git"]);
    project.git(&["clone", "--quiet", "--branch", "main", "../origin.git", "../clone"]);
    project.repo = project.top.join("clone");
    project
}

fn with_inputs() -> Project {
    let project = Project::new();
    restore(&project, "inputs", &project.top);
    project
}

/// Copies a folder of the fixture with its paths relocated, and builds `NAME.db` from `NAME.db.sql`.
fn restore(project: &Project, folder: &str, target: &Path) {
    fs::create_dir_all(target).unwrap();
    fs::set_permissions(target, fs::Permissions::from_mode(0o700)).unwrap();
    for entry in fs::read_dir(Path::new(FIXTURE).join(folder)).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        let (source, target) = (format!("{folder}/{name}"), target.join(&name));
        if entry.path().is_dir() {
            restore(project, &source, &target);
        } else if name.ends_with(".db.sql") {
            let database = Connection::open(target.with_extension("")).unwrap();
            database.execute_batch(&read_relocated(project, &source)).unwrap();
        } else {
            fs::write(&target, read_relocated(project, &source)).unwrap();
            fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
        }
    }
}

fn read_relocated(project: &Project, path: &str) -> String {
    let text = fs::read_to_string(Path::new(FIXTURE).join(path)).unwrap();
    text.replace(GENERATED_IN, project.top.to_str().unwrap())
}

fn read_stored(project: &Project, path: &str) -> String {
    read_relocated(project, &format!("stored/{path}"))
}

fn released_status(project: &Project, run: &str) -> Value {
    serde_json::from_str(&read_stored(project, &format!("status/{run}.json"))).unwrap()
}

fn database(project: &Project, run: &str) -> Connection {
    let store = if run == "shared" { ".orchestrate/store" } else { ".git/orchestrate" };
    Connection::open(project.repo.join(format!("{store}/runs/{run}/events.db"))).unwrap()
}

fn stored_events(project: &Project, run: &str) -> Vec<Value> {
    let database = database(project, run);
    let mut query = database.prepare("SELECT body FROM events ORDER BY seq").unwrap();
    let bodies = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
    bodies.map(|body| serde_json::from_str(&body.unwrap()).unwrap()).collect()
}

fn printed_json(project: &Project, args: &[&str]) -> Value {
    let output = project.orchestrate(&[args, &["--json"]].concat()).expect(0);
    serde_json::from_str(&output.stdout).unwrap()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
