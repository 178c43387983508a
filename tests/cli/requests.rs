//! An answer goes to the request that was shown, and to no other.

use serde_json::{Value, json};

use crate::api::served;
use crate::manual_agent::*;
use crate::pty::Pty;
use crate::support::daemon::Daemon;
use crate::support::*;

const ASKS: &str = "[permissions]\nask = 'execute'";

fn at_a_terminal() -> (Project, Pty, ManualAgent) {
    let project = manual_project(ASKS, "");
    let pty = Pty::start(&project);
    let agent = ManualAgent::prompted(&project);
    (project, pty, agent)
}

fn in_the_daemon() -> (Project, Daemon, ManualAgent) {
    let project = manual_project(ASKS, "");
    let daemon = project.write("plan.toml", "[tasks.a]\nprompt = 'Work.'").serve(&[]);
    daemon.start("r", "plan.toml");
    let agent = ManualAgent::prompted(&project);
    (project, daemon, agent)
}

/// Waits until the task `a` has `N` open requests, and gives their ids.
fn open_ids<const N: usize>(project: &Project) -> [String; N] {
    let mut ids = Vec::new();
    wait_until("the open requests", || {
        let requests = project.task("a")["requests"].take();
        ids = requests.as_array().unwrap().iter().map(|it| it["id"].to_string()).collect();
        ids.len() == N
    });
    ids.try_into().unwrap()
}

fn attention(daemon: &Daemon, count: usize) -> Value {
    let has_all = |it: &Value| it["items"].as_array().unwrap().len() == count;
    daemon.await_result("attention", json!({}), has_all)["items"].take()
}

#[track_caller]
fn assert_answered(agent: &mut ManualAgent, id: &str, option: &str) {
    let frame = agent.receive();
    assert_eq!(frame["id"], id);
    assert_eq!(frame["result"]["outcome"]["optionId"], option);
}

#[test]
fn two_open_requests_are_listed_and_answered_by_id() {
    let (project, mut pty, mut agent) = at_a_terminal();
    agent.request_permission(json!("risky"), execute("deploy production"));
    agent.request_permission(json!("harmless"), execute("touch note"));
    let [risky, harmless] = open_ids(&project);
    for verb in ["approve", "deny"] {
        let refusal = project.orchestrate(&[verb, "r", "a"]).expect(2).says("--request ID");
        refusal
            .says(&format!("request {risky}: execute `deploy production`"))
            .says(&format!("request {harmless}: execute `touch note`"));
    }
    let status = project.orchestrate(&["status", "r"]).expect(0);
    status.says(&format!("`touch note`\n  next: orchestrate approve r a --request {harmless}"));

    project.orchestrate(&["approve", "r", "a", "--request", &harmless]).expect(0);
    assert_answered(&mut agent, "harmless", "yes");
    let again = project.orchestrate(&["approve", "r", "a", "--request", &harmless]);
    again.expect(1).says("no longer asks that").says("deploy production");
    assert_eq!(open_ids::<1>(&project)[0], risky);

    pty.await_text("[y/N]", 1);
    assert_contains(pty.screen(), &format!("(request {risky})"));
    pty.press("n\n");
    assert_answered(&mut agent, "risky", "no");
    agent.succeed();
    pty.finish(0);
}

#[test]
fn the_api_answers_the_request_with_that_text_and_refuses_a_stale_one() {
    let (_project, daemon, mut agent) = in_the_daemon();
    agent.request_permission(json!("risky"), execute("deploy production"));
    agent.request_permission(json!("harmless"), execute("touch note"));
    let items = attention(&daemon, 2);
    let code = |params| daemon.rpc("approve", params).json["error"]["code"].take();
    assert_eq!(code(json!({"task": "a"})), 400);
    let mixed = json!({"task": "a", "request": items[0]["request"], "expect": items[1]["text"]});
    assert_eq!(code(mixed), 409);

    daemon.call("approve", json!({"task": "a", "expect": items[1]["text"]}));
    assert_answered(&mut agent, "harmless", "yes");
    assert_eq!(code(json!({"task": "a", "expect": items[1]["text"]})), 409);
    assert_eq!(code(json!({"task": "a", "request": items[1]["request"]})), 409);
    daemon.call("deny", json!({"task": "a", "request": items[0]["request"]}));
    assert_answered(&mut agent, "risky", "no");
    agent.succeed();
    daemon.await_end("r", "done");
}

