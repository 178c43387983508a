//! Plays the steps of one scripted turn as ACP updates and requests. `agent` calls it for each prompt.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::connection::ClientConnection;
use super::script::ScriptStep;

pub struct ScriptedSession {
    pub cwd: PathBuf,
    pub task: String,
    pub cost_usd: f64,
    pub model: String,
    pub effort: String,
}

struct TurnPlayer<'a> {
    id: &'a str,
    session: &'a mut ScriptedSession,
    connection: &'a mut ClientConnection,
    tool_calls: u32,
}

/// Plays `steps`, and returns the result or the error that answers `session/prompt`.
pub(super) fn play(
    steps: &[ScriptStep],
    id: &str,
    session: &mut ScriptedSession,
    connection: &mut ClientConnection,
) -> Result<Value, Value> {
    let mut player = TurnPlayer { id, session, connection, tool_calls: 0 };
    let mut response = json!({"stopReason": "end_turn"});
    for step in steps {
        match step {
            ScriptStep::Say { say } => player.say(say),
            ScriptStep::Read { read } => player.use_tool("read", read, |player, path| {
                player.call("fs/read_text_file", json!({"path": path})).is_ok()
            }),
            ScriptStep::Write { write, text } => player.use_tool("edit", write, |player, path| {
                player.call("fs/write_text_file", json!({"path": path, "content": text})).is_ok()
            }),
            ScriptStep::Run { run } => player.use_tool("execute", run, |player, _| {
                player.run_in_terminal(run).is_ok_and(|code| code == 0)
            }),
            ScriptStep::Shell { shell } if !player.run_in_shell(shell) => {
                player.say(&format!("`{shell}` failed."));
                break;
            }
            ScriptStep::Shell { .. } => {}
            ScriptStep::Sleep { sleep } => {
                player.connection.sleep(Duration::try_from_secs_f64(*sleep).unwrap_or_default())
            }
            ScriptStep::Spend { tokens, usd } => {
                response["usage"] =
                    json!({"totalTokens": tokens, "inputTokens": tokens, "outputTokens": 0});
                usd.iter().for_each(|usd| player.report_cost(*usd));
            }
            ScriptStep::SpendByKind { input, cached_input, output, usd } => {
                response["usage"] = json!({
                    "totalTokens": input.saturating_add(*cached_input).saturating_add(*output),
                    "inputTokens": input,
                    "cachedReadTokens": cached_input,
                    "outputTokens": output,
                });
                usd.iter().for_each(|usd| player.report_cost(*usd));
            }
            ScriptStep::Update { update, times } => player.send_update(update, times.unwrap_or(1)),
            ScriptStep::Call { call, params } => drop(player.call(call, params.clone())),
            ScriptStep::Print { print } => player.connection.write_line(print),
            ScriptStep::Stop { stop } => response["stopReason"] = json!(stop),
            ScriptStep::Fail { error } => return Err(error.clone()),
            ScriptStep::Exit { exit } => std::process::exit((*exit).into()),
        }
        if player.connection.cancelled {
            response["stopReason"] = json!("cancelled");
            break;
        }
    }
    Ok(response)
}

impl TurnPlayer<'_> {
    fn say(&self, text: &str) {
        let content = json!({"type": "text", "text": text});
        self.send_update(&json!({"sessionUpdate": "agent_message_chunk", "content": content}), 1);
    }

    fn report_cost(&mut self, usd: f64) {
        self.session.cost_usd += usd;
        let cost = json!({"amount": self.session.cost_usd, "currency": "USD"});
        self.send_update(
            &json!({"sessionUpdate": "usage_update", "used": 0, "size": 0, "cost": cost}),
            1,
        );
    }

    /// Announces a tool call, asks permission for anything but a read, and reports how it went.
    fn use_tool(
        &mut self,
        kind: &str,
        subject: &str,
        action: impl FnOnce(&mut Self, Value) -> bool,
    ) {
        self.tool_calls += 1;
        let id = format!("call-{}", self.tool_calls);
        let path = json!(self.session.cwd.join(subject).to_string_lossy());
        let mut call =
            json!({"toolCallId": id, "kind": kind, "title": format!("{kind} {subject}")});
        if kind == "execute" {
            call["rawInput"] = json!({"command": subject});
        } else {
            call["locations"] = json!([{"path": path}]);
        }
        let options = [("yes", "allow_once"), ("no", "reject_once")]
            .map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind}));
        let request = json!({"toolCall": call, "options": options});
        call["sessionUpdate"] = json!("tool_call");
        self.send_update(&call, 1);

        let allowed = kind == "read"
            || self
                .call("session/request_permission", request)
                .is_ok_and(|answer| answer["outcome"]["optionId"] == "yes");
        let status = if allowed && action(self, path) { "completed" } else { "failed" };
        self.send_update(
            &json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status}),
            1,
        );
    }

    /// Runs `command` in the client's terminal, and returns its exit code.
    fn run_in_terminal(&mut self, command: &str) -> Result<Value, Value> {
        let terminal = self.call("terminal/create", json!({"command": command}))?;
        let mut exit = self.call("terminal/wait_for_exit", terminal.clone())?;
        self.call("terminal/output", terminal.clone())?;
        self.call("terminal/release", terminal)?;
        Ok(exit["exitCode"].take())
    }

    fn run_in_shell(&self, line: &str) -> bool {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(&self.session.cwd).env("TASK", &self.session.task);
        shell.env("MODEL", &self.session.model).env("EFFORT", &self.session.effort);
        shell
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .status()
            .is_ok_and(|status| status.success())
    }

    fn call(&mut self, method: &str, mut params: Value) -> Result<Value, Value> {
        if let Some(params) = params.as_object_mut() {
            params.entry("sessionId").or_insert(json!(self.id));
        }
        self.connection.call(method, &params)
    }

    fn send_update(&self, update: &Value, times: u64) {
        let params = json!({"sessionId": self.id, "update": update});
        let frame =
            json!({"jsonrpc": "2.0", "method": "session/update", "params": params}).to_string();
        (0..times).for_each(|_| self.connection.write_line(&frame));
    }
}
