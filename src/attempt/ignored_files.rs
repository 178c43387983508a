//! Handles new files that git ignores but that may be source code. The jobs that change files call it before each turn,
//! and `snapshot` after it. `verify` makes sure that the checks pass without those files.
//!
//! No commit of the work holds them. They are kept at a local ref, put back before each of the
//! task's turns, and removed before the seat goes to another task.

use anyhow::Result;

use super::state::{Attempt, GitBase};
use crate::event::SavedWork;
use crate::git::Repo;
use crate::ids::{Oid, RunId};
use crate::plan::Task;
use crate::progress::TaskProgress;
use crate::text;

pub const MAX_FILES_NAMED: usize = 20;

/// Puts the ignored files back for an author's turn. Returns the prompt section that lists them, if there are any.
pub async fn restore_for_turn(attempt: &Attempt<'_>) -> Result<Option<String>> {
    let Some(git_base) = &attempt.git_base else { return Ok(None) };
    let files = attempt.progress.work.as_ref().map_or(&git_base.base, |work| &work.commit);
    let left_out = left_out(attempt).await?;
    let worktree = attempt.seat.workspace.worktree();
    worktree.begin_turn(files, &attempt.task.spec.outputs, left_out.as_ref()).await?;

    let Some(left_out) = left_out else { return Ok(None) };
    let files = git_base.repo.left_out_files(&left_out).await?;
    Ok(Some(format!(
        "## Files that are not in your commit\n\n\
             You wrote these files, but git ignores them, `setup` made them, they lie in a cache \
             or a nested clone, or they are too large: {}.\nThey will not land, and the checks must \
             pass without them. If the work needs one that is ignored, move it, or un-ignore it \
             with a `!` rule in `.gitignore`. `git add --force` has no effect here. One that \
             `setup` made lands only if the task's `outputs` names it.",
        text::format_list(files, MAX_FILES_NAMED)
    )))
}

/// Removes the ignored files before a command's turn, since a command starts from clean files each time.
pub async fn remove_for_turn(attempt: &Attempt<'_>) -> Result<()> {
    let Some(GitBase { base, .. }) = &attempt.git_base else { return Ok(()) };
    let worktree = attempt.seat.workspace.worktree();
    if left_out(attempt).await?.is_some() {
        worktree.remove_left_out()?;
        worktree.check_out(base).await?;
    }
    worktree.begin_turn(base, &attempt.task.spec.outputs, None).await
}

/// The commit that holds the task's ignored files, if it has written any.
pub async fn left_out(attempt: &Attempt<'_>) -> Result<Option<Oid>> {
    let Some(git_base) = &attempt.git_base else { return Ok(None) };
    git_base
        .repo
        .ref_target(&left_out_ref(&attempt.assignment.run, attempt.task, &attempt.progress))
        .await
}

/// Points the ref `name` at a commit of `tree`, which is `work` plus the files that it left out.
/// With no `tree`, deletes the ref.
pub async fn keep_left_out(
    repo: &Repo,
    name: &str,
    work: &SavedWork,
    tree: Option<&Oid>,
) -> Result<()> {
    let earlier = repo.ref_target(name).await?;
    match tree {
        Some(tree) => {
            // What the ref held before stays reachable, as a second parent.
            let parents: Vec<_> = [&work.commit].into_iter().chain(&earlier).collect();
            let message = "Files that the work's commit leaves out\n";
            let commit = repo.commit(tree, &parents, message).await?;
            repo.set_ref_if_whole(name, &commit, &work.commit).await
        }
        None if earlier.is_some() => repo.delete_refs(&[name]).await,
        None => Ok(()),
    }
}

/// The name of the ref that keeps the task's ignored files. Each entrant of a race has its own, which the task
/// inherits with that entrant's progress if it wins. So has each escalation, since it starts without the earlier work.
pub fn left_out_ref(run: &RunId, task: &Task, progress: &TaskProgress) -> String {
    let entrant = progress.race_position.map(|it| format!("+{}", it.index + 1)).unwrap_or_default();
    let escalation = match progress.escalations.len() {
        0 => String::new(),
        count => format!("+escalation-{count}"),
    };
    format!("{}/{}{entrant}{escalation}", run.left_out_ref_prefix(), task.public_id().escaped())
}
