//! Real agents that talk, through our MCP server and through their prompts.

use serde_json::Value;

use crate::rig::*;
use crate::support::*;

on_each_wrapper![
    a_send_changes_what_lands,
    send_now_cuts_a_turn_short_and_keeps_its_work,
    our_tools_work_in_each_session_of_a_process,
    a_finished_task_is_asked_and_followed_up_in_its_session,
];

/// What tools have returned, as the model behind `agent` was last shown it.
fn tool_results(rig: &Rig, agent: &str) -> String {
    let history = if agent == "claude" { "messages" } else { "input" };
    let last = rig.model_requests().into_iter().rfind(|body| body[history].is_array()).unwrap();
    let items = last[history].as_array().unwrap().iter();
    let parts = items.flat_map(|it| it["content"].as_array().into_iter().flatten().chain([it]));
    let is_result = |part: &&Value| {
        part["type"].as_str().is_some_and(|it| it == "tool_result" || it.ends_with("_call_output"))
    };
    parts.filter(is_result).map(Value::to_string).collect()
}

#[test]
fn claude_sends_mail_that_codex_receives_and_answers() {
    let rig = Rig::new();
    rig.plan(
        r#"
        [tasks.asker]
        agent = "claude"
        prompt = '''
        Ask.
        @model await listening
        @model mcp mail_send {"to": "expert", "body": "Which port?"}
        @model signal asked
        @model await answered
        @model mcp mail_check {"unread": true}
        @model write asker.txt x'''

        [tasks.expert]
        agent = "codex"
        prompt = '''
        Answer.
        @model signal listening
        @model await asked
        @model mcp mail_check {"unread": true}
        @model mcp mail_send {"to": "asker", "type": "handoff", "body": "Port 8080."}
        @model signal answered
        @model write expert.txt x'''
        "#,
    );
    let output = rig.run(&[]).expect(0);
    assert_eq!(denials(&output), [""; 0]);
    assert_contains(tool_results(&rig, "codex"), "Which port?");
    assert_contains(tool_results(&rig, "claude"), "Port 8080.");
    let posted = output.events("mail_posted");
    let delivered = output.events("mail_delivered");
    assert_eq!((posted.len(), delivered.len()), (2, 2));
    for (number, names) in [["asker", "expert"], ["expert", "asker"]].into_iter().enumerate() {
        let message = &posted[number]["message"];
        let delivery = &delivered[number];
        assert_eq!([&message["from"], &delivery["task"]], names);
        assert_eq!(delivery["ids"][0], message["id"]);
        assert_eq!(delivery["tool"], "mail_check");
    }
    rig.orchestrate(&["mail", "summary", "--json"]).expect(0).says("\"open_queries\":[]");
    rig.orchestrate(&["transcript", "asker", "--search", "8080"]).expect(0).says("output");
}

#[test]
fn claudes_shell_speaks_as_its_task() {
    let rig = Rig::new();
    rig.one_task("claude", "@model run orchestrate chat post Hello > a.txt", "").run(&[]).expect(0);
    assert_contains(rig.landed("a.txt"), "t: Hello");
}

#[test]
fn codexs_shell_is_told_to_use_the_tools() {
    let rig = Rig::new();
    // Its login shell may set a `PATH` of its own.
    let prompt = format!("@model run '{BINARY}' chat post Hello > a.txt 2>&1; true");
    rig.one_task("codex", &prompt, "").run(&[]).expect(0);
    assert_contains(rig.landed("a.txt"), "use the tools of the MCP server");
}

fn held(rig: &Rig, agent: &str) -> Running {
    let prompt = "@model write a.txt bcrypt\n@model signal held\n@model await go";
    let running = rig.one_task(agent, prompt, "retries = 0").start(&[]);
    rig.await_note("held");
    running
}

fn a_send_changes_what_lands(agent: &str) {
    let rig = Rig::new();
    let running = held(&rig, agent);
    rig.orchestrate(&["capture", "t"]).expect(0).says("is running").says("tool");
    rig.orchestrate(&["send", "t", "@model run echo argon2 > a.txt"]).expect(0);
    rig.leave_note("go");
    rig.finish(running).expect(0);
    assert_eq!(rig.landed("a.txt"), "argon2");
    rig.assert_one_session("t", 2);
}

fn send_now_cuts_a_turn_short_and_keeps_its_work(agent: &str) {
    let rig = Rig::new();
    let running = held(&rig, agent);
    let text = "@model run cp a.txt b.txt\n@model say Copied.";
    assert_eq!(
        rig.orchestrate(&["send", "t", text, "--now", "--wait"]).expect(0).stdout,
        "Copied.\n"
    );
    rig.finish(running).expect(0);
    assert_eq!(rig.landed("b.txt"), "bcrypt");
    rig.assert_one_session("t", 2);
}

fn our_tools_work_in_each_session_of_a_process(agent: &str) {
    let rig = Rig::new();
    let prompt = r#"'''
        @model mcp chat_post {"text": "Hello"}
        @model mcp receipt {"summary": "Filed by a tool"}
        @model run echo x >> a.txt'''"#;
    rig.plan(&format!(
        "defaults.agent = '{agent}'
        tasks.a = {{ prompt = {prompt} }}
        tasks.b = {{ prompt = {prompt}, needs = 'a' }}"
    ));
    let posted = rig.run(&[]).expect(0).events("mail_posted");
    assert_eq!(posted.iter().map(|it| &it["message"]["from"]).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(rig.calls("b", "initialize").len(), 0);
    assert_contains(rig.git(&["log", "-1", "orchestrate/r"]), "Filed by a tool");
}

fn a_finished_task_is_asked_and_followed_up_in_its_session(agent: &str) {
    let rig = Rig::new();
    rig.one_task(agent, "@model write a.txt a\n@model say I chose argon2.", "").run(&[]).expect(0);
    let remembers = || assert_contains(rig.model_requests().pop().unwrap(), "@model say I chose");
    let asking =
        rig.launch(&["ask", "@model write b.txt b\n@model say For safety.", "--wake", "t"]);
    assert_eq!(asking.finish().expect(0).stdout, "For safety.\n");
    remembers();
    assert_eq!(rig.processes(), []);

    rig.orchestrate(&["send", "t", "@model run cp a.txt c.txt", "--follow-up"]).expect(0);
    rig.finish(rig.launch(&["resume", "r"])).expect(0);
    remembers();
    assert_eq!(rig.landed_files(), ["README.md", "a.txt", "c.txt"]);
    assert_eq!(rig.calls("t", "session/new").len(), 1);
}
