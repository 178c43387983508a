//! Reads one key of a TOML table as a type, and says how that type looks in a JSON Schema. A bad value is reported and
//! read as absent, so reading goes on. The readers of `plan` and `agents` are built on it.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use strum::VariantArray;

use super::paths::expand_home;
use super::table::{TomlField, TomlString, TomlTable, not_blank, table_schema};
use crate::text;

/// Longer durations are cut to this, which is far below the point where adding one to a clock overflows.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// A key that is about to be read. The method that reads it also gives its type in the schema.
pub struct KeyReader<'t, 'a> {
    pub table: &'t mut TomlTable<'a>,
    pub name: &'static str,
    description: &'t str,
    default: Option<Value>,
}

/// An enum whose variants are the words that a key may hold. `strum` derives what this needs.
pub trait Choice: VariantArray + Copy + Into<&'static str> {}

impl<T: VariantArray + Copy + Into<&'static str>> Choice for T {}

impl<'a> TomlTable<'a> {
    /// Starts to read the key `name`. Editors show `description`, which they get from the schema.
    pub fn key<'t>(&'t mut self, name: &'static str, description: &'t str) -> KeyReader<'t, 'a> {
        KeyReader { table: self, name, description, default: None }
    }
}

impl<'a> KeyReader<'_, 'a> {
    /// Names a default in the schema. It does not change what is read.
    pub fn showing_default(self, default: impl Into<Value>) -> Self {
        Self { default: Some(default.into()), ..self }
    }

    /// Like [`Self::showing_default`], for a duration. It is formatted only if a schema is being made.
    pub fn showing_duration(self, default: Duration) -> Self {
        let format = || humantime::format_duration(default).to_string().into();
        Self { default: self.table.is_making_schema().then(format), ..self }
    }

    /// The key's value as it was written, for a caller that reads it by itself and accepts what `schema` says.
    pub fn field(self, schema: impl FnOnce() -> Value) -> Option<TomlField<'a>> {
        self.table.declare(self.name, || {
            let mut schema = schema();
            schema["description"] = self.description.into();
            if let Some(default) = self.default {
                schema["default"] = default;
            }
            schema
        });
        self.table.find(self.name)
    }

    pub fn text(self) -> Option<TomlString<'a>> {
        self.field(|| json!({ "type": "string" }))?.text()
    }

    pub fn string(self) -> Option<String> {
        Some(self.text()?.value.to_owned())
    }

    /// A list whose items each pass through `parse`, which may reject or rewrite them.
    pub fn list<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        self.field(list_schema)?.list(parse)
    }

    /// One executable: a name to look for on `PATH`, or a path that starts at the file's folder.
    pub fn program(self) -> Option<PathBuf> {
        let (name, folder) = (self.name, self.table.source().folder());
        let program = self.text()?.parse(|text| not_blank(name, text))?;
        Some(if program.contains('/') {
            folder.join(expand_home(&program))
        } else {
            program.into()
        })
    }

    /// A table of strings, as names and values. Each name must be valid for a `noun`.
    pub fn pairs(self, noun: &str, is_valid: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let field = self
            .field(|| json!({ "type": "object", "additionalProperties": { "type": "string" } }));
        let read = |field: TomlField| {
            if !is_valid(field.key) {
                field.name().reject(format!("this is not a valid name for a {noun}"), None);
            }
            Some((field.key.to_owned(), field.text()?.value.to_owned()))
        };
        field
            .and_then(|field| field.table())
            .iter()
            .flat_map(TomlTable::fields)
            .filter_map(read)
            .collect()
    }

    /// A switch. Every switch is off by default.
    pub fn flag(self) -> Option<bool> {
        let field = self.showing_default(false).field(|| json!({ "type": "boolean" }))?;
        field.value().as_bool().or_else(|| field.expected("true or false"))
    }

    pub fn number<T: TryFrom<i64>>(self, min: i64) -> Option<T> {
        let field = self.field(|| json!({ "type": "integer", "minimum": min }))?;
        let number = field.integer().filter(|&number| number >= min);
        let number = number.and_then(|number| T::try_from(number).ok());
        number.or_else(|| field.expected(&format!("a whole number, {min} or more")))
    }

    pub fn number_or(self, min: i64, default: u32) -> u32 {
        self.showing_default(default).number(min).unwrap_or(default)
    }

    pub fn amount(self) -> Option<f64> {
        let field = self.field(|| json!({ "type": "number", "exclusiveMinimum": 0 }))?;
        let float = field.value().as_float().and_then(|float| float.as_str().parse().ok());
        let amount = float.or(field.integer().map(|whole| whole as f64));
        let amount = amount.filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        amount.or_else(|| field.expected("a number above 0"))
    }

    pub fn duration(self) -> Option<Duration> {
        let field =
            self.field(|| json!({ "type": "string", "pattern": r"^\s*[0-9].*[^0-9\s]\s*$" }))?;
        let duration = field.value().as_str().and_then(parse_duration);
        duration
            .filter(|duration| !duration.is_zero())
            .or_else(|| field.expected(r#"a duration above 0, such as "90s", "30m" or "1h 30m""#))
    }

    pub fn duration_or(self, default: Duration) -> Duration {
        self.showing_duration(default).duration().unwrap_or(default)
    }

    pub fn choice<T: Choice>(self) -> Option<T> {
        let names = || T::VARIANTS.iter().map(|&choice| -> &str { choice.into() });
        let field = self.field(|| json!({ "enum": Vec::from_iter(names()) }))?;
        let position = names().position(|name| Some(name) == field.value().as_str());
        position.map(|position| T::VARIANTS[position]).or_else(|| {
            let quoted = names().map(|name| format!("\"{name}\""));
            field.expected(&format!("one of {}", text::format_list(quoted, 10)))
        })
    }

    pub fn choice_or<T: Choice>(self, default: T) -> T {
        self.showing_default(Into::<&str>::into(default)).choice().unwrap_or(default)
    }

    /// Reads a table with `read`, and reports its unknown keys. Leaving it out is the same as leaving it empty.
    pub fn table<T>(self, read: impl Fn(&mut TomlTable<'_>) -> T) -> T {
        self.table_over(None, read)
    }

    /// Like [`Self::table`], but a key that the table lacks is taken from `base`.
    pub fn table_over<T>(
        self,
        base: Option<TomlTable<'a>>,
        read: impl Fn(&mut TomlTable<'_>) -> T,
    ) -> T {
        let source = self.table.source();
        let field = self.field(|| table_schema(&read));
        let empty = toml::de::DeTable::new();
        let table = field.and_then(|field| field.table());
        table.unwrap_or_else(|| TomlTable::new(source, &empty)).over(base).read(read)
    }
}

/// The schema of a string or a list of strings.
pub fn list_schema() -> Value {
    json!({ "type": ["string", "array"], "items": { "type": "string" } })
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    Some(humantime::parse_duration(text).ok()?.min(MAX_DURATION))
}
