//! The daemon when things coincide: with a stop, a kill, another start, or the end of a run.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::api::{WAITS, message, served};
use crate::daemon::tasks;
use crate::support::daemon::{Client, Daemon};
use crate::support::*;

const AWAIT_GO: &str = "touch $NOTES/started; until [ -e $NOTES/go ]; do sleep 0.02; done";

fn stop(daemon: Daemon, signal: Signal) {
    daemon.process.signal(signal);
    daemon.process.finish();
}

/// `agents` is answered only once the daemon has resumed its runs.
fn serve_again(project: &Project) -> Daemon {
    let daemon = project.serve(&[]);
    daemon.call("agents", json!({}));
    daemon
}

#[test]
fn a_run_that_waits_for_a_seat_learns_that_its_agent_has_been_logged_out() {
    let (project, daemon) = served(&tasks("a", 1));
    let logout = "{ error = { code = -32000, message = 'Authentication required' } }";
    project
        .agents("seats = 1")
        .script(&format!("turn = [{{ steps = [{{ shell = '{AWAIT_GO}' }}, {logout}] }}]"));
    daemon.start("first", "plan.toml");
    project.await_note("started");
    daemon.start("second", "plan.toml");
    project.leave_note("go");
    for run in ["first", "second"] {
        assert_contains(&daemon.await_end(run, "paused")["reason"], "needs a login");
    }
}

#[test]
fn a_webhook_that_comes_before_its_task_exists_still_releases_it() {
    let (project, daemon) = served(&format!(
        "[tasks.each]\nprompt = 'Work.'\nfor_each = {{ command = '{AWAIT_GO}; echo 7' }}\nwait_for = 'ci-{{{{item}}}}'"
    ));
    daemon.start("r", "plan.toml");
    project.await_note("started");
    assert_eq!(daemon.post("webhooks/ci-7", &json!({"build": 42})).json["kept"], true);
    project.leave_note("go");
    daemon.await_end("r", "done");
    assert_contains(&project.prompts("each[7]")[0], "\"build\":42");
}

#[test]
fn an_early_webhook_reaches_a_task_that_a_planner_writes() {
    let (project, daemon) = served("goal = 'Build it.'");
    project.script(&format!(
        "[[turn]]\nwhen = 'Split this goal'\nsteps = [{{ say = \'\'\'```toml\n{WAITS}\nverify = 'true'\n```\'\'\' }}]\n\
         [[turn]]\nsteps = [{{ shell = 'touch a.txt' }}]"
    ));
    project.agents("[permissions]\nallow = 'execute:true'");
    assert_eq!(daemon.post("webhooks/deploy", &json!({"build": 42})).json["kept"], true);
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    assert_contains(&project.prompts("a")[0], "\"build\":42");
}

#[test]
fn a_webhook_that_a_kill_cut_short_reaches_its_runs_and_no_later_one() {
    let (project, daemon) = served(WAITS);
    daemon.start("first", "plan.toml");
    project.plan(&format!("{WAITS}\n[tasks.busy]\nrun = '{AWAIT_GO}'"));
    let in_terminal = project.start(&[]);
    project.await_note("started");
    // The delivery gets as far as this run, which does not answer.
    in_terminal.signal(Signal::STOP);
    let hook = json!({"id": "d1"});
    let mut socket = daemon.websocket(&[]).unwrap();
    socket.send("webhook", json!({"name": "deploy", "id": "d1"}));
    daemon.await_end("first", "done");
    stop(daemon, Signal::KILL);
    in_terminal.signal(Signal::CONT);

    let daemon = serve_again(&project);
    assert_eq!(daemon.post("webhooks/deploy", &hook).json["runs"], json!(["first", "r"]));
    project.leave_note("go");
    in_terminal.finish().expect(0);
    daemon.start("later", "plan.toml");
    daemon.await_result("attention", json!({}), |it| it["items"][0]["run"] == "later");
}

#[test]
fn a_message_that_is_accepted_during_a_stop_is_carried_out_by_the_next_daemon() {
    let (project, daemon) = served(&tasks("a", 1));
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    // A run that is slow to stop: its supervisor is held until the message has been answered.
    project
        .write("slow.toml", &format!("[tasks.slow]\nrun = 'echo $PPID > $NOTES/pid; {AWAIT_GO}'"));
    daemon.start("slow", "slow.toml");
    project.await_note("started");
    let supervisor = project.note("pid")[0].parse().unwrap();
    signal(supervisor, Signal::STOP);
    let mut events = daemon.subscribe("events", json!({"run": "slow"}));
    daemon.process.signal(Signal::TERM);
    events.until(|it| it["type"] == "run_stopping");
    assert_eq!(daemon.post("runs", &message("m1", "r/a1", "More.")).status, 202);
    signal(supervisor, Signal::CONT);
    daemon.process.finish().expect(0);

    serve_again(&project).await_end("r", "done");
    assert_eq!(project.landed("a1.txt"), "done\ndone");
}

