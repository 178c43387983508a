//! Our answers to file, terminal and permission requests, and what an agent's text may reach.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::manual_agent::*;
use crate::pty::Pty;
use crate::support::*;

const QUESTION: &str = "[y/N]";
const ANY_COMMAND: &str = "[permissions]\nallow = 'execute'";

fn read(agent: &mut ManualAgent, path: impl AsRef<Path>) -> Value {
    agent.call("fs/read_text_file", json!({"path": agent.cwd.join(path)}))
}

fn write(agent: &mut ManualAgent, path: impl AsRef<Path>, content: &str) -> Value {
    agent.call("fs/write_text_file", json!({"path": agent.cwd.join(path), "content": content}))
}

fn on_file(kind: &str, path: impl AsRef<Path>) -> Value {
    json!({"kind": kind, "title": kind, "locations": [{"path": path.as_ref()}]})
}

/// Runs a command to its end, and gives the answer to `terminal/output`.
fn run_in_terminal(agent: &mut ManualAgent, params: Value) -> Value {
    let terminal = agent.call("terminal/create", params)["result"].take();
    let exit = agent.call("terminal/wait_for_exit", terminal.clone())["result"].take();
    let output = agent.call("terminal/output", terminal.clone())["result"].take();
    assert_eq!(output["exitStatus"], exit);
    assert_eq!(agent.call("terminal/release", terminal)["result"], json!({}));
    output
}

