//! Typed reads from a TOML table. A bad value is reported and read as absent, so reading goes on.
//! The readers of `plan` and `agents` are built on it.

use std::ops::Range;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::ConfigFile;
use crate::text;

/// Longer durations are cut to this, which is far below the point where adding one to a clock overflows.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// A TOML table that is being read. Call [`Self::finish`] at the end, to report its unknown keys.
pub struct TomlTable<'a> {
    source: &'a ConfigFile,
    entries: &'a DeTable<'a>,
    /// Every key that was asked for; the others are unknown.
    known: Vec<&'static str>,
}

/// One key of a table and its value, with their places in the file.
#[derive(Clone)]
pub struct TomlField<'a> {
    source: &'a ConfigFile,
    pub key: &'a str,
    pub key_span: Range<usize>,
    value: &'a Spanned<DeValue<'a>>,
}

/// A string from the file with its place there, so that a problem with it can point at it.
#[derive(Clone)]
pub struct TomlString<'a> {
    source: &'a ConfigFile,
    span: Range<usize>,
    pub value: &'a str,
}

impl<'a> TomlTable<'a> {
    pub fn new(source: &'a ConfigFile, entries: &'a DeTable<'a>) -> Self {
        Self { source, entries, known: Vec::new() }
    }

    /// Wraps `entries` as another table of the same file.
    pub fn sibling(&self, entries: &'a DeTable<'a>) -> Self {
        Self::new(self.source, entries)
    }

    pub fn get(&mut self, key: &'static str) -> Option<TomlField<'a>> {
        self.known.push(key);
        self.fields().find(|field| field.key == key)
    }

    /// Gets a key that the caller rejects with its own message. Unlike with `get`, an absent key is never suggested.
    pub fn get_forbidden(&mut self, key: &'static str) -> Option<TomlField<'a>> {
        let field = self.fields().find(|field| field.key == key)?;
        self.known.push(key);
        Some(field)
    }

    pub fn text(&mut self, key: &'static str) -> Option<TomlString<'a>> {
        self.get(key)?.text()
    }

    pub fn string(&mut self, key: &'static str) -> Option<String> {
        Some(self.text(key)?.value.to_owned())
    }

    pub fn texts(&mut self, key: &'static str) -> Option<Vec<TomlString<'a>>> {
        self.get(key)?.texts()
    }

    /// A list whose items each pass through `parse`, which may reject or rewrite them.
    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        Some(self.texts(key)?.iter().filter_map(|text| text.parse(&parse)).collect())
    }

    pub fn table(&mut self, key: &'static str) -> Option<Self> {
        self.get(key)?.table()
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        let field = self.get(key)?;
        field.value.get_ref().as_bool().or_else(|| field.expected("true or false"))
    }

    pub fn number<T: TryFrom<i64>>(&mut self, key: &'static str, min: i64) -> Option<T> {
        let field = self.get(key)?;
        let number = field.integer().filter(|&number| number >= min);
        let number = number.and_then(|number| T::try_from(number).ok());
        number.or_else(|| field.expected(&format!("a whole number, {min} or more")))
    }

    pub fn amount(&mut self, key: &'static str) -> Option<f64> {
        let field = self.get(key)?;
        let float = field.value.get_ref().as_float().and_then(|float| float.as_str().parse().ok());
        let amount = float.or(field.integer().map(|whole| whole as f64));
        let amount = amount.filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        amount.or_else(|| field.expected("a number above 0"))
    }

    pub fn duration(&mut self, key: &'static str) -> Option<Duration> {
        let field = self.get(key)?;
        let duration = field
            .value
            .get_ref()
            .as_str()
            .and_then(parse_duration)
            .filter(|duration| !duration.is_zero());
        duration
            .or_else(|| field.expected(r#"a duration above 0, such as "90s", "30m" or "1h 30m""#))
    }

    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let field = self.get(key)?;
        let given = field.value.get_ref().as_str();
        let choice = choices.iter().find(|(name, _)| Some(*name) == given);
        let names = choices.iter().map(|(name, _)| format!("\"{name}\""));
        let choice = choice.map(|(_, choice)| *choice);
        choice.or_else(|| field.expected(&format!("one of {}", text::format_list(names, 10))))
    }

    pub fn fields(&self) -> impl ExactSizeIterator<Item = TomlField<'a>> + use<'a> {
        let source = self.source;
        self.entries.iter().map(move |(key, value)| TomlField {
            source,
            key: key.get_ref(),
            key_span: key.span(),
            value,
        })
    }

    /// Reports every key that the reader did not ask for as unknown.
    pub fn finish(self) {
        for field in self.fields().filter(|field| !self.known.contains(&field.key)) {
            let hint = suggest(field.key, "keys here", self.known.iter().copied());
            field.name().reject(format!("unknown key `{}`", field.key), hint);
        }
    }
}

impl<'a> TomlField<'a> {
    /// The key as a string that a problem can point at.
    pub fn name(&self) -> TomlString<'a> {
        TomlString { source: self.source, span: self.key_span.clone(), value: self.key }
    }

    pub fn text(&self) -> Option<TomlString<'a>> {
        self.text_of(self.value).or_else(|| self.expected("a string"))
    }

    /// The value as a list of strings. A single string counts as a list of one.
    pub fn texts(&self) -> Option<Vec<TomlString<'a>>> {
        let texts = match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.text_of(item)).collect(),
            _ => self.text_of(self.value).map(|text| vec![text]),
        };
        texts.or_else(|| self.expected("a string or a list of strings"))
    }

    pub fn table(&self) -> Option<TomlTable<'a>> {
        let table = self.value.get_ref().as_table().map(|table| TomlTable::new(self.source, table));
        let form = match self.key {
            "tasks" | "agents" => format!("a table of tables, each headed [{}.NAME]", self.key),
            _ => "a table".to_owned(),
        };
        table.or_else(|| self.expected(&form))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    /// The value as JSON, whatever its type.
    pub fn json(&self) -> serde_json::Value {
        use serde_json::{Value, json};
        fn convert(value: &DeValue) -> Value {
            match value {
                DeValue::String(text) => json!(text),
                DeValue::Boolean(flag) => json!(flag),
                DeValue::Datetime(moment) => json!(moment.to_string()),
                // A float is kept as it was written, because 1.10 may be a version.
                DeValue::Float(float) => json!(float.as_str()),
                DeValue::Integer(whole) => i64::from_str_radix(whole.as_str(), whole.radix())
                    .map_or(json!(whole.as_str()), Value::from),
                DeValue::Array(items) => items.iter().map(|item| convert(item.get_ref())).collect(),
                DeValue::Table(table) => table
                    .iter()
                    .map(|(key, value)| (key.get_ref().to_string(), convert(value.get_ref())))
                    .collect(),
            }
        }
        convert(self.value.get_ref())
    }

    fn text_of(&self, value: &'a Spanned<DeValue<'a>>) -> Option<TomlString<'a>> {
        let text = TomlString {
            source: self.source,
            span: value.span(),
            value: value.get_ref().as_str()?,
        };
        if text.value.contains('\0') {
            text.reject(format!("`{}` contains a NUL character", self.key), None);
        }
        Some(text)
    }

    fn integer(&self) -> Option<i64> {
        let integer = self.value.get_ref().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    /// Reports that the value must be `form`, and returns `None`.
    pub fn expected<T>(&self, form: &str) -> Option<T> {
        let is_quoted = |text: &str| {
            text.parse::<f64>().is_ok() && form.contains("number") || text.parse::<bool>().is_ok()
        };
        let hint = self
            .value
            .get_ref()
            .as_str()
            .is_some_and(is_quoted)
            .then(|| "remove the quotes".to_owned());
        self.source.report(self.value.span(), format!("`{}` must be {form}", self.key), hint);
        None
    }
}

