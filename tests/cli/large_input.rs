//! Input that is small and expands, or is large and is refused. Each process has a cap on its memory and its CPU time.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Read, Write};

use serde_json::json;

use crate::interruptions::*;
use crate::support::daemon::{Client, Socket};
use crate::support::*;

/// A process is ended at 600 MiB of writable mappings, which is far more than it touches.
const CAPS: &str = "ulimit -d 614400; ulimit -t 100";
const SERVE: [&str; 4] = ["serve", "--json", "--agents", "../agents.toml"];
const MAX_PEAK_KIB: u64 = 200 << 10;

fn capped(project: &Project, args: &[&str]) -> Output {
    project.spawn(&mut project.limited(CAPS, args)).finish()
}

fn number_in(file: &str, pid: i32, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Without the program's own code, which is most of a debug build's memory.
fn peak_kib(pid: i32) -> u64 {
    number_in("status", pid, "VmHWM:").saturating_sub(number_in("status", pid, "RssFile:"))
}

fn long_prompt_for(count: usize) -> String {
    let (prompt, items) = ("word ".repeat(20_000), Vec::from_iter(0..count));
    format!("[tasks.each]\nprompt = '{prompt}<{{{{item}}}}>'\nfor_each = {items:?}")
}

#[test]
fn an_item_that_could_not_be_read_back_is_refused() {
    let project = Project::new();
    project.commit("items.json", &("[".repeat(125) + &"]".repeat(125)));
    project.plan("[tasks.each]\nrun = 'true'\nfor_each.command = 'cat items.json'");
    project.run(&[]).expect(1).says("an item is nested more than 100 levels deep");
    assert_eq!(project.status()["status"], "failed");
}

#[test]
fn a_long_prompt_is_held_once_for_all_its_items() {
    let project = Project::new();
    project.plan(&long_prompt_for(50_000));
    capped(&project, &["check", "../plan.toml"]).expect(0).says("50000 items");
}

#[test]
fn what_else_a_small_plan_expands_into_is_refused() {
    let long = "word ".repeat(200_000);
    let items = Vec::from_iter(0..5000);
    let tasks: String = items.iter().map(|id| format!("[tasks.t{id}]\n")).collect();
    let (vars, commands) = (format!("vars.v = '{long}'"), vec!["echo {{vars.v}}"; 5000]);
    let item_commands = vec!["echo {{item}}"; 5000];
    for (plan, limit) in [
        (format!("[tasks.{}]\nrun = 'true'\nfor_each = {items:?}", "a".repeat(200_000)), "64 MiB"),
        (format!("{vars}\n[tasks.a]\nrun = 'true'\nverify = {commands:?}"), "32 MiB"),
        (format!("{vars}\ntasks.a.run = 'true'\nmerge.verify = {commands:?}"), "32 MiB"),
        (
            format!("[tasks.a]\nrun = 'true'\nfor_each = ['{long}']\nverify = {item_commands:?}"),
            "32 MiB",
        ),
        (format!("[tasks.each]\nrun = '{long}'\nfor_each = {items:?}"), "64 MiB"),
        (format!("defaults.prompt = '{long}'\n{tasks}"), "64 MiB"),
        (format!("{vars}\ntasks.a.prompt = '{}'", "{{vars.v}}".repeat(5000)), "32 MiB"),
    ] {
        let project = Project::new();
        capped(project.plan(&plan), &["check", "../plan.toml"]).expect(2).says(limit);
    }
}

#[test]
fn the_daemon_stays_small_under_large_input_while_a_run_finishes() {
    let project = Project::new();
    let ask = |command: String| {
        let call =
            format!("{{ toolCallId = 'a', kind = 'execute', rawInput.command = '{command}' }}");
        format!(
            "{{ call = 'session/request_permission', params = {{ toolCall = {call}, options = [] }} }}"
        )
    };
    let files: String = (0..8000).map(|number| format!(" src/{number}.rs")).collect();
    let steps = [
        ask(format!("timeout 5 wc{files}")),
        ask("env ".repeat(30_000) + "ls"),
        ask(format!("git {}push", "-p ".repeat(30_000))),
        format!("{{ shell = 'touch made; {}' }}", hold()),
    ];
    project.script(&format!("[[turn]]\nsteps = [{}]", steps.join(", ")));
    project.agents("[permissions]\ndeny = 'execute:git push*'\notherwise = 'deny'");
    project.write("plan.toml", &long_prompt_for(10_000));
    let daemon = project.serve_with(&mut project.limited(CAPS, &SERVE));
    daemon.call("run_start", json!({"id": "r", "plan": "plan.toml", "limit": 1}));
    project.await_note("held");
    assert_eq!(
        project
            .frames("each[0]", "in")
            .iter()
            .filter(|it| it["method"] == "session/request_permission")
            .count(),
        3
    );

    let assert_is_small = |after: &str| {
        let peak = peak_kib(daemon.process.pid());
        println!("the daemon's peak after {after}: {peak} KiB");
        assert!(peak < MAX_PEAK_KIB, "{peak} KiB after {after}");
    };
    assert_is_small("the permission requests");
    send_large_bodies(&daemon);
    assert_is_small("large bodies");
    let _open = send_large_messages(&daemon);
    assert_is_small("large messages");
    ask_for_large_results(&daemon);
    assert_is_small("large results");

    project.leave_note("go");
    daemon.await_end("r", "done");
    assert_contains(&project.prompts("each[0]")[0], "word <0>");
    assert_is_small("the run");
}

fn send_large_bodies(daemon: &Client) {
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"chat_post","params":{params}}}"#)
    };
    let zeros = |mib: usize| format!("[{}0]", "0,".repeat(mib << 19));
    let text = |key: &str, mib: usize| format!(r#"{{"{key}":"{}"}}"#, "x".repeat(mib << 20));
    for (line, body, status) in [
        ("POST /rpc", call(&zeros(30)), 413),
        ("POST /rpc", call(&zeros(7)), 413),
        ("POST /rpc", call(&text("unknown", 30)), 413),
        ("POST /rpc", call(&text("text", 7)), 413),
        ("POST /api/v1/runs", format!(r#"{{"id":{}}}"#, zeros(7)), 413),
        ("POST /api/v1/runs", text("prompt", 7), 413),
        ("POST /api/v1/webhooks/x", format!(r#"{{"id":{}}}"#, zeros(30)), 202),
    ] {
        assert_eq!(daemon.request(line, &[], &body).status, status, "{line} {body:.80}");
    }

    // As text, each of these bytes would take three.
    let not_utf8 = |mib: usize| [b"\"", &vec![0xe9; mib << 20][..], b"\""].concat();
    assert_contains(post_bytes(daemon, "/api/v1/webhooks/x", &not_utf8(31)), "202 Accepted");
    assert_contains(post_bytes(daemon, "/api/v1/runs", &not_utf8(7)), "not UTF-8");
    assert_contains(post_bytes(daemon, "/rpc", &not_utf8(7)), "not valid JSON");

    for (path, body) in [("/rpc", call(&zeros(7))), ("/api/v1/webhooks/x", zeros(30))] {
        std::thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| post_bytes(daemon, path, body.as_bytes()));
            }
        });
    }
}

