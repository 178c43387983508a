//! Workers, runs and NATS servers that fail, or were never right.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::*;
use crate::support::*;

const QUICK: [&str; 2] = ["--heartbeat", "1s"];

#[test]
fn a_server_that_cannot_serve_is_an_error_that_says_why() {
    let plain = Cluster::with("127.0.0.1", "");
    let guarded = Cluster::with(
        "127.0.0.1",
        "jetstream { store_dir: store }\nauthorization { user: ci, password: 'right p@ss' }",
    );
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // It is bound but does not listen, so it refuses connections and no other test gets its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    plain.plan(&far("a", ""));
    for (url, reason) in [
        (format!("nats://{}", closed.local_addr().unwrap()), "cannot join NATS"),
        (format!("nats://{}", silent.local_addr().unwrap()), "cannot join NATS"),
        ("nats://a b".into(), "a URL reads"),
        (plain.url.clone(), "no JetStream"),
        (guarded.url.clone(), "credentials"),
        (format!("nats://ci:mistaken@{}", guarded.address), "credentials"),
    ] {
        for command in
            [&["run", "../plan.toml"][..], &["worker", "--agents", "../agents.toml"], &["serve"]]
        {
            let output =
                plain.orchestrate(&[command, &["--nats", &url]].concat()).expect(2).says(reason);
            assert!(!output.text().contains("mistaken"));
        }
    }
    plain.orchestrate(&["runs"]).says("no runs");
    plain
        .orchestrate(&[
            "workers",
            "--nats",
            &format!("nats://ci:right%20p%40ss@{}", guarded.address),
        ])
        .expect(0);
    let mut by_variable = plain.command(BINARY);
    by_variable
        .args(["workers", "--nats", &format!("ci@{}", guarded.address)])
        .env("NATS_PASSWORD", "right p@ss");
    plain.spawn(&mut by_variable).finish().expect(0);
    let copies = format!("workspace.copy = '.env'\n{}", far("a", ""));
    Cluster::new()
        .plan(&copies)
        .orchestrate(&[
            "run",
            "../plan.toml",
            "--nats",
            &format!("ci:right p@ss@{}", guarded.address),
        ])
        .expect(2)
        .says("cannot use workers");
}

#[test]
fn a_task_says_what_it_waits_for_and_a_worker_of_another_protocol_is_named() {
    let cluster = Cluster::new();
    cluster.script(&shell("touch a.txt")).plan(&far("a", ""));
    cluster.run(&["--wait-quota", "1s"]).expect(3).says("no worker offers the agent `far`");
    let mut run = cluster.spawn(cluster.command(BINARY).args(["resume", "r"]));
    run.await_text("for a worker that offers far");
    assert_eq!(cluster.task("a")["waiting_for"], "a worker that offers far");

    let mut stream = std::net::TcpStream::connect(&cluster.address).unwrap();
    let stranger = r#"{"protocol":99,"name":"future"}"#;
    write!(stream, "CONNECT {{}}\r\nPUB orchestrate.presence {}\r\n{stranger}\r\n", stranger.len())
        .unwrap();
    run.await_text("worker future speaks protocol 99");
    let _worker = cluster.worker("one", &[]);
    run.finish().expect(0);
}

#[test]
fn a_killed_workers_task_goes_on_from_its_snapshot_at_no_retry() {
    let cluster = Cluster::new();
    cluster.script(&format!("turn = [{{ when = 'second is missing', steps = [{{ shell = '{GATE}; touch second' }}] }}, {{ steps = [{{ shell = 'echo >> $NOTES/first; touch first' }}] }}]"));
    cluster
        .commit("check", "test -e second || { echo second is missing; false; }")
        .plan(&far("a", "retries = 1\nverify = 'sh check'"));
    let doomed = cluster.worker("one", &QUICK);
    let run = cluster.start(&[]);
    cluster.await_note("started");
    doomed.process.signal(Signal::KILL);
    wait_until("its agent to end", || doomed.machine.processes().is_empty());
    cluster.leave_note("go");
    let heir = cluster.worker("two", &[]);
    run.finish().expect(0).says("worker one is no longer heard");
    assert_eq!(cluster.landed_files(), ["README.md", "check", "first", "second"]);
    assert_eq!((cluster.note("first").len(), cluster.task("a")["attempts"].take()), (1, json!(2)));
    heir.stop();
    assert_eq!(cluster.streams(), [""; 0]);
}

