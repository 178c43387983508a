//! Reads the parts of a receipt that come from a reply. `attempt` calls it for the reply of checked work, and `progress`
//! for the replies before that.

use super::receipt::Receipt;
use crate::text;

const MAX_SUMMARY_BYTES: usize = 2000;
const MAX_ITEMS: usize = 10;

impl Receipt {
    pub fn from_output(output: &str) -> Self {
        Self { summary: text::truncate_middle(output, MAX_SUMMARY_BYTES), ..Self::default() }
    }

    /// Reads the headings of an agent's reply. A free-form reply becomes the summary.
    pub fn from_reply(reply: &str) -> Self {
        const HEADINGS: [&str; 4] = ["summary", "files", "open questions", "verified"];
        let mut parts = HEADINGS.map(|_| Vec::new());
        let mut current = 0;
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
        let summary = text::truncate_middle(summary.join("\n").trim(), MAX_SUMMARY_BYTES);
        Self {
            summary,
            open_questions: list_items(&questions),
            claims: list_items(&claims),
            ..Self::default()
        }
    }
}

fn list_items(lines: &[&str]) -> Vec<String> {
    let items =
        lines.iter().map(|line| text::one_line(line.trim_start_matches(['-', '*', ' ']), 400));
    let says_none = |item: &str| {
        ["", "none", "nothing", "n/a"].contains(&item.to_lowercase().trim_end_matches('.'))
    };
    items.filter(|item| !says_none(item)).take(MAX_ITEMS).collect()
}
