//! Gives a new workspace the result of an earlier `setup`, or records the one that it runs for the workspaces to come.
//! `setup` calls it.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;

use super::clone_files::Portability;
use super::setup_files::SetupFiles;
use super::setup_inputs::ReadObserver;
use super::setup_key::{forbids_reuse, scripts_forbid_reuse, setup_key};
use super::{Reuse, SetupRecord, WarmWorkspaces};
use crate::git::{PathSet, Repo};
use crate::ids::Oid;
use crate::job_channel::{StopLevel, StopSignal};
use crate::plan::WorkspaceSettings;
use crate::process::StepError;
use crate::workspace::Workspace;

/// After this time a `setup` runs again, since what it downloads may have changed.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Where `cargo install` and `go install` put programs, in a workspace's tools folder.
const PROGRAM_FOLDERS: [&str; 2] = [".cargo/bin", "go/bin"];

/// A `setup` that a new workspace needs, and whose result can serve others.
pub struct SetupReuse {
    warm: Rc<WarmWorkspaces>,
    repo: Repo,
    key: String,
    commit: Oid,
}

/// What was in the worktree when a `setup` began.
pub struct SetupRecorder {
    before: SetupFiles,
    reads: ReadObserver,
    programs: Vec<SystemTime>,
}

impl SetupReuse {
    /// Returns `None` if the `setup` must simply run. `copied` are the files that `copy` brings.
    pub fn of(
        workspace: &Workspace,
        settings: &WorkspaceSettings,
        (policy_hash, fingerprint): (&str, &str),
        copied: &PathSet,
        commit: &Oid,
    ) -> Option<Self> {
        let (warm, repo) = (workspace.factory.warm.clone()?, workspace.factory.repo()?.clone());
        if workspace.reuse == Reuse::Nothing
            || settings.setup.is_empty()
            || settings.setup.iter().any(|command| forbids_reuse(command))
        {
            return None;
        }
        let copied = copied.iter().map(|path| repo.root().join(path));
        let key = setup_key(settings, policy_hash, fingerprint, copied);
        Some(Self { warm, repo, key, commit: commit.clone() })
    }

    /// The lock that is held while the first `setup` with this key runs.
    fn first_setup(&self) -> Arc<Mutex<()>> {
        self.warm.first_setups.borrow_mut().entry(self.key.clone()).or_default().clone()
    }

    /// Whether running the `setup` now would make the files of `record` again.
    async fn is_met_by(&self, record: &SetupRecord) -> bool {
        if record.key != self.key || !record.made_at.elapsed().is_ok_and(|age| age < MAX_AGE) {
            return false;
        }
        // Git may have pruned the tree that it ran on.
        let changes = self.repo.path_changes(&record.tree, &self.commit).await;
        changes.is_ok_and(|changes| {
            !changes.iter().any(|(path, change)| record.inputs.are_affected_by(path, *change))
        })
    }
}

impl Workspace {
    /// Gives a new workspace a `setup_record` and its files, if it has been kept with them or can copy them. While the
    /// first `setup` of their key runs, it waits. If this workspace is to run the first, the others wait until the
    /// result is dropped.
    pub(in crate::workspace) async fn reuse_setup_files(
        &mut self,
        reuse: Option<&SetupReuse>,
        commit: &Oid,
        stop: &StopSignal,
    ) -> Result<Option<OwnedMutexGuard<()>>, StepError> {
        match (self.setup_record.clone(), reuse) {
            (Some(record), Some(reuse)) if reuse.is_met_by(&record).await => {
                self.adopt_setup_record(reuse, record);
                return Ok(None);
            }
            (Some(_), _) => self.remove_setup_files(commit).await?,
            (None, _) => {}
        }
        let Some(reuse) = reuse else { return Ok(None) };
        let first_setup = reuse.first_setup();
        let waiting = stop.run_until(StopLevel::Everything, first_setup.lock());
        drop(waiting.await.ok_or(StepError::Stopped)?);
        let is_copied = self.clone_setup_files(reuse).await?;
        // Those that have waited in vain now run their `setup` side by side.
        Ok(if is_copied { None } else { first_setup.try_lock_owned().ok() })
    }

