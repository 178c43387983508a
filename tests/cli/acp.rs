//! Our duties as an ACP client, and how seats are shared.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::manual_agent::*;
use crate::support::*;

fn cost(usd: f64) -> Value {
    let cost = json!({"amount": usd, "currency": "USD"});
    json!({"sessionUpdate": "usage_update", "used": 900, "size": 1000, "cost": cost})
}

fn select(id: &str, category: &str, values: &[&str]) -> Value {
    let options: Vec<_> = values.iter().map(|it| json!({"value": it, "name": it})).collect();
    json!({"id": id, "name": id, "category": category, "type": "select",
        "currentValue": values[0], "options": options})
}

fn summary_of_a(project: &Project) -> String {
    project.inbox("orchestrator").last().unwrap()["body"].as_str().unwrap().into()
}

#[test]
fn the_handshake_says_what_the_specification_requires() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    let hello = agent.greet(json!({}));
    assert_eq!(hello["protocolVersion"], 1);
    let offered = &hello["clientCapabilities"];
    assert_eq!(offered["fs"], json!({"readTextFile": true, "writeTextFile": true}));
    assert_eq!(offered["terminal"], true);

    let session = agent.open_session(json!({}));
    assert_eq!(session["_meta"]["orchestrate"], json!({"run": "r", "task": "a"}));
    assert!(session["mcpServers"].is_array() && session["additionalDirectories"].is_null());
    assert!(agent.cwd.starts_with(project.home.join("orchestrate-worktrees")));
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
    let sent: Vec<_> = project.frames("a", "out").iter().map(|it| it["method"].clone()).collect();
    assert_eq!(sent, ["initialize", "session/new", "session/prompt"]);
    assert_eq!(project.frames("a", "in").len(), 4);
}

#[test]
fn another_protocol_version_is_refused_by_name() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({"protocolVersion": 2}));
    run.finish().expect(1).says("version 2");
    assert_eq!(project.note(&format!("{}.in", agent.pid)).len(), 1);
}

#[test]
fn we_authenticate_when_asked_and_never_by_a_terminal_method() {
    let terminal = json!({"id": "tui", "name": "Log in", "type": "terminal"});
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({"authMethods": [terminal]}));
    agent.refuse("session/new", -32000, "Authentication required");
    run.finish().expect(3).says("login");

    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 1);
    agent.greet(json!({"authMethods": [terminal, {"id": "key", "name": "Key"}]}));
    agent.refuse("session/new", -32000, "Authentication required");
    assert_eq!(agent.serve("authenticate", json!({}))["methodId"], "key");
    agent.open_session(json!({}));
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.task("a")["attempts"], 1);
}