impl<'a> TomlString<'a> {
    /// A string with another value, whose problems point at the same place in the file.
    pub fn with_value(&self, value: &'a str) -> Self {
        Self { value, ..self.clone() }
    }

    /// Parses the string. If that fails, reports the error at its place and returns `None`.
    pub fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse(self.value).map_err(|message| self.reject(message, None)).ok()
    }

    pub fn reject(&self, message: impl Into<String>, hint: Option<String>) {
        self.source.report(self.span.clone(), message, hint);
    }

    /// Reports that this string is not one of `names`, as "unknown `noun`", and suggests the closest.
    pub fn reject_unknown<'n>(&self, noun: &str, names: impl Iterator<Item = &'n str> + Clone) {
        let worth_a_hint = !self.source.is_saturated();
        let hint = worth_a_hint.then(|| suggest(self.value, &format!("{noun}s"), names)).flatten();
        self.reject(format!("unknown {noun} `{}`", self.value), hint);
    }
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    Some(humantime::parse_duration(text).ok()?.min(MAX_DURATION))
}

pub fn not_blank(key: &str, value: &str) -> Result<String, String> {
    if value.trim().is_empty() { Err(format!("`{key}` is empty")) } else { Ok(value.to_owned()) }
}

fn suggest<'n>(
    typed: &str,
    plural: &str,
    names: impl Iterator<Item = &'n str> + Clone,
) -> Option<String> {
    match text::closest_match(typed, names.clone()) {
        Some(near) => Some(format!("did you mean `{near}`?")),
        None => names
            .clone()
            .next()
            .map(|_| format!("the {plural} are {}", text::format_list(names, 40))),
    }
}
