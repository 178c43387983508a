//! Where `plan` and `import` put the plan that they write: in a new file, in place of the starter plan, or on stdout.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::ipc::InputContext;
use crate::project::is_starter_plan;
use crate::report::print;
use crate::setup::write_new;
use crate::text;

pub enum PlanOutput<'a> {
    Stdout,
    NewFile(&'a Path),
}

impl<'a> PlanOutput<'a> {
    /// Takes the value of `--output`. Fails if that file exists, and is not the starter plan.
    pub fn new(output: &'a Path) -> Result<Self> {
        if output == Path::new("-") {
            return Ok(Self::Stdout);
        }
        ensure!(
            !output.exists() || is_starter_plan(output),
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
                // It is looked at again, since the user may have edited it while the planner worked.
                let written = match is_starter_plan(file) {
                    true => std::fs::write(file, plan),
                    false => write_new(file, plan),
                };
                written.with_context(|| format!("cannot write {name}")).invalid_input()?;
                print(&format!("Wrote {name}{summary}. Read it, then: orchestrate run {name}"));
            }
        }
        Ok(())
    }
}

fn quoted(file: &Path) -> String {
    text::shell_quote(&file.to_string_lossy())
}
