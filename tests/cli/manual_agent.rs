//! An agent whose every frame the test writes: a shell that joins its pipes to files in `$NOTES`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

const RELAY: &str = r#"mkfifo "$NOTES/$$.out" && : > "$NOTES/$$.in" || exit
cat "$NOTES/$$.out" &
echo $$ >> "$NOTES/agent_pids"
exec cat >> "$NOTES/$$.in"
"#;

pub struct ManualAgent {
    pub pid: i32,
    /// The worktree of the latest session.
    pub cwd: PathBuf,
    pub session: String,
    pub prompt_id: Value,
    heard: BufReader<File>,
    mouth: File,
}

/// Makes the manual agent the default agent. `more` may start with keys for it.
pub fn use_manual_agent(project: &Project, more: &str) {
    project.beside("relay.sh", RELAY);
    let relay = project.top.join("relay.sh");
    let agent = format!("command = 'sh'\nargs = {}\nwritable = 'notes'", json!(relay));
    project.beside("agents.toml", &format!("[agents.manual]\n{agent}\n{more}"));
}

/// A project whose one task, `a`, goes to the manual agent.
pub fn manual_project(agent_keys: &str, task_keys: &str) -> Project {
    let project = Project::new();
    use_manual_agent(&project, agent_keys);
    project.plan(&format!("[tasks.a]\nprompt = 'Do it.'\n{task_keys}"));
    project
}

impl ManualAgent {
    /// Waits for the agent process with this number, counted from 0.
    pub fn attach(project: &Project, number: usize) -> Self {
        wait_until("the agent to start", || project.note("agent_pids").len() > number);
        let pid: i32 = project.note("agent_pids")[number].parse().unwrap();
        let path = |end: &str| project.notes.join(format!("{pid}.{end}"));
        Self {
            pid,
            cwd: PathBuf::new(),
            session: format!("session-{number}"),
            heard: BufReader::new(File::open(path("in")).unwrap()),
            mouth: File::options().write(true).open(path("out")).unwrap(),
            prompt_id: Value::Null,
        }
    }

    /// The first agent process, once it has its first prompt.
    pub fn prompted(project: &Project) -> Self {
        let mut manual = Self::attach(project, 0);
        manual.greet(json!({}));
        manual.open_session(json!({}));
        manual.prompt();
        manual
    }

    /// Answers `initialize`, and gives its parameters.
    pub fn greet(&mut self, mut result: Value) -> Value {
        result.as_object_mut().unwrap().entry("protocolVersion").or_insert(json!(1));
        self.serve("initialize", result)
    }

    /// Answers `session/new`, and gives its parameters.
    pub fn open_session(&mut self, mut result: Value) -> Value {
        result["sessionId"] = json!(self.session);
        let params = self.serve("session/new", result);
        self.cwd = params["cwd"].as_str().unwrap().into();
        params
    }

    #[track_caller]
    pub fn prompt(&mut self) -> String {
        let request = self.expect("session/prompt");
        assert_eq!(request["params"]["sessionId"], self.session);
        self.prompt_id = request["id"].clone();
        request["params"]["prompt"][0]["text"].as_str().unwrap().into()
    }

    pub fn stop(&mut self, reason: &str) {
        self.end_turn(json!({"stopReason": reason}));
    }

    pub fn end_turn(&mut self, result: Value) {
        self.send(json!({"id": self.prompt_id, "result": result}));
    }

    /// Changes a file, replies and ends the turn.
    pub fn succeed(&mut self) {
        self.write("work.txt", &self.session);
        self.say("Done.");
        self.stop("end_turn");
    }

    /// Writes straight to disk, as real agents do.
    pub fn write(&self, path: &str, contents: &str) {
        fs::write(self.cwd.join(path), contents).unwrap();
    }

    pub fn say(&mut self, text: &str) {
        let content = json!({"type": "text", "text": text});
        self.update(json!({"sessionUpdate": "agent_message_chunk", "content": content}));
    }

    pub fn update(&mut self, update: Value) {
        let params = json!({"sessionId": self.session, "update": update});
        self.send(json!({"method": "session/update", "params": params}));
    }

    pub fn request(&mut self, id: Value, method: &str, mut params: Value) {
        params.as_object_mut().unwrap().entry("sessionId").or_insert(json!(self.session));
        self.send(json!({"id": id, "method": method, "params": params}));
    }

    /// Gives the whole response. Every call has the id 0, which a client must not mind.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(json!(0), method, params);
        let response = self.receive();
        assert_eq!((&response["id"], &response["method"]), (&json!(0), &Value::Null));
        response
    }

    /// Asks permission; the answer is the option `yes` or `no`.
    pub fn request_permission(&mut self, id: Value, mut tool_call: Value) {
        tool_call.as_object_mut().unwrap().entry("toolCallId").or_insert(json!("call"));
        let options = options(&[("no", "reject_once"), ("yes", "allow_once")]);
        let params = json!({"toolCall": tool_call, "options": options});
        self.request(id, "session/request_permission", params);
    }

    /// Reads the answer to a permission request.
    #[track_caller]
    pub fn is_allowed(&mut self) -> bool {
        let outcome = self.receive()["result"]["outcome"].take();
        assert_eq!(outcome["outcome"], "selected");
        outcome["optionId"] == "yes"
    }

    #[track_caller]
    pub fn may(&mut self, tool_call: Value) -> bool {
        self.request_permission(json!(0), tool_call);
        self.is_allowed()
    }

    /// Answers the next frame, which must call `method`, and gives its parameters.
    #[track_caller]
    pub fn serve(&mut self, method: &str, result: Value) -> Value {
        let mut request = self.expect(method);
        self.send(json!({"id": request["id"], "result": result}));
        request["params"].take()
    }

    #[track_caller]
    pub fn refuse(&mut self, method: &str, code: i32, message: &str) {
        let request = self.expect(method);
        self.send(json!({"id": request["id"], "error": {"code": code, "message": message}}));
    }

    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        let frame = self.receive();
        assert_eq!(frame["method"], method, "{frame}");
        frame
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let pid = rustix::process::Pid::from_raw(self.pid).unwrap();
        let mut line = Vec::new();
        wait_until("a frame", || {
            let is_gone = rustix::process::test_kill_process(pid).is_err();
            self.heard.read_until(b'\n', &mut line).unwrap();
            line.ends_with(b"\n") || is_gone
        });
        assert!(!line.is_empty(), "the agent was ended while it waited for a frame");
        let frame: Value = serde_json::from_slice(&line).unwrap();
        assert_eq!(frame["jsonrpc"], "2.0");
        frame
    }

    pub fn send(&mut self, mut frame: Value) {
        frame["jsonrpc"] = json!("2.0");
        self.print(format!("{frame}\n").as_bytes());
    }

    /// An agent that has been ended shows at the next frame that it waits for.
    pub fn print(&mut self, bytes: &[u8]) {
        let _ = self.mouth.write_all(bytes);
    }
}

/// The options of a permission request, each from its id and kind.
pub fn options(options: &[(&str, &str)]) -> Value {
    options.iter().map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind})).collect()
}

/// The tool call that runs a shell line.
pub fn execute(command: &str) -> Value {
    json!({"kind": "execute", "title": "Run a command", "rawInput": {"command": command}})
}
