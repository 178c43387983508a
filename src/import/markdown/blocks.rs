//! Parses Markdown into the headings, list items and code blocks that a task list is made of.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::task_line::split_box;
use crate::import::problems::LineIndex;
use crate::text;

pub struct Document<'a> {
    pub lines: Vec<&'a str>,
    /// In the order in which they start.
    pub blocks: Vec<Block<'a>>,
}

pub struct Block<'a> {
    pub kind: BlockKind,
    /// Positions in the document's lines. A heading has the lines of its whole section.
    pub lines: Range<usize>,
    /// Its first line, without the marker of a heading or an item.
    pub head: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BlockKind {
    Heading {
        level: usize,
    },
    /// `list` is the same for the items of one list.
    Item {
        list: usize,
        is_nested: bool,
    },
    Code,
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a str) -> Self {
        let (index, lines) = (LineIndex::new(source), Vec::from_iter(source.split('\n')));
        let (mut blocks, mut open_lists) = (Vec::<Block>::new(), Vec::new());
        let mut open_headings: Vec<(usize, usize)> = Vec::new();
        for (event, range) in Parser::new(source).into_offset_iter() {
            let kind = match event {
                Event::Start(Tag::Heading { level, .. }) if open_lists.is_empty() => {
                    BlockKind::Heading { level: level as usize }
                }
                Event::Start(Tag::Item) => BlockKind::Item {
                    list: open_lists.last().copied().unwrap_or_default(),
                    is_nested: open_lists.len() > 1,
                },
                Event::Start(Tag::CodeBlock(_)) => BlockKind::Code,
                Event::Start(Tag::List(_)) => {
                    open_lists.push(blocks.len());
                    continue;
                }
                Event::End(TagEnd::List(_)) => {
                    open_lists.pop();
                    continue;
                }
                _ => continue,
            };
            let Some(own) = source.get(range.clone()) else { continue };
            let start = range.end - own.trim_start().len();
            let first = index.lines_before(start);
            let mut end = index.lines_before(range.start + own.trim_end().len()).max(first) + 1;
            let head = index.rest_of_line(start);
            if let BlockKind::Heading { level } = kind {
                // A bold remark right above a rule is a heading to the parser, but not to its author.
                if head.starts_with("**") {
                    continue;
                }
                while let Some((_, outer)) = open_headings.pop_if(|(other, _)| *other >= level) {
                    blocks[outer].lines.end = first;
                }
                open_headings.push((level, blocks.len()));
                end = lines.len();
            }
            blocks.push(Block { kind, lines: first..end, head: without_marker(head, kind) });
        }
        Self { lines, blocks }
    }

    pub fn headings(&self) -> impl Iterator<Item = (usize, &Block<'a>)> {
        self.blocks.iter().filter_map(|block| match block.kind {
            BlockKind::Heading { level } => Some((level, block)),
            _ => None,
        })
    }

    pub fn title(&self) -> Option<String> {
        let (_, heading) = self.headings().find(|(level, _)| *level == 1)?;
        Some(text::one_line(heading.head, 300)).filter(|title| !title.is_empty())
    }
}

impl Block<'_> {
    pub fn is_heading(&self) -> bool {
        matches!(self.kind, BlockKind::Heading { .. })
    }

    pub fn has_box(&self) -> bool {
        split_box(self.head).is_some()
    }
}

fn without_marker(line: &str, kind: BlockKind) -> &str {
    match kind {
        BlockKind::Heading { .. } => {
            let text = line.trim_start_matches('#').trim();
            text.strip_prefix("- ").unwrap_or(text)
        }
        BlockKind::Item { .. } => {
            line.split_once([' ', '\t']).map_or("", |(_, rest)| rest.trim_start())
        }
        BlockKind::Code => line,
    }
}

/// Joins lines without their common indent, rules, repeated empty lines and space at either end.
pub fn tidy(lines: &[&str]) -> String {
    let indent_of = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let written = lines.iter().filter(|line| !line.trim().is_empty());
    let indent = written.map(|line| indent_of(line)).min().unwrap_or(0);
    let kept = lines.iter().filter(|line| line.trim_end() != "---");
    let mut kept: Vec<_> =
        kept.map(|line| line[indent.min(indent_of(line))..].trim_end()).collect();
    kept.dedup_by(|line, previous| line.is_empty() && previous.is_empty());
    kept.join("\n").trim_matches('\n').into()
}
