//! Reads what the user's settings of an agent say about its model service, for `model_service`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::agents::settings_file::{parse_json, read_json, read_toml, strings_in};
use crate::agents::{Agent, SettingsKeys};
use crate::sandbox::user_variables;

/// An agent's settings, and its variables, as it would see them outside a run.
#[derive(Debug, Default)]
pub struct ServiceSettings {
    pub variables: BTreeMap<String, String>,
    /// The parsed settings. The first document that has a key decides it.
    pub documents: Vec<Value>,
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
        Self::new(
            keys,
            inline.into_iter().chain(files).collect(),
            variables,
            agent.model.as_deref(),
        )
    }

    pub fn new(
        keys: &SettingsKeys,
        documents: Vec<Value>,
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
        let named = keys.provider.iter().find_map(|pointer| find(pointer)?.as_str());
        // Another provider's models can have a `/` in their names too.
        let model = model.filter(|_| named.is_none_or(|named| named.contains('/')));
        let provider = model.filter(|model| model.contains('/')).or(named);
        let provider = provider.and_then(|name| name.split('/').next());
        let strings_at = |pointers: &[&str]| -> Vec<String> {
            let pointers = pointers.iter().map(|it| it.replace("{}", provider.unwrap_or_default()));
            pointers.filter_map(|pointer| find(&pointer)).flat_map(strings_in).collect()
        };
        let mut key_names = strings_at(keys.credential_variables);
        let key = strings_at(keys.key.as_slice());
        key_names.extend(key.iter().filter_map(|it| referenced_variable(it)).map(str::to_owned));
        Self {
            variables,
            provider: provider.map(str::to_owned),
            urls: strings_at(keys.urls),
            key_names,
            documents,
        }
    }
}

/// Parses the file `name` and its `.jsonc` variant. The variant comes first, since it overrides the other in OpenCode.
fn read_files(folder: &Path, name: &str) -> Vec<Value> {
    let file = folder.join(name);
    match name.ends_with(".toml") {
        true => Vec::from_iter(read_toml(&file)),
        false => {
            [file.with_extension("jsonc"), file].iter().filter_map(|it| read_json(it)).collect()
        }
    }
}

/// The name in a reference to a variable, such as `${NAME}` or `{env:NAME}`.
fn referenced_variable(text: &str) -> Option<&str> {
    text.strip_prefix("${").or(text.strip_prefix("{env:"))?.strip_suffix('}')
}

#[cfg(test)]
mod tests {
    use std::fs;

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
