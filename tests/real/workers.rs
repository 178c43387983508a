//! What works on a local seat works on a worker's.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::*;
use crate::support::*;

fn json_of(output: Output) -> Value {
    serde_json::from_str(&output.expect(0).stdout).unwrap()
}

#[test]
fn a_plan_lands_from_an_agent_that_only_a_worker_has_and_nothing_is_left() {
    let cluster = Cluster::new();
    cluster.script(&shell("ls > $TASK.txt"));
    cluster.plan(
        &(far("a", "verify = 'test -s a.txt'")
            + &far("b", "needs = 'a'\noutputs = 'b.txt'")
            + "[tasks.c]\nprompt = 'Here.'\nneeds = 'b'"),
    );
    let worker = cluster.worker_on(Project::new(), "one", "pods = 'team'", &[]);
    cluster.orchestrate(&["check", "../plan.toml"]).expect(2);
    cluster.orchestrate(&["check", "../plan.toml", "--nats", &cluster.url]).expect(0);
    cluster.run(&[]).expect(0).says("to worker one").says("far@one");
    assert_eq!(cluster.landed("b.txt"), "README.md\na.txt\nb.txt");
    assert_eq!(
        ["a", "b", "c"].map(|task| cluster.task(task)["worker"].take()),
        [json!("one"), json!("one"), Value::Null]
    );
    cluster.orchestrate(&["logs", "r", "a"]).expect(0).says("=== Attempt 1, by far");
    assert_contains(&cluster.prompts("b")[0], "# Task: b");

    cluster.plan("[tasks.d]\nagent = 'team'\nprompt = 'Work.'").run(&[]).expect(0);
    worker.await_idle();
    let machine = worker.stop();
    assert_eq!(cluster.streams(), [""; 0]);
    let left = machine
        .spawn(machine.command("find").arg(&machine.home).args(["-name", "seat-*"]))
        .finish();
    assert_eq!(left.stdout, "");
}

#[test]
fn a_secret_that_only_one_machine_knows_neither_lands_nor_is_pushed() {
    let [of_run, of_worker] = ["made-up-4f9c1a77", "made-up-0b3d5e21"];
    let cluster = Cluster::new();
    cluster.git(&["clone", "--quiet", "--bare", ".", "../origin"]);
    cluster.agents(&format!("env.RUN_TOKEN = '{of_run}'")).script(&shell(&format!(
        "if [ $TASK = a ]; then echo {of_run}; else echo $WORKER_TOKEN; fi > $TASK.txt"
    )));
    cluster.plan(&(far("a", "retries = 0") + &far("b", "retries = 0")));
    let keys = format!("env.WORKER_TOKEN = '{of_worker}'");
    let _worker = cluster.worker_on(Project::new(), "one", &keys, &[]);
    cluster
        .run(&["--remote", "../origin"])
        .expect(1)
        .says("a.txt:1 (the value of RUN_TOKEN)")
        .says("b.txt:1 (the value of WORKER_TOKEN)");
    let pushed = cluster.git(&["-C", "../origin", "cat-file", "--batch-all-objects", "--batch"]);
    assert_contains(&pushed, "MASKED_SECRET");
    assert!(!pushed.contains(of_run) && !pushed.contains(of_worker), "{pushed}");
}

#[test]
fn pairing_prints_a_command_that_works_and_a_drain_ends_it() {
    let cluster = Cluster::new();
    let mut pairing =
        cluster.spawn(cluster.command(BINARY).args(["pair", "lab", "--nats", &cluster.url]));
    pairing.await_text("Waiting for lab");
    let machine = Project::new();
    let script = format!("orchestrate() {{ exec \"$0\" \"$@\"; }}\n{}", pairing.stdout());
    let worker = machine
        .spawn(machine.command("sh").current_dir(&machine.top).args(["-c", &script, BINARY]));
    pairing.finish().expect(0).says("lab has joined").says("scripted");

    let listed = json_of(cluster.orchestrate(&["workers", "--nats", &cluster.url, "--json"]));
    assert_eq!(
        (&listed[0]["name"], &listed[0]["agents"][0]["health"]),
        (&json!("lab"), &json!("ready"))
    );
    let twin = ["worker", "--nats", &cluster.url, "--name", "lab", "--agents", "../agents.toml"];
    machine.orchestrate(&twin).expect(2).says("already running");
    cluster
        .orchestrate(&["workers", "drain", "other", "--nats", &cluster.url])
        .expect(2)
        .says("the workers are lab");
    cluster.orchestrate(&["workers", "drain", "lab", "--nats", &cluster.url]).expect(0);
    worker.finish().expect(0);
    cluster
        .orchestrate(&["pair", "--nats", &cluster.url, "--timeout", "1s"])
        .expect(1)
        .says("has not joined");
}

