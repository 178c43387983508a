//! Saves a task's work as a commit at the attempt's ref, and lists the files that it changes. The jobs that change
//! files call it after each turn, and `dispatcher` when it recovers work after a crash or a rewrite of the branch.

use anyhow::Result;

use super::ignored_files::{keep_left_out, left_out_ref};
use super::outcome::AttemptError;
use super::shared_folder;
use super::state::{Attempt, GitBase};
use crate::event::{Failure, FailureKind, SavedWork, TaskEvent};
use crate::git::{MAX_TRIES_BESIDE_GC, RefusedPath, Repo, Snapshot};
use crate::ids::{Oid, RunId};
use crate::plan::Task;
use crate::progress::TaskProgress;
use crate::secrets::Secrets;
use crate::text;

/// Snapshots the worktree to the attempt's ref.
pub async fn save(attempt: &mut Attempt<'_>) -> Result<(), AttemptError> {
    let Some(GitBase { repo, base }) = &attempt.git_base else { return Ok(()) };
    let worktree = attempt.seat.workspace.worktree();
    let store = async || {
        let snapshot = worktree.snapshot(base, &attempt.task.spec.outputs).await?;
        work_store(attempt, repo).store_snapshot(base, &snapshot).await
    };
    let saving = async {
        worktree.detach(base).await?;
        let gc = repo.watch_gc();
        let mut work = store().await;
        for _ in 1..MAX_TRIES_BESIDE_GC {
            if work.is_ok() || !gc.has_seen_gc() {
                break;
            }
            let started_from = attempt.progress.work.as_ref().filter(|work| work.base == *base);
            let started_from = started_from.filter(|_| !attempt.task.is_command());
            worktree.forget_snapshot(started_from.map_or(base, |work| &work.commit)).await?;
            work = store().await;
        }
        anyhow::Ok((work?, worktree.changed_submodules().await?))
    };
    let saved = saving.await;
    let kept = match worktree.path().is_dir() {
        true => format!("the files are kept in {}", worktree.path().display()),
        false => format!("its worktree {} has been deleted", worktree.path().display()),
    };
    let (work, submodules) =
        saved.map_err(|error| error.context(format!("cannot save the work ({kept})")))?;
    if let Some(submodule) = submodules.first() {
        let message = format!(
            "it changed files in the submodule {submodule}, \
                 which no commit here can hold; {kept}"
        );
        return Err(AttemptError::Fatal(Failure::new(FailureKind::Check, message)));
    }
    attempt.emit(TaskEvent::WorkSaved(work)).await;
    Ok(())
}

/// The files that the task has changed so far.
pub async fn changed_files(attempt: &Attempt<'_>) -> Result<Vec<String>> {
    match (&attempt.git_base, &attempt.progress.work, attempt.progress.watched_since) {
        (Some(git_base), Some(work), _) => {
            git_base.repo.changed_files(&work.base, &work.commit).await
        }
        (None, _, Some(since)) => {
            let (folder, sharers) = (attempt.seat.workspace.path(), &attempt.assignment.sharers);
            shared_folder::changed_since(folder, since, attempt.task, sharers).await
        }
        _ => Ok(Vec::new()),
    }
}

/// The start of the diff that the task last landed, if it has landed a commit.
pub async fn landed_diff(attempt: &Attempt<'_>) -> Result<Option<String>> {
    let Some((git_base, commit)) = attempt.git_base.as_ref().zip(attempt.progress.commits.last())
    else {
        return Ok(None);
    };
    Ok(Some(git_base.repo.diff_excerpt(&commit.parent(), commit).await?))
}

pub fn work_store<'a>(attempt: &'a Attempt<'_>, repo: &'a Repo) -> WorkStore<'a> {
    let Attempt { assignment, task, progress, context, .. } = attempt;
    WorkStore { repo, run: &assignment.run, task, progress, secrets: context.log.secrets() }
}

/// Commits a task's work at the ref of its current attempt.
pub struct WorkStore<'a> {
    pub repo: &'a Repo,
    pub run: &'a RunId,
    pub task: &'a Task,
    pub progress: &'a TaskProgress,
    pub secrets: &'a Secrets,
}

impl WorkStore<'_> {
    /// Like [`Self::store_tree`], and also records the files that the snapshot left out.
    pub async fn store_snapshot(&self, base: &Oid, snapshot: &Snapshot) -> Result<SavedWork> {
        let work = self.commit(base, &snapshot.tree, &snapshot.refused).await?;
        // Only the snapshot that ends a turn looks for the ignored files that it wrote.
        if self.progress.unsaved_worktree.is_some() {
            let name = left_out_ref(self.run, self.task, self.progress);
            keep_left_out(self.repo, &name, &work, snapshot.with_left_out.as_ref()).await?;
        }
        Ok(work)
    }

    pub async fn store_tree(&self, base: &Oid, tree: &Oid) -> Result<SavedWork> {
        self.commit(base, tree, &[]).await
    }

    async fn commit(&self, base: &Oid, tree: &Oid, refused: &[RefusedPath]) -> Result<SavedWork> {
        let Self { repo, run, task, progress, secrets } = *self;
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
            + &repo
                .secrets_trailer(base, tree, earlier, secrets, &task.gates.allow_secrets)
                .await?;
        let commit = repo.commit(tree, &parents, &(message + &trailers)).await?;
        repo.set_ref_if_whole(&r#ref, &commit, base).await?;
        Ok(SavedWork { base: base.clone(), commit, r#ref })
    }
}
