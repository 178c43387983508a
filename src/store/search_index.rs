//! Ranks lines of text by how well they match a question, with SQLite's FTS5. `ops` uses it to answer `ask`.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_TERMS: usize = 200;
/// Words that would match every line. They are dropped from a question, unless it has no other words.
const STOP_WORDS: [&str; 36] = [
    "a", "an", "and", "are", "as", "at", "be", "by", "did", "do", "does", "for", "from", "how",
    "i", "in", "is", "it", "of", "on", "or", "that", "the", "this", "to", "was", "we", "were",
    "what", "when", "where", "which", "who", "why", "with", "you",
];

/// The code points of scripts that are searched without regard to spaces: Kana, Han and Hangul.
const UNSPACED_SCRIPTS: [RangeInclusive<u32>; 5] =
    [0x3040..=0x30ff, 0x3400..=0x9fff, 0xac00..=0xd7af, 0xf900..=0xfaff, 0x20000..=0x323af];

/// A full-text index. It lives in a temporary file, which is deleted when the index is dropped.
pub struct SearchIndex(Connection);

impl SearchIndex {
    pub fn new() -> Result<Self> {
        let database = Connection::open("")?;
        database.execute_batch(
            "PRAGMA journal_mode = OFF;
             CREATE VIRTUAL TABLE lines USING fts5(words, found UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2');
             BEGIN;",
        )?;
        Ok(Self(database))
    }

    /// Adds a line. `found` is the value that a search returns if the line matches.
    pub fn add(&self, line: &str, found: &impl Serialize) -> Result<()> {
        let mut insert = self.0.prepare_cached("INSERT INTO lines VALUES (?, ?)")?;
        insert.execute([terms(line, true).join(" "), serde_json::to_string(found)?])?;
        Ok(())
    }

    /// The values of the lines that match, best first. Of lines with the same words, only the last one counts.
    pub fn search<T: DeserializeOwned>(&self, question: &str, limit: usize) -> Result<Vec<T>> {
        let all = terms(question, false);
        let significant: Vec<_> =
            all.iter().filter(|term| !STOP_WORDS.contains(&term.as_str())).cloned().collect();
        let chosen = if significant.is_empty() { all } else { significant };
        let quoted: Vec<_> =
            chosen.iter().take(MAX_TERMS).map(|term| format!("\"{term}\"")).collect();
        let mut query = self.0.prepare(
            "SELECT words, found FROM lines WHERE lines MATCH ? ORDER BY rank, rowid DESC",
        )?;
        let mut rows = query.query([quoted.join(" OR ")])?;
        let mut seen = std::collections::HashSet::new();
        let mut best = Vec::new();
        while let Some(row) = rows.next()?.filter(|_| best.len() < limit) {
            if seen.insert(row.get::<_, String>(0)?) {
                best.push(serde_json::from_str(&row.get::<_, String>(1)?)?);
            }
        }
        Ok(best)
    }
}

/// Splits text into lower-case search terms. Scripts that put no spaces between words give each pair of adjacent
/// letters, and with `singles` each letter as well, so that a question of one letter finds it.
fn terms(text: &str, singles: bool) -> Vec<String> {
    let is_unspaced =
        |letter: &char| UNSPACED_SCRIPTS.iter().any(|script| script.contains(&(*letter as u32)));
    let letters: Vec<_> = text.to_lowercase().chars().collect();
    let mut terms = Vec::new();
    for word in letters.split(|letter| !letter.is_alphanumeric()) {
        for run in word.chunk_by(|left, right| is_unspaced(left) == is_unspaced(right)) {
            if run.len() > 1 && is_unspaced(&run[0]) {
                terms.extend(run.windows(2).map(String::from_iter));
                terms.extend(run.iter().filter(|_| singles).map(char::to_string));
            } else {
                terms.push(String::from_iter(run));
            }
        }
    }
    terms
}