#[test]
fn config_options_are_preferred_to_modes_and_each_reply_replaces_them() {
    let project = manual_project("model = 'large'\nmode = 'ask'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    let grouped = json!({"id": "llm", "name": "Model", "category": "model", "type": "select",
        "currentValue": "small",
        "options": [{"group": "g", "name": "G", "options": [{"value": "large", "name": "L"}]}]});
    agent.open_session(json!({
        "configOptions": [{"id": "x", "type": "slider", "category": "mode"}, grouped,
            select("style", "mode", &["auto"])],
        "modes": {"currentModeId": "auto", "availableModes": [{"id": "ask", "name": "Ask"}]},
    }));
    let options = json!({"configOptions": [select("style", "mode", &["auto", "ask"])]});
    for (id, value) in [("llm", "large"), ("style", "ask")] {
        let set = agent.serve("session/set_config_option", options.clone());
        assert_eq!(set, json!({"sessionId": agent.session, "configId": id, "value": value}));
    }
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn without_config_options_the_mode_is_set_by_set_mode() {
    let project = manual_project("mode = 'ask'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    let modes = json!([{"id": "auto", "name": "Auto"}, {"id": "ask", "name": "Ask"}]);
    agent.open_session(json!({"modes": {"currentModeId": "auto", "availableModes": modes}}));
    assert_eq!(agent.serve("session/set_mode", Value::Null)["modeId"], "ask");
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn a_model_that_is_not_offered_fails_before_any_prompt() {
    let project = manual_project("model = 'huge'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    agent.open_session(json!({"configOptions": [select("llm", "model", &["small", "large"])]}));
    run.finish().expect(1).says("huge").says("small, large");
    assert!(project.prompts("a").is_empty());
}

#[test]
fn a_full_model_id_is_tried_and_the_effort_is_chosen_among_that_models_levels() {
    let project = manual_project("model = 'large-2026'\neffort = 'high'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    agent.open_session(json!({"configOptions": [select("llm", "model", &["small", "large"])]}));
    let options = json!({"configOptions": [select("depth", "thought_level", &["low", "high"])]});
    for (id, value) in [("llm", "large-2026"), ("depth", "high")] {
        let set = agent.serve("session/set_config_option", options.clone());
        assert_eq!(set, json!({"sessionId": agent.session, "configId": id, "value": value}));
    }
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn an_agent_that_refuses_mcp_servers_gets_the_teams_commands_in_its_brief() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    let id = agent.expect("session/new")["id"].clone();
    agent.send(
        json!({"id": id, "error": {"code": -32603, "message": "No per-session MCP servers"}}),
    );
    assert_eq!(agent.open_session(json!({}))["mcpServers"], json!([]));
    let brief = agent.prompt();
    assert!(
        brief.contains("`orchestrate chat post TEXT`") && !brief.contains("chat_post"),
        "{brief}"
    );
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn an_mcp_server_that_the_agent_cannot_use_fails_the_task_before_any_prompt() {
    let project = manual_project("mcp = 'docs'\n[mcp.docs]\nurl = 'https://docs.example/mcp'", "");
    let run = project.start(&[]);
    ManualAgent::attach(&project, 0).greet(json!({}));
    run.finish().expect(1).says("take `docs` out of its `mcp`");
}

#[test]
fn ids_come_back_unchanged_and_what_is_unknown_does_no_harm() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    agent.send(json!({"method": "_vendor/notice"}));
    agent.send(json!({"id": 999, "result": {"stopReason": "refusal"}}));
    agent.update(json!({"sessionUpdate": "hologram"}));
    agent.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": "never-announced"}));
    agent.update(json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "image"}}));
    agent.update(json!(7));
    let ours = agent.prompt_id.clone();
    for id in [json!(0), ours.clone(), ours, json!("a-b"), json!(i64::MIN), Value::Null] {
        agent.request(id.clone(), "_vendor/ask", json!({}));
        let response = agent.receive();
        assert_eq!((response.get("id"), &response["error"]["code"]), (Some(&id), &json!(-32601)));
    }
    assert_eq!(agent.call("elicitation/create", json!({}))["error"]["code"], -32601);
    assert_eq!(agent.call("fs/read_text_file", json!({"path": 1}))["error"]["code"], -32602);
    let foreign = json!({"sessionId": "other", "path": agent.cwd.join("README.md")});
    assert!(agent.call("fs/read_text_file", foreign)["error"].is_object());
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.task("a")["attempts"], 1);
}

#[test]
fn noise_is_skipped_and_a_frame_glued_to_it_is_recovered() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.print(b"Welcome!\n\n\xff\xfe\n{\"level\":\"info\",\"id\":1,\"result\":{}}\n[1]\n{\"js\n");
    agent.print(b"\x1b]0;agent\x07\x1b[2K");
    agent.greet(json!({}));
    agent.print(b"loading {config}... ");
    agent.open_session(json!({}));
    agent.prompt();
    agent.succeed();
    run.finish().expect(0);
    project.orchestrate(&["logs", "r", "a", "--transcript"]).says("Welcome!");
}

#[test]
fn a_full_stderr_blocks_nothing_and_its_end_explains_a_death() {
    let project = Project::new();
    project.plan("tasks.a = { prompt = 'p', retries = 0 }").script(
        "[[turn]]
        steps = [{ shell = 'dd if=/dev/zero bs=1024 count=2048; echo; echo last words' }, { exit = 7 }]",
    );
    project.run(&[]).expect(1).says("last words");
    let error = project.task("a")["error"].to_string();
    assert!(error.len() < 20_000 && error.contains("exit status 7"), "{error}");
}

