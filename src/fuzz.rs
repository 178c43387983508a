//! The fuzz targets: each gives any text to one of our own parsers, and panics if a promise of that parser is broken.
//! `fuzz/run` fuzzes one. The test below replays `fuzz/inputs`, which holds examples and all that fuzzing has found.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::broker::ParsedShellLine;
use crate::event::{MessageAuthority, RunEvent};
use crate::plan::{TemplateValues, escape_placeholders, plan_from_text};
use crate::process::{CommandPurpose, StrictScript};

pub struct FuzzTarget {
    pub name: &'static str,
    pub run: fn(&str),
}

pub static TARGETS: [FuzzTarget; 5] = [
    FuzzTarget { name: "shell_line", run: shell_line },
    FuzzTarget { name: "template", run: template },
    FuzzTarget { name: "inbox_line", run: inbox_line },
    FuzzTarget { name: "test_report", run: crate::checks::read_as_every_report },
    FuzzTarget { name: "imported_list", run: imported_list },
];

fn shell_line(line: &str) {
    let parsed = ParsedShellLine::parse(line);
    assert!(parsed.commands.iter().all(|command| parsed.readings.contains(command)));
    for purpose in [CommandPurpose::Action, CommandPurpose::Check] {
        StrictScript::new(line, purpose);
    }
}

/// The first line is the value of the item and of a variable, and the rest is the template.
fn template(input: &str) {
    let (value, template) = input.split_once('\n').unwrap_or(("", input));
    let vars = BTreeMap::from([("braces".into(), "{{".into()), ("v".into(), value.into())]);
    let item = serde_json::from_str(value).unwrap_or(Value::from(value));
    let values = TemplateValues::new(&vars, Some(&item));
    assert_eq!(values.text(&escape_placeholders(template)).as_deref(), Ok(template));
    let can_be_filled = values.text(template).is_ok();
    assert_eq!([values.path(template).is_ok(), values.glob(template).is_ok()], [can_be_filled; 2]);
    assert!(values.command(template).is_err() || can_be_filled);
}

fn inbox_line(line: &str) {
    for message in crate::mail::parse_inbox_line(line.as_bytes(), "member", 1).0 {
        let _ = (message.sort_key(), message.text(), message.truncated(100));
        let (inbox, voice) = (message.to.clone(), MessageAuthority::Mail);
        let event = RunEvent::MailPosted { inbox, message: message.into(), voice };
        serde_json::from_str::<RunEvent>(&serde_json::to_string(&event).unwrap()).unwrap();
    }
}

fn imported_list(list: &str) {
    // Reading a file refuses a NUL, and leaves no carriage return.
    for toml in crate::import::plans_in_every_format(&list.replace(['\0', '\r'], "")) {
        if let Err(problems) = plan_from_text(&toml) {
            panic!("{problems}\n{toml}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_kept_input_passes_its_target() {
        for target in &TARGETS {
            let folder =
                Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(target.name);
            for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                println!("{}", file.display());
                (target.run)(&String::from_utf8_lossy(&fs::read(file).unwrap()));
            }
        }
    }
}
