//! `clean`: removes the records, worktrees and caches that runs have left, but not their branches. The `clean`
//! operation and `setup` call it.

use anyhow::Result;

use super::Project;
use crate::event::RunStatus;
use crate::git::Repo;
use crate::ids::RunId;
use crate::sandbox::{ProjectSandbox, worktrees_root};
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::{EventStore, Ledger, RunDir, RunLock, RunOwner};
use crate::workspace::{WarmStore, WorkspaceFactory};
use crate::{dispatcher, git, text};

#[derive(Clone, Copy, Default)]
pub struct CleanOptions {
    /// Whether to remove a run whatever it holds.
    pub force: bool,
    /// Whether only to say what would be removed.
    pub dry_run: bool,
}

impl Project {
    /// Cleans one run or all of them. Returns a line for each run that says whether it was removed or kept.
    pub async fn clean(&self, run: Option<&RunId>, options: CleanOptions) -> Result<Vec<String>> {
        let dirs = match run.map(|id| RunDir::new(&self.data_dir, id)) {
            // A named run is cleaned even if its store cannot be read.
            Some(dir) if dir.path.is_dir() => vec![dir],
            Some(_) => vec![self.find_run(run)?],
            None => RunDir::all(&self.data_dir),
        };
        let mut lines = Vec::new();
        for dir in dirs {
            lines.push(match self.clean_run(&dir, run.is_some(), options).await {
                Ok(None) if options.dry_run => format!("would remove {}; its branch stays", dir.id),
                Ok(None) => format!("removed {}; its branch stays", dir.id),
                Ok(Some(reason)) => format!("kept {}: {reason}", dir.id),
                Err(error) if run.is_none() => format!("kept {}: {error:#}", dir.id),
                Err(error) => return Err(error),
            });
        }
        lines.sort();
        if let Some(repo) = self.repo.as_ref().ok().filter(|_| run.is_none()) {
            lines.extend(clean_warm_workspaces(repo, options)?);
        }
        if options.dry_run {
            return Ok(lines);
        }
        if RunDir::all(&self.data_dir).is_empty() {
            git::force_remove(&self.drafts_dir())?;
            git::force_remove(&self.data_dir.join(git::SCRATCH_DIR))?;
            git::force_remove(&RunDir::durations_dir(&self.data_dir))?;
            if options.force && run.is_none() {
                // A plan with a shared folder has the project's root for its identity.
                let git_dir = self.repo.as_ref().ok().map(|repo| repo.common_dir());
                for identity in git_dir.into_iter().chain([&*self.root]) {
                    git::force_remove(&ProjectSandbox::folder_of(identity)?)?;
                }
            }
        }
        remove_abandoned_caches()?;
        crate::sandbox::agent::remove_unused_logins()?;
        Ok(lines)
    }

    /// Removes one run. Returns the reason if the run is kept instead.
    async fn clean_run(
        &self,
        dir: &RunDir,
        is_named: bool,
        options: CleanOptions,
    ) -> Result<Option<String>> {
        if RunOwner::of(dir).is_some() {
            return Ok(Some("it is running".into()));
        }
        let _run_lock = if options.dry_run { None } else { Some(RunLock::acquire(dir).await?) };
        let schedule = match options.force {
            true => Schedule::default(),
            false => EventStore::open_existing(dir)?
                .as_ref()
                .map(dispatcher::replay)
                .transpose()?
                .unwrap_or_default(),
        };
        if let Some(repo) = self.repo.as_ref().ok().filter(|_| !options.dry_run) {
            dispatcher::remove_worktrees(repo, &dir.id, &schedule).await?;
        }
        if let Some(reason) = self.reason_to_keep(&schedule).await? {
            return Ok(Some(format!("{reason} (--force removes it)")));
        }
        if !is_named && let Some(reason) = self.reason_to_keep_unless_named(&schedule).await? {
            let run = text::shell_quote(dir.id.as_str());
            return Ok(Some(format!("{reason} (`orchestrate clean {run}` removes it)")));
        }
        if options.dry_run {
            return Ok(None);
        }
        if let Ok(repo) = &self.repo {
            repo.delete_work_refs(&dir.id).await?;
        }
        git::force_remove(&dispatcher::run_files_dir(&self.root, &dir.id))?;
        if let Some(ledger) = Ledger::open_existing(&self.data_dir)? {
            ledger.forget_run(&dir.id)?;
        }
        git::force_remove(&dir.path)?;
        Ok(None)
    }