#[test]
fn the_run_checks_a_result_itself_and_its_finding_goes_to_the_same_session() {
    let cluster = Cluster::new();
    cluster.script("turn = [{ when = 'only the run objects', steps = [{ shell = 'touch mended' }] }, { steps = [{ shell = 'touch first' }] }]");
    cluster.commit(
        "check",
        "test -n \"$WORKER\" || test -e mended || { echo only the run objects; false; }",
    );
    cluster.plan(&format!("workspace.pass_env = 'WORKER'\n{}", far("a", "verify = 'sh check'")));
    let _workers = [cluster.worker("one", &[]), cluster.worker("two", &[])];
    let output = cluster.run(&["--json"]).expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "check", "first", "mended"]);
    let leases = output.events("task_leased");
    assert_eq!((leases.len(), &leases[0]["worker"]), (2, &leases[1]["worker"]));
    assert_eq!(cluster.calls("a", "session/new").len(), 1);
}

#[test]
fn a_conflict_is_repaired_and_a_review_is_heard() {
    let cluster = Cluster::new();
    cluster.script(
        r##"turn = [
            { when = "# Review", steps = [{ say = "VERDICT: approve" }] },
            { when = "conflict", steps = [{ shell = "echo both > same.txt" }] },
            { steps = [{ shell = 'touch $NOTES/$TASK; until [ -e $NOTES/a -a -e $NOTES/b ]; do sleep 0.02; done; echo $TASK > same.txt' }] },
        ]"##,
    );
    cluster.plan(&(far("a", "review = 'far'") + &far("b", "review = 'far'")));
    let _workers = [cluster.worker("one", &["-j1"]), cluster.worker("two", &["-j1"])];
    let output = cluster.run(&["--json"]).expect(0);
    assert_eq!(
        (cluster.landed("same.txt").as_str(), output.events("task_returned").len()),
        ("both", 1)
    );
    assert_eq!(output.events("review_finished").len(), 3);
    let repaired = output.events("task_returned")[0]["task"].as_str().unwrap().to_owned();
    let sessions: Vec<_> = output
        .events("turn_started")
        .into_iter()
        .filter(|it| it["task"] == *repaired)
        .map(|mut it| it["session"].take())
        .collect();
    assert_eq!((sessions.len(), &sessions[0]), (2, &sessions[1]));
}

#[test]
fn a_goal_is_planned_on_a_worker() {
    let cluster = Cluster::new();
    cluster.script("turn = [{ when = 'Split this goal', steps = [{ say = \"```toml\\n[tasks.part]\\nprompt = 'Work.'\\n```\" }] }, { steps = [{ shell = 'touch part.txt' }] }]");
    let _worker = cluster.worker("one", &[]);
    cluster.plan("goal = 'Do it.'\ndefaults.agent = 'far'").run(&[]).expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "part.txt"]);
}

