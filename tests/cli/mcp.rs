//! `orchestrate mcp` on stdin and stdout, for a person and for a task.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::support::*;

struct Client {
    server: Child,
    responses: mpsc::Receiver<Value>,
    requests: u64,
}

impl Client {
    fn start(project: &Project) -> Self {
        let mut command = project.command(BINARY);
        command.arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let (sender, responses) = mpsc::channel();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            lines
                .map(|line| serde_json::from_str(&line).unwrap())
                .try_for_each(|it| sender.send(it))
        });
        let mut client = Self { server, responses, requests: 0 };
        assert_eq!(client.request("initialize", hello())["serverInfo"]["name"], "orchestrate");
        client.write(json!({"method": "notifications/initialized"}));
        client
    }

    fn write(&mut self, mut frame: Value) {
        frame["jsonrpc"] = json!("2.0");
        writeln!(self.server.stdin.as_ref().unwrap(), "{frame}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.exchange(method, params)["result"].take()
    }

    fn exchange(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.write(json!({"id": self.requests, "method": method, "params": params}));
        loop {
            let response = self.responses.recv_timeout(Duration::from_secs(120)).unwrap();
            if response["id"] == self.requests {
                return response;
            }
        }
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    fn close(mut self) {
        drop(self.server.stdin.take());
        wait_until("the server to end", || self.server.try_wait().unwrap().is_some());
        assert!(self.server.wait().unwrap().success());
    }
}

fn hello() -> Value {
    let client = json!({"name": "test", "version": "1"});
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
}

#[test]
fn an_assistant_steers_a_run_as_the_user() {
    let project = team("a.approve = true\nb = {}", &[first_turn("b", &hold())]);
    let running = project.start_and_hold(&[]);
    let mut client = Client::start(&project);
    let tools = column(&client.request("tools/list", json!({}))["tools"], "name");
    assert!(tools.contains(&"approve".into()) && !tools.contains(&"receipt".into()), "{tools:?}");
    // A call that waits holds up no other.
    let waits = json!({"name": "mail_check", "arguments": {"wait": "10m"}});
    client.write(json!({"id": "waits", "method": "tools/call", "params": waits}));
    let sent = client.call("send", json!({"task": "a", "text": "Be brief"}));
    assert_eq!(sent["structuredContent"]["from"], "user");
    client.write(json!({"method": "notifications/cancelled", "params": {"requestId": "waits"}}));
    let request = project.task("a")["requests"][0]["id"].as_u64().unwrap();
    let stale = client.call("approve", json!({"task": "a", "request": request + 1}));
    assert_contains(&stale["content"][0]["text"], "no longer asks that");
    assert_eq!(client.call("approve", json!({"task": "a", "request": request}))["isError"], false);
    project.release(running).expect(0);
    assert_contains(&project.prompts("a")[0], "Be brief");
    client.close();
}

#[test]
fn a_bad_call_is_answered_with_what_to_try() {
    let project = Project::new();
    let mut client = Client::start(&project);
    writeln!(client.server.stdin.as_ref().unwrap(), "not JSON").unwrap();
    for (tool, arguments, hint) in [
        ("mail_sned", json!({}), "no operation `mail_sned`"),
        ("mail_send", json!({"to": "user", "text": "x"}), "it has to, type, subject, body"),
        ("mail_send", json!({"body": "x"}), "missing field `to`"),
        ("mail_send", json!({"to": "a", "body": "x"}), "the members are user"),
        ("view", json!({"which": "idle"}), "`busy`, `stalled`"),
        ("status", json!({}), "has no runs"),
    ] {
        let result = client.call(tool, arguments);
        assert_eq!(result["isError"], true);
        assert_contains(result["content"][0]["text"].as_str().unwrap(), hint);
    }
    client.close();
    project.typed("mcp").expect(2).says("hint: add `orchestrate mcp`");
}

#[test]
fn an_assistants_claim_ends_with_its_server() {
    let project = Project::new();
    let mut client = Client::start(&project);
    client.call("queue_add", json!({"text": "Work"}));
    client.call("queue_claim", json!({}));
    let states = || column(&project.reply("queue list")["items"], "state");
    assert_eq!(states(), ["claimed"]);
    client.close();
    assert_eq!(states(), ["open"]);
}

#[test]
fn a_sessions_server_is_bound_to_its_task_and_costs_little() {
    let serve = |task: &str| {
        format!(
            ": > $NOTES/{task}; (cat $NOTES/requests; until [ $(wc -l < $NOTES/{task}) = 5 ]; do sleep 0.02; done) |
             ORCHESTRATE_TASK={task} orchestrate mcp >> $NOTES/{task}\n"
        )
    };
    let project = team("a = {}\nb.approve = true", &[first_turn("a", &(serve("a") + &serve("b")))]);
    let call = |name, arguments| ("tools/call", json!({"name": name, "arguments": arguments}));
    let requests = [
        ("initialize", hello()),
        ("tools/list", json!({})),
        call("chat_post", json!({"text": "Hello"})),
        call("chat_post", json!({"text": "Hello", "as": "user"})),
        call("approve", json!({"task": "b"})),
    ];
    let frame = |(id, (method, params))| {
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    };
    project
        .beside("notes/requests", &requests.into_iter().enumerate().map(frame).collect::<String>());
    project.run(&[]).expect(3);

    let results = |task| {
        let mut responses = json_lines(&project.note(task).join("\n"));
        responses.sort_by_key(|response| response["id"].as_u64());
        responses.into_iter().map(|mut response| response["result"].take()).collect::<Vec<_>>()
    };
    let (own, anothers) = (results("a"), results("b"));
    let tools = column(&own[1]["tools"], "name");
    assert!(tools.contains(&"receipt".into()) && !tools.contains(&"approve".into()), "{tools:?}");
    assert!(own[1].to_string().len() < 10_000, "{}", own[1].to_string().len());
    for refused in own[3..].iter().chain(&anothers[2..]) {
        assert_eq!(refused["isError"], true, "{refused}");
    }
    assert_eq!(column(&project.reply("chat history")["messages"], "from"), ["a"]);
    let server = &project.calls("a", "session/new")[0]["mcpServers"][0];
    assert_eq!([&server["name"], &server["args"][0]], ["orchestrate", "mcp"]);
}

#[test]
fn an_internal_fault_is_a_protocol_error_and_a_refusal_is_a_tool_result() {
    let project = Project::new();
    project.write(".git/orchestrate/runs/r/events.db", &"not a database".repeat(100));
    let mut client = Client::start(&project);
    let call = json!({"name": "status", "arguments": {"run": "r"}});
    assert_eq!(client.exchange("tools/call", call)["error"]["code"], -32603);
    assert_eq!(client.call("status", json!({"run": "other"}))["isError"], true);
    client.close();
}
