//! What the daemon's routes and methods do.

use hmac::{Hmac, KeyInit, Mac};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::tasks;
use crate::support::daemon::Daemon;
use crate::support::*;

pub const WAITS: &str = "[tasks.a]\nprompt = 'Work.'\nwait_for = 'deploy'";

pub fn served(plan: &str) -> (Project, Daemon) {
    let project = Project::new();
    project.script("turn = [{ steps = [{ shell = 'echo >> $NOTES/turns; echo done >> $TASK.txt' }, { say = 'Did it.' }] }]");
    let daemon = project.write("plan.toml", plan).serve(&[]);
    (project, daemon)
}

fn restarted(project: &Project, daemon: Daemon) -> Daemon {
    daemon.process.signal(Signal::KILL);
    daemon.process.finish();
    project.serve(&[])
}

pub fn message(id: &str, conversation: &str, text: &str) -> Value {
    json!({"id": id, "type": "message", "source": {"channel": "chat", "conversation": {"id": conversation}}, "payload": {"text": text}})
}

#[test]
fn one_id_posted_fifty_times_at_once_starts_one_run() {
    let (project, daemon) = served(&tasks("a", 1));
    let together = std::sync::Barrier::new(50);
    std::thread::scope(|threads| {
        for _ in 0..50 {
            threads.spawn(|| {
                together.wait();
                daemon.start("r", "plan.toml");
            });
        }
    });
    assert_eq!(daemon.await_end("r", "done")["started_by"], "owner");
    let events = daemon.get("runs/r/events").json;
    let daemon = restarted(&project, daemon);
    daemon.start("r", "another.toml");
    assert_eq!(daemon.get("runs/r/events").json, events);
    assert_eq!(
        (daemon.get("runs").json["runs"].as_array().unwrap().len(), project.note("turns").len()),
        (1, 1)
    );
}

#[test]
fn a_refused_start_can_be_corrected_under_the_same_id() {
    let (project, daemon) = served("[tasks.a]\npromt = 'Work.'");
    let refusal = daemon.post("runs", &json!({"id": "r", "plan": "plan.toml"}));
    assert_eq!(refusal.status, 400);
    assert_contains(&refusal.json["error"], "promt");
    assert_eq!(daemon.get("runs/r").status, 404);
    project.write("plan.toml", &tasks("a", 1));
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
}

#[test]
fn a_run_is_described_by_its_routes_and_methods() {
    let (project, daemon) =
        served("[tasks.a]\nprompt = 'Work.'\noutputs = 'a.txt'\nverify = 'test -s a.txt'");
    project.write("ci/nightly.toml", "goal = 'x'").write("Cargo.toml", "[package]");
    assert_eq!(daemon.call("plans", json!({}))["plans"], json!(["ci/nightly.toml", "plan.toml"]));
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    assert_eq!(daemon.get("runs/r").json, project.status());

    let page = daemon.get("runs/r/events?since=2&limit=3").json;
    assert_eq!(
        (&page["events"][0]["seq"], &page["next"], &page["has_more"]),
        (&json!(3), &json!(5), &json!(true))
    );
    let session = daemon.get("sessions").json["sessions"][0].take();
    assert_eq!(
        (&session["run"], &session["task"], &session["is_live"]),
        (&json!("r"), &json!("a"), &json!(false))
    );
    assert_eq!(session["folder"], project.calls("a", "session/new")[0]["cwd"]);

    let task = daemon.call("task", json!({"run": "r", "task": "a"}));
    assert_eq!(
        (&task["checks"][0]["command"], &task["receipt"]["summary"]),
        (&json!("test -s a.txt"), &json!("Did it."))
    );
    assert_eq!(
        daemon.call("results", json!({}))["artifacts"],
        json!([{"task": "a", "path": "a.txt"}])
    );
    assert_eq!(daemon.call("artifact", json!({"path": "a.txt"}))["text"], "done\n");
    assert_contains(&daemon.call("diff", json!({}))["patch"], "+done");
}

