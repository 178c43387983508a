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
    let words = format!(" {} ", words_of(text::head(text, 8000)).join(" ").to_lowercase());
    let matches =
        |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")));
    OUTAGE_PHRASES.iter().find(|(_, phrases)| matches(phrases)).map(|(kind, _)| *kind)
}

/// Splits `text` into words. A line and column such as `401:12`, or a decimal such as `1.500`, is one word, so that no part of it
/// is taken for an HTTP status.
fn words_of(text: &str) -> Vec<&str> {
    let (mut words, mut start) = (Vec::new(), 0);
    for (at, separator) in text.match_indices(|it: char| !it.is_alphanumeric()) {
        let next = at + separator.len();
        let is_in_number = matches!(separator, ":" | ".")
            && text[..at].ends_with(char::is_numeric)
            && text[next..].starts_with(char::is_numeric);
        if !is_in_number {
            words.push(&text[start..at]);
            start = next;
        }
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    words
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

/// Whether a JSON-RPC error blames the MCP servers that the request named. The name of its `folder` does not count.
pub fn is_about_mcp(error: &Value, folder: &str) -> bool {
    error.to_string().replace(folder, "").to_lowercase().contains("mcp")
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
            (internal(json!("at run (agent.js:401:12)\nat go (a.js:7:429)")), FailureKind::Agent),
            (internal(json!("gave up after 1.500 s")), FailureKind::Agent),
            (internal(json!("HTTP/1.1 503. Try later")), FailureKind::Overload),
        ] {
            assert_eq!(failure_from_rpc_error("session/prompt", &error).kind, kind, "{error}");
        }
    }

    #[test]
    fn a_folder_with_mcp_in_its_name_does_not_make_an_error_about_mcp() {
        let is_about = |message| is_about_mcp(&json!({"message": message}), "/w/mcp-server");
        assert!(is_about("No MCP servers in /w/mcp-server"));
        assert!(!is_about("Cannot read /w/mcp-server/settings.json"));
    }
}
