//! Works out how to select a session's model, effort or mode from what the agent offers. It does no I/O: `session`
//! makes the calls.

use agent_client_protocol_schema::v1 as acp;
use serde_json::{Value, json};

use super::classify_errors::failure_from_rpc_error;
use crate::agents::is_full_model_id;
use crate::event::{Failure, FailureKind};
use crate::text;

/// Its name is that of the user's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum SessionOption {
    Model,
    Effort,
    Mode,
}

/// The call that selects a value.
#[derive(Debug)]
pub struct Selection {
    pub method: &'static str,
    pub params: Value,
    /// For a value that the agent did not offer: what to tell the user if it is refused.
    refusal: Option<String>,
}

impl Selection {
    pub fn failure(&self, error: &Value) -> Failure {
        let failure = failure_from_rpc_error(self.method, error);
        match self.refusal.as_ref().filter(|_| failure.kind == FailureKind::Agent) {
            Some(refusal) => {
                Failure::new(FailureKind::Config, format!("{refusal} ({})", failure.message))
            }
            None => failure,
        }
    }
}

/// The call that selects `value` in the session `id`, which the agent described as `session`. `None` if it is
/// selected already, or if the option `is_optional` and the agent lacks it.
pub fn selection(
    id: &str,
    session: &Value,
    option: SessionOption,
    value: &str,
    is_optional: bool,
) -> Result<Option<Selection>, Failure> {
    let (id, wanted) = (id.to_owned(), value.to_owned());
    let (offered, call) = match (config_option(&session["configOptions"], option), option) {
        (Some(config), _) if config["currentValue"] == value => return Ok(None),
        (Some(config), _) => {
            let name = config["id"].as_str().map_or(option.to_string(), str::to_owned);
            let value = acp::SessionConfigValueId::new(wanted);
            let request = acp::SetSessionConfigOptionRequest::new(id, name, value);
            (offered_values(config), Some(("session/set_config_option", json!(request))))
        }
        // Agents that predate config options have a method for each.
        (None, SessionOption::Mode) => (
            field_of_each(&session["modes"]["availableModes"], "id"),
            Some(("session/set_mode", json!(acp::SetSessionModeRequest::new(id, wanted)))),
        ),
        (None, SessionOption::Model) if session["models"].is_object() => (
            field_of_each(&session["models"]["availableModels"], "modelId"),
            Some(("session/set_model", json!({"sessionId": id, "modelId": wanted}))),
        ),
        (None, _) => (Vec::new(), None),
    };
    if offered.is_empty() && is_optional {
        return Ok(None);
    }
    let offer =
        if offered.is_empty() { "no choice".into() } else { text::format_list(&offered, 20) };
    let refusal = format!(
        "the agent has no {option} `{value}`: it offers {offer}; change `{option}` in agents.toml or in the task"
    );
    match call {
        Some((method, params)) if offered.contains(&value) => {
            Ok(Some(Selection { method, params, refusal: None }))
        }
        Some((method, params)) if option == SessionOption::Model && is_full_model_id(value) => {
            Ok(Some(Selection { method, params, refusal: Some(refusal) }))
        }
        _ => Err(Failure::new(FailureKind::Config, refusal)),
    }
}

/// Finds the config option by its category. Some agents give the category only as the option's id.
fn config_option(options: &Value, option: SessionOption) -> Option<&Value> {
    let category = match option {
        SessionOption::Model => "model",
        SessionOption::Effort => "thought_level",
        SessionOption::Mode => "mode",
    };
    let selects = || options.as_array().into_iter().flatten().filter(|it| it["type"] == "select");
    let by = |key: &str| selects().find(|it| it[key] == category);
    by("category").or_else(|| by("id"))
}

fn offered_values(option: &Value) -> Vec<&str> {
    let entries = option["options"].as_array().into_iter().flatten();
    // An entry is a value, or a group of them.
    entries
        .flat_map(|entry| {
            entry["value"].as_str().map_or_else(|| offered_values(entry), |value| vec![value])
        })
        .collect()
}

fn field_of_each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|item| item[field].as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::SessionOption::{Effort, Model};
    use super::*;

    fn method(session: &Value, option: SessionOption, value: &str) -> Result<&'static str, String> {
        let selected = selection("s", session, option, value, false);
        selected.map(|call| call.unwrap().method).map_err(|failure| failure.message)
    }

    #[test]
    fn a_full_model_id_is_tried_and_a_mistyped_alias_or_effort_is_refused() {
        let select = |category, value| json!({"id": "x", "type": "select", "category": category, "options": [{"value": value}]});
        let session =
            json!({"configOptions": [select("model", "opus"), select("thought_level", "low")]});
        for (option, value) in [(Model, "opus"), (Model, "claude-opus-4-6"), (Effort, "low")] {
            assert_eq!(method(&session, option, value), Ok("session/set_config_option"));
        }
        assert!(method(&session, Model, "opsu").unwrap_err().contains("it offers opus"));
        assert!(
            method(&session, Effort, "9").unwrap_err().contains("no effort `9`: it offers low")
        );

        let tried = selection("s", &session, Model, "bad-1", false).unwrap().unwrap();
        assert_eq!(
            tried.failure(&json!({"code": -32602, "message": "No"})).kind,
            FailureKind::Config
        );
        assert_eq!(tried.failure(&json!({"code": 429, "message": "No"})).kind, FailureKind::Quota);
    }

    #[test]
    fn an_agent_without_config_options_gets_the_older_method_or_is_refused() {
        let session = json!({"models": {"availableModels": [{"modelId": "auto"}]}});
        assert_eq!(method(&session, Model, "gemini-9"), Ok("session/set_model"));
        assert!(method(&session, Effort, "low").unwrap_err().contains("no choice"));
        assert!(method(&json!({}), Model, "gemini-9").is_err());
        assert!(selection("s", &session, Effort, "low", true).unwrap().is_none());
    }
}