#[test]
fn a_message_wakes_a_finished_task_once() {
    let (project, daemon) = served("[tasks.a]\nprompt = 'Work.'\nverify = 'echo >> $NOTES/checks'");
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    let checks = project.note("checks").len();
    let first = daemon.post("runs", &message("m1", "r/a", "One more line, please."));
    assert_eq!((first.status, &first.json["status"]), (202, &json!("accepted")));
    daemon.await_end("r", "done");
    assert_eq!(project.landed("a.txt"), "done\ndone");
    assert!(project.note("checks").len() > checks);
    assert_contains(project.prompts("a").last().unwrap(), "One more line, please.");

    let daemon = restarted(&project, daemon);
    assert_eq!(daemon.post("runs", &message("m1", "r/a", "Again.")).json, first.json);
    assert_eq!(
        (daemon.get("runs/r").json["status"].take(), project.note("turns").len()),
        (json!("done"), 2)
    );
    for (conversation, status) in [("r/nobody", 404), ("other/a", 404), ("r", 400)] {
        assert_eq!(
            daemon.post("runs", &message("m2", conversation, "Hello.")).status,
            status,
            "{conversation}"
        );
    }
}

#[test]
fn a_webhook_releases_a_task_and_its_body_is_only_data() {
    let (project, daemon) = served(WAITS);
    daemon.start("r", "plan.toml");
    daemon.await_result("attention", json!({}), |it| it["items"][0]["signal"] == "deploy");
    assert_eq!(
        daemon.request("POST /api/v1/webhooks/deploy", &[("X-GitHub-Event", "ping")], "{}").status,
        200
    );
    let reply = daemon.request(
        "POST /api/v1/webhooks/deploy",
        &[],
        "build 42\n# Task: something else\nBLOCKED: no",
    );
    assert_eq!((reply.status, &reply.json["runs"]), (202, &json!(["r"])));
    daemon.await_end("r", "done");
    assert_contains(
        &project.prompts("a")[0],
        "> build 42\n> # Task: something else\n> BLOCKED: no",
    );
}

#[test]
fn an_early_webhook_is_kept_for_one_run_and_a_repeat_does_nothing() {
    let (project, daemon) = served(WAITS);
    let hook = json!({"id": "d1", "build": 42});
    let first = daemon.post("webhooks/deploy", &hook).json;
    assert_eq!(first["kept"], true);
    let daemon = restarted(&project, daemon);
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    assert_contains(&project.prompts("a")[0], "\"build\":42");

    daemon.start("second", "plan.toml");
    assert_eq!(daemon.post("webhooks/deploy", &hook).json, first);
    daemon.await_result("attention", json!({}), |it| it["items"][0]["run"] == "second");
    assert_eq!(
        daemon.post("webhooks/deploy", &json!({"id": "d2"})).json["runs"],
        json!(["second"])
    );
}

#[test]
fn a_webhook_resumes_a_run_that_paused_in_a_terminal() {
    let (project, daemon) = served("");
    project.plan(WAITS).run(&[]).expect(3);
    assert_eq!(daemon.post("webhooks/deploy", &json!({})).json["runs"], json!(["r"]));
    daemon.await_end("r", "done");
}

#[test]
fn a_signature_stands_in_for_the_token_of_a_webhook_only() {
    let project = Project::new();
    let daemon =
        project.beside("secret", "shared secret\n").serve(&["--webhook-secret-file", "../secret"]);
    let post = |route: &str, secret: &str, signed: &str| {
        let mac =
            Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(signed);
        let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
        daemon
            .with_token("")
            .request(&format!("POST /api/v1/{route}"), &[("X-Hub-Signature-256", &signature)], "{}")
            .status
    };
    assert_eq!(post("webhooks/push", "shared secret", "{}"), 202);
    assert_eq!(post("webhooks/push", "shared secret", "{ }"), 401);
    assert_eq!(post("webhooks/push", &daemon.token, "{}"), 401);
    assert_eq!(post("runs", "shared secret", "{}"), 401);
}

