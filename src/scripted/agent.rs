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
                let [model, effort] = [&script.models, &script.efforts]
                    .map(|offered| offered.first().cloned().unwrap_or_default());
                let session = ScriptedSession { cwd, task, cost_usd: 0.0, model, effort };
                let options = config_options(&script, &session);
                sessions.insert(id.clone(), session);
                Ok(json!({"sessionId": id, "configOptions": options}))
            }
            "session/set_config_option" => session_id
                .and_then(|id| sessions.get_mut(&id))
                .ok_or_else(no_such_session)
                .and_then(|session| set_config_option(&script, session, params)),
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
                    None => Err(no_such_session()),
                }
            }
            _ => Err(json!({"code": -32601, "message": "Method not found"})),
        };
        connection.respond(&request["id"], answer);
    }
    Ok(ExitCode::SUCCESS)
}

fn no_such_session() -> Value {
    json!({"code": -32002, "message": "Resource not found: no such session"})
}

/// The session's choices of model and effort, as far as the script offers any.
fn config_options(script: &AgentScript, session: &ScriptedSession) -> Value {
    let selects = [
        ("model", "model", &script.models, &session.model),
        ("effort", "thought_level", &script.efforts, &session.effort),
    ];
    let offered = selects.into_iter().filter(|(_, _, values, _)| !values.is_empty());
    let options = offered.map(|(id, category, values, current)| {
        let values: Value = values.iter().map(|it| json!({"value": it, "name": it})).collect();
        json!({"id": id, "name": id, "category": category, "type": "select",
            "currentValue": current, "options": values})
    });
    options.collect()
}

fn set_config_option(
    script: &AgentScript,
    session: &mut ScriptedSession,
    params: &Value,
) -> Result<Value, Value> {
    let value = params["value"].as_str().unwrap_or_default().to_owned();
    match params["configId"].as_str() {
        Some("model") if script.models.contains(&value) => session.model = value,
        Some("effort") if script.efforts.contains(&value) => session.effort = value,
        _ => return Err(json!({"code": -32602, "message": format!("Invalid params: `{value}`")})),
    }
    Ok(json!({"configOptions": config_options(script, session)}))
}
