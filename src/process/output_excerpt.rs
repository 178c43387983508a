//! Keeps what matters of a command's output, however long that is: its start, its first failure and its end.
//! `shell` fills it.

use super::{OutputTail, reports_failure};
use crate::text;

const START_BYTES: usize = 2000;
/// A failure that would be lost in the middle takes this much of the start's room.
const FAILURE_BYTES: usize = 1500;
const END_BYTES: usize = 6000;
/// The search is on the run's thread, so a command that floods its output must not keep it going.
const MAX_LINES_SEARCHED: usize = 100_000;
const MAX_LINE_BYTES_SEARCHED: usize = 400;
const GAP: &str = "\n[…]\n";

pub(super) struct OutputExcerpt {
    start: String,
    end: OutputTail,
    first_failure: Option<FirstFailure>,
    total_bytes: usize,
    lines_searched: usize,
}

/// The output from its first line that reports a failure.
struct FirstFailure {
    offset: usize,
    text: String,
}

impl Default for OutputExcerpt {
    fn default() -> Self {
        let (start, end) = (String::new(), OutputTail::new(END_BYTES));
        Self { start, end, first_failure: None, total_bytes: 0, lines_searched: 0 }
    }
}

impl OutputExcerpt {
    pub fn push(&mut self, lines: &str) {
        self.note_failure(lines);
        self.total_bytes += lines.len();
        let space = if self.end.is_empty() { START_BYTES - self.start.len() } else { 0 };
        let (start, rest) = lines.split_at(text::head(lines, space).len());
        self.start.push_str(start);
        self.end.push(rest.as_bytes());
    }

    pub fn text(&self) -> String {
        let end = self.end.text();
        if !self.end.is_truncated() {
            return format!("{}{end}", self.start);
        }
        let short_start = text::head(&self.start, START_BYTES - FAILURE_BYTES);
        let middle = short_start.len()..self.total_bytes - end.len();
        match self.first_failure.as_ref().filter(|failure| middle.contains(&failure.offset)) {
            Some(failure) => {
                let failure = text::head(&failure.text, middle.end - failure.offset);
                [short_start, failure, &end].join(GAP)
            }
            None => [self.start.as_str(), &end].join(GAP),
        }
    }

    fn note_failure(&mut self, lines: &str) {
        if let Some(failure) = &mut self.first_failure {
            let is_contiguous = failure.offset + failure.text.len() == self.total_bytes;
            let space = if is_contiguous { FAILURE_BYTES - failure.text.len() } else { 0 };
            return failure.text.push_str(text::head(lines, space));
        }
        let mut at = 0;
        for line in lines.split_inclusive('\n').take(MAX_LINES_SEARCHED - self.lines_searched) {
            if reports_failure(text::head(line, MAX_LINE_BYTES_SEARCHED)) {
                let text = text::head(&lines[at..], FAILURE_BYTES).to_owned();
                self.first_failure = Some(FirstFailure { offset: self.total_bytes + at, text });
                return;
            }
            at += line.len();
            self.lines_searched += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Failure;

    #[test]
    fn the_first_failure_is_kept_once_wherever_it_is() {
        for failing in [1, 20, 70, 400, 690, 899] {
            let mut excerpt = OutputExcerpt::default();
            for number in 0..900 {
                let verdict = if number == failing { "not ok" } else { "ok" };
                excerpt.push(&format!("{verdict} {number} - größe of a test\n"));
            }
            let text = excerpt.text();
            assert_eq!(text.matches(&format!("not ok {failing} ")).count(), 1, "{text}");
            assert!(text.starts_with("ok 0 ") && text.contains("ok 899 "), "{text}");
            assert!(text.len() <= Failure::MAX_DETAIL_BYTES);
        }
    }
}