/// Returns the response, which may be lost if the body is refused on the way.
fn post_bytes(daemon: &Client, path: &str, body: &[u8]) -> String {
    let Client { address, token } = daemon;
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let (mut stream, mut response) = (daemon.connect(), String::new());
    let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body));
    let _ = stream.read_to_string(&mut response);
    response
}

/// Sends 7 MiB over each of several WebSockets, and returns those that stay open.
fn send_large_messages(daemon: &Client) -> Vec<Socket> {
    let message = tungstenite::Message::text("x".repeat(7 << 20));
    let stays_open = |socket: &mut Socket| {
        socket.0.send(message.clone()).unwrap();
        socket.receive().is_some()
    };
    let mut sockets: Vec<_> = (0..6).map(|_| daemon.websocket(&[]).unwrap()).collect();
    sockets.retain_mut(stays_open);
    assert_eq!(sockets.len(), 4, "as many as fit in 32 MiB");
    assert!(daemon.websocket(&[]).unwrap().ask("runs", json!({}))["result"].is_object());
    sockets
}

fn ask_for_large_results(daemon: &Client) {
    let call = |id| json!({"jsonrpc": "2.0", "id": id, "method": "events", "params": {"run": "r"}});
    let batch = json!(Vec::from_iter((0..100).map(call)));
    let responses = daemon.request("POST /rpc", &[], &batch.to_string()).json;
    assert!(responses[0]["result"]["events"].is_array());
    assert_eq!((&responses[99]["id"], &responses[99]["error"]["code"]), (&json!(99), &json!(413)));
}

#[test]
fn an_agents_frame_of_many_values_fails_only_its_attempt() {
    let project = Project::new();
    let frame = format!(r#"{{"jsonrpc":"2.0","method":"x","params":[{}0]}}"#, "0,".repeat(1 << 20));
    project.script(&steps(&format!("{{ print = '{frame}' }}")));
    project.plan("[tasks.a]\nprompt = 'Go.'\nretries = 0");
    capped(&project, &["run", "../plan.toml"]).expect(1).says("more than a million values");
}

#[test]
fn listing_runs_writes_nothing() {
    let project = Project::new();
    project.plan("[tasks.a]\nrun = 'true'").run(&[]).expect(0);
    project.sh("cd .git/orchestrate/runs; for copy in $(seq 200); do cp -r r r$copy; done");
    let daemon = project.serve(&[]);
    let written = || number_in("io", daemon.process.pid(), "\nwrite_bytes:");
    let changed = || project.sh("stat -c %y .git/orchestrate/runs/*");
    let before = (written(), changed());
    assert_eq!(daemon.get("runs").json["runs"].as_array().unwrap().len(), 201);
    for route in ["runs/r7", "runs/r7/events", "sessions"] {
        assert_eq!(daemon.get(route).status, 200);
    }
    daemon.call("attention", json!({}));
    assert!(changed() == before.1, "a file was made or removed in a run's folder");
    // The system counts its own update of access times.
    assert!(written() - before.0 < 256 << 10, "{} bytes", written() - before.0);
}
