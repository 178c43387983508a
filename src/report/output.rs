//! Writes to stdout and stderr, for `cli` and the views. Results go to stdout, and all else to stderr.

use std::io::Write;

/// Writes a line of results to stdout. Errors are ignored, since a closed pipe must not stop a run.
pub fn print(text: &str) {
    let _ = anstream::stdout().lock().write_all(format!("{text}\n").as_bytes());
}

/// Writes one line of JSON to stdout. It also escapes the control characters that JSON would allow.
pub fn print_json(value: &impl serde::Serialize) {
    let mut json = serde_json::to_string(value).expect("our output is plain data");
    if json.contains(char::is_control) {
        let escape = |character: char| {
            if character.is_control() {
                format!("\\u{:04x}", u32::from(character))
            } else {
                character.into()
            }
        };
        json = json.chars().map(escape).collect();
    }
    json.push('\n');
    let _ = std::io::stdout().lock().write_all(json.as_bytes());
}

/// Writes a line of progress, a warning or a hint to stderr.
pub fn print_stderr(text: &str) {
    let _ = anstream::stderr().lock().write_all(format!("{text}\n").as_bytes());
}

/// Rings the bell, if stderr is a terminal.
pub fn ring_bell() {
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        let _ = std::io::stderr().write_all(b"\x07");
    }
}
