//! Reads remarks such as "depends on T012, T013" or "after T004-T007" in the text of an item.

use std::collections::HashMap;

use super::items::Item;
use super::task_line::{IdKind, leading_id};
use crate::import::problems::LineProblem;
use crate::import::task_list::NeedsCount;

/// Words after which any id names a task.
const CLEAR_WORDS: [&str; 6] =
    ["depends", "depend on", "dependencies", "blocked by", "依赖", "依存"];
/// Words that also stand before plain numbers, as in "after 3 tries", so only an id such as `T012` counts.
const COMMON_WORDS: [&str; 3] = ["after", "requires", "needs"];
/// What may stand between such a word and an id, or between two ids.
const FILLERS: [&str; 8] = ["on ", "upon ", "and ", "tasks ", "task ", "Tasks ", "Task ", "于"];
const RANGE_SIGNS: [&str; 6] = ["-", "–", "~", "..", "through ", "to "];

pub struct Finder<'a> {
    positions: HashMap<&'a str, usize>,
    has_lettered_ids: bool,
}

impl<'a> Finder<'a> {
    pub fn new(items: &'a [Item]) -> Self {
        // Of several items with one id, the first is meant.
        let positions = items.iter().enumerate().rev().map(|(at, it)| (it.id.as_str(), at));
        let has_lettered_ids = items.iter().any(|item| item.id.starts_with('T'));
        Self { positions: positions.collect(), has_lettered_ids }
    }

    /// The positions of the items that `item` says it depends on.
    pub fn named_by(
        &self,
        item: &Item,
        needs_count: &mut NeedsCount,
        warnings: &mut Vec<LineProblem>,
    ) -> Result<Vec<usize>, Vec<LineProblem>> {
        let lower_case = item.text.to_ascii_lowercase();
        let words = CLEAR_WORDS.iter().chain(COMMON_WORDS.iter().filter(|_| self.has_lettered_ids));
        let mut named = Vec::new();
        for (start, word) in words.flat_map(|word| lower_case.match_indices(word)) {
            for (first, last) in self.ranges_at(&item.text[start + word.len()..]) {
                if let Some((&first, &last)) =
                    self.positions.get(first).zip(self.positions.get(last))
                {
                    needs_count.add(first.abs_diff(last) + 1)?;
                    named.extend(first.min(last)..=first.max(last));
                } else {
                    let id = if self.positions.contains_key(first) { last } else { first };
                    let message = format!("it cannot wait for `{id}`, which is not in the list");
                    warnings.push(LineProblem::at(item.line(), message));
                }
            }
        }
        named.sort();
        named.dedup();
        Ok(named)
    }

    /// The ids that `text` starts with, each as the first and the last of a range.
    fn ranges_at<'t>(&self, mut text: &'t str) -> Vec<(&'t str, &'t str)> {
        let mut ranges = Vec::new();
        while let Some((first, rest)) = self.id_at(skip_fillers(text)) {
            let after_sign =
                RANGE_SIGNS.iter().find_map(|it| rest.trim_start_matches(' ').strip_prefix(it));
            let last = after_sign.and_then(|it| self.id_at(it.trim_start_matches(' ')));
            let (last, rest) = last.unwrap_or((first, rest));
            ranges.push((first, last));
            text = rest;
        }
        ranges
    }

    /// The id that `text` starts with, and the text after it.
    fn id_at<'t>(&self, text: &'t str) -> Option<(&'t str, &'t str)> {
        // An id may have a hyphen, which also stands between the ends of a range.
        let window = crate::text::head(text, 50);
        let signs = window.match_indices(['-', '.']).map(|(end, _)| end);
        let mut ids = [window.len()].into_iter().chain(
            signs.filter(|&end| !window[end..].starts_with('.') || window[end..].starts_with("..")),
        );
        let id_until = |end: usize| {
            let (kind, id) = leading_id(&window[..end])?;
            ((kind == IdKind::Lettered) == self.has_lettered_ids).then_some(id)
        };
        let known = ids.find_map(|end| id_until(end).filter(|id| self.positions.contains_key(id)));
        let id = known.or_else(|| id_until(window.len()))?;
        Some((id, &text[id.len()..]))
    }
}

fn skip_fillers(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|it| " *_`:：,，、&+/[]".contains(it));
        match FILLERS.iter().find_map(|filler| text.strip_prefix(filler)) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}
