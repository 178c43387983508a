//! Prepares the seat's worktree for the attempt's main loop: checks out the base, runs the plan's `setup`, and puts
//! the task's earlier work on top.

use super::{Attempt, AttemptError, GitBase};
use crate::config::stays_in_project;
use crate::event::{Failure, FailureKind, SavedWork, SeatPurpose, TaskEvent};
use crate::ids::Oid;
use crate::job_channel::StopLevel;
use crate::progress::AttemptStage;
use crate::text;

impl Attempt<'_> {
    /// Resets the seat to the tip, with the task's earlier work on top.
    pub(super) async fn set_up_worktree(&mut self) -> Result<(), AttemptError> {
        self.report_activity("preparing the worktree");
        self.seat.workspace.make_temp()?;
        let Some(repo) = self.seat.workspace.factory().repo().cloned() else { return Ok(()) };
        if self.assignment.duty == SeatPurpose::Work
            && self.progress.stage == AttemptStage::Checks
            && self.progress.work.is_none()
        {
            self.progress.stage = AttemptStage::Turn;
        }
        let earlier = self.work_to_build_on().cloned();
        // The work of a finished turn is checked and reviewed on its own base, without a merge with the tip.
        let is_finished = (self.progress.stage == AttemptStage::Checks
            && !self.progress.needs_new_base)
            || matches!(self.assignment.duty, SeatPurpose::Review | SeatPurpose::Consult);
        let untouched =
            self.assignment.untouched_base.as_ref().filter(|_| self.lists_items_on_base());
        let base = match earlier.as_ref().filter(|_| is_finished) {
            Some(work) => work.base.clone(),
            None => match untouched.or(self.assignment.base.as_ref()) {
                Some(base) => base.clone(),
                None => repo.merge_branches(&self.assignment.starts_from).await?,
            },
        };
        let git_base = self.git_base.insert(GitBase { repo, base }).clone();
        if !self.has_checkout {
            return Ok(());
        }

        if untouched.is_some() && self.profile().is_some() {
            // What an earlier task has built here may hold an agent's code.
            self.seat.workspace.remove().await?;
        }
        self.seat.workspace.remove_leftovers().await?;
        let checkout = self
            .context
            .stop
            .run_until(StopLevel::Everything, self.seat.workspace.check_out(&git_base.base));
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
            let merged = git_base.repo.merge_work(&work, &git_base.base).await?;
            let work = self.store_tree(&git_base, &merged.tree).await?;
            self.emit(TaskEvent::WorkMerged { work, conflicts: merged.conflicts }).await;
        }
        self.check_out_work().await
    }

    /// The saved work that the attempt continues. A `run` command starts from the base each time, as it may not be
    /// safe to repeat on its own output.
    pub(super) fn work_to_build_on(&self) -> Option<&SavedWork> {
        self.progress.work.as_ref().filter(|_| match self.assignment.duty {
            SeatPurpose::Work => {
                !self.task.is_command() || self.progress.stage == AttemptStage::Checks
            }
            duty => matches!(duty, SeatPurpose::Review | SeatPurpose::Consult),
        })
    }

    /// Resets the worktree to the files that the next turn or check starts from.
    pub(super) async fn check_out_work(&self) -> Result<(), AttemptError> {
        let Some(GitBase { base, .. }) = self.git_base.as_ref().filter(|_| self.has_checkout)
        else {
            return Ok(());
        };
        let files = self.work_to_build_on().map_or(base, |work| &work.commit);
        let worktree = self.seat.workspace.worktree();
        worktree.check_out(files).await?;
        Ok(worktree.set_head(base, files).await?)
    }

    /// Runs the plan's `copy` and `setup` in the seat's worktree, which holds `commit`.
    pub(super) async fn provision(&mut self, commit: &Oid) -> Result<(), AttemptError> {
        let profile = self.profile().cloned();
        let checker = self.checker_with(profile.as_ref());
        Ok(checker.provision(&mut self.seat.workspace, commit, Some(self.task.public_id())).await?)
    }

    /// Whether `path` exists in the worktree. A path that leaves the project, as an item's `..` can make it, does not.
    pub(super) fn is_on_disk(&self, path: &str) -> bool {
        stays_in_project(path)
            && (!self.has_checkout || self.seat.workspace.path().join(path).exists())
    }

    /// Fails if a `read_first` file or a handoff's artifact is missing, so that no agent is paid to look for it.
    pub(super) fn ensure_referenced_files_exist(&self) -> Result<(), AttemptError> {
        // Once the task has done some work, it may have removed those files itself.
        if self.progress.work.is_some() || self.progress.has_landed {
            return Ok(());
        }
        let read_first =
            self.task.spec.read_first.iter().map(|path| (path, "`read_first`".to_owned()));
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
        let message = format!(
            "it would be pointed to what does not exist: {}",
            text::format_list(missing, 10)
        );
        Err(AttemptError::Fatal(Failure::new(FailureKind::Config, message)))
    }
}