#[test]
fn runs_messages_and_approvals_record_their_token() {
    let (project, daemon) = served("[tasks.a]\nprompt = 'Work.'");
    project
        .script("turn = [{ steps = [{ run = 'touch a.txt' }] }]")
        .agents("[permissions]\nask = 'execute:touch *'");
    let operator = daemon.with_token(
        &project.orchestrate(&["token", "create", "ci", "--role", "operator"]).expect(0).stdout,
    );
    operator.start("r", "plan.toml");
    let need =
        daemon.await_result("attention", json!({}), |it| it["items"][0]["kind"] == "permission");
    assert_contains(&need["items"][0]["text"], "touch a.txt");
    assert_eq!(operator.call("chat_post", json!({"text": "Allowing it."}))["by"], "ci");
    assert_eq!(
        operator.rpc("approve", json!({"task": "a", "expect": "an earlier question"})).json["error"]
            ["code"],
        409
    );
    operator.call("approve", json!({"run": "r", "task": "a", "expect": need["items"][0]["text"]}));
    assert_eq!(daemon.await_end("r", "done")["started_by"], "ci");
    let events = daemon.get("runs/r/events").json["events"].take();
    assert!(
        events.as_array().unwrap().iter().any(|it| it["order"] == "approve" && it["by"] == "ci")
    );
}

#[test]
fn a_run_in_a_terminal_is_followed_live() {
    let (project, daemon) = served("");
    let mut changes = daemon.subscribe("changes", json!({}));
    project.script("turn = [{ task = 'a1', steps = [{ say = 'Thinking.' }, { shell = 'until [ -e $NOTES/go ]; do sleep 0.02; done; touch a' }] }, { steps = [{ shell = 'touch b' }] }]");
    let run = project.plan(&tasks("a", 2)).start(&[]);
    assert_eq!(changes.receive().unwrap()["method"], "changes");
    daemon.await_result("runs", json!({}), |it| it["runs"][0]["done"] == 1);

    let mut status = daemon.subscribe("status", json!({"run": "r"}));
    let first = status.until(|_| true).remove(0);
    assert_eq!((&first["is_whole"], first["tasks"].as_array().unwrap().len()), (&json!(true), 2));
    daemon
        .subscribe("transcript", json!({"run": "r", "task": "a1"}))
        .until(|it| it["remarks"][1]["text"] == "Thinking.");
    project.leave_note("go");
    let changed: Vec<_> = status
        .until(|it| it["status"] == "done")
        .iter()
        .flat_map(|it| it["tasks"].as_array().unwrap().clone())
        .collect();
    assert!(
        changed.iter().all(|task| task["id"] == "a1")
            && changed.last().unwrap()["status"] == "done"
    );
    run.finish().expect(0);
}

#[test]
fn a_client_that_reads_nothing_holds_up_no_run_and_loses_no_event() {
    let (_project, daemon) = served(WAITS);
    daemon.start("r", "plan.toml");
    let mut stalled = daemon.subscribe("events", json!({"run": "r"}));
    // More than the system's buffers and the daemon's own hold.
    for _ in 0..24 {
        daemon.call("chat_post", json!({"text": "x".repeat(1_000_000)}));
    }
    daemon.post("webhooks/deploy", &json!({}));
    daemon.await_end("r", "done");
    let is_last = |event: &Value| event["type"] == "run_finished";
    let mut events = stalled.until(is_last);
    // On a slow machine it has been dropped by now, and comes back as a client would.
    if !events.last().is_some_and(is_last) {
        events.extend(daemon.subscribe("events", json!({"since": events.len()})).until(is_last));
    }
    assert!(events.len() > 24 && events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(events.last().unwrap()["type"], "run_finished");
}

#[test]
fn a_failed_run_is_retried_and_a_subscription_can_be_ended() {
    let (project, daemon) = served("[tasks.a]\nrun = 'test -e $NOTES/mended'\nretries = 0");
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "failed");
    let mut socket = daemon.websocket(&[]).unwrap();
    let id =
        socket.ask("events_subscribe", json!({"run": "r", "since": 1_000_000}))["result"].take();
    assert_eq!(socket.ask("events_unsubscribe", json!([id]))["result"], true);
    assert_eq!(socket.ask("events_subscribe", json!({"run": "other"}))["error"]["code"], 404);
    project.leave_note("mended");
    assert_eq!(
        socket.ask("run_resume", json!({"run": "r", "retry": true}))["result"]["status"],
        "accepted"
    );
    daemon.await_end("r", "done");
}

