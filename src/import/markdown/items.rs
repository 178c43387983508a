//! Finds the items of a Markdown task list, with their text and their parents, and names the lines that look like an
//! item but are none.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::blocks::{Block, BlockKind, Document, tidy};
use super::task_line::{IdKind, Mark, TaskLine};
use crate::import::problems::LineProblem;
use crate::import::task_list::{check_item_count, first_line};

pub struct Item {
    pub id: String,
    pub lines: Range<usize>,
    /// The lines of a section elsewhere that says more about it.
    section: Option<Range<usize>>,
    /// Its title and details, without its subtasks.
    pub text: String,
    pub mark: Mark,
    pub is_optional: bool,
    pub is_parallel: bool,
    /// A position among the items.
    pub parent: Option<usize>,
    pub role: ItemRole,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ItemRole {
    /// It has no subtasks.
    Leaf,
    /// Its subtasks only test its work, or can all be skipped.
    BeforeSubtasks,
    /// It has details of its own, which its subtasks may not cover.
    AfterSubtasks,
    /// It is only a title for its subtasks.
    Title,
}

/// Which blocks of a document are its items.
#[derive(Clone, Copy, PartialEq)]
enum ListStyle {
    /// Boxes and headings with an id such as `T012`.
    Lettered,
    /// Boxes with an id such as `2.` or `2.1`.
    Numbered { has_bare_numbers: bool },
    /// Bullets with an id such as `T012`, and no box.
    Bullets,
    /// All boxes at the top level. Their ids are made up.
    Checklist,
}

type ParsedBlock<'d, 'a> = (&'d Block<'a>, TaskLine<'a>);

impl Item {
    pub fn line(&self) -> usize {
        self.lines.start + 1
    }

    pub fn is_task(&self) -> bool {
        self.mark != Mark::Done && self.role != ItemRole::Title
    }
}

/// The items in the document's order, and for each line whether it is outside all items.
pub fn find(
    document: &Document,
    warnings: &mut Vec<LineProblem>,
) -> Result<(Vec<Item>, Vec<bool>), Vec<LineProblem>> {
    let blocks = document.blocks.iter().filter(|block| block.kind != BlockKind::Code);
    let blocks: Vec<_> = blocks.map(|block| (block, TaskLine::parse(block.head))).collect();
    let mut items = choose(&blocks, ListStyle::of(&blocks), warnings);
    check_item_count(items.len())?;
    let loose_lines = add_details(document, &mut items);
    link_subtasks(&mut items);
    warn_of_unread_lines(document, &items, &loose_lines, warnings);
    Ok((items, loose_lines))
}

impl ListStyle {
    fn of(blocks: &[ParsedBlock]) -> Self {
        let has = |style: Self| blocks.iter().any(|parsed| style.id_of(parsed).is_some());
        let has_plain_number = blocks.iter().any(|(_, line)| {
            line.mark.is_some()
                && matches!(line.id, Some((IdKind::Numbered, id)) if !id.contains('.'))
        });
        let is_dotted = has(Self::Numbered { has_bare_numbers: false });
        let numbers = blocks.iter().filter(|(_, line)| line.mark.is_some() && line.id.is_some());
        let starts_at_one = numbers.take(1).any(|(_, line)| line.id.is_some_and(|it| it.1 == "1"));
        if has(Self::Lettered) {
            Self::Lettered
        } else if is_dotted || starts_at_one {
            Self::Numbered { has_bare_numbers: !has_plain_number }
        } else if has(Self::Bullets) {
            Self::Bullets
        } else {
            Self::Checklist
        }
    }

    /// The id of a block that is an item in this style.
    fn id_of<'a>(self, (block, line): &ParsedBlock<'_, 'a>) -> Option<&'a str> {
        let (kind, id) = line.id?;
        let has_box = block.has_box();
        let is_nested = matches!(block.kind, BlockKind::Item { is_nested: true, .. });
        let is_item = match (self, kind) {
            // A heading such as `T010-T014` only gathers items.
            (Self::Lettered, IdKind::Lettered) => {
                has_box || (block.is_heading() && !id.contains("-T"))
            }
            (Self::Bullets, IdKind::Lettered) => !is_nested,
            (Self::Numbered { .. }, IdKind::Numbered) => has_box,
            (Self::Numbered { has_bare_numbers }, IdKind::BareNumber) => {
                has_box && has_bare_numbers && !is_nested
            }
            _ => false,
        };
        is_item.then_some(id)
    }
}

/// Makes an item, as yet with only a title, of each block that is one.
fn choose(blocks: &[ParsedBlock], style: ListStyle, warnings: &mut Vec<LineProblem>) -> Vec<Item> {
    let mut mentions = mentions(blocks, style);
    let repeats: HashSet<_> = mentions.values().flatten().copied().collect();
    let list_of = |block: &Block| match block.kind {
        BlockKind::Item { list, is_nested: false } => Some(list),
        _ => None,
    };
    let with_id = blocks.iter().filter(|parsed| style.id_of(parsed).is_some());
    let task_lists: HashSet<_> = with_id.filter_map(|(block, _)| list_of(block)).collect();
    let (mut items, mut latest_of_list) = (Vec::<Item>::new(), HashMap::<_, usize>::new());
    for (position, parsed @ (block, line)) in blocks.iter().enumerate() {
        let number = block.lines.start + 1;
        let has_box = block.has_box();
        let is_unnumbered = |list| style == ListStyle::Checklist || task_lists.contains(&list);
        let (id, title) = match (style.id_of(parsed), list_of(block)) {
            _ if repeats.contains(&position) => continue,
            (Some(id), _) => (id.to_owned(), line.title()),
            (_, Some(list)) if has_box && is_unnumbered(list) => {
                if style != ListStyle::Checklist && line.mark != Some(Mark::Done) {
                    let message = "a task with no id is named after its line";
                    warnings.push(LineProblem::at(number, message));
                }
                (format!("line-{number}"), line.text.replacen("[P] ", "", 1))
            }
            // These are details that should have been indented.
            (_, Some(list)) => {
                if let Some(&latest) = latest_of_list.get(&list) {
                    items[latest].lines.end = block.lines.end;
                }
                continue;
            }
            _ => continue,
        };
        let others = mentions.remove(&position).unwrap_or_default();
        let others = || others.iter().map(|&other| &blocks[other]);
        let mark = line.mark.or_else(|| others().find_map(|(_, line)| line.mark));
        let mut mark = mark.unwrap_or_else(|| mark_of_section(&blocks[position..]));
        if line.is_struck_out && mark != Mark::Done {
            warnings.push(LineProblem::at(number, "left out as struck through"));
            mark = Mark::Done;
        } else if mark == Mark::Unknown {
            warnings.push(LineProblem::at(
                number,
                "the mark in the box is unknown, and counts as open",
            ));
        }
        latest_of_list.extend(list_of(block).map(|list| (list, items.len())));
        items.push(Item {
            text: if title.is_empty() { id.clone() } else { title },
            id,
            lines: block.lines.clone(),
            section: others().find(|(it, _)| it.is_heading()).map(|(it, _)| it.lines.clone()),
            mark,
            is_optional: line.is_optional,
            is_parallel: line.is_parallel(),
            parent: None,
            role: ItemRole::Leaf,
        });
    }
    items
}

/// A list may have both a section and a box for one task. For the position of the block that is such an item, this
/// gives the positions of the others. Two boxes with one id are two items.
fn mentions(blocks: &[ParsedBlock], style: ListStyle) -> HashMap<usize, Vec<usize>> {
    let (mut first_of_id, mut mentions) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (position, parsed @ (block, _)) in blocks.iter().enumerate() {
        let Some(id) = style.id_of(parsed) else { continue };
        let first = first_of_id.entry(id).or_insert(position);
        let earlier = blocks[*first].0;
        if *first == position
            || (block.has_box() && earlier.has_box() && block.is_heading() == earlier.is_heading())
        {
            continue;
        }
        if block.has_box() && !earlier.has_box() && earlier.lines.contains(&block.lines.start) {
            let mut others = mentions.remove(first).unwrap_or_default();
            others.push(std::mem::replace(first, position));
            mentions.insert(position, others);
        } else {
            mentions.entry(*first).or_default().push(position);
        }
    }
    mentions
}

/// An item with no box, which is the first of `blocks`, is done if it has boxes within it and all are ticked.
fn mark_of_section(blocks: &[ParsedBlock]) -> Mark {
    let end = blocks[0].0.lines.end;
    let within = blocks.iter().take_while(|(block, _)| block.lines.start < end);
    let mut marks = within.filter_map(|(_, line)| line.mark).peekable();
    let is_done = marks.peek().is_some() && marks.all(|mark| mark == Mark::Done);
    if is_done { Mark::Done } else { Mark::Open }
}

/// Adds each line to the innermost item that it is in. Returns for each line whether it is in none.
fn add_details(document: &Document, items: &mut [Item]) -> Vec<bool> {
    let mut details = vec![Vec::new(); items.len()];
    let (mut open, mut next, mut loose_lines) = (Vec::<usize>::new(), 0, Vec::new());
    for (position, line) in document.lines.iter().enumerate() {
        while open.pop_if(|item| items[*item].lines.end <= position).is_some() {}
        while items.get(next).is_some_and(|item| item.lines.start <= position) {
            open.push(next);
            next += 1;
        }
        if let Some(&item) = open.last().filter(|&&item| items[item].lines.start < position) {
            details[item].push(*line);
        }
        loose_lines.push(open.is_empty());
    }
    for (item, details) in items.iter_mut().zip(details) {
        let section = item.section.take().filter(|section| !section.contains(&item.lines.start));
        let section = section.map(|it| tidy(&document.lines[it.start + 1..it.end]));
        for more in [tidy(&details)].into_iter().chain(section) {
            item.text = format!("{}\n{more}", item.text).trim_end().into();
        }
    }
    loose_lines
}

/// Sets each item's parent and role. A subtask is indented under its parent, or has an id such as `2.1` after `2`.
fn link_subtasks(items: &mut [Item]) {
    let mut open: Vec<usize> = Vec::new();
    let mut subtasks = vec![Vec::new(); items.len()];
    for position in 0..items.len() {
        let item = &items[position];
        let is_under = |parent: &Item| {
            parent.lines.contains(&item.lines.start)
                || item.id.strip_prefix(&parent.id).is_some_and(|rest| rest.starts_with('.'))
        };
        while open.pop_if(|parent| !is_under(&items[*parent])).is_some() {}
        if let Some(&parent) = open.last() {
            subtasks[parent].push(position);
            items[position].parent = Some(parent);
            items[position].is_optional |= items[parent].is_optional;
        }
        open.push(position);
    }
    for (position, subtasks) in subtasks.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        let parent = &items[position];
        // A line such as `_Requirements: 1.2_` asks for no work.
        let is_detail = |line: &str| !line.trim_start_matches([' ', '-']).starts_with('_');
        let has_details = parent.text.lines().skip(1).filter(|it| !it.is_empty()).any(is_detail);
        let is_extra = |&subtask: &usize| {
            let subtask = &items[subtask];
            (subtask.is_optional && !parent.is_optional)
                || (has_details && is_about_tests(&subtask.text) && !is_about_tests(&parent.text))
        };
        items[position].role = match has_details {
            _ if subtasks.iter().all(is_extra) => ItemRole::BeforeSubtasks,
            true => ItemRole::AfterSubtasks,
            false => ItemRole::Title,
        };
    }
}

fn is_about_tests(text: &str) -> bool {
    let title = crate::text::head(first_line(text), 300).to_lowercase();
    title.split(|it: char| !it.is_alphanumeric()).any(|word| word == "test" || word == "tests")
}

/// Looks at the plain lines, to also find what the parser took for code, a comment, a table or a paragraph.
fn warn_of_unread_lines(
    document: &Document,
    items: &[Item],
    loose_lines: &[bool],
    warnings: &mut Vec<LineProblem>,
) {
    let starts: HashSet<_> = items.iter().map(|item| item.lines.start).collect();
    let ids: HashSet<_> = items.iter().map(|item| item.id.as_str()).collect();
    for (position, text) in document.lines.iter().enumerate().filter(|it| !starts.contains(&it.0)) {
        let is_marker =
            |it: char| it.is_whitespace() || it.is_ascii_digit() || "-*+•–>#|.)".contains(it);
        let line = TaskLine::parse(text.trim_start_matches(is_marker));
        let is_open_box = matches!(line.mark, Some(Mark::Open | Mark::InProgress));
        let is_loose = loose_lines[position];
        let message = match line.id {
            _ if line.mark == Some(Mark::Done) || line.is_struck_out => continue,
            Some((kind, id))
                if !ids.contains(id)
                    && ((kind != IdKind::BareNumber && is_open_box)
                        || (kind == IdKind::Lettered && is_loose && !id.contains('-'))) =>
            {
                "not read as a task; write it as a list item outside any code block, as in `- [ ] ID text`"
            }
            _ if is_open_box && is_loose => {
                "a box that is not in a list of tasks is no task; give it an id to make it one"
            }
            _ => continue,
        };
        warnings.push(LineProblem::at(position + 1, message));
    }
}
