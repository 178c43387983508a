//! Finds the lines of a command's output that say what went wrong. The first lines are seldom those, and nor are the
//! last when a runner goes on after a failed test.

use crate::process::reports_failure;
use crate::text;

const MAX_LINES: usize = 12;
/// The last lines, where runners put their verdict.
const VERDICT_LINES: usize = 3;
const CUT: &str = "[…]";
const MAX_LINE_BYTES: usize = 400;

/// A few lines of `output`: those from its first line that reports a failure, or else its end.
pub fn failure_excerpt(output: &str) -> String {
    let lines: Vec<_> = output.lines().collect();
    let start = lines.iter().position(|line| reports_failure(line));
    let rest = &lines[start.unwrap_or(lines.len().saturating_sub(MAX_LINES))..];
    let shown = if rest.len() <= MAX_LINES {
        rest.to_vec()
    } else {
        let (failure, verdict) = rest.split_at(rest.len() - VERDICT_LINES);
        [start_and_message(failure), vec![CUT], verdict.to_vec()].concat()
    };
    shown.into_iter().map(shortened).collect::<Vec<_>>().join("\n")
}

/// The first of the many `lines` of a failure. A traceback ends with its message, so that takes the place of some.
fn start_and_message<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let room = MAX_LINES - VERDICT_LINES - 1;
    match lines.iter().position(|line| line.contains("Error: ")).filter(|&at| at >= room) {
        Some(message) => [&lines[..room - 2], &[CUT, lines[message]]].concat(),
        None => lines[..room].to_vec(),
    }
}

fn shortened(line: &str) -> String {
    match line.len() > MAX_LINE_BYTES {
        true => format!("{}…", text::head(line, MAX_LINE_BYTES - '…'.len_utf8())),
        false => line.into(),
    }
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
        assert!(failure_excerpt(&"long ".repeat(100)).ends_with('…'));
    }

    #[test]
    fn the_message_at_the_end_of_a_traceback_is_kept() {
        let (frames, more) = ("  in a_function\n".repeat(20), "output\n".repeat(20));
        let excerpt = failure_excerpt(&format!("FAILED a\n{frames}E  ImportError: no b\n{more}"));
        assert!(excerpt.starts_with("FAILED a\n") && excerpt.contains("ImportError: no b"));
        assert_eq!(excerpt.lines().count(), MAX_LINES);
    }
}
