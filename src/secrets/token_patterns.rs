//! Finds private keys and well-known kinds of token by their format. `redact` and `values` call it.
//!
//! A match stops a task, so only kinds with a fixed prefix are listed, and nothing is guessed from
//! a name or from entropy alone.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem;

use super::matches::{SECRET_MASK, SecretKind, SecretMatch};

const KEY_START: &str = "-----BEGIN ";
const KEY_END: &str = "-----END ";
/// Room for a 16,384-bit RSA key.
const MAX_KEY_LENGTH: usize = 16 << 10;
const MAX_TOKEN_LENGTH: usize = 2000;

struct TokenFormat {
    name: &'static str,
    prefixes: &'static [&'static str],
    /// The bytes that may follow the prefix. `length` says how many of them do.
    alphabet: Alphabet,
    length: RangeInclusive<usize>,
}

type Alphabet = fn(&u8) -> bool;

const ALPHANUMERIC: Alphabet = u8::is_ascii_alphanumeric;
const HEX: Alphabet = u8::is_ascii_hexdigit;
const UPPER: Alphabet = |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit();
const URL_SAFE: Alphabet = |byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
const DOTTED: Alphabet = |byte| URL_SAFE(byte) || *byte == b'.';
const BASE64: Alphabet = |byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);

const fn token(
    name: &'static str,
    prefixes: &'static [&'static str],
    alphabet: Alphabet,
    length: RangeInclusive<usize>,
) -> TokenFormat {
    TokenFormat { name, prefixes, alphabet, length }
}