#[test]
fn a_remote_task_talks_is_seen_steered_and_cancelled() {
    let cluster = Cluster::new();
    let talk = "orchestrate whoami --json > $NOTES/$TASK.who; orchestrate mail send --to user --body from-$TASK; orchestrate approve r a 2> $NOTES/refusal; true";
    cluster.script(&format!(
        "turn = [{{ when = 'Use blue', steps = [{{ shell = 'touch blue' }}, {{ say = 'Blue it is.' }}] }}, \
         {{ steps = [{{ shell = '{talk}; touch $TASK.txt' }}, {{ say = 'Thinking.' }}, {{ sleep = 600 }}] }}]"
    ));
    cluster.plan(&(far("a", "") + &far("b", "")));
    let worker = cluster.worker("one", &[]);
    let run = cluster.start(&[]);
    for task in ["a", "b"] {
        wait_until("its words", || {
            cluster.orchestrate(&["capture", task]).stdout.contains("Thinking.")
        });
    }
    assert_contains(&cluster.note("a.who")[0], r#""task":"a""#);
    assert_contains(cluster.note("refusal").concat(), "a task cannot");
    cluster.orchestrate(&["mail", "check"]).expect(0).says("from-a").says("from-b");
    assert_eq!(cluster.task("a")["worker"], "one");

    cluster
        .orchestrate(&["send", "a", "Use blue.", "--now", "--wait"])
        .expect(0)
        .says("Blue it is.");
    cluster.orchestrate(&["cancel", "r", "b"]).expect(0);
    run.finish().expect(1);
    assert_eq!(cluster.landed_files(), ["README.md", "a.txt", "blue"]);
    assert_eq!(
        cluster.git(&["ls-tree", "--name-only", cluster.task("b")["ref"].as_str().unwrap()]),
        "README.md\nb.txt"
    );
    worker.await_idle();
}

#[test]
fn a_remote_task_reaches_its_run_through_mcp() {
    let cluster = Cluster::new();
    let hello = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    });
    let call = json!({"name": "mail_send", "arguments": {"to": "user", "body": "By MCP"}});
    let frames = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ];
    std::fs::write(cluster.notes.join("frames"), frames.map(|it| format!("{it}\n")).concat())
        .unwrap();
    cluster.script(&shell(
        "touch a.txt; (cat $NOTES/frames; until grep -q isError a.txt; do sleep 0.02; done) \
         | orchestrate mcp > a.txt",
    ));
    cluster.plan(&far("a", ""));
    let _worker = cluster.worker("one", &[]);
    cluster.run(&[]).expect(0);
    assert_eq!(json_lines(&cluster.landed("a.txt"))[1]["result"]["structuredContent"]["from"], "a");
    cluster.orchestrate(&["mail", "check"]).expect(0).says("By MCP");
}

#[test]
fn the_daemon_uses_workers_and_puts_their_questions_to_a_person() {
    let cluster = Cluster::new();
    cluster
        .script("turn = [{ steps = [{ run = 'rm README.md' }, { run = 'touch a.txt' }] }]")
        .write("plan.toml", &far("a", ""));
    cluster.agents("[permissions]\ndeny = 'execute:rm *'");
    let _worker =
        cluster.worker_on(Project::new(), "one", "[permissions]\nask = 'execute:touch *'", &[]);
    let daemon = cluster.serve(&["--nats", &cluster.url]);
    daemon.start("r", "plan.toml");
    let needs =
        daemon.await_result("attention", json!({}), |it| it["items"][0]["kind"] == "permission");
    let request = needs["items"][0]["request"].as_u64().unwrap();
    let stale = daemon.rpc("approve", json!({"task": "a", "request": request + 1}));
    assert_eq!(stale.json["error"]["code"], 409);
    assert_eq!(daemon.call("sessions", json!({}))["sessions"][0]["worker"], "one");
    let worker = daemon.call("workers", json!({}))["workers"][0].take();
    assert_eq!((&worker["name"], &worker["busy"]), (&json!("one"), &json!(1)));
    assert_eq!(daemon.rpc("worker_drain", json!({"name": "two"})).json["error"]["code"], 404);
    daemon.call("approve", json!({"task": "a", "request": request}));
    assert_eq!(daemon.await_end("r", "done")["tasks"][0]["worker"], "one");
    assert_eq!(cluster.landed_files(), ["README.md", "a.txt"]);
}

#[test]
fn a_logged_out_worker_hands_over_and_a_budget_counts_what_workers_spend() {
    let cluster = Cluster::new();
    cluster.script("turn = [{ steps = [{ shell = 'touch $TASK.txt' }, { tokens = 100 }] }]");
    cluster.beside("out.toml", "turn = [{ steps = [{ shell = 'touch part.txt' }, { error = { code = -32000, message = 'Authentication required' } }] }]");
    let more =
        format!("[agents.first]\npreset = 'scripted'\nscript = {:?}", cluster.top.join("out.toml"));
    let _worker = cluster.worker_on(Project::new(), "one", &more, &[]);
    cluster.plan(&format!(
        "budget.tokens = 100\n[tasks.a]\nagent = ['first', 'far']\nprompt = 'Work.'\n{}",
        far("b", "needs = 'a'")
    ));
    cluster.run(&[]).expect(3).says("budget is used up");
    assert_eq!(cluster.landed_files(), ["README.md", "a.txt", "part.txt"]);
    cluster.orchestrate(&["workers", "--nats", &cluster.url]).expect(0).says("first (logged out)");
    assert_eq!(
        (cluster.task("a")["attempts"].take(), cluster.task("b")["status"].take()),
        (json!(1), json!("pending"))
    );
}