/// Every file beneath `folder` that holds `text`.
fn files_with(folder: &Path, text: &str) -> Vec<String> {
    let search = |entry: fs::DirEntry| match fs::read(entry.path()) {
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains(text) => {
            vec![entry.path().display().to_string()]
        }
        Ok(_) => Vec::new(),
        Err(_) => files_with(&entry.path(), text),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(search).collect()
}

#[test]
fn files_are_read_by_line_and_written_with_their_folders() {
    let project = manual_project("", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let missing = read(&mut agent, "new/dir/é.txt")["error"].take();
    assert_eq!(missing["code"], -32002);
    assert!(missing["message"].as_str().unwrap().starts_with("Resource not found"));
    assert_eq!(write(&mut agent, "new/dir/é.txt", "one\r\ntwo\nthree")["result"], json!({}));
    for (mut params, content) in [
        (json!({}), "one\r\ntwo\nthree"),
        (json!({"line": 0, "limit": 1}), "one\r\n"),
        (json!({"line": 2, "limit": 1}), "two\n"),
        (json!({"line": 2, "limit": null}), "two\nthree"),
        (json!({"limit": 0}), ""),
        (json!({"line": u32::MAX}), ""),
    ] {
        params["path"] = json!(agent.cwd.join("new/dir/é.txt"));
        assert_eq!(agent.call("fs/read_text_file", params)["result"]["content"], content);
    }
    let relative = agent.call("fs/read_text_file", json!({"path": "README.md"}));
    assert_eq!(relative["error"]["code"], -32602);
    write(&mut agent, "README.md", "A");
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.landed("README.md"), "A");
}

#[test]
fn no_rule_lets_a_write_out_of_its_scope_or_into_a_special_file() {
    let permissions = "[permissions]\nallow = ['edit', 'read']\notherwise = 'allow'";
    let project = manual_project(permissions, "writes = ['src', 'work.txt']\nprotect = 'src/kept'");
    let run = project.start(&["--json"]);
    let mut agent = ManualAgent::prompted(&project);
    let src = agent.cwd.join("src");
    fs::create_dir(&src).unwrap();
    symlink(&project.repo, src.join("out")).unwrap();
    symlink(project.repo.join("new"), src.join("dangling")).unwrap();
    symlink("kept", src.join("alias")).unwrap();
    symlink("loop", src.join("loop")).unwrap();
    let checkout = project.repo.join("README.md");
    let refused = [
        checkout.to_str().unwrap(),
        "../beside",
        "src/missing/../../../beside",
        "src/out/README.md",
        "src/dangling",
        "src/loop",
        ".git",
        "src/.git/config",
        "src/.GIT/config",
        "src/kept",
        "src/alias",
        "README.md",
    ];
    for path in refused {
        assert!(!agent.may(on_file("edit", agent.cwd.join(path))), "{path}");
        let error = write(&mut agent, path, "changed")["error"].take();
        assert!(error["code"].is_i64() && error["code"] != -32000, "{path}: {error}");
    }
    project.spawn(project.command("mkfifo").arg(src.join("pipe"))).finish().expect(0);
    for path in ["src/pipe", "src"] {
        assert!(read(&mut agent, path)["error"].is_object());
        assert!(write(&mut agent, path, "")["error"].is_object());
    }
    fs::remove_dir_all(src).unwrap();
    agent.succeed();
    let decisions = run.finish().expect(0).events("permission_decided");
    assert_eq!(decisions.iter().filter(|it| it["allowed"] == false).count(), 2 * refused.len());
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_worktree_behind_a_link_is_the_same_by_either_name() {
    let project = manual_project("", "");
    fs::create_dir(project.top.join("elsewhere")).unwrap();
    symlink(project.top.join("elsewhere"), project.home.join("orchestrate-worktrees")).unwrap();
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let real = agent.cwd.canonicalize().unwrap();
    let beneath = real.strip_prefix(project.top.join("elsewhere")).unwrap();
    write(&mut agent, project.home.join("orchestrate-worktrees").join(beneath).join("by-link"), "");
    write(&mut agent, real.join("direct"), "");
    agent.stop("end_turn");
    run.finish().expect(0);
    assert_eq!(project.landed_files(), ["README.md", "by-link", "direct"]);
}

#[test]
fn a_terminal_takes_arguments_or_a_shell_line_and_keeps_the_end_of_the_output() {
    let project = manual_project(ANY_COMMAND, "");
    project.commit("sub/file", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let env = json!([{"name": "WORD", "value": "a b"}]);
    for (params, output, truncated, code) in [
        (json!({"command": "echo a | cat; echo b >&2; exit 3"}), "a\nb\n", false, 3),
        (json!({"command": "echo", "args": ["$HOME;", "a  b"]}), "$HOME; a  b\n", false, 0),
        (json!({"command": "echo $WORD $ORCHESTRATE_TASK", "env": env}), "a b a\n", false, 0),
        (json!({"command": "ls", "cwd": agent.cwd.join("sub")}), "file\n", false, 0),
        (json!({"command": "cat"}), "", false, 0),
        (json!({"command": "printf 日本語", "outputByteLimit": 7}), "本語", true, 0),
        (json!({"command": "printf 日本語", "outputByteLimit": 9}), "日本語", false, 0),
        (json!({"command": "echo a", "outputByteLimit": 0}), "", true, 0),
    ] {
        let result = run_in_terminal(&mut agent, params.clone());
        let seen = json!([result["output"], result["truncated"], result["exitStatus"]["exitCode"]]);
        assert_eq!(seen, json!([output, truncated, code]), "{params}");
    }
    for params in [
        json!({"command": "no-such-program", "args": ["a"]}),
        json!({"command": "true", "cwd": agent.cwd.join("missing")}),
    ] {
        if let Some(terminal) = agent.call("terminal/create", params).get("result") {
            let exit = agent.call("terminal/wait_for_exit", terminal.clone());
            assert_ne!(exit["result"]["exitCode"], 0);
        }
    }
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn a_killed_terminal_stays_valid_until_it_is_released() {
    let project = manual_project(ANY_COMMAND, "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let sleeper = json!({"command": "echo ready; exec sleep 600"});
    let terminal = agent.call("terminal/create", sleeper.clone())["result"].take();
    agent.request(json!("wait"), "terminal/wait_for_exit", terminal.clone());
    wait_until("the output", || {
        let result = agent.call("terminal/output", terminal.clone())["result"].take();
        assert!(result["exitStatus"].is_null());
        result["output"] == "ready\n"
    });
    agent.request(json!("kill"), "terminal/kill", terminal.clone());
    let answers = [agent.receive(), agent.receive()];
    let exit = &answers.iter().find(|answer| answer["id"] == "wait").unwrap()["result"];
    assert!(exit["signal"].is_string() && exit["exitCode"].is_null(), "{exit}");
    assert_eq!(agent.call("terminal/output", terminal.clone())["result"]["output"], "ready\n");
    agent.call("terminal/release", terminal.clone());
    for method in ["terminal/output", "terminal/wait_for_exit", "terminal/kill"] {
        assert_eq!(agent.call(method, terminal.clone())["error"]["code"], -32002);
    }
    agent.call("terminal/create", sleeper);
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.processes(), []);
}

#[test]
fn the_first_matching_layer_decides_and_each_decision_is_an_event() {
    let project = manual_project(
        "sandbox = 'off'
        [permissions]
        allow = ['execute:git *', 'execute:npm *', 'fetch:https://docs.example/*', 'mcp:wiki/*']
        ask = ['execute:npm install*', 'execute:git push*']
        deny = ['execute:git push*', 'read:**/.env']",
        "verify = 'test -f work.txt'\n[permissions]\ndeny = 'execute:git gc'",
    );
    let run = project.start(&["--json"]);
    let mut agent = ManualAgent::prompted(&project);
    let fetch = |url| json!({"kind": "fetch", "rawInput": {"url": url}});
    let cases = [
        (execute("git status"), true, "allow rule"),
        (execute("git status && npm test"), true, "allow rule"),
        (execute("git push origin"), false, "deny rule"),
        (execute("env A=1 bash -lc 'git  push'"), false, "deny rule"),
        (execute("git gc"), false, "deny rule"),
        (execute("npm install x"), false, "ask rule"),
        (execute("test -f work.txt"), true, "verify"),
        (execute("git status; touch x"), false, "nobody is attached"),
        (execute("git log $(touch x)"), false, "no rule"),
        (execute("git log > ../x"), false, "outside"),
        (execute("git log 'unclosed"), false, ""),
        (on_file("read", agent.cwd.join("README.md")), true, "worktree"),
        (on_file("read", agent.cwd.join(".env")), false, "deny rule"),
        (on_file("read", project.top.join("plan.toml")), false, "no rule"),
        (on_file("delete", agent.cwd.join("README.md")), true, "worktree"),
        (fetch("https://docs.example/a"), true, "allow rule"),
        (fetch("https://other.example/"), false, "no rule"),
        (json!({"kind": "other", "title": "mcp__wiki__search"}), true, "allow rule"),
        (json!({"kind": "execute", "title": "git status", "rawInput": {}}), false, "no rule"),
        (json!({"kind": "edit", "title": "Edit"}), false, "no rule"),
        (json!({"kind": "switch_mode", "title": "Leave plan mode?"}), false, "no rule"),
        (json!({}), false, "no rule"),
    ];
    for (call, allowed, _) in &cases {
        assert_eq!(agent.may(call.clone()), *allowed, "{call}");
    }
    agent.succeed();
    let decisions = run.finish().expect(0).events("permission_decided");
    assert_eq!(decisions.len(), cases.len());
    for (decision, (_, allowed, reason)) in decisions.iter().zip(cases) {
        assert_eq!((&decision["task"], &decision["allowed"]), (&json!("a"), &json!(allowed)));
        assert_contains(&decision["reason"], reason);
    }
}

#[test]
fn rules_hold_for_an_agent_that_does_not_ask_first() {
    let rules = "[permissions]\notherwise = 'allow'\ndeny = ['execute:touch *', 'read:**/.env']";
    let project = manual_project(rules, "");
    project.commit(".env", "private");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    assert!(read(&mut agent, ".env")["error"].is_object());
    for params in [
        json!({"command": "touch denied"}),
        json!({"command": "touch", "args": ["denied"], "env": [{"name": "A", "value": "b"}]}),
        json!({"command": "sh", "args": ["-c", "true && touch denied"]}),
    ] {
        assert_contains(&agent.call("terminal/create", params)["error"], "denied");
    }
    assert_eq!(run_in_terminal(&mut agent, json!({"command": "echo a"}))["output"], "a\n");
    agent.succeed();
    run.finish().expect(0).says("denied");
    assert_eq!(project.landed_files(), [".env", "README.md", "work.txt"]);
}

#[test]
fn options_are_chosen_by_kind_and_only_for_once() {
    let project = manual_project("[permissions]\nallow = 'execute'\ndeny = 'execute:no'", "");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let always = ("allow", "allow_always");
    let once = ("reject", "allow_once");
    let never = ("never", "reject_always");
    let abort = ("cancel", "reject_once");
    for (command, offered, chosen) in [
        ("yes", &[always, abort, once][..], json!("reject")),
        ("yes", &[always, abort], json!("cancel")),
        ("no", &[once, never, abort, ("decline", "reject_once")], json!("decline")),
        ("no", &[always, once, never], Value::Null),
        ("yes", &[], Value::Null),
    ] {
        let mut call = execute(command);
        call["toolCallId"] = json!("call");
        let params = json!({"toolCall": call, "options": options(offered)});
        let outcome = agent.call("session/request_permission", params)["result"]["outcome"].take();
        assert_eq!(outcome["optionId"], chosen, "{command} with {offered:?}");
        assert_eq!(outcome["outcome"], if chosen.is_null() { "cancelled" } else { "selected" });
    }
    agent.succeed();
    run.finish().expect(0);
}

#[test]
fn a_bare_request_is_judged_by_its_tool_call_and_an_abort_costs_no_attempt() {
    let rules = "[permissions]\nallow = 'execute:git *'\ndeny = 'execute:git push*'";
    let project = manual_project(rules, "retries = 0");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    for command in ["git status", "git push"] {
        let mut call = execute(command);
        (call["sessionUpdate"], call["toolCallId"]) = (json!("tool_call"), json!(command));
        agent.update(call);
    }
    assert!(agent.may(json!({"toolCallId": "git status", "rawInput": {}})));
    assert!(!agent.may(json!({"toolCallId": "git push"})));
    agent.stop("cancelled");
    let prompt = agent.prompt();
    assert!(prompt.contains("denied") && prompt.contains("git push"), "{prompt}");
    agent.succeed();
    run.finish().expect(0);
    assert_eq!(project.task("a")["attempts"], 1);
}

#[test]
fn secrets_stay_out_of_output_logs_events_inboxes_and_commits() {
    const SECRET: &str = "made-up-4f9c1a77";
    let project = Project::new();
    project.agents("env.API_TOKEN = '${PASSED_IN}'\n[permissions]\ndeny = 'execute:login*'").plan(
        "defaults.retries = 0
        tasks.says = { prompt = 'p', verify = 'echo $PASSED_IN' }
        tasks.next = { needs = 'says', run = 'echo $PASSED_IN; touch next' }
        tasks.fails = { run = 'echo $PASSED_IN; false' }
        tasks.dies.prompt = 'p'
        tasks.errs.prompt = 'p'
        tasks.asks.prompt = 'p'",
    );
    project.script(&format!(
        "turn = [
          {{ task = 'says', steps = [{{ run = 'login {SECRET}' }}, {{ run = 'echo $API_TOKEN' }},
            {{ print = 'noise {SECRET}' }}, {{ shell = 'touch a' }}, {{ say = 'It is {SECRET}' }}] }},
          {{ task = 'dies', steps = [{{ shell = 'echo $API_TOKEN' }}, {{ exit = 1 }}] }},
          {{ task = 'errs', steps = [{{ error = {{ code = 1, message = 'bad {SECRET}' }} }}] }},
          {{ task = 'asks', steps = [{{ say = 'BLOCKED: is {SECRET} right?' }}] }},
        ]"
    ));
    let mut run = project.command(BINARY);
    run.args(["run", "../plan.toml", "--id", "r", "--json"]).env("PASSED_IN", SECRET);
    let output = project.spawn(&mut run).finish().expect(3).says("[redacted]");
    assert!(!output.text().contains(SECRET), "{}", output.text());
    assert!(!project.git(&["log", "--all"]).contains(SECRET));
    assert_eq!(files_with(&project.repo, SECRET), [""; 0]);
}

#[test]
fn a_secret_is_hidden_even_where_an_error_is_cut_short() {
    const SECRET: &str = "made-up-4f9c1a77-0b3d5e21-98c6f4aa-72e1d0c3";
    let project = manual_project(&format!("env.API_TOKEN = '{SECRET}'"), "retries = 0");
    let run = project.start(&[]);
    let mut agent = ManualAgent::prompted(&project);
    let error = json!({"code": -32603, "message": SECRET.repeat(100)});
    agent.send(json!({"id": agent.prompt_id, "error": error}));
    let text = run.finish().expect(1).text();
    assert!(!text.contains(&SECRET[..10]), "{text}");
}

#[test]
fn an_agent_s_text_cannot_drive_the_terminal() {
    const HOSTILE: &str = r"a\u001b]0;title\u0007\u001b[9;9H\u009b2J\u0008b";
    let project = Project::new();
    project.agents("[permissions]\ndeny = 'execute'").plan(
        "defaults = { prompt = 'p', retries = 0 }
        tasks = { says = {}, asks = {}, errs = {}, scope = { writes = 'x' }, dies = {} }",
    );
    project.script(&format!(
        r#"turn = [
          {{ task = 'says', steps = [{{ run = "{HOSTILE}" }}, {{ write = "{HOSTILE}", text = '' }},
            {{ say = "{HOSTILE}\nOpen questions: {HOSTILE}" }}] }},
          {{ task = 'asks', steps = [{{ print = "{HOSTILE}" }}, {{ say = "BLOCKED: {HOSTILE}" }}] }},
          {{ task = 'errs', steps = [{{ error = {{ code = 1, message = "{HOSTILE}" }} }}] }},
          {{ task = 'scope', steps = [{{ shell = "touch '{HOSTILE}'" }}] }},
          {{ task = 'dies', steps = [{{ shell = "echo '{HOSTILE}'" }}, {{ exit = 1 }}] }},
        ]"#
    ));
    let mut shown = vec![Pty::start(&project).finish(3)];
    shown.push(project.git(&["log", "orchestrate/r"]));
    for line in ["status", "status --json", "logs r says", "logs r asks --transcript"] {
        let mut command = project.command(BINARY);
        command.args(line.split(' ')).env("CLICOLOR_FORCE", "1");
        shown.push(project.spawn(&mut command).finish().expect(0).text());
    }
    for text in shown {
        // The run rings a bell of its own for the blocked task.
        for control in ["\x1b]", "title\x07", "\x1b[9;9H", "\u{9b}", "\x08"] {
            assert!(!text.contains(control), "{control:?} is in {text:?}");
        }
    }
}

/// A run at a terminal, where every command is a question. `more` follows those permissions.
fn asking(more: &str, task_keys: &str) -> (Project, Pty, ManualAgent) {
    let project = manual_project(&format!("[permissions]\nask = 'execute'\n{more}"), task_keys);
    let pty = Pty::start(&project);
    let agent = ManualAgent::prompted(&project);
    (project, pty, agent)
}

#[test]
fn a_person_is_asked_while_other_work_goes_on() {
    let other = "[tasks.b]\nrun = 'until [ -e \"$NOTES/go\" ]; do sleep 0.05; done; touch b'";
    let (project, mut pty, mut agent) = asking("", other);
    agent.request_permission(json!(1), execute("touch approved"));
    pty.await_text(QUESTION, 1);
    assert_contains(pty.screen(), "touch approved");
    assert_eq!(read(&mut agent, "README.md")["result"]["content"], "A project\n");
    project.leave_note("go");
    wait_until("the other task", || project.task("b")["status"] == "done");

    pty.press("y\n");
    assert!(agent.is_allowed());
    run_in_terminal(&mut agent, json!({"command": "touch approved"}));
    for (number, keys) in [(2, "n\n"), (3, "\n"), (4, "\x04")] {
        agent.request_permission(json!(number), execute("touch refused"));
        pty.await_text(QUESTION, number);
        pty.press(keys);
        assert!(!agent.is_allowed());
    }
    agent.stop("end_turn");
    pty.finish(0);
    assert_eq!(project.landed_files(), ["README.md", "approved", "b"]);
}

#[test]
fn a_person_s_yes_holds_for_one_request() {
    let (_project, mut pty, mut agent) = asking("", "");
    agent.request_permission(json!(1), execute("deploy"));
    pty.await_text(QUESTION, 1);
    pty.press("y\n");
    assert!(agent.is_allowed());
    agent.request_permission(json!(2), execute("deploy"));
    // Requests are judged in order, so a decision that needed no person would be here first.
    assert!(read(&mut agent, "README.md")["result"].is_object());
    pty.await_text(QUESTION, 2);
    pty.press("n\n");
    assert!(!agent.is_allowed());
    agent.succeed();
    pty.finish(0);
}

#[test]
fn a_question_shows_all_of_the_command_and_ctrl_c_cancels_it() {
    let (_project, mut pty, mut agent) = asking("", "");
    agent.request_permission(json!(1), execute("echo \x1b]0; touch hidden; echo \x07 harmless"));
    pty.await_text(QUESTION, 1);
    pty.press("\x03");
    agent.expect("session/cancel");
    assert_eq!(agent.receive()["result"]["outcome"]["outcome"], "cancelled");
    agent.stop("cancelled");
    assert_contains(pty.finish(130), "touch hidden");
}

#[test]
fn a_question_that_nobody_answers_in_time_is_a_denial() {
    let (_project, pty, mut agent) = asking("ask_timeout = '100ms'", "");
    assert!(!agent.may(execute("deploy")));
    agent.succeed();
    assert_contains(pty.finish(0), "nobody answered");
}
