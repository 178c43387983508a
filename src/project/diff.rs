//! `diff`: the change that a run or one task has made. `cli` and the `diff` operation call it.

use anyhow::{Context, Result, bail};

use super::Project;
use crate::dispatcher;
use crate::event::RunOrigin;
use crate::ids::{Oid, RunId, TaskId};
use crate::schedule::{TaskEntry, TaskPhase};
use crate::store::EventStore;

impl Project {
    /// Returns the change as a patch. For a task that is not done, that is the work that has not landed. With
    /// `include_binary`, it also holds the contents of binary files, so that `git apply` can apply it.
    pub async fn diff(
        &self,
        run: Option<&RunId>,
        task: Option<&TaskId>,
        include_binary: bool,
    ) -> Result<Vec<u8>> {
        let dir = self.find_run(run)?;
        let schedule = dispatcher::replay(
            &EventStore::open_existing(&dir)?.context("the run has been removed")?,
        )?;
        let Some(RunOrigin { git: Some(git), .. }) = schedule.origin() else {
            bail!("run {} works in a shared folder, and keeps no diff", dir.id)
        };
        let repo = self.require_repo()?;
        let entries: Vec<&TaskEntry> = match task {
            Some(task) if schedule.entry(task).is_none() => bail!(
                "run {} has no task `{task}`\nhint: `orchestrate status` lists its tasks",
                dir.id
            ),
            Some(task) => schedule.parts_or_self(task).collect(),
            None if schedule.plan().deliver.per_task => schedule
                .entries()
                .filter(|it| it.is_visible() && it.phase() == TaskPhase::Done)
                .collect(),
            None => {
                return repo
                    .diff(&git.base, &repo.require_branch_tip(&git.branch).await?, include_binary)
                    .await;
            }
        };
        let mut patch = Vec::new();
        for entry in entries {
            // The first parent of a snapshot is the commit that its work started from.
            let unlanded = entry
                .progress
                .latest_ref
                .as_deref()
                .filter(|_| entry.has_unlanded_work())
                .map(Oid::new);
            for commit in
                unlanded.as_ref().map_or(&entry.progress.commits[..], std::slice::from_ref)
            {
                patch.extend(repo.diff(&commit.parent(), commit, include_binary).await?);
            }
        }
        Ok(patch)
    }
}