#[test]
fn a_worker_is_sent_only_what_it_lacks_whatever_the_payload_limit() {
    let cluster = Cluster::with("127.0.0.1", "jetstream { store_dir: store }\nmax_payload: 8192");
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20).collect();
    cluster
        .commit("noise", &noise)
        .commit("more", "")
        .script(&shell("cut -c 1-300000 noise | rev > $TASK.txt"));
    // A shallow clone, as in CI.
    fs::write(cluster.repo.join(".git/shallow"), cluster.git(&["rev-parse", "HEAD"]) + "\n")
        .unwrap();
    let long = format!(
        "[tasks.a]\nagent = 'far'\nprompt = '{} The end.'\nverify = 'git log'\n",
        "word ".repeat(20_000)
    );
    let machine = cluster.worker("one", &[]);
    cluster.plan(&long).run(&[]).expect(0);
    assert_contains(&cluster.prompts("a")[0], "The end.");
    assert_eq!(cluster.landed("a.txt").len(), 300_000);

    // Each chunk of an object is one message, and a worker that starts has an empty store.
    let chunks_sent = || {
        let store = cluster
            .streams()
            .into_iter()
            .find(|name| name.starts_with("OBJ_orchestrate-worker"))
            .unwrap();
        cluster.overhear("answer", &format!("PUB $JS.API.STREAM.INFO.{store} answer 0\r\n\r\n"))["state"]["last_seq"].as_u64().unwrap()
    };
    assert!(chunks_sent() > 90);
    let _worker = cluster.worker_on(machine.stop(), "one", "", &[]);
    cluster.script(&shell("wc -c < noise > b.txt")).plan(&far("b", ""));
    cluster
        .orchestrate(&[
            "run",
            "../plan.toml",
            "--id",
            "second",
            "--base",
            "orchestrate/r",
            "--nats",
            &cluster.url,
        ])
        .expect(0);
    assert_eq!(cluster.git(&["show", "orchestrate/second:b.txt"]), "1048576");
    assert!(chunks_sent() < 10, "{} chunks", chunks_sent());
}

#[test]
fn a_task_that_is_queued_on_a_full_worker_moves_to_a_seat_that_comes_free() {
    let cluster = Cluster::new();
    cluster.script(&format!(
        "turn = [{{ task = 'long', steps = [{{ shell = '{GATE}; touch long.txt' }}] }}, \
         {{ steps = [{{ shell = 'touch $TASK.txt' }}] }}]"
    ));
    cluster.plan(&far("long", "")).beside("short.toml", &far("short", ""));
    let _full = cluster.worker("full", &["--jobs", "1"]);
    let long = cluster.start(&[]);
    cluster.await_note("started");
    let command = ["run", "../short.toml", "--id", "s", "--nats", &cluster.url];
    let short = cluster.spawn(cluster.command(BINARY).args(command));
    wait_until("the queue", || {
        let seen = cluster.orchestrate(&["view", "busy", "--run", "s"]);
        seen.stdout.contains("waiting for a seat on worker full")
    });
    cluster.orchestrate(&["workers", "--nats", &cluster.url]).says("1 of 1, 1 queued");

    let _free = cluster.worker("free", &[]);
    short.finish().expect(0).says("far@free");
    cluster.leave_note("go");
    long.finish().expect(0);
}

#[test]
fn a_pod_that_only_a_later_worker_has_is_found_and_changes_no_plan() {
    let cluster = Cluster::new();
    cluster.script(&shell("touch a.txt")).plan("[tasks.a]\nagent = 'team'\nprompt = 'Work.'");
    cluster.run(&["--wait-quota", "0s"]).expect(3);
    let _worker = cluster.worker_on(Project::new(), "one", "pods = 'team'", &[]);
    let resumed = cluster.orchestrate(&["resume", "r"]).expect(0);
    assert!(!resumed.text().contains("has changed"), "{}", resumed.text());
}

#[test]
fn the_run_itself_finds_a_broken_or_changed_check_in_a_workers_result() {
    let cluster = Cluster::new();
    cluster.commit("check.sh", "false\n").script(&shell("echo true > check.sh"));
    let _worker = cluster.worker_on(Project::new(), "one", "", &[]);
    cluster.plan(&far("a", "verify = 'ture'")).run(&[]).expect(3).says("there is no `ture`");
    assert_eq!(cluster.task("a")["attempts"], 1);

    cluster.plan(&far("a", "verify = 'sh check.sh'")).run(&[]).expect(3);
    let task = cluster.task("a");
    assert_eq!(
        (&task["attempts"], &task["changed_checks"]["files"]),
        (&json!(2), &json!(["check.sh"]))
    );
    assert_eq!(cluster.landed_tasks(), [""; 0]);
}