#[test]
fn a_line_of_30_mb_is_read_and_one_above_64_mib_is_a_named_error() {
    let project = manual_project("", "retries = 0");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let padding = "x".repeat(30_000_000);
    let frame = format!(r#"{{"jsonrpc":"2.0","id":"big","method":"_m","params":"{padding}"}}"#);
    agent.print((frame + "\n").as_bytes());
    assert_eq!(agent.receive()["id"], "big");
    agent.print(&vec![b'x'; 65 << 20]);
    run.finish().expect(1).says("64 MiB");
}

#[test]
fn updates_before_the_prompt_and_after_its_answer_are_heard() {
    let project = manual_project("", "verify = 'until [ -e \"$NOTES/go\" ]; do sleep 0.05; done'");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({}));
    agent.say("A banner.");
    agent.open_session(json!({}));
    agent.prompt();
    agent.write("work.txt", "");
    // In one write, so that the test depends on no timing.
    let update = json!({"sessionUpdate": "agent_message_chunk",
        "content": {"type": "text", "text": "A late reply."}});
    let late = json!({"jsonrpc": "2.0", "method": "session/update",
        "params": {"sessionId": agent.session, "update": update}});
    let end =
        json!({"jsonrpc": "2.0", "id": agent.prompt_id, "result": {"stopReason": "end_turn"}});
    agent.print(format!("{end}\n{late}\n").as_bytes());

    agent.update(cost(0.5));
    let write = json!({"path": agent.cwd.join("late.txt"), "content": ""});
    assert!(agent.call("fs/write_text_file", write)["error"].is_object());
    project.leave_note("go");
    run.finish().expect(0);
    let summary = summary_of_a(&project);
    assert!(summary.contains("A late reply.") && !summary.contains("banner"), "{summary}");
    assert_eq!(project.task("a")["cost_usd"], 0.5);
    assert_eq!(project.landed_files(), ["README.md", "work.txt"]);
}

#[test]
fn after_a_cancel_requests_are_cancelled_and_end_turn_is_no_success() {
    let project = manual_project("[permissions]\nallow = 'execute'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let terminal = agent.call("terminal/create", json!({"command": "sleep 600"}))["result"].take();
    agent.request(json!("withdrawn"), "terminal/wait_for_exit", terminal.clone());
    agent.send(json!({"method": "$/cancel_request", "params": {"requestId": "withdrawn"}}));
    assert_eq!(agent.receive()["error"]["code"], -32800);
    agent.request(json!("open"), "terminal/wait_for_exit", terminal.clone());
    agent.call("terminal/output", terminal);
    agent.write("partial.txt", "half");

    run.signal(Signal::INT);
    let cancel = agent.expect("session/cancel");
    assert_eq!((cancel.get("id"), &cancel["params"]["sessionId"]), (None, &json!(agent.session)));
    assert_eq!(agent.receive()["id"], "open");
    agent.request_permission(json!(1), execute("true"));
    assert_eq!(agent.receive()["result"], json!({"outcome": {"outcome": "cancelled"}}));
    agent.stop("end_turn");
    run.finish().expect(130);
    assert_eq!(project.landed_files(), ["README.md"]);
    let work = project.task("a")["ref"].take();
    assert_eq!(project.git(&["show", &format!("{}:partial.txt", work.as_str().unwrap())]), "half");
}

#[test]
fn tokens_add_up_over_turns_but_a_session_s_cost_is_cumulative() {
    let project = manual_project("", "outputs = 'work.txt'");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    agent.update(cost(0.1));
    agent.update(cost(0.25));
    agent.end_turn(json!({"stopReason": "end_turn", "usage": {"totalTokens": 100}}));
    agent.prompt();
    agent.update(cost(0.75));
    agent.write("work.txt", "");
    let usage = json!({"inputTokens": 15, "outputTokens": 5});
    agent.end_turn(json!({"stopReason": "end_turn", "usage": usage}));
    run.finish().expect(0).says("$0.75");
    let task = project.task("a");
    assert_eq!((&task["tokens"], &task["cost_usd"]), (&json!(120), &json!(0.75)));
}

#[test]
fn the_size_of_the_context_is_not_spend_and_unknown_usage_is_null() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let mut in_euros = cost(2.0);
    in_euros["cost"]["currency"] = json!("EUR");
    agent.update(in_euros);
    agent.succeed();
    assert!(!run.finish().expect(0).text().contains('$'));
    let task = project.task("a");
    assert_eq!([task.get("tokens"), task.get("cost_usd")], [Some(&Value::Null); 2]);
}

/// Kills the agent in its first turn, and greets the next process with these capabilities.
fn after_a_crash(capabilities: Value) -> (Project, Running, ManualAgent) {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut first = ManualAgent::attach(&project, 0);
    first.greet(json!({"agentCapabilities": capabilities}));
    first.open_session(json!({}));
    first.prompt();
    first.write("partial.txt", "half");
    first.update(cost(1.0));
    first.call("_sync", json!({}));
    signal(first.pid, Signal::KILL);
    let mut second = ManualAgent::attach(&project, 1);
    second.greet(json!({"agentCapabilities": capabilities}));
    (project, run, second)
}

