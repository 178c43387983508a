//! Keeps secret values out of everything that we store or show.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

/// A shorter value would match ordinary text.
const SHORTEST: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut spellings = Vec::new();
        for value in values {
            // Output is redacted line by line, and transcripts hold the value as JSON spells it.
            for line in value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
                let json = Value::from(line).to_string();
                spellings.extend([line.to_owned(), json[1..json.len() - 1].to_owned()]);
            }
        }
        // Longest first, in case one contains another.
        spellings.sort_by(|left, right| right.len().cmp(&left.len()).then(left.cmp(right)));
        spellings.dedup();
        Self(spellings.into())
    }

    pub fn is_secret_name(name: &str) -> bool {
        let name = name.to_ascii_uppercase();
        let endings = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "CREDENTIALS"];
        name.split('_').any(|word| endings.iter().any(|ending| word.ends_with(ending)))
            && !name.starts_with("GIT_CONFIG_KEY")
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.0.iter() {
            if text.contains(secret) {
                text = text.replace(secret, "[redacted]").into();
            }
        }
        text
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_as_text_and_as_json() {
        let secrets = Secrets::new(["pa\"ss-word".to_owned(), "1".to_owned()]);
        assert_eq!(secrets.redact(r#"1 pa"ss-word pa\"ss-word"#), "1 [redacted] [redacted]");
    }
}
