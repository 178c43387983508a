//! The formats that can be imported, which a file's name tells apart.

use std::path::Path;

use anyhow::{Result, bail};

use crate::text;

#[derive(Clone, Copy, PartialEq)]
pub enum ListFormat {
    /// Spec Kit's and Kiro's.
    Markdown,
    TaskMaster,
    Beads,
}

impl ListFormat {
    pub fn of(file: &Path) -> Result<Self> {
        match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("md" | "markdown") => Ok(Self::Markdown),
            Some("json") => Ok(Self::TaskMaster),
            Some("jsonl") => Ok(Self::Beads),
            _ => bail!(
                "the name of {} does not tell its format\nhint: it must end in .md for Spec Kit \
                 and Kiro, .json for Task Master, or .jsonl for Beads",
                text::shell_quote(&file.to_string_lossy())
            ),
        }
    }
}
