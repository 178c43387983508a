//! Parses an agent's final reply for the other steps of an attempt: `BLOCKED:` and the other marker lines, a
//! reviewer's verdict, and a planner's TOML. Does no I/O.

use crate::event::Receipt;
use crate::plan::Task;
use crate::text;

/// How much of a reply is stored, unless it is a planner's.
pub const MAX_REPLY_BYTES: usize = 16 << 10;
pub const MAX_PLAN_REPLY_BYTES: usize = 512 << 10;

/// Makes the reply printable and shortens it for storage. A `BLOCKED:` question is kept even if its line was cut.
pub fn for_storage(reply: &str, max_bytes: usize) -> String {
    let reply = text::printable(reply);
    let abridged = text::truncate_middle(reply.trim(), max_bytes);
    match blocked_question(&reply).filter(|_| blocked_question(&abridged).is_none()) {
        Some(question) => format!("BLOCKED: {question}\n\n{abridged}"),
        None => abridged,
    }
}

/// The question, if the agent gave up: the rest of the `BLOCKED:` paragraph.
pub fn blocked_question(reply: &str) -> Option<String> {
    let mut lines = unfenced_lines(reply);
    let first = lines.find_map(|line| after_marker(line, "BLOCKED:"))?;
    let lines = [first].into_iter().chain(lines).skip_while(|line| line.trim().is_empty());
    let question = lines.take_while(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n");
    Some(if question.is_empty() {
        "(it gave no question)".into()
    } else {
        text::head(&question, 2000).into()
    })
}

/// Whether the reply has a `RESOLVED:` line, by which the author accepts a conflicted file as it is.
pub fn says_resolved(reply: &str) -> bool {
    unfenced_lines(reply).any(|line| after_marker(line, "RESOLVED:").is_some())
}

/// The reason in the author's last `CHECKS CHANGED: WHY` line.
pub fn reason_for_changed_checks(reply: &str) -> Option<String> {
    let reasons = unfenced_lines(reply)
        .filter_map(|line| after_marker(line.trim_start_matches("- "), "CHECKS CHANGED:"));
    reasons.filter(|reason| !reason.is_empty()).last().map(|reason| text::one_line(reason, 350))
}

/// Whether the reviewer's last verdict is an approval. `None` if it gave none, or one that we do not know.
pub fn approves(reply: &str) -> Option<bool> {
    // A verdict may also be the last sentence of the last line, unless that line is a quote or names two verdicts.
    let last_line = unfenced_lines(reply)
        .filter(|line| !line.trim().is_empty())
        .last()
        .filter(|line| !line.starts_with('>'));
    let at_end = last_line
        .and_then(|line| line.split_once("VERDICT:"))
        .filter(|(before, _)| before.trim_end_matches([' ', '*']).ends_with(['.', '!']));
    let at_end =
        at_end.map(|(_, verdict)| verdict.trim()).filter(|verdict| !verdict.contains("VERDICT"));
    let verdict = at_end
        .or(unfenced_lines(reply).filter_map(|line| after_marker(line, "VERDICT:")).last())?;
    match verdict.trim_matches(['`', '.', '*']).to_lowercase().as_str() {
        "approve" | "approved" => Some(true),
        verdict => verdict.starts_with("changes").then_some(false),
    }
}

/// The contents of the one fenced `toml` block in a planner's reply.
pub fn toml_block(reply: &str) -> Result<String, &'static str> {
    let lines: Vec<_> = reply.lines().collect();
    let is_opening = |line: &&str| {
        line.trim().starts_with("```")
            && line.trim().trim_start_matches('`').trim().eq_ignore_ascii_case("toml")
    };
    let start = lines
        .iter()
        .position(is_opening)
        .ok_or("the planner's reply has no fenced `toml` block")?;
    let fence = lines[start].trim().trim_end_matches(|character| character != '`');
    // A prompt in the plan may hold fences of its own, so the block ends where the TOML does.
    let ends = (start + 1..lines.len()).filter(|&end| lines[end].trim() == fence);
    let block = |end: &usize| lines[start + 1..*end].join("\n");
    let end = ends
        .clone()
        .take(50)
        .find(|end| block(end).parse::<toml::Table>().is_ok())
        .or(ends.clone().next_back());
    let end = end.ok_or("the planner's `toml` block is not closed")?;
    if lines[end..].iter().any(is_opening) {
        return Err("the planner's reply has more than one `toml` block");
    }
    Ok(block(&end))
}

/// Fills in the parts of a receipt that come from the reply. The output of a command is all summary.
pub fn parse_receipt(reply: &str, task: &Task) -> Receipt {
    if task.is_command() { Receipt::from_output(reply) } else { Receipt::from_reply(reply) }
}

/// The lines outside fenced code blocks. Inside one, an agent may only be quoting.
fn unfenced_lines(reply: &str) -> impl Iterator<Item = &str> {
    let is_fence = |line: &str| line.trim_start().starts_with("```");
    // A fence that is never closed hides nothing.
    let mut fences_left = reply.lines().filter(|line| is_fence(line)).count() / 2 * 2;
    reply.lines().filter(move |line| {
        let toggles = is_fence(line) && fences_left > 0;
        fences_left -= usize::from(toggles);
        !toggles && fences_left % 2 == 0
    })
}

/// What follows `mark` at the start of a line, allowing for Markdown emphasis.
fn after_marker<'a>(line: &'a str, marker: &str) -> Option<&'a str> {
    let rest =
        line.trim_start_matches(['*', '#', '`', ' ']).strip_prefix(marker.trim_end_matches(':'))?;
    Some(rest.trim_start_matches('*').strip_prefix(':')?.trim_matches(['*', ' ']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_of_its_own_blocks() {
        for (reply, question) in [
            ("I looked.\nBLOCKED: Which key?\nA or B?\n\nThanks", Some("Which key?\nA or B?")),
            ("**BLOCKED:** Which key?", Some("Which key?")),
            ("```\nBLOCKED: Which key?", Some("Which key?")),
            ("I am not BLOCKED: all is well", None),
            ("```\nBLOCKED: a log line\n```\nDone.", None),
        ] {
            assert_eq!(blocked_question(reply).as_deref(), question, "{reply}");
        }
    }

    #[test]
    fn a_verdict_starts_a_line_or_is_the_last_sentence() {
        for (reply, verdict) in [
            ("**VERDICT: approve**", Some(true)),
            ("Looks good. VERDICT: approve", Some(true)),
            ("Add a test. VERDICT: changes", Some(false)),
            ("I cannot say VERDICT: approve", None),
            ("> Fine. VERDICT: approve", None),
        ] {
            assert_eq!(approves(reply), verdict, "{reply}");
        }
    }

    #[test]
    fn a_long_reply_stays_blocked() {
        let filler = "words\n".repeat(10_000);
        let recorded =
            for_storage(&format!("{filler}BLOCKED: Which key?\n\n{filler}"), MAX_REPLY_BYTES);
        assert_eq!(blocked_question(&recorded).as_deref(), Some("Which key?"));
    }
}