    /// Why a rebase, feedback or the next round may still need the record of a finished run.
    async fn reason_to_keep_unless_named(&self, schedule: &Schedule) -> Result<Option<String>> {
        if schedule.plan().recurring {
            return Ok(Some("it is recurring, and its record says what has been delivered".into()));
        }
        Ok(self
            .unmerged_branch(schedule)
            .await?
            .map(|branch| format!("{branch} has not been merged")))
    }

    async fn reason_to_keep(&self, schedule: &Schedule) -> Result<Option<String>> {
        let Some(origin) = schedule.origin() else { return Ok(None) };
        let has_lost_a_race = |entry: &TaskEntry| {
            let race = entry.task.parent_race().and_then(|race| schedule.entry(race));
            race.is_some_and(|race| race.phase() == TaskPhase::Done)
        };
        let unlanded: Vec<_> = schedule
            .entries_including_removed()
            .filter(|entry| entry.has_unlanded_work() && !has_lost_a_race(entry))
            .filter(|entry| entry.phase() != TaskPhase::Dropped)
            .map(|entry| &entry.task.id)
            .collect();
        if !unlanded.is_empty() {
            return Ok(Some(format!(
                "the work of {} has not landed",
                text::format_list(unlanded, 5)
            )));
        }
        if schedule.ending().is_none_or(|(status, _)| *status == RunStatus::Paused) {
            return Ok(Some("it is paused, and can be resumed".into()));
        }
        let Some((repo, git)) = self.repo.as_ref().ok().zip(origin.git.as_ref()) else {
            return Ok(None);
        };
        // The user has dealt with a branch that they deleted. A branch that was reset may have lost work.
        if schedule.plan().deliver.per_task || repo.branch_tip(&git.branch).await?.is_none() {
            return Ok(None);
        }
        let history = repo.run_history(&origin.run, &[], Some(&git.base)).await?;
        let landed: std::collections::HashSet<_> =
            history.iter().filter_map(|commit| Some(&commit.landing.as_ref()?.task)).collect();
        let dropped = schedule.entries().find(|entry| {
            entry.is_visible()
                && !entry.progress.commits.is_empty()
                && !landed.contains(&entry.task.id)
        });
        Ok(dropped.map(|entry| format!("the work of {} is no longer on the branch", entry.task.id)))
    }
}

/// Returns a line that says what it has freed, if the project has any warm workspace.
fn clean_warm_workspaces(repo: &Repo, options: CleanOptions) -> Result<Option<String>> {
    let worktrees = WorkspaceFactory::worktrees_folder(repo)?;
    let usage = WarmStore::of(&worktrees).usage();
    if !options.dry_run {
        WarmStore::of(&worktrees).remove()?;
    }
    let verb = if options.dry_run { "would remove" } else { "removed" };
    Ok((usage.count > 0).then(|| format!("{verb} {usage}")))
}

/// Removes the sandbox caches and the warm workspaces of projects that no longer exist. Nobody can type `clean` in such
/// a project, so `clean` in any other project does it.
pub fn remove_abandoned_caches() -> Result<()> {
    for folder in ProjectSandbox::abandoned_folders()? {
        WarmStore::of(&worktrees_root()?.join(folder.file_name().unwrap_or_default())).remove()?;
        git::force_remove(&folder)?;
    }
    Ok(())
}
