//! The `diff` command: prints what a run or one task has changed. Called by `cli::dispatch`.

use std::io::IsTerminal;

use anyhow::{Context, Result};

use crate::ids::{RunId, TaskId};
use crate::project::{Project, last_review_round};
use crate::report::{print, print_bytes};
use crate::text;

/// Prints the patch. Into a pipe it is written byte for byte, so that `git apply` accepts it.
pub async fn execute(
    project: &Project,
    run: Option<&RunId>,
    task: Option<&TaskId>,
    since_review: bool,
) -> Result<()> {
    let is_piped = !std::io::stdout().is_terminal();
    let dir = project.find_run(run)?;
    let patch = match since_review {
        false => project.diff(&dir, task, is_piped).await?,
        true => {
            let task = task.context("--since-review needs a task")?;
            let round = last_review_round(&dir, task)?.with_context(|| {
                format!("no request of yours for changes to `{task}` is open\nhint: leave out --since-review")
            })?;
            project.diff_since(&round, is_piped).await?
        }
    };
    if is_piped {
        print_bytes(patch);
    } else {
        print(text::escape_unprintable(&String::from_utf8_lossy(&patch)).trim_end());
    }
    Ok(())
}