#[test]
fn work_from_a_superseded_lease_is_kept_and_never_lands() {
    let cluster = Cluster::new();
    cluster.script(&format!("turn = [{{ task = 'a', steps = [{{ shell = 'touch by-$WORKER; {GATE}' }}] }}, {{ steps = [{{ shell = 'until [ -e $NOTES/end ]; do sleep 0.02; done; touch b.txt' }}] }}]"));
    cluster.plan(&(far("a", "") + "[tasks.b]\nprompt = 'Keep the run going.'"));
    let frozen = cluster.worker("one", &QUICK);
    let mut run = cluster.start(&[]);
    cluster.await_note("started");
    frozen.process.signal(Signal::STOP);
    let _heir = cluster.worker("two", &[]);
    wait_until("the task to move", || cluster.note("started").len() == 2);
    cluster.leave_note("go");
    wait_until("it to land", || cluster.task("a")["status"] == "done");
    frozen.process.signal(Signal::CONT);
    run.await_text("It will not land");
    cluster.leave_note("end");
    run.finish().expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "b.txt", "by-two"]);
    let late =
        cluster.git(&["for-each-ref", "--format=%(refname)", "refs/orchestrate/_work/r/a/late-*"]);
    assert_eq!(cluster.git(&["ls-tree", "--name-only", &late]), "README.md\nby-one");
}

#[test]
fn a_worker_whose_run_is_killed_stops_its_agents_and_the_resume_takes_back_their_work() {
    let cluster = Cluster::new();
    cluster.script(&format!(
        "turn = [{{ task = 'ends', steps = [{{ shell = 'touch ends.txt; {GATE}' }}] }}, {{ when = 'half.txt', steps = [{{ shell = 'touch whole.txt' }}] }}, \
         {{ steps = [{{ shell = 'touch half.txt $NOTES/half' }}, {{ sleep = 600 }}] }}]"
    ));
    cluster.plan(&(far("ends", "") + &far("cut", "")));
    let worker = cluster.worker("one", &["--heartbeat", "3s"]);
    let run = cluster.start(&[]);
    cluster.await_note("started");
    cluster.await_note("half");
    run.signal(Signal::KILL);
    run.finish();
    cluster.leave_note("go");
    worker.await_idle();
    cluster.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "ends.txt", "half.txt", "whole.txt"]);
    assert_eq!(cluster.note("started").len(), 1, "a finished turn was paid for twice");
}

#[test]
fn an_outage_of_nats_loses_no_work_however_long_it_is() {
    let mut cluster = Cluster::new();
    cluster.script("turn = [{ when = 'half.txt', steps = [{ shell = 'touch whole.txt' }] }, { steps = [{ shell = 'touch half.txt $NOTES/half' }, { sleep = 600 }] }]");
    let mut worker = cluster.worker("one", &QUICK);
    let run = cluster.plan(&far("a", "retries = 0")).start(&[]);
    cluster.await_note("half");
    cluster.kill_server();
    worker.process.await_text("Stopped r/a");
    cluster.start_server();
    run.finish().expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "half.txt", "whole.txt"]);
}