#[test]
fn a_loaded_session_s_history_is_neither_a_reply_nor_new_spend() {
    let (project, run, mut agent) = after_a_crash(json!({"loadSession": true}));
    let load = agent.expect("session/load");
    agent.session = "session-0".into();
    assert_eq!(load["params"]["sessionId"], agent.session);
    assert!(load["params"]["mcpServers"].is_array());
    agent.cwd = load["params"]["cwd"].as_str().unwrap().into();
    agent.say("BLOCKED: an old question");
    agent.update(cost(1.0));
    agent.send(json!({"id": load["id"], "result": null}));
    agent.prompt();
    agent.update(cost(1.5));
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.landed("partial.txt"), "half");
    assert_eq!(project.task("a")["cost_usd"], 1.5);
}

#[test]
fn a_session_that_cannot_be_restored_is_replaced_and_briefed_again() {
    for (capabilities, tried) in [
        (json!({}), None),
        (json!({"loadSession": true}), Some("session/load")),
        (
            json!({"loadSession": true, "sessionCapabilities": {"resume": {}}}),
            Some("session/resume"),
        ),
    ] {
        let (project, run, mut agent) = after_a_crash(capabilities);
        if let Some(method) = tried {
            agent.refuse(method, -32002, "Resource not found");
        }
        agent.open_session(json!({}));
        let prompt = agent.prompt();
        assert!(prompt.contains("Do it.") && prompt.contains("partial.txt"), "{prompt}");
        agent.update(cost(1.5));
        agent.succeed();
        run.finish().expect(0);
        assert_eq!(project.landed("partial.txt"), "half");
        assert_eq!(project.task("a")["cost_usd"], 2.5);
    }
}

#[test]
fn a_seat_is_reused_with_a_new_session_and_the_branch_s_files() {
    let project =
        manual_project("", "verify = 'touch litter'\n[tasks.b]\nprompt = 'p'\nneeds = 'a'");
    let run = project.start(&[]);
    let mut agent = ManualAgent::attach(&project, 0);
    agent.greet(json!({"agentCapabilities": {"sessionCapabilities": {"close": {}}}}));
    let mut worktrees = Vec::new();
    for task in ["a", "b"] {
        agent.session = format!("session-of-{task}");
        assert_eq!(agent.open_session(json!({}))["_meta"]["orchestrate"]["task"], task);
        agent.prompt();
        assert_eq!(agent.cwd.join("work.txt").exists(), task == "b");
        assert!(!agent.cwd.join("litter").exists());
        worktrees.push(agent.cwd.clone());
        agent.update(cost(1.0));
        agent.succeed();
        assert_eq!(agent.serve("session/close", json!({}))["sessionId"], agent.session);
    }
    run.finish().expect(0);
    assert_eq!((project.note("agent_pids").len(), &worktrees[0]), (1, &worktrees[1]));
    assert_eq!(project.status()["cost_usd"], 2.0);
    assert_eq!(project.processes(), []);
}

#[test]
fn seats_and_jobs_set_how_many_tasks_work_at_once() {
    for (agent_keys, jobs, most) in [("seats = 2", "4", 2), ("", "2", 2), ("seats = 3", "1", 1)] {
        let project = Project::new();
        project
            .agents(agent_keys)
            .plan("defaults.prompt = 'p'\ntasks = { a = {}, b = {}, c = {} }");
        project.script(
            r#"[[turn]]
            steps = [{ shell = '''echo $PPID >> "$NOTES/agents"; touch {task}
                until [ -e "$NOTES/go" ]; do sleep 0.05; done''' }]"#,
        );
        let run = project.start(&["-j", jobs, "--json"]);
        wait_until("the seats to fill", || project.note("agents").len() >= most);
        project.leave_note("go");
        let mut working = 0;
        for event in json_lines(&run.finish().expect(0).stdout) {
            working += usize::from(event["type"] == "task_started");
            working -= usize::from(event["type"] == "task_checked");
            assert!(working <= most, "{agent_keys} -j {jobs}");
        }
        let processes: std::collections::HashSet<_> = project.note("agents").into_iter().collect();
        assert_eq!(processes.len(), most);
    }
}