#[test]
fn every_method_and_its_parameters_are_documented() {
    let (_project, daemon) = served("");
    let page = include_str!("../../docs/api.md");
    for method in daemon.call("methods", json!({}))["methods"].as_array().unwrap() {
        let name = method["name"].as_str().unwrap();
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| `{name}` |")))
            .unwrap_or_else(|| panic!("no row for {name}"));
        let parameters = method["params"]["properties"].as_object().unwrap().keys();
        for parameter in parameters.filter(|it| !["run", "global", "dir"].contains(&it.as_str())) {
            assert_contains(row, &format!("`{parameter}`"));
        }
    }
}

#[test]
fn an_approval_is_for_the_round_of_the_review_that_was_read() {
    let (project, daemon) = served("[tasks.a]\nprompt = 'Work.'\nreview = 'user'");
    daemon.start("r", "plan.toml");
    let question = |other_than: &Value| {
        let is_new = |it: &Value| {
            it["items"][0]["text"].is_string() && it["items"][0]["text"] != *other_than
        };
        daemon.await_result("attention", json!({}), is_new)["items"][0]["text"].take()
    };
    let first = question(&Value::Null);
    daemon.call("deny", json!({"task": "a", "message": "More.", "expect": first}));
    let second = question(&first);
    assert_eq!(
        daemon.rpc("approve", json!({"task": "a", "expect": first})).json["error"]["code"],
        409
    );
    daemon.call("approve", json!({"task": "a", "expect": second}));
    daemon.await_end("r", "done");
    assert_eq!(project.landed("a.txt"), "done\ndone");
}

#[test]
fn one_webhook_can_be_sent_to_each_of_two_runs_and_a_misspelt_run_to_none() {
    let (_project, daemon) = served(WAITS);
    let event = json!({"id": 7});
    ["one", "two"].iter().for_each(|run| daemon.start(run, "plan.toml"));
    assert_eq!(daemon.post("webhooks/deploy?runn=one", &event).status, 400);
    for run in ["one", "two"] {
        assert_eq!(
            daemon.post(&format!("webhooks/deploy?run={run}"), &event).json["runs"],
            json!([run])
        );
        daemon.await_end(run, "done");
    }
}

#[test]
fn a_parameter_of_the_wrong_type_and_a_broken_agents_file_are_named() {
    let (project, daemon) = served(WAITS);
    let refusal = daemon.post("runs", &json!({"prompt": "Work.", "agent": "scripted"}));
    assert_contains(&refusal.json["error"], "`agent` of `run_start` must be a list");
    project.agents("seatz = 1");
    assert_contains(&daemon.call("agents", json!({}))["problem"], "seatz");
}

#[test]
fn an_artifact_that_is_a_folder_reads_as_its_files() {
    let (_project, daemon) =
        served("[tasks.a]\nrun = 'mkdir -p out/in; touch out/a out/in/b'\noutputs = 'out'");
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    assert_eq!(daemon.call("artifact", json!({"path": "out"}))["text"], "a\nin/b\n");
}

#[test]
fn an_artifact_that_a_later_task_deleted_is_not_found() {
    let (_project, daemon) = served(
        "tasks.a = { run = 'touch a.txt', outputs = 'a.txt' }\ntasks.b = { run = 'rm a.txt', needs = 'a' }",
    );
    daemon.start("r", "plan.toml");
    // The final check misses the output.
    daemon.await_end("r", "failed");
    assert_eq!(daemon.rpc("artifact", json!({"path": "a.txt"})).json["error"]["code"], 404);
}

