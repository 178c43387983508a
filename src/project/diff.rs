//! `diff`: the change that a run or one task has made. `cli` and the `diff` operation call it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::Project;
use super::review_round::ReviewRound;
use super::runs::load_schedule;
use crate::event::RunOrigin;
use crate::git::Repo;
use crate::ids::{Oid, TaskId};
use crate::schedule::{TaskEntry, TaskPhase};
use crate::store::RunDir;

impl Project {
    /// Returns the change as a patch. For a task that is not done, that is the work that has not landed. With
    /// `include_binary`, it also holds the contents of binary files, so that `git apply` can apply it.
    pub async fn diff(
        &self,
        dir: &RunDir,
        task: Option<&TaskId>,
        include_binary: bool,
    ) -> Result<Vec<u8>> {
        let schedule = load_schedule(dir)?;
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
            let commits =
                unlanded.as_ref().map_or(&entry.progress.commits[..], std::slice::from_ref);
            patch.extend(combined_diff(repo, commits, include_binary).await?);
        }
        Ok(patch)
    }

    /// What a task has changed since a review sent its work back.
    pub async fn diff_since(&self, round: &ReviewRound, include_binary: bool) -> Result<Vec<u8>> {
        let (repo, ReviewRound { reviewed, current, .. }) = (self.require_repo()?, round);
        // The work may have moved onto a newer tip, and what others landed there is not the task's change.
        let mut files = BTreeSet::new();
        for work in [reviewed, current] {
            files.extend(repo.changed_files(&work.base, &work.commit).await?);
        }
        let files = Vec::from_iter(files);
        repo.diff_of_files(&reviewed.commit, &current.commit, &files, include_binary).await
    }
}

/// One patch for the commits of a task, in which each file appears once: from before the first of them that changes
/// it, to after the last.
async fn combined_diff(repo: &Repo, commits: &[Oid], include_binary: bool) -> Result<Vec<u8>> {
    if let [commit] = commits {
        return repo.diff(&commit.parent(), commit, include_binary).await;
    }
    let mut span_of_file = BTreeMap::new();
    for (index, commit) in commits.iter().enumerate() {
        for file in repo.changed_files(&commit.parent(), commit).await? {
            span_of_file.entry(file).or_insert((index, index)).1 = index;
        }
    }
    let mut files_of_span = BTreeMap::<_, Vec<_>>::new();
    for (file, span) in span_of_file {
        files_of_span.entry(span).or_default().push(file);
    }
    let mut patch = Vec::new();
    for ((first, last), files) in files_of_span {
        let (from, to) = (commits[first].parent(), &commits[last]);
        patch.extend(repo.diff_of_files(&from, to, &files, include_binary).await?);
    }
    Ok(patch)
}