#[test]
fn a_request_stays_open_while_others_are_decided_or_cancelled() {
    let (project, daemon, mut agent) = in_the_daemon();
    agent.request_permission(json!("cancelled"), execute("deploy"));
    agent.request_permission(json!("kept"), execute("deploy"));
    let [cancelled, kept] = open_ids(&project);
    agent.send(json!({"method": "$/cancel_request", "params": {"requestId": "cancelled"}}));
    assert_eq!(agent.receive()["id"], "cancelled");
    agent.call("fs/read_text_file", json!({"path": agent.cwd.join("README.md")}));
    assert_eq!(open_ids::<1>(&project)[0], kept);

    project.orchestrate(&["approve", "r", "a", "--request", &cancelled]).expect(1);
    project.orchestrate(&["deny", "r", "a"]).expect(0);
    assert_answered(&mut agent, "kept", "no");
    agent.succeed();
    daemon.await_end("r", "done");
}

#[test]
fn a_command_is_shown_whole_or_denied() {
    let (project, mut pty, mut agent) = at_a_terminal();
    let daemon = project.serve(&[]);
    assert!(!agent.may(execute(&format!("echo {}", "x".repeat(256 << 10)))));
    // This one is too long only once it is spelled out.
    assert!(!agent.may(execute(&format!("echo {}", "\x1b".repeat(64 << 10)))));

    let long = format!("echo {}end", "x".repeat(900));
    let steps: Vec<_> = (1..=20).map(|step| format!("touch step{step}")).collect();
    let command = format!("# note\n{long}\n{}\necho \x1b[2K\rhidden", steps.join("\n"));
    let shown = command.replace('\x1b', "\\u{1b}").replace('\r', "\\r");
    agent.request_permission(json!(1), execute(&command));
    assert_eq!(attention(&daemon, 1)[0]["text"], format!("execute `{shown}`"));
    assert_eq!(project.task("a")["waiting_for"], format!("permission to execute `{shown}`"));
    project.orchestrate(&["status", "r"]).expect(0).says(&shown.replace('\n', "\n  | "));
    pty.await_text("[y/N]", 1);
    assert_contains(pty.screen().replace('\r', ""), &shown);
    pty.press("y\n");
    assert!(agent.is_allowed());
    agent.succeed();
    pty.finish(0);
}

#[test]
fn a_stale_answer_does_not_go_to_the_next_question() {
    let project = Project::new();
    project.plan("[tasks.a]\nprompt = 'Work.'");
    project.script("turn = [{ steps = [{ say = 'BLOCKED: Which port?' }] }]");
    project.run(&[]).expect(3);
    let [first] = open_ids(&project);
    project.orchestrate(&["answer", "r", "a", "--request", &first, "80"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(3);
    let [second] = open_ids(&project);
    project.orchestrate(&["answer", "r", "a", "--request", &first, "80"]).expect(1);
    project.orchestrate(&["answer", "r", "a", "--request", &second, "443"]).expect(0);
}

#[test]
fn a_start_approval_holds_over_a_resume_but_not_over_an_edit() {
    let project = Project::new();
    let plan = |file| format!("[tasks.a]\napprove = true\nrun = '''\ntrue\ntouch {file}\n'''");
    project.plan(&plan("old")).run(&[]).expect(3).says("  | true\n  | touch old");
    let [old] = open_ids(&project);
    project.plan(&plan("new")).run(&[]).expect(3);
    let [new] = open_ids(&project);
    project.orchestrate(&["approve", "r", "a", "--request", &old]).expect(1).says("touch new");
    project.orchestrate(&["resume", "r"]).expect(3);
    project.orchestrate(&["approve", "r", "a", "--request", &new]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "new"]);
}

#[test]
fn each_round_of_a_review_has_its_own_id() {
    let (project, daemon) = served("[tasks.a]\nprompt = 'Work.'\nreview = 'user'");
    daemon.start("r", "plan.toml");
    let [first] = open_ids(&project);
    project.orchestrate(&["deny", "r", "a", "--request", &first, "More."]).expect(0);
    let [second] = open_ids(&project);
    project.orchestrate(&["approve", "r", "a", "--request", &first]).expect(1);
    project.orchestrate(&["approve", "r", "a", "--request", &second]).expect(0);
    daemon.await_end("r", "done");
}