#[test]
fn sigterm_lets_a_worker_finish_and_ctrl_c_saves_a_runs_remote_work() {
    let cluster = Cluster::new();
    cluster.script(&format!("turn = [{{ task = 'a', steps = [{{ shell = '{GATE}; touch a.txt' }}] }}, {{ steps = [{{ shell = 'touch b.txt $NOTES/b' }}, {{ sleep = 600 }}] }}]"));
    cluster.plan(&(far("a", "") + &far("b", "needs = 'a'")));
    let mut leaving = cluster.worker("one", &[]);
    let mut run = cluster.start(&[]);
    cluster.await_note("started");
    leaving.process.signal(Signal::TERM);
    leaving.process.await_text("Draining");
    cluster.leave_note("go");
    leaving.process.finish().expect(0);
    run.await_text("for a worker that offers far");
    assert_eq!(cluster.landed_tasks(), ["a"]);

    let worker = cluster.worker("two", &[]);
    cluster.await_note("b");
    run.signal(Signal::INT);
    run.finish().expect(130);
    cluster.orchestrate(&["diff", "r", "b"]).expect(0).says("b.txt");
    worker.await_idle();
}

#[test]
fn ctrl_c_at_a_worker_hands_its_unfinished_work_to_another() {
    let cluster = Cluster::new();
    cluster.script("turn = [{ when = 'half.txt', steps = [{ shell = 'touch whole.txt' }] }, { steps = [{ shell = 'touch half.txt $NOTES/half' }, { sleep = 600 }] }]");
    let first = cluster.worker("one", &[]);
    let run = cluster.plan(&far("a", "retries = 0")).start(&[]);
    cluster.await_note("half");
    first.process.signal(Signal::INT);
    first.process.finish().expect(0);
    let _second = cluster.worker("two", &[]);
    run.finish().expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "half.txt", "whole.txt"]);
}

#[test]
fn a_run_that_was_suspended_takes_the_turn_that_ended_meanwhile() {
    let cluster = Cluster::new();
    cluster.script(&shell(&format!("{GATE}; touch a.txt"))).plan(&far("a", ""));
    let worker = cluster.worker("one", &QUICK);
    let run = cluster.start(&[]);
    cluster.await_note("started");
    run.signal(Signal::STOP);
    cluster.leave_note("go");
    worker.await_idle();
    // Beyond the run's own patience, by the worker's clock.
    (0..4).for_each(|_| drop(cluster.overhear("orchestrate.presence", "")));
    run.signal(Signal::CONT);
    run.finish().expect(0);
    assert_eq!(cluster.note("started").len(), 1);
}

/// A worker whose git has this further arm in a `case` on its arguments. `$GIT` is the real one.
fn worker_with_faulty_git(cluster: &Cluster, arm: &str) -> Worker {
    let machine = Project::new();
    let git = cluster.spawn(cluster.command("sh").args(["-c", "command -v git"])).finish().stdout;
    machine.beside(
        "bin/git",
        &format!("#!/bin/sh\nGIT={git}case \"$*\" in {arm};; esac\nexec $GIT \"$@\"\n"),
    );
    fs::set_permissions(machine.top.join("bin/git"), fs::Permissions::from_mode(0o755)).unwrap();
    machine.beside(
        "agents.toml",
        &format!(
            "[agents.far]\npreset = 'scripted'\nscript = {:?}",
            cluster.top.join("script.toml")
        ),
    );
    let mut command = machine.command(BINARY);
    command
        .env("PATH", format!("{}/bin:{}", machine.top.display(), std::env::var("PATH").unwrap()));
    let mut process = machine.spawn(command.args([
        "worker",
        "--nats",
        &cluster.url,
        "--agents",
        "../agents.toml",
    ]));
    process.await_text(" offers ");
    Worker { machine, process }
}

