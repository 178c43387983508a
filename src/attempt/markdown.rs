//! Formats the Markdown pieces that every kind of prompt is made of, for `prompt`, `mail_prompt`, `planner` and
//! `review`.

/// How many items of a list a prompt shows.
pub const MAX_LISTED: usize = 40;

/// A section with a second-level heading, or `None` if there is no body.
pub fn section(heading: &str, body: Option<String>) -> Option<String> {
    Some(format!("## {heading}\n\n{}", body?.trim_end()))
}

/// A bulleted list of at most [`MAX_LISTED`] items, or `None` if there are no items.
pub fn bullets(items: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let mut items = items.into_iter();
    let mut lines: Vec<_> =
        items.by_ref().take(MAX_LISTED).map(|item| format!("- {}", item.as_ref())).collect();
    lines.extend(items.next().map(|_| format!("- and {} more", items.count() + 1)));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// Wraps `text` in a code fence that is longer than any in `text`, so that `text` cannot end the block.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}
