//! Finds the phases of a Markdown task list: its sections, or else its top-level tasks.

use std::collections::{HashMap, HashSet};

use super::blocks::{Block, Document, tidy};
use super::items::Item;
use crate::import::task_list::Phase;

/// The phases in the document's order, and the position of each item's phase. `loose_lines` tells for each line
/// whether it is outside all items.
pub fn find(document: &Document, items: &[Item], loose_lines: &[bool]) -> (Vec<Phase>, Vec<usize>) {
    let is_section = |(_, heading): &(usize, &Block)| {
        let first = items.partition_point(|item| item.lines.start <= heading.lines.start);
        loose_lines[heading.lines.start]
            && items.get(first).is_some_and(|item| heading.lines.contains(&item.lines.start))
    };
    let sections: Vec<_> = document.headings().filter(is_section).collect();
    let count_at = |level: usize| sections.iter().filter(|(it, _)| *it == level).count();
    // The document's own title may mention a phase too.
    let is_title = |level: usize| level == 1 && count_at(1) == 1;
    let named = sections.iter().filter(|(_, heading)| phase_label(heading.head).is_some());
    let named: HashSet<_> = named.map(|(level, _)| *level).collect();
    let named_level = (1..=6).find(|&level| named.contains(&level) && !is_title(level));
    let level = named_level.or((1..=6).find(|&level| count_at(level) > 1)).unwrap_or(0);
    let sections: Vec<_> = sections.iter().filter(|it| it.0 <= level).map(|it| it.1).collect();

    let heading_lines: HashSet<_> = document.headings().map(|(_, it)| it.lines.start).collect();
    let section_phase = |position: usize, number: usize| {
        let heading = sections[position];
        let end = sections.get(position + 1).map_or(usize::MAX, |next| next.lines.start);
        let notes = (heading.lines.start..heading.lines.end.min(end))
            .filter(|line| loose_lines[*line] && !heading_lines.contains(line));
        let notes = tidy(&notes.map(|line| document.lines[line]).collect::<Vec<_>>());
        let label = phase_label(heading.head).unwrap_or(number.to_string());
        let text = format!("{}\n\n{notes}", heading.head).trim().into();
        Phase { id: format!("phase-{label}"), text }
    };
    let (mut phases, mut phase_of) = (Vec::new(), Vec::<usize>::new());
    let mut phase_of_section = HashMap::new();
    for item in items {
        let is_top_level_number = item.id.bytes().all(|it| it.is_ascii_digit());
        let phase = if let Some(parent) = item.parent {
            phase_of[parent]
        } else if is_top_level_number && named_level.is_none() {
            phases.push(Phase { id: item.id.clone(), text: item.text.clone() });
            phases.len() - 1
        } else {
            let section = sections.partition_point(|it| it.lines.start < item.lines.start);
            *phase_of_section.entry(section).or_insert_with(|| {
                let number = phases.len() + 1;
                phases.push(match section.checked_sub(1) {
                    Some(position) => section_phase(position, number),
                    None => Phase { id: "tasks".into(), text: String::new() },
                });
                phases.len() - 1
            })
        };
        phase_of.push(phase);
    }
    (phases, phase_of)
}

/// The `3.1` of a heading such as `Phase 3.1: Setup`.
fn phase_label(heading: &str) -> Option<String> {
    let heading = heading.trim_start_matches(|it: char| !it.is_alphanumeric()).to_lowercase();
    let rest = heading.strip_prefix("phase ")?;
    let label = rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '.').next()?;
    Some(label.trim_end_matches('.').to_owned()).filter(|label| (1..=8).contains(&label.len()))
}
