//! Every tool of our MCP server, through the official SDK's client.

use serde_json::{Value, json};

use crate::rig::component;
use crate::support::*;

/// For a run whose task `done` has landed and whose `idle` waits, by one who has the message `m1`.
fn common_calls(reader: &str) -> Value {
    json!([
        ["whoami", {}],
        ["mail_check", {"id": "m1"}],
        ["mail_ack", {"id": "m1"}],
        ["mail_send", {"to": "idle", "body": "By mail"}],
        ["send", {"task": "idle", "text": "By send"}],
        ["mail_outbox", {}],
        ["queue_add", {"text": "First"}],
        ["queue_claim", {}],
        ["queue_decline", {"id": "q1", "reason": "Busy"}],
        ["queue_handoff", {"id": "q1", "to": reader}],
        ["queue_done", {"id": "q1"}],
        ["stream_add", {"text": "Second"}],
        ["stream_promote", {"idea": "1"}],
        ["stream_list", {}],
        ["queue_list", {}],
        ["chat_post", {"text": "Hello", "decision": true}],
        ["chat_history", {}],
        ["capture", {"task": "done"}],
        ["transcript", {"task": "done", "search": "argon2"}],
        ["ask", {"question": "What hashes passwords?"}],
        ["view", {"which": "unclaimed"}],
        ["status", {}],
        ["diff", {"task": "done"}],
        ["task", {"task": "done"}],
    ])
}

fn with_paused_run(
    project: Project,
    tasks: &str,
    turns: &str,
    reader: &str,
    own_calls: Value,
) -> Project {
    let calls = [common_calls(reader), own_calls].map(|it| it.as_array().unwrap().clone());
    project.beside("calls.json", &json!(calls.concat()).to_string());
    project.plan(&format!(
        "defaults.prompt = 'x'\n[tasks]\ndone = {{}}\nidle.wait_for = 'x'\n{tasks}"
    ));
    project.script(&format!(
        "{turns}\n[[turn]]\nsteps = [{{ shell = 'touch $TASK.txt' }}, {{ say = 'Argon2 hashes.' }}]"
    ));
    project.run(&[]).expect(3);
    let inbox = format!(".orchestrate/runs/r/inbox/{reader}.jsonl");
    project
        .write(&inbox, "{\"id\":\"m1\",\"from\":\"done\",\"type\":\"summary\",\"body\":\"Hi\"}\n");
    project
}

fn assert_common_results(results: &Value, caller: &str) {
    for (place, expected) in [
        ("/whoami/name", caller),
        ("/mail_check/messages/0/id", "m1"),
        ("/mail_ack/in_reply_to", "m1"),
        ("/mail_send/from", caller),
        ("/send/state", "queued"),
        ("/mail_outbox/messages/1/body", "By mail"),
        ("/queue_claim/owner", caller),
        ("/queue_decline/declines/0/reason", "Busy"),
        ("/queue_handoff/state", "offered"),
        ("/queue_done/state", "done"),
        ("/stream_list/ideas/0/item", "q2"),
        ("/queue_list/items/0/subject", "Second"),
        ("/chat_history/messages/0/from", caller),
        ("/capture/status", "done"),
        ("/transcript/lines/0/text", "Argon2 hashes."),
        ("/ask/matches/0/text", "Argon2 hashes."),
        ("/view/items/0/id", "q2"),
        ("/status/id", "r"),
        ("/broadcast/recipients/0", "idle"),
    ] {
        assert_eq!(results.pointer(place), Some(&json!(expected)), "{place} of {results:#}");
    }
    assert_contains(&results["task"], "Argon2 hashes.");
    assert_contains(&results["diff"]["patch"], "done.txt");
}

fn call_as_the_user(project: &Project) -> Output {
    let mut node = project.command("node");
    project.spawn(node.arg(component("mcp_client.mjs")).args([BINARY, "../calls.json"])).finish()
}

