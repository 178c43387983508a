//! Finds out whether a run's work has been merged into the branch that it started from. `runs` shows that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use anyhow::Result;

use super::Project;
use crate::event::RunOrigin;
use crate::git::Repo;
use crate::ids::Oid;
use crate::report::Merged;
use crate::schedule::Schedule;

const MAX_REMEMBERED: usize = 20_000;

/// Earlier answers, by the two commits. The dashboard lists the runs at every change, and an answer can cost a process.
static ANSWERS: Mutex<BTreeMap<(Oid, Oid), bool>> = Mutex::new(BTreeMap::new());

impl Project {
    /// `None` if the run has nothing to merge.
    pub async fn merged(&self, schedule: &Schedule) -> Result<Option<Merged>> {
        let (Ok(repo), Some(RunOrigin { git: Some(git), .. })) = (&self.repo, schedule.origin())
        else {
            return Ok(None);
        };
        let source = match &git.source_branch {
            Some(branch) => repo.branch_tip(branch).await?,
            None => None,
        };
        let target = if source.is_some() { source } else { repo.resolve("HEAD").await? };
        let Some(target) = target else { return Ok(None) };
        let tip = repo.branch_tip(&git.branch).await?.filter(|_| !schedule.plan().deliver.per_task);
        let changes: Vec<_> = match tip {
            Some(tip) if tip == git.base => Vec::new(),
            Some(tip) => vec![(git.base.clone(), tip)],
            // Each task has a branch, or the run's branch has been deleted, as it often is after a merge.
            None => schedule
                .entries()
                .filter(|entry| entry.is_visible())
                .map(|entry| &entry.progress.commits)
                .filter_map(|commits| Some((commits.first()?.parent(), commits.last()?.clone())))
                .collect(),
        };
        let mut merged = 0;
        for (from, to) in &changes {
            merged += usize::from(is_merged(repo, from, to, &target).await?);
        }
        Ok(match merged {
            _ if changes.is_empty() => None,
            0 => Some(Merged::No),
            _ if merged == changes.len() => Some(Merged::Yes),
            _ => Some(Merged::Partly),
        })
    }
}

/// Whether `target` has the commit `to`, or else has all that changed after `from`, as it does after a squash.
async fn is_merged(repo: &Repo, from: &Oid, to: &Oid, target: &Oid) -> Result<bool> {
    let answers = || ANSWERS.lock().expect("nothing here panics");
    let key = (to.clone(), target.clone());
    if let Some(&known) = answers().get(&key) {
        return Ok(known);
    }
    let answer = repo.is_ancestor(to, target).await? || {
        let differing: HashSet<_> = repo.changed_files(to, target).await?.into_iter().collect();
        !repo.changed_files(from, to).await?.iter().any(|file| differing.contains(file))
    };
    let mut answers = answers();
    if answers.len() >= MAX_REMEMBERED {
        answers.clear();
    }
    answers.insert(key, answer);
    Ok(answer)
}
