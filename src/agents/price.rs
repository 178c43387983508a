//! An agent's `price`, which turns the tokens that it reports into an estimate of their cost.

use serde_json::json;

use crate::config::{KeyReader, TomlTable, table_schema};

const FIELDS: [&str; 3] = ["input", "cached_input", "output"];

/// What a million tokens of each kind cost, in USD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub input: f64,
    pub cached_input: f64,
    pub output: f64,
}

impl Price {
    /// Reads the `price` key of an agent's table.
    pub(super) fn read(agent: &mut TomlTable) -> Option<Self> {
        let description = "USD for a million tokens of its own `model`, if it reports no cost.";
        let field = agent.key("price", description).field(|| {
            let mut schema = table_schema(Self::read_fields);
            schema["required"] = json!(FIELDS);
            schema
        })?;
        let table = field.table()?;
        for missing in FIELDS.iter().filter(|name| table.find(name).is_none()) {
            let hint =
                "give all of `input`, `cached_input` and `output`, in USD for a million tokens";
            field.name().reject(format!("`price` lacks `{missing}`"), Some(hint.into()));
        }
        table.read(Self::read_fields)
    }

    fn read_fields(price: &mut TomlTable) -> Option<Self> {
        let input = read_rate(price.key("input", "For input that was not read from the cache."));
        let cached_input = read_rate(price.key("cached_input", "For input from the cache."));
        let output = read_rate(price.key("output", "For output, with any reasoning."));
        Some(Self { input: input?, cached_input: cached_input?, output: output? })
    }

    pub fn highest_rate(self) -> f64 {
        self.input.max(self.cached_input).max(self.output)
    }

    pub fn is_free(self) -> bool {
        self.highest_rate() == 0.0
    }
}

/// Reads a price. Unlike a budget it may be 0, as for a local model.
fn read_rate(key: KeyReader) -> Option<f64> {
    let field = key.field(|| json!({ "type": "number", "minimum": 0 }))?;
    let float = field.value().as_float().and_then(|float| float.as_str().parse().ok());
    let rate = float.or(field.json().as_f64());
    let rate = rate.filter(|rate: &f64| rate.is_finite() && *rate >= 0.0);
    rate.or_else(|| field.expected("a number, 0 or more"))
}
