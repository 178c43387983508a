//! Our frames against the published ACP schema. Every run of a `Rig` is held to it as well.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::component;
use crate::support::*;

/// Checks every frame that the run `r` sent, and gives the definitions that they met.
pub fn validate_run(project: &Project) -> BTreeSet<String> {
    let status = project.status();
    let tasks = status["tasks"].as_array().unwrap().iter().filter(|task| !task["agent"].is_null());
    let transcript = |task: &Value| {
        let task = task["id"].as_str().unwrap();
        project.orchestrate(&["logs", "r", task, "--transcript"]).expect(0).stdout
    };
    let output = validate(project, &tasks.map(transcript).collect::<String>()).expect(0);
    assert_contains(&output.stdout, "InitializeRequest");
    output.stdout.lines().map(str::to_owned).collect()
}

fn validate(project: &Project, transcript: &str) -> Output {
    component("node_modules/ajv");
    project.beside("transcript.jsonl", transcript);
    let mut node = project.command("node");
    project.spawn(node.arg(component("validate.mjs")).arg("../transcript.jsonl")).finish()
}

#[test]
fn every_kind_of_frame_that_we_send_is_valid() {
    let project = Project::new();
    project.agents(&format!(
        "[agents.plain]\ncommand = 'python3'\nargs = [{:?}]\nmode = 'b'\n\
         [permissions]\nallow = 'execute'\ndeny = 'execute:rm *'",
        component("plain_agent.py")
    ));
    project.plan(
        "[tasks]
        calls = { agent = 'scripted', prompt = 'Call.' }
        hangs = { agent = 'scripted', prompt = 'Hang.', idle_timeout = '2s', retries = 5 }
        dies = { agent = 'scripted', prompt = 'Die.' }
        loads = { agent = 'plain', prompt = 'Load.' }",
    );
    project.script(
        r#"
        [[turn]]
        when = "not accepted"
        steps = [{ write = "{task}.txt", text = "x" }]
        [[turn]]
        task = "hangs"
        steps = [{ sleep = 600 }]
        [[turn]]
        task = "dies"
        steps = [{ exit = 1 }]
        [[turn]]
        steps = [
            { run = "echo hello" },
            { run = "rm README.md" },
            { read = "README.md" },
            { write = "calls.txt", text = "x" },
            { call = "session/request_permission", params = { toolCall = { toolCallId = "x" }, options = [] } },
            { read = "missing.txt" },
            { call = "fs/read_text_file", params = { path = "relative.txt" } },
            { call = "terminal/create", params = { command = "rm README.md" } },
            { call = "no/such_method", params = {} },
        ]
        "#,
    );
    project.run(&[]).expect(0);

    let requests = "Initialize Authenticate NewSession LoadSession ResumeSession CloseSession \
        SetSessionMode SetSessionTitle Prompt";
    let responses = "RequestPermission ReadTextFile WriteTextFile CreateTerminal TerminalOutput \
        WaitForTerminalExit KillTerminal ReleaseTerminal";
    let mut expected = BTreeSet::from(["CancelNotification".to_owned(), "Error".to_owned()]);
    expected.extend(requests.split(' ').map(|name| format!("{name}Request")));
    expected.extend(responses.split(' ').map(|name| format!("{name}Response")));
    assert_eq!(validate_run(&project), expected);

    let frames = project.frames("calls", "out");
    let codes: Vec<_> = frames.iter().filter_map(|frame| frame["error"]["code"].as_i64()).collect();
    assert_eq!(codes, [-32002, -32602, -32603, -32601]);
}

#[test]
fn a_session_works_though_its_title_gets_no_answer() {
    let project = Project::new();
    project.agents(&format!(
        "[agents.plain]\ncommand = 'python3'\nargs = [{:?}, '--ignore-titles']\n\
         [permissions]\nallow = 'execute'",
        component("plain_agent.py")
    ));
    project.plan("tasks.t = { agent = 'plain', prompt = 'Load.' }");
    project.run(&[]).expect(0);
    let frames = project.frames("t", "out");
    let count = |method: &str| frames.iter().filter(|frame| frame["method"] == method).count();
    assert_eq!(count("session/set_title"), 1);
}

#[test]
fn the_validator_rejects_bad_frames() {
    let project = Project::new();
    let asked = json!({"dir": "in", "msg": {"id": 0, "method": "fs/read_text_file"}});
    let verdict = |mut frame: Value| {
        frame["jsonrpc"] = json!("2.0");
        validate(&project, &format!("{asked}\n{}", json!({"dir": "out", "msg": frame})))
    };
    verdict(json!({"id": 0, "result": {"content": ""}})).expect(0).says("ReadTextFileResponse");
    for frame in [
        json!({"id": 0, "result": {"terminalId": "the answer to another method"}}),
        json!({"id": 1, "result": {"content": "never asked for"}}),
        json!({"id": 0, "error": {"message": "no code"}}),
        json!({"id": 1, "method": "session/new", "params": {"cwd": "/"}}),
        json!({"id": 1, "method": "session/close", "params": {"sessionId": "s", "extra": 1}}),
        json!({"id": 1, "method": "session/set_title", "params": {"sessionId": "s"}}),
        json!({"id": 1, "method": "session/cancel", "params": {"sessionId": "s"}}),
    ] {
        verdict(frame).expect(1).says("bad frame");
    }
}