#[test]
fn a_corrupt_bundle_fails_only_its_attempt() {
    let cluster = Cluster::new();
    cluster
        .script(&shell("echo $TASK > $TASK.txt"))
        .plan(&(far("a", "") + &far("b", "needs = 'a'")));
    let cuts_the_first =
        r#"*" pack-objects"*) mkdir $NOTES/cut 2>/dev/null && { $GIT "$@" | head -c 60; exit 0; }"#;
    let _worker = worker_with_faulty_git(&cluster, cuts_the_first);
    let output = cluster.run(&["--json"]).expect(0);
    assert_contains(&output.events("finding_raised")[0], "its bundle is corrupt");
    assert_eq!(["a", "b"].map(|task| cluster.task(task)["attempts"].take()), [json!(2), json!(1)]);
}

#[test]
fn a_workers_full_disk_fails_no_task_and_is_not_waited_for_without_end() {
    let cluster = Cluster::new();
    cluster.script(&shell("touch a.txt")).plan(&far("a", "retries = 0"));
    let full = worker_with_faulty_git(
        &cluster,
        "*unpack-objects*) echo No space left on device >&2; exit 128",
    );
    cluster.run(&["--wait-quota", "1s"]).expect(3).says("No space left");
    full.stop();
    let _worker = cluster.worker("two", &[]);
    cluster.orchestrate(&["resume", "r"]).expect(0);
}

const SMALL_STORE: &str = "jetstream { store_dir: store, max_file_store: 2MB }";
const LARGE_FILE: &str = "head -c 4000000 /dev/urandom > large";

#[test]
fn code_that_nats_has_no_room_for_pauses_the_run_and_is_taken_out_again() {
    let cluster = Cluster::with("127.0.0.1", SMALL_STORE);
    cluster.spawn(cluster.command("sh").args(["-c", LARGE_FILE])).finish().expect(0);
    cluster.git(&["add", "large"]);
    cluster.git(&["commit", "--message", "Large"]);
    cluster.script(&shell("touch a.txt")).plan(&far("a", "retries = 0"));
    let _worker = cluster.worker("one", &[]);
    cluster.run(&["--wait-quota", "0s"]).expect(3).says("NATS has no room").says("max_file_store");
    assert!(cluster.bytes_stored() < 100_000);
}

#[test]
fn work_that_nats_has_no_room_for_is_fetched_once_it_has() {
    let mut cluster = Cluster::with("127.0.0.1", SMALL_STORE);
    cluster.script(&shell(&format!("echo >> $NOTES/turns; {LARGE_FILE}")));
    cluster.plan(&far("a", "retries = 0"));
    let _worker = cluster.worker("one", &QUICK);
    cluster.run(&["--wait-quota", "0s"]).expect(3).says("NATS has no room");
    for (size, code) in [("3MB", 2), ("100MB", 0)] {
        cluster.kill_server();
        cluster.beside("nats.conf", &SMALL_STORE.replace("2MB", size));
        cluster.start_server();
        wait_until("the worker", || {
            cluster.orchestrate(&["workers", "--nats", &cluster.url]).stdout.contains("one")
        });
        cluster.orchestrate(&["resume", "r"]).expect(code);
    }
    assert_eq!(cluster.landed_files(), ["README.md", "large"]);
    assert_eq!(cluster.note("turns").len(), 1);
}

#[test]
fn a_worker_whose_run_has_gone_drains_and_says_where_the_work_is() {
    let cluster = Cluster::new();
    cluster.script(&shell(&format!("touch a.txt; {GATE}"))).plan(&far("a", ""));
    let mut worker = cluster.worker("one", &["--heartbeat", "300ms"]);
    let run = cluster.start(&[]);
    cluster.await_note("started");
    run.signal(Signal::KILL);
    run.finish();
    worker.process.await_text("Stopped r/a");
    worker.process.signal(Signal::TERM);
    let said = worker.process.finish().expect(0).says("did not reach its run").text();
    let place = said.rsplit_once("It is commit ").unwrap().1.trim().trim_end_matches('.');
    let (commit, folder) = place.split_once(" in ").unwrap();
    assert_contains(cluster.git(&["-C", folder, "ls-tree", commit]), "a.txt");
}
