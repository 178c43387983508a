//! Colours, and the labelled forms of warnings and errors, for all that is printed at a terminal.

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Makes `text` printable and wraps it in `style`.
pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{}{style:#}", crate::text::printable(&text.to_string()))
}

pub fn format_warning(text: &str) -> String {
    format!("{} {}", paint(YELLOW.bold(), "warning:"), paint(Style::new(), text))
}

pub fn format_error(text: &str) -> String {
    format!("{} {}", paint(RED.bold(), "error:"), paint(Style::new(), text))
}

/// Formats a line of `doctor`. With `None` it is a note, neither good nor bad.
pub fn format_doctor_line(is_healthy: Option<bool>, text: &str) -> String {
    let (style, label) = is_healthy.map_or((YELLOW, "note"), |is_healthy| {
        if is_healthy { (GREEN, "ok  ") } else { (RED, "FAIL") }
    });
    format!("{} {}", paint(style.bold(), label), paint(Style::new(), text.replace('\n', "\n     ")))
}
