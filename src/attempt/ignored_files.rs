//! Handles new files that git ignores but that may be source code. Called before each turn, by `snapshot`, and by
//! `verify`, which makes sure that the checks pass without those files.
//!
//! No commit of the work holds them. They are kept at a local ref, put back before each of the
//! task's turns, and removed before the seat goes to another task.

use anyhow::Result;

use super::{Attempt, AttemptError};
use crate::checks::CheckVerdict;
use crate::event::{Failure, SavedWork};
use crate::git::Repo;
use crate::ids::{Oid, RunId};
use crate::plan::Task;
use crate::progress::TaskProgress;
use crate::text;

const MAX_FILES_NAMED: usize = 20;

impl Attempt<'_> {
    /// Prepares the worktree for a turn. Returns the prompt section that lists the author's ignored files, if any.
    pub(super) async fn prepare_turn(&self) -> Result<Option<String>> {
        let Some(git_base) = self.git_base_for_saving() else { return Ok(None) };
        let files = self.work_to_build_on().map_or(&git_base.base, |work| &work.commit);
        let worktree = self.seat.workspace.worktree();
        let left_out = if self.task.is_command() {
            // A command starts from clean files each time.
            if self.left_out().await?.is_some() {
                worktree.remove_left_out()?;
                worktree.check_out(files).await?;
            }
            None
        } else {
            self.left_out().await?
        };
        worktree.begin_turn(files, &self.task.spec.outputs, left_out.as_ref()).await?;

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

    /// The task's checks have passed in the seat. If it holds ignored files that the task wrote,
    /// they must also pass on `commit` alone.
    pub(super) async fn check_without_ignored_files(
        &self,
        commit: &Oid,
    ) -> Result<(), AttemptError> {
        let checks: Vec<_> = self.task.checks().collect();
        let Some(git_base) = self.git_base.as_ref().filter(|_| !checks.is_empty()) else {
            return Ok(());
        };
        let Some(left_out) = self.left_out().await? else { return Ok(()) };
        self.context.log.write("Again, without the new files that git ignores:");
        let verdicts = self.check_in_clean_worktree(commit, &checks).await?;
        let Some(failure) = verdicts.last().and_then(CheckVerdict::failure) else { return Ok(()) };
        let message = format!(
            "it passes only with new files that git ignores: {}. Without them, {}. Un-ignore them, \
             or name them in the task's `outputs`, as you must for an edited file of `setup` or one \
             in a cache folder; they are kept at {}",
            text::format_list(git_base.repo.left_out_files(&left_out).await?, MAX_FILES_NAMED),
            failure.message,
            left_out_ref(&self.assignment.run, self.task, &self.progress),
        );
        Err(AttemptError::Finding(Failure { message, ..failure }))
    }

    /// The commit that holds the task's ignored files, if it has written any.
    async fn left_out(&self) -> Result<Option<Oid>> {
        let Some(git_base) = &self.git_base else { return Ok(None) };
        git_base
            .repo
            .ref_target(&left_out_ref(&self.assignment.run, self.task, &self.progress))
            .await
    }
}

/// Points the ref `name` at a commit of `tree`, which is `work` plus the files that it left out.
/// With no `tree`, deletes the ref.
pub(super) async fn keep_left_out(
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
            repo.set_ref(name, &repo.commit(tree, &parents, message).await?).await
        }
        None if earlier.is_some() => repo.delete_refs(&[name]).await,
        None => Ok(()),
    }
}

/// The name of the ref that keeps the task's ignored files. Each entrant of a race has its own, which the task
/// inherits with that entrant's progress if it wins.
pub(super) fn left_out_ref(run: &RunId, task: &Task, progress: &TaskProgress) -> String {
    let lane = progress.race_position.map(|(lane, _)| format!("+{}", lane + 1)).unwrap_or_default();
    format!("{}/{}{lane}", run.left_out_ref_prefix(), task.public_id().escaped())
}
