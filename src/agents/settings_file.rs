//! Reads and merges the settings files of the agents themselves, for their presets and for `sandbox`. A file that is
//! missing or malformed is read as absent, since the agent reports that itself.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::read_text;

/// A project's files may be an agent's work, so what is read of them is bounded.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LISTED_ENTRIES: usize = 2000;

pub fn read_small_file(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
    read_text(path).ok()
}

/// Reads a JSON object. It may have comments, trailing commas, single quotes and bare keys.
pub fn read_json(path: &Path) -> Option<Value> {
    parse_json(&read_small_file(path)?)
}

pub fn parse_json(text: &str) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).ok().filter(Value::is_object)
}

pub fn read_toml(path: &Path) -> Option<Value> {
    serde_json::to_value(read_small_file(path)?.parse::<toml::Table>().ok()?).ok()
}

/// The files in `folder` and below it, sorted. Links to folders are not followed.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    let mut allowance = MAX_LISTED_ENTRIES;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(allowance) {
            allowance -= 1;
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut folders } else { &mut files }.push(entry.path());
        }
    }
    files.sort();
    files
}

/// Puts `ours` into `settings`. Objects are merged, and any other value is replaced.
pub fn merge_json(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(settings), Value::Object(ours)) => {
            for (key, value) in ours {
                merge_json(settings.entry(key).or_insert(Value::Null), value);
            }
        }
        (settings, ours) => *settings = ours,
    }
}

pub fn keys_of(object: &Value) -> impl Iterator<Item = String> {
    object.as_object().into_iter().flat_map(|object| object.keys().cloned())
}

/// Every string in `value`, at any depth.
pub fn strings_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(entries) => entries.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_that_is_nested_without_end_is_read_as_absent() {
        assert_eq!(parse_json(&"[".repeat(1 << 20)), None);
        assert_eq!(parse_json(&"{a:".repeat(1 << 18)), None);
    }
}
