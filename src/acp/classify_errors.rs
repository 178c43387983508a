//! Classifies an agent's errors by their text, as quota, login, overload and so on. The text may label a failure, but
//! never causes one. The client, `pool` and `attempt` call it.

use serde_json::Value;

use crate::event::{Failure, FailureKind};
use crate::text;

pub const AUTH_REQUIRED: i64 = -32000;

const OUTAGE_PHRASES: [(FailureKind, &[&str]); 3] = [
    (
        FailureKind::Quota,
        &[
            "429",
            "rate limit",
            "ratelimit",
            "rate limited",
            "too many requests",
            "quota",
            "usage limit",
            "usagelimitexceeded",
            "hit your limit",
            "limit reached",
            "credit balance",
            "billing error",
            "resource exhausted",
        ],
    ),
    (
        FailureKind::Login,
        &[
            "401",
            "unauthorized",
            "authentication required",
            "authentication failed",
            "authentication error",
            "invalid api key",
            "incorrect api key",
            "invalid x api key",
            "api key not valid",
            "not logged in",
            "please run login",
            "please log in",
            "missing environment variable",
        ],
    ),
    (
        FailureKind::Overload,
        &[
            "500",
            "502",
            "503",
            "504",
            "529",
            "overloaded",
            "server error",
            "serveroverloaded",
            "high demand",
            "service unavailable",
            "at capacity",
            "stream disconnected",
            "connection error",
        ],
    ),
];

/// Returns the kind of outage that an error's text describes, if any.
pub fn classify_outage(text: &str) -> Option<FailureKind> {
    let words = text::head(text, 8000).split(|letter: char| !letter.is_alphanumeric());
    let words = format!(
        " {} ",
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").to_lowercase()
    );
    let matches =
        |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")));
    OUTAGE_PHRASES.iter().find(|(_, phrases)| matches(phrases)).map(|(kind, _)| *kind)
}

/// Whether a line of non-protocol output is a login prompt. Nobody can answer one through our pipe.
pub fn is_login_prompt(line: &str) -> bool {
    let line = text::head(line, 1000).to_lowercase();
    ["visit the following url", "enter the authorization code", "login required"]
        .iter()
        .any(|phrase| line.contains(phrase))
}

/// Reclassifies a failure to start an agent, if its output shows a cause that a restart will not fix.
pub fn classify_start_failure(failure: Failure) -> Failure {
    let output = failure.to_string().to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    if mentions(&[
        "trusted directory",
        "trusted folder",
        "untrusted folder",
        "folder is not trusted",
    ]) {
        let hint = "it does not trust the worktree; if you do, \
                      tell it to trust ~/orchestrate-worktrees, or $XDG_STATE_HOME/orchestrate if you have set that";
        Failure {
            kind: FailureKind::Config,
            message: format!("{hint}: {}", failure.message),
            ..failure
        }
    } else if failure.kind == FailureKind::Crash
        && mentions(&["not logged in", "please log in", "invalid api key"])
    {
        Failure { kind: FailureKind::Login, ..failure }
    } else {
        failure
    }
}

/// Whether a JSON-RPC error blames the MCP servers that the request named.
pub fn is_about_mcp(error: &Value) -> bool {
    error.to_string().to_lowercase().contains("mcp")
}

/// Converts a JSON-RPC error to a failure. The cause is often only in `data`, so that is read and shown too.
pub fn failure_from_rpc_error(method: &str, error: &Value) -> Failure {
    let message = error["message"].as_str().unwrap_or("no message");
    let data = error.get("data").filter(|data| !data.is_null()).map(|data| format!(" {data}"));
    let text = format!("{message}{}", data.unwrap_or_default());
    let by_code = (error["code"] == AUTH_REQUIRED).then_some(FailureKind::Login);
    // Some agents use the code for "authentication required" for any error.
    // Some give the HTTP status of the model's API as the code.
    let by_status = error["code"].as_u64().and_then(|status| classify_outage(&status.to_string()));
    let by_model = (error["data"]["errorKind"] == "model_not_found").then_some(FailureKind::Config);
    let kind =
        by_model.or(by_status).or(classify_outage(&text)).or(by_code).unwrap_or(FailureKind::Agent);
    Failure::new(kind, format!("`{method}` failed: {text}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wrappers_errors_get_their_kinds() {
        let internal = |data| json!({"code": -32603, "message": "Internal error", "data": data});
        for (error, kind) in [
            (json!({"code": -32000, "message": "Sign in"}), FailureKind::Login),
            (json!({"code": 429, "message": "Slow down"}), FailureKind::Quota),
            (json!({"code": 400, "message": "API key not valid."}), FailureKind::Login),
            (internal(json!({"errorKind": "model_not_found"})), FailureKind::Config),
            (internal(json!({"errorKind": "rate_limit"})), FailureKind::Quota),
            (internal(json!({"errorKind": "server_error"})), FailureKind::Overload),
            (internal(json!({"info": {"http_status_code": 429}})), FailureKind::Quota),
            (internal(json!({"codexErrorInfo": "usageLimitExceeded"})), FailureKind::Quota),
            (internal(json!({"errorKind": "unknown", "request": "a4291"})), FailureKind::Agent),
        ] {
            assert_eq!(failure_from_rpc_error("session/prompt", &error).kind, kind, "{error}");
        }
    }
}
