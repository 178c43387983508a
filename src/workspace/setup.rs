//! Prepares a worktree as the plan's `[workspace]` table says: submodules, `copy` and `setup`.
//! It is called after a checkout, before an agent or a check runs there.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

use super::warm::{SetupReuse, setup_key};
use super::{SetupState, Workspace, WorkspaceFactory};
use crate::event::{Failure, FailureKind};
use crate::git::PathSet;
use crate::ids::Oid;
use crate::plan::WorkspaceSettings;
use crate::process::{CommandPurpose, Shell, StepError};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);

impl Workspace {
    /// Checks out the submodules. Returns the fingerprint of `setup_when`, if [`Self::provision`] has work to do for the
    /// commit that is checked out.
    pub async fn pending_setup(&self, settings: &WorkspaceSettings) -> Result<Option<String>> {
        let worktree = self.worktree();
        if settings.submodules {
            worktree.update_submodules().await?;
        }
        if settings.copy.is_empty() && settings.setup.is_empty() {
            return Ok(None);
        }
        let fingerprint = worktree.fingerprint(&settings.setup_when).await?;
        let is_done = matches!(&self.setup_state, SetupState::Done(done) if *done == fingerprint);
        Ok((!is_done).then_some(fingerprint))
    }

    /// Copies files in, and runs the setup or reuses its result. `policy_hash` stands for the sandbox of `shell`.
    pub async fn provision(
        &mut self,
        settings: &WorkspaceSettings,
        commit: &Oid,
        shell: &Shell<'_>,
        fingerprint: String,
        policy_hash: &str,
    ) -> Result<(), StepError> {
        let is_new = self.setup_state == SetupState::NotStarted;
        self.setup_state = SetupState::Unfinished;
        self.setup_commands.clone_from(&settings.setup);
        let copied = self.factory().files_to_copy(&settings.copy).await?;
        // Once something has run here, the files are no longer those of a `setup` alone.
        let key = (policy_hash, fingerprint.as_str());
        let reuse = is_new.then(|| SetupReuse::of(self, settings, key, &copied, commit)).flatten();
        let _first_setup = match is_new {
            true => self.reuse_setup_files(reuse.as_ref(), commit, shell.stop).await?,
            false => {
                self.forget_setup_record();
                None
            }
        };
        self.copy_files(&copied, commit).await?;
        if let Some(record) = &self.setup_record {
            self.worktree().mark_setup_files(&record.file_paths(), commit).await?;
            shell.log.write("The result of an earlier setup on the same files is reused.");
        } else if !settings.setup.is_empty() {
            self.run_and_record_setup(&settings.setup, commit, shell, reuse.as_ref()).await?;
        }
        // Undo the setup's changes to tracked files, since they are not part of any task's work.
        self.worktree().check_out(commit).await?;
        self.setup_state = SetupState::Done(fingerprint);
        Ok(())
    }

    async fn run_and_record_setup(
        &mut self,
        commands: &[String],
        commit: &Oid,
        shell: &Shell<'_>,
        reuse: Option<&SetupReuse>,
    ) -> Result<(), StepError> {
        let before = self.worktree().untracked_files().await?;
        let recorder = if reuse.is_some() { self.start_recording().await? } else { None };
        let outcome = self.run_setup(commands, commit, shell).await;
        let record = match recorder.zip(reuse) {
            Some((recorder, reuse)) => self.finish_recording(recorder, reuse).await?,
            None => None,
        };
        // Even a setup that failed has made files, and the author may get another turn here.
        let worktree = self.worktree();
        let after = worktree.untracked_files().await?;
        let created = after.iter().filter(|path| !before.contains(path)).cloned().collect();
        worktree.mark_setup_files(&created, commit).await?;
        outcome?;
        // The setup may have installed a git filter.
        worktree.update_needs_supervisor().await?;
        // Otherwise a reset would write anew each tracked file whose times, mode or hard links have changed.
        worktree.refresh_index().await?;
        if let Some((record, reuse)) = record.zip(reuse) {
            self.adopt_setup_record(reuse, record.into());
        }
        Ok(())
    }

    /// Removes the files that the last task here wrote and did not commit, apart from build output.
    pub async fn remove_leftovers(&mut self) -> Result<()> {
        let is_reusable =
            self.worktree.as_ref().is_none_or(|it| it.remove_left_out().unwrap_or(false));
        if is_reusable { Ok(()) } else { self.remove().await }
    }