#[test]
fn no_message_is_lost_however_it_falls_on_the_end_of_a_run() {
    let (project, daemon) = served(&tasks("a", 3));
    daemon.start("r", "plan.toml");
    let text = |round| format!("Round {round}.");
    std::thread::scope(|threads| {
        for (task, moment) in
            [("a1", "task_landed"), ("a2", "final_check_started"), ("a3", "run_finished")]
        {
            let daemon = &daemon;
            threads.spawn(move || {
                for round in 0..4 {
                    let since = daemon.get("runs/r/events").json["next"].take();
                    let mut events = daemon.subscribe("events", json!({"since": since}));
                    let (id, to) = (format!("{task}-{round}"), format!("r/{task}"));
                    assert_eq!(daemon.post("runs", &message(&id, &to, &text(round))).status, 202);
                    events.until(|it| it["type"] == moment || it["type"] == "run_finished");
                }
            });
        }
    });
    daemon.await_end("r", "done");
    for task in ["a1", "a2", "a3"] {
        let prompts = project.prompts(task).concat();
        (0..4).for_each(|round| assert_contains(&prompts, &text(round)));
    }
}

#[test]
fn a_run_that_was_ended_while_the_daemon_was_down_stays_ended() {
    let (project, daemon) = served(WAITS);
    daemon.start("r", "plan.toml");
    stop(daemon, Signal::TERM);
    project.orchestrate(&["cancel", "r"]).expect(0);
    let before = project.status();
    let _daemon = serve_again(&project);
    assert_eq!((&before["status"], &project.status()), (&json!("cancelled"), &before));
}

#[test]
fn a_cancel_that_a_kill_cut_short_is_finished_by_the_next_daemon() {
    let (project, daemon) =
        served(&format!("[tasks.slow]\nrun = 'echo $PPID >> $NOTES/pid; {AWAIT_GO}'"));
    daemon.start("r", "plan.toml");
    project.await_note("started");
    signal(project.note("pid")[0].parse().unwrap(), Signal::STOP);
    let mut socket = daemon.subscribe("events", json!({}));
    socket.send("cancel", json!({"run": "r"}));
    socket.until(|it| it["type"] == "run_stopping");
    stop(daemon, Signal::KILL);
    project.leave_note("go");
    serve_again(&project).await_end("r", "cancelled");
    assert_eq!(project.note("pid").len(), 1);
}

#[test]
fn a_start_that_waits_for_a_lock_holds_up_no_other_run() {
    let (project, daemon) = served(&tasks("a", 1));
    project.plan(WAITS).run(&[]).expect(3);
    let lock = fs::File::open(project.repo.join(".git/orchestrate/runs/r/lock")).unwrap();
    lock.lock_shared().unwrap();
    let mut socket = daemon.websocket(&[]).unwrap();
    socket.send("run_resume", json!({"run": "r"}));
    daemon.start("other", "plan.toml");
    daemon.await_end("other", "done");
    drop(lock);
    assert_eq!(socket.receive().unwrap()["result"]["status"], "accepted");
}

#[test]
fn a_subscription_ends_with_its_run_and_a_new_run_of_that_name_is_followed() {
    let (project, daemon) = served("");
    project.plan(&tasks("old", 1)).run(&[]).expect(0);
    let mut old = daemon.subscribe("status", json!({"run": "r"}));
    old.until(|it| it["status"] == "done");
    project.orchestrate(&["clean", "r"]).expect(0);
    assert!(std::iter::from_fn(|| old.receive()).any(|it| it["params"]["error"].is_string()));
    project.git(&["branch", "-D", "orchestrate/r"]);
    project.plan(&tasks("new", 1)).run(&[]).expect(0);
    let status = daemon.subscribe("status", json!({"run": "r"})).until(|_| true);
    assert_eq!(status[0]["tasks"][0]["id"], "new1");
}

#[test]
fn a_page_of_large_events_is_cut_short() {
    let (_project, daemon) = served(WAITS);
    daemon.start("r", "plan.toml");
    for _ in 0..6 {
        daemon.call("chat_post", json!({"text": "x".repeat(1_000_000)}));
    }
    let page = daemon.get("runs/r/events").json;
    assert!(page["has_more"] == true && page.to_string().len() < 5_500_000);
    assert_eq!(
        daemon.get(&format!("runs/r/events?since={}", page["next"])).json["has_more"],
        false
    );
}

