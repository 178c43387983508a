//! Takes apart the first line of a task, such as `[ ] **T012** [P] [US1] Create the model` or `[-]* 2.1 Add tests`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Open,
    InProgress,
    Done,
    /// Some other character stands in the box.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdKind {
    /// Spec Kit's: `T012` or `T012a`.
    Lettered,
    /// Kiro's: `2.` or `2.1`.
    Numbered,
    /// A number with no dot, which may also be the start of a sentence.
    BareNumber,
}

#[derive(Debug)]
pub struct TaskLine<'a> {
    /// `None` if it has no box.
    pub mark: Option<Mark>,
    pub is_optional: bool,
    pub is_struck_out: bool,
    pub id: Option<(IdKind, &'a str)>,
    /// All that follows the box.
    pub text: &'a str,
    /// What stands between the box and the id, and what follows the id.
    around_id: (&'a str, &'a str),
}

impl<'a> TaskLine<'a> {
    pub fn parse(line: &'a str) -> Self {
        let (mut mark, rest) = split_box(line).map_or((None, line), |(it, rest)| (Some(it), rest));
        let starred = ["* ", "\\* ", "*\t"].iter().find_map(|star| rest.strip_prefix(star));
        let text = starred.unwrap_or(rest).trim();
        let unadorned = text.trim_start_matches(|it: char| !it.is_alphanumeric());
        let unadorned = unadorned
            .strip_prefix("P]")
            .map_or(unadorned, |after| after.trim_start_matches(|it: char| !it.is_alphanumeric()));
        let unadorned = unadorned.strip_prefix("Task ").unwrap_or(unadorned);
        let before = &text[..text.len() - unadorned.len()];
        let id = leading_id(unadorned);
        let after = &unadorned[id.map_or(0, |(_, id)| id.len())..];
        // Some lists put the box after the id, or a tick in place of it.
        if mark.is_none() && id.is_some() {
            let is_done = ["[x]", "[X]", "✅"].iter().any(|tick| text.contains(tick));
            mark = is_done.then_some(Mark::Done);
        }
        Self {
            mark,
            is_optional: starred.is_some() && mark.is_some(),
            is_struck_out: before.contains("~~"),
            id,
            text,
            around_id: (before, after),
        }
    }

    pub fn is_parallel(&self) -> bool {
        self.text.contains("[P]")
            || self.around_id.1.trim_start_matches(['.', ' ']).starts_with("(P)")
    }

    /// The text without the id and the parallel mark.
    pub fn title(&self) -> String {
        let (before, after) = self.around_id;
        let mut title = after.to_owned();
        // What was opened before the id is closed somewhere after it.
        for (opening, closing) in [("**", "**"), ("__", "__"), ("`", "`"), ("[", "]")] {
            if before.replace("[P]", "").contains(opening) {
                title = title.replacen(closing, "", 1);
            }
        }
        for mark in ["**[P]**", "`[P]`", "[P]"] {
            title = title.replacen(&format!(" {mark}"), "", 1).replacen(mark, "", 1);
        }
        let title = title.strip_prefix(['.', ')']).unwrap_or(&title).trim_start();
        let title = title.strip_prefix("(P)").unwrap_or(title);
        let title = [":", "：", "- ", "– ", "— "].iter().fold(title, |title, separator| {
            title.trim_start().strip_prefix(separator).unwrap_or(title)
        });
        title.trim().into()
    }
}

/// The mark in the box that `line` starts with, and the text after the box.
pub fn split_box(line: &str) -> Option<(Mark, &str)> {
    let (inside, rest) = line.strip_prefix('[')?.split_once(']')?;
    let mark = match inside.trim().trim_end_matches('\u{fe0f}') {
        // That is a link.
        _ if rest.starts_with(['(', ':']) => return None,
        "" => Mark::Open,
        "x" | "X" | "✓" | "✔" | "✅" => Mark::Done,
        "-" | "~" | "/" | ">" => Mark::InProgress,
        // That is the parallel mark, in a line with no box.
        "P" => return None,
        other if other.chars().count() == 1 => Mark::Unknown,
        _ => return None,
    };
    Some((mark, rest))
}

/// The id that `text` starts with.
pub fn leading_id(text: &str) -> Option<(IdKind, &str)> {
    let starts_with_digit = |text: &str| text.starts_with(|it: char| it.is_ascii_digit());
    let end = text.find(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it));
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    let id = word.trim_end_matches(['.', '-']);
    if id.len() > 40 {
        return None;
    }
    if id.strip_prefix('T').is_some_and(|it| starts_with_digit(it.trim_start_matches('-'))) {
        return Some((IdKind::Lettered, id));
    }
    let numbers = id.strip_suffix(|it: char| it.is_ascii_lowercase()).unwrap_or(id);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_ended =
        rest.chars().next().is_none_or(|it| it.is_whitespace() || "*_:：),;]".contains(it));
    let kind = match word.contains('.') || rest.starts_with([':', ')']) {
        true => IdKind::Numbered,
        false => IdKind::BareNumber,
    };
    (numbers.split('.').all(is_number) && (is_ended || word.ends_with('.'))).then_some((kind, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_however_it_is_adorned() {
        for (line, id, is_parallel) in [
            ("[ ] T001 Do it", "T001", false),
            ("[ ] **T001** [P] Do it", "T001", true),
            ("[ ] **T001 [P]**: Do it", "T001", true),
            ("[ ] **T001: Do it**", "T001", false),
            ("[ ] [T001a] `[P]` - Do it", "T001a", true),
            ("[ ] [P] T-1. Do it", "T-1", true),
            ("T001: Do it [P]", "T001", true),
            ("[-] 2. Do it", "2", false),
            ("[ ]\\* 2.10 (P) Do it", "2.10", true),
            ("[ ] **Task 2.1:** Do it", "2.1", false),
        ] {
            let parsed = TaskLine::parse(line);
            let found = (parsed.id.map(|(_, id)| id), parsed.is_parallel(), parsed.title());
            assert_eq!(found, (Some(id), is_parallel, "Do it".into()), "{line}");
        }
        for line in
            ["[ ] 100% of tests pass", "[ ] 1.5ms at most", "[P] tasks differ", "[ ] TXXX Go"]
        {
            assert_eq!(TaskLine::parse(line).id, None, "{line}");
        }
    }
}
