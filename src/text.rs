//! Helpers for text: they decode the output of agents, commands and files, make it safe to show, shorten it, and format
//! lists and durations. Nearly every module calls them.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The text of a file or of a command's output: UTF-8, or what its byte order mark says. Bad bytes become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// `text` without anything that could move the cursor, restyle a terminal or reorder a line.
pub fn printable(text: &str) -> String {
    // Line by line, so that an unfinished escape sequence hides no more than its own line.
    let characters = text
        .split_inclusive('\n')
        .flat_map(|line| anstream::adapter::strip_str(line).flat_map(str::chars));
    characters.filter(|&character| is_harmless(character)).collect()
}

/// Like [`printable`], but with each such character written as an escape, so that nothing is hidden.
pub fn escape_unprintable(text: &str) -> String {
    text.chars()
        .map(|character| {
            if is_harmless(character) {
                character.to_string()
            } else {
                character.escape_debug().to_string()
            }
        })
        .collect()
}

fn is_harmless(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    matches!(character, '\n' | '\t') || !(character.is_control() || reorders)
}

/// `text` as one printable line of at most `columns`.
pub fn one_line(text: &str, columns: usize) -> String {
    let text = printable(head(text, columns * 16));
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.width() <= columns {
        return line;
    }
    let mut used = 1;
    let fitting = line.chars().take_while(|character| {
        used += character.width().unwrap_or(0);
        used <= columns
    });
    fitting.chain(['…']).collect()
}

/// Like [`one_line`], but it cuts out the middle. Paths, and the ids of items, mostly differ at their ends.
pub fn shorten_middle(text: &str, columns: usize) -> String {
    let line = one_line(text, text.len().max(columns));
    if line.width() <= columns {
        return line;
    }
    let start = one_line(&line, columns / 4 + 1);
    let mut used = start.width();
    let fitting = line.chars().rev().take_while(|character| {
        used += character.width().unwrap_or(0);
        used <= columns
    });
    let end = tail(&line, fitting.map(char::len_utf8).sum());
    start + end
}

/// The start of `text`, in at most `bytes`.
pub fn head(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// The end of `text`, in at most `bytes`.
pub fn tail(text: &str, bytes: usize) -> &str {
    let start = (text.len().saturating_sub(bytes)..).find(|&start| text.is_char_boundary(start));
    &text[start.unwrap_or(0)..]
}

/// Shortens `text` to about `bytes` by cutting out its middle. Output tends to have its first error at the start
/// and its verdict at the end.
pub fn truncate_middle(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}\n[…]\n{}", head(text, bytes / 4), tail(text, bytes - bytes / 4))
}

pub fn prefix_lines(prefix: &str, text: &str) -> String {
    let lines = text.lines().map(|line| format!("{prefix}{line}").trim_end().to_owned());
    lines.collect::<Vec<_>>().join("\n")
}

/// Joins the first items and counts the rest, as in "a, b, c and 4 more".
pub fn format_list(items: impl IntoIterator<Item = impl Display>, max_shown: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(max_shown).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A number with its noun, as in "1 task" or "2 tasks".
pub fn count_noun(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Quotes `word` for a shell, unless it needs no quotes.
pub fn shell_quote(word: &str) -> String {
    let plain = |character: char| character.is_alphanumeric() || "-_./:@+=,".contains(character);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The candidate that is most similar to `typed`, if any is similar enough to suggest.
pub fn closest_match<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = head(typed, 200).to_lowercase().replace('-', "_");
    let score =
        |candidate: &str| strsim::jaro_winkler(&typed, &head(candidate, 200).to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (score(candidate), candidate));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, candidate)| candidate)
}

/// `text` without the `user:password@` or `token@` of any URL in it. A bare name, as in
/// `ssh://git@host`, stays.
pub fn strip_url_credentials(text: &str) -> String {
    const MIN_TOKEN_LENGTH: usize = 20;
    let mut parts = text.split("://");
    let mut cleaned = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(|it: char| "/\"<>".contains(it) || it.is_whitespace()).next();
        let login = authority.and_then(|it| Some(it.rsplit_once('@')?.0));
        let secret = login.filter(|login| login.contains(':') || login.len() >= MIN_TOKEN_LENGTH);
        cleaned.push_str("://");
        cleaned.push_str(&part[secret.map_or(0, |secret| secret.len() + 1)..]);
    }
    cleaned
}

/// Whether all of `text` matches `pattern`, in which `*` matches any text and nothing else is special.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let consume =
        |text| middle.split('*').try_fold(text, |text: &str, part| Some(text.split_once(part)?.1));
    between.and_then(consume).is_some()
}

/// Removes what differs between outputs that are otherwise alike: the digits of times, counts and ports, and hex words
/// such as commit ids and addresses.
pub fn without_numbers(text: &str) -> String {
    const SHORTEST_HEX_WORD: usize = 6;
    let is_separator = |it: char| !it.is_alphanumeric();
    let pieces = text.split_inclusive(is_separator).map(|piece| {
        let word = piece.trim_end_matches(is_separator);
        let digits = word.trim_start_matches("0x");
        let is_hex =
            digits.len() >= SHORTEST_HEX_WORD && digits.bytes().all(|it| it.is_ascii_hexdigit());
        if is_hex { &piece[word.len()..] } else { piece }
    });
    pieces.flat_map(str::chars).filter(|it| !it.is_ascii_digit()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_removed() {
        let hostile = "a\x1b[2J\x1b]0;title\x07b\r\x08\u{9b}\u{202e}c\n\td";
        assert_eq!(printable(hostile), "abc\n\td");
    }

    #[test]
    fn numbers_and_hex_words_are_removed_and_other_words_stay() {
        assert_eq!(without_numbers("w-0a1b2c3d/é.rs:12 at 0x7ffe12ab…"), "w-/é.rs: at …");
        assert_eq!(without_numbers("a bad face, in 3ms"), "a bad face, in ms");
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((head("日本語", 4), tail("日本語", 4)), ("日", "語"));
        assert_eq!(one_line("日本語\n です", 6), "日本…");
        assert_eq!(shorten_middle("日本語/長い/名前.rs", 12), "日…/名前.rs");
    }
}
