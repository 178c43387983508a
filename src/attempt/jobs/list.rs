//! The job of a task with `for_each`: lists its items from a list, a glob or a command, and validates them.

use serde_json::Value;

use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::shared_folder;
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::config::Globs;
use crate::event::{Failure, FailureKind};
use crate::plan::{self, ItemSource, TaskParts};

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    let task = attempt.task;
    let for_each = task.for_each.as_ref().expect("only a group lists items");
    let source = &for_each.source;
    // A command with no `needs` sees no agent's work, so it needs no sandbox.
    let lists_on_base = matches!(source, ItemSource::Command(_)) && task.spec.needs.is_empty();
    let start = if lists_on_base { StartingPoint::RunBase } else { StartingPoint::Tip };
    worktree_setup::set_up(attempt, start).await?;

    attempt.report_activity("listing the items");
    let config_error =
        |problem: String| AttemptError::Fatal(Failure::new(FailureKind::Config, problem));
    let mut items = match source {
        ItemSource::List(items) => items.clone(),
        ItemSource::Glob(globs) => {
            let globs = Globs::new(globs);
            all_files(attempt)
                .await?
                .into_iter()
                .filter(|path| globs.matches_exactly(path))
                .map(Value::from)
                .collect()
        }
        ItemSource::Command(command) => {
            let dir = plan::group_listing_dir(task, &attempt.assignment.vars);
            let output = attempt
                .command_shell(dir.as_deref(), lists_on_base || task.is_unconfined())?
                .capture(command, task.limits.timeout)
                .await?;
            plan::parse_items(&output)
                .map_err(|problem| config_error(format!("`for_each`: {problem}")))?
        }
    };
    if let Some(key) = for_each.key.as_ref().filter(|_| attempt.assignment.is_recurring) {
        plan::drop_unlisted_needs(&mut items, key);
    }
    plan::item_tasks(task, &items, &attempt.assignment.vars).map_err(config_error)?;
    Ok(AttemptOutcome::Split(TaskParts::Items(items)))
}

async fn all_files(attempt: &Attempt<'_>) -> anyhow::Result<Vec<String>> {
    if let Some(git_base) = &attempt.git_base {
        return git_base.repo.files_in(&git_base.base).await;
    }
    let files = shared_folder::walk(attempt.seat.workspace.path())
        .await?
        .into_iter()
        .filter(|(_, metadata)| !metadata.is_dir());
    Ok(files.map(|(path, _)| path.to_string_lossy().into_owned()).collect())
}
