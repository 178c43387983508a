//! The scripted agent's main loop: it answers the client's ACP requests and keeps its sessions.

use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::connection::ClientConnection;
use super::player::{self, ScriptedSession};
use super::script::AgentScript;

/// Speaks ACP on stdin and stdout until stdin closes.
pub fn serve(script: Option<&Path>) -> Result<ExitCode> {
    let script = script.map(AgentScript::read).transpose()?.unwrap_or_default();
    let mut connection = ClientConnection::open();
    let mut sessions = HashMap::new();
    while let Some(request) = connection.next_request() {
        let params = &request["params"];
        let session_id = params["sessionId"].as_str().map(str::to_owned);
        let answer = match request["method"].as_str().unwrap_or_default() {
            "initialize" => {
                let sessions =
                    if script.resumable { json!({"resume": {}, "close": {}}) } else { json!({}) };
                Ok(
                    json!({"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": sessions}}),
                )
            }
            "session/new" | "session/resume" => {
                let id = session_id.unwrap_or_else(|| format!("session-{:08x}", fastrand::u32(..)));
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                let cwd = text(&params["cwd"]).into();
                let task = text(&params["_meta"]["orchestrate"]["task"]);
                sessions.insert(id.clone(), ScriptedSession { cwd, task, cost_usd: 0.0 });
                Ok(json!({"sessionId": id}))
            }
            "session/close" => {
                sessions.remove(&session_id.unwrap_or_default());
                Ok(json!({}))
            }
            "session/prompt" => {
                match session_id.as_ref().and_then(|id| Some((id, sessions.get_mut(id)?))) {
                    Some((id, session)) => {
                        let blocks = params["prompt"].as_array().into_iter().flatten();
                        let prompt: String =
                            blocks.filter_map(|block| block["text"].as_str()).collect();
                        player::play(
                            &script.steps(&session.task, &prompt),
                            id,
                            session,
                            &mut connection,
                        )
                    }
                    None => Err(
                        json!({"code": -32002, "message": "Resource not found: no such session"}),
                    ),
                }
            }
            _ => Err(json!({"code": -32601, "message": "Method not found"})),
        };
        connection.respond(&request["id"], answer);
    }
    Ok(ExitCode::SUCCESS)
}