#[rustfmt::skip]
static TOKEN_FORMATS: [TokenFormat; 29] = [
    token("a 1Password token", &["ops_eyJ"], BASE64, 250..=MAX_TOKEN_LENGTH),
    token("an age key", &["AGE-SECRET-KEY-1"], UPPER, 58..=58),
    token("an Anthropic key", &["sk-ant-"], URL_SAFE, 40..=200),
    token("an AWS access key", &["AKIA"], UPPER, 16..=16),
    token("a Databricks token", &["dapi"], HEX, 32..=32),
    token("a DigitalOcean token", &["dop_v1_", "doo_v1_", "dor_v1_"], HEX, 64..=64),
    token("a Docker token", &["dckr_pat_"], URL_SAFE, 27..=40),
    token("a Doppler token", &["dp.pt."], ALPHANUMERIC, 40..=44),
    token("a GitHub token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], ALPHANUMERIC, 36..=255),
    token("a GitHub token", &["github_pat_"], URL_SAFE, 82..=255),
    token("a GitLab token", &["glpat-", "gldt-", "glrt-"], DOTTED, 20..=320),
    token("a Google API key", &["AIza"], URL_SAFE, 35..=35),
    token("a Google client secret", &["GOCSPX-"], URL_SAFE, 28..=28),
    token("a Grafana token", &["glsa_"], URL_SAFE, 41..=41),
    token("a Hugging Face token", &["hf_"], ALPHANUMERIC, 34..=34),
    token("a Linear key", &["lin_api_"], ALPHANUMERIC, 40..=40),
    token("an npm token", &["npm_"], ALPHANUMERIC, 36..=36),
    token("an OpenAI key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], URL_SAFE, 40..=250),
    token("an OpenAI key", &["sk-"], ALPHANUMERIC, 48..=48),
    token("an OpenRouter key", &["sk-or-v1-"], HEX, 64..=64),
    token("a Pulumi token", &["pul-"], HEX, 40..=40),
    token("a PyPI token", &["pypi-AgEIcHlwaS5vcmc"], URL_SAFE, 50..=1000),
    token("a RubyGems key", &["rubygems_"], HEX, 48..=48),
    token("a SendGrid key", &["SG."], DOTTED, 66..=66),
    token("a Shopify token", &["shpat_", "shpss_", "shpca_"], HEX, 32..=32),
    token("a Slack token", &["xoxb-", "xoxp-", "xoxe-", "xapp-1-"], URL_SAFE, 40..=250),
    token("a Slack webhook", &["hooks.slack.com/services/"], BASE64, 43..=56),
    token("a Stripe key", &["sk_live_", "rk_live_"], ALPHANUMERIC, 24..=250),
    token("a Vault token", &["hvs.", "hvb."], URL_SAFE, 90..=300),
];

#[derive(Clone, Copy)]
enum PrefixKind {
    Token(&'static TokenFormat),
    PrivateKey,
    Mask,
}

static PREFIXES: LazyLock<Vec<(&str, PrefixKind)>> = LazyLock::new(|| {
    let of_tokens = TOKEN_FORMATS
        .iter()
        .flat_map(|token| token.prefixes.iter().map(move |it| (*it, PrefixKind::Token(token))));
    of_tokens
        .chain([(KEY_START, PrefixKind::PrivateKey), (SECRET_MASK, PrefixKind::Mask)])
        .collect()
});

static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(PREFIXES.iter().map(|(prefix, _)| prefix)).expect("the prefixes are few")
});

/// Finds the tokens, private keys and masks in `text`.
pub fn find(text: &[u8]) -> Vec<SecretMatch> {
    let mut found = Vec::new();
    for prefix in SEARCHER.find_overlapping_iter(text) {
        match PREFIXES[prefix.pattern()].1 {
            PrefixKind::Token(token) => found.extend(
                token
                    .match_at(text, prefix.range())
                    .map(|range| SecretMatch { range, kind: SecretKind::Token(token.name) }),
            ),
            PrefixKind::PrivateKey => found.extend(
                key_lines(text, prefix.end())
                    .into_iter()
                    .map(|range| SecretMatch { range, kind: SecretKind::PrivateKey }),
            ),
            PrefixKind::Mask => {
                found.push(SecretMatch { range: prefix.range(), kind: SecretKind::Mask })
            }
        }
    }
    found
}

/// Whether `text` ends inside a token or key, or in what could be the start of one.
pub fn may_continue(text: &[u8]) -> bool {
    let end = &text[text.len().saturating_sub(MAX_KEY_LENGTH)..];
    let is_open = |prefix: aho_corasick::Match| {
        let rest = &end[prefix.end()..];
        match PREFIXES[prefix.pattern()].1 {
            PrefixKind::Token(token) => {
                rest.len() <= *token.length.end() && rest.iter().all(token.alphabet)
            }
            PrefixKind::PrivateKey => memmem::find(rest, KEY_END.as_bytes()).is_none(),
            PrefixKind::Mask => false,
        }
    };
    let ends_in_part_of = |prefix: &str| {
        (1..prefix.len()).any(|length| {
            text.ends_with(&prefix.as_bytes()[..length]) && !is_in_word(text, text.len() - length)
        })
    };
    SEARCHER.find_overlapping_iter(end).any(is_open)
        || PREFIXES.iter().any(|(prefix, _)| ends_in_part_of(prefix))
}

impl TokenFormat {
    /// The range of the token that starts with the prefix found at `prefix`, if what follows fits this format.
    fn match_at(&self, text: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
        let rest = text[prefix.end..].iter().take(MAX_TOKEN_LENGTH + 1);
        let body = &text[prefix.end..][..rest.take_while(|byte| (self.alphabet)(byte)).count()];
        // A last dot may be the end of a sentence, and no part of the token.
        let body = body.strip_suffix(b".").unwrap_or(body);
        let end = prefix.end + body.len();
        let is_token = self.length.contains(&body.len())
            && !is_in_word(text, prefix.start)
            && !text.get(end).is_some_and(ALPHANUMERIC)
            && !is_example(body);
        is_token.then_some(prefix.start..end)
    }
}

/// Whether a longer word runs up to `position`, as in encoded data. A few letters do not count:
/// they may be an escape such as `\n` or `%20`, or a length in a binary file.
fn is_in_word(text: &[u8], position: usize) -> bool {
    position.checked_sub(4).is_some_and(|start| text[start..position].iter().all(ALPHANUMERIC))
}

/// Whether a token looks made up by a person, as for documentation.
fn is_example(body: &[u8]) -> bool {
    let lower = body.to_ascii_lowercase();
    let words = ["example", "sample", "dummy", "your", "fake", "redacted", "placeholder"];
    let has_run = |step: u8| {
        lower.windows(8).any(|run| run.windows(2).all(|it| it[1] == it[0].wrapping_add(step)))
    };
    let is_phrase = lower == body && body.split(|byte| b"-_".contains(byte)).count() > 4;
    words.iter().any(|word| memmem::find(&lower, word.as_bytes()).is_some())
        || has_run(0)
        || has_run(1)
        || distinct_bytes(body) < 8
        || !body.iter().any(UPPER)
        || is_phrase
}

fn distinct_bytes(text: &[u8]) -> usize {
    text.iter().collect::<std::collections::BTreeSet<_>>().len()
}

/// The lines of the private key whose label starts at `label`. They may be indented, quoted or
/// joined by escapes. There are none if it is a certificate, a bare header or a shortened example.
fn key_lines(text: &[u8], label: usize) -> Vec<Range<usize>> {
    const MIN_LINE_LENGTH: usize = 40;
    /// Room for headers such as `Proc-Type` and `Comment`.
    const MAX_GAP: usize = 300;
    let rest = &text[label..text.len().min(label + MAX_KEY_LENGTH)];
    let Some(label_length) = memmem::find(&rest[..rest.len().min(64)], b"-----") else {
        return Vec::new();
    };
    if memmem::find(&rest[..label_length], b"PRIVATE KEY").is_none() {
        return Vec::new();
    }
    let start = label + label_length + "-----".len();
    let rest = &rest[start - label..];
    let next_armor = memmem::find(rest, b"-----");
    let body = &rest[..next_armor.unwrap_or(rest.len())];

    let (mut lines, mut position) = (Vec::<Range<usize>>::new(), 0);
    let mut short_line = None;
    for run in body.split(|byte| !BASE64(byte)) {
        let is_escaped =
            position > 0 && body[position - 1] == b'\\' && matches!(run, [b'n' | b'r', ..]);
        let line = start + position + usize::from(is_escaped)..start + position + run.len();
        if line.start - lines.last().map_or(start, |last| last.end) > MAX_GAP {
            break;
        }
        if line.len() >= MIN_LINE_LENGTH && distinct_bytes(run) >= 16 {
            lines.push(line);
            short_line = None;
        } else if line.len() >= 8 {
            short_line.get_or_insert(line);
        }
        position += run.len() + 1;
    }
    let is_shortened = lines.len() <= 2
        && ["...", "…"]
            .iter()
            .any(|dots| memmem::find(&body[..position.min(body.len())], dots.as_bytes()).is_some());
    if is_shortened || lines.iter().map(Range::len).sum::<usize>() < 64 {
        return Vec::new();
    }
    lines.extend(short_line.filter(|_| next_armor.is_some()));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generates the text at run time, so that this file holds nothing that a secret scanner would report.
    fn random(alphabet: Alphabet, length: usize) -> String {
        let mut generator = fastrand::Rng::with_seed(7);
        let bytes = std::iter::repeat_with(|| generator.u8(..)).filter(alphabet);
        bytes.filter(|byte| *byte != b'.').take(length).map(char::from).collect()
    }

    fn key(label: &str, separator: &str) -> String {
        let body = random(BASE64, 148);
        let (first, last) = (format!("{KEY_START}{label}-----"), format!("{KEY_END}{label}-----"));
        [&first, &body[..64], &body[64..128], &body[128..], &last].join(separator)
    }

    fn found(text: &str) -> Vec<&str> {
        find(text.as_bytes()).into_iter().map(|it| &text[it.range]).collect()
    }

    #[test]
    fn each_kind_of_token_is_found_whole_and_while_it_arrives() {
        for TokenFormat { prefixes, alphabet, length, .. } in &TOKEN_FORMATS {
            for prefix in *prefixes {
                let token = format!("{prefix}{}", random(*alphabet, *length.start()));
                for (before, after) in
                    [("", ""), ("key = \"", "\"\n"), (r"a\n", "."), ("\0(", "\0")]
                {
                    assert_eq!(found(&format!("{before}{token}{after}")), [&token]);
                }
                assert!((1..=token.len()).all(|end| may_continue(&token.as_bytes()[..end])));
                assert!(!may_continue(format!("{token} ").as_bytes()));
            }
        }
    }

    #[test]
    fn a_private_key_is_found_however_its_lines_are_joined() {
        let body = random(BASE64, 148);
        for label in ["PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"] {
            for separator in ["\n", "\r\n    ", r"\n", r"\r\n", "\\n\" +\n  \"", " "] {
                assert_eq!(found(&key(label, separator)).concat(), body, "{separator:?}");
            }
        }
    }

    #[test]
    fn ordinary_text_and_examples_are_not_reported() {
        let begin = format!("{KEY_START}RSA PRIVATE KEY-----");
        for text in [
            "AKIAIOSFODNN7EXAMPLE".into(),
            format!("ghp_{}", "x".repeat(36)),
            "ghp_abcdefghijklmnopqrstuvwxyz0123456789".into(),
            "sk-ant-api03-put-the-key-that-the-console-shows-in-this-place".into(),
            "xoxb-1234567890-1234567890123-AbCdEfGhIjKlMnOpQrStUvWx".into(),
            "npm_config_registry npm_package_version hf_hub_download task-list".into(),
            "550e8400-e29b-41d4-a716-446655440000".into(),
            format!("sha512-{}AKIA{}+", random(ALPHANUMERIC, 30), random(UPPER, 16)),
            format!("if pem.starts_with(\"{begin}\") {{ parse(pem) }}"),
            format!("{begin}\n{}\n...\n{KEY_END}RSA PRIVATE KEY-----", random(BASE64, 64)),
            format!("{begin}\n{}\n{KEY_END}RSA PRIVATE KEY-----", "X".repeat(64)),
            key("CERTIFICATE", "\n"),
            key("PUBLIC KEY", "\n"),
        ] {
            assert_eq!(found(&text), [""; 0], "{text}");
        }
    }
}
