//! What the readers of the two JSON formats share.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::problems::LineProblem;
use super::task_list::refuse_if;
use crate::config::MAX_COMMAS;

/// Any JSON value as text. A fraction stays as it was written, because `1.10` is not the subtask `1.1`.
#[derive(Default)]
pub struct JsonText(pub String);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let text = serde_json::from_str::<Option<String>>(json)
            .unwrap_or_else(|_| Some(json.strip_suffix(".0").unwrap_or(json).into()));
        // A plan cannot hold a NUL.
        Ok(Self(text.unwrap_or_default().replace("\r\n", "\n").replace('\0', "").trim().into()))
    }
}

/// Parses `json`, which starts on `line` of the file. `what` names what it should be.
pub fn parse<'a, T: Deserialize<'a>>(
    json: &'a str,
    line: usize,
    what: &str,
) -> Result<T, LineProblem> {
    serde_json::from_str(json).map_err(|error| {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let line = line + error.line().saturating_sub(1);
        LineProblem::at(line, format!("this cannot be read as {what}: {message}"))
    })
}

/// Refuses a file with so many values or lines that parsing them would take far more memory than the file.
pub fn check_size(source: &str) -> Result<(), Vec<LineProblem>> {
    let count = memchr::memchr2_iter(b',', b'\n', source.as_bytes()).count();
    refuse_if(count > MAX_COMMAS, "it has more than 3 million commas and lines")
}

/// Joins a title, a description and further sections, each under its label. Empty ones are left out.
pub fn item_text(title: &JsonText, description: &JsonText, more: &[(&str, &JsonText)]) -> String {
    let more = more.iter().filter(|(_, text)| !text.0.is_empty());
    let more = more.map(|(label, text)| format!("{label}:\n{}", text.0));
    let sections = [title.0.clone(), description.0.clone()].into_iter().chain(more);
    sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}
