//! Prepares the seat's worktree for the attempt's main loop: checks out the base, runs the plan's `setup`, and puts
//! the task's earlier work on top.

use anyhow::Result;

use super::ignored_files::{keep_left_out, left_out_ref};
use super::{Attempt, AttemptError, GitBase, shared_folder};
use crate::config::stays_in_project;
use crate::event::{
    Duty, Failure, FailureKind, Oid, Progress, RunId, Secrets, Stage, Stop, Task, TaskEvent, Work,
    text,
};
use crate::git::{Refused, Repo, Snapshot};

impl Attempt<'_> {
    /// Resets the seat to the tip, with the task's earlier work on top.
    pub(super) async fn set_up_worktree(&mut self) -> Result<(), AttemptError> {
        self.report_activity("preparing the worktree");
        self.seat.workplace.make_temp()?;
        let Some(repo) = self.seat.workplace.site().repo().cloned() else { return Ok(()) };
        if self.assignment.duty == Duty::Work
            && self.progress.stage == Stage::Checks
            && self.progress.work.is_none()
        {
            self.progress.stage = Stage::Turn;
        }
        let earlier = self.work_to_build_on().cloned();
        // The work of a finished turn is checked and reviewed on its own base, without a merge with the tip.
        let is_finished = (self.progress.stage == Stage::Checks && !self.progress.needs_new_base)
            || matches!(self.assignment.duty, Duty::Review | Duty::Consult);
        let untouched =
            self.assignment.untouched_base.as_ref().filter(|_| self.lists_items_on_base());
        let base = match earlier.as_ref().filter(|_| is_finished) {
            Some(work) => work.base.clone(),
            None => match untouched.or(self.assignment.base.as_ref()) {
                Some(base) => base.clone(),
                None => repo.join(&self.assignment.starts_from).await?,
            },
        };
        let git_base = self.git_base.insert(GitBase { repo, base }).clone();
        if !self.has_checkout {
            return Ok(());
        }

        if untouched.is_some() && self.profile().is_some() {
            // What an earlier task has built here may hold an agent's code.
            self.seat.workplace.remove().await?;
        }
        self.seat.workplace.forget_last_task().await?;
        let checkout = self
            .context
            .stop
            .unless(Stop::Everything, self.seat.workplace.check_out(&git_base.base));
        if checkout.await.ok_or(AttemptError::Interrupted(None))?? {
            self.seat.stop_agent().await;
        }
        self.provision(&git_base.base).await.map_err(|error| match error {
            AttemptError::Finding(failure) => {
                AttemptError::Fatal(Failure { kind: FailureKind::System, ..failure })
            }
            other => other,
        })?;

        let Some(work) = earlier else { return Ok(()) };
        if work.base != git_base.base {
            let merged = git_base.repo.merge(&work, &git_base.base).await?;
            let work = self.store_tree(&git_base, &merged.tree).await?;
            self.emit(TaskEvent::WorkMerged { work, conflicts: merged.conflicts }).await;
        }
        self.check_out_work().await
    }

    /// The saved work that the attempt continues. A `run` command starts from the base each time, as it may not be
    /// safe to repeat on its own output.
    pub(super) fn work_to_build_on(&self) -> Option<&Work> {
        self.progress.work.as_ref().filter(|_| match self.assignment.duty {
            Duty::Work => !self.task.is_command() || self.progress.stage == Stage::Checks,
            duty => matches!(duty, Duty::Review | Duty::Consult),
        })
    }

    /// Resets the worktree to the files that the next turn or check starts from.
    pub(super) async fn check_out_work(&self) -> Result<(), AttemptError> {
        let Some(GitBase { base, .. }) = self.git_base.as_ref().filter(|_| self.has_checkout)
        else {
            return Ok(());
        };
        let files = self.work_to_build_on().map_or(base, |work| &work.commit);
        let worktree = self.seat.workplace.worktree();
        worktree.check_out(files).await?;
        Ok(worktree.set_head(base, files).await?)
    }

    /// Runs the plan's `copy` and `setup` in the seat's worktree, which holds `commit`.
    pub(super) async fn provision(&mut self, commit: &Oid) -> Result<(), AttemptError> {
        let profile = self.profile().cloned();
        let checker = self.checker_with(profile.as_ref());
        Ok(checker.provision(&mut self.seat.workplace, commit, Some(self.task.public_id())).await?)
    }

    /// Snapshots the worktree to the attempt's ref.
    pub(super) async fn save_snapshot(&mut self) -> Result<(), AttemptError> {
        let Some(git_base) = self.git_base.clone() else { return Ok(()) };
        let worktree = self.seat.workplace.worktree();
        worktree.detach(&git_base.base).await?;
        if self.git_base_for_saving().is_none() {
            return Ok(());
        }
        let saving = async {
            let snapshot = worktree.snapshot(&git_base.base, &self.task.outputs).await?;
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
            (None, _, Some(since)) if self.assignment.duty == Duty::Work => {
                shared_folder::changed_since(
                    self.seat.workplace.path(),
                    since,
                    self.task,
                    &self.assignment.sharers,
                )
                .await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Whether `path` exists in the worktree. A path that leaves the project, as an item's `..` can make it, does not.
    pub(super) fn is_on_disk(&self, path: &str) -> bool {
        stays_in_project(path)
            && (!self.has_checkout || self.seat.workplace.path().join(path).exists())
    }

    /// Fails if a `read_first` file or a handoff's artifact is missing, so that no agent is paid to look for it.
    pub(super) fn ensure_referenced_files_exist(&self) -> Result<(), AttemptError> {
        // Once the task has done some work, it may have removed those files itself.
        if self.progress.work.is_some() || self.progress.has_landed {
            return Ok(());
        }
        let read_first = self.task.read_first.iter().map(|path| (path, "`read_first`".to_owned()));
        let artifacts = self.assignment.handoffs.iter().flat_map(|handoff| {
            handoff
                .artifacts
                .iter()
                .map(|path| (path, format!("an artifact of `{}`", handoff.from)))
        });
        let missing = read_first
            .chain(artifacts.filter(|_| !self.task.is_command()))
            .filter(|(path, _)| !self.is_on_disk(path));
        let missing: Vec<_> = missing.map(|(path, source)| format!("{path} ({source})")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let message =
            format!("it would be pointed to what does not exist: {}", text::list(missing, 10));
        Err(AttemptError::Fatal(Failure::new(FailureKind::Config, message)))
    }

    async fn store_tree(&self, git_base: &GitBase, tree: &Oid) -> Result<Work> {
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
    progress: &Progress,
    secrets: &Secrets,
    base: &Oid,
    snapshot: &Snapshot,
) -> Result<Work> {
    let work =
        commit_work(repo, run, task, progress, secrets, base, (&snapshot.tree, &snapshot.refused))
            .await?;
    // Only the snapshot that ends a turn looks for the ignored files that it wrote.
    if progress.unsaved.is_some() {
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
    progress: &Progress,
    secrets: &Secrets,
    base: &Oid,
    tree: &Oid,
) -> Result<Work> {
    commit_work(repo, run, task, progress, secrets, base, (tree, &[])).await
}

async fn commit_work(
    repo: &Repo,
    run: &RunId,
    task: &Task,
    progress: &Progress,
    secrets: &Secrets,
    base: &Oid,
    (tree, refused): (&Oid, &[Refused]),
) -> Result<Work> {
    let r#ref = run.work_ref(task.public_id(), progress.ref_number());
    // What the ref held before stays reachable, as a second parent.
    let replaced =
        progress.work.as_ref().filter(|work| work.r#ref == r#ref).map(|work| &work.commit);
    let parents: Vec<_> = [base].into_iter().chain(replaced).collect();
    let message =
        format!("Work on {}, attempt {}\n", text::line(task.id.as_str(), 200), progress.attempts);
    let earlier = progress.work.as_ref().map(|work| &work.commit);
    let trailers = Refused::trailers(refused)
        + &repo.secrets_trailer(base, tree, earlier, secrets, &task.allow_secrets).await?;
    let commit = repo.commit(tree, &parents, &(message + &trailers)).await?;
    repo.set_ref(&r#ref, &commit).await?;
    Ok(Work { base: base.clone(), commit, r#ref })
}