#[test]
fn the_sdk_calls_every_tool_as_the_user() {
    let tasks = "yes.approve = true\nno.approve = true\ndropped.approve = true\nasks = {}
        reviewed.review = 'user'";
    let turns = "[[turn]]\nwhen = 'SQLite'\nsteps = [{ shell = 'touch asks.txt' }]
        [[turn]]\ntask = 'asks'\nsteps = [{ say = 'BLOCKED: Which database?' }]";
    let calls = json!([
        ["broadcast", {"run": "r", "text": "To all", "tasks": ["idle"]}],
        ["mail_init", {"run": "r", "members": ["bot"]}],
        ["mail_summary", {}],
        ["runs", {}],
        ["log", {}],
        ["events", {"limit": 1}],
        ["attention", {}],
        ["results", {}],
        ["approve", {"task": "yes"}],
        ["deny", {"task": "no"}],
        ["request_changes", {"task": "reviewed", "message": "Shorter"}],
        ["cancel", {"task": "dropped"}],
        ["retry", {"task": "dropped"}],
        ["cancel", {"task": "dropped"}],
        ["answer", {"task": "asks", "text": "SQLite"}],
        ["signal", {"name": "x"}],
        ["run_resume", {"run": "r"}],
        ["run_start", {"id": "s", "plan": "../second.toml"}],
        ["run_rebase", {"run": "behind"}],
        ["run_reload", {"run": "edited"}],
    ]);
    let project = Project::new();
    project.beside("second.toml", "tasks.t.run = 'false'");
    project.orchestrate(&["run", "../second.toml", "--id", "edited"]).expect(1);
    project.beside("second.toml", "tasks.t.run = 'touch t.txt'");
    project.orchestrate(&["run", "../second.toml", "--id", "behind"]).expect(0);
    project.commit("newer.txt", "");
    let project = with_paused_run(project, tasks, turns, "user", calls);
    let results = json_lines(&call_as_the_user(&project).expect(0).stdout).remove(0);
    assert_common_results(&results, "user");
    assert_contains(&results["mail_summary"]["members"], "bot");
    assert_eq!(results["runs"]["runs"][2]["id"], "r");
    assert_eq!(results["events"]["events"][0]["type"], "run_started");
    assert_contains(&results["attention"], "Which database?");
    assert_contains(&results["results"], "done.txt");

    // All go on, though the server has ended.
    for (run, exit_code) in [("s", 0), ("behind", 0), ("edited", 0), ("r", 3)] {
        project.orchestrate(&["attach", run]).expect(exit_code);
    }
    assert_contains(project.git(&["ls-tree", "orchestrate/behind"]), "newer.txt");
    assert_contains(&project.prompts("reviewed")[1], "Shorter");
    let states =
        ["yes", "no", "dropped", "asks", "idle"].map(|it| project.task(it)["status"].take());
    assert_eq!(states, ["done", "failed", "cancelled", "done", "done"]);
    ["By mail", "By send", "To all"]
        .iter()
        .for_each(|it| assert_contains(&project.prompts("idle")[0], it));
}

#[test]
fn the_sdk_calls_every_tool_as_a_task() {
    let turns = format!(
        "[[turn]]\ntask = 'caller'\nwhen = '# Task: '\nsteps = [{{ shell = '''node {:?} orchestrate \
         $NOTES/../calls.json > results.json 2> $NOTES/errors''' }}]",
        component("mcp_client.mjs")
    );
    let calls = json!([
        ["broadcast", {"text": "To all"}],
        ["receipt", {"summary": "Called them", "open_questions": ["More?"]}],
    ]);
    let project = with_paused_run(
        Project::new(),
        "caller = { approve = true, retries = 0 }",
        &turns,
        "caller",
        calls,
    );
    project.orchestrate(&["approve", "r", "caller"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(3);
    assert_eq!(project.note("errors"), [""; 0]);
    assert_common_results(&json_lines(&project.landed("results.json"))[0], "caller");
    assert_eq!(project.task("caller")["open_questions"], json!(["More?"]));
}

#[test]
fn the_client_fails_for_a_tool_that_it_does_not_call() {
    let project = Project::new();
    project.beside("calls.json", r#"[["whoami", {}]]"#);
    call_as_the_user(&project).expect(1).says("not called: mail_send");
}
