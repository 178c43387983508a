//! Finds the lines of a command's output that say what went wrong. The first lines are seldom those, and nor are the
//! last when a runner goes on after a failed test.

use crate::text;

const MAX_LINES: usize = 12;
/// The last lines, where runners put their verdict.
const VERDICT_LINES: usize = 3;
const MAX_LINE_BYTES: usize = 400;

/// These are compared in lower case.
const FAILURE_STARTS: [&str; 10] =
    ["not ok", "fail", "--- fail", "error", "fatal", "panic", "assert", "✗", "✖", "×"];
const FAILURE_PHRASES: [&str; 3] = ["error:", ": error", "panicked at"];
const SUCCESS_STARTS: [&str; 6] = ["ok ", "pass", "--- pass", "# subtest", "✓", "✔"];

/// A few lines of `output`: those from its first line that reports a failure, or else its end.
pub fn failure_excerpt(output: &str) -> String {
    let lines: Vec<_> = output.lines().map(|line| text::head(line, MAX_LINE_BYTES)).collect();
    let start = lines.iter().position(|line| reports_failure(line));
    let rest = &lines[start.unwrap_or(lines.len().saturating_sub(MAX_LINES))..];
    if rest.len() <= MAX_LINES {
        return rest.join("\n");
    }
    let (first, verdict) = (MAX_LINES - VERDICT_LINES - 1, rest.len() - VERDICT_LINES);
    [&rest[..first], &["[…]"], &rest[verdict..]].concat().join("\n")
}

pub(super) fn reports_failure(line: &str) -> bool {
    let lower = line.trim().to_lowercase();
    let starts_with = |starts: &[&str]| starts.iter().any(|start| lower.starts_with(start));
    let has_phrase =
        line.contains("FAILED") || FAILURE_PHRASES.iter().any(|phrase| lower.contains(phrase));
    !starts_with(&SUCCESS_STARTS) && (starts_with(&FAILURE_STARTS) || has_phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_starts_at_the_failure_and_ends_with_the_verdict() {
        let passes = |numbers: std::ops::Range<u32>| -> String {
            numbers.map(|number| format!("ok {number} - shows an error: fine\n")).collect()
        };
        let output = format!("{}not ok 30 - adds\n{}# fail 1", passes(1..30), passes(31..60));
        let excerpt = failure_excerpt(&output);
        assert!(excerpt.starts_with("not ok 30 - adds\n") && excerpt.ends_with("# fail 1"));
        assert_eq!(excerpt.lines().count(), MAX_LINES);
        assert!(failure_excerpt(&passes(1..60)).starts_with("ok 48 "));
    }
}
