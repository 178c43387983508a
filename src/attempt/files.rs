//! Prepares the seat's worktree for the attempt's main loop: checks out the base, runs the plan's `setup`, and puts
//! the task's earlier work on top.

use anyhow::Result;

use super::ignored::{keep_left_out, left_out_ref};
use super::{Attempt, Footing, Miss, in_place};
use crate::config::stays_in_project;
use crate::event::{
    Duty, Failure, FailureKind, Oid, Progress, RunId, Secrets, Stage, Stop, Task, TaskEvent, Work,
    text,
};
use crate::git::{Refused, Repo, Snapshot};

impl Attempt<'_> {
    /// Resets the seat to the tip, with the task's earlier work on top.
    pub(super) async fn set_up(&mut self) -> Result<(), Miss> {
        self.show("preparing the worktree");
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
        let untouched = self.assignment.untouched_base.as_ref().filter(|_| self.lists_on_base());
        let base = match earlier.as_ref().filter(|_| is_finished) {
            Some(work) => work.base.clone(),
            None => match untouched.or(self.assignment.base.as_ref()) {
                Some(base) => base.clone(),
                None => repo.join(&self.assignment.starts_from).await?,
            },
        };
        let footing = self.footing.insert(Footing { repo, base }).clone();
        if !self.has_files {
            return Ok(());
        }

        if untouched.is_some() && self.profile().is_some() {
            // What an earlier task has built here may hold an agent's code.
            self.seat.workplace.remove().await?;
        }
        self.seat.workplace.forget_last_task().await?;
        let checkout =
            self.here.stop.unless(Stop::Everything, self.seat.workplace.check_out(&footing.base));
        if checkout.await.ok_or(Miss::Interrupted(None))?? {
            self.seat.stop_agent().await;
        }
        self.provision(&footing.base).await.map_err(|miss| match miss {
            Miss::Finding(failure) => Miss::Fatal(Failure { kind: FailureKind::System, ..failure }),
            other => other,
        })?;

        let Some(work) = earlier else { return Ok(()) };
        if work.base != footing.base {
            let merged = footing.repo.merge(&work, &footing.base).await?;
            let work = self.store(&footing, &merged.tree).await?;
            self.emit(TaskEvent::WorkMerged { work, conflicts: merged.conflicts }).await;
        }
        self.lay_out_work().await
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
    pub(super) async fn lay_out_work(&self) -> Result<(), Miss> {
        let Some(Footing { base, .. }) = self.footing.as_ref().filter(|_| self.has_files) else {
            return Ok(());
        };
        let files = self.work_to_build_on().map_or(base, |work| &work.commit);
        let worktree = self.seat.workplace.worktree();
        worktree.check_out(files).await?;
        Ok(worktree.set_head(base, files).await?)
    }

    /// Runs the plan's `copy` and `setup` in the seat's worktree, which holds `commit`.
    pub(super) async fn provision(&mut self, commit: &Oid) -> Result<(), Miss> {
        let profile = self.profile().cloned();
        let checker = self.checker_with(profile.as_ref());
        Ok(checker.provision(&mut self.seat.workplace, commit, Some(self.task.public_id())).await?)
    }

    /// Snapshots the worktree to the attempt's ref.
    pub(super) async fn save(&mut self) -> Result<(), Miss> {
        let Some(footing) = self.footing.clone() else { return Ok(()) };
        let worktree = self.seat.workplace.worktree();
        worktree.detach(&footing.base).await?;
        if self.footing_for_work().is_none() {
            return Ok(());
        }
        let saving = async {
            let snapshot = worktree.snapshot(&footing.base, &self.task.outputs).await?;
            let (Footing { repo, base }, run) = (&footing, &self.assignment.run);
            let secrets = self.here.log.secrets();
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
            return Err(Miss::Fatal(Failure::new(FailureKind::Check, message)));
        }
        self.emit(TaskEvent::WorkSaved(work)).await;
        Ok(())
    }

    /// The files that the task has changed so far.
    pub(super) async fn changed_files(&self) -> Result<Vec<String>> {
        match (&self.footing, self.work_to_build_on(), self.progress.watched_since) {
            (Some(footing), Some(work), _) => {
                footing.repo.changed_files(&work.base, &work.commit).await
            }
            (None, _, Some(since)) if self.assignment.duty == Duty::Work => {
                in_place::changed_since(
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
            && (!self.has_files || self.seat.workplace.path().join(path).exists())
    }

    /// Fails if a `read_first` file or a handoff's artifact is missing, so that no agent is paid to look for it.
    pub(super) fn ensure_pointers_lead_somewhere(&self) -> Result<(), Miss> {
        // Once the task has done some work, it may have removed those files itself.
        if self.progress.work.is_some() || self.progress.has_landed {
            return Ok(());
        }
        let pointers = self.task.read_first.iter().map(|path| (path, "`read_first`".to_owned()));
        let artifacts = self.assignment.handoffs.iter().flat_map(|handoff| {
            handoff
                .artifacts
                .iter()
                .map(|path| (path, format!("an artifact of `{}`", handoff.from)))
        });
        let missing = pointers
            .chain(artifacts.filter(|_| !self.task.is_command()))
            .filter(|(path, _)| !self.is_on_disk(path));
        let missing: Vec<_> = missing.map(|(path, source)| format!("{path} ({source})")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let message =
            format!("it would be pointed to what does not exist: {}", text::list(missing, 10));
        Err(Miss::Fatal(Failure::new(FailureKind::Config, message)))
    }

    async fn store(&self, footing: &Footing, tree: &Oid) -> Result<Work> {
        store_work(
            &footing.repo,
            &self.assignment.run,
            self.task,
            &self.progress,
            self.here.log.secrets(),
            &footing.base,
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