#[test]
fn of_many_starts_at_once_one_is_the_daemon_and_all_are_told_of_it() {
    let project = Project::new();
    // A daemon that has the lock cannot listen before it has the ledger.
    project.orchestrate(&["token", "create", "ci", "--role", "viewer"]).expect(0);
    let folder = project.repo.join(".git/orchestrate/daemon");
    let ledger = rusqlite::Connection::open(folder.join("ledger.db")).unwrap();
    ledger.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let starts = [(); 3]
        .map(|()| project.spawn(project.command(BINARY).args(["daemon", "start", "--json"])));
    wait_until("two to give up", || {
        let log = fs::read_to_string(folder.join("log")).unwrap_or_default();
        log.matches("already running").count() == 2
    });
    drop(ledger);
    let printed = starts.map(|start| start.finish().expect(0).stdout);
    assert_eq!(printed.iter().filter(|it| it.contains("\"is_new\":true")).count(), 1);
    assert!(printed.iter().all(|it| Client::of(it).address == Client::of(&printed[0]).address));
}

#[test]
fn a_daemon_stops_when_its_files_are_deleted() {
    let (project, daemon) = served(WAITS);
    daemon.start("r", "plan.toml");
    fs::remove_dir_all(project.repo.join(".git/orchestrate/daemon")).unwrap();
    daemon.process.finish().says("have been removed");
    assert_eq!(project.status()["status"], "paused");
}

#[test]
fn a_run_is_not_handed_to_the_daemon_of_another_checkout() {
    let (project, _daemon) = served("");
    project.plan(&tasks("a", 1)).git(&["worktree", "add", "--quiet", "../other"]);
    let mut detach = project.command(BINARY);
    detach.current_dir(project.top.join("other")).args(["run", "../plan.toml", "--detach"]);
    project.spawn(&mut detach).finish().expect(2).says("another checkout");
}

#[test]
fn the_jobs_of_the_run_that_starts_a_daemon_do_not_narrow_it() {
    let project = Project::new();
    project.script("").plan(WAITS).run(&["--detach", "--jobs", "1"]).expect(0);
    project.orchestrate(&["daemon", "status"]).expect(0).says("of 4 seats");
}

#[test]
fn a_folder_without_git_has_a_daemon_of_its_own() {
    let (project, in_repository) = served("");
    project.beside("plain/plan.toml", &format!("workspace.mode = 'shared'\n{WAITS}"));
    let mut serve = project.command(BINARY);
    serve.current_dir(project.top.join("plain"));
    let daemon = project.serve_with(serve.args(["serve", "--json", "--agents", "../agents.toml"]));
    assert_eq!(in_repository.with_token(&daemon.token).get("runs").status, 401);
    daemon.start("r", "plan.toml");
    stop(daemon, Signal::KILL);

    let daemon = project.serve_with(&mut serve);
    daemon.post("webhooks/deploy", &json!({}));
    daemon.await_end("r", "done");
    assert_eq!(daemon.post("runs", &message("m1", "r/a", "More.")).status, 202);
    daemon.await_end("r", "done");
    assert_eq!(fs::read_to_string(project.top.join("plain/a.txt")).unwrap(), "done\ndone\n");
    assert_eq!(in_repository.get("runs").json["runs"], json!([]));
}

#[test]
fn a_run_that_was_reopened_and_then_killed_gets_attention_and_webhooks() {
    let first = "[tasks.first]\nrun = 'touch first.txt'";
    let (project, daemon) = served(first);
    project.plan(first).run(&[]).expect(0);
    project.plan(&format!("{WAITS}\n{first}\n[tasks.busy]\nrun = '{AWAIT_GO}'"));
    let reopened = project.start(&[]);
    project.await_note("started");
    daemon.await_result("attention", json!({}), |it| it["items"][0]["task"] == "a");
    reopened.signal(Signal::KILL);
    reopened.finish();
    project.leave_note("go");

    assert_eq!(daemon.call("attention", json!({}))["items"][0]["signal"], "deploy");
    assert_eq!(daemon.post("webhooks/deploy", &json!({})).json["runs"], json!(["r"]));
    daemon.await_end("r", "done");
}

#[test]
fn a_held_mail_lock_stalls_no_run_and_the_manifest_is_written_once_it_is_free() {
    let (project, daemon) = served(WAITS);
    project.plan(WAITS).run(&[]).expect(3);
    let lock = crate::mail_helpers::lock_mailroom(&project, "r");
    project.write("plan.toml", &format!("{WAITS}\n[tasks.busy]\nrun = '{AWAIT_GO}'"));
    let began = std::time::Instant::now();
    daemon.call("run_start", json!({"id": "r", "plan": "plan.toml", "again": true}));
    project.await_note("started");
    // A writer gives up on the lock after 20 seconds.
    assert!(began.elapsed().as_secs() < 20, "the daemon waited for the lock");

    let manifest = project.repo.join(".orchestrate/runs/r/manifest.yaml");
    let lists_new_task = || fs::read_to_string(&manifest).unwrap().contains("busy");
    assert!(!lists_new_task());
    drop(lock);
    wait_until("the manifest lists the new task", lists_new_task);
}