    async fn copy_files(&self, paths: &PathSet, commit: &Oid) -> Result<()> {
        let Some(repo) = self.factory().repo().filter(|_| !paths.is_empty()) else { return Ok(()) };
        let worktree = self.worktree();
        let mut copied = Ok(());
        for path in paths.iter() {
            let target = link_target_in_checkout(repo.root(), path);
            let target = match target {
                Some(target)
                    if paths.has_any_in(&target)
                        || target.as_os_str().is_empty()
                        || worktree.tracks(commit, &target).await? =>
                {
                    Some(worktree.path().join(target))
                }
                _ => None,
            };
            copied = copy_in(repo.root(), worktree.path(), path, target)
                .with_context(|| format!("cannot copy {} into the worktree", path.display()));
            if copied.is_err() {
                break;
            }
        }
        worktree.mark_copied_files(paths, commit).await?;
        copied
    }

    async fn run_setup(
        &self,
        commands: &[String],
        commit: &Oid,
        shell: &Shell<'_>,
    ) -> Result<(), StepError> {
        let repository = self.worktree().enter_setup_repository(commit).await?;
        let mut shell = Shell { launch: shell.launch.clone(), ..*shell };
        shell.launch.env.push(("CI".into(), "true".into()));
        if let Some(repo) = self.factory().repo() {
            shell.launch.env.push(("ORCHESTRATE_CHECKOUT".into(), repo.root().into()));
        }
        if let Some(sandbox) = &mut shell.launch.sandbox {
            sandbox.policy.open_for_writing(repository.writable());
        }
        for command in commands {
            let outcome = shell.execute(command, CommandPurpose::Action, SETUP_TIMEOUT).await?;
            if let Some(failure) = outcome.failure {
                // A kill, most often for lack of memory, says nothing of the commit.
                let kind = if outcome.was_killed { FailureKind::Killed } else { failure.kind };
                let message = format!("the setup {}", failure.message);
                return Err(Failure { kind, message, ..failure }.into());
            }
        }
        Ok(())
    }
}

impl WorkspaceFactory {
    /// A hash of what this machine adds to a worktree: the files of `copy`, its programs, and the variables for tools.
    pub async fn machine_key(&self, settings: &WorkspaceSettings) -> Result<String> {
        let copied = self.files_to_copy(&settings.copy).await?;
        let sources = copied.iter().map(|path| self.sandbox.root.join(path));
        Ok(setup_key(settings, "", "", sources))
    }

    async fn files_to_copy(&self, globs: &[String]) -> Result<PathSet> {
        let Some(repo) = self.repo().filter(|_| !globs.is_empty()) else {
            return Ok(PathSet::default());
        };
        let paths = repo.untracked_matching(globs).await?.into_iter();
        // A nested repository is listed as a folder, and is not copied.
        let is_folder =
            |path: &Path| repo.root().join(path).symlink_metadata().is_ok_and(|it| it.is_dir());
        Ok(paths.filter(|path| !path.starts_with(".orchestrate") && !is_folder(path)).collect())
    }
}

/// The place in the checkout that `path` points at, if it is an absolute link to such a place.
fn link_target_in_checkout(checkout: &Path, path: &Path) -> Option<PathBuf> {
    let target = fs::read_link(checkout.join(path)).ok().filter(|target| target.is_absolute())?;
    // The link may spell the checkout's path through another link.
    let top = target.ancestors().find(|part| part.canonicalize().is_ok_and(|it| it == checkout))?;
    Some(target.strip_prefix(top).ok()?.into())
}

/// Copies a file or a link, or with `new_target` makes a link that points there.
/// Leaves alone what is there already, and never writes through a link that a commit put in the way.
fn copy_in(
    checkout: &Path,
    worktree: &Path,
    path: &Path,
    new_target: Option<PathBuf>,
) -> io::Result<()> {
    let (from, to) = (checkout.join(path), worktree.join(path));
    let is_behind_link = path.ancestors().any(|part| worktree.join(part).is_symlink());
    if is_behind_link || to.exists() {
        return Ok(());
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    let same_target = || fs::read_link(&from).ok().filter(|it| it.is_relative() || !from.is_file());
    match new_target.or_else(same_target) {
        Some(target) => fs_err::os::unix::fs::symlink(target, to),
        None if from.is_file() => fs_err::copy(from, to).map(drop),
        None => Ok(()),
    }
}
