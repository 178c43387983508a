//! Presents a run's events and state: on the terminal, and as JSON, JUnit, Markdown or a graph. `cli`,
//! `ops`, `runner` and `dispatcher` call it. It never changes a run.

mod event_lines;
mod final_report;
mod graph;
mod junit;
mod markdown;
mod plan_outline;
mod progress_bars;
mod questions;
mod sandbox_policy;
mod status;
mod table;
mod terminal_view;
mod time_spent;

use std::io::Write;

use anstyle::{AnsiColor, Style};
use tokio::sync::oneshot;

pub use final_report::{final_report, run_list};
pub use graph::Graph;
pub use junit::junit;
pub use markdown::markdown;
pub use plan_outline::{outline, unchecked_warning};
pub use sandbox_policy::policy;
pub use status::{RunListing, Status, TaskState, TaskStatus, standing_of};
pub use table::table;
pub use terminal_view::Terminal;

use crate::event::{Answer, Question, Record, TaskId};
use crate::schedule::Schedule;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Shows a live run to someone, and asks them questions. The defaults suit a run that nobody watches.
pub trait View {
    /// Shows one event. `record` has already been applied to `schedule`.
    fn show(&mut self, _record: &Record, _schedule: &Schedule) {}

    /// Shows what a task is doing right now.
    fn activity(&mut self, _task: &TaskId, _activity: &str) {}

    /// Whether a view that attaches late is shown every past event, or only the current state.
    fn wants_history(&self) -> bool {
        true
    }

    /// Whether a person is there to answer questions.
    fn has_person(&self) -> bool {
        false
    }

    fn ask(&mut self, _question: Question, answer: oneshot::Sender<Answer>) {
        let _ = answer.send(Answer::NobodyAttached);
    }
}

/// A view that shows nothing.
pub struct Unwatched;

impl View for Unwatched {}

/// Makes `text` printable and wraps it in `style`.
pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{}{style:#}", crate::event::text::printable(&text.to_string()))
}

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
pub fn comment(text: &str) {
    let _ = anstream::stderr().lock().write_all(format!("{text}\n").as_bytes());
}

pub fn warning(text: &str) -> String {
    format!("{} {}", paint(YELLOW.bold(), "warning:"), paint(Style::new(), text))
}

pub fn error(text: &str) -> String {
    format!("{} {}", paint(RED.bold(), "error:"), paint(Style::new(), text))
}

/// Formats a line of `doctor`. With `None` it is a note, neither good nor bad.
pub fn finding(is_healthy: Option<bool>, text: &str) -> String {
    let (style, label) = is_healthy.map_or((YELLOW, "note"), |is_healthy| {
        if is_healthy { (GREEN, "ok  ") } else { (RED, "FAIL") }
    });
    format!("{} {}", paint(style.bold(), label), paint(Style::new(), text.replace('\n', "\n     ")))
}
