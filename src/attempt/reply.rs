//! Reads an agent's final reply.

use crate::event::{Receipt, Task, text};

const LONGEST_RECORDED: usize = 16 << 10;
const LONGEST_SUMMARY: usize = 2000;
const MOST_ITEMS: usize = 10;

/// The reply as it is stored: printable and bounded, and still blocked if it was.
pub fn for_record(reply: &str) -> String {
    let reply = text::printable(reply);
    let abridged = text::abridge(reply.trim(), LONGEST_RECORDED);
    match blocked(&reply).filter(|_| blocked(&abridged).is_none()) {
        Some(question) => format!("BLOCKED: {question}\n\n{abridged}"),
        None => abridged,
    }
}

/// The question, if the agent gave up: the rest of the `BLOCKED:` paragraph.
pub fn blocked(reply: &str) -> Option<String> {
    let mut lines = own_lines(reply);
    let first = lines.find_map(|line| after_mark(line, "BLOCKED:"))?;
    let lines = [first].into_iter().chain(lines).skip_while(|line| line.trim().is_empty());
    let question = lines.take_while(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n");
    Some(if question.is_empty() {
        "(it gave no question)".into()
    } else {
        text::head(&question, 2000).into()
    })
}

pub fn says_resolved(reply: &str) -> bool {
    own_lines(reply).any(|line| after_mark(line, "RESOLVED:").is_some())
}

/// The parts of a receipt that are the agent's word. A free-form reply becomes the summary.
pub fn parse(reply: &str, task: &Task) -> Receipt {
    if task.is_command() {
        return Receipt { summary: text::abridge(reply, LONGEST_SUMMARY), ..Receipt::default() };
    }
    const HEADINGS: [&str; 4] = ["summary", "files", "open questions", "verified"];
    let (mut parts, mut current) = (HEADINGS.map(|_| Vec::new()), 0);
    for line in reply.lines() {
        let (label, rest) = line.split_once(':').unwrap_or((line, ""));
        let label = label.trim_matches(['#', '*', ' ']).to_lowercase();
        match HEADINGS.iter().position(|heading| *heading == label) {
            Some(heading) => {
                current = heading;
                parts[current].push(rest.trim_start_matches(['*', ' ']));
            }
            None => parts[current].push(line),
        }
    }
    // Its list of files is dropped: git has the true one.
    let [summary, _, questions, claims] = parts;
    let summary = text::abridge(summary.join("\n").trim(), LONGEST_SUMMARY);
    Receipt {
        summary,
        open_questions: items(&questions),
        claims: items(&claims),
        ..Receipt::default()
    }
}

fn items(lines: &[&str]) -> Vec<String> {
    let items = lines.iter().map(|line| text::line(line.trim_start_matches(['-', '*', ' ']), 400));
    let says_none = |item: &str| {
        ["", "none", "nothing", "n/a"].contains(&item.to_lowercase().trim_end_matches('.'))
    };
    items.filter(|item| !says_none(item)).take(MOST_ITEMS).collect()
}

/// The lines outside fenced code, where an agent may only be quoting.
fn own_lines(reply: &str) -> impl Iterator<Item = &str> {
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
fn after_mark<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    let rest = line.trim_start_matches(['*', '#', ' ']).strip_prefix(mark.trim_end_matches(':'))?;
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
            assert_eq!(blocked(reply).as_deref(), question, "{reply}");
        }
    }

    #[test]
    fn a_long_reply_stays_blocked() {
        let filler = "words\n".repeat(10_000);
        let recorded = for_record(&format!("{filler}BLOCKED: Which key?\n\n{filler}"));
        assert_eq!(blocked(&recorded).as_deref(), Some("Which key?"));
    }
}
