//! Saves a task's work as a commit at the attempt's ref, and lists the files that it changes. The attempt calls it
//! after each turn, and `dispatcher` when it recovers work after a crash or a rewrite of the branch.

use anyhow::Result;

use super::ignored_files::{keep_left_out, left_out_ref};
use super::{Attempt, AttemptError, GitBase, shared_folder};
use crate::event::{Failure, FailureKind, SavedWork, SeatPurpose, TaskEvent};
use crate::git::{RefusedPath, Repo, Snapshot};
use crate::ids::{Oid, RunId};
use crate::plan::Task;
use crate::progress::TaskProgress;
use crate::secrets::Secrets;
use crate::text;

impl Attempt<'_> {
    /// Snapshots the worktree to the attempt's ref.
    pub(super) async fn save_snapshot(&mut self) -> Result<(), AttemptError> {
        let Some(git_base) = self.git_base.clone() else { return Ok(()) };
        let worktree = self.seat.workspace.worktree();
        worktree.detach(&git_base.base).await?;
        if self.git_base_for_saving().is_none() {
            return Ok(());
        }
        let saving = async {
            let snapshot = worktree.snapshot(&git_base.base, &self.task.spec.outputs).await?;
            let (GitBase { repo, base }, run) = (&git_base, &self.assignment.run);
            let secrets = self.context.log.secrets();
            let work =
                store_snapshot(repo, run, self.task, &self.progress, secrets, base, &snapshot)
                    .await?;
            anyhow::Ok((work, worktree.changed_submodules().await?))
        };
        let kept = format!("the files are kept in {}", worktree.path().display());
        let (work, submodules) = saving
            .await
            .map_err(|error| error.context(format!("cannot save the work ({kept})")))?;
        if let Some(submodule) = submodules.first() {
            let message = format!(
                "it changed files in the submodule {submodule}, \
                 which no commit here can hold; {kept}"
            );
            return Err(AttemptError::Fatal(Failure::new(FailureKind::Check, message)));
        }
        self.emit(TaskEvent::WorkSaved(work)).await;
        Ok(())
    }

    /// The files that the task has changed so far.
    pub(super) async fn changed_files(&self) -> Result<Vec<String>> {
        match (&self.git_base, self.work_to_build_on(), self.progress.watched_since) {
            (Some(git_base), Some(work), _) => {
                git_base.repo.changed_files(&work.base, &work.commit).await
            }
            (None, _, Some(since)) if self.assignment.duty == SeatPurpose::Work => {
                shared_folder::changed_since(
                    self.seat.workspace.path(),
                    since,
                    self.task,
                    &self.assignment.sharers,
                )
                .await
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(super) async fn store_tree(&self, git_base: &GitBase, tree: &Oid) -> Result<SavedWork> {
        store_work(
            &git_base.repo,
            &self.assignment.run,
            self.task,
            &self.progress,
            self.context.log.secrets(),
            &git_base.base,
            tree,
        )
        .await
    }
}

/// Like [`store_work`], and also records the files that the snapshot left out.
pub async fn store_snapshot(
    repo: &Repo,
    run: &RunId,
    task: &Task,
    progress: &TaskProgress,
    secrets: &Secrets,
    base: &Oid,
    snapshot: &Snapshot,
) -> Result<SavedWork> {
    let work =
        commit_work(repo, run, task, progress, secrets, base, (&snapshot.tree, &snapshot.refused))
            .await?;
    // Only the snapshot that ends a turn looks for the ignored files that it wrote.
    if progress.unsaved_worktree.is_some() {
        let name = left_out_ref(run, task, progress);
        keep_left_out(repo, &name, &work, snapshot.with_left_out.as_ref()).await?;
    }
    Ok(work)
}

/// Commits `tree` at the ref of the task's current attempt.
pub async fn store_work(
    repo: &Repo,
    run: &RunId,
    task: &Task,
    progress: &TaskProgress,
    secrets: &Secrets,
    base: &Oid,
    tree: &Oid,
) -> Result<SavedWork> {
    commit_work(repo, run, task, progress, secrets, base, (tree, &[])).await
}

async fn commit_work(
    repo: &Repo,
    run: &RunId,
    task: &Task,
    progress: &TaskProgress,
    secrets: &Secrets,
    base: &Oid,
    (tree, refused): (&Oid, &[RefusedPath]),
) -> Result<SavedWork> {
    let r#ref = run.work_ref(task.public_id(), progress.ref_number());
    // What the ref held before stays reachable, as a second parent.
    let replaced =
        progress.work.as_ref().filter(|work| work.r#ref == r#ref).map(|work| &work.commit);
    let parents: Vec<_> = [base].into_iter().chain(replaced).collect();
    let message = format!(
        "Work on {}, attempt {}\n",
        text::one_line(task.id.as_str(), 200),
        progress.attempts
    );
    let earlier = progress.work.as_ref().map(|work| &work.commit);
    let trailers = RefusedPath::trailers(refused)
        + &repo.secrets_trailer(base, tree, earlier, secrets, &task.gates.allow_secrets).await?;
    let commit = repo.commit(tree, &parents, &(message + &trailers)).await?;
    repo.set_ref(&r#ref, &commit).await?;
    Ok(SavedWork { base: base.clone(), commit, r#ref })
}
