//! Where `plan` and `import` put the plan that they write: in a new file, or on stdout.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::ipc::InputContext;
use crate::report::print;
use crate::setup::write_new;
use crate::text;

pub enum PlanOutput<'a> {
    Stdout,
    NewFile(&'a Path),
}

impl<'a> PlanOutput<'a> {
    /// Takes the value of `--output`. Fails if that file exists.
    pub fn new(output: &'a Path) -> Result<Self> {
        if output == Path::new("-") {
            return Ok(Self::Stdout);
        }
        ensure!(
            !output.exists(),
            "{} exists already\nhint: name another file with --output",
            quoted(output)
        );
        Ok(Self::NewFile(output))
    }

    /// `summary` follows the file's name in the line that says what was written.
    pub fn write(&self, plan: &str, summary: &str) -> Result<()> {
        match self {
            Self::Stdout => print(plan.trim_end()),
            Self::NewFile(file) => {
                let name = quoted(file);
                write_new(file, plan)
                    .with_context(|| format!("cannot write {name}"))
                    .invalid_input()?;
                print(&format!("Wrote {name}{summary}. Read it, then: orchestrate run {name}"));
            }
        }
        Ok(())
    }
}

fn quoted(file: &Path) -> String {
    text::shell_quote(&file.to_string_lossy())
}
