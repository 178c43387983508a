//! Searches text for known secret values and well-known tokens, and redacts or masks them. Every module that stores
//! or shows what an agent or a command wrote calls it.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::Value;

use super::matches::{SECRET_MASK, SecretKind, SecretMatch};
use super::token_patterns;
use super::values::{self, Secret};

const REDACTED: &str = "[redacted]";
/// A shorter value can occur by chance in the middle of a hash.
const MIN_UNMISTAKABLE_LENGTH: usize = 12;

/// A set of values that we know to be secret. Even an empty set finds well-known kinds of token and private keys.
#[derive(Clone, Default)]
pub struct Secrets(Option<Arc<KnownValues>>);

struct KnownValues {
    spellings: Vec<Secret>,
    searcher: AhoCorasick,
}

impl Secrets {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut spellings = Vec::new();
        for secret in secrets {
            // Transcripts and many files hold the value as JSON spells it.
            let json = Value::from(secret.value.as_str()).to_string();
            let value = json[1..json.len() - 1].to_owned();
            spellings.extend([Secret { name: secret.name.clone(), value }, secret]);
        }
        spellings.retain(|secret| !secret.value.is_empty());
        spellings.sort_by(|left, right| left.value.cmp(&right.value));
        spellings.dedup_by(|left, right| left.value == right.value);
        if spellings.is_empty() {
            return Self(None);
        }
        // A DFA of a few dozen keys would take megabytes.
        let searcher = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(spellings.iter().map(|secret| &secret.value))
            .expect("the values are far smaller than the searcher's limit");
        Self(Some(Arc::new(KnownValues { spellings, searcher })))
    }

    pub fn extended_with(&self, more: Vec<Secret>) -> Self {
        if more.is_empty() {
            return self.clone();
        }
        Self::new(self.spellings().iter().cloned().chain(more))
    }

    pub fn is_secret_name(name: &str) -> bool {
        values::is_secret_name(name)
    }

    pub fn has_values(&self) -> bool {
        self.0.is_some()
    }

    /// Finds every secret in `text`, ordered by start. Matches may overlap.
    pub fn find(&self, text: &[u8]) -> Vec<SecretMatch> {
        let mut found = Vec::new();
        if let Some(known) = &self.0 {
            let is_in_word = |at: Option<usize>| {
                at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric)
            };
            for hit in known.searcher.find_overlapping_iter(text) {
                let is_coincidence = hit.len() < MIN_UNMISTAKABLE_LENGTH
                    && is_in_word(hit.start().checked_sub(1))
                    && is_in_word(Some(hit.end()));
                if !is_coincidence {
                    let kind = SecretKind::Known(known.spellings[hit.pattern()].name.clone());
                    found.push(SecretMatch { range: hit.range(), kind });
                }
            }
        }
        found.extend(token_patterns::find(text));
        found.sort_by_key(|it| it.range.start);
        found
    }

    /// Whether text that follows `text` could complete a secret.
    pub fn may_continue(&self, text: &str) -> bool {
        let text = text.as_bytes();
        let has_started = |secret: &Secret| {
            let value = secret.value.as_bytes();
            let end = &text[text.len().saturating_sub(value.len() - 1)..];
            memchr::memchr_iter(value[0], end).any(|start| value.starts_with(&end[start..]))
        };
        self.spellings().iter().any(has_started) || token_patterns::may_continue(text)
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.secret_ranges(text.as_bytes())[..] {
            [] => text.into(),
            ranges => lossy(&replace(text.as_bytes(), ranges, REDACTED)).into(),
        }
    }

    /// Redacts a text that is split into `parts`. A secret that spans several parts is marked in the first of them.
    pub fn redact_parts(&self, parts: &[&str]) -> Vec<String> {
        let ranges = self.secret_ranges(parts.concat().as_bytes());
        let mut start = 0;
        let redact = |part: &&str| {
            let end = start + part.len();
            let (mut redacted, mut copied) = (Vec::new(), 0);
            for range in ranges.iter().filter(|it| it.start < end && it.end > start) {
                if range.start >= start {
                    redacted.extend(&part.as_bytes()[copied..range.start - start]);
                    redacted.extend(REDACTED.as_bytes());
                }
                copied = range.end.min(end) - start;
            }
            redacted.extend(&part.as_bytes()[copied..]);
            start = end;
            lossy(&redacted)
        };
        parts.iter().map(redact).collect()
    }

    pub fn redact_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redact(&text).into(),
            Value::Array(list) => list.into_iter().map(|it| self.redact_json(it)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, it)| (key, self.redact_json(it))).collect()
            }
            other => other,
        }
    }

    fn secret_ranges(&self, text: &[u8]) -> Vec<Range<usize>> {
        let found = self.find(text).into_iter().filter(|it| it.kind != SecretKind::Mask);
        merge_ranges(found.map(|it| it.range))
    }

    fn spellings(&self) -> &[Secret] {
        self.0.as_ref().map_or(&[], |known| &known.spellings)
    }
}

/// `bytes` with [`SECRET_MASK`] in place of `ranges`, which must be ordered by start.
pub fn mask_ranges(bytes: &[u8], ranges: impl Iterator<Item = Range<usize>>) -> Vec<u8> {
    replace(bytes, &merge_ranges(ranges), SECRET_MASK)
}

/// Merges the ranges that overlap. They must be ordered by start.
fn merge_ranges(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start < last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

fn replace(bytes: &[u8], ranges: &[Range<usize>], with: &str) -> Vec<u8> {
    let (mut replaced, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for range in ranges {
        replaced.extend_from_slice(&bytes[copied..range.start]);
        replaced.extend_from_slice(with.as_bytes());
        copied = range.end;
    }
    replaced.extend_from_slice(&bytes[copied..]);
    replaced
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.spellings()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(values: &[&str]) -> Secrets {
        Secrets::new(values.iter().flat_map(|value| Secret::find_in_variable("API_TOKEN", value)))
    }

    #[test]
    fn a_secret_is_hidden_as_text_and_as_json() {
        let secrets = knowing(&["pa\"ss-word", "1"]);
        assert_eq!(secrets.redact(r#"1 pa"ss-word pa\"ss-word"#), "1 [redacted] [redacted]");
    }

    #[test]
    fn secrets_that_overlap_are_hidden_together() {
        let secrets = knowing(&["first-4f9c1a77", "4f9c1a77-second"]);
        assert_eq!(secrets.redact("é first-4f9c1a77-second é"), "é [redacted] é");
    }

    #[test]
    fn a_short_value_in_the_middle_of_a_hash_is_coincidence() {
        let secrets = knowing(&["4f9c1a"]);
        assert_eq!(secrets.redact("0b4f9c1a3d -p4f9c1a"), "0b4f9c1a3d -p[redacted]");
    }

    #[test]
    fn a_secret_is_hidden_wherever_the_text_is_cut() {
        let secrets = knowing(&["made-up-4f9c1a77"]);
        let text = "a made-up-4f9c1a77 b made-up-4f9c1a77";
        for first in 0..=text.len() {
            for second in first..=text.len() {
                let parts = [&text[..first], &text[first..second], &text[second..]];
                assert_eq!(secrets.redact_parts(&parts).concat(), "a [redacted] b [redacted]");
            }
        }
        assert!((3..18).all(|end| secrets.may_continue(&text[..end])));
        assert!(!secrets.may_continue(&text[..19]));
    }
}
