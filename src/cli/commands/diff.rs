//! The `diff` command: prints what a run or one task has changed. Called by `cli::dispatch`.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use crate::ids::{RunId, TaskId};
use crate::project::Project;
use crate::report::print;
use crate::text;

/// Prints the patch. Into a pipe it is written byte for byte, so that `git apply` accepts it.
pub async fn execute(project: &Project, run: Option<&RunId>, task: Option<&TaskId>) -> Result<()> {
    let is_piped = !std::io::stdout().is_terminal();
    let patch = project.diff(run, task, is_piped).await?;
    if is_piped {
        let _ = std::io::stdout().write_all(&patch);
    } else {
        print(text::escape_unprintable(&String::from_utf8_lossy(&patch)).trim_end());
    }
    Ok(())
}
