//! A TOML table and its values, with their places in the file. A table remembers the keys that were asked for, in
//! order to report the others and to make a JSON Schema. `key_reader` reads single keys from it.

use std::ops::Range;

use serde_json::{Map, Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::ConfigFile;
use crate::text;

/// A TOML table that is being read.
pub struct TomlTable<'a> {
    source: &'a ConfigFile,
    entries: &'a DeTable<'a>,
    /// The table of another file that supplies the keys which this one lacks.
    base: Option<Box<Self>>,
    /// Every key that was asked for; the others are unknown.
    known: Vec<&'static str>,
    /// The schema of each key that was asked for. Only [`table_schema`] collects them.
    key_schemas: Option<Map<String, Value>>,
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
        Self { source, entries, base: None, known: Vec::new(), key_schemas: None }
    }

    /// This table, with the keys that it lacks taken from `base`. A problem is reported in the file that has the key.
    pub(super) fn over(self, base: Option<Self>) -> Self {
        Self { base: base.map(Box::new), ..self }
    }

    /// The table that supplies the keys which this one lacks.
    pub fn base(&mut self) -> Option<&mut Self> {
        self.base.as_deref_mut()
    }

    /// Whether the value of `key` comes from the [`Self::base`].
    pub fn inherits(&self, key: &str) -> bool {
        self.find(key).is_some_and(|field| !std::ptr::eq(field.source, self.source))
    }

    pub fn source(&self) -> &'a ConfigFile {
        self.source
    }

    /// Reads the table with `read`, and then reports its unknown keys.
    pub fn read<T>(mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let value = read(&mut self);
        self.report_unknown_keys();
        value
    }

    /// Looks at a key without making it a known one. To read a key, use [`Self::key`].
    pub fn find(&self, key: &str) -> Option<TomlField<'a>> {
        self.fields().find(|field| field.key == key).or_else(|| self.base.as_ref()?.find(key))
    }

    pub(super) fn declare(&mut self, key: &'static str, schema: impl FnOnce() -> Value) {
        self.known.push(key);
        if let Some(schemas) = &mut self.key_schemas {
            schemas.insert(key.to_owned(), schema());
        }
    }

    pub(super) fn is_making_schema(&self) -> bool {
        self.key_schemas.is_some()
    }

    /// Gets a key that the caller rejects with its own message. It is not in the schema, and is never suggested.
    pub fn get_forbidden(&mut self, key: &'static str) -> Option<TomlField<'a>> {
        let field = self.find(key)?;
        self.known.push(key);
        Some(field)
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
    pub fn report_unknown_keys(self) {
        let inherited = self.base.iter().flat_map(|base| base.fields());
        for field in self.fields().chain(inherited).filter(|field| !self.known.contains(&field.key))
        {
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

    /// The value as a list whose items each pass through `parse`, which may reject or rewrite them.
    pub fn list<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        Some(self.texts()?.iter().filter_map(|text| text.parse(&parse)).collect())
    }

    pub fn table(&self) -> Option<TomlTable<'a>> {
        let table = self.value.get_ref().as_table().map(|table| TomlTable::new(self.source, table));
        let form = match self.key {
            "tasks" | "agents" => format!("a table of tables, each headed [{}.NAME]", self.key),
            _ => "a table".to_owned(),
        };
        table.or_else(|| self.expected(&form))
    }

    pub fn value(&self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    pub fn is_empty_list(&self) -> bool {
        self.value().as_array().is_some_and(|items| items.is_empty())
    }

    /// The value as JSON, whatever its type.
    pub fn json(&self) -> Value {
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

    pub(super) fn integer(&self) -> Option<i64> {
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

/// The JSON Schema of the table that `read` reads. It is run on an empty table, and must ask for every key there too.
pub fn table_schema<T>(read: impl FnOnce(&mut TomlTable<'_>) -> T) -> Value {
    let (source, entries) = (ConfigFile::new("".as_ref(), String::new()), DeTable::new());
    let mut table =
        TomlTable { key_schemas: Some(Map::new()), ..TomlTable::new(&source, &entries) };
    read(&mut table);
    json!({ "type": "object", "additionalProperties": false, "properties": table.key_schemas })
}

/// The JSON Schema of the file whose top level `read` reads, as text.
pub fn file_schema<T>(
    title: &str,
    description: &str,
    read: impl FnOnce(&mut TomlTable<'_>) -> T,
) -> String {
    let mut schema = table_schema(read);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema["description"] = description.into();
    format!("{schema:#}")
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
