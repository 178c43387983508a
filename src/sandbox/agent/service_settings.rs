//! Reads what the user's settings of an agent say about its model service, for `model_service`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::agents::{Agent, SettingsKeys};
use crate::sandbox::user_variables;

/// An agent's settings, and its variables, as it would see them outside a run.
#[derive(Debug, Default)]
pub struct ServiceSettings {
    pub variables: BTreeMap<String, String>,
    pub provider: Option<String>,
    pub urls: Vec<String>,
    /// The names of the variables that hold the provider's credentials.
    pub key_names: Vec<String>,
}

impl ServiceSettings {
    /// A missing or malformed file is ignored, since the agent itself will report it.
    pub fn read(agent: &Agent, folder: Option<&Path>) -> Self {
        let keys = &agent.preset.settings_keys;
        let inline = keys.variable.and_then(|name| agent.env_var(name));
        let inline = inline.and_then(|text| parse_json(&text));
        let files =
            folder.zip(keys.file).into_iter().flat_map(|(folder, name)| read_files(folder, name));
        let users = user_variables().iter();
        let users = users.filter_map(|(name, it)| Some((name.clone(), it.to_str()?.to_owned())));
        let variables = users.chain(agent.env.iter().cloned()).collect();
        let documents: Vec<_> = inline.into_iter().chain(files).collect();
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
        let strings_at = |pointers: &[&str]| {
            let pointers = pointers.iter().map(|it| it.replace("{}", provider.unwrap_or_default()));
            pointers.filter_map(|pointer| find(&pointer)).flat_map(strings_in).collect()
        };
        Self {
            variables,
            provider: provider.map(str::to_owned),
            urls: strings_at(keys.urls),
            key_names: strings_at(keys.credential_variables),
        }
    }
}

/// Parses the file `name` and its `.jsonc` variant. The variant comes first, since it overrides the other in OpenCode.
fn read_files(folder: &Path, name: &str) -> Vec<Value> {
    let read = |name: String| {
        let text = fs::read_to_string(folder.join(&name)).ok()?;
        let text = text.trim_start_matches('\u{feff}');
        match name.ends_with(".toml") {
            true => serde_json::to_value(text.parse::<toml::Table>().ok()?).ok(),
            false => parse_json(text),
        }
    };
    let with_comments = name.ends_with(".json").then(|| format!("{name}c"));
    with_comments.into_iter().chain([name.to_owned()]).filter_map(read).collect()
}

/// Parses JSON that may have comments and trailing commas.
fn parse_json(text: &str) -> Option<Value> {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/")?.1;
        } else if next == '"' {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            strings.next()?.ok()?;
            let (string, after) = rest.split_at(strings.byte_offset());
            plain += string;
            rest = after;
        } else {
            if matches!(next, '}' | ']')
                && let Some(before) = plain.trim_end().strip_suffix(',')
            {
                plain.truncate(before.len());
            }
            plain.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    serde_json::from_str(&plain).ok()
}

fn strings_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(entries) => entries.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_byte_order_mark_comments_and_trailing_commas_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let commented = r#"{ // "a
            "url": "https://a.test/*\",]", /* b */ "list": [1, ],
        }"#;
        fs::write(folder.path().join("a.jsonc"), commented).unwrap();
        fs::write(folder.path().join("a.json"), "\u{feff}{\"model\": \"é\"}").unwrap();
        let expected = [json!({"url": "https://a.test/*\",]", "list": [1]}), json!({"model": "é"})];
        assert_eq!(read_files(folder.path(), "a.json"), expected);
    }
}
