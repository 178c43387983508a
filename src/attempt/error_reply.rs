//! Recognizes a reply that is an error of the model's API, which some agents pass on as if the model had said it.
//! `agent_turn` calls it. Does no I/O.

use crate::acp::classify_outage;
use crate::event::FailureKind;
use crate::text;

/// A longer text, not counting a JSON body in it, is taken for a real answer.
const MAX_ERROR_BYTES: usize = 600;

/// How agents begin any error of the API, whatever follows.
const API_ERROR_STARTS: [&str; 7] = [
    "api error:",
    "api error (",
    "unexpected status 4",
    "unexpected status 5",
    "exceeded retry limit,",
    "stream disconnected before",
    "stream error:",
];

/// How an outage begins. The rest must say which.
const OUTAGE_STARTS: [&str; 6] = [
    "error:",
    "credit balance is",
    "you've hit your",
    "you exceeded",
    "we're currently experiencing",
    "selected model is at",
];

/// Names of outages. An answer can have one as its subject, so it counts only if no sentence goes on from it.
const OUTAGE_NAMES: [&str; 11] = [
    "api error 529",
    "529 overloaded",
    "429 too many requests",
    "401 unauthorized",
    "invalid api key",
    "claude ai usage limit reached",
    "usage limit reached",
    "rate limit reached",
    "rate limit exceeded",
    "quota exceeded",
    "stream disconnected",
];

/// Whole replies with which Claude gives up on a request.
const OTHER_ERRORS: [(&str, FailureKind); 2] =
    [("request timed out", FailureKind::Overload), ("prompt is too long", FailureKind::Agent)];

/// Words with which an agent tells of its work, and which the errors of the APIs do not have.
const WORK_WORDS: [&str; 18] = [
    "i",
    "now",
    "done",
    "summary",
    "verified",
    "added",
    "fixed",
    "fix",
    "implemented",
    "updated",
    "changed",
    "removed",
    "handled",
    "handles",
    "retried",
    "caused",
    "came",
    "means",
];

/// The reply without the warning that Codex puts first for a model that it does not know.
pub fn without_model_warning(reply: &str) -> &str {
    match reply.strip_prefix("Warning: Model metadata for ") {
        Some(rest) => rest.split_once('\n').map_or("", |(_, reply)| reply.trim_start()),
        None => reply,
    }
}

/// The kind of failure, if the reply is nothing but an error of the model's API.
pub fn bare_error(reply: &str) -> Option<FailureKind> {
    // Quotes and Markdown are the model's, so only such signs as a bracket or a warning symbol are skipped.
    let reply = reply
        .trim_start_matches(|sign: char| !sign.is_alphanumeric() && !"`'\">#*-".contains(sign));
    let prose = match reply.find('{').zip(reply.rfind('}')) {
        Some((open, close)) if open < close => format!("{}{}", &reply[..open], &reply[close..]),
        _ => reply.to_owned(),
    };
    let prose = prose.to_lowercase().replace('\u{2019}', "'");
    if prose.len() > MAX_ERROR_BYTES || tells_of_work(&prose) {
        return None;
    }
    let stands_alone = |rest: &str| {
        rest.starts_with(" for ") || !rest.trim_start_matches(' ').starts_with(char::is_alphabetic)
    };
    if API_ERROR_STARTS.iter().any(|start| prose.starts_with(start)) {
        Some(classify_outage(reply).unwrap_or(FailureKind::Agent))
    } else if OUTAGE_STARTS.iter().any(|start| prose.starts_with(start))
        || OUTAGE_NAMES.iter().any(|name| prose.strip_prefix(name).is_some_and(stands_alone))
    {
        classify_outage(reply)
    } else {
        OTHER_ERRORS
            .into_iter()
            .find(|(error, _)| prose.trim_end_matches('.') == *error)
            .map(|(_, kind)| kind)
    }
}

/// The kind of outage that a short reply mentions. A real answer may mention one too, so this alone proves nothing.
pub fn mentioned_outage(reply: &str) -> Option<FailureKind> {
    let start = reply.trim_start_matches(|sign: char| !sign.is_alphanumeric());
    let start = text::head(start, 100).to_lowercase();
    let work_starts = ["done", "i ", "summary", "added", "fixed", "implemented", "ok"];
    let reports_work = work_starts.iter().any(|word| start.starts_with(word));
    (reply.len() < 400 && !reports_work).then(|| classify_outage(reply))?
}

fn tells_of_work(prose: &str) -> bool {
    // The errors are in English, so other letters are the model's.
    let is_foreign = prose.contains(|letter: char| letter.is_alphabetic() && !letter.is_ascii());
    let prose = prose
        .replace("right now", "")
        .replace("for now", "")
        .replace("again now", "")
        .replace("i'", "i ");
    // A word is not looked for inside an address or a model's name.
    let mut words = prose
        .split_whitespace()
        .map(|word| word.trim_matches(|sign: char| !sign.is_alphanumeric()));
    is_foreign || words.any(|word| WORK_WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_only_an_error_gets_its_kind() {
        let long_body =
            format!(r#"API Error: 500 {{"message":"I failed now. {}"}}"#, "x".repeat(900));
        for (reply, kind) in [
            ("API Error: 529", FailureKind::Overload),
            ("API Error: 500 Internal server error. Please try again now.", FailureKind::Overload),
            ("Request timed out", FailureKind::Overload),
            ("Prompt is too long", FailureKind::Agent),
            (
                "API Error: 529 Overloaded. This is a server-side issue, usually temporary.",
                FailureKind::Overload,
            ),
            (&long_body, FailureKind::Overload),
            ("We\u{2019}re currently experiencing high demand right now.", FailureKind::Overload),
            ("[API Error: 429 Resource exhausted]", FailureKind::Quota),
            ("exceeded retry limit, last status: 429 Too Many Requests", FailureKind::Quota),
            ("Rate limit reached for this model", FailureKind::Quota),
            ("Claude AI usage limit reached|1767225600", FailureKind::Quota),
            ("Invalid API key \u{b7} Please run /login", FailureKind::Login),
            ("API Error: 400 prompt is too long", FailureKind::Agent),
            (
                "unexpected status 404 Not Found: no such model, url: http://test/v1",
                FailureKind::Agent,
            ),
            (
                "Warning: Model metadata for `x` not found. Defaulting to fallback metadata.\n\n\
                 unexpected status 503 Service Unavailable",
                FailureKind::Overload,
            ),
        ] {
            assert_eq!(bare_error(without_model_warning(reply)), Some(kind), "{reply}");
        }
    }

    #[test]
    fn a_reply_that_quotes_an_error_is_none() {
        for reply in [
            "The client waits and tries again after API Error: 529.",
            "API Error: 529 is now retried three times.",
            "API Error: 529 Overloaded\n\nSummary: that line goes to the log.",
            "API Error: 529 \u{4f1a}\u{91cd}\u{8bd5}",
            "`API Error: 529` gets a backoff.",
            "> API Error: 529\nThat one gets a backoff.",
            "Rate limit exceeded responses carry a Retry-After header.",
            "429 Too Many Requests is what the limiter answers.",
            "Error: messages start with this prefix.",
            "API errors go to the log, with 500 as their status.",
            "Warning: Model metadata for `x` not found.\n\nDone.",
            "",
        ] {
            assert_eq!(bare_error(without_model_warning(reply)), None, "{reply}");
        }
    }
}
