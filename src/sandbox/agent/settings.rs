//! Reads what the user's settings of an agent say about its model service.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::config::{Agent, SettingsKeys};

/// An agent's settings, and its variables, as it would see them outside a run.
#[derive(Debug, Default)]
pub struct Settings {
    pub variables: BTreeMap<String, String>,
    pub provider: Option<String>,
    pub urls: Vec<String>,
    /// The names of the variables that hold the provider's credentials.
    pub key_names: Vec<String>,
}

impl Settings {
    /// A file that is missing or malformed says nothing: it is for the agent to complain of it.
    pub fn read(agent: &Agent, folder: Option<&Path>) -> Self {
        let keys = &agent.preset.settings_keys;
        let inline = keys.variable.and_then(|name| agent.variable(name));
        let inline = inline.and_then(|text| serde_json::from_str(&text).ok());
        let file = folder.zip(keys.file).and_then(|(folder, name)| {
            let text = fs::read_to_string(folder.join(name)).ok()?;
            match name.ends_with(".toml") {
                true => serde_json::to_value(text.parse::<toml::Table>().ok()?).ok(),
                false => serde_json::from_str(&text).ok(),
            }
        });
        let users = super::super::user_variables().iter();
        let users = users.filter_map(|(name, it)| Some((name.clone(), it.to_str()?.to_owned())));
        let variables = users.chain(agent.env.iter().cloned()).collect();
        let documents: Vec<_> = inline.into_iter().chain(file).collect();
        Self::new(keys, &documents, variables, agent.model.as_deref())
    }

    /// The first of the `documents` that has a key decides it.
    pub fn new(
        keys: &SettingsKeys,
        documents: &[Value],
        mut variables: BTreeMap<String, String>,
        model: Option<&str>,
    ) -> Self {
        let find = |pointer: &str| documents.iter().find_map(|document| document.pointer(pointer));
        for (name, value) in
            keys.env.and_then(find).and_then(Value::as_object).into_iter().flatten()
        {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            variables.insert(name.clone(), value);
        }
        let named = keys.provider.and_then(find).and_then(Value::as_str);
        // Another provider's models can have a `/` in their names too.
        let model = model.filter(|_| named.is_none_or(|named| named.contains('/')));
        let provider = model.filter(|model| model.contains('/')).or(named);
        let provider = provider.and_then(|name| name.split('/').next());
        let texts_at = |pointers: &[&str]| {
            let pointers = pointers.iter().map(|it| it.replace("{}", provider.unwrap_or_default()));
            pointers.filter_map(|pointer| find(&pointer)).flat_map(texts_in).collect()
        };
        Self {
            variables,
            provider: provider.map(str::to_owned),
            urls: texts_at(keys.urls),
            key_names: texts_at(keys.key_names),
        }
    }
}

fn texts_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(entries) => entries.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}
