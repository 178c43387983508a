//! What a reader could not use, and where that stands in the file.

use std::collections::HashMap;

use crate::text;

const MAX_MESSAGES: usize = 200;
const MAX_LINES_NAMED: usize = 1000;

#[derive(Debug)]
pub struct LineProblem {
    /// It counts from 1. `None` for a problem of the whole file.
    line: Option<usize>,
    message: String,
}

impl LineProblem {
    pub fn at(line: usize, message: impl AsRef<str>) -> Self {
        Self { line: Some(line), ..Self::of_file(message) }
    }

    pub fn of_file(message: impl AsRef<str>) -> Self {
        Self { line: None, message: text::one_line(message.as_ref(), 1000) }
    }
}

/// One line of text for each distinct message, with all the lines that it is about, in the file's order.
pub fn describe(file: &str, problems: &[LineProblem]) -> Vec<String> {
    let mut lines_of: HashMap<&str, Vec<usize>> = HashMap::new();
    for LineProblem { line, message } in problems {
        lines_of.entry(message).or_default().extend(line);
    }
    let mut groups = Vec::from_iter(lines_of);
    groups.iter_mut().for_each(|(_, lines)| lines.sort());
    groups.sort_by_key(|(message, lines)| (lines.first().copied(), *message));
    let describe_group = |(message, lines): &(&str, Vec<usize>)| match &lines[..] {
        [] => format!("{file}: {message}"),
        [line] => format!("{file}, line {line}: {message}"),
        lines => format!("{file}, lines {}: {message}", text::format_list(lines, MAX_LINES_NAMED)),
    };
    let unshown = groups.len().saturating_sub(MAX_MESSAGES);
    let rest = (unshown > 0).then(|| format!("… and {unshown} more in {file}"));
    groups.iter().take(MAX_MESSAGES).map(describe_group).chain(rest).collect()
}

/// Finds the line that a part of a text is on.
pub struct LineIndex<'a> {
    source: &'a str,
    newlines: Vec<usize>,
}

impl<'a> LineIndex<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, newlines: memchr::memchr_iter(b'\n', source.as_bytes()).collect() }
    }

    /// How many whole lines come before this byte.
    pub fn lines_before(&self, offset: usize) -> usize {
        self.newlines.partition_point(|&newline| newline < offset)
    }

    /// The number of the line on which `part`, a slice of the text, starts.
    pub fn line_of(&self, part: &str) -> usize {
        self.lines_before(part.as_ptr().addr() - self.source.as_ptr().addr()) + 1
    }

    /// The text from this byte to the end of its line.
    pub fn rest_of_line(&self, offset: usize) -> &'a str {
        let end = self.newlines.get(self.lines_before(offset));
        &self.source[offset..end.copied().unwrap_or(self.source.len())]
    }
}