    /// Copies the files of `setup` from another workspace of the run. Returns false if none has them.
    async fn clone_setup_files(&mut self, reuse: &SetupReuse) -> Result<bool> {
        let sources = reuse.warm.sources.borrow().clone();
        for (source, record) in sources {
            if !reuse.is_met_by(&record).await {
                continue;
            }
            let (from, to) = (source.clone(), self.path().to_owned());
            match spawn_blocking(move || copy_record(&record, &from, &to)).await? {
                Ok(copy) => {
                    self.adopt_setup_record(reuse, Arc::new(copy));
                    return Ok(true);
                }
                Err(error) => {
                    tracing::debug!("cannot copy the files of the setup: {error:#}");
                    reuse.warm.sources.borrow_mut().remove(&source);
                    self.remove_setup_files(&reuse.commit).await?;
                }
            }
        }
        Ok(false)
    }

    /// Call it just before the `setup`. Returns `None` if the worktree holds what rules out a record.
    pub(in crate::workspace) async fn start_recording(&self) -> Result<Option<SetupRecorder>> {
        let Some(before) = self.list_untracked().await? else { return Ok(None) };
        let (root, tracked) = (self.path().to_owned(), self.worktree().tracked_files().await?);
        let reads = spawn_blocking(move || ReadObserver::start(&root, tracked)).await?;
        Ok(Some(SetupRecorder { before, reads, programs: self.installed_programs() }))
    }

    /// Call it as soon as the `setup` has ended, before anything else reads the worktree.
    pub(in crate::workspace) async fn finish_recording(
        &self,
        recorder: SetupRecorder,
        reuse: &SetupReuse,
    ) -> Result<Option<SetupRecord>> {
        let SetupRecorder { before, reads, programs } = recorder;
        let inputs = spawn_blocking(|| reads.finish()).await?;
        let read = Vec::from_iter(inputs.read_files().map(|file| self.path().join(file)));
        if programs != self.installed_programs()
            || scripts_forbid_reuse(&self.setup_commands, &read)
        {
            return Ok(None);
        }
        let files = self.list_untracked().await?.and_then(|after| after.added_since(&before));
        let Some(files) = files else { return Ok(None) };
        let (root, temp, tools) = (self.path().to_owned(), self.temp.clone(), self.tools());
        let (key, tree) = (reuse.key.clone(), reuse.repo.tree_of(&reuse.commit).await?);
        let searching = spawn_blocking(move || {
            let portability = files.portability(&root, &temp, &tools).ok()??;
            Some(SetupRecord { key, made_at: SystemTime::now(), tree, inputs, files, portability })
        });
        Ok(searching.await?)
    }

    /// Notes that the worktree has the files of `record`, and offers them to the run's other workspaces.
    pub(in crate::workspace) fn adopt_setup_record(
        &mut self,
        reuse: &SetupReuse,
        record: Arc<SetupRecord>,
    ) {
        if matches!(record.portability, Portability::Portable { .. }) {
            reuse.warm.sources.borrow_mut().insert(self.path().into(), record.clone());
        }
        self.setup_record = Some(record);
    }

    pub(in crate::workspace) fn forget_setup_record(&mut self) {
        self.setup_record = None;
        if let Some((warm, worktree)) = self.factory.warm.as_ref().zip(self.worktree.as_ref()) {
            warm.sources.borrow_mut().remove(worktree.path());
        }
    }

    /// `None` if the untracked files cannot be reused, or cannot all be read.
    async fn list_untracked(&self) -> Result<Option<SetupFiles>> {
        let (root, untracked) =
            (self.path().to_owned(), self.worktree().untracked_entries().await?);
        Ok(spawn_blocking(move || SetupFiles::list(&root, &untracked).ok()?).await?)
    }

    /// The times of the programs in the tools folder, which is not kept. The user's own are only links there.
    fn installed_programs(&self) -> Vec<SystemTime> {
        let folders = PROGRAM_FOLDERS.map(|folder| self.tools().join(folder).read_dir());
        let programs = folders.into_iter().flatten().flatten().flatten();
        let files = programs.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file());
        files.filter_map(|file| file.modified().ok()).collect()
    }
}

fn copy_record(record: &SetupRecord, from: &Path, to: &Path) -> Result<SetupRecord> {
    let Portability::Portable { naming_worktree } = &record.portability else {
        anyhow::bail!("they hold the path of their worktree");
    };
    let files = record.files.copy(from, to, naming_worktree)?;
    Ok(SetupRecord { files, ..record.clone() })
}