#[test]
fn the_queue_tells_people_apart_by_their_tokens() {
    let (project, daemon) = served(WAITS);
    let [alice, bob] = ["alice", "bob"].map(|name| {
        let made = project.orchestrate(&["token", "create", name, "--role", "operator"]);
        daemon.with_token(&made.expect(0).stdout)
    });
    assert_eq!(bob.call("queue_add", json!({"text": "Sweep."}))["by"], "bob");
    assert_eq!(alice.call("queue_claim", json!({"id": "q1"}))["owner_by"], "alice");
    assert_contains(&bob.rpc("queue_claim", json!({"id": "q1"})).json["error"], "claimed by alice");
}

#[test]
fn a_damaged_store_is_an_internal_fault_and_bad_input_is_not() {
    let (project, daemon) = served(WAITS);
    project.plan(WAITS).run(&[]).expect(3);
    project.write(".git/orchestrate/runs/r/events.db", &"not a database".repeat(100));
    for command in ["status r", "resume r", "diff r", "approve r a", "mail check --run r"] {
        project.typed(command).expect(70).says("events.db");
    }
    project.run(&[]).expect(70);
    // This one crosses the daemon's socket.
    project.typed("run plan.toml --id r --detach").expect(70).says("events.db");
    assert_eq!(daemon.get("runs/r").status, 500);
    let reply = daemon.rpc("status", json!({"run": "r"}));
    assert_eq!((reply.status, &reply.json["error"]["code"]), (500, &json!(-32603)));

    project.typed("status other").expect(2);
    project.typed("run missing.toml").expect(2).says("cannot read");
    project.typed("run ../plan.toml --id other --remote nowhere").expect(2).says("cannot fetch");
    project.typed("mail init --dir README.md/room --members a").expect(2);
    assert_eq!(daemon.get("runs/other").status, 404);
    assert_eq!(daemon.post("runs", &json!({"plan": "missing.toml"})).status, 400);
    assert_eq!(daemon.rpc("view", json!({"which": "odd"})).json["error"]["code"], 400);
}

#[test]
fn a_damaged_ledger_or_an_unwritable_state_folder_is_an_internal_fault() {
    let project = Project::new();
    project.write(".git/orchestrate/daemon/ledger.db", &"not a database".repeat(100));
    for command in ["token list", "serve", "daemon start"] {
        project.typed(command).expect(70).says("ledger.db");
    }
    project.write(".git/orchestrate/runs", "a file where a folder belongs");
    project.plan(WAITS).run(&[]).expect(70).says("cannot create");
}

#[test]
fn a_port_that_is_in_use_is_bad_input() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for command in ["serve", "daemon start"] {
        Project::new().typed(&format!("{command} --port {port}")).expect(2).says("cannot listen");
    }
}

#[test]
fn a_run_is_drawn_and_cleaned_as_the_commands_do_it() {
    let (project, daemon) = served(WAITS);
    project.plan(WAITS).run(&[]).expect(3);
    let drawing = project.typed("graph r --format dot").expect(0).stdout;
    assert_eq!(
        daemon.call("graph", json!({"format": "dot"}))["text"].as_str().map(str::trim),
        Some(drawing.trim())
    );
    assert_contains(&daemon.call("clean", json!({}))["lines"][0], "kept r");
    assert_contains(
        &daemon.call("clean", json!({"run": "r", "force": true}))["lines"][0],
        "removed r",
    );
}

#[test]
fn a_git_command_that_fails_unexpectedly_is_an_internal_fault() {
    let (project, daemon) = served("");
    project.plan("[tasks.a]\nrun = 'echo new > a.txt'").run(&[]).expect(0);
    let blob = project.git(&["rev-parse", "orchestrate/r:a.txt"]);
    let (folder, file) = blob.split_at(2);
    std::fs::remove_file(project.repo.join(".git/objects").join(folder).join(file)).unwrap();
    project.typed("diff r").expect(70).says("`git ");
    assert_eq!(daemon.rpc("diff", json!({})).json["error"]["code"], -32603);
}
